//! The effects that devices need, and their outcomes.

use std::time::Duration;

use crate::engine::PodRef;
use crate::model::{Allocation, Amount, Claim, ExtendedRequest, Name, ObjectKey, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceEffect {
    /// Each gets exactly one [`Event::ClaimDone`](crate::engine::Event::ClaimDone).
    Write(ClaimWrite),
    /// Creates the claim for a pod's extended resources, with its finalizer and Muster's annotation.
    /// Each gets exactly one `ClaimDone`.
    Create(ExtendedClaim),
    /// Takes such a claim's finalizer off and deletes it, and keeps trying until it has gone.
    Delete(ObjectKey, Uid),
    /// Each gets exactly one [`Event::PrepareDone`](crate::engine::Event::PrepareDone).
    Prepare(PodDevices),
    /// Clears what a `Prepare` wrote, as far as the server allows. It has no answer.
    Unprepare(PodRef),
    /// A pod has begun to wait for binding conditions, for its event.
    Waiting(PodRef, Name),
    Waited(DeviceWait),
}

/// A change to that version of a claim, and no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimWrite {
    pub key: ObjectKey,
    pub uid: Uid,
    pub resource_version: u64,
    /// Whether to add the finalizer and Muster's annotation first, in a write of their own.
    pub protect: bool,
    pub allocation: AllocationChange,
    /// Pods to add to `reservedFor`.
    pub reserve: Vec<(Name, Uid)>,
    pub unreserve: Vec<Uid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllocationChange {
    Keep,
    Set(Allocation),
    /// With `status.devices`.
    Clear,
}

#[derive(Clone, Debug)]
pub enum ClaimOutcome<T = Claim> {
    /// The object as it is now.
    Written(Box<T>),
    /// It has changed or gone; the watch will say how.
    Outdated,
    Refused(Name),
    /// It may or may not have been written.
    Unknown(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedClaim {
    pub key: ObjectKey,
    pub pod: PodRef,
    /// Each with the class that serves it.
    pub requests: Vec<(ExtendedRequest, Name)>,
}

/// What a pod's status must say before the pod is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodDevices {
    pub pod: PodRef,
    /// The name of the claim for its extended resources, and the requests in it.
    pub extended: Option<(Name, Vec<ExtendedRequest>)>,
    pub node_resources: Vec<ClaimResources>,
}

/// What one claim's devices take of the node's own resources, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimResources {
    pub claim: Name,
    pub containers: Vec<Name>,
    pub mapped: Vec<(Name, Amount)>,
    /// Each a resource, and its amounts per pod and per container.
    pub overhead: Vec<(Name, Amount, Amount)>,
}

/// The end of one pod's wait for binding conditions, for metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceWait {
    pub scheduler: Name,
    /// The driver of each of its devices, and whether the device has binding conditions.
    pub devices: Vec<(Name, bool)>,
    pub end: WaitEnd,
    pub took: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEnd {
    Success,
    Failure,
    Timeout,
    Error,
}
