//! ProvisioningRequests, and the room that is booked for each.
//!
//! A *booking* is a request's holds: on real nodes, and on upcoming ones. It holds room for exactly
//! the pods that have not consumed it yet, so that room is counted once.

mod booking;
mod consumers;
mod holds;
mod messages;
mod reconcile;
mod templates;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use booking::{BookedSet, Booking, QueueState};
pub use messages::{being_freed, obstacles};
pub use reconcile::Refusal;

use super::cluster_state::ClusterState;
use super::context::{Change, Ctx, Timer};
use super::devices::Devices;
use super::effect::Effect;
use super::object::ObjectId;
use super::volumes::Volumes;
use crate::model::{
    BookingId, Map, Name, ObjectKey, OrderedMap, OrderedSet, Origin, Request, Shape, Template,
    Time, Uid,
};

#[derive(Default)]
pub struct ProvisioningRequests {
    bookings: OrderedMap<BookingId, Booking>,
    by_key: Map<ObjectKey, BookingId>,
    dirty: OrderedSet<BookingId>,
    crd_absent: bool,
    templates: Map<ObjectKey, Template>,
    /// Muster's own templates that may have lost their request.
    suspect_templates: OrderedSet<ObjectKey>,
    /// The pods that say they consume each request, whether or not it exists.
    consumers: Map<ObjectKey, OrderedMap<Uid, consumers::Consumer>>,
    consumed_by: Map<Uid, ObjectKey>,
    /// Members that are being bound to booked room: the booking, and the pod set.
    loans: Map<Uid, (BookingId, usize)>,
}

/// What a request is reconciled with.
pub struct RequestScope<'a> {
    pub ctx: &'a mut Ctx,
    pub cluster: &'a mut ClusterState,
    pub devices: &'a Devices,
    pub volumes: &'a Volumes,
    pub is_autoscaler: bool,
    /// How long a booking may wait for nodes that replace lost room.
    pub replace_within: Duration,
}

impl ProvisioningRequests {
    pub fn get(&self, id: BookingId) -> Option<&Booking> {
        self.bookings.get(&id)
    }

    pub fn named(&self, key: &ObjectKey) -> Option<&Booking> {
        self.get(*self.by_key.get(key)?)
    }

    pub fn named_in(&self, namespace: &Name, name: &Name) -> Option<&Booking> {
        self.named(&ObjectKey::new(namespace.clone(), name.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Booking> {
        self.bookings.values()
    }

    pub fn is_empty(&self) -> bool {
        self.bookings.is_empty()
    }

    /// Every object that it has been told of.
    pub fn known(&self) -> impl Iterator<Item = ObjectId> {
        (self
            .iter()
            .map(|it| ObjectId::Request(it.request.key.clone())))
        .chain(self.templates.keys().cloned().map(ObjectId::Template))
    }

    /// The pods that the namespace's requests have room for, or have been promised it.
    pub fn booked_in(&self, namespace: &Name) -> impl Iterator<Item = (&Shape, u32)> {
        let own = self
            .iter()
            .filter(move |it| it.request.key.namespace == *namespace);
        let sets = own
            .filter(|it| it.is_open() && it.is_begun())
            .flat_map(|it| &it.sets);
        sets.map(|set| (&*set.shape, set.remaining()))
    }

    pub fn is_crd_absent(&self) -> bool {
        self.crd_absent
    }

    pub fn set_crd_absent(&mut self, absent: bool) {
        self.crd_absent = absent;
    }

    pub fn set_request(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        key: &ObjectKey,
        request: Option<Request>,
    ) {
        let is_gone = |old: &&Booking| request.as_ref().is_none_or(|it| it.uid != old.request.uid);
        if let Some(id) = self.named(key).filter(is_gone).map(|old| old.id)
            && let Some(mut gone) = self.bookings.swap_remove(&id)
        {
            self.by_key.remove(key);
            gone.tell_if_unused(ctx);
            gone.close(ctx, cluster);
            ctx.emit(Effect::Forget(gone.request.uid.clone()));
            if gone.request.origin == Origin::Pods && !gone.withdrawn {
                ctx.tell(Change::SharedRequestCollected(gone.request.uid.clone()));
            }
            ctx.tell(Change::RequestRemoved(id, gone.request.uid));
            self.suspect_templates_of(key);
        }
        let Some(request) = request else { return };
        let id = *(self.by_key.entry(key.clone())).or_insert_with(|| BookingId(ctx.next_serial()));
        let had_lapsed = self.get(id).is_some_and(Booking::has_lapsed);
        match self.bookings.get_mut(&id) {
            Some(booking) => booking.request = request,
            None => _ = self.bookings.insert(id, Booking::new(id, request)),
        }
        if !had_lapsed && self.get(id).is_some_and(Booking::has_lapsed) {
            ctx.tell(Change::BookingLapsed(key.clone()));
        }
        self.dirty.insert(id);
    }

    /// Has a booking reconciled, and planned again if it was refused.
    pub fn retry(&mut self, id: BookingId) {
        if let Some(booking) = self.change(id) {
            booking.retry = true;
        }
    }

    pub fn retry_where(&mut self, which: impl Fn(&Booking) -> bool) {
        for booking in self.bookings.values_mut().filter(|it| which(it)) {
            booking.retry = true;
            self.dirty.insert(booking.id);
        }
    }

    pub fn mark_dirty_where(&mut self, which: impl Fn(&Booking) -> bool) {
        let bookings = self.bookings.values().filter(|it| which(it));
        self.dirty.extend(bookings.map(|booking| booking.id));
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn take_dirty(&mut self) -> OrderedSet<BookingId> {
        std::mem::take(&mut self.dirty)
    }

    /// Deletes one of Muster's own requests.
    pub fn withdraw(&mut self, ctx: &mut Ctx, id: BookingId) {
        if let Some(Booking {
            withdrawn, request, ..
        }) = self.change(id)
        {
            *withdrawn = true;
            ctx.emit(Effect::DeleteRequest(
                request.key.clone(),
                request.uid.clone(),
            ));
        }
    }

    pub fn retry_at(&mut self, ctx: &mut Ctx, id: BookingId, at: Time) {
        if let Some(booking) = self.bookings.get_mut(&id) {
            ctx.move_timer(&mut booking.wake_at, Some(at), Timer::Retry(id.into()));
        }
    }

    /// The booking is reconciled afterwards.
    fn change(&mut self, id: BookingId) -> Option<&mut Booking> {
        let booking = self.bookings.get_mut(&id)?;
        self.dirty.insert(id);
        Some(booking)
    }
}
