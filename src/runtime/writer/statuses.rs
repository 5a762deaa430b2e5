//! The status lane: writes a status until what is stored is what the engine wants.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use tracing::warn;

use super::delayed::Delayed;
use super::retry_delay;
use super::send::Reply;
use crate::api::names::MUSTER;
use crate::api::writes::{self, Happening, Target, Write};
use crate::controllers::{Announcement, DesiredStatus};
use crate::model::{Map, Name, Uid};

/// A gang that starts at once goes through its phases faster than this, and costs one write.
const LINGER: Duration = Duration::from_millis(200);

/// An object as the API server has it.
pub struct Stored {
    target: Target,
    resource_version: Name,
    /// As JSON text, which takes a fraction of the memory of a tree.
    status: String,
}

impl Stored {
    pub fn new(target: Target, resource_version: Name, status: &Value) -> Self {
        Self {
            target,
            resource_version,
            status: status.to_string(),
        }
    }
}

struct Entry {
    stored: Stored,
    desired: Option<Box<dyn DesiredStatus>>,
    in_flight: bool,
    /// Whether its turn came again while a write was in flight.
    outdated: bool,
    failures: u32,
}

pub struct StatusJob {
    uid: Uid,
    announcement: Option<Announcement>,
}

#[derive(Default)]
pub struct Statuses {
    entries: Map<Uid, Entry>,
    to_check: Delayed<Uid, ()>,
}

impl Statuses {
    pub fn store(&mut self, stored: Stored, now: Instant) {
        let uid = stored.target.uid.clone();
        match self.entries.get_mut(&uid) {
            Some(entry) if entry.stored.resource_version == stored.resource_version => {}
            Some(entry) => {
                entry.stored = stored;
                self.to_check.put(uid, (), now + LINGER);
            }
            None => drop(self.entries.insert(
                uid,
                Entry {
                    stored,
                    desired: None,
                    in_flight: false,
                    outdated: false,
                    failures: 0,
                },
            )),
        }
    }

    pub fn desire(&mut self, uid: Uid, desired: Box<dyn DesiredStatus>, now: Instant) {
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.desired = Some(desired);
            self.to_check.put(uid, (), now + LINGER);
        }
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.entries.remove(uid);
        self.to_check.cancel(uid);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.to_check.next_due()
    }

    pub fn len(&self) -> usize {
        self.to_check.len()
    }

    /// Looks at the next object. `None` if it needs no write.
    pub fn pop(&mut self) -> Option<(StatusJob, Write)> {
        let (uid, ()) = self.to_check.pop()?;
        let entry = self.entries.get_mut(&uid)?;
        if entry.in_flight {
            entry.outdated = true;
            return None;
        }
        let Stored {
            target,
            resource_version,
            status,
        } = &entry.stored;
        let draft = entry.desired.as_ref()?.draft(
            &serde_json::from_str(status).unwrap_or_default(),
            Timestamp::now(),
        )?;
        entry.in_flight = true;
        let write = writes::status(target, resource_version, &draft.status);
        Some((
            StatusJob {
                uid,
                announcement: draft.announcement,
            },
            write,
        ))
    }

    /// Returns the event that is due now that the write has succeeded.
    pub fn finish(&mut self, job: StatusJob, reply: Reply, now: Instant) -> Option<Happening> {
        let entry = self.entries.get_mut(&job.uid)?;
        entry.in_flight = false;
        let outdated = std::mem::take(&mut entry.outdated);
        let Reply::Done(body) = reply else {
            entry.failures = entry.failures.saturating_add(1);
            if let Reply::Refused(error) | Reply::Failed(error) | Reply::Lost(error) = reply {
                warn!(kind = entry.stored.target.kind, object = %entry.stored.target.key, error, "cannot write the status");
            }
            self.to_check
                .put(job.uid, (), now + retry_delay(entry.failures));
            return None;
        };
        entry.failures = 0;
        let target = entry.stored.target.clone();
        if let Ok(Written { metadata, status }) = serde_json::from_slice(&body) {
            entry.stored = Stored::new(target.clone(), metadata.resource_version, &status);
        }
        // Checking again regardless would never end on a server whose older CRD prunes a field.
        if outdated {
            self.to_check.put(job.uid, (), now + LINGER);
        }
        let Announcement {
            warning,
            reason,
            note,
        } = job.announcement?;
        let (at, reporter) = (Timestamp::now(), Name::new_static(MUSTER));
        Some(Happening {
            regarding: target,
            at,
            warning,
            action: "Scheduling",
            reason,
            note,
            reporter,
        })
    }
}

#[derive(Deserialize)]
struct Written {
    metadata: crate::api::wire::Meta,
    #[serde(default)]
    status: Value,
}
