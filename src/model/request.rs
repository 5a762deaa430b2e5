//! Requests for capacity: what they ask for, and what is reported on them.

use std::time::Duration;

use super::{
    Blocker, Condition, ExtendedRequest, Labels, Name, ObjectKey, PodClaim, Shape, Time, Uid,
};

/// A ProvisioningRequest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub key: ObjectKey,
    pub uid: Uid,
    pub generation: i64,
    pub created: Time,
    pub deleting: bool,
    pub class: RequestClass,
    pub pod_sets: Vec<PodSet>,
    /// How long after its creation it fails if it is not provisioned.
    pub valid_for: Option<Duration>,
    pub no_retry: bool,
    /// The instance that it is addressed to, if it is a capacity check or the cluster is split into pools.
    pub processor: Option<Name>,
    /// Why its parameters cannot be used.
    pub invalid: Option<Name>,
    pub origin: Origin,
    pub queue: Option<super::QueueLabel>,
    pub stored: StoredRequest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum RequestClass {
    CheckCapacity,
    #[default]
    AtomicScaleUp,
    Other(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSet {
    /// A PodTemplate in the request's namespace.
    pub template: Name,
    pub count: u32,
}

/// Who made a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    User,
    /// Muster, for the gang of this PodGroup.
    Gang(Uid),
    /// Muster, for pods that do not wait for each other.
    Pods,
}

/// What a request's status says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredRequest {
    pub acceptor: Option<Acceptor>,
    /// Its `Provisioned` condition, and since when that has had its value.
    pub provisioned: Option<(Provisioned, Time)>,
    pub ended: Option<(Ending, Condition)>,
    pub booking: BookingRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptor {
    Muster,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provisioned {
    pub holds: bool,
    pub condition: Condition,
}

/// The conditions after which nothing more happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Failed,
    /// Only ever read: another controller or an earlier release wrote it.
    CapacityRevoked,
    BookingExpired,
}

/// What a restart needs to book the same places again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BookingRecord {
    /// For each pod set, how many consumers have been bound.
    pub consumed: Vec<u32>,
    /// The places on usable nodes. A stored list may be cut short: what it omits is planned anew.
    pub places: Vec<BookedPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BookedPlace {
    pub pod_set: usize,
    pub node: Name,
    pub count: u32,
}

/// The status that a request which Muster has accepted should show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestReport {
    pub uid: Uid,
    pub generation: i64,
    pub provisioned: Provisioned,
    pub ended: Option<(Ending, Condition)>,
    pub booking: BookingRecord,
}

/// A PodTemplate, defaulted as the API server would default its pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    pub key: ObjectKey,
    pub uid: Uid,
    pub scheduler: Name,
    /// What plugins are told of its pods.
    pub pod_name: Name,
    pub pod_labels: Labels,
    pub shape: Shape,
    pub priority_class: Option<Name>,
    pub claims: Vec<PodClaim>,
    pub extended: Vec<ExtendedRequest>,
    /// What keeps its pods from every node, scheduling gates apart.
    pub blocker: Option<Blocker>,
    /// For a copy that Muster made of a pod.
    pub copied: Option<Copied>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The request that it was made for.
    pub request: Name,
    /// The pod's priority. It tells batches apart, and never ranks a request.
    pub priority: i32,
}
