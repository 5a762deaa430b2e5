//! What goes into the engine: what the watches show, and the outcomes of its effects.

use std::sync::Arc;

use super::object::{Kind, Object, ObjectId};
use crate::model::{
    Claim, ExtenderResult, Name, ObjectKey, ProviderError, ProviderStatus, StorageObject, Uid,
};
use crate::planner::Limits;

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
    /// The config file has new `capacity.limits`.
    LimitsChanged(Limits),
    /// The answer to an `Effect::Bind`. Each gets exactly one.
    BindDone {
        pod: Uid,
        outcome: BindOutcome,
    },
    /// The answer to an `Effect::Call`. Each gets exactly one.
    CallDone(Box<CallOutcome>),
    /// An `Effect::CreateRequest` could not be carried out. One that could is seen through the watch.
    RequestRefused {
        request: ObjectKey,
        why: Name,
    },
    /// A `GroupWrite::Create` failed. One that succeeded is seen through the watch.
    GroupRefused {
        group: ObjectKey,
        why: Name,
    },
    /// The API server will not let an `Effect::Evict` be carried out.
    EvictionRefused {
        pod: Uid,
    },
    /// The answer to a claim's write or creation.
    ClaimDone {
        claim: ObjectKey,
        outcome: ClaimOutcome,
    },
    /// The answer to a `DeviceEffect::Prepare`: why it failed, if it did.
    PrepareDone {
        pod: Uid,
        failure: Option<Name>,
    },
    /// The answer to an `ExtenderCall`.
    ExtenderDone {
        pod: Uid,
        answer: ExtenderOutcome,
    },
    /// The answer to a `VolumeEffect::Write`.
    VolumeDone {
        claim: ObjectKey,
        outcome: ClaimOutcome<StorageObject>,
    },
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

/// An error says which extender failed, and how.
pub type ExtenderOutcome = Result<Arc<ExtenderResult>, Name>;
