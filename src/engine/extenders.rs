//! Has the driver call the extenders about pods, and makes each result part of its pod's shape.
//!
//! A gang that lacks a result leaves the queue until it has it, so no other waits for an extender.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::cluster_state::ClusterState;
use super::context::{Change, Ctx, Timer};
use super::effect::ExtenderCall;
use super::event::ExtenderOutcome;
use super::gangs::{Gang, Gangs};
use super::scheduling_queue::Position;
use crate::model::{Backoff, Map, Name, OrderedMap, PluginState, Shape, ShapeRef, Uid, Version};

/// How many pods the same extenders are called about at once.
const WINDOW: usize = 16;
/// An extender can change its mind unseen, so it is called again while a pod waits.
const CALL_AGAIN: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// Nodes come in bursts.
const NODES_SETTLE: Duration = Duration::from_millis(500);
const MAX_SHAPES: usize = 64;

#[derive(Default)]
pub struct Extenders {
    /// An entry outlives its pod's wait until it is next looked at.
    pods: OrderedMap<Uid, PodCalls>,
    /// By the extenders that their pods need.
    queues: OrderedMap<Vec<usize>, CallQueue>,
    outbox: Vec<ExtenderCall>,
    /// The nodes to call about, for a pod's own shape, as of `nodes_seen`.
    candidates: Map<ShapeRef, Arc<[Name]>>,
    nodes_seen: Version,
    nodes_due: bool,
}

struct PodCalls {
    position: Position,
    queue: usize,
    outcome: Option<ExtenderOutcome>,
    count: u32,
    is_queued: bool,
    has_timer: bool,
}

#[derive(Default)]
struct CallQueue {
    /// Pods that have had no outcome yet go first, in the scheduling queue's order.
    waiting: BTreeSet<(bool, Position, Uid)>,
    /// Outcomes take effect in this order, so that a quick one does not jump the queue.
    called: VecDeque<(Uid, Option<ExtenderOutcome>)>,
}

impl Extenders {
    /// The shape with the extenders' result for its pod, if there is one.
    pub fn with_result(&self, pod: &Uid, shape: &ShapeRef) -> Option<Shape> {
        let mut state = PluginState::clone(shape.plugin_state.as_ref()?);
        match self.pods.get(pod)?.outcome.clone()? {
            Ok(result) => state.extender_result = Some(result),
            Err(why) => state.fault = state.fault.or(Some(why)),
        }
        Some(Shape {
            copied: Some(shape.as_copied().clone()),
            plugin_state: Some(Arc::new(state)),
            ..Shape::clone(shape)
        })
    }

