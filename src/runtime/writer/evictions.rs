//! Marks a pod as disrupted, and then deletes it.

use jiff::Timestamp;
use tracing::{info, warn};

use super::retried::{Outcome, RetriedWrite};
use super::send::Reply;
use crate::api::writes::{self, Target, Write};
use crate::engine::{Event, Eviction};

pub struct EvictionWrite {
    pub eviction: Box<Eviction>,
    pub is_marked: bool,
}

impl EvictionWrite {
    pub(super) fn write(&self) -> Write {
        let Eviction { pod, condition, .. } = &*self.eviction;
        let target = Target::from(pod);
        if self.is_marked {
            writes::delete(&target)
        } else {
            writes::disruption_target(&target, condition, Timestamp::now())
        }
    }

    pub(super) fn after(self, reply: Reply) -> Outcome {
        let pod = &self.eviction.pod;
        if let Some(error) = reply.error() {
            warn!(pod = %pod.key, error, "cannot evict");
        }
        match reply {
            // If the mark met a namesake or nothing, the deletion finds that out too.
            Reply::Done(_) | Reply::Outdated(_) if !self.is_marked => {
                Outcome::Later(RetriedWrite::Evict(Self {
                    is_marked: true,
                    ..self
                }))
            }
            Reply::Done(_) => {
                info!(pod = %pod.key, reason = %self.eviction.condition.reason, "evicted");
                Outcome::Done
            }
            Reply::Outdated(_) => Outcome::Done,
            Reply::Refused(_) => Outcome::Abandoned(Event::EvictionRefused {
                pod: pod.uid.clone(),
            }),
            Reply::Throttled(_) | Reply::Failed(_) | Reply::Lost(_) => {
                Outcome::Retry(RetriedWrite::Evict(self))
            }
        }
    }
}
