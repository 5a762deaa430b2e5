//! Tells the planner which pods a gang may evict or wait for, and what hangs on each.

use std::sync::Arc;

use super::Components;
use super::cycle::Cycle;
use super::victim_gangs::{VictimGangs, is_loose};
use crate::engine::evictor::RunningPod;
use crate::engine::gangs::{Gang, State};
use crate::engine::nominator::Purpose;
use crate::model::{GangId, Map, OrderedMap, OrderedSet, Time, Uid};
use crate::planner::{CandidateClaim, Victim, VictimCandidates};

#[derive(Default)]
pub struct Candidates {
    pub candidates: VictimCandidates,
    /// Each one's index among the running pods.
    running: Vec<usize>,
    /// Whether any pod is left out only for the time being.
    pub is_incomplete: bool,
}

impl Candidates {
    /// `outlasters` are pods that have outlasted a reservation of the gang's.
    pub fn find(
        with: &Components<'_>,
        cycle: &Cycle,
        purpose: Purpose,
        only_leaving: bool,
        outlasters: Option<&OrderedSet<Uid>>,
    ) -> Self {
        let (gangs, now, mut found) = (&*with.gangs, with.ctx.now, Self::default());
        let own = cycle.gangs(gangs).flat_map(|gang| gangs.roles_with(gang));
        let own = OrderedSet::from_iter(
            own.flat_map(|gang| gangs.stages_with(gang))
                .map(|gang| gang.id),
        );
        let (mut budgets, mut dependents) = (OrderedMap::default(), VictimGangs::default());
        let mut priorities = Map::default();
        found
            .candidates
            .victims
            .reserve(with.evictor.running().len());
        for (at, (uid, pod)) in with.evictor.running().iter().enumerate() {
            found.is_incomplete |= pod.is_protected(now);
            let leaving = pod.is_leaving(now);
            if pod.is_stuck(now)
                || (only_leaving && !leaving)
                || with.cluster.node(pod.node).is_none()
            {
                continue;
            }
            let member = pod.names_group.then(|| gangs.member(uid)).flatten();
            let gang = member.and_then(|member| gangs.get(member.gang));
            let mut victim = Victim {
                node: pod.node,
                shape: pod.shape.clone(),
                priority: 0,
                started: pod.created,
                leaving,
                reluctant: false,
                gang: None,
                task: None,
                budgets: Vec::new(),
                claims: Vec::new(),
            };
            match purpose {
                _ if leaving => {}
                _ if gang.is_some_and(|gang| own.contains(&gang.id)) => continue,
                Purpose::Reservation => {
                    // The oldest is likely to end first, unless it has outlasted a reservation.
                    victim.started = Time(pod.created.0.saturating_neg());
                    victim.priority = outlasters.is_some_and(|pods| pods.contains(uid)).into();
                }
                Purpose::Preemption => {
                    let priority = priority_of(with, pod, gang, &mut priorities);
                    let Some(priority) = priority.filter(|it| *it < cycle.entry.queued.priority)
                    else {
                        continue;
                    };
                    // One that was marked before a restart is taken again, rather than another.
                    victim.priority = if pod.marked { i32::MIN } else { priority };
                    victim.budgets = (with.evictor.budgets_of(with.cluster, uid, pod))
                        .map(|budget| budgets.insert_full(&budget.key, budget.allowed).0)
                        .collect();
                    victim.reluctant = pod.reluctant && !pod.marked;
                    dependents.add(found.running.len(), pod, gang.zip(member));
                }
            }

            found.candidates.victims.push(victim);
            found.running.push(at);
        }
        found.candidates.budgets = budgets.into_values().collect();
        dependents.describe(gangs, &mut found.candidates);

        if cycle.gang_set.shapes().any(|shape| !shape.needs.is_empty()) {
            found.add_claims(with, cycle);
        }
        found.is_incomplete |= priorities.values().any(Option::is_none);
        found
    }

    /// The pods of the candidates at these indexes.
    pub fn pods<'a>(
        &self,
        with: &'a Components<'_>,
        indexes: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = &'a Uid> {
        let running = with.evictor.running();
        (indexes.into_iter()).filter_map(|it| Some(running.get_index(self.running[it])?.0))
    }

    /// Adds the claims that nobody but candidates has a use for.
    fn add_claims(&mut self, with: &Components<'_>, cycle: &Cycle) {
        let indexes: Map<&Uid, usize> = self.pods(with, 0..self.running.len()).zip(0..).collect();
        let previous = cycle.previous.as_ref();
        let previous = previous.filter(|it| with.ctx.now < it.deadline || !it.awaited.is_empty());
        let VictimCandidates {
            victims, claims, ..
        } = &mut self.candidates;
        for (users, devices) in with.devices.reserved_claims() {
            let staying = (users.iter())
                .filter(|user| previous.is_none_or(|it| !it.departed.contains(*user)));
            if let Some(users) = staying
                .map(|it| indexes.get(it))
                .collect::<Option<Vec<_>>>()
            {
                (users.iter()).for_each(|user| victims[**user].claims.push(claims.len()));
                let devices = devices.iter().cloned().map(Arc::new).collect();
                claims.push(CandidateClaim {
                    devices,
                    users: users.len() as u32,
                });
            }
        }
    }
}

/// A member has its gang's priority. `None` for a gang that is being started: it is left alone until it has.
fn priority_of(
    Components {
        ctx,
        cluster,
        gangs,
        ..
    }: &Components<'_>,
    pod: &RunningPod,
    gang: Option<&Gang>,
    known: &mut Map<GangId, Option<i32>>,
) -> Option<i32> {
    let class_of = |gang: &Gang| cluster.priority_classes().value(gang.priority_class()?);
    let Some(gang) = gang.filter(|gang| !is_loose(gang)) else {
        return Some(
            pod.priority
                .min(gang.and_then(class_of).unwrap_or(i32::MAX)),
        );
    };
    *known.entry(gang.id).or_insert_with(|| {
        let is_starting = |role: &Gang| role.has(State::Held) || gangs.is_half_bound(ctx, role);
        let priorities =
            (gangs.roles_with(gang)).flat_map(|it| [it.members.lowest_priority(), class_of(it)]);
        (priorities.flatten().min()).filter(|_| !gangs.roles_with(gang).any(is_starting))
    })
}
