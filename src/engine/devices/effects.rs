//! The effects that devices need, and their outcomes.

use std::time::Duration;

use crate::model::{Claim, ClaimWrite, ExtendedClaim, Name, ObjectKey, PodDevices, PodRef, Uid};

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
