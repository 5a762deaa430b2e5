//! How many writes may be in flight: as many as the API server takes without complaint.

use std::time::Duration;

use tokio::time::Instant;

const MAX_IN_FLIGHT: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Halves on trouble, and grows by one for each window of writes that gets through.
pub struct Flow {
    limit: usize,
    answered: usize,
    paused_until: Instant,
    next_pause: Duration,
    round_trip: Duration,
}

impl Flow {
    pub fn new(now: Instant) -> Self {
        Self {
            limit: MAX_IN_FLIGHT,
            answered: 0,
            paused_until: now,
            next_pause: FIRST_PAUSE,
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
        self.next_pause = FIRST_PAUSE;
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
            self.paused_until = now + retry_after.unwrap_or(self.next_pause);
            self.next_pause = MAX_PAUSE.min(self.next_pause * 2);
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
