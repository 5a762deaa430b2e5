//! How many writes may be in flight: as many as the API server takes without complaint.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Backoff;

const MAX_IN_FLIGHT: usize = 64;
const PAUSE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// Halves on trouble, and grows by one for each window of writes that gets through.
pub struct Flow {
    limit: usize,
    answered: usize,
    paused_until: Instant,
    failures: u32,
    round_trip: Duration,
}

impl Flow {
    pub fn new(now: Instant) -> Self {
        Self {
            limit: MAX_IN_FLIGHT,
            answered: 0,
            paused_until: now,
            failures: 0,
            round_trip: Duration::ZERO,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn paused_until(&self) -> Instant {
        self.paused_until
    }

    /// A moving average.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub fn answered(&mut self, took: Duration) {
        self.round_trip = (self.round_trip * 15 + took) / 16;
        self.failures = 0;
        self.answered += 1;
        if self.answered >= self.limit {
            self.answered = 0;
            self.limit = MAX_IN_FLIGHT.min(self.limit + 1);
        }
    }

    /// The server said 429, perhaps with a `Retry-After`, or could not be reached.
    pub fn back_off(&mut self, now: Instant, retry_after: Option<Duration>) {
        // Writes that were in flight together fail together, and count as one.
        if self.paused_until <= now {
            self.limit = (self.limit / 2).max(1);
            self.answered = 0;
            self.failures = self.failures.saturating_add(1);
            self.paused_until = now + retry_after.unwrap_or(PAUSE.after(self.failures));
        } else if let Some(pause) = retry_after {
            self.paused_until = self.paused_until.max(now + pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_refusals_halves_once_and_the_limit_recovers() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut flow = Flow::new(now);
        (0..10).for_each(|_| flow.back_off(now, Some(second)));
        assert_eq!(
            (flow.limit(), flow.paused_until()),
            (MAX_IN_FLIGHT / 2, now + second)
        );

        (0..MAX_IN_FLIGHT * MAX_IN_FLIGHT).for_each(|_| flow.answered(second));
        assert_eq!(flow.limit(), MAX_IN_FLIGHT);
    }
}
