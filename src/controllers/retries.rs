//! Exponential backoff for each object that a reconciler fails on.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::model::Backoff;

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(120));

type Failures = HashMap<(Option<String>, String), u32>;

/// How often in a row each object's reconciliation has failed.
#[derive(Default)]
pub struct Retries(Mutex<Failures>);

impl Retries {
    pub fn next_delay(&self, namespace: Option<String>, name: String) -> Duration {
        let mut failures = self.failures();
        let count = failures.entry((namespace, name)).or_default();
        *count = count.saturating_add(1);
        RETRY.after(*count)
    }

    pub fn forget(&self, namespace: Option<String>, name: String) {
        self.failures().remove(&(namespace, name));
    }

    fn failures(&self) -> MutexGuard<'_, Failures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_DELAY: Duration = Duration::from_millis(200);
    const LONGEST_DELAY: Duration = Duration::from_secs(120);

    #[test]
    fn delays_double_up_to_a_limit_and_start_over_after_a_success() {
        let retries = Retries::default();
        let fail = |name: &str| retries.next_delay(None, name.into());
        assert_eq!([fail("a"), fail("a")], [FIRST_DELAY, FIRST_DELAY * 2]);
        assert_eq!(fail("b"), FIRST_DELAY);
        assert_eq!((0..100).map(|_| fail("a")).max(), Some(LONGEST_DELAY));
        retries.forget(None, "a".into());
        assert_eq!(fail("a"), FIRST_DELAY);
    }
}
