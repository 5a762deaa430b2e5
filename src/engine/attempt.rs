//! One turn: plan a gang, with those that it starts together with, then hold its places or park it.

use std::time::Duration;

use super::gang::Gang;
use super::members::Member;
use super::queue::Urgency;
use super::review::Terms;
use super::start::Share;
use super::{Effect, Engine, Timer, pods};
use crate::model::{GangId, HoldId, Holder, Name, Occupant, OrderedSet, Shortfall, Trial, Wait};
use crate::planner::{Ask, Demand, GangSet, Point, Role};

/// A search that gave up is the costliest attempt there is, so it is not repeated at once.
const REST_AFTER_GIVING_UP: Duration = Duration::from_secs(1);

/// What came of a gang's turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub scheduler: Name,
    /// How many members were given a place.
    pub placed: u32,
    /// How many were refused one.
    pub refused: u32,
    /// How many pods it evicted, if it looked for victims.
    pub victims: Option<u32>,
}

/// The gangs that have their turn together.
pub struct Turn {
    /// One for each role of the cast.
    pub gangs: Vec<GangId>,
    pub gang_set: GangSet,
    /// Those of the gang that the queue chose.
    pub terms: Terms,
}

impl Turn {
    /// Keeps a trial whose placements are of these roles, and returns each gang's holds.
    pub fn keep(
        &self,
        trial: Trial<'_>,
        owners: &[usize],
        holder: impl Fn(GangId) -> Holder,
    ) -> Vec<Vec<HoldId>> {
        let mut shares = vec![Vec::new(); self.gangs.len()];
        let holds = trial.keep_for(|placement| holder(self.gangs[owners[placement]]));
        for (hold, owner) in holds.into_iter().zip(owners) {
            shares[*owner].push(hold);
        }
        shares
    }
}

impl Engine {
    /// `None` if nothing came of it yet, as for a gang that is backing off.
    pub(super) fn attempt(&mut self, id: GangId) -> Option<Attempt> {
        let turn = self.turn_of(id)?;
        let backoff_until = self
            .gangs
            .of(&turn.gangs)
            .map(|gang| gang.backoff_until)
            .max()?;
        if self.now < backoff_until {
            self.timers.insert((backoff_until, Timer::Gang(id)));
            self.wait_for_room(&turn);
            return None;
        }
        if self.awaits_advice(&turn) {
            // Other work goes on meanwhile, and must not take the room that completes a start.
            if turn.terms.position.urgency == Urgency::HalfBound {
                self.wait_for_room(&turn);
            }
            return None;
        }
        let first = self.first_ready_pod(self.gangs.get(id)?)?;
        let (scheduler, namespace) = (first.scheduler.clone(), first.key.namespace.clone());
        self.change_gangs(&turn.gangs, |gang| {
            gang.attempts = gang.attempts.saturating_add(1)
        });
        let mut attempt = Attempt {
            scheduler,
            placed: 0,
            refused: 0,
            victims: None,
        };
        match self.place(&turn, &namespace) {
            Ok(placed) => attempt.placed = placed,
            Err(_) if self.clear_own_devices(&turn) => return None,
            Err(shortfall) => {
                attempt.refused = turn.gang_set.roles.iter().map(Role::pending).sum();
                attempt.victims = self.refuse(&turn, shortfall);
            }
        }
        Some(attempt)
    }

    pub(super) fn role_for(&self, gang: &Gang, needed: u32) -> Role {
        let demands = gang.members.ready().iter().map(|(shape, alike)| Demand {
            shape: shape.clone(),
            count: alike.len() as u32,
        });
        let topology = gang.topology().cloned().unwrap_or_default();
        let members = gang.members.all().take_while(|_| topology.depth() > 0);
        Role {
            name: gang
                .key
                .as_ref()
                .map(|key| key.name.clone())
                .unwrap_or_default(),
            ask: Ask {
                demands: demands.collect(),
                needed,
            },
            placed_on: members.filter_map(|uid| self.node_of_member(uid)).collect(),
            topology,
        }
    }

