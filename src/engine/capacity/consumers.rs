//! The pods that a booking is for. It shrinks by one place for each, so that room is counted once.

use super::Capacity;
use super::booking::{BookedSet, Booking};
use crate::engine::gang::Gang;
use crate::engine::{Engine, pods};
use crate::model::{
    GangId, HoldId, Map, Name, NodeId, ObjectKey, OrderedMap, Origin, ShapeRef, Uid,
};

#[derive(Clone, PartialEq)]
pub struct Consumer {
    pub shape: ShapeRef,
    /// `None` until it is bound.
    pub node: Option<NodeId>,
    /// Whether another scheduler places it.
    pub foreign: bool,
}

/// The pods that say they consume each request, whether or not it exists.
#[derive(Default)]
pub struct Consumers(Map<ObjectKey, OrderedMap<Uid, Consumer>>);

impl Consumers {
    pub fn of(&self, request: &ObjectKey) -> impl Iterator<Item = (&Uid, &Consumer)> + use<'_> {
        self.0.get(request).into_iter().flatten()
    }

    /// Returns whether that changed anything.
    fn set(&mut self, request: &ObjectKey, pod: &Uid, consumer: Option<Consumer>) -> bool {
        let consumers = self.0.entry(request.clone()).or_default();
        let old = match consumer.clone() {
            Some(consumer) => consumers.insert(pod.clone(), consumer),
            None => consumers.swap_remove(pod),
        };
        if consumers.is_empty() {
            self.0.remove(request);
        }
        old != consumer
    }
}

impl Capacity {
    /// The places that the members of these gangs may take.
    pub(in crate::engine) fn places_for<'a>(
        &'a self,
        gangs: impl Iterator<Item = &'a Gang> + Clone,
        namespace: &Name,
    ) -> impl Iterator<Item = HoldId> + Clone {
        let named = (gangs
            .clone()
            .flat_map(|gang| gang.members.pending_requests()))
        .filter_map(|name| {
            self.bookings
                .named(&ObjectKey::new(namespace.clone(), name.clone()))
        });
        let askers = gangs.filter_map(|gang| self.askers.get(gang.asker.as_ref()?));
        let own = askers
            .flat_map(|asker| &asker.requests)
            .filter_map(|id| self.bookings.get(*id));
        let mut bookings: Vec<_> = named.chain(own).collect();
        bookings.sort_by_key(|booking| booking.id);
        bookings.dedup_by_key(|booking| booking.id);
        bookings
            .into_iter()
            .flat_map(|booking| booking.usable.iter().copied())
    }
}

impl Engine {
    /// Records what a pod is to the request that it names. `None` if it has ended or gone.
    pub(in crate::engine) fn set_consumer(
        &mut self,
        request: &ObjectKey,
        pod: &Uid,
        consumer: Option<Consumer>,
    ) {
        if self.capacity.consumers.set(request, pod, consumer)
            && let Some(booking) = self.capacity.bookings.named(request)
        {
            self.capacity.stale_bookings.insert(booking.id);
        }
    }

    /// Records that a trial has given these places to these members. Any place that is left over made
    /// way for them, and its booking looks for another.
    pub(in crate::engine) fn lend_places(
        &mut self,
        places: Vec<(HoldId, GangId)>,
        members: &[Uid],
    ) {
        let mut members = members.iter();
        for (place, id) in places {
            let Some(booking) = self.capacity.bookings.get_mut(id) else {
                continue;
            };
            if let Some((set, member)) = booking.remove_hold(place).zip(members.next()) {
                booking.sets[set].lent += 1;
                // A review walks all places, so it waits for the end of the loan: those come in bursts.
                self.capacity.loans.insert(member.clone(), (id, set));
            } else {
                self.capacity.stale_bookings.insert(id);
            }
        }
    }

