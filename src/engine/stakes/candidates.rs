//! Tells the planner which pods a gang may wait for, and what hangs on each.

use std::sync::Arc;

use super::residents::{Fate, Resident};
use super::{Purpose, Stake};
use crate::engine::attempt::Turn;
use crate::engine::gang::Gang;
use crate::engine::members::State;
use crate::engine::{Engine, pods};
use crate::model::{Disruption, GangId, Map, ObjectKey, OrderedMap, OrderedSet, Time, Uid};
use crate::planner::{CandidateClaim, CandidateGang, Victim, VictimCandidates};

/// Indexes into a [`VictimCandidates`], in the making.
#[derive(Default)]
struct Indexes<'a> {
    budgets: OrderedMap<&'a ObjectKey, u32>,
    /// Each with its members that are not leaving.
    gangs: OrderedMap<GangId, Vec<usize>>,
    /// `None` for a gang that cannot be preempted now.
    priorities: Map<GangId, Option<i32>>,
}

impl Engine {
    /// Also returns each victim's index among the residents, and whether any pod is left out only for the time being.
    pub(super) fn candidates(
        &self,
        purpose: Purpose,
        turn: &Turn,
        old: Option<&Stake>,
        only_leaving: bool,
    ) -> (VictimCandidates, Vec<usize>, bool) {
        let own: OrderedSet<_> = (self
            .gangs
            .of(&turn.gangs)
            .flat_map(|gang| self.gangs.roles_with(gang)))
        .map(|gang| gang.id)
        .collect();
        let lingerers = self
            .stakes
            .pauses
            .get(&turn.gangs[0])
            .map(|pause| &pause.lingerers);
        let (mut candidates, mut residents, mut indexes) =
            (VictimCandidates::default(), Vec::new(), Indexes::default());
        candidates.victims.reserve(self.stakes.residents.len());
        let mut has_protected = false;
        for (at, (uid, resident)) in self.stakes.residents.iter().enumerate() {
            has_protected |= matches!(resident.fate, Fate::Protected(until) if self.now < until);
            let leaving = resident.fate.is_leaving(self.now);
            if resident.fate.is_stuck(self.now) || (only_leaving && !leaving) {
                continue;
            }
            if self.cluster.node(resident.node).is_none() {
                continue;
            }
            let member = resident.names_group.then(|| pods::member(&self.pods, uid));
            let gang = member
                .flatten()
                .and_then(|member| self.gangs.get(member.gang));
            let mut victim = Victim {
                node: resident.node,
                shape: resident.shape.clone(),
                priority: 0,
                started: resident.created,
                leaving,
                gang: None,
                budgets: Vec::new(),
                claims: Vec::new(),
            };
            match purpose {
                _ if leaving => {}
                _ if gang.is_some_and(|gang| own.contains(&gang.id)) => continue,
                Purpose::Reservation => {
                    // The oldest is likely to end first, unless it has outlasted a reservation.
                    victim.started = Time(resident.created.0.saturating_neg());
                    victim.priority = lingerers.is_some_and(|pods| pods.contains(uid)).into();
                }
                Purpose::Preemption => {
                    let priority = self.priority_as_victim(resident, gang, &mut indexes);
                    let Some(priority) = priority.filter(|own| *own < turn.terms.queued.priority)
                    else {
                        continue;
                    };
                    // One that was marked before a restart is taken again, rather than another.
                    victim.priority = if resident.marked { i32::MIN } else { priority };
                    victim.budgets = self.budgets_of(uid, resident, &mut indexes);
                    victim.gang = gang.filter(|gang| !is_loose(gang)).map(|gang| {
                        let entry = indexes.gangs.entry(gang.id);
                        let index = entry.index();
                        entry.or_default().push(residents.len());
                        index
                    });
                }
            }
            candidates.victims.push(victim);
            residents.push(at);
        }
        candidates.budgets = indexes.budgets.values().copied().collect();
        let gangs = indexes.gangs.keys().filter_map(|id| self.gangs.get(*id));
        candidates.gangs = gangs.map(|gang| self.prey_gang(gang, &indexes)).collect();
        if turn.gang_set.shapes().any(|shape| !shape.needs.is_empty()) {
            let old = old.filter(|old| self.now < old.deadline || !old.awaited.is_empty());
            self.add_claims(&mut candidates, &residents, old);
        }
        let has_starting = indexes.priorities.values().any(Option::is_none);
        (candidates, residents, has_protected || has_starting)
    }

