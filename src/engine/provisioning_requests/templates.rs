//! PodTemplates: reads those that requests name, and deletes Muster's own when their request has gone.

use super::{BookedSet, Booking, ProvisioningRequests, RequestScope, messages};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::Ctx;
use crate::engine::devices::Claimant;
use crate::engine::effect::Effect;
use crate::engine::volumes::Mounter;
use crate::model::{
    Blocker, Condition, Map, ObjectKey, RequestClass, Shape, Template, replace_entry,
};

impl ProvisioningRequests {
    pub fn set_template(
        &mut self,
        cluster: &mut ClusterState,
        key: &ObjectKey,
        mut template: Option<Template>,
    ) {
        if let Some(template) = &mut template {
            cluster.watch_terms_of(&mut template.shape);
        }
        if replace_entry(&mut self.templates, key.clone(), template) {
            self.suspect_templates.insert(key.clone());
            self.reread_template(key);
        }
    }

    /// For when what their claims stand for has changed.
    pub fn reread_templates(&mut self, which: impl Fn(&Template) -> bool) {
        let templates = self.templates.values().filter(|own| which(own));
        for key in Vec::from_iter(templates.map(|template| template.key.clone())) {
            self.reread_template(&key);
        }
    }

    /// Keeps each pod set's shape equal to that of its pods. Holds show all labels, and so stay.
    pub fn relabel(&mut self, cluster: &mut ClusterState) {
        for booking in self.bookings.values_mut() {
            for set in &mut booking.sets {
                let affinity = cluster.affinity_of_pods(&set.hold_shape);
                if affinity != set.shape.affinity {
                    set.shape = cluster.intern(set.shape.with_affinity(affinity));
                    self.dirty.insert(booking.id);
                }
            }
        }
    }

    /// Has the templates that Muster made for a request checked for whether it exists.
    pub fn suspect_templates_of(&mut self, request: &ObjectKey) {
        let made = (self.templates.values()).filter(|it| made_for(it).as_ref() == Some(request));
        (self.suspect_templates).extend(made.map(|template| template.key.clone()));
    }

    /// Deletes Muster's own templates whose request has gone, or never came to be.
    pub fn delete_orphan_templates(
        &mut self,
        ctx: &mut Ctx,
        is_being_created: impl Fn(&ObjectKey) -> bool,
    ) {
        for key in std::mem::take(&mut self.suspect_templates) {
            if let Some(template) = self.templates.get(&key)
                && ctx.settings.answers_to(&template.scheduler)
                && let Some(request) = made_for(template)
                && !(self.by_key.contains_key(&request) || is_being_created(&request))
            {
                ctx.emit(Effect::DeleteTemplate(key, template.uid.clone()));
            }
        }
    }

    /// A booking that has room keeps the shapes that it was made with.
    fn reread_template(&mut self, key: &ObjectKey) {
        for booking in self.bookings.values_mut() {
            let request = &booking.request;
            if booking.holds.is_empty()
                && booking.sum(|set| set.lent + set.consumed) == 0
                && request.key.namespace == key.namespace
                && request.pod_sets.iter().any(|set| set.template == key.name)
            {
                (booking.sets, booking.retry) = (Vec::new(), true);
                self.dirty.insert(booking.id);
            }
        }
    }
}

/// Gives a booking its pod sets unless it has them. An error says which template is in the way.
pub fn resolve(
    scope: &mut RequestScope<'_>,
    templates: &Map<ObjectKey, Template>,
    Booking { request, sets, .. }: &mut Booking,
) -> Result<(), Condition> {
    if !sets.is_empty() {
        return Ok(());
    }
    let can_wait = request.class != RequestClass::CheckCapacity;
    let resolved = request.pod_sets.iter().map(|set| {
        let key = ObjectKey::new(request.key.namespace.clone(), set.template.clone());
        let template =
            (templates.get(&key)).ok_or_else(|| messages::template_missing(&key.name))?;
        let shape = shape_with_claims(scope, template, set.count)
            .map_err(|blocker| messages::template_blocked(&key.name, &blocker))?;
        let affinity = scope.cluster.affinity_of_pods(&shape);
        Ok(BookedSet {
            hold_shape: scope.cluster.intern(shape.booked(can_wait)),
            shape: scope.cluster.intern(shape.with_affinity(affinity)),
            priority_class: template.priority_class.clone(),
            pod_priority: template.copied.as_ref().map(|copied| copied.priority),
            count: set.count,
            held: 0,
            lent: 0,
            consumed: 0,
        })
    });
    *sets = resolved.collect::<Result<_, Condition>>()?;
    Ok(())
}

/// A booking holds devices and free volumes too, though nothing is written for them.
fn shape_with_claims(
    scope: &RequestScope<'_>,
    template: &Template,
    count: u32,
) -> Result<Shape, Blocker> {
    let claimant = Claimant::of_template(template, count, scope.cluster.devices());
    let mut shape = template.shape.clone();
    let pod = ObjectKey::new(template.key.namespace.clone(), template.pod_name.clone());
    let profiles = scope.cluster.framework().profiles();
    profiles.set_plugin_state(&template.scheduler, &pod, &template.pod_labels, &mut shape);
    let blocker =
        (template.blocker.clone()).or_else(|| scope.devices.resolve(&claimant, &mut shape).1);
    blocker.map_or(Ok(()), Err)?;
    let mounter = match template.copied {
        Some(_) => Mounter::Copy,
        None => Mounter::Template(count),
    };
    scope.volumes.resolve(&mut shape, mounter)?;
    Ok(shape)
}

fn made_for(template: &Template) -> Option<ObjectKey> {
    let request = template.copied.as_ref()?.request.clone();
    Some(ObjectKey::new(template.key.namespace.clone(), request))
}
