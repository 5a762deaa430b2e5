//! The state of one request.

use super::messages;
use crate::engine::cluster_state::{ClusterState, PriorityClasses};
use crate::engine::context::{Change, Ctx, Timer};
use crate::engine::leaving_room::LeavingRoom;
use crate::model::{
    Acceptor, Amount, BookingId, Condition, Ending, HoldId, HoldKind, Name, OrderedMap, OrderedSet,
    Origin, Provisioned, Request, RequestClass, RequestReport, Resources, Set, ShapeRef, Time, Uid,
};
use crate::planner::Unmet;

/// A pod set whose template has been found.
pub struct BookedSet {
    /// The shape of its pods.
    pub shape: ShapeRef,
    /// The shape of its holds, which may be on upcoming nodes.
    pub hold_shape: ShapeRef,
    pub priority_class: Option<Name>,
    /// Of the pods that a template of Muster's own was copied from.
    pub pod_priority: Option<i32>,
    pub count: u32,
    pub held: u32,
    /// Holds that consumers are being bound to.
    pub lent: u32,
    pub consumed: u32,
}

impl BookedSet {
    /// How many holds it should have.
    pub fn remaining(&self) -> u32 {
        self.count
            .saturating_sub(self.consumed)
            .saturating_sub(self.lent)
    }

