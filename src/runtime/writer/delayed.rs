//! A queue in which a later value replaces an earlier one with the same key.

use std::collections::BTreeMap;
use std::hash::Hash;

use tokio::time::Instant;

use crate::model::Map;

type Ticket = (Instant, u64);

pub struct Delayed<K, V> {
    tickets: Map<K, Ticket>,
    entries: BTreeMap<Ticket, (K, V)>,
    next_serial: u64,
}

impl<K, V> Default for Delayed<K, V> {
    fn default() -> Self {
        Self {
            tickets: Map::default(),
            entries: BTreeMap::new(),
            next_serial: 0,
        }
    }
}

impl<K: Clone + Eq + Hash, V> Delayed<K, V> {
    /// A key that is waiting keeps its place, so that constant change cannot put it off forever.
    pub fn put(&mut self, key: K, value: V, due: Instant) {
        self.next_serial += 1;
        let ticket = *self
            .tickets
            .entry(key.clone())
            .or_insert((due, self.next_serial));
        self.entries.insert(ticket, (key, value));
    }

    pub fn contains(&self, key: &K) -> bool {
        self.tickets.contains_key(key)
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(ticket) = self.tickets.remove(key) {
            self.entries.remove(&ticket);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.entries.first_key_value().map(|((due, _), _)| *due)
    }

    /// The entry that is due first, whether or not it is due yet.
    pub fn pop(&mut self) -> Option<(K, V)> {
        let (_, (key, value)) = self.entries.pop_first()?;
        self.tickets.remove(&key);
        Some((key, value))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_latest_value_takes_the_earliest_place() {
        let now = Instant::now();
        let mut queue = Delayed::default();
        for (index, (key, value)) in [("a", 1), ("b", 2), ("c", 3), ("a", 4)]
            .into_iter()
            .enumerate()
        {
            queue.put(key, value, now + Duration::from_secs(index as u64));
        }
        queue.cancel(&"b");
        assert_eq!(queue.next_due(), Some(now));
        assert_eq!(
            [queue.pop(), queue.pop(), queue.pop()],
            [Some(("a", 4)), Some(("c", 3)), None]
        );
    }
}
