//! Gives plugins that have failed another chance.

use std::time::Duration;

use super::{Engine, Timer};
use crate::model::Wait;
use crate::planner::Planner;

/// A guest that loops costs its fuel once in this time for each class of pod.
const PARDON_AFTER: Duration = Duration::from_secs(10);

impl Engine {
    pub(super) fn follow_faults(&mut self) {
        if !self.pardon_due && self.planner.framework().profiles().has_faults() {
            self.pardon_due = true;
            self.timers.insert((self.now + PARDON_AFTER, Timer::Pardon));
        }
    }

    pub(super) fn pardon(&mut self) {
        self.pardon_due = false;
        // Any cache may hold what was worked out under a fault, and the planner is nothing but caches.
        self.planner = Planner::with_profiles(&self.settings.planner, &self.settings.profiles);
        for id in self.queue.parked_gangs() {
            let may_have_failed = self.gangs.get(id).is_none_or(|gang| {
                matches!(&gang.wait, Some(Wait::NoRoom(lack)) if lack.diagnosis.plugin_fault().is_some())
            });
            if may_have_failed {
                self.retry(id);
            }
        }
    }
}
