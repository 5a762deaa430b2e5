//! Whose turn it is, and who waits for room.
//!
//! A gang that did not fit is parked under each of its shapes. When a node gains room for a shape,
//! a *sweep* goes through that shape's gangs in queue order, and ends as soon as the room is gone.
//! One freed slot therefore retries one lone pod, not ten thousand.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::{GangId, Map, NodeId, OrderedMap, OrderedSet, Shape, ShapeRef};
use crate::planner::QueueKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    HalfBound,
    /// A booking that lacks places which it had, or has nodes on order; or a gang that has devices
    /// or nominations.
    Booked,
    Ordinary,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub urgency: Urgency,
    pub key: QueueKey,
    pub gang: GangId,
}

/// The gangs that wait for room for one shape.
#[derive(Default)]
struct Parking {
    gangs: BTreeSet<Position>,
    /// How far its sweep has got, if it has one.
    sweep: Option<Position>,
    /// The nodes whose new room started the sweep.
    opened: OrderedSet<NodeId>,
}

#[derive(Default)]
pub struct Queue {
    active: BTreeSet<Position>,
    parked: OrderedMap<ShapeRef, Parking>,
    sweeps: BTreeMap<(Position, u64), ShapeRef>,
    /// Each gang's position, and the shapes it is parked under: none if it is active.
    places: Map<GangId, (Position, Vec<ShapeRef>)>,
}

impl Queue {
    pub fn activate(&mut self, position: Position) {
        self.remove(position.gang);
        self.active.insert(position);
        self.places.insert(position.gang, (position, Vec::new()));
    }

    pub fn park(&mut self, position: Position, shapes: Vec<ShapeRef>) {
        self.remove(position.gang);
        for shape in &shapes {
            self.parked
                .entry(shape.clone())
                .or_default()
                .gangs
                .insert(position);
        }
        self.places.insert(position.gang, (position, shapes));
    }

    pub fn remove(&mut self, gang: GangId) {
        let Some((position, shapes)) = self.places.remove(&gang) else {
            return;
        };
        self.active.remove(&position);
        for shape in shapes {
            let Some(parking) = self.parked.get_mut(&shape) else {
                continue;
            };
            parking.gangs.remove(&position);
            if parking.gangs.is_empty() {
                self.move_sweep(&shape, None);
                self.parked.swap_remove(&shape);
            }
        }
    }

    pub fn is_active(&self, gang: GangId) -> bool {
        self.places
            .get(&gang)
            .is_some_and(|(_, shapes)| shapes.is_empty())
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn parked_gangs(&self) -> Vec<GangId> {
        self.places
            .iter()
            .filter(|(_, (_, shapes))| !shapes.is_empty())
            .map(|(gang, _)| *gang)
            .collect()
    }

    /// Starts a sweep, from the top, for each parked shape that one of these nodes can take.
    pub fn open(&mut self, nodes: &[NodeId], fits: impl Fn(&Shape, NodeId) -> bool) {
        let mut restarts = Vec::new();
        for (shape, parking) in &mut self.parked {
            let mut fitting = nodes
                .iter()
                .copied()
                .filter(|node| fits(shape, *node))
                .peekable();
            if fitting.peek().is_some() {
                parking.opened.extend(fitting);
                restarts.push((shape.clone(), parking.gangs.first().copied()));
            }
        }
        for (shape, first) in restarts {
            self.move_sweep(&shape, first);
        }
    }

    pub fn parked_shapes(&self) -> impl Iterator<Item = &ShapeRef> {
        self.parked.keys()
    }

    /// In queue order.
    pub fn parked_under(&self, shape: &ShapeRef) -> impl Iterator<Item = GangId> {
        let parking = self.parked.get(shape).into_iter();
        parking
            .flat_map(|parking| &parking.gangs)
            .map(|position| position.gang)
    }

    pub fn is_sweeping(&self, shape: &ShapeRef) -> bool {
        self.parked
            .get(shape)
            .is_some_and(|parking| parking.sweep.is_some())
    }

    /// Gives a shape's sweep a node that can take the shape.
    pub fn open_for(&mut self, shape: &ShapeRef, node: NodeId, from_the_top: bool) {
        let Some(parking) = self.parked.get_mut(shape) else {
            return;
        };
        parking.opened.insert(node);
        let first = parking.gangs.first().copied();
        if from_the_top {
            self.move_sweep(shape, first);
        }
    }

    /// Takes out the first gang that is active, or parked with a reason to try again.
    pub fn pop(&mut self, fits: impl Fn(&Shape, NodeId) -> bool) -> Option<GangId> {
        let position = loop {
            let active = self.active.first().copied();
            let sweep = self
                .sweeps
                .first_key_value()
                .filter(|((at, _), _)| active.is_none_or(|active| *at < active));
            let Some((&(at, _), shape)) = sweep else {
                break active?;
            };
            if self.step_sweep(&shape.clone(), at, &fits) {
                break at;
            }
        };
        self.remove(position.gang);
        Some(position.gang)
    }

    /// Moves a sweep past `at`, and returns whether a gang there should be tried.
    fn step_sweep(
        &mut self,
        shape: &ShapeRef,
        at: Position,
        fits: impl Fn(&Shape, NodeId) -> bool,
    ) -> bool {
        let Some(parking) = self.parked.get_mut(shape) else {
            self.sweeps.remove(&(at, shape.id()));
            return false;
        };
        while parking
            .opened
            .last()
            .is_some_and(|node| !fits(shape, *node))
        {
            parking.opened.pop();
        }
        let has_room = !parking.opened.is_empty();
        let due = has_room && parking.gangs.contains(&at);
        let next = parking
            .gangs
            .range((Excluded(at), Unbounded))
            .next()
            .copied();
        self.move_sweep(shape, next.filter(|_| has_room));
        due
    }

    fn move_sweep(&mut self, shape: &ShapeRef, to: Option<Position>) {
        let Some(parking) = self.parked.get_mut(shape) else {
            return;
        };
        if let Some(from) = std::mem::replace(&mut parking.sweep, to) {
            self.sweeps.remove(&(from, shape.id()));
        }
        match to {
            Some(to) => drop(self.sweeps.insert((to, shape.id()), shape.clone())),
            None => parking.opened = OrderedSet::default(),
        }
    }
}
