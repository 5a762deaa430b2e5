//! Stakes a claim for gangs that have found no room: by preemption if they may, else by reservation.

use std::sync::Arc;

use super::{Purpose, Stake};
use crate::engine::attempt::Turn;
use crate::engine::queue::Urgency;
use crate::engine::review::Terms;
use crate::engine::{Engine, Eviction};
use crate::model::{GangId, Holder, Map, NodeId, Occupant, Set, Time};
use crate::planner::GangSet;

/// What a turn that found no room has set in motion.
#[derive(Default)]
pub struct Claim {
    /// Whether it looked for victims.
    pub hunted: bool,
    /// How many pods it waits for, if it preempts.
    pub awaited: Option<u32>,
    pub evictions: Vec<Eviction>,
}

impl Engine {
    pub(in crate::engine) fn stake_claim(&mut self, turn: &Turn) -> Claim {
        let gang_set = turn.gang_set.at_minimum();
        if let Some(awaited) = self.keep_preempting(turn, &gang_set) {
            return Claim {
                awaited: Some(awaited),
                ..Claim::default()
            };
        }
        let (priority, mut claim) = (turn.terms.queued.priority, Claim::default());
        let may_preempt = self
            .gangs
            .of(&turn.gangs)
            .all(|gang| self.may_preempt(gang, priority));
        let mut stakes: Vec<_> = turn
            .gangs
            .iter()
            .filter_map(|gang| self.take_stake(*gang))
            .collect();
        // There are several only if gangs that waited apart have become roles of one workload.
        let old = stakes.pop();
        stakes.iter().for_each(|stake| self.end_stake(stake));
        if self.planner.could_ever_fit(&self.cluster, &gang_set) {
            self.stakes.hopeful.extend(&turn.gangs);
            claim.hunted = may_preempt;
            if may_preempt && self.preempt(turn, &gang_set, old.as_ref(), &mut claim) {
                return claim;
            }
            if turn.terms.position.urgency != Urgency::HalfBound
                && self.reserve(turn, &gang_set, old.as_ref())
            {
                return claim;
            }
        }
        old.iter().for_each(|stake| self.end_stake(stake));
        claim
    }

    /// Holds the cast's places on top of the least that must leave. With a `scope`, it may use only
    /// those nodes, and only pods that are leaving anyway. On success the `old` stake's holds have ended.
    pub(super) fn plan_stake(
        &mut self,
        purpose: Purpose,
        turn: &Turn,
        gang_set: &GangSet,
        old: Option<&Stake>,
        scope: Option<Arc<[NodeId]>>,
    ) -> Option<(GangId, Stake)> {
        let terms = turn.terms;
        let is_lone = old.is_none()
            && scope.is_none()
            && self.gangs.of(&turn.gangs).all(|gang| gang.key.is_none());
        let likeness = gang_set
            .shapes()
            .next()
            .filter(|_| is_lone)
            .map(|shape| (purpose, terms.queued.priority, shape.id()));
        if likeness.is_some_and(|likeness| self.stakes.futile.contains(&likeness)) {
            return None;
        }
        let (candidates, residents, is_incomplete) =
            self.candidates(purpose, turn, old, scope.is_some());
        self.stakes.effort = self
            .stakes
            .effort
            .saturating_add(self.stakes.residents.len() as u32);
        let mut yielding = (self.stakes).yielding_to(
            terms.position.urgency,
            terms.queued.priority,
            terms.queued.replacing,
        );
        if purpose == Purpose::Reservation {
            // Not by urgency, which can contradict priority: two would then displace each other for ever.
            let rank = |terms: &Terms| (terms.position.key, terms.position.gang);
            let later = (self.stakes.by_id.values())
                .filter(|other| other.purpose == purpose && rank(&other.terms) > rank(&terms));
            yielding.extend(later.flat_map(Stake::holds));
        }

        let mut trial = self.cluster.trial();
        let reserved = self
            .gangs
            .of(&turn.gangs)
            .flat_map(|gang| gang.reserved.iter().copied());
        (old.into_iter().flat_map(Stake::holds).chain(reserved))
            .for_each(|hold| trial.release(hold));
        yielding
            .iter()
            .for_each(|hold| trial.suppose(Occupant::Hold(*hold), false));
        trial.scope = scope;
        let frees_devices = candidates.claims.iter().any(|claim| claim.users == 0);
        let clearance = self.planner.clear_room(&mut trial, gang_set, &candidates);
        let Some(clearance) =
            clearance.filter(|clearance| frees_devices || !clearance.victims.is_empty())
        else {
            drop(trial);
            self.stakes.futile.extend(likeness);
            if is_incomplete {
                self.look_again_later();
            }
            return None;
        };
        let id = self.gangs.new_id();
        let holder = match purpose {
            Purpose::Preemption => Holder::Preemptor(id),
            Purpose::Reservation => Holder::Reservation(id),
        };
        let holds = turn.keep(trial, &clearance.owners, |_| holder.clone());
        self.change_gangs(&turn.gangs, |gang| gang.reserved.clear());
        if !yielding.is_empty() {
            self.displace_stakes(&holds.concat(), |hold| yielding.contains(&hold));
        }
        let victims = clearance.victims.iter().map(|index| residents[*index]);
        let awaited = self.uids_at(victims).cloned().collect();
        let stake = Stake {
            purpose,
            gangs: turn.gangs.clone(),
            terms,
            demands: demands_of(gang_set),
            holds,
            nominations: Map::default(),
            departed: old.map_or_else(Set::default, |old| old.departed.clone()),
            awaited,
            deadline: Time::default(),
        };
        Some((id, stake))
    }
}

pub(super) fn demands_of(gang_set: &GangSet) -> Vec<(u64, u32)> {
    let mut demands: Vec<_> = (gang_set.roles.iter().flat_map(|role| &role.ask.demands))
        .map(|demand| (demand.shape.id(), demand.count))
        .collect();
    demands.sort_unstable();
    demands
}