    /// Whether some members lack a result. They are called about, and each outcome earns a new cycle.
    pub fn awaits<'a>(
        &mut self,
        gangs: impl Iterator<Item = &'a Gang>,
        position: Position,
    ) -> bool {
        let mut awaits = false;
        for (shape, alike) in gangs.flat_map(|gang| gang.members.ready()) {
            let state = shape.plugin_state.as_ref();
            let Some(state) = state.filter(|state| state.lacks_extender_result()) else {
                continue;
            };
            awaits = true;
            // Or each outcome would walk the whole gang.
            if alike.last().is_some_and(|pod| self.pods.contains_key(pod)) {
                continue;
            }
            let entry = self.queues.entry(state.extenders.clone());
            let queue = entry.index();
            entry.or_default();
            for pod in alike {
                self.pods.entry(pod.clone()).or_insert(PodCalls {
                    position,
                    queue,
                    outcome: None,
                    count: 0,
                    is_queued: false,
                    has_timer: false,
                });
                self.enqueue(pod);
            }
        }
        awaits
    }

    /// `may_plan` is whether the results could be acted on soon. Otherwise they would only grow old.
    pub fn call(&mut self, ctx: &mut Ctx, cluster: &ClusterState, gangs: &Gangs, may_plan: bool) {
        if self.pods.is_empty() {
            return;
        }
        self.follow_nodes(ctx, cluster);
        for index in (0..self.queues.len()).filter(|_| may_plan) {
            while self.queues[index].called.len() < WINDOW
                && let Some((.., uid)) = self.queues[index].waiting.pop_first()
            {
                let Some(member) = gangs.pending_member(&uid) else {
                    self.pods.swap_remove(&uid);
                    continue;
                };
                let (pod, nodes) = ((&member.pod).into(), self.nodes_for(cluster, &member.base));
                if let Some((extenders, queue)) = self.queues.get_index_mut(index) {
                    queue.called.push_back((uid, None));
                    let extenders = extenders.clone();
                    self.outbox.push(ExtenderCall {
                        pod,
                        extenders,
                        nodes,
                    });
                }
            }
        }
    }

    pub fn take_calls(&mut self) -> Vec<ExtenderCall> {
        std::mem::take(&mut self.outbox)
    }

    pub fn call_done(
        &mut self,
        ctx: &mut Ctx,
        cluster: &ClusterState,
        gangs: &Gangs,
        (pod, outcome): (Uid, ExtenderOutcome),
    ) {
        let Some(index) = self.pods.get(&pod).map(|calls| calls.queue) else {
            return;
        };
        if let Some((_, own)) = (self.queues[index].called.iter_mut()).find(|it| it.0 == pod) {
            *own = Some(outcome);
        }
        while let Some((uid, outcome)) =
            (self.queues[index].called).pop_front_if(|it| it.1.is_some())
        {
            let Some(calls) = self.pods.get_mut(&uid) else {
                continue;
            };
            (calls.outcome, calls.count, calls.is_queued) = (outcome, calls.count + 1, false);
            if !std::mem::replace(&mut calls.has_timer, true) {
                let at = ctx.now + CALL_AGAIN.after(calls.count);
                ctx.set_timer(at, Timer::Extenders(uid.clone()));
            }
            ctx.tell(Change::MemberOutdated(uid.clone()));
            self.enqueue_for_new_nodes(ctx, cluster, gangs, &uid);
        }
    }

    pub fn call_again(&mut self, pod: &Uid) {
        if let Some(calls) = self.pods.get_mut(pod) {
            calls.has_timer = false;
            self.enqueue(pod);
        }
    }

    pub fn call_about_new_nodes(&mut self, ctx: &mut Ctx, cluster: &ClusterState, gangs: &Gangs) {
        self.nodes_due = false;
        for pod in Vec::from_iter(self.pods.keys().cloned()) {
            self.enqueue_for_new_nodes(ctx, cluster, gangs, &pod);
        }
    }

    fn enqueue(&mut self, pod: &Uid) {
        if let Some(calls) = self.pods.get_mut(pod).filter(|calls| !calls.is_queued) {
            calls.is_queued = true;
            let entry = (calls.outcome.is_some(), calls.position, pod.clone());
            self.queues[calls.queue].waiting.insert(entry);
        }
    }

    fn enqueue_for_new_nodes(
        &mut self,
        ctx: &mut Ctx,
        cluster: &ClusterState,
        gangs: &Gangs,
        pod: &Uid,
    ) {
        let result = self.pods.get(pod).and_then(|it| it.outcome.clone()?.ok());
        if let Some((result, member)) = result.zip(gangs.pending_member(pod)) {
            self.follow_nodes(ctx, cluster);
            if result.nodes != self.nodes_for(cluster, &member.base) {
                self.enqueue(pod);
            }
        }
    }

    fn follow_nodes(&mut self, ctx: &mut Ctx, cluster: &ClusterState) {
        let version = cluster.spec_version();
        if std::mem::replace(&mut self.nodes_seen, version) != version {
            self.candidates.clear();
            if !std::mem::replace(&mut self.nodes_due, true) {
                ctx.set_timer(ctx.now + NODES_SETTLE, Timer::ExtenderNodes);
            }
        }
    }

    fn nodes_for(&mut self, cluster: &ClusterState, shape: &ShapeRef) -> Arc<[Name]> {
        if self.candidates.len() >= MAX_SHAPES {
            self.candidates.clear();
        }
        let list = || {
            // A pod's own shape has its claims unresolved, and a plugin's fault passes.
            let plain = Shape {
                volumes: None,
                plugin_state: None,
                ..Shape::clone(shape)
            };
            let nodes = cluster.real_nodes().map(|(_, node)| node.spec);
            let suitable = nodes.filter(|node| cluster.framework().filter(&plain, node).is_ok());
            let mut names = Vec::from_iter(suitable.map(|node| node.name.clone()));
            names.sort_unstable();
            names.into()
        };
        (self.candidates.entry(shape.clone()).or_insert_with(list)).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixture::{Fixture, entry, uid};

    #[test]
    fn outcomes_take_effect_in_the_order_of_their_calls() {
        let (mut it, mut extenders) = (Fixture::with_nodes(1), Extenders::default());
        let state = PluginState {
            extenders: vec![0],
            ..PluginState::default()
        };
        it.shape = it.cluster.intern(Shape {
            plugin_state: Some(Arc::new(state)),
            ..Shape::default()
        });
        let id = it.add_gang("g", 2);
        assert!(extenders.awaits(it.gangs.iter(), entry(id, 0).position));
        for (may_plan, calls) in [(false, 0), (true, 2), (true, 0)] {
            extenders.call(&mut it.ctx, &it.cluster, &it.gangs, may_plan);
            assert_eq!(extenders.take_calls().len(), calls);
        }
        for (pod, outdated) in [("g-1", vec![]), ("g-0", vec!["g-0", "g-1"])] {
            let outcome = (uid(pod), Err("it is down".into()));
            extenders.call_done(&mut it.ctx, &it.cluster, &it.gangs, outcome);
            let outdated = outdated.into_iter().map(uid).map(Change::MemberOutdated);
            assert_eq!(it.ctx.take_changes(), Vec::from_iter(outdated));
        }
        let shape = extenders.with_result(&uid("g-1"), &it.shape).unwrap();
        assert_eq!(
            shape.plugin_state.unwrap().fault.as_deref(),
            Some("it is down")
        );
    }
}
