//! What a `Controller` remembers of each object, between a failure and the next success.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::runtime::controller::Error;
use kube::{Resource, ResourceExt};

use crate::model::Backoff;

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(120));

type Key = (Option<String>, String);

#[derive(Default)]
struct Entry {
    failures: u32,
    /// The notes of the warnings that have been published.
    problems: Vec<String>,
}

#[derive(Default)]
pub struct Retries(Mutex<HashMap<Key, Entry>>);

impl Retries {
    /// Counts a failure.
    pub fn next_delay(&self, object: &impl Resource) -> Duration {
        let mut entries = self.entries();
        let entry = entries.entry(key(object)).or_default();
        entry.failures = entry.failures.saturating_add(1);
        RETRY.after(entry.failures)
    }

    /// Notes the object's present problems, and returns those that it had before.
    pub fn replace_problems(&self, object: &impl Resource, problems: Vec<String>) -> Vec<String> {
        std::mem::replace(
            &mut self.entries().entry(key(object)).or_default().problems,
            problems,
        )
    }

    pub fn succeeded(&self, object: &impl Resource) {
        let (mut entries, key) = (self.entries(), key(object));
        match entries.get_mut(&key) {
            Some(entry) if !entry.problems.is_empty() => entry.failures = 0,
            _ => drop(entries.remove(&key)),
        }
    }

    /// Takes each outcome of `Controller::run`, to forget the objects that have gone.
    pub async fn observe<T, E, Q>(&self, outcome: Result<T, Error<E, Q>>) {
        if let Err(Error::ObjectNotFound(gone)) = outcome {
            self.entries().remove(&(gone.namespace, gone.name));
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(object: &impl Resource) -> Key {
    (object.namespace(), object.name_any())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::pod_group::PodGroup;

    #[test]
    fn delays_double_until_a_success_which_forgets_all_but_a_problem_that_lasts() {
        let retries = Retries::default();
        let [a, b] = ["a", "b"].map(|name| PodGroup::new(name, Default::default()));
        let fail = |group: &PodGroup| retries.next_delay(group).as_millis();
        assert_eq!([fail(&a), fail(&a), fail(&b)], [200, 400, 200]);
        assert_eq!((0..100).map(|_| fail(&a)).max(), Some(120_000));

        retries.replace_problems(&a, vec!["no template".into()]);
        retries.succeeded(&a);
        retries.succeeded(&b);
        assert_eq!(retries.entries().len(), 1);
        assert_eq!(fail(&a), 200);
        assert_eq!(retries.replace_problems(&a, Vec::new()), ["no template"]);
    }
}
