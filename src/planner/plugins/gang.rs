//! When a gang is scheduled, and when it may go ahead.

use crate::planner::extension_points::{Permit, QueueOrder};
use crate::planner::{Ask, QueueKey, QueuedGang};

/// Highest priority first; among equals, replacements; then the longest wait.
pub struct PriorityOrder;

impl QueueOrder for PriorityOrder {
    fn key(&self, gang: &QueuedGang) -> QueueKey {
        [
            -i64::from(gang.priority),
            i64::from(!gang.replacing),
            gang.since.0,
        ]
    }
}

/// Whole or nothing.
pub struct WholeGang;

impl Permit for WholeGang {
    fn permits(&self, ask: &Ask, placed: u32) -> bool {
        placed >= ask.needed
    }
}
