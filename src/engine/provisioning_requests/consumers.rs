//! The pods that a booking is for. It shrinks by one hold for each.

use super::{BookedSet, Booking, ProvisioningRequests};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::{Change, Ctx};
use crate::model::{BookingId, HoldId, NodeId, ObjectKey, Pod, ShapeRef, Uid};

#[derive(Clone, PartialEq)]
pub struct Consumer {
    shape: ShapeRef,
    /// `None` until it is bound.
    pub node: Option<NodeId>,
    /// Whether another scheduler places it.
    foreign: bool,
}

impl ProvisioningRequests {
    /// Each with its node, once it is bound.
    pub fn consumers_of(
        &self,
        request: &ObjectKey,
    ) -> impl Iterator<Item = (&Uid, Option<NodeId>)> + use<'_> {
        let consumers = self.consumers.get(request).into_iter().flatten();
        consumers.map(|(pod, consumer)| (pod, consumer.node))
    }

    pub fn put_pod(&mut self, ctx: &Ctx, pod: &Pod, node: Option<NodeId>, shape: &ShapeRef) {
        let request = pod.consumed_request();
        if self.consumed_by.get(&pod.uid) != request.as_ref() {
            self.remove_pod(&pod.uid);
        }
        let Some(request) = request else { return };
        let foreign = !ctx.settings.is_ours(&pod.scheduler);
        let consumer = Consumer {
            shape: shape.clone(),
            node,
            foreign,
        };
        let consumers = self.consumers.entry(request.clone()).or_default();
        if consumers.insert(pod.uid.clone(), consumer.clone()) != Some(consumer) {
            self.dirty.extend(self.by_key.get(&request));
        }
        self.consumed_by.insert(pod.uid.clone(), request);
    }

    pub fn remove_pod(&mut self, pod: &Uid) {
        if let Some(request) = self.consumed_by.remove(pod)
            && let Some(consumers) = self.consumers.get_mut(&request)
        {
            consumers.swap_remove(pod);
            if consumers.is_empty() {
                self.consumers.remove(&request);
            }
            self.dirty.extend(self.by_key.get(&request));
        }
    }

    /// Records that a plan has given this booked room to these members, and to so many `later` pods, for
    /// which it is now held otherwise. Any hold that is left over made way for them, and its booking looks
    /// for another.
    pub fn lend<'a>(
        &mut self,
        holds: &[(HoldId, BookingId)],
        mut members: impl Iterator<Item = &'a Uid>,
        mut later: usize,
    ) {
        for (hold, id) in holds {
            let Some(booking) = self.bookings.get_mut(id) else {
                continue;
            };
            let set = booking.remove_hold(*hold);
            if let Some((set, member)) = set.zip(members.next()) {
                booking.sets[set].lent += 1;
                // Reconciling walks all holds, so it waits for the end of the loan: those come in bursts.
                self.loans.insert(member.clone(), (*id, set));
            } else {
                if let Some(set) = set.filter(|_| later > 0) {
                    booking.sets[set].consumed += 1;
                    later -= 1;
                }
                self.dirty.insert(*id);
            }
        }
    }

    /// A member is bound, which consumes the room that it was lent; or it is not, which returns it.
    pub fn end_loan(&mut self, member: &Uid, bound: bool) {
        let consumer =
            (self.consumed_by.get(member)).and_then(|it| self.consumers.get(it)?.get(member));
        let shape = consumer.map(|it| it.shape.clone());
        if let Some((id, set)) = self.loans.remove(member)
            && let Some(booking) = self.change(id)
        {
            booking.sets[set].lent -= 1;
            if bound {
                booking.consume(set, member, shape.as_ref());
            }
        }
    }
}

impl Booking {
    fn consume(&mut self, set: usize, pod: &Uid, shape: Option<&ShapeRef>) {
        self.counted.insert(pod.clone());
        self.sets[set].consumed += 1;
        if let Some(shape) = shape {
            let booked = self.sets[set].shape.requests.iter();
            let left =
                booked.map(|(name, amount)| (name, (amount - shape.requests.get(name)).max(0)));
            self.left_over += &left.collect();
        }
    }
    /// Shrinks it for a consumer that was bound without a loan, as another scheduler's are.
    pub(super) fn follow_consumer(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        (pod, consumer): (&Uid, &Consumer),
    ) {
        if consumer.foreign && !std::mem::replace(&mut self.expects_foreign_pods, true) {
            let nodes = (self.holds.keys()).filter_map(|hold| cluster.held_node_id(*hold));
            nodes.for_each(|node| ctx.tell(Change::NodeOutdated(node)));
        }
        let Some(node) = consumer.node.filter(|_| !self.counted.contains(pod)) else {
            return;
        };
        let own = |(hold, _)| Some((hold, *self.holds.get(&hold)?));
        let here = Vec::from_iter(cluster.holds_on(node).filter_map(own));
        // The likeliest pod set: pods do not say, and webhooks change them.
        let unlikeness = |(index, set): &(usize, &BookedSet)| {
            let is_here = here.iter().any(|(_, of)| of == index);
            (set.shape.requests != consumer.shape.requests, !is_here)
        };
        let sets = self.sets.iter().enumerate();
        let Some((set, _)) = sets
            .filter(|(_, it)| it.remaining() > 0)
            .min_by_key(unlikeness)
        else {
            return;
        };
        self.consume(set, pod, Some(&consumer.shape));
        let anywhere = self.holds.iter().rev().map(|(hold, set)| (*hold, *set));
        let hold = here.into_iter().chain(anywhere).find(|(_, of)| *of == set);
        if let Some((hold, _)) = hold.filter(|_| self.sets[set].held > self.sets[set].remaining()) {
            self.remove_hold(hold);
            cluster.release(hold, None);
        }
    }
}
