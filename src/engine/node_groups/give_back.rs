//! Gives back the orders, or the parts of them, that nobody has a use for.

use std::time::Duration;

use super::NodeGroupScope;
use super::order::{Order, OrderOwner, OrderState, OrderedNode};
use super::removal::is_removable;
use super::state::NodeGroupState;
use crate::engine::cluster_state::ClusterState;
use crate::engine::effect::ScalingEventKind;
use crate::engine::provisioning_requests::Booking;
use crate::model::{Name, NodeId};

/// After a restart, bookings are planned one at a time and may take each other's nodes. What one leaves
/// over is kept for the rest, for at most this long.
const REPLANNING: Duration = Duration::from_secs(30);

impl NodeGroupState {
    /// Closes the orders that have served, and gives back each node that no booking has a hold on.
    pub fn give_back_unwanted(&mut self, scope: &mut NodeGroupScope<'_>) {
        for until in Vec::from_iter(self.awaiting_heir.values().copied()) {
            self.is_due(scope.ctx, until);
        }
        self.awaiting_heir.retain(|_, until| scope.ctx.now < *until);
        let is_replanning = !self.orders.is_empty()
            && scope.ctx.now < self.resumed_at + REPLANNING
            && scope.requests.iter().any(Booking::awaits_cycle);
        if is_replanning {
            self.reconcile_by(scope.ctx, scope.ctx.now + Duration::from_secs(1));
        }
        for mut order in std::mem::take(&mut self.orders) {
            let (booking, is_whole) = (order.booking(scope.requests), self.is_zero_or_max());
            let mut nodes = order.nodes.iter().filter_map(|it| it.id(scope.cluster));
            let is_in_use = is_whole && nodes.any(|node| is_in_use(scope.cluster, node));
            let is_provisioned = booking.is_some_and(|booking| booking.status.holds);
            if (is_provisioned || is_in_use || !order.is_for_a_request()) && order.is_delivered() {
                self.close_order(scope, &order);
                continue;
            }
            // A booking that awaits its cycle has no holds, and may well want these nodes again.
            let is_awaited = is_replanning
                || booking.is_some_and(Booking::awaits_cycle)
                || self.awaiting_heir.keys().any(|it| order.is_for(it));
            if order.is_for_a_request() && !is_awaited {
                let own = booking.map(|booking| booking.id);
                let is_used =
                    |node: &OrderedNode| scope.bookings_on(node).any(|it| Some(it.id) == own);
                if !(is_in_use || (is_whole && order.nodes.iter().any(is_used))) {
                    let nodes = order.nodes.extract_if(.., |it| !is_used(it)).collect();
                    self.pass_on(
                        scope,
                        Order {
                            owner: order.owner.clone(),
                            nodes,
                            ..order
                        },
                    );
                }
            }
            if !order.nodes.is_empty() {
                self.orders.push(order);
            }
        }
    }

    /// Ends orders through no fault of the group's. Their bookings plan anew.
    pub fn cancel_orders(
        &mut self,
        scope: &mut NodeGroupScope<'_>,
        which: impl Fn(&Order) -> bool,
    ) {
        for order in Vec::from_iter(self.orders.extract_if(.., |order| which(order))) {
            self.give_back(scope, order);
        }
    }

    /// Lowers the target by the nodes that never came, and removes those that came and are idle.
    pub fn give_back(&mut self, scope: &mut NodeGroupScope<'_>, order: Order) {
        let own = order.booking(scope.requests).map(|booking| booking.id);
        for ordered in &order.nodes {
            if let Some(upcoming) = ordered.upcoming {
                scope.drop_upcoming(upcoming);
            } else if let Some(node) = ordered.id(scope.cluster).filter(|_| own.is_some()) {
                (scope.requests).drop_holds_on(scope.ctx, scope.cluster, node, own);
            }
        }
        let is_kept_whole =
            order.state == OrderState::Confirmed && self.must_stay_whole(scope.cluster);

        if !order.is_bought() || is_kept_whole {
            return;
        }
        let mut given_back = order.unfilled();
        self.move_target(-i32::try_from(given_back).unwrap_or(i32::MAX));
        for name in order.nodes.into_iter().filter_map(|ordered| ordered.node) {
            if self.committed() > self.min_size() && is_removable(scope.cluster, &name) {
                self.begin_removal(scope.ctx, name);
                given_back += 1;
            }
        }
        self.note(scope.ctx, ScalingEventKind::GivenBack, given_back);
    }

    /// A cloud that has only whole groups may end all nodes with one.
    pub fn must_stay_whole(&self, cluster: &ClusterState) -> bool {
        let must_stay = |name: &Name| {
            self.is_part_of_size(cluster, name)
                && (cluster.node_id(name)).is_some_and(|it| is_in_use(cluster, it))
        };
        self.is_zero_or_max() && self.members.iter().any(must_stay)
    }

    fn close_order(&mut self, NodeGroupScope { ctx, .. }: &mut NodeGroupScope<'_>, order: &Order) {
        if order.is_bought() && !order.nodes.is_empty() {
            self.created = false;
            self.backoff.take_if(|backoff| backoff.until <= ctx.now);
            let delivered = ScalingEventKind::Delivered(ctx.now.since(order.placed_at));
            self.note(ctx, delivered, order.count());
        }
    }

    /// Hands each node to another booking that has a hold on it, and gives back the rest.
    fn pass_on(&mut self, scope: &mut NodeGroupScope<'_>, mut unused: Order) {
        let heir_of = |node: &OrderedNode| scope.bookings_on(node).next();
        let heir_of_all = (unused.nodes.iter().find_map(heir_of)).filter(|_| self.is_zero_or_max());
        let mut heirs: Vec<Order> = Vec::new();
        for node in std::mem::take(&mut unused.nodes) {
            let Some(heir) = (heir_of_all.or_else(|| heir_of(&node))).map(|it| &it.request) else {
                unused.nodes.push(node);
                continue;
            };
            match heirs.iter_mut().find(|order| order.is_for(&heir.uid)) {
                Some(order) => order.nodes.push(node),
                None => heirs.push(Order {
                    owner: OrderOwner::Request(heir.key.clone(), heir.uid.clone()),
                    nodes: vec![node],
                    ..unused
                }),
            }
        }
        self.orders.extend(heirs);
        self.give_back(scope, unused);
    }
}

impl OrderedNode {
    /// Where its holds are: on the upcoming node, or on the real one once that is delivered.
    fn id(&self, cluster: &ClusterState) -> Option<NodeId> {
        (self.upcoming).or_else(|| cluster.node_id(self.node.as_ref()?))
    }
}

impl NodeGroupScope<'_> {
    fn bookings_on(&self, ordered: &OrderedNode) -> impl Iterator<Item = &Booking> + use<'_> {
        let (requests, cluster) = (&*self.requests, &*self.cluster);
        (ordered.id(cluster).into_iter()).flat_map(move |node| requests.bookings_on(cluster, node))
    }
}

/// Whether pods are on the node, or being bound to it.
fn is_in_use(cluster: &ClusterState, node: NodeId) -> bool {
    cluster.has_work(node) || (cluster.holds_on(node)).any(|(_, it)| it.holder.booking().is_none())
}
