//! What is on each node, as far as removing the node goes.

use super::ClusterState;
use crate::model::{Name, NodeId, Pod, Resources, Shape, Uid};

/// How a bound pod counts for its node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PodKind {
    /// A DaemonSet's pod or a mirror pod, which every node has.
    Daemon,
    /// One that says nothing of other nodes: it is terminating, or a tenant calls it a mirror pod.
    PassingDaemon,
    Work,
    TerminatingWork,
}

impl PodKind {
    pub fn of(pod: &Pod) -> Self {
        match (pod.ambient, pod.deleting) {
            (true, false) if !pod.is_mirror || pod.is_system() => Self::Daemon,
            (true, _) => Self::PassingDaemon,
            (false, false) => Self::Work,
            (false, true) => Self::TerminatingWork,
        }
    }
}

#[derive(Default, PartialEq)]
pub(super) struct NodeLoad {
    work: i32,
    terminating_work: i32,
    daemons: Resources,
}

/// An allocated claim that can be used on one node only.
#[derive(Clone, PartialEq)]
pub struct TiedClaim {
    pub node: Name,
    pub reserved_for: Vec<Uid>,
}

impl ClusterState {
    /// Whether a node has pods beyond those that every node has.
    pub fn has_work(&self, node: NodeId) -> bool {
        (self.loads.get(&node)).is_some_and(|it| it.work + it.terminating_work > 0)
    }

    /// Whether any of them is not terminating.
    pub fn has_lasting_work(&self, node: NodeId) -> bool {
        self.loads.get(&node).is_some_and(|it| it.work > 0)
    }

    /// What the node's DaemonSet and mirror pods request.
    pub fn daemon_requests(&self, node: NodeId) -> Resources {
        (self.loads.get(&node)).map_or_else(Resources::default, |it| it.daemons.clone())
    }

    /// Whether a node has no work, no hold, and no tied claim but those of its DaemonSets.
    pub fn is_idle(&self, node: NodeId) -> bool {
        let is_of_daemons = |users: &Vec<Uid>| {
            !users.is_empty()
                && users.iter().all(|pod| {
                    matches!(
                        self.kind_of(pod),
                        Some(PodKind::Daemon | PodKind::PassingDaemon)
                    )
                })
        };
        let claims = || self.tied_claims.get(self.name_of(node)?);
        !self.has_work(node)
            && self.holds_on(node).next().is_none()
            && claims().is_none_or(|claims| claims.values().all(is_of_daemons))
    }

    pub fn count_tied_claim(&mut self, claim: &TiedClaim, arrives: bool) {
        let claims = self.tied_claims.entry(claim.node.clone()).or_default();
        claims.change(&claim.reserved_for, arrives);
        if claims.values().next().is_none() {
            self.tied_claims.remove(&claim.node);
        }
    }

    /// `by` is 1 for a pod that comes, and -1 for one that goes.
    pub(super) fn count_load(&mut self, node: NodeId, kind: PodKind, shape: &Shape, by: i32) {
        let load = self.loads.entry(node).or_default();
        match kind {
            PodKind::Daemon => load.daemons.add_times(&shape.requests, by.into()),
            PodKind::PassingDaemon => {}
            PodKind::Work => load.work += by,
            PodKind::TerminatingWork => load.terminating_work += by,
        }
        if *load == NodeLoad::default() {
            self.loads.remove(&node);
        }
    }
}
