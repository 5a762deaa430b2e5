//! Reconcilers: they keep children and status in step with Muster's custom resources.

mod conditions;
pub mod pod_group;
pub mod workload;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::Name;

/// The status that the engine wants an object to have.
pub trait DesiredStatus: Send {
    /// What to write over the stored status. `None` if that says the same already.
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft>;
}

pub struct Draft {
    pub status: Value,
    /// An event for when the write has succeeded.
    pub announcement: Option<Announcement>,
}

pub struct Announcement {
    pub warning: bool,
    pub reason: Name,
    pub note: String,
}
