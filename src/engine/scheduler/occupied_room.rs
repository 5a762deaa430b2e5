//! What preemption and reservation share: a plan on top of the least that must leave.

use std::sync::Arc;

use super::commit::{Action, Plan};
use super::cycle::Cycle;
use super::questions::OccupiedRoom;
use super::victim_candidates::Candidates;
use super::{Components, Scheduler};
use crate::engine::gangs::QueueEntry;
use crate::engine::nominator::{Nomination, Purpose};
use crate::model::{Holder, Map, NodeId, NominationId, Occupant};
use crate::planner::GangSet;

pub struct Search<'a> {
    pub purpose: Purpose,
    pub cycle: &'a Cycle,
    pub gang_set: &'a GangSet,
    /// If set, it may use only these nodes, and wait only for pods that are leaving anyway.
    pub scope: Option<Arc<[NodeId]>>,
}

impl Scheduler {
    /// On success the holds of the cycle's previous nomination have ended. The new one has that one's deadline.
    pub(super) fn plan_on_occupied_room(
        &mut self,
        with: &mut Components<'_>,
        Search {
            purpose,
            cycle,
            gang_set,
            scope,
        }: Search<'_>,
        action: impl FnOnce(Nomination) -> Action,
    ) -> Option<Plan> {
        let (entry, previous) = (cycle.entry, cycle.previous.as_ref());
        let is_lone = previous.is_none()
            && scope.is_none()
            && cycle.gangs(with.gangs).all(|it| it.key.is_none());
        let shape = gang_set.shapes().next().filter(|_| is_lone);
        let likeness = shape.map(|shape| (purpose, entry.queued.priority, shape.id()));
        if with.planning.has_yielded()
            || likeness.is_some_and(|likeness| self.no_victims.contains(&likeness))
        {
            return None;
        }
        let outlasters = self.lapsed.get(&cycle.gangs[0]).map(|it| &it.outlasted_by);
        let mut found = Candidates::find(with, cycle, purpose, scope.is_some(), outlasters);
        let candidates = Arc::new(std::mem::take(&mut found.candidates));
        self.effort = (self.effort).saturating_add(with.evictor.running().len() as u32);

        let mut yielding = (with.nominator).yielding_to(entry.position.urgency, &entry.queued);
        if purpose == Purpose::Reservation {
            // Not by urgency, which can contradict priority: two would then displace each other for ever.
            let rank = |entry: &QueueEntry| (entry.position.key, entry.position.id);
            let later = (with.nominator.reservations()).filter(|it| rank(&it.entry) > rank(&entry));
            yielding.extend(later.flat_map(Nomination::holds));
        }
        let lower = with.stages_yielding_to(cycle);
        yielding.extend(lower.iter().filter(|_| purpose == Purpose::Preemption));
        let of_bookings = match purpose {
            Purpose::Preemption => with.booked_room_yielding_to(cycle),
            Purpose::Reservation => Default::default(),
        };
        let namespace = cycle
            .gangs(with.gangs)
            .find_map(|it| with.gangs.namespace_of(it))?;
        let (planner, mut trial) = with.cluster.plan();
        let own = previous.into_iter().flat_map(Nomination::holds);
        (own.chain(cycle.own_holds.iter().copied())).for_each(|hold| trial.release(hold));
        (yielding.iter()).for_each(|hold| trial.suppose(Occupant::Hold(*hold), false));
        of_bookings.suppose_gone(&mut trial);
        trial.scope = scope;
        let frees_devices = candidates.claims.iter().any(|claim| claim.users == 0);
        let clearance = with.planning.ask(
            (planner, &mut trial),
            |planner, trial| planner.select_victims(trial, gang_set, &candidates),
            || OccupiedRoom {
                gang_set: gang_set.clone(),
                purpose,
                candidates: candidates.clone(),
                pods: (found
                    .pods(with.evictor, 0..candidates.victims.len())
                    .cloned())
                .collect(),
            },
        )?;
        let Some(clearance) = clearance.filter(|it| frees_devices || !it.victims.is_empty()) else {
            (self.no_victims).extend(likeness.filter(|_| !with.planning.has_stale_answer()));
            if found.is_incomplete {
                self.retry_resolvable_later(with.ctx);
            }
            return None;
        };

        let id = NominationId(with.ctx.next_serial());
        let shares = cycle.keep(trial, &clearance.owners, |_| match purpose {
            Purpose::Preemption => Holder::Preemptor(id),
            Purpose::Reservation => Holder::Reservation(id),
        });
        let holds = shares.concat();
        let has_yielded = |hold| yielding.contains(&hold);
        Some(Plan {
            displaced: (with.nominator).displaced_by(
                with.cluster,
                holds.iter().copied(),
                has_yielded,
            ),
            displaced_holds: with.beside(
                holds
                    .iter()
                    .copied()
                    .filter(|_| purpose == Purpose::Preemption),
                &lower,
            ),
            placements: cycle.placements(with, &shares),
            action: action(Nomination {
                id,
                purpose,
                gangs: cycle.gangs.clone(),
                namespace,
                since: with.ctx.now,
                is_displaced: false,
                entry,
                demands: demands_of(&cycle.gang_set.at_minimum()),
                holds,
                nominated_nodes: Map::default(),
                awaited: found
                    .pods(with.evictor, clearance.victims)
                    .cloned()
                    .collect(),
                departed: previous.map(|it| it.departed.clone()).unwrap_or_default(),
                deadline: previous.map_or(with.ctx.now, |it| it.deadline),
            }),
        })
    }
}

pub fn demands_of(gang_set: &GangSet) -> Vec<(u64, u32)> {
    let demands = gang_set.roles.iter().flat_map(|role| &role.ask.demands);
    let mut demands = Vec::from_iter(demands.map(|demand| (demand.shape.id(), demand.count)));
    demands.sort_unstable();
    demands
}
