//! Turns held places into bindings, a window at a time.

use std::collections::VecDeque;
use std::time::Duration;

use super::gang::Gang;
use super::members::{Member, State};
use super::{BindOutcome, Binding, Bound, Effect, Engine, Timer, backoff, pods};
use crate::model::{
    Cluster, GangId, HoldId, Map, Name, NodeId, Resources, Set, Shape, ShapeRef, StartRecord, Time,
    Uid, Wait,
};

/// How many bindings may await their reply. Planning stops while it is full, so that a gang that
/// arrives during a long backlog is not stuck behind decisions made long before.
const WINDOW: usize = 128;

/// How often a binding is tried that keeps failing, while its place stays held.
const MAX_TRIES: u32 = 5;

/// Giving up also releases a member's devices, so for one with claims a try that timed out gets
/// minutes to land.
const MAX_TRIES_WITH_CLAIMS: u32 = 50;

/// A gang backs off each time a member has lost this many places within [`AT_ONCE`] of getting them.
/// Were a filter and a last check ever to disagree, it would otherwise be planned without end, and
/// nothing else would be.
const MAX_PLACES_LOST: u8 = 16;
const AT_ONCE: Duration = Duration::from_secs(1);

struct Place {
    hold: HoldId,
    start: Option<StartRecord>,
    planned_at: Time,
    tries: u32,
    clearance: Clearance,
    /// Whether a try may have landed.
    in_doubt: bool,
}

/// A gang whose last start was rolled back binds nobody until dry runs have passed for enough members.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Clearance {
    Unasked,
    /// Its own dry run has passed, and it waits for the others'.
    Passed,
    Granted,
}

#[derive(Default)]
pub struct Binder {
    /// The members in the held state.
    places: Map<Uid, Place>,
    outbox: VecDeque<Uid>,
    awaiting_reply: usize,
    /// The gangs that have a member whose dry run has passed.
    rehearsing: Set<GangId>,
}

impl Binder {
    /// No Binding goes out for the member until [`send`](Self::send).
    pub fn hold(&mut self, pod: Uid, hold: HoldId, start: Option<StartRecord>, now: Time) {
        self.places.insert(
            pod,
            Place {
                hold,
                start,
                planned_at: now,
                tries: 0,
                clearance: Clearance::Unasked,
                in_doubt: false,
            },
        );
    }

    pub fn send(&mut self, pod: Uid) {
        self.outbox.push_back(pod);
    }

    /// Its gang may be half bound, so it goes first.
    pub fn resend(&mut self, pod: Uid) {
        self.outbox.push_front(pod);
    }

    pub fn hold_of(&self, pod: &Uid) -> Option<HoldId> {
        Some(self.places.get(pod)?.hold)
    }

    pub fn has(&self, pod: &Uid) -> bool {
        self.places.contains_key(pod)
    }

    /// Writes to claims share the window, since each leads to a binding.
    pub fn wants_more(&self, claim_writes: usize) -> bool {
        self.outbox.is_empty() && self.awaiting_reply + claim_writes < WINDOW
    }

    pub fn held(&self) -> impl Iterator<Item = &Uid> {
        self.places.keys()
    }
}

impl Engine {
    /// Whether nothing more is planned or sent until a binding has been answered.
    pub fn is_window_full(&self) -> bool {
        self.binder.awaiting_reply >= WINDOW
    }

    pub(super) fn send_bindings(&mut self) {
        while self.binder.awaiting_reply < WINDOW
            && let Some(uid) = self.binder.outbox.pop_front()
        {
            // A place that may be occupied already is seen through, whatever has become of its node.
            let in_doubt = (self.binder.places.get(&uid)).is_some_and(|place| place.in_doubt);
            let is_good = in_doubt || self.still_has_place(&uid);
            let Some((place, member)) = self
                .binder
                .places
                .get_mut(&uid)
                .zip(pods::member(&self.pods, &uid))
            else {
                continue;
            };
            let Some(hold) = self.cluster.hold(place.hold) else {
                continue;
            };
            match self.cluster.name_of(hold.node).filter(|_| is_good) {
                Some(node) => {
                    let gang = self.gangs.get(member.gang);
                    let mut roles = gang
                        .into_iter()
                        .flat_map(|gang| self.gangs.roles_with(gang));
                    // A dry run that has begun is seen through, since its end checks the minimum again.
                    if (place.clearance, place.tries) == (Clearance::Unasked, 0)
                        && roles.all(|role| role.run.record.rollbacks == 0)
                    {
                        place.clearance = Clearance::Granted;
                    }
                    place.tries = place.tries.saturating_add(1);
                    self.binder.awaiting_reply += 1;
                    let (pod, node) = ((&member.pod).into(), node.clone());
                    self.effects.push(Effect::Bind(Binding {
                        pod,
                        node,
                        start: place.start.clone(),
                        dry_run: place.clearance != Clearance::Granted,
                    }));
                }
                None => self.give_up_place(&uid),
            }
        }
    }

