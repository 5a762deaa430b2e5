//! Which running pods a gang may take the room of, by what queues allow.
//!
//! The planner chooses freely among the pods that it is given. So it is given only a set of which any
//! part may go, with the pods that should go first ranked lowest.

use std::cmp::Reverse;
use std::sync::Arc;

use super::cycle::Cycle;
use super::victim_gangs::is_loose;
use super::{Components, Scheduler};
use crate::engine::evictor::RunningPod;
use crate::engine::gangs::{Gang, State};
use crate::engine::queues::{Ground, Loan};
use crate::model::{
    Disruption, GangId, Map, Name, NodeId, OrderedMap, SYSTEM_CRITICAL, Set, Time, Uid,
};

/// The first loans each have a rank of their own, and the later ones share theirs.
const EXACT_RANKS: usize = 32;

#[derive(Default)]
pub struct Victims {
    /// `None` for the queue's own work of lower priority.
    pub ground: Option<Ground>,
    /// With a ground, the only pods that may go, by their index among the running ones.
    pub borrowers: Map<usize, Borrower>,
    /// The pods that must go for the gang to stay under a limit, wherever it is placed.
    pub required: Set<usize>,
    /// The only nodes that the gang may have.
    pub nodes: Option<Arc<[NodeId]>>,
}

#[derive(Clone, Copy)]
pub struct Borrower {
    pub rank: i32,
    /// Whether its gang can do without it, and must not lose more.
    pub is_spare: bool,
}

/// Running pods that go together.
struct Unit {
    pods: Vec<usize>,
    /// The first gang of those that start or run together with its own.
    job: Option<GangId>,
    is_spare: bool,
    leads: bool,
    priority: i32,
    since: Time,
}

impl Scheduler {
    /// `None` if there is no use in looking.
    pub(super) fn victims_on(
        &mut self,
        with: &mut Components<'_>,
        cycle: &Cycle,
        ground: Option<Ground>,
    ) -> Option<Victims> {
        let queue = &cycle.turn.account.queue;
        let headroom = with.headroom_for(cycle);
        let nodes = (headroom.as_ref().filter(|it| it.has_pools()))
            .map(|it| it.nodes_for(with.cluster, &cycle.cost));
        let is_at_limit = cycle.excess.as_ref().is_some_and(|it| !it.is_of_a_pool());
        let Some(ground) = ground else {
            let required = if is_at_limit {
                for_limit(with, cycle)?
            } else {
                Set::default()
            };
            return Some(Victims {
                required,
                nodes,
                ..Victims::default()
            });
        };
        if is_at_limit
            || !with.queues.may_reclaim(queue)
            || self.has_found_no_victims(with, cycle, Some(ground))
        {
            return None;
        }
        let mut borrowing = with.queues.borrowing(with.cluster);
        for id in with.holds_of(cycle) {
            if let Some((queue, hold)) = with.queues.queue_of_hold(id).zip(with.cluster.hold(id)) {
                borrowing.release(queue, hold.node, &hold.shape.charge());
            }
        }
        let running = with.evictor.running();
        for (uid, pod) in running.iter().filter(|it| it.1.grace_ends().is_some()) {
            if let Some((account, _, amounts)) = with.queues.charge_of(uid) {
                borrowing.release(&account.queue, pod.node, &amounts);
            }
        }
        let mut nodes = nodes;
        if ground == Ground::Quota {
            borrowing
                .is_within_quota(queue, &cycle.cost)
                .then_some(())?;
            nodes = intersection(nodes, borrowing.nodes_within_quota(queue, &cycle.cost));
        }
        let units = units(with, |other| other != queue);
        let loan = |(queue, unit): &(Name, Unit)| {
            let pods = unit.pods.iter().filter_map(|at| running.get_index(*at));
            let pods =
                pods.filter_map(|(uid, pod)| Some((pod.node, with.queues.charge_of(uid)?.2)));
            Loan {
                queue: queue.clone(),
                since: unit.since,
                pods: pods.collect(),
            }
        };
        let loans = Vec::from_iter(units.iter().map(loan));
        let (taken, is_early) = borrowing.take_back(with.ctx, (queue, &cycle.cost, ground), &loans);
        // A job's minimum can go only with all of its spare members.
        let (mut borrowers, offered) = (Map::default(), Set::from_iter(taken.iter().copied()));
        let staying = units
            .iter()
            .enumerate()
            .filter(|(at, _)| !offered.contains(at));
        let staying = Set::from_iter(staying.filter_map(|(_, it)| it.1.job));
        let stays = |unit: &Unit| unit.job.is_some_and(|it| staying.contains(&it));
        for (turn, unit) in taken
            .into_iter()
            .map(|at| &units[at].1)
            .filter(|it| it.is_spare || !stays(it))
            .enumerate()
        {
            let rank = if turn < EXACT_RANKS {
                turn as i32
            } else {
                (EXACT_RANKS as u32 + turn.ilog2()) as i32
            };
            let is_spare = stays(unit);
            borrowers.extend(
                unit.pods
                    .iter()
                    .map(|at| (*at, Borrower { rank, is_spare })),
            );
        }
        self.effort = self.effort.saturating_add(running.len() as u32);
        if is_early {
            self.retry_resolvable_later(with.ctx);
        }
        if borrowers.is_empty() {
            self.found_no_victims(with, cycle, Some(ground));
            return None;
        }
        Some(Victims {
            ground: Some(ground),
            borrowers,
            nodes,
            ..Victims::default()
        })
    }
}