    pub fn missing(&self) -> u32 {
        self.remaining().saturating_sub(self.held)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum QueueState {
    /// It lacks no room, or cannot be planned at all.
    #[default]
    Out,
    Active,
    /// Until the providers have said what is on its way.
    Deferred,
    /// Until room or expansion options change.
    Refused,
}

pub struct Booking {
    pub id: BookingId,
    pub request: Request,
    /// Whether it is for this instance rather than for another pool's.
    pub addressed: bool,
    /// Whether it is Muster's to serve.
    pub served: bool,
    /// Whether Muster has asked for it to be deleted.
    pub withdrawn: bool,

    /// Empty until every template has been found.
    pub sets: Vec<BookedSet>,
    /// Each with its pod set.
    pub holds: OrderedMap<HoldId, usize>,
    /// The consumers that it has shrunk for.
    pub(super) counted: Set<Uid>,
    /// Whether a consumer waits for another scheduler, which the booked taint would keep out.
    pub expects_foreign_pods: bool,
    /// Those of its holds that were on usable nodes at the latest reconcile.
    pub usable: OrderedSet<HoldId>,
    pub queue_state: QueueState,
    /// Whether something has changed that could reverse a refusal.
    pub(super) retry: bool,
    /// Whether its stored room has been booked again.
    pub(super) restored: bool,
    /// Its timer.
    pub(super) wake_at: Option<Time>,

    pub status: Provisioned,
    /// The refusal that `status` puts into words, if it is one.
    pub unmet: Option<Unmet>,
    pub provisioned_at: Option<Time>,
    /// When it first had a hold, while it has one.
    pub(super) held_since: Option<Time>,
    /// What consumers that are smaller than their template have not taken of their places.
    pub(super) left_over: Resources,
    /// Since when it has waited for nodes to replace room that it had.
    pub(super) lost_at: Option<Time>,
    /// While it waits for terminating pods.
    pub leaving_room: Option<LeavingRoom>,
    /// Whether it has been provisioned, so that losing its room for good revokes it.
    pub promised: bool,
    /// Whether it has waited for nodes, rather than found all its room free.
    pub bought: bool,
    pub ended: Option<(Ending, Condition)>,
    pub(super) reported: Option<RequestReport>,
}

impl Booking {
    pub(super) fn new(id: BookingId, request: Request) -> Self {
        let stored = &request.stored;
        let status = stored
            .provisioned
            .as_ref()
            .map(|(status, _)| status.clone());
        let status = status.unwrap_or(messages::unprovisioned(Condition::default()));
        Self {
            id,
            addressed: false,
            served: false,
            withdrawn: false,

            sets: Vec::new(),
            holds: OrderedMap::default(),
            counted: Set::default(),
            expects_foreign_pods: false,
            usable: OrderedSet::default(),
            queue_state: QueueState::Out,
            retry: false,
            restored: false,
            wake_at: None,
            provisioned_at: stored
                .provisioned
                .as_ref()
                .filter(|_| status.holds)
                .map(|(_, since)| *since),
            lost_at: (stored.provisioned.as_ref().map(|(_, since)| *since))
                .filter(|_| status.condition.reason == messages::BEING_REPLACED),
            leaving_room: None,
            held_since: None,
            left_over: Resources::default(),
            promised: status.holds || status.condition.reason == messages::BEING_REPLACED,
            bought: messages::implies_purchase(&status),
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

    /// Whether it has room, or has been promised it.
    pub fn is_begun(&self) -> bool {
        self.promised || !self.holds.is_empty()
    }

    pub fn needs_volumes(&self) -> bool {
        (self.sets.iter()).any(|set| !set.shape.volume_needs().is_empty())
    }

    pub fn was_consumed(&self) -> bool {
        (self.ended.as_ref()).is_some_and(|(_, why)| why.reason == messages::CONSUMED)
    }

    /// What its pods will have, as far as it can be believed.
    pub fn priority(&self, classes: &PriorityClasses) -> i32 {
        let of = |set: &BookedSet| {
            (set.pod_priority).unwrap_or_else(|| classes.of_template(set.priority_class.as_ref()))
        };
        self.sets.iter().map(of).min().unwrap_or(0)
    }

    /// For a request that holds no more. It counts if most of some resource was never taken, unless the
    /// request has failed.
    pub(super) fn tell_if_unused(&mut self, ctx: &mut Ctx) {
        let Some(since) = self.held_since.take() else {
            return;
        };
        let (mut all, mut unused) = (Resources::default(), self.left_over.clone());
        for set in &self.sets {
            let mut each = set.shape.requests.clone();
            each.set("claims", set.shape.needs.len() as Amount);
            all.add_times(&each, set.count.into());
            unused.add_times(&each, set.held.into());
        }
        let has_failed = matches!(self.ended, Some((Ending::Failed, _)));
        let is_unused = unused
            .iter()
            .any(|(name, amount)| 2 * amount > all.get(name));
        if is_unused && !has_failed && self.request.origin == Origin::User {
            ctx.tell(Change::HoldUnused(
                self.request.key.namespace.clone(),
                HoldKind::Booking,
                since,
            ));
        }
    }

    pub fn is_waiting_for_nodes(&self) -> bool {
        self.usable.len() < self.holds.len()
    }

    pub fn awaits_cycle(&self) -> bool {
        matches!(self.queue_state, QueueState::Active | QueueState::Deferred)
    }

    /// `Provisioned=True` outlasts a booking that runs its course, and no other ending.
    pub(super) fn end(&mut self, ending: Ending, condition: Condition) {
        if ending != Ending::BookingExpired {
            self.status = messages::unprovisioned(condition.clone());
        }
        self.ended = Some((ending, condition));
    }

    pub fn sum(&self, of: impl Fn(&BookedSet) -> u32) -> u32 {
        self.sets.iter().map(of).fold(0, u32::saturating_add)
    }

    pub(super) fn add_hold(&mut self, hold: HoldId, set: usize) {
        self.holds.insert(hold, set);
        self.sets[set].held += 1;
    }

    /// Returns the pod set that it was of.
    pub(super) fn remove_hold(&mut self, hold: HoldId) -> Option<usize> {
        let set = self.holds.swap_remove(&hold)?;
        self.usable.swap_remove(&hold);
        self.sets[set].held -= 1;
        Some(set)
    }

    /// Ends all its holds.
    pub(super) fn release(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState) {
        self.queue_state = QueueState::Out;
        for hold in self.take_holds() {
            if let Some(node) = cluster.held_node_id(hold) {
                ctx.tell(Change::NodeOutdated(node));
            }
            cluster.release(hold, None);
        }
    }

    /// For a request that is over, or not Muster's.
    pub(super) fn close(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState) {
        self.release(ctx, cluster);
        ctx.move_timer(&mut self.wake_at, None, Timer::Retry(self.id.into()));
        ctx.tell(Change::BookingDequeued(self.id));
    }

    pub(super) fn take_holds(&mut self) -> impl Iterator<Item = HoldId> + use<> {
        self.usable.clear();
        self.sets.iter_mut().for_each(|set| set.held = 0);
        std::mem::take(&mut self.holds).into_keys()
    }
}
