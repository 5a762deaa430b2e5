//! What goes into the engine, and what comes out.

use std::time::Duration;

use crate::model::{
    Group, GroupReport, Job, Name, NodeSpec, Notice, ObjectKey, ObservedPod, Pod, StartRecord, Uid,
};

/// The kinds of object that are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Node,
    Group,
    Job,
    PriorityClass,
}

impl Kind {
    pub const ALL: [Kind; 5] = [
        Kind::Pod,
        Kind::Node,
        Kind::Group,
        Kind::Job,
        Kind::PriorityClass,
    ];
}

#[derive(Clone, Debug)]
pub enum Object {
    Pod(Box<ObservedPod>),
    Node(Box<NodeSpec>),
    Group(Box<Group>),
    Job(Job),
    PriorityClass { name: Name, value: i32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectId {
    Pod(Uid),
    Node(Name),
    Group(ObjectKey),
    Job(Uid),
    PriorityClass(Name),
}

impl Object {
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Pod(observed) => ObjectId::Pod(observed.pod.uid.clone()),
            Self::Node(node) => ObjectId::Node(node.name.clone()),
            Self::Group(group) => ObjectId::Group(group.key.clone()),
            Self::Job(job) => ObjectId::Job(job.uid.clone()),
            Self::PriorityClass { name, .. } => ObjectId::PriorityClass(name.clone()),
        }
    }
}

impl ObjectId {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Node(_) => Kind::Node,
            Self::Group(_) => Kind::Group,
            Self::Job(_) => Kind::Job,
            Self::PriorityClass(_) => Kind::PriorityClass,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A full listing begins, or begins again. Its objects follow as `Applied`.
    Listing(Kind),
    /// The listing is complete: objects that it left out have been deleted.
    Listed(Kind),
    Applied(Object),
    Deleted(ObjectId),
    /// The answer to an [`Effect::Bind`]. Each gets exactly one.
    BindDone {
        pod: Uid,
        outcome: BindOutcome,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindOutcome {
    Bound,
    /// The API server said no, and would again.
    Refused(Name),
    /// The pod may or may not be bound.
    Unknown(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Bind(Binding),
    /// A pod that the engine placed is now bound.
    Bound(Bound),
    /// A pod's `PodScheduled` condition is not what it should be.
    Notify(PodNotice),
    Report(Box<GroupReport>),
    /// What was asked to be written to this object no longer holds: it has gone, or has a place.
    Forget(Uid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub key: ObjectKey,
    pub uid: Uid,
    pub scheduler: Name,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self {
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            scheduler: pod.scheduler.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub pod: PodRef,
    pub node: Name,
    pub start: Option<StartRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    pub pod: PodRef,
    pub node: Name,
    /// How many attempts its gang had while the pod waited.
    pub attempts: u32,
    /// Since the engine first saw it without a scheduling gate.
    pub waited: Duration,
    /// Since it was given its place.
    pub binding_took: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodNotice {
    pub pod: PodRef,
    /// The notice holds for this version only. Written to a later one, it could undo the
    /// `PodScheduled=True` of a binding.
    pub resource_version: Name,
    pub generation: i64,
    pub notice: Notice,
    /// Whether the pod shows `PodScheduled=False` already, so that its transition time stays.
    pub replaces: bool,
}
