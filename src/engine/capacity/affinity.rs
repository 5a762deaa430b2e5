//! Bookings under the rules between pods.

use std::sync::Arc;

use super::Capacity;
use super::booking::{BookedSet, Booking};
use crate::engine::Engine;
use crate::model::AffinityInfo;

impl Capacity {
    pub(in crate::engine) fn has_bookings(&self) -> bool {
        !self.bookings.is_empty()
    }
}

impl Engine {
    /// Keeps each pod set's shape equal to that of its pods. Places show all labels, and so stay.
    pub(in crate::engine) fn relabel_bookings(&mut self) {
        for booking in self.capacity.bookings.iter_mut() {
            for set in &mut booking.sets {
                let affinity = self.affinities.peer_of_pods(&set.place);
                if affinity != set.shape.affinity {
                    set.shape = self.shapes.intern(set.shape.with_affinity(affinity));
                    self.capacity.stale_bookings.insert(booking.id);
                }
            }
        }
    }

    /// Has those places checked that one of these newcomers could bar, from another node of the domain.
    pub(in crate::engine) fn doubt_places<'a>(
        &mut self,
        newcomers: impl Iterator<Item = &'a Arc<AffinityInfo>> + Clone,
    ) {
        let namespaces = self.cluster.namespaces();
        let is_barred = |set: &BookedSet| {
            set.place.affinity.as_ref().is_some_and(|place| {
                // Its own places and consumers were placed with it in mind.
                let mut strangers = newcomers
                    .clone()
                    .filter(|other| *other != place && Some(*other) != set.shape.affinity.as_ref());
                strangers.any(|other| place.conflicts(other, namespaces).next().is_some())
            })
        };
        let doubted = |booking: &&Booking| booking.sets.iter().any(is_barred);
        let places = self.capacity.bookings.iter().filter(doubted);
        let places = places.flat_map(|booking| booking.holds.keys());
        let nodes = places.filter_map(|place| Some(self.cluster.hold(*place)?.node));
        self.capacity.stale_nodes.extend(nodes);
    }
}