    fn turn_of(&self, id: GangId) -> Option<Turn> {
        let gang = self.gangs.get(id)?;
        let terms = gang.terms?;
        let gangs = match terms.roles_needed {
            0 => vec![id],
            _ => self
                .gangs
                .roles_with(gang)
                .filter(|role| role.awaits_roles())
                .map(|role| role.id)
                .collect(),
        };
        let roles = (self.gangs.of(&gangs))
            .filter_map(|gang| Some(self.role_for(gang, gang.terms?.needed)));
        let gang_set = GangSet {
            roles: roles.collect(),
            needed: terms.roles_needed.max(1) as usize,
        };
        Some(Turn {
            gangs,
            gang_set,
            terms,
        })
    }

    /// Returns how many members it has given a place.
    fn place(&mut self, turn: &Turn, namespace: &Name) -> Result<u32, Shortfall> {
        let gangs = || self.gangs.of(&turn.gangs);
        let reserved = || gangs().flat_map(|gang| gang.reserved.iter().copied());
        let booked = self.capacity.places_for(gangs(), namespace);
        let yielding = self.holds_yielding_to(turn, reserved().chain(booked.clone()));
        let mut trial = self.cluster.trial();
        (reserved().chain(self.stakes.holds_of(&turn.gangs))).for_each(|hold| trial.release(hold));
        let mut outcome =
            self.planner
                .plan_with_booking(&mut trial, &turn.gang_set, booked.clone());
        let overrides = outcome.is_err() && !yielding.is_empty();
        if overrides {
            yielding
                .into_iter()
                .for_each(|hold| trial.suppose(Occupant::Hold(hold), false));
            outcome = self
                .planner
                .plan_with_booking(&mut trial, &turn.gang_set, booked);
        } else {
            drop(booked);
        }
        let owners = outcome?;
        let released = trial
            .released()
            .filter_map(|(id, hold)| Some((id, hold.holder.booking()?)))
            .collect();
        let holds = turn.keep(trial, &owners, Holder::Gang);

        self.change_gangs(&turn.gangs, |gang| gang.reserved.clear());
        if overrides {
            self.displace_stakes(&holds.concat(), |_| true);
        }
        for id in &turn.gangs {
            self.give_up_stake(*id);
            self.queue.remove(*id);
            self.retry(*id);
        }
        let shares = (turn.gangs.iter().zip(&turn.gang_set.roles).zip(holds)).map(
            |((gang, role), holds)| Share {
                gang: *gang,
                holds,
                needed: role.ask.needed,
            },
        );
        let shares: Vec<_> = shares.filter(|share| !share.holds.is_empty()).collect();
        let chosen = self.start_binding(&shares);
        self.lend_places(released, &chosen);
        Ok(owners.len() as u32)
    }

    /// Holds that only wait for room give way to higher priority, and to room that is `owned` already.
    fn holds_yielding_to(
        &self,
        turn: &Turn,
        owned: impl Iterator<Item = HoldId>,
    ) -> OrderedSet<HoldId> {
        if self.stakes.is_empty() {
            return OrderedSet::default();
        }
        let Terms {
            position, queued, ..
        } = turn.terms;
        let mut holds =
            self.stakes
                .yielding_to(position.urgency, queued.priority, queued.replacing);
        let nodes = owned
            .chain(self.stakes.cleared_holds_of(&turn.gangs))
            .filter_map(|hold| Some(self.cluster.hold(hold)?.node));
        let beside = nodes.flat_map(|node| self.cluster.holds_on(node));
        holds.extend(
            beside
                .filter(|(_, hold)| hold.holder.waits_for_room())
                .map(|(id, _)| id),
        );
        self.stakes
            .holds_of(&turn.gangs)
            .iter()
            .for_each(|own| _ = holds.swap_remove(own));
        holds
    }

