//! Has the driver ask the extenders about pods, and makes their advice part of each pod's shape.
//!
//! A gang that lacks advice leaves the queue until it has it, so no other waits for an extender.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::attempt::Turn;
use super::members::{Member, State};
use super::queue::Position;
use super::{Engine, PodRef, Timer, pods};
use crate::model::{
    ExtenderResult, Map, Name, OrderedMap, PluginState, Shape, ShapeRef, Uid, Version,
};

/// How many pods the same extenders are asked about at once.
const WINDOW: usize = 16;

/// An extender can change its mind unseen, so it is asked again while a pod waits: after a second,
/// doubling up to this.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Nodes come in bursts.
const NODES_SETTLE: Duration = Duration::from_millis(500);

const MAX_SHAPES: usize = 64;

/// A question for the driver. Each gets exactly one [`Event::ExtenderDone`](super::Event::ExtenderDone).
#[derive(Clone, Debug)]
pub struct ExtenderCall {
    pub pod: PodRef,
    pub extenders: Vec<usize>,
    /// Sorted. They include those that only preemption would free.
    pub nodes: Arc<[Name]>,
}

/// An error says which extender failed, and how.
pub type Answer = Result<Arc<ExtenderResult>, Name>;

#[derive(Default)]
pub struct ExtenderCalls {
    /// A case outlives its pod's wait until it is next looked at.
    cases: OrderedMap<Uid, Case>,
    /// By the extenders that their pods need.
    lanes: OrderedMap<Vec<usize>, Lane>,
    outbox: Vec<ExtenderCall>,
    /// The nodes to ask about, for a pod's own shape, as of `nodes_seen`.
    candidates: Map<ShapeRef, Arc<[Name]>>,
    nodes_seen: Version,
    nodes_due: bool,
}

struct Case {
    position: Position,
    lane: usize,
    answer: Option<Answer>,
    answers: u32,
    /// Whether it is in its lane.
    is_open: bool,
    has_timer: bool,
}

#[derive(Default)]
struct Lane {
    /// Pods that have had no answer yet go first, in queue order.
    waiting: BTreeSet<(bool, Position, Uid)>,
    /// Answers take effect in this order, so that a quick one does not jump the queue.
    asked: VecDeque<(Uid, Option<Answer>)>,
}

impl ExtenderCalls {
    /// The shape with the advice on its pod, if there is any.
    pub fn extender_score(&self, pod: &Uid, shape: &ShapeRef) -> Option<Shape> {
        let mut plugin_state = PluginState::clone(shape.plugin_state.as_ref()?);
        match self.cases.get(pod)?.answer.clone()? {
            Ok(extender_result) => plugin_state.extender_result = Some(extender_result),
            Err(why) => plugin_state.fault = plugin_state.fault.or(Some(why)),
        }
        plugin_state.before_extenders = Some(shape.clone());
        Some(Shape {
            plugin_state: Some(Arc::new(plugin_state)),
            ..Shape::clone(shape)
        })
    }

    fn open(&mut self, pod: &Uid) {
        if let Some(case) = self.cases.get_mut(pod).filter(|case| !case.is_open) {
            case.is_open = true;
            let turn = (case.answer.is_some(), case.position, pod.clone());
            self.lanes[case.lane].waiting.insert(turn);
        }
    }
}

impl Engine {
    pub fn take_extender_calls(&mut self) -> Vec<ExtenderCall> {
        std::mem::take(&mut self.extender_calls.outbox)
    }

    /// Whether some members lack advice. They are asked about, and each answer earns a new turn.
    pub(super) fn awaits_advice(&mut self, turn: &Turn) -> bool {
        let (extender_calls, mut awaits) = (&mut self.extender_calls, false);
        for (shape, alike) in (self.gangs.of(&turn.gangs)).flat_map(|gang| gang.members.ready()) {
            let Some(plugin_state) = shape
                .plugin_state
                .as_ref()
                .filter(|own| own.lacks_extender_result())
            else {
                continue;
            };
            awaits = true;
            // Or each answer would walk the whole gang.
            if alike
                .last()
                .is_some_and(|pod| extender_calls.cases.contains_key(pod))
            {
                continue;
            }
            let lane = extender_calls.lanes.entry(plugin_state.extenders.clone());
            let index = lane.index();
            lane.or_default();
            for pod in alike {
                extender_calls.cases.entry(pod.clone()).or_insert(Case {
                    position: turn.terms.position,
                    lane: index,
                    answer: None,
                    answers: 0,
                    is_open: false,
                    has_timer: false,
                });
                extender_calls.open(pod);
            }
        }
        awaits
    }