/// The least important of the queue's own work that makes room under its limit. `None` if that does not.
fn for_limit(with: &Components<'_>, cycle: &Cycle) -> Option<Set<usize>> {
    let (mut headroom, running) = (with.headroom_for(cycle)?, with.evictor.running());
    let queue = &cycle.turn.account.queue;
    let priority = cycle.entry.queued.priority;
    with.evictor.lowest_priority().filter(|it| *it < priority)?;
    let is_own = |uid| {
        with.queues
            .account_of_pod(uid)
            .is_some_and(|it| it.queue == *queue)
    };
    let leaving = running
        .iter()
        .enumerate()
        .filter(|(_, (uid, pod))| pod.is_leaving_promptly(with.ctx) && is_own(uid));
    let leaving = Vec::from_iter(leaving.map(|it| it.0));
    let is_of_the_gang = |at: &usize| {
        let member = running
            .get_index(*at)
            .and_then(|it| with.gangs.member(it.0));
        member.is_some_and(|it| cycle.gangs.contains(&it.gang))
    };
    let units = units(with, |other| other == queue)
        .into_iter()
        .map(|it| it.1);
    let lower = units.filter(|it| it.priority < priority && !it.pods.iter().any(is_of_the_gang));
    let (mut required, mut evicts) = (Set::default(), false);
    for (pods, is_eviction) in [(leaving, false)]
        .into_iter()
        .chain(lower.map(|it| (it.pods, true)))
    {
        let Some(excess) = headroom.excess(None, &cycle.cost) else {
            break;
        };
        let charges = pods.iter().filter_map(|at| {
            let (uid, pod) = running.get_index(*at)?;
            Some((
                &with.cluster.node(pod.node)?.spec.labels,
                with.queues.charge_of(uid)?.2,
            ))
        });
        let charges = Vec::from_iter(charges);
        if charges.iter().any(|(_, it)| it.get(&excess.resource) > 0) {
            charges
                .iter()
                .for_each(|(labels, it)| headroom.give(queue, labels, it));
            required.extend(pods);
            evicts |= is_eviction;
        }
    }
    (evicts && headroom.excess(None, &cycle.cost).is_none()).then_some(required)
}

