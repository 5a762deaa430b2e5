//! Buying capacity, and holding it for those it was bought for.
//!
//! Three kinds of thing meet here, each reviewed from its facts whenever those change:
//!
//! - An *asker* is a gang, or a batch of like pods, that does not fit. It makes a request.
//! - A *booking* is a request's places: holds on real nodes, and on stand-ins for those to come.
//! - A *supply* is a node group. Each node on order is a *slot* with a stand-in. A slot that was
//!   ordered for a request lives as long as a booking has a place on it, and is given back otherwise.
//!   That one rule covers a cancelled request, a failed sibling order and a plan that changed.

mod affinity;
mod asker;
mod asking;
mod booking;
mod calls;
mod claims;
mod consumers;
mod domains;
mod making;
mod nodes;
mod notices;
mod orders;
mod places;
mod pool;
mod removal;
mod requests;
mod serving;
mod slots;
mod supplies;
mod supply;
mod templates;
mod volumes;
mod withdrawal;

use std::collections::BTreeMap;

pub use asker::{AskStatus, AskerKey};
pub use consumers::Consumer;

use super::{Engine, ObjectId, Provisioning};
use crate::model::{
    GangId, Map, Name, NodeId, ObjectKey, OrderedMap, OrderedSet, Origin, Shape, Template,
    TemplateNode, Uid,
};
use crate::planner::ExpansionOption;

#[derive(Default)]
pub struct Capacity {
    supplies: BTreeMap<Name, supply::Supply>,
    stale_supplies: OrderedSet<Name>,
    /// One for each supply. That of a group from which nothing can be ordered says why.
    options: Vec<ExpansionOption>,
    /// Whether a provider has yet to say what is on its way, so that nothing may be ordered.
    uncertain: bool,
    daemons: BTreeMap<Uid, Shape>,
    nodes: nodes::Nodes,
    stale_nodes: OrderedSet<NodeId>,

    templates: Map<ObjectKey, Template>,
    /// Muster's own templates that may have lost their request.
    stale_templates: OrderedSet<ObjectKey>,
    requests_absent: bool,
    bookings: booking::Bookings,
    stale_bookings: OrderedSet<GangId>,
    consumers: consumers::Consumers,
    /// Members that are being bound to a booked place: the booking, and the pod set.
    loans: Map<Uid, (GangId, usize)>,

    askers: OrderedMap<AskerKey, asker::Asker>,
    stale_askers: OrderedSet<AskerKey>,
    requests_made: u64,
}

impl Capacity {
    /// The pods that the namespace's requests have room for, or have been promised it.
    pub(super) fn booked_in(&self, namespace: &Name) -> impl Iterator<Item = (&Shape, u32)> {
        let bookings = self.bookings.iter().filter(move |booking| {
            let is_begun = booking.promised || !booking.holds.is_empty();
            booking.request.key.namespace == *namespace && booking.is_open() && is_begun
        });
        let sets = bookings.flat_map(|booking| &booking.sets);
        sets.map(|set| (&*set.shape, set.remaining()))
    }

    /// Every object that it has been told of.
    pub(super) fn known(&self) -> impl Iterator<Item = ObjectId> {
        (self.supplies.keys().cloned().map(ObjectId::NodeGroup))
            .chain(
                self.bookings
                    .iter()
                    .map(|booking| ObjectId::Request(booking.request.key.clone())),
            )
            .chain(self.templates.keys().cloned().map(ObjectId::Template))
            .chain(self.daemons.keys().cloned().map(ObjectId::DaemonSet))
    }
}

/// The state of capacity, for metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CapacityGauges {
    /// Requests that Muster serves and has found no capacity for.
    pub requests_waiting: u32,
    pub requests_ordered: u32,
    pub requests_provisioned: u32,
    pub places_held: u32,
    pub nodes_expected: u32,
}

impl Engine {
    /// Walks every request and order, so it is not for the hot path.
    pub fn capacity_gauges(&self) -> CapacityGauges {
        let mut gauges = CapacityGauges::default();
        for booking in self
            .capacity
            .bookings
            .iter()
            .filter(|booking| booking.is_open())
        {
            gauges.places_held += booking.holds.len() as u32;
            match (booking.status.holds, booking.holds.is_empty()) {
                (true, _) => gauges.requests_provisioned += 1,
                (false, false) => gauges.requests_ordered += 1,
                (false, true) => gauges.requests_waiting += 1,
            }
        }
        let slots = self
            .capacity
            .supplies
            .values()
            .flat_map(supply::Supply::slots);
        gauges.nodes_expected = slots.filter(|slot| slot.stand_in.is_some()).count() as u32;
        gauges
    }

    /// What a new node of a group would be.
    pub fn template_node(&self, group: &Name) -> Option<&TemplateNode> {
        Some(&self.capacity.supplies.get(group)?.template_node)
    }

    /// The PodGroup that a booking was made for.
    pub(super) fn booked_for(&self, booking: GangId) -> Option<(&Name, Uid)> {
        let request = &self.capacity.bookings.get(booking)?.request;
        match &request.origin {
            Origin::Gang(buyer) => Some((&request.key.namespace, buyer.clone())),
            Origin::User | Origin::Pods => None,
        }
    }

    /// Whether a node has pods beyond those that every node has.
    pub(super) fn has_work(&self, node: NodeId) -> bool {
        self.capacity.nodes.has_work(node)
    }

    /// Bookings go first, so that a consumer's pod is not taken for a stranger on a booked node.
    pub(super) fn review_capacity(&mut self) {
        loop {
            self.review_bookings();
            self.review_supplies();
            self.review_nodes();
            if self.capacity.stale_bookings.is_empty() && self.capacity.stale_supplies.is_empty() {
                return;
            }
        }
    }

    /// Whether a booking or an asker is still to be reviewed. Each review can call for the other.
    pub(super) fn capacity_is_stale(&self) -> bool {
        !(self.capacity.stale_bookings.is_empty() && self.capacity.stale_askers.is_empty())
    }

    /// Whether Muster serves requests now.
    fn is_autoscaler(&self) -> bool {
        match self.settings.provisioning {
            Provisioning::Auto => !self.capacity.supplies.is_empty(),
            mode => mode == Provisioning::Builtin,
        }
    }

    /// Whether gangs make requests now.
    fn may_ask(&self) -> bool {
        self.is_autoscaler() || self.settings.provisioning == Provisioning::External
    }
}
