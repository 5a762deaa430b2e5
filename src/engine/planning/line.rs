//! Shares one lane among namespaces: the next job is that of the one which has had least of it.

use std::collections::BTreeMap;

use crate::model::{Map, Name};

const MAX_DEBTORS: usize = 1024;

pub struct Line<T> {
    waiting: BTreeMap<Name, Waiting<T>>,
    arrivals: u64,
    is_taken: bool,
    /// The steps that each namespace has had, where that is above `floor`.
    served: Map<Name, u64>,
    /// What the one that entered last had had. A newcomer begins here, so resting earns nothing.
    floor: u64,
}

/// Those of one namespace. The lowest and the earliest go in turn, since the lowest may come back for ever.
struct Waiting<T> {
    by_rank: BTreeMap<T, u64>,
    by_arrival: BTreeMap<u64, T>,
    is_earliest_next: bool,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            arrivals: 0,
            is_taken: false,
            served: Map::default(),
            floor: 0,
        }
    }
}

impl<T: Copy + Ord> Line<T> {
    /// Takes the lane, if it is free and nobody waits.
    pub fn try_enter(&mut self, namespace: &Name) -> bool {
        let is_free = !self.is_taken && self.waiting.is_empty();
        if is_free {
            self.enter(namespace);
        }
        is_free
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push(&mut self, namespace: &Name, one: T) {
        let own = self
            .waiting
            .entry(namespace.clone())
            .or_insert_with(|| Waiting {
                by_rank: BTreeMap::new(),
                by_arrival: BTreeMap::new(),
                is_earliest_next: false,
            });
        self.arrivals += 1;
        own.by_rank.insert(one, self.arrivals);
        own.by_arrival.insert(self.arrivals, one);
    }

    pub fn remove(&mut self, namespace: &Name, one: &T) {
        if let Some(own) = self.waiting.get_mut(namespace)
            && let Some(arrival) = own.by_rank.remove(one)
        {
            own.by_arrival.remove(&arrival);
            if own.by_rank.is_empty() {
                self.waiting.remove(namespace);
            }
        }
    }

    /// Gives the lane to the next, if it is free.
    pub fn call_next(&mut self) -> Option<T> {
        let namespaces = self.waiting.keys().take_while(|_| !self.is_taken);
        let namespace = namespaces.min_by_key(|it| self.served(it))?.clone();
        let own = self.waiting.get_mut(&namespace)?;
        let next = match own.is_earliest_next {
            true => *own.by_arrival.values().next()?,
            false => *own.by_rank.keys().next()?,
        };
        own.is_earliest_next = !own.is_earliest_next;
        self.remove(&namespace, &next);
        self.enter(&namespace);
        Some(next)
    }

    /// Frees the lane after so many steps.
    pub fn leave(&mut self, namespace: &Name, steps: u64) {
        self.is_taken = false;
        (self.served).insert(namespace.clone(), self.floor.saturating_add(steps.max(1)));
    }

    fn enter(&mut self, namespace: &Name) {
        (self.is_taken, self.floor) = (true, self.served(namespace));
        self.served.retain(|_, served| *served > self.floor);
        // Debts are forgotten when they grow too many, as they do if namespaces come and go.
        if self.served.len() > MAX_DEBTORS + self.waiting.len() {
            self.served
                .retain(|namespace, _| self.waiting.contains_key(namespace));
        }
    }

    fn served(&self, namespace: &Name) -> u64 {
        self.served.get(namespace).copied().unwrap_or(self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_get_equal_steps_however_many_jobs_they_have_and_however_long_those_are() {
        let (mut line, long, short) = (Line::default(), Name::from("long"), Name::from("short"));
        (0..100).for_each(|job| line.push(&long, job));
        (100..110).for_each(|job| line.push(&short, job));
        let order = std::iter::from_fn(|| {
            let job = line.call_next()?;
            assert_eq!(line.call_next(), None);
            match job < 100 {
                true => line.leave(&long, 30),
                false => line.leave(&short, 10),
            }
            Some(job)
        });
        assert_eq!(
            Vec::from_iter(order.take(9)),
            [0, 100, 101, 102, 1, 103, 104, 105, 2]
        );
    }

    #[test]
    fn the_lowest_of_a_namespace_goes_first_and_starves_no_other() {
        let (mut line, namespace) = (Line::default(), Name::from("ns"));
        [3, 2, 0]
            .into_iter()
            .for_each(|job| line.push(&namespace, job));
        let order = [(); 4].map(|()| {
            let job = line.call_next().unwrap();
            line.leave(&namespace, 1);
            line.push(&namespace, job);
            job
        });
        assert_eq!(order, [0, 3, 0, 2]);
    }
}