/// The running work of the chosen queues, in the order in which it should go: spare members, and then
/// by priority and youth.
fn units(with: &Components<'_>, is_chosen: impl Fn(&Name) -> bool) -> Vec<(Name, Unit)> {
    let (gangs, now) = (&*with.gangs, with.ctx.now);
    let mut units = Vec::new();
    let (mut jobs, mut spare) = (
        OrderedMap::<(Name, GangId), Unit>::default(),
        Spare::default(),
    );
    let mut job_of = Map::default();
    // Backwards, so that the members that came last are the spare ones.
    for (at, (uid, pod)) in with.evictor.running().iter().enumerate().rev() {
        let Some((account, since, _)) = with
            .queues
            .charge_of(uid)
            .filter(|it| is_chosen(&it.0.queue))
        else {
            continue;
        };
        if pod.grace_ends().is_some() || pod.is_stuck(now) || pod.priority >= SYSTEM_CRITICAL {
            continue;
        }
        let leads = pod.part.as_ref().is_some_and(|it| it.leads);
        let unit = Unit {
            pods: vec![at],
            job: None,
            is_spare: false,
            leads,
            priority: pod.priority,
            since,
        };
        let member = pod.names_group.then(|| gangs.member(uid)).flatten();
        let Some(gang) = member
            .and_then(|it| gangs.get(it.gang))
            .filter(|it| !is_loose(it))
        else {
            units.push((account.queue.clone(), unit));
            continue;
        };
        let job = *job_of.entry(gang.id).or_insert_with(|| {
            let all = || gangs.roles_with(gang).flat_map(|it| gangs.stages_with(it));
            let is_starting = all().any(|it| gangs.is_half_bound(with.ctx, it));
            all().map(|it| it.id).min().filter(|_| !is_starting)
        });
        let Some(job) = job else { continue };
        let unit = Unit {
            job: Some(job),
            ..unit
        };
        if spare.take(with, gang, uid, pod) {
            units.push((
                account.queue.clone(),
                Unit {
                    is_spare: true,
                    ..unit
                },
            ));
        } else if let Some(all) = jobs.get_mut(&(account.queue.clone(), job)) {
            all.pods.push(at);
            (all.priority, all.since) = (all.priority.min(pod.priority), all.since.min(since));
        } else {
            jobs.insert(
                (account.queue.clone(), job),
                Unit {
                    leads: false,
                    ..unit
                },
            );
        }
    }
    units.extend(jobs.into_iter().map(|((queue, _), unit)| (queue, unit)));
    units.sort_by_key(|(_, it)| (!it.is_spare, it.priority, it.leads, Reverse(it.since)));
    units
}

/// How many members each gang, and each of its tasks, can still do without.
#[derive(Default)]
struct Spare(Map<(GangId, Option<Name>), u32>);

impl Spare {
    fn take(&mut self, with: &Components<'_>, gang: &Gang, uid: &Uid, pod: &RunningPod) -> bool {
        let task = with.gangs.member(uid).and_then(|it| it.pod.task.as_ref());
        let Some(group) = gang
            .group
            .as_ref()
            .filter(|it| it.disruption != Disruption::All)
        else {
            return false;
        };
        let own = group.tasks.iter().find(|it| Some(&it.name) == task);
        if pod.part.as_ref().is_some_and(|it| it.leads) || own.is_some_and(|it| it.unit > 1) {
            return false;
        }
        let staying = |task: Option<&Name>| {
            let members = with
                .gangs
                .members_of(gang)
                .filter(|it| it.state == State::Bound);
            let members =
                members.filter(|it| task.is_none_or(|task| it.pod.task.as_ref() == Some(task)));
            let running = members.filter_map(|it| with.evictor.running().get(&it.pod.uid));
            running.filter(|it| it.grace_ends().is_none()).count() as u32
        };
        let minimums = [
            Some((None, gang.run.minimum(gang.min_count()))),
            own.map(|it| (Some(&it.name), it.minimum)),
        ];
        let key = |task: Option<&Name>| (gang.id, task.cloned());
        let mut has_spare = |&(task, minimum): &(Option<&Name>, u32)| {
            *self
                .0
                .entry(key(task))
                .or_insert_with(|| staying(task).saturating_sub(minimum))
                > 0
        };
        let is_spare = minimums.iter().flatten().all(&mut has_spare);
        for (task, _) in minimums.into_iter().flatten().filter(|_| is_spare) {
            self.0.entry(key(task)).and_modify(|it| *it -= 1);
        }
        is_spare
    }
}

pub fn intersection(a: Option<Arc<[NodeId]>>, b: Option<Arc<[NodeId]>>) -> Option<Arc<[NodeId]>> {
    match (a, b) {
        (Some(a), Some(b)) => {
            let b = Set::from_iter(b.iter());
            Some(a.iter().filter(|it| b.contains(it)).copied().collect())
        }
        (a, b) => a.or(b),
    }
}
