//! Tells the probes and the metrics for how long the engine has gone without taking in events.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The longest stall is that of the last one to two of these, so that no scrape misses it.
const WINDOW: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Progress(Mutex<Stalls>);

#[derive(Default)]
struct Stalls {
    /// `None` while the engine waits for something to do.
    busy_since: Option<Instant>,
    /// When each of the last two windows began, and its longest stall. The later is last.
    windows: [Option<(Instant, Duration)>; 2],
}

impl Progress {
    /// The engine begins a stretch of work.
    pub fn begin(&self, now: Instant) {
        self.stalls().busy_since = Some(now);
    }

    /// The engine is ready for events again.
    pub fn end(&self, now: Instant) {
        let stalls = &mut *self.stalls();
        let Some(took) = stalls.busy_since.take().map(|since| now - since) else {
            return;
        };
        match &mut stalls.windows {
            [_, Some((began, longest))] if now - *began < WINDOW => *longest = took.max(*longest),
            [_, last] => stalls.windows = [*last, Some((now, took))],
        }
    }

    /// For how long the present stretch has lasted.
    pub fn stalled_for(&self, now: Instant) -> Duration {
        (self.stalls().busy_since).map_or(Duration::ZERO, |since| now - since)
    }

    /// Of late, the present stretch included.
    pub fn longest_stall(&self, now: Instant) -> Duration {
        let windows = self.stalls().windows;
        let recent = (windows.into_iter().flatten()).filter(|(began, _)| now - *began < 2 * WINDOW);
        (recent.map(|(_, longest)| longest)).fold(self.stalled_for(now), Duration::max)
    }

    fn stalls(&self) -> MutexGuard<'_, Stalls> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_while_it_lasts_and_for_a_window_afterwards_and_waiting_is_none() {
        let (progress, start) = (Progress::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        progress.begin(at(0));
        assert_eq!(progress.stalled_for(at(7)).as_secs(), 7);
        assert_eq!(progress.longest_stall(at(7)).as_secs(), 7);
        progress.end(at(9));
        assert_eq!(progress.stalled_for(at(100)), Duration::ZERO);
        progress.begin(at(400));
        progress.end(at(401));
        assert_eq!(progress.longest_stall(at(402)).as_secs(), 9);
        assert_eq!(progress.longest_stall(at(700)).as_secs(), 1);
        assert_eq!(progress.longest_stall(at(1100)), Duration::ZERO);
    }
}
