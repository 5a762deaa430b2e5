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
pub struct FailedBinding {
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
    pub(super) fn pop_failed_binding(&mut self) -> Option<(Job, Write)> {
        let failed = self.failed_bindings.pop_front()?;
        let read = writes::read(&Target::from(&failed.binding.pod));
        Some((Job::FailedBinding(Box::new(failed)), read))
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
        self.failed_bindings.push_back(FailedBinding {
            binding,
            error: error.into(),
            if_unbound,
        });
    }

    pub(super) fn finish_failed_binding(&mut self, failed: FailedBinding, reply: Reply) {
        let error = failed.error.clone();
        let outcome = match reply {
            Reply::Throttled(_) => return self.failed_bindings.push_front(failed),
            Reply::Done(body) => {
                let ReadPod { metadata, spec } = serde_json::from_slice(&body).unwrap_or_default();
                match spec.node_name {
                    _ if metadata.uid() != failed.binding.pod.uid => BindOutcome::Unknown(error),
                    Some(node) if node == failed.binding.node => BindOutcome::Bound,
                    Some(_) => BindOutcome::Unknown(error),
                    None => (failed.if_unbound)(error),
                }
            }
            // It may not read pods, and waiting would not change that.
            Reply::Refused(_) => (failed.if_unbound)(error),
            Reply::Outdated(_) | Reply::Failed(_) | Reply::Lost(_) => BindOutcome::Unknown(error),
        };
        self.answer(failed.binding, outcome);
    }

    fn answer(&self, binding: Binding, outcome: BindOutcome) {
        let pod = binding.pod.uid;
        // The engine stops before the writer does.
        let _ = self.engine.send(Event::BindDone { pod, outcome });
    }
}
