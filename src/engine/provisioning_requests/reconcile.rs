//! Reconciles a request: whether it is Muster's, what it lacks, and what its status should say.

use std::time::Duration;

use super::RequestScope;
use super::{BookedSet, Booking, ProvisioningRequests, QueueState, messages, templates};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::{Change, Ctx, Timer};
use crate::engine::effect::Effect;
use crate::engine::leaving_room::LeavingRoom;
use crate::engine::settings::Provisioning;
use crate::model::{
    Acceptor, BookedPlace, BookingId, BookingRecord, Condition, Ending, Lifecycle, ObjectKey,
    Origin, RequestClass, RequestReport, Tally,
};
use crate::planner::Unmet;

/// Upstream's limit on how long a request may stay unprovisioned.
const DEFAULT_VALIDITY: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each pod of a request costs a hold, whatever count a user writes.
const MAX_PODS: u64 = 200_000;

/// Why a booking's scheduling cycle has found it no room.
pub enum Refusal {
    /// Terminating pods are about to free room for it.
    BeingFreed(LeavingRoom),
    /// Its namespace may hold no more, for this reason.
    OverLimit(Condition),
    Unmet(Box<Unmet>),
}

impl ProvisioningRequests {
    pub fn reconcile(&mut self, scope: &mut RequestScope<'_>, id: BookingId) {
        let Some(booking) = self.bookings.get_mut(&id) else {
            return;
        };
        let request = &booking.request;
        // By its `processorInstance`, else by the scheduler of its first template. While that is
        // missing, it stays whose it was. The objects alone decide, so instances agree without talking.
        let template = request.pod_sets.first().and_then(|set| {
            (self.templates).get(&ObjectKey::new(
                request.key.namespace.clone(),
                set.template.clone(),
            ))
        });
        let addressed = match (request.processor.as_ref()).or(template.map(|it| &it.scheduler)) {
            Some(name) => scope.ctx.settings.answers_to(name),
            None => booking.addressed || scope.ctx.settings.node_selector.is_none(),
        };
        // A request that becomes another instance's gets no more writes from this one.
        if std::mem::replace(&mut booking.addressed, addressed) != addressed
            && booking.reported.take().is_some()
        {
            scope.ctx.emit(Effect::Forget(request.uid.clone()));
        }
        let before = (booking.status.clone(), booking.ended.is_some());
        booking.served = booking.is_to_serve(scope);
        let problem = templates::resolve(scope, &self.templates, booking).err();
        let (ctx, cluster) = (&mut *scope.ctx, &mut *scope.cluster);
        let patience = scope.replace_within;
        if booking.is_open() {
            if let Some((ending, condition)) = booking.due_ending(ctx, problem.as_ref(), patience) {
                booking.end(ending, condition);
            } else if let Some(condition) = problem {
                booking.status = messages::unprovisioned(condition);
                booking.release(ctx, cluster);
                ctx.tell(Change::BookingDequeued(id));
            } else {
                let consumers = self
                    .consumers
                    .get(&booking.request.key)
                    .into_iter()
                    .flatten();
                (consumers.clone()).for_each(|pod| booking.follow_consumer(ctx, cluster, pod));
                if !std::mem::replace(&mut booking.restored, true) && booking.is_accepted() {
                    let mut occupied = Tally::default();
                    (consumers.filter_map(|(_, pod)| pod.node)).for_each(|it| _ = occupied.add(it));
                    booking.restore_holds(cluster, &occupied);
                }
                let provisioned_at = booking.provisioned_at;
                booking.follow_holds(ctx, cluster);
                // Again, for the timer that ends it.
                (self.dirty).extend((booking.provisioned_at != provisioned_at).then_some(id));
            }
        }
        if !booking.is_open() {
            booking.tell_if_unused(ctx);
            booking.close(ctx, cluster);
        }
        booking.report(ctx, cluster);
        let changed = before != (booking.status.clone(), booking.ended.is_some());
        ctx.tell(Change::BookingReconciled(id, changed));
    }

    /// For a cycle that has yielded, so that the pods that it waits for do not gather for ever.
    pub fn keep_leaving_room(&mut self, id: BookingId, room: LeavingRoom) {
        if let Some(booking) = self.bookings.get_mut(&id) {
            booking.leaving_room = Some(room);
        }
    }

    /// Records why a booking has found no room. It may end the request.
    pub fn refuse(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        id: BookingId,
        why: Refusal,
    ) {
        let Some(booking) = self.change(id) else {
            return;
        };
        booking.leaving_room = None;
        let (condition, unmet) = match why {
            Refusal::BeingFreed(room) => {
                booking.leaving_room = Some(room);
                (messages::being_freed(), None)
            }
            Refusal::OverLimit(why) => (why, None),
            Refusal::Unmet(unmet) => {
                booking.release(ctx, cluster);
                let condition = messages::not_found(&unmet, booking.may_buy());
                if booking.promised {
                    // Kueue retries on `Failed`, and deactivates the job for good on `CapacityRevoked`.
                    return booking.end(Ending::Failed, messages::revoked(&condition));
                }
                if booking.request.no_retry && !booking.may_buy() {
                    return booking.end(Ending::Failed, condition);
                }
                booking.bought = false;
                (condition, Some(*unmet))
            }
        };
        // As for a gang, figures alone are not worth a write.
        if !(booking.unmet.as_ref().zip(unmet.as_ref()))
            .is_some_and(|(old, new)| old.has_same_cause(new))
        {
            (booking.status, booking.unmet) = (messages::unprovisioned(condition), unmet);
        }
        booking.queue_state = QueueState::Refused;
    }
}