    pub(super) fn bind_done(&mut self, uid: &Uid, outcome: BindOutcome) {
        self.binder.awaiting_reply = self.binder.awaiting_reply.saturating_sub(1);
        // The watch may have told us first.
        let Some(place) = self.binder.places.get_mut(uid) else {
            return;
        };
        place.in_doubt =
            place.clearance == Clearance::Granted && matches!(outcome, BindOutcome::Unknown(_));
        let max_tries = if self.devices.has_claims(uid) {
            MAX_TRIES_WITH_CLAIMS
        } else {
            MAX_TRIES
        };
        match outcome {
            BindOutcome::Bound => {
                let Some((member, hold)) =
                    pods::member(&self.pods, uid).zip(self.cluster.hold(place.hold))
                else {
                    return;
                };
                let mut pod = member.pod.clone();
                pod.node = self.cluster.name_of(hold.node).cloned();
                pod.start = place.start.clone();
                let mut shape = hold.shape.clone();
                if hold
                    .grants
                    .iter()
                    .any(|grant| grant.extra != Resources::default())
                {
                    let mut with_devices = Shape::clone(&shape);
                    hold.grants
                        .iter()
                        .for_each(|grant| with_devices.requests += &grant.extra);
                    shape = self.shapes.intern(with_devices);
                }
                // A bound pod counts for its claims by name, which those of a plan need not have.
                if shape.volumes != member.base.volumes {
                    let volumes = member.base.volumes.clone();
                    shape = self.shapes.intern(Shape {
                        volumes,
                        ..Shape::clone(&shape)
                    });
                }
                self.put_pod(pod, shape);
            }
            BindOutcome::WouldBind => self.rehearsed(uid),
            BindOutcome::Refused(why) => self.binding_failed(uid, why),
            BindOutcome::Failed(why) if place.tries >= max_tries => self.binding_failed(uid, why),
            // While the pod may be bound, its room is never given away.
            BindOutcome::Failed(_) | BindOutcome::Unknown(_) => {
                self.timers.insert((
                    self.now + backoff(place.tries) / 4,
                    Timer::Rebind(uid.clone()),
                ));
            }
        }
    }

    /// Ends a member's hold, if it has one, because it is now bound to `node`, or will never be.
    /// `footprint` is what it takes there.
    pub(super) fn end_binding(
        &mut self,
        member: &Member,
        node: Option<&Name>,
        footprint: Option<&ShapeRef>,
    ) {
        let Some(place) = self.binder.places.remove(&member.pod.uid) else {
            return;
        };
        self.end_holding(&member.pod.uid, node.is_none());
        let planned = self
            .cluster
            .hold(place.hold)
            .and_then(|hold| self.cluster.name_of(hold.node));
        let node = node.filter(|_| node == planned);
        let node = node.cloned();
        self.end_loan(&member.pod.uid, node.is_some());
        self.cluster.release(
            place.hold,
            node.as_ref().and(footprint).map(|shape| &**shape),
        );
        if let Some(node) = node {
            let attempts = self.gangs.get(member.gang).map_or(0, |gang| gang.attempts);
            self.effects.push(Effect::Bound(Bound {
                pod: (&member.pod).into(),
                node,
                attempts: attempts
                    .saturating_sub(member.history.attempts_before)
                    .max(1),
                waited: self.now.since(member.history.waiting_since),
                binding_took: self.now.since(place.planned_at),
            }));
        }
    }

    fn rehearsed(&mut self, uid: &Uid) {
        if let Some(place) = self.binder.places.get_mut(uid)
            && let Some(member) = pods::member(&self.pods, uid)
            && place.clearance == Clearance::Unasked
        {
            (place.clearance, place.tries) = (Clearance::Passed, 0);
            self.binder.rehearsing.insert(member.gang);
            self.stale.insert(member.gang);
        }
    }

