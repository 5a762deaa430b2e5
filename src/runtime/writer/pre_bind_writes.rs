//! The writes that come before a binding, and share its lane: claims, volumes, and a pod's record of its devices.

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use serde_json::{Map as JsonObject, Value};
use tracing::warn;

use super::send::Reply;
use crate::api::wire::{Spelling, WireClaim, WireVolume, WireVolumeClaim};
use crate::api::writes::{Write, claims, pod_devices, volumes};
use crate::engine::{ClaimOutcome, Event};
use crate::model::{ClaimWrite, ExtendedClaim, PodDevices, PodRef, VolumePlan, VolumeWrite};
use crate::model::{Map, ObjectKey, Uid};

#[cfg(test)]
mod tests;

pub enum PreBindWrite {
    Claim(ClaimWrite),
    /// With the claim as the write of its finalizer left it.
    Protected(ClaimWrite, JsonObject<String, Value>),
    Create(ExtendedClaim),
    Prepare(PodDevices),
    Unprepare(PodRef),
    Volume(VolumeWrite),
}

impl PreBindWrite {
    /// The pod whose status it writes.
    fn pod(&self) -> Option<&Uid> {
        match self {
            Self::Prepare(PodDevices { pod, .. }) | Self::Unprepare(pod) => Some(&pod.uid),
            Self::Claim(_) | Self::Protected(..) | Self::Create(_) | Self::Volume(_) => None,
        }
    }
}

#[derive(Default)]
pub struct PreBindWrites {
    pub spelling: Spelling,
    waiting: VecDeque<PreBindWrite>,
    /// A pod's status has no precondition, so its writes go one at a time: these are the later ones.
    behind: Map<Uid, VecDeque<PreBindWrite>>,
}

impl PreBindWrites {
    pub fn add(&mut self, job: PreBindWrite) {
        if let Some(pod) = job.pod() {
            if let Some(later) = self.behind.get_mut(pod) {
                return later.push_back(job);
            }
            self.behind.insert(pod.clone(), VecDeque::new());
        }
        self.waiting.push_back(job);
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn pop(&mut self) -> Option<(Box<PreBindWrite>, Write)> {
        let job = self.waiting.pop_front()?;
        let write = match &job {
            PreBindWrite::Claim(write) if write.protect => claims::protect(write),
            PreBindWrite::Claim(write) => claims::patch_status(write),
            PreBindWrite::Protected(write, claim) => claims::replace_status(write, claim.clone()),
            PreBindWrite::Create(claim) => claims::create_extended(claim),
            PreBindWrite::Prepare(devices) => pod_devices::prepare(devices, self.spelling),
            PreBindWrite::Unprepare(pod) => pod_devices::unprepare(pod),
            PreBindWrite::Volume(write) => volumes::bind(write),
        };
        Some((Box::new(job), write))
    }

    /// Returns what the engine must hear. What has begun goes on before anything else begins.
    pub fn finish(&mut self, job: PreBindWrite, reply: Reply) -> Option<Event> {
        if matches!(reply, Reply::Throttled(_)) {
            self.waiting.push_front(job);
            return None;
        }
        if let Some(pod) = job.pod() {
            match self.behind.get_mut(pod).and_then(VecDeque::pop_front) {
                Some(next) => self.waiting.push_front(next),
                None => drop(self.behind.remove(pod)),
            }
        }
        match (job, reply) {
            (PreBindWrite::Claim(write), Reply::Done(body)) if write.protect => {
                match serde_json::from_slice(&body) {
                    Ok(claim) => {
                        (self.waiting).push_front(PreBindWrite::Protected(write, claim));
                        None
                    }
                    Err(error) => Some(claim_done(write.key, unreadable(&error))),
                }
            }
            (
                PreBindWrite::Claim(ClaimWrite { key, .. })
                | PreBindWrite::Protected(ClaimWrite { key, .. }, _)
                | PreBindWrite::Create(ExtendedClaim { key, .. }),
                reply,
            ) => Some(claim_done(key, outcome(reply, WireClaim::into_model))),
            (PreBindWrite::Volume(write), reply) => Some(volume_done(write, reply)),
            (PreBindWrite::Prepare(PodDevices { pod, .. }), reply) => {
                let failure = match &reply {
                    Reply::Outdated(error) => Some(error.as_str()),
                    reply => reply.error().inspect(|error| {
                        warn!(pod = %pod.key, error, "cannot record the pod's devices");
                    }),
                };
                let (pod, failure) = (pod.uid, failure.map(Into::into));
                Some(Event::PrepareDone { pod, failure })
            }
            (PreBindWrite::Unprepare(pod), reply) => {
                if let Some(error) = reply.error() {
                    warn!(pod = %pod.key, error, "cannot clear the pod's record of its devices");
                }
                None
            }
        }
    }
}

fn outcome<W: DeserializeOwned, T>(reply: Reply, convert: impl FnOnce(W) -> T) -> ClaimOutcome<T> {
    match reply {
        Reply::Done(body) => match serde_json::from_slice(&body) {
            Ok(wire) => ClaimOutcome::Written(Box::new(convert(wire))),
            Err(error) => unreadable(&error),
        },
        Reply::Outdated(_) | Reply::Throttled(_) => ClaimOutcome::Outdated,
        Reply::Refused(error) => ClaimOutcome::Refused(error.into()),
        Reply::Failed(error) | Reply::Lost(error) => ClaimOutcome::Unknown(error.into()),
    }
}

fn unreadable<T>(error: &serde_json::Error) -> ClaimOutcome<T> {
    ClaimOutcome::Unknown(format!("cannot read the server's answer: {error}").into())
}

fn volume_done(VolumeWrite { claim, plan, .. }: VolumeWrite, reply: Reply) -> Event {
    if let Some(error) = reply.error() {
        warn!(%claim, error, "cannot give the PersistentVolumeClaim its volume");
    }
    let outcome = match plan {
        VolumePlan::Take(_) => outcome(reply, WireVolume::into_model),
        VolumePlan::Provision(_) => outcome(reply, WireVolumeClaim::into_model),
    };
    Event::VolumeDone { claim, outcome }
}

fn claim_done(claim: ObjectKey, outcome: ClaimOutcome) -> Event {
    if let ClaimOutcome::Refused(error) | ClaimOutcome::Unknown(error) = &outcome {
        warn!(%claim, %error, "cannot write the ResourceClaim");
    }
    Event::ClaimDone { claim, outcome }
}
