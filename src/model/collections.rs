//! Collections with a fixed hasher, so that the same events always lead to the same decisions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use foldhash::fast::FixedState;
use indexmap::{IndexMap, IndexSet};

pub type Map<K, V> = HashMap<K, V, FixedState>;
pub type Set<T> = HashSet<T, FixedState>;
pub type OrderedMap<K, V> = IndexMap<K, V, FixedState>;
pub type OrderedSet<T> = IndexSet<T, FixedState>;

/// Sets or removes an entry, and returns whether that changed it.
pub fn replace_entry<K: Eq + Hash, V: PartialEq>(
    map: &mut Map<K, V>,
    key: K,
    value: Option<V>,
) -> bool {
    let is_new = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_new
}

/// Counts one up, or one down but not below zero.
pub(super) fn count_one(count: &mut u32, arrives: bool) {
    *count = if arrives {
        *count + 1
    } else {
        count.saturating_sub(1)
    };
}

/// How often each of a few distinct values occurs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally<T>(BTreeMap<T, u32>);

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Tally<T> {
    /// Returns whether the value is new.
    pub fn add(&mut self, value: T) -> bool {
        let count = self.0.entry(value).or_default();
        *count += 1;
        *count == 1
    }

    /// Returns whether that was the value's last occurrence.
    pub fn remove(&mut self, value: &T) -> bool {
        match self.0.get_mut(value) {
            Some(1) => self.0.remove(value).is_some(),
            Some(count) => {
                *count -= 1;
                false
            }
            None => false,
        }
    }

    /// Adds or removes one occurrence.
    pub fn change(&mut self, value: &T, arrives: bool)
    where
        T: Clone,
    {
        if arrives {
            self.add(value.clone());
        } else {
            self.remove(value);
        }
    }

    pub fn count(&self, value: &T) -> u32 {
        self.0.get(value).copied().unwrap_or(0)
    }

    /// The distinct values, smallest first.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }

    /// The distinct values, smallest first, each with its count.
    pub fn counts(&self) -> impl Iterator<Item = (&T, u32)> {
        self.0.iter().map(|(value, count)| (value, *count))
    }

    pub fn into_counts(self) -> impl Iterator<Item = (T, u32)> {
        self.0.into_iter()
    }
}
