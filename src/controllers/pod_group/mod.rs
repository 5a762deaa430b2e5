//! PodGroups: their claims, and their status. `Engine::reconcile_gangs` makes the reports.

pub mod claims;
mod dialects;
mod status;

use jiff::Timestamp;
use serde_json::Value;

use super::desired_status::{DesiredStatus, Draft};
use crate::model::{Dialect, GroupReport};

impl DesiredStatus for GroupReport {
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft> {
        match Dialect::of(&self.key.name) {
            Some(dialect) => dialects::draft(dialect, self, stored, now),
            None => status::draft(self, stored, now),
        }
    }

    fn completed_start(&self) -> Option<(u32, u32)> {
        let start = self.run.whole_start.filter(|_| self.counts.held == 0)?;
        Some((self.run.number, start))
    }
}
