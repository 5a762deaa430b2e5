//! Which gang or booking is scheduled next, and which wait for room.
//!
//! Each is in the queue at most once: active, or unschedulable under each of its shapes. When a node
//! gains room for a shape, those that wait for it are *requeued* one by one in queue order, until the
//! room is gone. Room for one pod therefore retries one lone pod, not ten thousand.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::{Map, NodeId, OrderedMap, OrderedSet, Schedulable, Shape, ShapeRef};
use crate::planner::QueueKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    HalfBound,
    /// A booking that lacks holds which it had, or has nodes on order; or a gang that has devices
    /// or nominated nodes.
    Booked,
    Ordinary,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub urgency: Urgency,
    pub key: QueueKey,
    pub id: Schedulable,
}

/// Those that wait for room for one shape.
#[derive(Default)]
struct Unschedulable {
    waiting: BTreeSet<Position>,
    /// The next to be requeued, while there may be room.
    next: Option<Position>,
    /// The nodes that have gained that room.
    opened: OrderedSet<NodeId>,
}

#[derive(Default)]
pub struct SchedulingQueue {
    active: BTreeSet<Position>,
    unschedulable: OrderedMap<ShapeRef, Unschedulable>,
    /// The `next` of each shape that has one.
    requeuing: BTreeMap<(Position, u64), ShapeRef>,
    /// Each one's position, and the shapes that it waits for: none if it is active.
    entries: Map<Schedulable, (Position, Vec<ShapeRef>)>,
    /// Nothing after this is taken out.
    barrier: Option<Position>,
}

impl SchedulingQueue {
    pub fn activate(&mut self, position: Position) {
        self.remove(position.id);
        self.active.insert(position);
        self.entries.insert(position.id, (position, Vec::new()));
    }

    pub fn add_unschedulable(&mut self, position: Position, shapes: Vec<ShapeRef>) {
        self.remove(position.id);
        for shape in &shapes {
            let alike = self.unschedulable.entry(shape.clone()).or_default();
            alike.waiting.insert(position);
        }
        self.entries.insert(position.id, (position, shapes));
    }

    pub fn remove(&mut self, id: impl Into<Schedulable>) {
        let Some((position, shapes)) = self.entries.remove(&id.into()) else {
            return;
        };
        self.active.remove(&position);
        for shape in shapes {
            if let Some(alike) = self.unschedulable.get_mut(&shape)
                && alike.waiting.remove(&position)
                && alike.waiting.is_empty()
            {
                self.requeue_from(&shape, None);
                self.unschedulable.swap_remove(&shape);
            }
        }
    }

    /// Gives each a new key. None is requeued for that alone, and no room that has opened is forgotten.
    #[cfg_attr(not(test), expect(dead_code, reason = "no queue order changes yet"))]
    pub fn reorder(&mut self, key_of: impl Fn(&Position) -> QueueKey) {
        for (position, _) in self.entries.values_mut() {
            position.key = key_of(position);
        }
        let moved = |old: &Position| Some(self.entries.get(&old.id)?.0);
        self.active = self.active.iter().filter_map(moved).collect();
        self.requeuing.clear();
        for (shape, alike) in &mut self.unschedulable {
            alike.waiting = alike.waiting.iter().filter_map(moved).collect();
            alike.next = alike.next.and(alike.waiting.first().copied());
            (self.requeuing).extend(alike.next.map(|at| ((at, shape.id()), shape.clone())));
        }
    }

    pub fn hold_back_after(&mut self, barrier: Option<Position>) {
        self.barrier = barrier;
    }

    pub fn is_active(&self, id: impl Into<Schedulable>) -> bool {
        (self.entries.get(&id.into())).is_some_and(|(_, shapes)| shapes.is_empty())
    }

    pub fn has_unschedulable(&self) -> bool {
        !self.unschedulable.is_empty()
    }

    pub fn unschedulable(&self) -> impl Iterator<Item = Schedulable> {
        let entries = self.entries.iter();
        entries.filter_map(|(id, (_, shapes))| (!shapes.is_empty()).then_some(*id))
    }

    pub fn unschedulable_shapes(&self) -> impl Iterator<Item = &ShapeRef> {
        self.unschedulable.keys()
    }

    /// In queue order.
    pub fn waiting_for(&self, shape: &ShapeRef) -> impl Iterator<Item = Schedulable> {
        let alike = self.unschedulable.get(shape).into_iter();
        alike.flat_map(|alike| &alike.waiting).map(|at| at.id)
    }

    pub fn is_requeuing(&self, shape: &ShapeRef) -> bool {
        (self.unschedulable.get(shape)).is_some_and(|alike| alike.next.is_some())
    }

