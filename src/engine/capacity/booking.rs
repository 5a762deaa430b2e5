//! The state of one request.

use super::{AskerKey, notices};
use crate::model::{
    Acceptor, Condition, Ending, GangId, HoldId, Map, Name, ObjectKey, OrderedMap, OrderedSet,
    Provisioned, Request, RequestClass, RequestReport, Set, ShapeRef, Time, Uid,
};
use crate::planner::Unmet;

/// A pod set whose template has been found.
pub struct BookedSet {
    /// The shape of its pods.
    pub shape: ShapeRef,
    /// The shape of its places, which may be on nodes still to come.
    pub place: ShapeRef,
    pub priority_class: Option<Name>,
    /// Of the pods that a template of Muster's own was copied from.
    pub pod_priority: Option<i32>,
    pub count: u32,
    pub held: u32,
    /// Places that consumers are being bound to.
    pub lent: u32,
    pub consumed: u32,
}

impl BookedSet {
    /// How many places it should hold.
    pub fn remaining(&self) -> u32 {
        self.count
            .saturating_sub(self.consumed)
            .saturating_sub(self.lent)
    }

    pub fn missing(&self) -> u32 {
        self.remaining().saturating_sub(self.held)
    }
}

#[derive(Debug, Default, PartialEq)]
pub enum Turn {
    /// It lacks no place, or cannot be planned at all.
    #[default]
    None,
    Queued,
    /// Until the providers have said what is on its way.
    Deferred,
    /// Until room or offers change.
    Refused,
}

pub struct Booking {
    /// Its place in the queue, and the holder of its places.
    pub id: GangId,
    pub request: Request,
    /// Whether it is for this instance rather than for another pool's.
    pub addressed: bool,
    /// Whether it is Muster's to serve.
    pub served: bool,
    /// Whether Muster has asked for it to be deleted.
    pub withdrawn: bool,
    pub asker: Option<AskerKey>,

    /// Empty until every template has been found.
    pub sets: Vec<BookedSet>,
    /// Each with its pod set.
    pub holds: OrderedMap<HoldId, usize>,
    /// The consumers that it has shrunk for.
    pub counted: Set<Uid>,
    /// Whether a consumer waits for another scheduler, which the booked taint would keep out.
    pub expects_foreign_pods: bool,
    /// Those of its holds that were on usable nodes at the latest review.
    pub usable: OrderedSet<HoldId>,
    pub turn: Turn,
    /// Whether something has changed that could reverse a refusal.
    pub retry: bool,
    /// Whether its stored places have been booked again.
    pub restored: bool,
    /// Its timer.
    pub wake_at: Option<Time>,

    pub status: Provisioned,
    /// The refusal that `status` puts into words, if it is one.
    pub unmet: Option<Unmet>,
    pub provisioned_at: Option<Time>,
    /// Whether it has been provisioned, so that losing its places for good revokes it.
    pub promised: bool,
    /// Whether it has waited for nodes, rather than found all its room free.
    pub bought: bool,
    pub ended: Option<(Ending, Condition)>,
    pub reported: Option<RequestReport>,
}

impl Booking {
    pub fn new(id: GangId, request: Request) -> Self {
        let stored = &request.stored;
        let status = stored
            .provisioned
            .as_ref()
            .map(|(status, _)| status.clone());
        let status = status.unwrap_or(notices::unprovisioned(Condition::default()));
        Self {
            id,
            addressed: false,
            served: false,
            withdrawn: false,
            asker: None,
            sets: Vec::new(),
            holds: OrderedMap::default(),
            counted: Set::default(),
            expects_foreign_pods: false,
            usable: OrderedSet::default(),
            turn: Turn::None,
            retry: false,
            restored: false,
            wake_at: None,
            provisioned_at: stored
                .provisioned
                .as_ref()
                .filter(|_| status.holds)
                .map(|(_, since)| *since),
            promised: status.holds || status.condition.reason == notices::BEING_REPLACED,
            bought: notices::implies_purchase(&status),
            ended: stored.ended.clone(),
            reported: None,
            unmet: None,
            status,
            request,
        }
    }

    pub fn is_open(&self) -> bool {
        self.served && self.ended.is_none()
    }

    /// Whether the API server shows Muster's acceptance.
    pub fn is_accepted(&self) -> bool {
        self.request.stored.acceptor == Some(Acceptor::Muster)
    }

    pub fn may_buy(&self) -> bool {
        self.request.class == RequestClass::AtomicScaleUp
    }

    /// How it has ended, by Muster's account or by that of whoever serves it.
    pub fn ending(&self) -> Option<&(Ending, Condition)> {
        if self.served {
            self.ended.as_ref()
        } else {
            self.request.stored.ended.as_ref()
        }
    }

    /// Whether the API server shows that a request which could buy was used up, or ran out.
    pub fn has_lapsed(&self) -> bool {
        self.may_buy() && matches!(self.request.stored.ended, Some((Ending::BookingExpired, _)))
    }

    pub fn is_waiting_for_nodes(&self) -> bool {
        self.usable.len() < self.holds.len()
    }

    pub fn awaits_turn(&self) -> bool {
        matches!(self.turn, Turn::Queued | Turn::Deferred)
    }

    /// `Provisioned=True` outlasts a booking that runs its course, and no other ending.
    pub fn end(&mut self, ending: Ending, condition: Condition) {
        if ending != Ending::BookingExpired {
            self.status = notices::unprovisioned(condition.clone());
        }
        self.ended = Some((ending, condition));
    }

    pub fn sum(&self, of: impl Fn(&BookedSet) -> u32) -> u32 {
        self.sets.iter().map(of).fold(0, u32::saturating_add)
    }

    pub fn add_hold(&mut self, hold: HoldId, set: usize) {
        self.holds.insert(hold, set);
        self.sets[set].held += 1;
    }

    /// Returns the pod set that the place was of.
    pub fn remove_hold(&mut self, hold: HoldId) -> Option<usize> {
        let set = self.holds.swap_remove(&hold)?;
        self.usable.swap_remove(&hold);
        self.sets[set].held -= 1;
        Some(set)
    }

    pub fn take_holds(&mut self) -> impl Iterator<Item = HoldId> + use<> {
        self.usable.clear();
        self.sets.iter_mut().for_each(|set| set.held = 0);
        std::mem::take(&mut self.holds).into_keys()
    }
}

#[derive(Default)]
pub struct Bookings {
    by_id: OrderedMap<GangId, Booking>,
    by_key: Map<ObjectKey, GangId>,
}

impl Bookings {
    pub fn get(&self, id: GangId) -> Option<&Booking> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: GangId) -> Option<&mut Booking> {
        self.by_id.get_mut(&id)
    }

    pub fn named(&self, key: &ObjectKey) -> Option<&Booking> {
        self.get(*self.by_key.get(key)?)
    }

    pub fn find(&self, key: &ObjectKey, uid: &Uid) -> Option<&Booking> {
        self.named(key)
            .filter(|booking| booking.request.uid == *uid)
    }

    pub fn insert(&mut self, booking: Booking) {
        self.by_key.insert(booking.request.key.clone(), booking.id);
        self.by_id.insert(booking.id, booking);
    }

    pub fn remove(&mut self, id: GangId) -> Option<Booking> {
        let booking = self.by_id.swap_remove(&id)?;
        self.by_key.remove(&booking.request.key);
        Some(booking)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Booking> {
        self.by_id.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Booking> {
        self.by_id.values_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}
