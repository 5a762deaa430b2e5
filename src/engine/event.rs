//! What goes into the engine, and what comes out.

use std::time::Duration;

use super::{
    Answer, ClaimOutcome, DeviceEffect, GroupWrite, StorageId, StorageKind, StorageObject,
    VolumeEffect,
};
use crate::model::{
    Claim, ClaimSpec, Condition, DeviceClass, Dialect, DisruptionBudget, Group, GroupReport, Job,
    Labels, Name, NewRequest, NodeGroup, NodeGroupReport, NodeMarks, NodeSpec, ObjectKey,
    ObservedPod, Owner, OwnerKind, PodRef, ProviderChange, ProviderError, ProviderStatus, Request,
    RequestReport, Shape, Slice, StartRecord, TaintRule, Template, Uid,
};

/// The kinds of object that are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    Group,
    ForeignGroup(Dialect),
    Job,
    /// Any but a Job.
    Owner(OwnerKind),
    PriorityClass,
    Budget,
    NodeGroup,
    Request,
    Template,
    DaemonSet,
    Slice,
    DeviceClass,
    Claim,
    ClaimTemplate,
    TaintRule,
    Storage(StorageKind),
}

impl Kind {
    pub const ALL: [Kind; 32] = [
        Kind::Pod,
        Kind::Node,
        Kind::Namespace,
        Kind::Group,
        Kind::ForeignGroup(Dialect::Native),
        Kind::ForeignGroup(Dialect::Coscheduling),
        Kind::ForeignGroup(Dialect::Volcano),
        Kind::Job,
        Kind::Owner(OwnerKind::JobSet),
        Kind::Owner(OwnerKind::LeaderWorkerSet),
        Kind::Owner(OwnerKind::StatefulSet),
        Kind::Owner(OwnerKind::PyTorchJob),
        Kind::Owner(OwnerKind::MpiJob),
        Kind::Owner(OwnerKind::RayCluster),
        Kind::PriorityClass,
        Kind::Budget,
        Kind::NodeGroup,
        Kind::Request,
        Kind::Template,
        Kind::DaemonSet,
        Kind::Slice,
        Kind::DeviceClass,
        Kind::Claim,
        Kind::ClaimTemplate,
        Kind::TaintRule,
        Kind::Storage(StorageKind::Claim),
        Kind::Storage(StorageKind::Volume),
        Kind::Storage(StorageKind::Class),
        Kind::Storage(StorageKind::Driver),
        Kind::Storage(StorageKind::Capacity),
        Kind::Storage(StorageKind::Limits),
        Kind::Storage(StorageKind::Attachment),
    ];
}

#[derive(Clone, Debug)]
pub enum Object {
    Pod(Box<ObservedPod>),
    Node(Box<NodeSpec>),
    Namespace(Name, Labels),
    Group(Box<Group>),
    Job(Job),
    Owner(Box<Owner>),
    PriorityClass {
        name: Name,
        value: i32,
        default: bool,
        never_preempts: bool,
    },
    Budget(Box<DisruptionBudget>),
    NodeGroup(Box<NodeGroup>),
    Request(Box<Request>),
    Template(Box<Template>),
    /// With the shape of its pods, defaulted as a template's is.
    DaemonSet(Uid, Box<Shape>),
    Slice(Box<Slice>),
    DeviceClass(Box<DeviceClass>),
    Claim(Box<Claim>),
    ClaimTemplate(ObjectKey, Box<ClaimSpec>),
    TaintRule(Box<TaintRule>),
    Storage(Box<StorageObject>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectId {
    Pod(Uid),
    Node(Name),
    Namespace(Name),
    Group(ObjectKey),
    Job(Uid),
    Owner(OwnerKind, Uid),
    PriorityClass(Name),
    Budget(ObjectKey),
    NodeGroup(Name),
    Request(ObjectKey),
    Template(ObjectKey),
    DaemonSet(Uid),
    Slice(Name),
    DeviceClass(Name),
    Claim(ObjectKey),
    ClaimTemplate(ObjectKey),
    TaintRule(Name),
    Storage(StorageId),
}

impl Object {
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Pod(observed) => ObjectId::Pod(observed.pod.uid.clone()),
            Self::Node(node) => ObjectId::Node(node.name.clone()),
            Self::Namespace(name, _) => ObjectId::Namespace(name.clone()),
            Self::Group(group) => ObjectId::Group(group.key.clone()),
            Self::Owner(owner) => ObjectId::Owner(owner.key.kind, owner.uid.clone()),
            Self::Job(job) => ObjectId::Job(job.uid.clone()),
            Self::PriorityClass { name, .. } => ObjectId::PriorityClass(name.clone()),
            Self::Budget(budget) => ObjectId::Budget(budget.key.clone()),
            Self::NodeGroup(group) => ObjectId::NodeGroup(group.name.clone()),
            Self::Request(request) => ObjectId::Request(request.key.clone()),
            Self::Template(template) => ObjectId::Template(template.key.clone()),
            Self::DaemonSet(uid, _) => ObjectId::DaemonSet(uid.clone()),
            Self::Slice(slice) => ObjectId::Slice(slice.name.clone()),
            Self::DeviceClass(class) => ObjectId::DeviceClass(class.name.clone()),
            Self::Claim(claim) => ObjectId::Claim(claim.key.clone()),
            Self::ClaimTemplate(key, _) => ObjectId::ClaimTemplate(key.clone()),
            Self::TaintRule(rule) => ObjectId::TaintRule(rule.name.clone()),
            Self::Storage(object) => ObjectId::Storage(object.id()),
        }
    }
}