    /// The indexes hold until a resident goes.
    pub(super) fn uids_at(
        &self,
        residents: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = &Uid> {
        residents.filter_map(|at| Some(self.stakes.residents.get_index(at)?.0))
    }

    /// A member has its gang's priority. A gang that is being started is left alone until it has.
    fn priority_as_victim(
        &self,
        resident: &Resident,
        gang: Option<&Gang>,
        indexes: &mut Indexes<'_>,
    ) -> Option<i32> {
        let class_of = |gang: &Gang| {
            self.objects
                .priority_classes
                .get(gang.priority_class()?)
                .copied()
        };
        let Some(gang) = gang.filter(|gang| !is_loose(gang)) else {
            return Some(
                resident
                    .priority
                    .min(gang.and_then(class_of).unwrap_or(i32::MAX)),
            );
        };
        *indexes.priorities.entry(gang.id).or_insert_with(|| {
            let mut roles = self.gangs.roles_with(gang);
            let priorities = roles
                .clone()
                .flat_map(|role| [role.members.lowest_priority(), class_of(role)]);
            priorities.flatten().min().filter(|_| {
                roles.all(|role| role.members.count(State::Held) == 0 && !self.is_half_bound(role))
            })
        })
    }

    fn budgets_of<'a>(
        &'a self,
        uid: &Uid,
        resident: &Resident,
        indexes: &mut Indexes<'a>,
    ) -> Vec<usize> {
        let budgets = self
            .stakes
            .budgets
            .get(&resident.key.namespace)
            .into_iter()
            .flat_map(|budgets| budgets.values());
        budgets
            .filter(|budget| pods::is_covered(&self.pods, uid, &resident.key.name, budget))
            .map(|budget| indexes.budgets.insert_full(&budget.key, budget.allowed).0)
            .collect()
    }

    fn prey_gang(&self, gang: &Gang, indexes: &Indexes<'_>) -> CandidateGang {
        let members = |gang: &Gang| indexes.gangs.get(&gang.id).into_iter().flatten().copied();
        let alive = (members(gang).count() as u32).saturating_add(gang.run.record.succeeded);
        let above_minimum = alive.checked_sub(gang.run.minimum(gang.min_count()));
        // Without this role too few would be left, and the others would hold their nodes for nothing.
        let is_essential = self.roles_started(gang) <= self.min_groups(gang);
        let roles = self
            .gangs
            .roles_with(gang)
            .filter(|role| is_essential || role.id == gang.id);
        let casualties = roles.flat_map(members).collect();
        match disruption(gang) {
            Disruption::AboveMinimum => CandidateGang {
                spare: above_minimum.unwrap_or(0),
                casualties,
            },
            Disruption::All => CandidateGang {
                spare: 0,
                casualties,
            },
            Disruption::Single => CandidateGang {
                spare: above_minimum.unwrap_or(u32::MAX),
                casualties: Arc::default(),
            },
        }
    }

    /// Adds the claims that nobody but victims has a use for.
    fn add_claims(
        &self,
        candidates: &mut VictimCandidates,
        residents: &[usize],
        old: Option<&Stake>,
    ) {
        let victims: Map<&Uid, usize> = self.uids_at(residents.iter().copied()).zip(0..).collect();
        let has_departed = |user: &Uid| old.is_some_and(|old| old.departed.contains(user));
        for (users, devices) in self.devices.reserved_claims() {
            let staying = users.iter().filter(|user| !has_departed(user));
            let Some(users) = staying
                .map(|user| victims.get(user))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            users.iter().for_each(|user| {
                candidates.victims[**user]
                    .claims
                    .push(candidates.claims.len())
            });
            candidates.claims.push(CandidateClaim {
                devices: devices.iter().cloned().map(Arc::new).collect(),
                users: users.len() as u32,
            });
        }
    }
}

fn disruption(gang: &Gang) -> Disruption {
    gang.group
        .as_ref()
        .map_or(Disruption::Single, |group| group.disruption)
}

/// Whether its members are to preemption as lone pods are.
fn is_loose(gang: &Gang) -> bool {
    gang.group.is_none()
        || (gang.is_basic() && gang.role().is_none() && disruption(gang) != Disruption::All)
}
