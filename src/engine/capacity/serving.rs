//! A request's turn: book its places, and plan the orders that they need.

use std::time::Duration;

use super::booking::{BookedSet, Booking, Turn};
use super::notices;
use super::supply::{Order, Owner, Progress, Slot, Supply};
use crate::engine::queue::{Position, Urgency};
use crate::engine::{Engine, Timer};
use crate::model::{Ending, GangId, HoldId, Holder, Occupant, OrderedMap, Origin};
use crate::planner::{Ask, Demand, Purchase, QueuedGang, Unmet};

/// How often a request that its namespace's limit holds back looks again.
const ALLOWANCE_PAUSE: Duration = Duration::from_secs(10);

/// For how long after its creation a request waits for terminating pods rather than buy their room.
const PATIENCE_WITH_TERMINATING: Duration = Duration::from_secs(120);

/// How often it looks again: nothing wakes it when others take that room, or the pods become overdue.
const TERMINATING_PAUSE: Duration = Duration::from_secs(5);

impl Engine {
    /// Gives a booking that lacks places its turn, unless it has had it and nothing has changed.
    pub(super) fn queue_booking(&mut self, id: GangId) {
        let Some(position) = self
            .capacity
            .bookings
            .get(id)
            .map(|booking| self.position_of(booking))
        else {
            return;
        };
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if std::mem::take(&mut booking.retry) || booking.turn == Turn::None {
            booking.turn = Turn::Queued;
            self.queue.activate(position);
        }
    }

    /// A change of groups or limits retries at once, unless it only leaves less to buy.
    pub(super) fn offers_changed(&mut self, may_help: bool) {
        let is_waiting = |booking: &&Booking| {
            booking.turn == Turn::Deferred || (may_help && booking.turn == Turn::Refused)
        };
        let waiting = self.capacity.bookings.iter().filter(is_waiting);
        for id in waiting.map(|booking| booking.id).collect::<Vec<_>>() {
            self.retry_booking(id);
        }
        if may_help {
            self.capacity.wake_all_askers();
        }
    }

    pub(in crate::engine) fn serve_booking(&mut self, id: GangId) {
        if self.wait_for_terminating(id) {
            return;
        }
        let Some(booking) = self.capacity.bookings.get(id) else {
            return;
        };
        let position = self.position_of(booking);
        let wanted = booking
            .sets
            .iter()
            .map(|set| (&*set.shape, set.remaining()));
        if position.urgency == Urgency::Ordinary
            && let Some(mut allowance) = self.allowance(&booking.request.key.namespace)
            && let Some(limit) = allowance.spend(wanted)
        {
            return self.wait_for_allowance(id, limit);
        }
        let is_unresumed =
            |supply: &Supply| !supply.resumed && supply.has_order_for(&booking.request.uid);
        let must_wait = self.capacity.supplies.values().any(is_unresumed)
            || (booking.may_buy() && self.capacity.uncertain);
        let options = if booking.may_buy() && !must_wait {
            self.capacity.options.as_slice()
        } else {
            &[]
        };
        self.capacity.stale_bookings.insert(id);
        let yielding =
            self.stakes
                .yielding_to(position.urgency, self.priority_of_booking(booking), false);

        // The places that it has stay if they can, since consumers may be on their way to them.
        let mut trial = self.cluster.trial();
        yielding
            .into_iter()
            .for_each(|hold| trial.suppose(Occupant::Hold(hold), false));
        let missing = ask_for(booking, BookedSet::missing);
        let mut outcome = self.planner.provision(&mut trial, &missing, options);
        if outcome.is_err() && must_wait {
            // Its nodes may have come while Muster was down, and strangers do not wait for providers.
            if position.urgency == Urgency::Booked {
                self.planner.fill(&mut trial, &missing);
            }
            let holds = trial.keep(&Holder::Booking(id));
            self.file_places(id, holds);
            return self.park_booking(id, position, Turn::Deferred);
        }
        let afresh = outcome.is_err() && !booking.holds.is_empty();
        if afresh {
            booking.holds.keys().for_each(|hold| trial.release(*hold));
            let all = ask_for(booking, BookedSet::remaining);
            outcome = self.planner.provision(&mut trial, &all, options);
        }
        let purchases = match outcome {
            Ok(purchases) => purchases,
            Err(unmet) => {
                drop(trial);
                return self.refuse_booking(id, position, unmet);
            }
        };
        let holds = trial.keep(&Holder::Booking(id));
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if afresh {
            drop(booking.take_holds());
        }
        // Gains since it began to lack places have woken no consumer yet.
        booking.usable.clear();
        booking.turn = Turn::None;
        let owner = Owner::Request(booking.request.key.clone(), booking.request.uid.clone());
        self.file_places(id, holds);
        self.plan_orders(&owner, &purchases);
    }

