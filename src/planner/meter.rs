//! Counts the planner's work, so that a plan can be stopped without a clock.
//!
//! Everything that grows with the cluster or with what a tenant writes is paid for here. Once a limit
//! is passed, every loop ends early and answers "no". Those answers mean nothing: no cache may keep
//! one, and [`Meter::within`] throws them away.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The steps for a check that may go unanswered.
pub const GLANCE: u64 = 100_000;

/// A step is about as much work as asking one filter about one node. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    /// Only the planner's own thread writes this.
    spent: AtomicU64,
    limit: AtomicU64,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            spent: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
        }
    }
}

impl Meter {
    pub fn spend(&self, steps: usize) {
        (self.0.spent).store(self.spent().saturating_add(steps as u64), Relaxed);
    }

    pub fn spent(&self) -> u64 {
        self.0.spent.load(Relaxed)
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent() > self.0.limit.load(Relaxed)
    }

    /// Spends, and returns whether work may go on.
    pub fn allows(&self, steps: usize) -> bool {
        self.spend(steps);
        !self.is_exhausted()
    }

    /// `None` if the work took more than so many steps.
    pub fn within<T>(&self, steps: u64, work: impl FnOnce() -> T) -> Option<T> {
        let limit = self.spent().saturating_add(steps);
        let outer = self.0.limit.fetch_min(limit, Relaxed);
        let result = Some(work()).filter(|_| !self.is_exhausted());
        // It stays stopped if that has happened meanwhile.
        let _ = (self.0.limit).compare_exchange(limit, outer, Relaxed, Relaxed);
        result
    }

    /// Ends all its work for good once it has spent so many steps in all. Any thread may call this.
    pub fn stop_at(&self, steps: u64) {
        self.0.limit.fetch_min(steps, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_holds_only_for_its_own_work_and_a_stop_for_good() {
        let meter = Meter::default();
        assert_eq!(meter.within(5, || meter.allows(5)), Some(true));
        assert_eq!(meter.within(5, || meter.allows(6)), None);
        assert!(meter.allows(100));
        assert_eq!(meter.within(5, || meter.stop_at(0)), None);
        assert_eq!(meter.within(5, || ()), None);
    }
}
