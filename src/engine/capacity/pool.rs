//! Which instance serves what, when several split a cluster by `--node-selector`.
//!
//! Each answer follows from the objects alone, so the instances agree without talking.

use super::booking::Booking;
use crate::engine::{Effect, Engine};
use crate::model::{GangId, Labels, NODE_GROUP_LABEL, Name, NodeGroup, ObjectKey, Template};

impl Engine {
    /// Whether the group's nodes will be this instance's, by the labels that its spec promises them.
    pub(super) fn is_own_group(&self, group: &NodeGroup) -> bool {
        self.settings.node_selector.as_ref().is_none_or(|selector| {
            let own = (Name::new_static(NODE_GROUP_LABEL), group.name.clone());
            let labels = [own].into_iter();
            let labels: Labels = labels
                .chain(group.template.labels.iter().cloned())
                .collect();
            selector.iter().all(|term| term.matches(&labels))
        })
    }

    pub(super) fn is_own_template(&self, template: &Template) -> bool {
        self.answers_to(&template.scheduler)
    }

    /// A request that becomes another instance's gets no more writes from this one.
    pub(super) fn follow_address(&mut self, id: GangId) {
        let booking = self.capacity.bookings.get(id);
        let addressed = booking.is_some_and(|booking| self.is_addressed(booking));
        if let Some(booking) = self.capacity.bookings.get_mut(id)
            && std::mem::replace(&mut booking.addressed, addressed) != addressed
            && booking.reported.take().is_some()
        {
            let forget = Effect::Forget(booking.request.uid.clone());
            self.effects.push(forget);
        }
    }

    /// By its `processorInstance`, else by the scheduler of its first template. While that is
    /// missing, it stays whose it was.
    fn is_addressed(&self, booking: &Booking) -> bool {
        let request = &booking.request;
        let scheduler = || {
            let name = request.pod_sets.first()?.template.clone();
            let key = ObjectKey::new(request.key.namespace.clone(), name);
            Some(&self.capacity.templates.get(&key)?.scheduler)
        };
        match request.processor.as_ref().or_else(scheduler) {
            Some(name) => self.answers_to(name),
            None => booking.addressed || self.settings.node_selector.is_none(),
        }
    }

    fn answers_to(&self, scheduler: &Name) -> bool {
        self.settings.node_selector.is_none() || self.settings.scheduler_names.contains(scheduler)
    }
}
