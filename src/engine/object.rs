//! The objects that the engine is told of.

use crate::model::{
    Claim, ClaimSpec, DeviceClass, Dialect, DisruptionBudget, Group, Job, Labels, Name, NodeGroup,
    NodeSpec, ObjectKey, ObservedPod, Owner, OwnerKind, Queue, QueueId, Quota, Request, Shape,
    Slice, StorageId, StorageKind, StorageObject, TaintRule, Template, Uid,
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
    Service,
    Quota,
    Queue,
    VolcanoQueue,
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
    pub const ALL: [Kind; 42] = [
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
        Kind::Owner(OwnerKind::SparkApplication),
        Kind::Owner(OwnerKind::ReplicaSet),
        Kind::Owner(OwnerKind::Deployment),
        Kind::Owner(OwnerKind::CronJob),
        Kind::Owner(OwnerKind::RayJob),
        Kind::Owner(OwnerKind::TrainJob),
        Kind::PriorityClass,
        Kind::Budget,
        Kind::Service,
        Kind::Quota,
        Kind::Queue,
        Kind::VolcanoQueue,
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
    /// With its selector.
    Service(ObjectKey, Labels),
    Quota(Box<Quota>),
    Queue(Box<Queue>),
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
    Service(ObjectKey),
    Quota(ObjectKey),
    Queue(QueueId),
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
            Self::Service(key, _) => ObjectId::Service(key.clone()),
            Self::Quota(quota) => ObjectId::Quota(quota.key.clone()),
            Self::Queue(queue) => ObjectId::Queue(queue.id.clone()),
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
            Self::Service(_) => Kind::Service,
            Self::Quota(_) => Kind::Quota,
            Self::Queue(id) if id.is_volcanos => Kind::VolcanoQueue,
            Self::Queue(_) => Kind::Queue,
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