    /// Returns whether devices from an earlier launch may be what is in the way. The gang has
    /// another turn once they are free.
    fn clear_own_devices(&mut self, turn: &Turn) -> bool {
        let gangs = || self.gangs.of(&turn.gangs);
        let with_claims = gangs()
            .flat_map(|gang| gang.members.ready())
            .filter(|(shape, _)| !shape.needs.is_empty());
        if (with_claims.flat_map(|(_, alike)| alike))
            .filter_map(|uid| pods::member(&self.pods, uid))
            .any(Member::is_releasing)
        {
            return true;
        }
        let keeps_devices = gangs().any(|gang| gang.members.keeping_devices().next().is_some());
        for id in turn.gangs.iter().filter(|_| keeps_devices) {
            self.release_kept_devices(*id);
            self.retry(*id);
        }
        keeps_devices
    }

    /// Returns how many pods it evicts, if it has looked for victims.
    fn refuse(&mut self, turn: &Turn, shortfall: Shortfall) -> Option<u32> {
        let now = self.now;
        self.change_gangs(&turn.gangs, |gang| {
            if !shortfall.proved {
                gang.backoff_until = now + REST_AFTER_GIVING_UP;
            }
            gang.set_wait(Some(Wait::NoRoom(shortfall.clone())));
        });
        let timing = self.planner.framework().timing.clone();
        let claim = timing.of(Point::PostFilter, || self.stake_claim(turn));
        if let Some(awaited) = claim.awaited {
            self.change_gangs(&turn.gangs, |gang| {
                gang.wait = Some(Wait::Preempting(awaited))
            });
        }
        turn.gangs.iter().for_each(|id| self.file_under_asker(*id));
        self.wait_for_room(turn);
        // After the nominations, which are what a restart finds the room by.
        let victims = claim.evictions.len() as u32;
        (self.effects).extend(claim.evictions.into_iter().map(Box::new).map(Effect::Evict));
        claim.hunted.then_some(victims)
    }

    /// Parks the gangs. Half-bound ones also gather what room there is: they come before all other
    /// work, which would otherwise take each node as it frees up.
    fn wait_for_room(&mut self, turn: &Turn) {
        let half_bound = turn.terms.position.urgency == Urgency::HalfBound;
        let id = turn.terms.position.gang;
        if !half_bound {
            turn.gangs
                .iter()
                .for_each(|id| self.release_kept_devices(*id));
        } else if let Some(end) = self
            .gangs
            .get(id)
            .and_then(|gang| self.precedence_ends(gang))
        {
            self.timers.insert((end, Timer::Gang(id)));
        }
        let mut trial = self.cluster.trial();
        (self.gangs.of(&turn.gangs).flat_map(|gang| &gang.reserved))
            .for_each(|hold| trial.release(*hold));
        let gathers = half_bound && self.stakes.holds_of(&turn.gangs).is_empty();
        let owners = if gathers {
            self.planner.fill_gang_set(&mut trial, &turn.gang_set)
        } else {
            Vec::new()
        };
        let holds = turn.keep(trial, &owners, Holder::Gang);
        for (id, holds) in turn.gangs.iter().zip(holds) {
            if let Some(Gang {
                reserved,
                members,
                terms: Some(terms),
                ..
            }) = self.gangs.get_mut(*id)
            {
                *reserved = holds;
                let (position, shapes) =
                    (terms.position, members.ready().keys().cloned().collect());
                let is_alone = turn.gangs.len() == 1 && terms.needed <= 1;
                self.park(position, shapes, is_alone);
            }
            self.publish(*id);
        }
    }

    pub(super) fn change_gangs(&mut self, ids: &[GangId], mut change: impl FnMut(&mut Gang)) {
        for id in ids {
            self.gangs.get_mut(*id).into_iter().for_each(&mut change);
        }
    }
}