    /// Once the dry runs of a gang and its other roles are all answered, binds those that passed if
    /// they are enough.
    pub(super) fn follow_rehearsal(&mut self, id: GangId) {
        let rehearsing = self.binder.rehearsing.contains(&id);
        let Some(gang) = self.gangs.get(id).filter(|_| rehearsing) else {
            return;
        };
        let roles = self.gangs.roles_with(gang);
        let at = |role: &Gang, clearance| {
            let place = |uid: &Uid| self.binder.places.get(uid);
            let is_at = |uid: &&Uid| place(uid).is_some_and(|place| place.clearance == clearance);
            Vec::from_iter(role.members.all().filter(is_at).cloned())
        };
        if roles
            .clone()
            .any(|role| !at(role, Clearance::Unasked).is_empty())
        {
            return;
        }
        // A role that runs already waits for no other.
        let is_ready = |role: &Gang| {
            role.missing() == 0 && (role.run.is_whole() || self.roles_missing(gang) == 0)
        };
        let passed = Vec::from_iter(
            roles.map(|role| (role.id, is_ready(role), at(role, Clearance::Passed))),
        );
        let refusal = self.refusal_in_cast(gang);
        let mut all = passed.iter().flat_map(|(.., members)| members);
        let has_places = all.all(|uid| self.still_has_place(uid));
        for (id, is_ready, members) in passed {
            let starts = has_places && is_ready;
            self.binder.rehearsing.remove(&id);
            if let Some(why) = refusal.clone().filter(|_| !starts && !members.is_empty()) {
                self.back_off_gang(id, why);
            }
            for uid in members {
                match self.binder.places.get_mut(&uid).filter(|_| starts) {
                    Some(place) => {
                        place.clearance = Clearance::Granted;
                        self.binder.send(uid);
                    }
                    None => self.give_up_place(&uid),
                }
            }
        }
    }

    fn binding_failed(&mut self, uid: &Uid, why: Name) {
        let Some(member) = pods::member_mut(&mut self.pods, uid) else {
            return;
        };
        member.history.refusals = member.history.refusals.saturating_add(1);
        member.history.refused_at = self.now;
        let gang = member.gang;
        self.back_off_gang(gang, why);
        self.give_up_place(uid);
    }

    /// The first failure of a round stands for all, which keeps the status still.
    pub(super) fn back_off_gang(&mut self, id: GangId, why: Name) {
        if let Some(gang) = self
            .gangs
            .get_mut(id)
            .filter(|gang| gang.backoff_until <= self.now)
        {
            gang.failures = gang.failures.saturating_add(1);
            gang.backoff_until = self.now + backoff(gang.failures);
            if !matches!(gang.wait, Some(Wait::BindingFailed(_)))
                || gang.members.count(State::Held) == 1
            {
                gang.set_wait(Some(Wait::BindingFailed(why)));
            }
        }
    }

    /// The node that a held member is to be bound to.
    pub(super) fn planned_node(&self, uid: &Uid) -> Option<Name> {
        self.cluster
            .name_of(self.cluster.hold(self.binder.places.get(uid)?.hold)?.node)
            .cloned()
    }

    /// The node of a member that is bound or held.
    pub(super) fn node_of_member(&self, uid: &Uid) -> Option<NodeId> {
        let member = pods::member(&self.pods, uid)?;
        match member.state {
            State::Bound => Some(self.cluster.find(member.pod.node.as_ref()?)?.0),
            _ => Some(self.cluster.hold(self.binder.places.get(uid)?.hold)?.node),
        }
    }

    pub(super) fn still_has_place(&mut self, uid: &Uid) -> bool {
        let Some(id) = self.binder.hold_of(uid) else {
            return false;
        };
        let framework = self.planner.framework();
        let is_allowed = |cluster: &Cluster| {
            (cluster.hold(id))
                .is_some_and(|hold| framework.pre_bind(&hold.shape, cluster.node(hold.node)))
        };
        // It may have overridden a hold that only waits for room, and would do so again without end.
        is_allowed(&self.cluster) || {
            let mut trial = self.cluster.trial();
            self.stakes.holds().for_each(|hold| trial.release(hold));
            is_allowed(&trial)
        }
    }

    pub(super) fn give_up_place(&mut self, uid: &Uid) {
        if let Some(place) = self.binder.places.remove(uid) {
            self.cluster.release(place.hold, None);
            self.end_loan(uid, false);
            self.end_holding(uid, false);
            if let Some(member) = pods::member_mut(&mut self.pods, uid)
                && self.now.since(place.planned_at) < AT_ONCE
            {
                member.history.places_lost = member.history.places_lost.wrapping_add(1);
                let gang = member.gang;
                if member.history.places_lost.is_multiple_of(MAX_PLACES_LOST) {
                    self.back_off_gang(gang, "each place is lost as soon as it is found".into());
                }
            }
            self.refile(uid);
        }
    }
}
