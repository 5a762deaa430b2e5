//! The writes for devices that no binding waits for.

use serde::Deserialize;
use tracing::warn;

use super::errands::{Errand, Outcome, Subject};
use super::send::Reply;
use crate::api::names::CLAIM_FINALIZER;
use crate::api::wire::Meta;
use crate::api::writes::{self, Target, Write, claims, pod_devices};
use crate::engine::PodRef;
use crate::model::Name;

pub enum DeviceErrand {
    /// A pod has one errand at a time, so no nomination overtakes the write that clears it.
    Nominate(PodRef, Option<Name>),
    /// The first step in deleting a claim.
    Unprotect(Target),
    Delete(Target),
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Deleted {
    metadata: Meta,
}

impl DeviceErrand {
    pub(super) fn subject(&self) -> Subject {
        Subject::Object(match self {
            Self::Nominate(pod, _) => pod.uid.clone(),
            Self::Unprotect(claim) | Self::Delete(claim) => claim.uid.clone(),
        })
    }

    pub(super) fn write(&self) -> Write {
        match self {
            Self::Nominate(pod, node) => pod_devices::nominate(pod, node.as_ref()),
            Self::Unprotect(claim) => claims::unprotect(claim),
            Self::Delete(claim) => writes::delete(claim),
        }
    }

    pub(super) fn after(self, reply: Reply) -> Outcome {
        if let Some(error) = reply.error() {
            match &self {
                Self::Nominate(pod, _) => {
                    warn!(pod = %pod.key, error, "cannot write the nomination")
                }
                Self::Unprotect(claim) | Self::Delete(claim) => {
                    warn!(claim = %claim.key, error, "cannot delete the ResourceClaim");
                }
            }
        }
        match (self, reply) {
            // Whatever came of the patch, the deletion's answer shows whether the finalizer is still on.
            (Self::Unprotect(claim), Reply::Done(_) | Reply::Outdated(_) | Reply::Refused(_)) => {
                Outcome::Next(Errand::Device(Self::Delete(claim)))
            }
            (Self::Delete(claim), Reply::Done(body)) if is_protected(&body) => {
                Outcome::Retry(Errand::Device(Self::Unprotect(claim)))
            }
            (Self::Nominate(..), Reply::Refused(_)) | (_, Reply::Done(_) | Reply::Outdated(_)) => {
                Outcome::Done
            }
            (errand, _) => Outcome::Retry(Errand::Device(errand)),
        }
    }
}

fn is_protected(claim: &[u8]) -> bool {
    let Deleted { metadata } = serde_json::from_slice(claim).unwrap_or_default();
    metadata.finalizers.iter().any(|f| f == CLAIM_FINALIZER)
}