    /// Requeues, from the first, those that wait for a shape which one of these nodes can take.
    pub fn requeue(&mut self, nodes: &[NodeId], fits: impl Fn(&Shape, NodeId) -> bool) {
        let mut restarts = Vec::new();
        for (shape, alike) in &mut self.unschedulable {
            let mut fitting = nodes.iter().filter(|node| fits(shape, **node)).peekable();
            if fitting.peek().is_some() {
                alike.opened.extend(fitting);
                restarts.push((shape.clone(), alike.waiting.first().copied()));
            }
        }
        for (shape, first) in restarts {
            self.requeue_from(&shape, first);
        }
    }

    /// The same for one shape, which the node is known to take.
    pub fn requeue_shape(&mut self, shape: &ShapeRef, node: NodeId, from_the_first: bool) {
        if let Some(alike) = self.unschedulable.get_mut(shape) {
            alike.opened.insert(node);
            let first = alike.waiting.first().copied();
            if from_the_first {
                self.requeue_from(shape, first);
            }
        }
    }

    /// Takes out the first that is active, or unschedulable with a reason to try again.
    pub fn pop(&mut self, fits: impl Fn(&Shape, NodeId) -> bool) -> Option<Schedulable> {
        let position = loop {
            let is_open = |at: &Position| self.barrier.is_none_or(|barrier| *at <= barrier);
            let active = self.active.first().copied().filter(is_open);
            let next = (self.requeuing.first_key_value()).filter(|((at, _), _)| is_open(at));
            let next = next.filter(|((at, _), _)| active.is_none_or(|active| *at < active));
            let Some((&(at, _), shape)) = next else {
                break active?;
            };
            if self.step_past(&shape.clone(), at, &fits) {
                break at;
            }
        };
        self.remove(position.id);
        Some(position.id)
    }

    /// Returns whether the one at `at` should be tried.
    fn step_past(
        &mut self,
        shape: &ShapeRef,
        at: Position,
        fits: impl Fn(&Shape, NodeId) -> bool,
    ) -> bool {
        let Some(Unschedulable {
            waiting, opened, ..
        }) = self.unschedulable.get_mut(shape)
        else {
            self.requeuing.remove(&(at, shape.id()));
            return false;
        };
        while opened.last().is_some_and(|node| !fits(shape, *node)) {
            opened.pop();
        }
        let has_room = !opened.is_empty();
        let due = has_room && waiting.contains(&at);
        let next = waiting.range((Excluded(at), Unbounded)).next().copied();
        self.requeue_from(shape, next.filter(|_| has_room));
        due
    }

    fn requeue_from(&mut self, shape: &ShapeRef, next: Option<Position>) {
        let Some(alike) = self.unschedulable.get_mut(shape) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut alike.next, next) {
            self.requeuing.remove(&(old, shape.id()));
        }
        match next {
            Some(at) => drop(self.requeuing.insert((at, shape.id()), shape.clone())),
            None => alike.opened = OrderedSet::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixture::Fixture;
    use crate::model::GangId;

    fn at(id: u64) -> Position {
        Position {
            urgency: Urgency::Ordinary,
            key: [0; 3],
            id: GangId(id).into(),
        }
    }

    fn three_that_wait() -> SchedulingQueue {
        let (mut queue, shape) = (SchedulingQueue::default(), Fixture::with_nodes(0).shape);
        (1..=3).for_each(|id| queue.add_unschedulable(at(id), vec![shape.clone()]));
        queue
    }

    #[test]
    fn room_for_one_requeues_one() {
        let mut queue = three_that_wait();
        assert_eq!(queue.pop(|_, _| true), None);
        queue.requeue(&[NodeId(0)], |_, _| true);
        assert_eq!(queue.pop(|_, _| true), Some(at(1).id));
        assert_eq!(queue.pop(|_, _| false), None);
        assert_eq!(queue.unschedulable().count(), 2);
    }

    #[test]
    fn a_new_order_requeues_nobody_and_decides_who_gets_the_room_that_has_opened() {
        let last_first = |it: &Position| [-(it.id.gang().unwrap().0 as i64), 0, 0];
        let mut queue = three_that_wait();
        queue.reorder(last_first);
        assert_eq!(queue.pop(|_, _| true), None);

        let mut queue = three_that_wait();
        queue.activate(at(0));
        queue.requeue(&[NodeId(0)], |_, _| true);
        queue.reorder(last_first);
        let order = Vec::from_iter(std::iter::from_fn(|| queue.pop(|_, _| true)));
        assert_eq!(order, [3, 2, 1, 0].map(|id| at(id).id));
    }
}
