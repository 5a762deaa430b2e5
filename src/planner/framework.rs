//! The extension points of a scheduling attempt, in the order in which they run.
//!
//! A plugin sees the model and nothing else: no client, no clock. Its answer must follow from its
//! arguments alone, because answers are cached per shape and node. Those that are not built in join
//! the filters and scores through [`Profiles`].

use std::cell::RefCell;
use std::sync::Arc;

use super::affinity::{Clause, Selected, Standings, Survey};
use super::profiles::Profiles;
use super::{Ask, Point, Timing};
use crate::model::{
    AffinityInfo, Blocker, Cluster, NodeId, NodeSpec, NodeView, Pod, Rejection, Shape, ShapeRef,
    Tally, Time, Trial,
};

/// What decides a gang's position in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedGang {
    pub priority: i32,
    /// Whether some members are placed already, and those waiting make it whole again.
    pub replacing: bool,
    /// When its longest-waiting member was created.
    pub since: Time,
}

/// Lower keys go first.
pub type QueueKey = [i64; 3];

/// Orders the queue. A start caught half bound goes first whatever this says.
pub trait QueueOrder: Send {
    fn key(&self, gang: &QueuedGang) -> QueueKey;
}

/// Keeps a pod from all nodes. Runs again when the pod changes, and only then.
pub trait PreFilter: Send {
    fn check(&self, pod: &Pod) -> Result<(), Blocker>;
}

/// A filter that looks only at the node's spec. Only a change of that spec reverses its "no".
pub trait NodeFilter: Send {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection>;
}

/// A filter that looks at what occupies a node. Freed room can reverse its "no".
///
/// The search relies on two things. Placing a pod never adds room, and for a shape without devices
/// or volumes the answer is exact and depends only on the node's free resources and ports. With them
/// it is an upper bound, and [`Reserve`] has the last word.
pub trait RoomFilter: Send {
    /// How many more pods of this shape the node can take.
    fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32;

    /// How many it could take with nothing on it, or more. It must not look at what is there now.
    fn room_when_empty(&self, _shape: &Shape, _node: NodeView<'_>) -> u32 {
        u32::MAX
    }

    /// A bound for the whole cluster, where nodes share something and their rooms add up to too much.
    fn total_room(&self, _shape: &Shape, _cluster: &Cluster) -> u64 {
        u64::MAX
    }

    /// Reports each reason why the node cannot take more than `room` of them.
    fn explain(
        &self,
        shape: &Shape,
        node: NodeView<'_>,
        room: u32,
        report: &mut dyn FnMut(Rejection),
    );
}

/// A filter or score that looks at the pods in a node's topology domains. Pods that come or go on any
/// node can reverse its answer, either way.
///
/// It only says what to count and what the count must be. The framework keeps the counts.
pub trait AffinityRule: Send {
    /// `pod` is the shape's affinity. The first clause that refuses a node gives the reason.
    fn clauses(&self, shape: &Shape, pod: &Arc<AffinityInfo>, selected: &Selected) -> Vec<Clause>;
}

/// Rates a node that has room, from 0 to 1. Ratings are not normalised across nodes, so a change
/// to one node never alters another's.
pub trait Score: Send {
    fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64;
}

/// One way of placing a gang inside a topology domain.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// Members that have a node already.
    pub scheduled: u32,
    /// Pending members that this placement gives one.
    pub proposed: u32,
    /// Pending members that it leaves out.
    pub left_out: u32,
    /// How many more pods of the gang's scarcest shape the domain could take afterwards.
    pub room_left: u32,
}

/// Rates a whole placement from 0 to 1, to choose among the domains that can hold a gang.
pub trait PlacementScore: Send {
    fn score(&self, placement: &Placement) -> f64;
}

/// Takes what a pod needs of the node chosen for it. It acts through the trial, which undoes it.
pub trait Reserve: Send {
    /// Returns false if the node turns out not to have it.
    fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, node: NodeId) -> bool;
}

/// Decides whether a gang may go ahead with the members that have been placed.
pub trait Permit: Send {
    fn permits(&self, ask: &Ask, placed: u32) -> bool;
}

