//! Retries those who wait, when a pod comes, goes or is relabelled in a way that could help them.

use crate::engine::Engine;
use crate::engine::queue::Position;
use crate::model::{GangId, Presence, ShapeRef};

impl Engine {
    /// Parks a gang or a booking under these shapes. `is_alone` says that room for one pod would do.
    pub(in crate::engine) fn park(
        &mut self,
        position: Position,
        mut shapes: Vec<ShapeRef>,
        is_alone: bool,
    ) {
        // A node that refuses a member alone may take it together with the others.
        for shape in shapes.iter_mut().filter(|_| !is_alone) {
            if let Some(affinity) = shape.affinity.as_ref().filter(|_| shape.needs_company()) {
                let parked =
                    shape.with_affinity(Some(affinity.with_presence(Presence::Unschedulable)));
                *shape = self.shapes.intern(parked);
            }
        }
        self.queue.park(position, shapes);
    }

    /// One pod can open a whole zone, or every node. Instead of listing those, a sweep is given the
    /// best of them before each of its steps.
    pub(in crate::engine) fn wake_for_peers(&mut self) {
        let moves = self.cluster.take_moves();
        let namespaces_changed = std::mem::take(&mut self.affinities.namespaces_changed);
        let mut helped = Vec::new();
        if namespaces_changed || !moves.is_empty() {
            let namespaces = self.cluster.namespaces();
            for shape in self.queue.parked_shapes() {
                let Some(affinity) = &shape.affinity else {
                    continue;
                };
                let mut causes = (moves.iter())
                    .filter(|(other, came)| affinity.is_helped_by(other, *came, namespaces))
                    .peekable();
                if namespaces_changed || causes.peek().is_some() {
                    let by_own_kind = causes.all(|(other, _)| other.labels == affinity.labels);
                    helped.push((shape.clone(), by_own_kind && !namespaces_changed));
                }
            }
            self.doubt_places(moves.iter().filter(|(_, came)| *came).map(|(who, _)| who));
        }
        for shape in std::mem::take(&mut self.affinities.stirred) {
            if self.queue.is_sweeping(&shape) {
                self.stir(shape, false);
            }
        }
        for (shape, by_own_kind) in helped {
            // Each that is placed then wakes the next.
            self.retry_consumers(&shape, if by_own_kind { 1 } else { usize::MAX });
            self.stir(shape, true);
        }
    }

    fn stir(&mut self, shape: ShapeRef, from_the_top: bool) {
        if let Some(node) = self.planner.best_node(&self.cluster.trial(), &shape) {
            self.queue.open_for(&shape, node, from_the_top);
            self.affinities.stirred.insert(shape);
        }
    }

    /// Booked room is no room to a sweep, so the gangs that it is for are retried without one.
    fn retry_consumers(&mut self, shape: &ShapeRef, most: usize) {
        if !self.capacity.has_bookings() {
            return;
        }
        let has_places = |id: &GangId| {
            let gang = self.gangs.get(*id);
            let gang = gang.and_then(|gang| Some((gang, self.namespace_of(gang)?)));
            gang.is_some_and(|(gang, namespace)| {
                (self
                    .capacity
                    .places_for([gang].into_iter(), &namespace)
                    .next())
                .is_some()
            })
        };
        let parked = self.queue.parked_under(shape);
        let consumers: Vec<_> = parked.filter(has_places).take(most).collect();
        consumers.into_iter().for_each(|id| self.retry(id));
    }
}
