//! A booking's places: which are usable, which are lost, and taking them up after a restart.

use crate::engine::Engine;
use crate::model::{
    BookedPlace, Cluster, GangId, Hold, HoldId, Holder, NodeId, NodeSpec, Stage, Tally,
};

/// The node that a place is on, which may be a stand-in.
pub fn node_of(cluster: &Cluster, place: HoldId) -> Option<&NodeSpec> {
    Some(cluster.node(cluster.hold(place)?.node)?.spec)
}

pub fn usable_node_of(cluster: &Cluster, place: HoldId) -> Option<&NodeSpec> {
    node_of(cluster, place).filter(|node| node.stage == Stage::Usable)
}

impl Engine {
    /// Ends the booked places on a node: those of one booking, or of all.
    pub(super) fn drop_places(&mut self, node: NodeId, of: Option<GangId>) {
        let is_named = |holder: GangId| of.is_none_or(|of| holder == of);
        let holds = self.cluster.holds_on(node);
        let places = holds.filter(|(_, hold)| hold.holder.booking().is_some_and(is_named));
        for place in places.map(|(id, _)| id).collect::<Vec<_>>() {
            self.drop_place(place);
        }
    }

    /// Gives up a node that was expected, and the places on it.
    pub(super) fn drop_stand_in(&mut self, stand_in: NodeId) {
        self.drop_places(stand_in, None);
        self.cluster.forget(stand_in);
    }

    pub(super) fn drop_place(&mut self, place: HoldId) {
        let holder = self
            .cluster
            .hold(place)
            .and_then(|hold| hold.holder.booking());
        if let Some(booking) = holder.and_then(|id| self.capacity.bookings.get_mut(id)) {
            booking.remove_hold(place);
            self.capacity.stale_bookings.insert(booking.id);
        }
        self.capacity
            .stale_nodes
            .extend(self.cluster.hold(place).map(|hold| hold.node));
        self.cluster.release(place, None);
    }

    /// Ends booked places that the node can no longer honour, newest first.
    pub(super) fn drop_lost_places(&mut self, id: NodeId) {
        loop {
            let (node, framework) = (self.cluster.node(id), self.planner.framework());
            let is_lost = |(_, hold): &(_, &Hold)| {
                let devices = self.cluster.devices();
                let mut keys = hold
                    .grants
                    .iter()
                    .flat_map(|grant| &grant.picks)
                    .map(|pick| &pick.allocated.key);
                hold.holder.booking().is_some()
                    && (!framework.pre_bind(&hold.shape, node)
                        || self.has_lost_volumes(hold)
                        || keys.any(|key| devices.has_vanished(key) || devices.is_contested(key)))
            };
            let Some((lost, hold)) = self.cluster.holds_on(id).rfind(is_lost) else {
                return;
            };

            // Only DaemonSet pods can have taken this room, and they would on the next node too.
            let suits = node.is_some_and(|node| framework.filter(&hold.shape, node.spec).is_ok());
            let lacks_volumes = hold.shape.volumes.is_some()
                && framework.pre_bind(&hold.shape.without_volumes(), node);
            if suits
                && !lacks_volumes
                && !self.capacity.nodes.has_work(id)
                && self.is_new_and_booked(id)
            {
                self.blame_template(id);
            }
            self.drop_place(lost);
        }
    }

    /// Returns whether the booking has a usable place that it had not before.
    pub(super) fn find_usable_places(&mut self, id: GangId) -> bool {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return false;
        };
        let is_usable = |place: &HoldId| usable_node_of(&self.cluster, *place).is_some();
        let usable = booking.holds.keys().copied().filter(is_usable).collect();
        let before = std::mem::replace(&mut booking.usable, usable);
        !booking.usable.is_subset(&before)
    }

    /// Books again, after a restart, the places that the request's status names.
    pub(super) fn restore_places(&mut self, id: GangId) {
        let Some(booking) = self.capacity.bookings.get_mut(id) else {
            return;
        };
        let stored = booking.request.stored.booking.clone();
        let seen: Vec<_> = booking.sets.iter().map(|set| set.consumed).collect();
        for (set, consumed) in booking.sets.iter_mut().zip(stored.consumed) {
            set.consumed = consumed.min(set.count);
        }
        let consumers = self.capacity.consumers.of(&booking.request.key);
        let mut occupied = Tally::default();
        consumers
            .filter_map(|(_, consumer)| consumer.node)
            .for_each(|node| _ = occupied.add(node));
        let framework = self.planner.framework();
        for BookedPlace {
            pod_set,
            node,
            count,
        } in stored.places
        {
            let Some((set, (node, _))) = booking.sets.get(pod_set).zip(self.cluster.find(&node))
            else {
                continue;
            };
            let mut trial = self.cluster.trial();
            let wanted = count.min(
                set.count
                    .saturating_sub(set.consumed.max(seen[pod_set]) + set.held),
            );
            let booked = framework.fill_node(&mut trial, &set.place, node, wanted);
            trial
                .keep(&Holder::Booking(id))
                .into_iter()
                .for_each(|hold| booking.add_hold(hold, pod_set));
            // A place that a consumer now fills was consumed unseen, even if earlier ones have gone.
            booking.sets[pod_set].consumed += (wanted - booked).min(occupied.count(&node));
        }
        for (set, seen) in booking.sets.iter_mut().zip(seen) {
            set.consumed = set.consumed.max(seen);
        }
    }
}
