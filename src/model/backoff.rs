//! Exponential back-off, for everything that is retried.

use std::time::Duration;

/// Pauses that double with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after so many failures in a row. None counts as one.
    pub fn after(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_however_many_the_failures() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        let pauses = [0, 1, 2, 5, 6, u32::MAX].map(|failures| backoff.after(failures).as_secs());
        assert_eq!(pauses, [1, 1, 2, 16, 30, 30]);
    }
}