/// The last look at a held place, just before each try at its Binding. A "no" gives the place up.
pub trait PreBind: Send {
    /// `node` is `None` if it has gone. Its usage includes the pod's own hold.
    fn allows(&self, framework: &Framework, shape: &Shape, node: Option<NodeView<'_>>) -> bool;
}

/// The built-in scores, each with its weight.
pub struct Scorers {
    /// Those whose weight is zero are left out.
    pub scores: Vec<(u32, Box<dyn Score>)>,
    pub placement_scores: Vec<(u32, Box<dyn PlacementScore>)>,
}

impl Scorers {
    pub fn node(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        weighted_mean((self.scores.iter()).map(|(weight, own)| (*weight, own.score(shape, node))))
    }

    pub fn placement(&self, placement: &Placement) -> f64 {
        let scores = self.placement_scores.iter();
        weighted_mean(scores.map(|(weight, own)| (*weight, own.score(placement))))
    }

    pub fn node_weight(&self) -> f64 {
        self.scores.iter().map(|own| f64::from(own.0)).sum()
    }

    pub fn placement_weight(&self) -> f64 {
        (self.placement_scores.iter().map(|own| f64::from(own.0))).sum()
    }
}

/// The plugins at each extension point.
pub struct Framework {
    pub(super) queue_order: Box<dyn QueueOrder>,
    pub(super) pre_filters: Vec<Box<dyn PreFilter>>,
    pub(super) node_filters: Vec<Box<dyn NodeFilter>>,
    pub(super) room_filters: Vec<Box<dyn RoomFilter>>,
    /// The affinity rules, with their counts.
    pub(super) standings: RefCell<Standings>,
    /// For the shapes that have no profile.
    pub(super) scorers: Scorers,
    pub(super) profiles: Profiles,
    pub timing: Timing,
    pub(super) reserves: Vec<Box<dyn Reserve>>,
    pub(super) permits: Vec<Box<dyn Permit>>,
    pub(super) pre_binds: Vec<Box<dyn PreBind>>,
}

impl Framework {
    pub fn queue_key(&self, gang: &QueuedGang) -> QueueKey {
        self.queue_order.key(gang)
    }

    pub fn pre_filter(&self, pod: &Pod) -> Result<(), Blocker> {
        self.pre_filters
            .iter()
            .try_for_each(|plugin| plugin.check(pod))
    }

    pub fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    pub fn filter(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        self.built_in_filter(shape, node)?;
        (shape.plugin_state.as_ref()).map_or(Ok(()), |own| self.profiles.filter(own, node))
    }

    /// Tells the shape's plugins which nodes are about to be filtered and scored.
    pub(super) fn prepare<'a, I: Iterator<Item = NodeView<'a>>>(
        &self,
        shape: &Shape,
        nodes: impl Fn() -> I,
    ) {
        if let Some(plugin_state) = &shape.plugin_state {
            let suits = |node: &NodeView<'_>| self.built_in_filter(shape, node.spec).is_ok();
            self.timing.of(Point::Filter, || {
                self.profiles
                    .prepare(plugin_state, || nodes().filter(suits))
            });
        }
    }

    fn built_in_filter(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        self.node_filters
            .iter()
            .try_for_each(|plugin| plugin.check(shape, node))
    }

    pub fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        self.room_filters
            .iter()
            .map(|plugin| plugin.room(shape, node))
            .min()
            .unwrap_or(u32::MAX)
    }

    pub fn total_room(&self, shape: &Shape, cluster: &Cluster) -> u64 {
        self.room_filters
            .iter()
            .map(|plugin| plugin.total_room(shape, cluster))
            .min()
            .unwrap_or(u64::MAX)
    }

    /// A bound on how many pods the node could take if all that is on it went away.
    pub fn room_when_empty(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        let rooms = (self.room_filters.iter()).map(|plugin| plugin.room_when_empty(shape, node));
        let room = rooms.min().unwrap_or(u32::MAX);
        if room > 0 && self.filter(shape, node.spec).is_ok() {
            room
        } else {
            0
        }
    }

    /// Whether the node passes every filter for one more pod.
    pub fn fits(&self, shape: &Shape, node: NodeView<'_>) -> bool {
        self.room(shape, node) > 0
            && self.filter(shape, node.spec).is_ok()
            && self.refusal_by_affinity(shape, node).is_none()
    }

    /// Why other pods keep one more of this shape off the node, if they do.
    pub fn refusal_by_affinity(&self, shape: &Shape, node: NodeView<'_>) -> Option<Rejection> {
        let site = node.site?;
        self.survey(site.cluster, shape, |survey| survey.refusal(site.id))?
    }

