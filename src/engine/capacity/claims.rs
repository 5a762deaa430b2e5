//! Bookings for pods with claims. Their places hold devices too, though no claim is written for them.

use super::booking::Booking;
use crate::engine::Engine;
use crate::engine::devices::Wanted;
use crate::engine::volumes::Mounter;
use crate::model::{Blocker, Holder, NodeId, ObjectKey, Shape, Template};

impl Engine {
    /// The shape of the template's pods, with their claims.
    pub(super) fn shape_with_claims(
        &self,
        template: &Template,
        count: u32,
    ) -> Result<Shape, Blocker> {
        // Each pod that Muster copied may name a claim of its own; whether they share one, they say themselves.
        let several = count > 1 && template.copied.is_none();
        let wanted = Wanted {
            namespace: &template.key.namespace,
            claims: &template.claims,
            extended: &template.extended,
            pod: None,
            several,
        };
        let mut shape = template.shape.clone();
        let pod = ObjectKey::new(template.key.namespace.clone(), template.pod_name.clone());
        let profiles = self.planner.framework().profiles();
        profiles.set_plugin_state(&template.scheduler, &pod, &template.pod_labels, &mut shape);
        let blocker = template
            .blocker
            .clone()
            .or_else(|| self.resolve_devices(&wanted, &mut shape).1);
        blocker.map_or(Ok(()), Err)?;
        let mounter = match template.copied {
            Some(_) => Mounter::Copy,
            None => Mounter::Template(count),
        };
        self.volumes.resolve(&mut shape, mounter)?;
        Ok(shape)
    }

    /// Device classes or claim templates have changed, so requests that have no places yet are read anew.
    pub(in crate::engine) fn device_definitions_changed(&mut self) {
        self.reread_templates(|template| {
            !(template.claims.is_empty() && template.extended.is_empty())
        });
    }

    pub(in crate::engine) fn claim_came_or_went(&mut self, claim: &ObjectKey) {
        let waits = |booking: &&Booking| {
            booking.sets.is_empty() && booking.request.key.namespace == claim.namespace
        };
        self.capacity.stale_bookings.extend(
            self.capacity
                .bookings
                .iter()
                .filter(waits)
                .map(|booking| booking.id),
        );
    }

    /// Moves the places that have devices from a stand-in to its node, whose devices are others.
    pub(super) fn move_places_with_devices(&mut self, stand_in: NodeId, node: NodeId) {
        let places = self
            .cluster
            .holds_on(stand_in)
            .filter(|(_, hold)| !hold.grants.is_empty());
        for (place, hold) in places
            .map(|(id, hold)| (id, hold.clone()))
            .collect::<Vec<_>>()
        {
            let mut trial = self.cluster.trial();
            trial.release(place);
            // If the node has no such devices the place is lost, and its booking looks for another.
            let _is_found = self
                .planner
                .framework()
                .reserve(&mut trial, &hold.shape, node);
            let moved = trial.keep(&hold.holder);
            if let Holder::Booking(id) = hold.holder
                && let Some(booking) = self.capacity.bookings.get_mut(id)
                && let Some(set) = booking.remove_hold(place)
            {
                moved
                    .into_iter()
                    .for_each(|place| booking.add_hold(place, set));
            }
        }
    }
}