impl Booking {
    fn is_to_serve(&self, scope: &RequestScope<'_>) -> bool {
        let (request, settings) = (&self.request, &scope.ctx.settings);
        let is_our_class = match request.class {
            RequestClass::AtomicScaleUp => true,
            RequestClass::CheckCapacity => {
                (request.processor.as_ref()).is_none_or(|it| settings.is_ours(it))
            }
            RequestClass::Other(_) => false,
        };
        // What has been promised is kept, also when the last NodeGroup goes.
        let is_promised = settings.provisioning == Provisioning::Auto && self.is_accepted();
        (scope.is_autoscaler || is_promised)
            && is_our_class
            && self.addressed
            && request.stored.acceptor != Some(Acceptor::Other)
            && !(request.deleting || self.withdrawn)
    }

    /// Why the request is over, if it is. Otherwise sets the timer for when it will be.
    fn due_ending(
        &mut self,
        ctx: &mut Ctx,
        problem: Option<&Condition>,
        replace_within: Duration,
    ) -> Option<(Ending, Condition)> {
        let request = &self.request;
        let validity = request.valid_for.unwrap_or(DEFAULT_VALIDITY);
        let (deadline, ending, why) = match (self.provisioned_at, self.lost_at) {
            (Some(at), _) => (
                at + ctx.settings.booking_duration,
                Ending::BookingExpired,
                messages::booking_expired(),
            ),
            (None, Some(at)) => (
                at + replace_within,
                Ending::Failed,
                messages::not_replaced(replace_within),
            ),
            (None, None) => (
                request.created + validity,
                Ending::Failed,
                messages::expired(validity),
            ),
        };
        if deadline <= ctx.now {
            return Some((ending, why));
        }
        ctx.move_timer(
            &mut self.wake_at,
            Some(deadline),
            Timer::Retry(self.id.into()),
        );
        let pods: u64 = request.pod_sets.iter().map(|it| u64::from(it.count)).sum();
        let too_many = || format!("it asks for {pods} pods, and the limit is {MAX_PODS}").into();
        let invalid = request.invalid.clone().or((pods > MAX_PODS).then(too_many));
        let unbookable = problem.filter(|_| self.promised).map(messages::unbookable);
        Some((
            Ending::Failed,
            invalid.map(messages::invalid).or(unbookable)?,
        ))
    }

    /// Queues it if it lacks room, and otherwise says how its nodes stand.
    fn follow_holds(&mut self, ctx: &mut Ctx, cluster: &ClusterState) {
        let is_usable = |hold: &_| {
            (cluster.held_node(*hold)).is_some_and(|it| it.lifecycle == Lifecycle::Usable)
        };
        let usable = self.holds.keys().copied().filter(is_usable).collect();
        let before = std::mem::replace(&mut self.usable, usable);
        if self.sum(|set| set.remaining() + set.lent) == 0 {
            self.tell_if_unused(ctx);
        }
        let has_room = self.sum(|set| set.held + set.lent) > 0;
        self.held_since = has_room.then(|| self.held_since.unwrap_or(ctx.now));
        if self.sum(BookedSet::missing) > 0 {
            // Unless it has had its cycle, and nothing has changed.
            if std::mem::take(&mut self.retry) || self.queue_state == QueueState::Out {
                self.queue_state = QueueState::Active;
                ctx.tell(Change::BookingLacksRoom(self.id));
            }
            return;
        }
        ctx.tell(Change::BookingDequeued(self.id));
        (self.queue_state, self.unmet, self.leaving_room) = (QueueState::Out, None, None);
        let was_provisioned = self.status.holds;

        if self.is_waiting_for_nodes() {
            self.bought = true;
            self.lost_at = self.provisioned_at.take().map(|_| ctx.now).or(self.lost_at);
            self.status = messages::ordered(self.promised);
        } else if self.provisioned_at.is_none() {
            (self.promised, self.provisioned_at, self.lost_at) = (true, Some(ctx.now), None);
            self.status = messages::provisioned(self.bought);
        }
        if self.sets.iter().all(|set| set.consumed >= set.count) {
            self.end(Ending::BookingExpired, messages::consumed());
        }
        if !self.usable.is_subset(&before) || (self.status.holds && !was_provisioned) {
            // Pods that do not wait for each other start as their nodes come, and keep them in a stockout.
            let gangs = match self.request.origin {
                _ if self.status.holds => usize::MAX,
                Origin::Pods => self.usable.len(),
                Origin::User | Origin::Gang(_) => 0,
            };
            ctx.tell(Change::BookingUsable(self.id, gangs));
        }
    }

    fn report(&mut self, ctx: &mut Ctx, cluster: &ClusterState) {
        // What awaits its cycle has nothing new to say, and what was found ended has had its last word.
        let found_ended = self.request.stored.ended.is_some() && self.reported.is_none();
        if !self.served || self.awaits_cycle() || found_ended {
            return;
        }
        let mut places = Tally::default();
        for (hold, set) in &self.holds {
            if let Some(node) = cluster
                .held_node(*hold)
                .filter(|it| it.lifecycle == Lifecycle::Usable)
            {
                places.add((*set, &node.name));
            }
        }
        let places = (places.into_counts()).map(|((pod_set, node), count)| BookedPlace {
            pod_set,
            node: node.clone(),
            count,
        });
        let report = RequestReport {
            uid: self.request.uid.clone(),
            generation: self.request.generation,
            provisioned: self.status.clone(),
            ended: self.ended.clone(),
            booking: BookingRecord {
                consumed: self.sets.iter().map(|set| set.consumed).collect(),
                places: places.collect(),
            },
        };
        if self.reported.as_ref() != Some(&report) {
            ctx.emit(Effect::ReportRequest(Box::new(report.clone())));
            self.reported = Some(report);
        }
    }
}
