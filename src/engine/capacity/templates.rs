//! PodTemplates: reads those that requests name, and deletes Muster's own when their request has gone.

use super::booking::{BookedSet, Booking};
use super::notices;
use crate::engine::{Effect, Engine};
use crate::model::{Condition, GangId, ObjectKey, RequestClass, Template};

impl Engine {
    pub(in crate::engine) fn set_template(
        &mut self,
        key: &ObjectKey,
        mut template: Option<Template>,
    ) {
        if let Some(template) = &mut template {
            self.affinities.watch_terms_of(&mut template.shape);
        }
        let capacity = &mut self.capacity;
        if capacity.templates.get(key) == template.as_ref() {
            return;
        }
        match template {
            Some(template) => capacity.templates.insert(key.clone(), template),
            None => capacity.templates.remove(key),
        };
        capacity.stale_templates.insert(key.clone());
        self.reread_template(key);
    }

    /// A booking that has places keeps the shapes that it was made with.
    fn reread_template(&mut self, key: &ObjectKey) {
        let capacity = &self.capacity;
        let follows = |booking: &&Booking| {
            let request = &booking.request;
            let is_unbooked =
                booking.holds.is_empty() && booking.sum(|set| set.lent + set.consumed) == 0;
            is_unbooked
                && request.key.namespace == key.namespace
                && request.pod_sets.iter().any(|set| set.template == key.name)
        };
        for id in capacity
            .bookings
            .iter()
            .filter(follows)
            .map(|booking| booking.id)
            .collect::<Vec<_>>()
        {
            if let Some(booking) = self.capacity.bookings.get_mut(id) {
                booking.sets.clear();
            }
            self.retry_booking(id);
        }
    }

    pub(super) fn reread_templates(&mut self, which: impl Fn(&Template) -> bool) {
        let templates = self.capacity.templates.values().filter(|own| which(own));
        for key in Vec::from_iter(templates.map(|template| template.key.clone())) {
            self.reread_template(&key);
        }
    }

    /// Gives a booking its pod sets unless it has them. An error says which template is in the way.
    pub(super) fn resolve_templates(&mut self, id: GangId) -> Result<(), Condition> {
        let Some(Booking { request, .. }) = self
            .capacity
            .bookings
            .get(id)
            .filter(|booking| booking.sets.is_empty())
        else {
            return Ok(());
        };
        let can_wait = request.class != RequestClass::CheckCapacity;
        let mut sets = Vec::new();
        for set in &request.pod_sets {
            let key = ObjectKey::new(request.key.namespace.clone(), set.template.clone());
            let template = self
                .capacity
                .templates
                .get(&key)
                .ok_or_else(|| notices::template_missing(&key.name))?;
            let shape = self
                .shape_with_claims(template, set.count)
                .map_err(|blocker| notices::template_blocked(&key.name, &blocker))?;
            sets.push(BookedSet {
                place: self.shapes.intern(shape.booked(can_wait)),
                shape: self
                    .shapes
                    .intern(shape.with_affinity(self.affinities.peer_of_pods(&shape))),
                priority_class: template.priority_class.clone(),
                pod_priority: template.copied.as_ref().map(|copied| copied.priority),
                count: set.count,
                held: 0,
                lent: 0,
                consumed: 0,
            });
        }
        if let Some(booking) = self.capacity.bookings.get_mut(id) {
            booking.sets = sets;
        }
        Ok(())
    }

    /// Has the templates that Muster made for a request checked for whether it exists.
    pub(super) fn suspect_templates(&mut self, request: &ObjectKey) {
        let is_suspect = |template: &&Template| {
            let made_for = template.copied.as_ref().map(|copied| &copied.request);
            (&template.key.namespace, made_for) == (&request.namespace, Some(&request.name))
        };
        let suspects = self.capacity.templates.values().filter(is_suspect);
        let keys = suspects.map(|template| template.key.clone());
        self.capacity.stale_templates.extend(keys);
    }

    /// Deletes Muster's own templates whose request has gone, or never came to be.
    pub(super) fn reap_templates(&mut self) {
        for key in std::mem::take(&mut self.capacity.stale_templates) {
            let Some(Template {
                uid,
                copied: Some(copied),
                ..
            }) = (self.capacity.templates.get(&key)).filter(|it| self.is_own_template(it))
            else {
                continue;
            };
            let request = ObjectKey::new(key.namespace.clone(), copied.request.clone());
            let mut askers = self.capacity.askers.values();
            if self.capacity.bookings.named(&request).is_none()
                && !askers.any(|asker| asker.is_creating(&request))
            {
                self.effects.push(Effect::DeleteTemplate(key, uid.clone()));
            }
        }
    }
}
