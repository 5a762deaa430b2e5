//! The status that the engine wants an object to have, for the writer to compare with what is stored.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use crate::model::Name;

pub trait DesiredStatus: Send {
    /// What to write over the stored status. `None` if that says the same already.
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft>;

    /// The finalizer that guards the status, if it has one, and whether it is needed now.
    fn finalizer(&self) -> Option<(&'static str, bool)> {
        None
    }

    /// The numbers of the run and the start, if it tells of a gang that has no binding left to wait for.
    fn completed_start(&self) -> Option<(u32, u32)> {
        None
    }
}

pub struct Draft {
    pub status: Value,
    /// Events for when the write has succeeded.
    pub events: Vec<EventDraft>,
}

pub struct EventDraft {
    pub warning: bool,
    pub action: &'static str,
    pub reason: Name,
    pub note: String,
}

impl EventDraft {
    pub(super) fn of_provisioning(condition: &Condition, warning: bool) -> Self {
        Self {
            warning,
            action: "Provisioning",
            reason: Name::new(&condition.reason),
            note: condition.message.clone(),
        }
    }
}