impl ObjectId {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Node(_) => Kind::Node,
            Self::Namespace(_) => Kind::Namespace,
            Self::Group(key) => Dialect::of(&key.name).map_or(Kind::Group, Kind::ForeignGroup),
            Self::Owner(kind, _) => Kind::Owner(*kind),
            Self::Job(_) => Kind::Job,
            Self::PriorityClass(_) => Kind::PriorityClass,
            Self::Budget(_) => Kind::Budget,
            Self::NodeGroup(_) => Kind::NodeGroup,
            Self::Request(_) => Kind::Request,
            Self::Template(_) => Kind::Template,
            Self::DaemonSet(_) => Kind::DaemonSet,
            Self::Slice(_) => Kind::Slice,
            Self::DeviceClass(_) => Kind::DeviceClass,
            Self::Claim(_) => Kind::Claim,
            Self::ClaimTemplate(_) => Kind::ClaimTemplate,
            Self::TaintRule(_) => Kind::TaintRule,
            Self::Storage(StorageId(kind, _)) => Kind::Storage(*kind),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A full listing begins, or begins again. Its objects follow as `Applied`.
    Listing(Kind),
    /// The listing is complete: objects that it left out have been deleted.
    Listed(Kind),
    /// The kind is not served or not watched, so it has no objects until it is listed again.
    Absent(Kind),
    Applied(Object),
    Deleted(ObjectId),
    /// The answer to an [`Effect::Bind`]. Each gets exactly one.
    BindDone {
        pod: Uid,
        outcome: BindOutcome,
    },
    /// The answer to an [`Effect::Call`]. Each gets exactly one.
    CallDone(Box<CallOutcome>),
    /// An [`Effect::CreateRequest`] could not be carried out. One that could is seen through the watch.
    RequestRefused {
        request: ObjectKey,
        why: Name,
    },
    /// A [`GroupWrite::Create`] failed. One that succeeded is seen through the watch.
    GroupRefused {
        group: ObjectKey,
        why: Name,
    },
    /// The API server will not let an [`Effect::Evict`] be carried out.
    EvictionRefused {
        pod: Uid,
    },
    /// The answer to a claim's write or creation.
    ClaimDone {
        claim: ObjectKey,
        outcome: ClaimOutcome,
    },
    /// The answer to a [`DeviceEffect::Prepare`]: why it failed, if it did.
    PrepareDone {
        pod: Uid,
        failure: Option<Name>,
    },
    /// The answer to a [`ExtenderCall`](super::ExtenderCall).
    ExtenderDone {
        pod: Uid,
        answer: Answer,
    },
    /// The answer to a [`VolumeEffect::Write`].
    VolumeDone {
        claim: ObjectKey,
        outcome: ClaimOutcome<StorageObject>,
    },
}

/// A call to a node group's provider. A group has one at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub group: Name,
    pub uid: Uid,
    /// `None` only looks.
    pub change: Option<ProviderChange>,
}

#[derive(Clone, Debug)]
pub struct CallOutcome {
    pub group: Name,
    pub uid: Uid,
    /// `Ok` if there was no change to make.
    pub changed: Result<(), ProviderError>,
    /// Read after the change, whatever came of that.
    pub provider_status: Result<ProviderStatus, ProviderError>,
}

/// Something that happened to a group's nodes, for metrics, logs and events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalingEvent {
    pub group: Name,
    pub uid: Uid,
    pub kind: ScalingEventKind,
    pub nodes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScalingEventKind {
    Ordered,
    /// An order's nodes are all usable, so long after it was placed.
    Delivered(Duration),
    /// An order failed, for this reason.
    Failed(Name),
    GivenBack,
    ScaledDown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindOutcome {
    Bound,
    /// A dry run went through.
    WouldBind,
    /// The pod is unbound: the API server said no, and would again.
    Refused(Name),
    /// The pod is unbound, and another try may work.
    Failed(Name),
    /// The pod may be bound, or has gone. The watch will say.
    Unknown(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Bind(Binding),
    /// A pod that the engine placed is now bound.
    Bound(Bound),
    /// A pod's `PodScheduled` condition is not what it should be.
    Notify(PodCondition),
    /// Sets or clears `nominatedNodeName`; the latest wins. It has no answer.
    Nominate(PodRef, Option<Name>),
    /// Keep trying until the pod is being deleted.
    Evict(Box<Eviction>),
    Report(Box<GroupReport>),
    WriteGroup(Box<GroupWrite>),
    /// What was asked to be written to this object no longer holds: it has gone, or has a place.
    Forget(Uid),

    ReportRequest(Box<RequestReport>),
    ReportNodeGroup(Box<NodeGroupReport>),
    Call(Call),
    /// Give the node these marks, and keep trying until it has them or has gone.
    Mark(Name, NodeMarks),
    CreateRequest(Box<NewRequest>),
    /// Delete a request that Muster made, and keep trying until it has gone.
    DeleteRequest(ObjectKey, Uid),
    /// Likewise for a template.
    DeleteTemplate(ObjectKey, Uid),
    Note(ScalingEvent),

    Devices(Box<DeviceEffect>),
    Volumes(Box<VolumeEffect>),
}

/// A pod to mark with `DisruptionTarget`, and then to delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// With the scheduler that evicts it.
    pub pod: PodRef,
    /// The condition's.
    pub condition: Condition,
    /// The event's.
    pub event: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub pod: PodRef,
    pub node: Name,
    pub start: Option<StartRecord>,
    /// Whether only to ask if the API server would accept it.
    pub dry_run: bool,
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
pub struct PodCondition {
    pub pod: PodRef,
    /// The notice holds for this version only. Written to a later one, it could undo the
    /// `PodScheduled=True` of a binding.
    pub resource_version: Name,
    pub generation: i64,
    pub condition: Condition,
    /// Whether the pod shows `PodScheduled=False` already, so that its transition time stays.
    pub replaces: bool,
}
