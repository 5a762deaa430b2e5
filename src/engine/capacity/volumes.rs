//! Bookings for pods with volumes. Their places hold free volumes too, though nothing is written for them.

use super::booking::{Booking, Turn};
use super::supply::Supply;
use crate::engine::Engine;
use crate::model::{Hold, Name, ObjectKey};

impl Engine {
    /// Claims or classes have changed, so requests that have no places yet are read anew.
    pub(in crate::engine) fn volume_claims_changed(
        &mut self,
        has_changed: impl Fn(&ObjectKey) -> bool,
        classes_changed: bool,
    ) {
        self.reread_templates(|template| {
            let mounts = template.shape.volumes.as_ref();
            mounts.is_some_and(|mounts| classes_changed || mounts.claims.iter().any(&has_changed))
        });
    }

    /// A free volume, or capacity for one, may be in reach of no node but one that could be bought.
    pub(in crate::engine) fn storage_grew(&mut self) {
        let may_gain = |booking: &&Booking| {
            let mut sets = booking.sets.iter();
            booking.turn == Turn::Refused && sets.any(|set| !set.shape.volume_needs().is_empty())
        };
        let bookings = self.capacity.bookings.iter().filter(may_gain);
        for id in Vec::from_iter(bookings.map(|booking| booking.id)) {
            self.retry_booking(id);
        }
        let batches = self
            .capacity
            .askers
            .keys()
            .filter(|key| key.needs_volumes());
        self.capacity.stale_askers.extend(batches.cloned());
    }

    /// Whether a stranger has taken a volume of a booked place. Consumers that another scheduler places
    /// take volumes before they show as bound, and cannot be told from strangers.
    pub(super) fn has_lost_volumes(&self, place: &Hold) -> bool {
        let booking = || self.capacity.bookings.get(place.holder.booking()?);
        place
            .volumes
            .iter()
            .any(|pick| self.cluster.storage().has_lost(pick))
            && booking().is_some_and(|booking| !booking.expects_foreign_pods)
    }

    /// No template tells a new node's attach limits, so it is taken to be like the group's others.
    /// Once they have gone, what was last seen stands.
    pub(super) fn attach_limits_of(&self, supply: &Supply) -> Vec<(Name, u32)> {
        let nodes = supply
            .members
            .iter()
            .filter_map(|name| self.cluster.find(name));
        let mut known = nodes.map(|(_, node)| &node.spec.attach_limits);
        let limits = known.find(|limits| !limits.is_empty());
        limits
            .unwrap_or(&supply.template_node.node.attach_limits)
            .clone()
    }
}
