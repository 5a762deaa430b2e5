//! A request's turn: book its places, and plan the orders that they need.

use super::booking::{BookedSet, Booking, Turn};
use super::notices;
use super::supply::{Order, Owner, Progress, Slot};
use crate::engine::Engine;
use crate::engine::queue::{Position, Urgency};
use crate::model::{Ending, GangId, Holder, OrderedMap, Provisioned, RequestClass};
use crate::planner::{Ask, Demand, Purchase, QueuedGang, Unmet};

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

    /// A change of groups or limits retries at once.
    pub(super) fn offers_changed(&mut self) {
        let waiting = self
            .capacity
            .bookings
            .iter()
            .filter(|booking| matches!(booking.turn, Turn::Deferred | Turn::Refused));
        waiting
            .map(|booking| booking.id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.retry_booking(id));
        self.capacity
            .stale_askers
            .extend(self.capacity.askers.keys().cloned());
    }

    pub(in crate::engine) fn serve_booking(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get(id) else {
            return;
        };
        let (position, uid) = (self.position_of(booking), &booking.request.uid);
        let may_buy = booking.request.class == RequestClass::AtomicScaleUp;
        let unresumed = self
            .capacity
            .supplies
            .values()
            .any(|supply| !supply.resumed && supply.has_order_for(uid));
        let must_wait = unresumed || (may_buy && self.capacity.uncertain);
        let offers = if may_buy && !must_wait {
            self.capacity.offers.as_slice()
        } else {
            &[]
        };
        self.capacity.stale_bookings.insert(id);

        // The places that it has stay if they can, since consumers may be on their way to them.
        let mut trial = self.cluster.trial();
        let mut outcome =
            self.planner
                .provision(&mut trial, &ask_for(booking, BookedSet::missing), offers);
        let afresh = outcome.is_err() && !booking.holds.is_empty() && !must_wait;
        if afresh {
            booking.holds.keys().for_each(|hold| trial.release(*hold));
            outcome =
                self.planner
                    .provision(&mut trial, &ask_for(booking, BookedSet::remaining), offers);
        }
        let purchases = match outcome {
            Ok(purchases) => purchases,
            Err(unmet) => {
                drop(trial);
                return self.refuse_booking(id, position, (!must_wait).then_some(unmet));
            }
        };
        let holds = trial.keep(&Holder::Booking(id));
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        if afresh {
            booking.holds.clear();
            booking.sets.iter_mut().for_each(|set| set.held = 0);
        }
        for hold in holds {
            let shape = self.cluster.hold(hold).map(|hold| &hold.shape);
            if let Some(set) = booking
                .sets
                .iter()
                .position(|set| Some(&set.place) == shape && set.missing() > 0)
            {
                booking.add_hold(hold, set);
            }
        }
        (booking.turn, booking.usable) = (Turn::None, 0);
        let owner = Owner::Request(booking.request.key.clone(), booking.request.uid.clone());
        self.plan_orders(&owner, &purchases);
    }

    fn plan_orders(&mut self, owner: &Owner, purchases: &[Purchase]) {
        let mut slots: OrderedMap<usize, Vec<Slot>> = OrderedMap::default();
        for Purchase { offer, node } in purchases {
            slots.entry(*offer).or_default().push(Slot {
                node: None,
                stand_in: Some(*node),
            });
        }
        for (offer, slots) in slots {
            let group = &self.capacity.offers[offer].group;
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

    /// Without `unmet`, the answer is only "not yet", and the booking keeps what it has.
    fn refuse_booking(&mut self, id: GangId, position: Position, unmet: Option<Unmet>) {
        if unmet.is_some() {
            self.release_booking(id);
        }
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        let Some(unmet) = unmet else {
            booking.turn = Turn::Deferred;
            return;
        };
        let may_buy = booking.request.class == RequestClass::AtomicScaleUp;
        let notice = notices::not_found(&unmet, may_buy);
        if booking.promised {
            return booking.end(Ending::CapacityRevoked, notices::revoked(&notice));
        }
        if booking.request.no_retry && !may_buy {
            return booking.end(Ending::Failed, notice);
        }
        // As for a gang, figures alone are not worth a write.
        if booking
            .unmet
            .as_ref()
            .is_none_or(|old| !old.has_same_cause(&unmet))
        {
            (booking.status, booking.unmet) = (
                Provisioned {
                    holds: false,
                    notice,
                },
                Some(unmet),
            );
        }
        (booking.turn, booking.bought) = (Turn::Refused, false);
        self.queue.park(
            position,
            booking.sets.iter().map(|set| set.place.clone()).collect(),
        );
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
        let priority = booking
            .sets
            .iter()
            .map(|set| {
                self.objects
                    .priority_of_template(set.priority_class.as_ref())
            })
            .min();
        let queued = QueuedGang {
            priority: priority.unwrap_or(0),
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
