//! Reviews a request: whether it is Muster's, what it lacks, and what its status should say.

use std::time::Duration;

use super::booking::{BookedSet, Booking, Bookings, Turn};
use super::notices;
use super::places::usable_node_of;
use crate::engine::{Effect, Engine, Provisioning, Timer};
use crate::model::{
    Acceptor, BookedPlace, BookingRecord, Condition, Ending, GangId, ObjectKey, Request,
    RequestClass, RequestReport, Tally, Time,
};

/// Upstream's limit on how long a request may stay unprovisioned.
const DEFAULT_VALIDITY: Duration = Duration::from_secs(7 * 24 * 3600);

/// Each pod of a request costs a hold, whatever count a user writes.
const MAX_PODS: u64 = 200_000;

impl Engine {
    pub(in crate::engine) fn set_request(&mut self, key: &ObjectKey, request: Option<Request>) {
        let known = self
            .capacity
            .bookings
            .named(key)
            .map(|old| (old.id, old.request.uid.clone()));
        let same = known
            .as_ref()
            .filter(|(_, uid)| request.as_ref().is_some_and(|new| new.uid == *uid))
            .map(|(id, _)| *id);
        if let Some((id, uid)) = known.filter(|_| same.is_none()) {
            self.release_booking(id);
            self.set_booking_timer(id, None);
            self.effects.push(Effect::Forget(uid));
            if let Some(gone) = self.capacity.bookings.remove(id) {
                self.capacity.stale_askers.extend(gone.asker);
                self.suspect_templates(key);
            }
        }
        let Some(request) = request else { return };
        let id = same.unwrap_or_else(|| self.gangs.new_id());
        let has_lapsed = |bookings: &Bookings| bookings.get(id).is_some_and(Booking::has_lapsed);
        let had_lapsed = has_lapsed(&self.capacity.bookings);
        match self.capacity.bookings.get_mut(id) {
            Some(booking) => booking.request = request,
            None => self.capacity.bookings.insert(Booking::new(id, request)),
        }
        if !had_lapsed && has_lapsed(&self.capacity.bookings) {
            self.retry_waiting_consumers(key);
        }
        self.capacity.stale_bookings.insert(id);
    }

    pub(in crate::engine) fn set_requests_absent(&mut self, absent: bool) {
        self.capacity.requests_absent = absent;
        self.capacity.wake_all_askers();
    }

    /// Has a booking reviewed, and planned again if it was refused.
    pub(in crate::engine) fn retry_booking(&mut self, id: GangId) {
        if let Some(booking) = self.capacity.bookings.get_mut(id) {
            booking.retry = true;
            self.capacity.stale_bookings.insert(id);
        }
    }

    pub(super) fn review_bookings(&mut self) {
        for id in std::mem::take(&mut self.capacity.stale_bookings) {
            self.follow_address(id);
            let Some(booking) = self.capacity.bookings.get(id) else {
                continue;
            };
            let before = (booking.status.clone(), booking.ended.is_some());
            let served = self.serves(booking);
            let problem = self.resolve_templates(id).err();
            let Some(booking) = self.capacity.bookings.get_mut(id) else {
                continue;
            };
            booking.served = served;
            if booking.is_open() {
                self.review_open_booking(id, problem);
            }
            let Some(booking) = self.capacity.bookings.get(id) else {
                continue;
            };
            let changed = before != (booking.status.clone(), booking.ended.is_some());
            if !booking.is_open() {
                self.release_booking(id);
                self.set_booking_timer(id, None);
            }
            self.report_booking(id);
            self.wake_supplies_of(id);
            self.tell_asker(id, changed);
        }
    }

    /// Ends all its places, and takes it out of the queue.
    pub(super) fn release_booking(&mut self, id: GangId) {
        self.queue.remove(id);
        self.wake_supplies_of(id);
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        booking.turn = Turn::None;
        for place in booking.take_holds() {
            self.capacity
                .stale_nodes
                .extend(self.cluster.hold(place).map(|hold| hold.node));
            self.cluster.release(place, None);
        }
    }

    /// Has the supplies reviewed that have an order for the booking.
    fn wake_supplies_of(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get(id) else {
            return;
        };
        let ordered = self
            .capacity
            .supplies
            .iter()
            .filter(|(_, supply)| supply.has_order_for(&booking.request.uid));
        self.capacity
            .stale_supplies
            .extend(ordered.map(|(name, _)| name.clone()));
    }

