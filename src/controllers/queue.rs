//! The status of a Queue, from the engine's report.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::conditions::{self, ConditionDraft};
use super::desired_status::{DesiredStatus, Draft, EventDraft};
use crate::api::queue::{QueueStatus, READY};
use crate::model::{self, Allotment, Name};

/// With the allotment, which the summary compares the use to.
pub struct DesiredQueue(pub model::QueueStatus, pub Allotment);

impl DesiredStatus for DesiredQueue {
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft> {
        let Self(desired, allotment) = self;
        let stored = QueueStatus::deserialize(stored).unwrap_or_default();
        let mut status = QueueStatus {
            conditions: stored.conditions.clone(),
            ..QueueStatus::of(desired, allotment)
        };
        let ready = match &desired.problem {
            Some(problem) => ConditionDraft::of(false, problem),
            None => ConditionDraft::new(true, READY, "the queue is in force"),
        };
        let generation = Some(desired.generation);
        conditions::set(&mut status.conditions, READY, ready, generation, now);
        let news = conditions::news(&stored.conditions, &status.conditions, READY);
        let warning = (news.filter(|_| desired.problem.is_some())).map(|news| EventDraft {
            warning: true,
            action: "Sharing",
            reason: Name::new(&news.reason),
            note: news.message.clone(),
        });
        (status != stored).then(|| Draft {
            events: warning.into_iter().collect(),
            status: serde_json::to_value(status).unwrap_or_default(),
        })
    }
}
