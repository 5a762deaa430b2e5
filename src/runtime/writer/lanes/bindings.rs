//! What follows from the reply to a Binding.
//!
//! An error does not say that the pod is unbound: this try or an earlier one may have landed. The
//! engine would give its room away, so the pod is read first.

use serde::Deserialize;
use tracing::warn;

use super::{Job, Lanes};
use crate::api::wire::Meta;
use crate::api::writes::{self, Target, Write};
use crate::engine::{BindOutcome, Binding, Event};
use crate::model::Name;
use crate::runtime::writer::send::Reply;

/// A binding that failed, with what that means if its pod turns out to be unbound.
pub struct Doubt {
    binding: Binding,
    error: Name,
    if_unbound: fn(Name) -> BindOutcome,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ReadPod {
    metadata: Meta,
    spec: ReadSpec,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ReadSpec {
    node_name: Option<Name>,
}

impl Lanes {
    pub(super) fn pop_doubt(&mut self) -> Option<(Job, Write)> {
        let doubt = self.doubts.pop_front()?;
        let read = writes::read(&Target::from(&doubt.binding.pod));
        Some((Job::Doubt(Box::new(doubt)), read))
    }

    pub(super) fn finish_binding(&mut self, binding: Binding, reply: Reply) {
        if let Some(error) = reply.error() {
            warn!(pod = %binding.pod.key, node = %binding.node, error, "cannot bind");
            self.metrics.binding_failed(&binding.pod.scheduler);
        }
        let (error, if_unbound): (_, fn(Name) -> BindOutcome) = match reply {
            Reply::Done(_) if binding.dry_run => {
                return self.answer(binding, BindOutcome::WouldBind);
            }
            Reply::Done(_) => return self.answer(binding, BindOutcome::Bound),
            Reply::Throttled(_) => return self.bindings.push_front(binding),
            Reply::Refused(error) => (error, BindOutcome::Refused),
            Reply::Outdated(error) | Reply::Failed(error) | Reply::Lost(error) => {
                (error, BindOutcome::Failed)
            }
        };
        self.doubts.push_back(Doubt {
            binding,
            error: error.into(),
            if_unbound,
        });
    }

    pub(super) fn finish_doubt(&mut self, doubt: Doubt, reply: Reply) {
        let error = doubt.error.clone();
        let outcome = match reply {
            Reply::Throttled(_) => return self.doubts.push_front(doubt),
            Reply::Done(body) => {
                let ReadPod { metadata, spec } = serde_json::from_slice(&body).unwrap_or_default();
                match spec.node_name {
                    _ if metadata.uid() != doubt.binding.pod.uid => BindOutcome::Unknown(error),
                    Some(node) if node == doubt.binding.node => BindOutcome::Bound,
                    Some(_) => BindOutcome::Unknown(error),
                    None => (doubt.if_unbound)(error),
                }
            }
            // It may not read pods, and waiting would not change that.
            Reply::Refused(_) => (doubt.if_unbound)(error),
            Reply::Outdated(_) | Reply::Failed(_) | Reply::Lost(_) => BindOutcome::Unknown(error),
        };
        self.answer(doubt.binding, outcome);
    }

    fn answer(&self, binding: Binding, outcome: BindOutcome) {
        let pod = binding.pod.uid;
        // The engine stops before the writer does.
        let _ = self.engine.send(Event::BindDone { pod, outcome });
    }
}
