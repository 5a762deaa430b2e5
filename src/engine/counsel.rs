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
use crate::model::{Advice, Map, Name, OrderedMap, Shape, ShapeRef, Treatment, Uid, Version};

/// How many pods the same extenders are asked about at once.
const WINDOW: usize = 16;

/// An extender can change its mind unseen, so it is asked again while a pod waits: after a second,
/// doubling up to this.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Nodes come in bursts.
const NODES_SETTLE: Duration = Duration::from_millis(500);

const MAX_SHAPES: usize = 64;

/// A question for the driver. Each gets exactly one [`Event::Advised`](super::Event::Advised).
#[derive(Clone, Debug)]
pub struct Consultation {
    pub pod: PodRef,
    pub extenders: Vec<usize>,
    /// Sorted. They include those that only preemption would free.
    pub nodes: Arc<[Name]>,
}

/// An error says which extender failed, and how.
pub type Answer = Result<Arc<Advice>, Name>;

#[derive(Default)]
pub struct Counsel {
    /// A case outlives its pod's wait until it is next looked at.
    cases: OrderedMap<Uid, Case>,
    /// By the extenders that their pods need.
    lanes: OrderedMap<Vec<usize>, Lane>,
    outbox: Vec<Consultation>,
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

impl Counsel {
    /// The shape with the advice on its pod, if there is any.
    pub fn advised(&self, pod: &Uid, shape: &ShapeRef) -> Option<Shape> {
        let mut treatment = Treatment::clone(shape.treatment.as_ref()?);
        match self.cases.get(pod)?.answer.clone()? {
            Ok(advice) => treatment.advice = Some(advice),
            Err(why) => treatment.fault = treatment.fault.or(Some(why)),
        }
        treatment.unadvised = Some(shape.clone());
        Some(Shape {
            treatment: Some(Arc::new(treatment)),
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
    pub fn take_consultations(&mut self) -> Vec<Consultation> {
        std::mem::take(&mut self.counsel.outbox)
    }

    /// Whether some members lack advice. They are asked about, and each answer earns a new turn.
    pub(super) fn awaits_advice(&mut self, turn: &Turn) -> bool {
        let (counsel, mut awaits) = (&mut self.counsel, false);
        for (shape, alike) in (self.gangs.of(&turn.gangs)).flat_map(|gang| gang.members.ready()) {
            let Some(treatment) = shape.treatment.as_ref().filter(|own| own.lacks_advice()) else {
                continue;
            };
            awaits = true;
            // Or each answer would walk the whole gang.
            if alike
                .last()
                .is_some_and(|pod| counsel.cases.contains_key(pod))
            {
                continue;
            }
            let lane = counsel.lanes.entry(treatment.extenders.clone());
            let index = lane.index();
            lane.or_default();
            for pod in alike {
                counsel.cases.entry(pod.clone()).or_insert(Case {
                    position: turn.terms.position,
                    lane: index,
                    answer: None,
                    answers: 0,
                    is_open: false,
                    has_timer: false,
                });
                counsel.open(pod);
            }
        }
        awaits
    }

    pub(super) fn send_consultations(&mut self) {
        if self.counsel.cases.is_empty() {
            return;
        }
        self.notice_nodes();
        // Advice that could not be acted on soon would only grow old.
        for lane in 0..self.counsel.lanes.len() {
            while self.binder.wants_more(0)
                && self.counsel.lanes[lane].asked.len() < WINDOW
                && let Some((.., uid)) = self.counsel.lanes[lane].waiting.pop_first()
            {
                self.consult(lane, uid);
            }
        }
    }

    pub(super) fn take_advice(&mut self, pod: &Uid, answer: Answer) {
        let Some(lane) = self.counsel.cases.get(pod).map(|case| case.lane) else {
            return;
        };
        let mut asked = self.counsel.lanes[lane].asked.iter_mut();
        if let Some((_, slot)) = asked.find(|(uid, _)| uid == pod) {
            *slot = Some(answer);
        }
        while let Some((uid, answer)) =
            (self.counsel.lanes[lane].asked).pop_front_if(|(_, answer)| answer.is_some())
        {
            let Some(case) = self.counsel.cases.get_mut(&uid) else {
                continue;
            };
            let rest = Duration::from_secs(2u64.saturating_pow(case.answers)).min(LONGEST_REST);
            (case.answer, case.answers, case.is_open) = (answer, case.answers + 1, false);
            if !std::mem::replace(&mut case.has_timer, true) {
                self.timers
                    .insert((self.now + rest, Timer::Advice(uid.clone())));
            }
            self.refile(&uid);
            self.ask_about_new_nodes(&uid);
        }
    }

    pub(super) fn renew_advice(&mut self, pod: &Uid) {
        if let Some(case) = self.counsel.cases.get_mut(pod) {
            case.has_timer = false;
            self.counsel.open(pod);
        }
    }

    pub(super) fn renew_advice_on_nodes(&mut self) {
        self.counsel.nodes_due = false;
        for pod in Vec::from_iter(self.counsel.cases.keys().cloned()) {
            self.ask_about_new_nodes(&pod);
        }
    }

    fn consult(&mut self, lane: usize, uid: Uid) {
        let Some((pod, shape)) = (self.pending_member(&uid))
            .map(|member| (PodRef::from(&member.pod), member.base.clone()))
        else {
            self.counsel.cases.swap_remove(&uid);
            return;
        };
        let nodes = self.candidates(&shape);
        if let Some((extenders, lane)) = self.counsel.lanes.get_index_mut(lane) {
            lane.asked.push_back((uid, None));
            self.counsel.outbox.push(Consultation {
                pod,
                extenders: extenders.clone(),
                nodes,
            });
        }
    }

    fn ask_about_new_nodes(&mut self, pod: &Uid) {
        let case = self.counsel.cases.get(pod);
        let advice = case.and_then(|case| case.answer.clone()?.ok());
        let shape = self.pending_member(pod).map(|member| member.base.clone());
        if let Some((advice, shape)) = advice.zip(shape)
            && advice.nodes != self.candidates(&shape)
        {
            self.counsel.open(pod);
        }
    }

    fn pending_member(&self, pod: &Uid) -> Option<&Member> {
        pods::member(&self.pods, pod).filter(|member| member.state == State::Pending)
    }

    fn notice_nodes(&mut self) {
        let (counsel, version) = (&mut self.counsel, self.cluster.spec_version());
        if std::mem::replace(&mut counsel.nodes_seen, version) != version {
            counsel.candidates.clear();
            if !std::mem::replace(&mut counsel.nodes_due, true) {
                (self.timers).insert((self.now + NODES_SETTLE, Timer::AdviceOnNodes));
            }
        }
    }

    fn candidates(&mut self, shape: &ShapeRef) -> Arc<[Name]> {
        self.notice_nodes();
        let (known, framework) = (&mut self.counsel.candidates, self.planner.framework());
        if known.len() >= MAX_SHAPES {
            known.clear();
        }
        let list = || {
            // A pod's own shape has its claims unresolved, and a plugin's fault passes.
            let plain = Shape {
                volumes: None,
                treatment: None,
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