    /// A member is bound, which consumes the place that it was lent; or it is not, which returns it.
    pub(in crate::engine) fn end_loan(&mut self, member: &Uid, bound: bool) {
        let Some((id, set)) = self.capacity.loans.remove(member) else {
            return;
        };
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        booking.sets[set].lent -= 1;
        if bound {
            booking.sets[set].consumed += 1;
            booking.counted.insert(member.clone());
        }
        self.capacity.stale_bookings.insert(id);
    }

    /// Shrinks the booking for consumers that were bound without a loan, as another scheduler's are.
    pub(super) fn follow_consumers(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        for (uid, consumer) in self.capacity.consumers.of(&booking.request.key) {
            if consumer.foreign && !std::mem::replace(&mut booking.expects_foreign_pods, true) {
                self.capacity.stale_nodes.extend(
                    booking
                        .holds
                        .keys()
                        .filter_map(|hold| Some(self.cluster.hold(*hold)?.node)),
                );
            }
            let Some(node) = consumer.node.filter(|_| !booking.counted.contains(uid)) else {
                continue;
            };
            let here: Vec<_> = self
                .cluster
                .holds_on(node)
                .filter_map(|(hold, _)| Some((hold, *booking.holds.get(&hold)?)))
                .collect();
            let Some(set) = set_of(booking, consumer, &here) else {
                continue;
            };
            booking.counted.insert(uid.clone());
            booking.sets[set].consumed += 1;

            let anywhere = booking.holds.iter().rev().map(|(hold, set)| (*hold, *set));
            let place = here
                .iter()
                .copied()
                .chain(anywhere)
                .find(|(_, of)| *of == set);
            if let Some((place, _)) =
                place.filter(|_| booking.sets[set].held > booking.sets[set].remaining())
            {
                booking.remove_hold(place);
                self.cluster.release(place, None);
            }
        }
        if !std::mem::replace(&mut booking.restored, true) && booking.is_accepted() {
            self.restore_places(id);
        }
    }

    pub(super) fn retry_waiting_consumers(&mut self, request: &ObjectKey) {
        let waiting = (self.capacity.consumers.of(request)).filter(|(_, pod)| pod.node.is_none());
        let gangs = waiting.filter_map(|(uid, _)| Some(pods::member(&self.pods, uid)?.gang));
        for gang in Vec::from_iter(gangs) {
            self.retry(gang);
        }
    }

    /// Retries the gangs that could use the places which have become usable.
    pub(super) fn wake_consumers(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get(id) else {
            return;
        };
        let named = self.capacity.consumers.of(&booking.request.key);
        let named = named.filter_map(|(uid, _)| Some(pods::member(&self.pods, uid)?.gang));
        let asker = booking
            .asker
            .as_ref()
            .and_then(|key| self.capacity.askers.get(key));
        let gangs = named.chain(
            asker
                .into_iter()
                .flat_map(|asker| asker.gangs.iter().copied()),
        );
        // Pods that do not wait for each other start as their nodes come, and keep them in a stockout.
        let how_many = match booking.request.origin {
            _ if booking.status.holds => usize::MAX,
            Origin::Pods => booking.usable.len(),
            Origin::User | Origin::Gang(_) => 0,
        };
        let mut oldest_first: Vec<_> = gangs.collect();
        oldest_first.sort_unstable();
        oldest_first
            .into_iter()
            .take(how_many)
            .for_each(|gang| self.retry(gang));
    }
}

/// The pod set that a consumer most likely belongs to: pods do not say, and webhooks change them.
/// `here` are the booking's places on its node.
fn set_of(booking: &Booking, consumer: &Consumer, here: &[(HoldId, usize)]) -> Option<usize> {
    let unlikeness = |(index, set): &(usize, &BookedSet)| {
        (
            set.shape.requests != consumer.shape.requests,
            !here.iter().any(|(_, of)| of == index),
        )
    };
    booking
        .sets
        .iter()
        .enumerate()
        .filter(|(_, set)| set.remaining() > 0)
        .min_by_key(unlikeness)
        .map(|(index, _)| index)
}
