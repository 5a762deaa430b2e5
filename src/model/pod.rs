//! A pod as the watch reports it.

use super::{ExtendedRequest, Labels, Lineage, Name, ObjectKey, PodClaim, Shape, Time, Uid};

/// A pod, and its effect on placement.
#[derive(Clone, Debug, Default)]
pub struct ObservedPod {
    pub pod: Pod,
    /// For a bound pod, only what it takes of its node. Its affinity has only its terms, if it has any.
    pub shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub key: ObjectKey,
    pub resource_version: Name,
    pub generation: i64,
    pub created: Time,
    pub scheduler: Name,
    pub priority: i32,
    /// The PodGroup that it names, in its own namespace.
    pub group: Option<Name>,
    /// Where it asks for its owner's gang instead. The engine then fills in `group`.
    pub lineage: Option<Box<Lineage>>,
    /// Its part in a group that counts its members by task.
    pub task: Option<Name>,
    /// The Job that controls it.
    pub job: Option<Uid>,
    pub node: Option<Name>,
    pub phase: PodPhase,
    pub deleting: bool,
    /// When the grace period of its deletion ends.
    pub grace_ends: Option<Time>,
    /// Whether it has `DisruptionTarget` for a preemption.
    pub preempted: bool,
    pub never_preempts: bool,
    pub start: Option<StartRecord>,
    /// The ProvisioningRequest that it says it consumes.
    pub request: Option<Name>,
    /// Whether it is a DaemonSet's or a mirror pod, which a node has even when it is idle.
    pub ambient: bool,

    /// The engine keeps a bound pod's elsewhere, and empties this.
    pub labels: Labels,
    // The rest matters only until the pod is bound, and is empty afterwards.
    pub gates: Vec<Name>,
    pub claims: Vec<PodClaim>,
    pub extended: Vec<ExtendedRequest>,
    pub nominated: Option<Name>,
    /// The fields with a hard constraint that Muster cannot evaluate.
    pub unsupported: Vec<&'static str>,
    /// Why its requests could not be read.
    pub invalid: Option<Name>,
    /// Its `PodScheduled=False` condition.
    pub condition: Option<Condition>,
}

impl Pod {
    pub fn awaits_node(&self) -> bool {
        self.node.is_none() && self.phase == PodPhase::Active && !self.deleting
    }

    pub fn group_key(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(
            self.key.namespace.clone(),
            self.group.clone()?,
        ))
    }

    /// Kueue names a preempted job's next request as the last, so a terminating pod consumes none.
    pub fn consumed_request(&self) -> Option<ObjectKey> {
        let name =
            (self.request.clone()).filter(|_| self.phase == PodPhase::Active && !self.deleting)?;
        Some(ObjectKey::new(self.key.namespace.clone(), name))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    /// Pending, running or unknown.
    #[default]
    Active,
    Succeeded,
    Failed,
}

/// Why something waits, for programs and for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub reason: Name,
    pub message: Name,
}

/// What a Binding records on a group member, so that a restart knows what was under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartRecord {
    pub group: Uid,
    pub run: u32,
    /// The run's minimum, where it is lower than the group's.
    pub minimum: Option<u32>,
    /// Counts the starts of the run, from 1.
    pub start: u32,
    /// Another member that this start meant to bind.
    ///
    /// The members that the start needs name each other in a ring. If some are bound and some are
    /// not, a bound one therefore names an unbound one, which proves that the start is half done.
    pub next: Option<Uid>,
    /// Where groups start together, they form such a ring too: this is a member of the next.
    pub next_role: Option<Uid>,
}