    pub(super) fn send_consultations(&mut self) {
        if self.extender_calls.cases.is_empty() {
            return;
        }
        self.notice_nodes();
        // Advice that could not be acted on soon would only grow old.
        for lane in 0..self.extender_calls.lanes.len() {
            while self.binder.wants_more(0)
                && self.extender_calls.lanes[lane].asked.len() < WINDOW
                && let Some((.., uid)) = self.extender_calls.lanes[lane].waiting.pop_first()
            {
                self.consult(lane, uid);
            }
        }
    }

    pub(super) fn take_advice(&mut self, pod: &Uid, answer: Answer) {
        let Some(lane) = self.extender_calls.cases.get(pod).map(|case| case.lane) else {
            return;
        };
        let mut asked = self.extender_calls.lanes[lane].asked.iter_mut();
        if let Some((_, slot)) = asked.find(|(uid, _)| uid == pod) {
            *slot = Some(answer);
        }
        while let Some((uid, answer)) =
            (self.extender_calls.lanes[lane].asked).pop_front_if(|(_, answer)| answer.is_some())
        {
            let Some(case) = self.extender_calls.cases.get_mut(&uid) else {
                continue;
            };
            let rest = Duration::from_secs(2u64.saturating_pow(case.answers)).min(LONGEST_REST);
            (case.answer, case.answers, case.is_open) = (answer, case.answers + 1, false);
            if !std::mem::replace(&mut case.has_timer, true) {
                self.timers
                    .insert((self.now + rest, Timer::ExtenderResult(uid.clone())));
            }
            self.refile(&uid);
            self.ask_about_new_nodes(&uid);
        }
    }

    pub(super) fn renew_advice(&mut self, pod: &Uid) {
        if let Some(case) = self.extender_calls.cases.get_mut(pod) {
            case.has_timer = false;
            self.extender_calls.open(pod);
        }
    }

    pub(super) fn renew_advice_on_nodes(&mut self) {
        self.extender_calls.nodes_due = false;
        for pod in Vec::from_iter(self.extender_calls.cases.keys().cloned()) {
            self.ask_about_new_nodes(&pod);
        }
    }

    fn consult(&mut self, lane: usize, uid: Uid) {
        let Some((pod, shape)) = (self.pending_member(&uid))
            .map(|member| (PodRef::from(&member.pod), member.base.clone()))
        else {
            self.extender_calls.cases.swap_remove(&uid);
            return;
        };
        let nodes = self.nodes_for(&shape);
        if let Some((extenders, lane)) = self.extender_calls.lanes.get_index_mut(lane) {
            lane.asked.push_back((uid, None));
            self.extender_calls.outbox.push(ExtenderCall {
                pod,
                extenders: extenders.clone(),
                nodes,
            });
        }
    }

    fn ask_about_new_nodes(&mut self, pod: &Uid) {
        let case = self.extender_calls.cases.get(pod);
        let extender_result = case.and_then(|case| case.answer.clone()?.ok());
        let shape = self.pending_member(pod).map(|member| member.base.clone());
        if let Some((extender_result, shape)) = extender_result.zip(shape)
            && extender_result.nodes != self.nodes_for(&shape)
        {
            self.extender_calls.open(pod);
        }
    }

    fn pending_member(&self, pod: &Uid) -> Option<&Member> {
        pods::member(&self.pods, pod).filter(|member| member.state == State::Pending)
    }

    fn notice_nodes(&mut self) {
        let (extender_calls, version) = (&mut self.extender_calls, self.cluster.spec_version());
        if std::mem::replace(&mut extender_calls.nodes_seen, version) != version {
            extender_calls.candidates.clear();
            if !std::mem::replace(&mut extender_calls.nodes_due, true) {
                (self.timers).insert((self.now + NODES_SETTLE, Timer::AdviceOnNodes));
            }
        }
    }

    fn nodes_for(&mut self, shape: &ShapeRef) -> Arc<[Name]> {
        self.notice_nodes();
        let (known, framework) = (
            &mut self.extender_calls.candidates,
            self.planner.framework(),
        );
        if known.len() >= MAX_SHAPES {
            known.clear();
        }
        let list = || {
            // A pod's own shape has its claims unresolved, and a plugin's fault passes.
            let plain = Shape {
                volumes: None,
                plugin_state: None,
                ..Shape::clone(shape)
            };
            let nodes = self.cluster.real_nodes().map(|(_, node)| node);
            let suitable = nodes.filter(|node| framework.filter(&plain, node.spec).is_ok());
            let mut names = Vec::from_iter(suitable.map(|node| node.spec.name.clone()));
            names.sort_unstable();
            names.into()
        };
        known.entry(shape.clone()).or_insert_with(list).clone()
    }
}
