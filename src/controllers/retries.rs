//! Exponential backoff for each object that a reconciler fails on.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(120);

type Delays = HashMap<(Option<String>, String), Duration>;

/// The last delay of each object whose last reconciliation failed.
#[derive(Default)]
pub struct Retries(Mutex<Delays>);

impl Retries {
    pub fn next_delay(&self, namespace: Option<String>, name: String) -> Duration {
        *self
            .delays()
            .entry((namespace, name))
            .and_modify(|delay| *delay = LONGEST_DELAY.min(*delay * 2))
            .or_insert(FIRST_DELAY)
    }

    pub fn forget(&self, namespace: Option<String>, name: String) {
        self.delays().remove(&(namespace, name));
    }

    fn delays(&self) -> MutexGuard<'_, Delays> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