    /// Parks a new request that needs fewer nodes once terminating pods have gone, and says so.
    /// Kueue asks for a preemptor's room as soon as its victims are told to stop.
    fn wait_for_terminating(&mut self, id: GangId) -> bool {
        let may_wait = |it: &&Booking| it.may_buy() && it.request.origin == Origin::User;
        let Some(booking) = self.capacity.bookings.get(id).filter(may_wait) else {
            return false;
        };
        let position = self.position_of(booking);
        let until = booking.request.created + PATIENCE_WITH_TERMINATING;
        if position.urgency != Urgency::Ordinary || until <= self.now {
            return false;
        }
        let leaving = self.stakes.leaving(self.now);
        if leaving.is_empty() {
            return false;
        }
        let missing = ask_for(booking, BookedSet::missing);
        let mut nodes_without = |gone: Vec<Occupant>| {
            let mut trial = self.cluster.trial();
            gone.into_iter().for_each(|pod| trial.suppose(pod, false));
            let plan = (self.planner).provision(&mut trial, &missing, &self.capacity.options);
            plan.map_or(usize::MAX, |purchases| purchases.len())
        };
        if nodes_without(leaving) >= nodes_without(Vec::new()) {
            return false;
        }
        if let Some(booking) = self.capacity.bookings.get_mut(id) {
            (booking.status, booking.unmet) = (notices::being_freed(), None);
        }
        self.capacity.stale_bookings.insert(id);
        let next = (self.now + TERMINATING_PAUSE).whole_seconds();
        self.timers.insert((until.min(next), Timer::Gang(id)));
        self.park_booking(id, position, Turn::Refused);
        true
    }

    /// Gives each new hold to a pod set that lacks one of its shape.
    fn file_places(&mut self, id: GangId, holds: Vec<HoldId>) {
        if !self.stakes.is_empty() {
            self.displace_stakes(&holds, |_| true);
        }
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        for hold in holds {
            let shape = self.cluster.hold(hold).map(|hold| &hold.shape);
            let lacks_it = |set: &BookedSet| Some(&set.place) == shape && set.missing() > 0;
            if let Some(set) = booking.sets.iter().position(lacks_it) {
                booking.add_hold(hold, set);
            }
        }
    }

    fn plan_orders(&mut self, owner: &Owner, purchases: &[Purchase]) {
        let mut slots: OrderedMap<usize, Vec<Slot>> = OrderedMap::default();
        for Purchase { option, node } in purchases {
            slots.entry(*option).or_default().push(Slot::open(*node));
        }
        for (option, slots) in slots {
            let group = &self.capacity.options[option].group;
            if let Some(supply) = self.capacity.supplies.get_mut(group) {
                supply.orders.push(Order {
                    owner: owner.clone(),
                    placed_at: self.now,
                    progress: Progress::Planned,
                    slots,
                });
                self.capacity.stale_supplies.insert(group.clone());
            }
        }
    }

    fn refuse_booking(&mut self, id: GangId, position: Position, unmet: Unmet) {
        self.release_booking(id);
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        let may_buy = booking.may_buy();
        let condition = notices::not_found(&unmet, may_buy);
        if booking.promised {
            // Kueue retries on `Failed`, and deactivates the job for good on `CapacityRevoked`.
            return booking.end(Ending::Failed, notices::revoked(&condition));
        }
        if booking.request.no_retry && !may_buy {
            return booking.end(Ending::Failed, condition);
        }
        // As for a gang, figures alone are not worth a write.
        if booking
            .unmet
            .as_ref()
            .is_none_or(|old| !old.has_same_cause(&unmet))
        {
            (booking.status, booking.unmet) = (notices::unprovisioned(condition), Some(unmet));
        }
        booking.bought = false;
        // Its orders are about to be given back, and earn it no precedence.
        let position = Position {
            urgency: Urgency::Ordinary,
            ..position
        };
        self.park_booking(id, position, Turn::Refused);
    }

    fn wait_for_allowance(&mut self, id: GangId, limit: &str) {
        if let Some(booking) = self.capacity.bookings.get_mut(id) {
            booking.status = notices::unprovisioned(notices::over_limit(limit));
            (booking.turn, booking.unmet) = (Turn::Refused, None);
            self.capacity.stale_bookings.insert(id);
            let next = (self.now + ALLOWANCE_PAUSE).whole_seconds();
            self.timers.insert((next, Timer::Gang(id)));
        }
    }

    fn park_booking(&mut self, id: GangId, position: Position, turn: Turn) {
        if let Some(booking) = self.capacity.bookings.get_mut(id) {
            booking.turn = turn;
            let shapes = booking.sets.iter().map(|set| set.place.clone());
            let (shapes, needed) = (shapes.collect(), booking.sum(BookedSet::remaining));
            self.park(position, shapes, needed <= 1);
        }
    }

    fn priority_of_booking(&self, booking: &Booking) -> i32 {
        let of = |set: &BookedSet| {
            self.objects
                .priority_of_template(set.priority_class.as_ref())
        };
        booking.sets.iter().map(of).min().unwrap_or(0)
    }

    /// By priority, then age. What has been promised or ordered is restored before any new work.
    fn position_of(&self, booking: &Booking) -> Position {
        let request = &booking.request;
        let is_ordered = self
            .capacity
            .supplies
            .values()
            .any(|supply| supply.has_order_for(&request.uid));
        let is_begun = booking.promised || is_ordered || !booking.holds.is_empty();
        let queued = QueuedGang {
            priority: self.priority_of_booking(booking),
            replacing: false,
            since: request.created,
        };
        Position {
            urgency: if is_begun {
                Urgency::Booked
            } else {
                Urgency::Ordinary
            },
            key: self.planner.framework().queue_key(&queued),
            gang: booking.id,
        }
    }
}

fn ask_for(booking: &Booking, count: fn(&BookedSet) -> u32) -> Ask {
    let mut counts = OrderedMap::default();
    for set in booking.sets.iter().filter(|set| count(set) > 0) {
        *counts.entry(set.place.clone()).or_insert(0) += count(set);
    }
    Ask {
        demands: counts
            .into_iter()
            .map(|(shape, count)| Demand { shape, count })
            .collect(),
        needed: booking.sum(count),
    }
}
