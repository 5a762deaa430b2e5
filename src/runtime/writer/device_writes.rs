//! The writes for devices that no binding waits for.

use serde::Deserialize;
use tracing::warn;

use super::retried::{Outcome, RetriedWrite, Subject};
use super::send::Reply;
use crate::api::names::CLAIM_FINALIZER;
use crate::api::wire::Meta;
use crate::api::writes::{self, Target, Write, claims};

pub enum DeviceWrite {
    /// The first step in deleting a claim.
    Unprotect(Target),
    Delete(Target),
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Deleted {
    metadata: Meta,
}

impl DeviceWrite {
    fn claim(&self) -> &Target {
        let (Self::Unprotect(claim) | Self::Delete(claim)) = self;
        claim
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::Object(self.claim().uid.clone())
    }

    pub(super) fn write(&self) -> Write {
        match self {
            Self::Unprotect(claim) => claims::unprotect(claim),
            Self::Delete(claim) => writes::delete(claim),
        }
    }

    pub(super) fn after(self, reply: Reply) -> Outcome {
        if let Some(error) = reply.error() {
            warn!(claim = %self.claim().key, error, "cannot delete the ResourceClaim");
        }
        match (self, reply) {
            // Whatever came of the patch, the deletion's answer shows whether the finalizer is still on.
            (Self::Unprotect(claim), Reply::Done(_) | Reply::Outdated(_) | Reply::Refused(_)) => {
                Outcome::Next(RetriedWrite::Device(Self::Delete(claim)))
            }
            (Self::Delete(claim), Reply::Done(body)) if is_protected(&body) => {
                Outcome::Retry(RetriedWrite::Device(Self::Unprotect(claim)))
            }
            (_, Reply::Done(_) | Reply::Outdated(_)) => Outcome::Done,
            (write, _) => Outcome::Retry(RetriedWrite::Device(write)),
        }
    }
}

fn is_protected(claim: &[u8]) -> bool {
    let Deleted { metadata } = serde_json::from_slice(claim).unwrap_or_default();
    metadata.finalizers.iter().any(|f| f == CLAIM_FINALIZER)
}
