//! Lets replies and watch events gather while the API server is the bottleneck.
//!
//! Waking for each of them costs more than handling it: a context switch, a poll and cold caches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A delay lasts this fraction of a write's round trip, so the server is never short of work.
const PER_ROUND_TRIP: u32 = 8;
/// Probes and the Lease wait for it too.
const LONGEST: Duration = Duration::from_millis(8);

/// How long the I/O thread rests when it has run out of work, in microseconds.
#[derive(Clone, Default)]
pub struct BatchDelay(Arc<AtomicU64>);

impl BatchDelay {
    /// For the runtime to call before its thread parks. It blocks on purpose: no socket may end it.
    pub fn rest(&self) {
        std::thread::sleep(Duration::from_micros(self.0.load(Ordering::Relaxed)));
    }

    /// `None` unless writes are queueing for the server.
    pub(super) fn follow(&self, round_trip: Option<Duration>) {
        let length = LONGEST.min(round_trip.unwrap_or_default() / PER_ROUND_TRIP);
        self.0
            .store(length.subsec_micros().into(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_short_beside_the_round_trip_and_ends_with_the_queue() {
        let batch_delay = BatchDelay::default();
        let lengths = [Some(2), Some(40), Some(30_000), None].map(|millis| {
            batch_delay.follow(millis.map(Duration::from_millis));
            batch_delay.0.load(Ordering::Relaxed)
        });
        assert_eq!(lengths, [250, 5_000, 8_000, 0]);
    }
}