    fn serves(&self, booking: &Booking) -> bool {
        let request = &booking.request;
        let is_our_class = match request.class {
            RequestClass::AtomicScaleUp => true,
            RequestClass::CheckCapacity => request
                .processor
                .as_ref()
                .is_none_or(|name| self.settings.scheduler_names.contains(name)),
            RequestClass::Other(_) => false,
        };
        // What has been promised is kept, also when the last NodeGroup goes.
        let is_duty = self.is_autoscaler()
            || (self.settings.provisioning == Provisioning::Auto && booking.is_accepted());
        is_duty
            && is_our_class
            && booking.addressed
            && request.stored.acceptor != Some(Acceptor::Other)
            && !request.deleting
            && !booking.withdrawn
    }

    fn review_open_booking(&mut self, id: GangId, problem: Option<Condition>) {
        let ended = self.ending(id, problem.as_ref());
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if let Some((ending, condition)) = ended {
            return booking.end(ending, condition);
        }
        if let Some(condition) = problem {
            booking.status = notices::unprovisioned(condition);
            return self.release_booking(id);
        }
        self.follow_consumers(id);
        let gained = self.find_usable_places(id);
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if booking.sum(BookedSet::missing) > 0 {
            return self.queue_booking(id);
        }
        self.queue.remove(id);
        (booking.turn, booking.unmet) = (Turn::None, None);

        let was_provisioned = booking.status.holds;
        if booking.is_waiting_for_nodes() {
            booking.bought = true;
            booking.provisioned_at = None;
            booking.status = notices::ordered(booking.promised);
        } else if booking.provisioned_at.is_none() {
            booking.promised = true;
            booking.provisioned_at = Some(self.now);
            booking.status = notices::provisioned(booking.bought);
            // Again, for the timer that ends it.
            self.capacity.stale_bookings.insert(id);
        }
        if booking.sets.iter().all(|set| set.consumed >= set.count) {
            booking.end(Ending::BookingExpired, notices::consumed());
        }
        if gained || (booking.status.holds && !was_provisioned) {
            self.wake_consumers(id);
        }
    }

    /// Why the request is over, if it is. Otherwise sets the timer for when it will be.
    fn ending(&mut self, id: GangId, problem: Option<&Condition>) -> Option<(Ending, Condition)> {
        let booking = self.capacity.bookings.get(id)?;
        let request = &booking.request;
        let (deadline, ending) = match booking.provisioned_at {
            Some(at) => (
                Some(at + self.settings.booking_duration),
                (Ending::BookingExpired, notices::booking_expired()),
            ),
            None if booking.promised => (None, (Ending::Failed, Condition::default())),
            None => {
                let validity = request.valid_for.unwrap_or(DEFAULT_VALIDITY);
                (
                    Some(request.created + validity),
                    (Ending::Failed, notices::expired(validity)),
                )
            }
        };
        let pods: u64 = request
            .pod_sets
            .iter()
            .map(|set| u64::from(set.count))
            .sum();
        let invalid = request.invalid.clone().or((pods > MAX_PODS)
            .then(|| format!("it asks for {pods} pods, and the limit is {MAX_PODS}").into()));
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            return Some(ending);
        }
        let failure = invalid.map(notices::invalid).or(problem
            .filter(|_| booking.promised)
            .map(notices::unbookable));
        self.set_booking_timer(id, deadline);
        failure.map(|condition| (Ending::Failed, condition))
    }

    pub(super) fn set_booking_timer(&mut self, id: GangId, at: Option<Time>) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut booking.wake_at, at) {
            self.timers.remove(&(old, Timer::Gang(id)));
        }
        self.timers.extend(at.map(|at| (at, Timer::Gang(id))));
    }

    fn report_booking(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        // What awaits its turn has nothing new to say, and what was found ended has had its last word.
        let found_ended = booking.request.stored.ended.is_some() && booking.reported.is_none();
        if !booking.served || booking.awaits_turn() || found_ended {
            return;
        }
        let mut places = Tally::default();
        for (hold, set) in &booking.holds {
            if let Some(node) = usable_node_of(&self.cluster, *hold) {
                places.add((*set, &node.name));
            }
        }
        let places = places
            .into_counts()
            .map(|((pod_set, node), count)| BookedPlace {
                pod_set,
                node: node.clone(),
                count,
            });
        let report = RequestReport {
            uid: booking.request.uid.clone(),
            generation: booking.request.generation,
            provisioned: booking.status.clone(),
            ended: booking.ended.clone(),
            booking: BookingRecord {
                consumed: booking.sets.iter().map(|set| set.consumed).collect(),
                places: places.collect(),
            },
        };
        if booking.reported.as_ref() != Some(&report) {
            self.effects
                .push(Effect::ReportRequest(Box::new(report.clone())));
            booking.reported = Some(report);
        }
    }
}