    /// Looks at the shape's counts, unless no affinity rule concerns it. `look` must not ask for others.
    pub(super) fn survey<T>(
        &self,
        cluster: &Cluster,
        shape: &Shape,
        look: impl FnOnce(Survey<'_>) -> T,
    ) -> Option<T> {
        self.standings.borrow_mut().survey(cluster, shape).map(look)
    }

    /// Reports what stops the node from taking more pods than it has room for.
    pub fn explain(&self, shape: &Shape, node: NodeView<'_>, report: &mut dyn FnMut(Rejection)) {
        if let Err(rejection) = self.filter(shape, node.spec) {
            return report(rejection);
        }
        if let Some(rejection) = self
            .refusal_by_affinity(shape, node)
            .filter(|_| self.room(shape, node) > 0)
        {
            return report(rejection);
        }
        // With needs the room is only a bound, and what limits it may not be what refuses the pod.
        let is_refused = shape.has_needs() && self.first_rejection(shape, node).is_some();
        let room = if is_refused {
            0
        } else {
            self.room(shape, node)
        };
        for plugin in &self.room_filters {
            plugin.explain(shape, node, room, report);
        }
    }

    /// Why the node cannot take one more pod, if it cannot.
    pub fn first_rejection(&self, shape: &Shape, node: NodeView<'_>) -> Option<Rejection> {
        let mut first = self.filter(shape, node.spec).err();
        for plugin in &self.room_filters {
            plugin.explain(shape, node, 0, &mut |rejection| {
                first = first.take().or(Some(rejection))
            });
        }
        first.or_else(|| self.refusal_by_affinity(shape, node))
    }

    /// The weighted mean of all scores, from 0 to 1.
    pub fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        match &shape.plugin_state {
            None => self.scorers.node(shape, node),
            Some(plugin_state) => self.profiles.score(plugin_state, shape, node),
        }
    }

    /// How much the shape's scores weigh together, as a multiple of what the rules between pods assume.
    pub(super) fn relative_weight(&self, shape: &Shape) -> f64 {
        shape.plugin_state.as_ref().map_or(1.0, |own| {
            self.profiles.weight(own) / self.scorers.node_weight().max(1.0)
        })
    }

    /// Rates the trial's last placements, by the profile of the ask's first shape.
    pub fn score_placement(&self, trial: &Trial<'_>, ask: &Ask, placement: &Placement) -> f64 {
        let Some(plugin_state) = ask
            .demands
            .first()
            .and_then(|own| own.shape.plugin_state.as_ref())
        else {
            return self.scorers.placement(placement);
        };
        let earlier = trial.placements().count() - placement.proposed as usize;
        let mut members = Tally::default();
        (trial.placements().skip(earlier)).for_each(|(node, _)| _ = members.add(node));
        let nodes =
            (members.into_counts()).filter_map(|(id, count)| Some((trial.node(id)?.spec, count)));
        (self.profiles).score_placement(plugin_state, placement, &Vec::from_iter(nodes))
    }

    /// Places one pod. If that fails, the trial is as it was.
    #[must_use]
    pub fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, node: NodeId) -> bool {
        let before = trial.checkpoint();
        let reserved = self.timing.of(Point::Reserve, || {
            self.reserves
                .iter()
                .all(|plugin| plugin.reserve(trial, shape, node))
        });
        if !reserved {
            trial.roll_back(before);
        }
        reserved
    }

    /// Places up to `most` pods on one node, and returns how many.
    pub fn fill_node(
        &self,
        trial: &mut Trial<'_>,
        shape: &ShapeRef,
        node: NodeId,
        most: u32,
    ) -> u32 {
        let place = |_: &u32| {
            trial.node(node).is_some_and(|view| self.fits(shape, view))
                && self.reserve(trial, shape, node)
        };
        (0..most).take_while(place).count() as u32
    }

    pub fn permits(&self, ask: &Ask, placed: u32) -> bool {
        self.permits
            .iter()
            .all(|plugin| plugin.permits(ask, placed))
    }

    pub fn pre_bind(&self, shape: &Shape, node: Option<NodeView<'_>>) -> bool {
        self.pre_binds
            .iter()
            .all(|plugin| plugin.allows(self, shape, node))
    }
}

/// Zero if there is no weight at all.
pub(super) fn weighted_mean(values: impl Iterator<Item = (u32, f64)>) -> f64 {
    let (total, sum) = values.fold((0.0, 0.0), |(total, sum), (weight, value)| {
        (total + f64::from(weight), sum + f64::from(weight) * value)
    });
    if total > 0.0 { sum / total } else { 0.0 }
}
