//! Matches the nodes that register with the orders that wait for them.

use std::cmp::Reverse;

use super::NodeGroupScope;
use super::order::{Order, OrderOwner, OrderState, OrderedNode};
use super::state::{MAX_GROUP_SIZE, NodeGroupState, Removal};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::Change;
use crate::model::{InstanceState, Lifecycle, Name, NodeId, NodeSpec, NodeView, Set};

impl NodeGroupState {
    /// Finds each instance's node. One without the node-group label becomes a member by that.
    pub fn match_instances(&mut self, NodeGroupScope { ctx, nodes, .. }: &mut NodeGroupScope<'_>) {
        let instances = self.instances().iter().enumerate();
        self.instance_of =
            (instances.filter_map(|(at, it)| Some((nodes.name_of(it)?, at)))).collect();
        let adopted =
            (self.instance_of.keys()).filter_map(|name| nodes.adopt(name, &self.spec.name));
        adopted.for_each(|node| ctx.tell(Change::NodeOutdated(node)));
    }

    /// Takes up the stored scaling record.
    pub fn resume_orders(&mut self, scope: &mut NodeGroupScope<'_>) {
        let stored = self.spec.stored.clone();
        (self.resumed, self.members) = (true, scope.nodes.members(&self.spec.name));
        (self.target, self.created, self.backoff) = (stored.target, stored.created, stored.backoff);
        if self.target.is_none() {
            return;
        }
        let removal = |name| (name, Removal::new(scope.ctx.now));
        self.removing = stored.removing.into_iter().map(removal).collect();
        let mut allowance = MAX_GROUP_SIZE;
        for record in stored.orders {
            let count = record.count.min(allowance);
            allowance -= count;
            let mut names = (record.nodes.into_iter()).filter(|name| self.members.contains(name));
            let nodes = (0..count).map(|_| OrderedNode {
                node: names.next(),
                upcoming: Some(scope.cluster.add_upcoming(&self.template_node)),
            });
            self.orders.push(Order {
                owner: (record.request)
                    .map_or(OrderOwner::Minimum, |it| OrderOwner::Request(it.0, it.1)),
                placed_at: record.placed_at,
                state: OrderState::Recorded,
                nodes: nodes.collect(),
            });
        }
        // More are unfilled than nodes are missing if some registered unseen: the newest did.
        let ordered = self.ordered_names();
        let is_free = |name: &&Name| self.is_staying(name) && !ordered.contains(*name);
        let mut newest = Vec::from_iter(self.members.iter().filter(is_free).cloned());
        newest.sort_by_key(|name| Reverse(scope.cluster.find(name).map(|it| it.1.spec.created)));
        newest.truncate(self.unfilled().saturating_sub(self.missing_nodes()) as usize);
        newest
            .into_iter()
            .rev()
            .for_each(|name| self.fill_order(name));
    }

    pub fn follow_members(&mut self, scope: &mut NodeGroupScope<'_>) {
        let before = std::mem::replace(&mut self.members, scope.nodes.members(&self.spec.name));
        // The provider may be replacing a lost node, which must be known before one is ordered.
        if (before.difference(&self.members)).any(|name| !self.removed.contains(name)) {
            self.calls.doubt();
        }
        self.removed.retain(|name| self.members.contains(name));
        for name in Vec::from_iter(self.members.difference(&before).cloned()) {
            if self.instance(&name).is_none() {
                self.calls.look_soon();
            }
            self.fill_order(name);
        }
    }

    /// Moves the holds on each upcoming node to its real one, once that is usable.
    pub fn take_delivery(&mut self, scope: &mut NodeGroupScope<'_>) {
        let NodeGroupScope {
            cluster,
            requests,
            nodes,
            ..
        } = scope;
        let mut orders = std::mem::take(&mut self.orders);
        for OrderedNode { node, upcoming } in orders.iter_mut().flat_map(|order| &mut order.nodes) {
            node.take_if(|name| !self.members.contains(name));
            let Some(id) = node.as_ref().and_then(|name| cluster.node_id(name)) else {
                upcoming.get_or_insert_with(|| cluster.add_upcoming(&self.template_node));
                continue;
            };
            if let Some(upcoming) =
                upcoming.take_if(|it| self.why_undelivered(cluster, *it, id).is_none())
            {
                requests.move_holds(cluster, upcoming, id);
                cluster.forget(upcoming);
                (nodes.get_mut(id).into_iter()).for_each(|node| node.has_been_usable = true);
            }
        }
        self.orders = orders;
    }

    /// Why a registered node cannot replace its upcoming one yet. One that never can is unlike its
    /// template: waiting for the timeout then keeps Muster from buying another of its kind at once.
    pub fn why_undelivered(
        &self,
        cluster: &ClusterState,
        upcoming: NodeId,
        node: NodeId,
    ) -> Option<String> {
        let node = cluster.node(node)?;
        if let Some(why) = self.why_unusable(node) {
            return Some(why);
        }
        // Room that others took is no fault of the group's; the booking finds that out and plans anew.
        let spec = &NodeSpec {
            lifecycle: Lifecycle::Usable,
            ..node.spec.clone()
        };
        let mut usage = Default::default();
        for (_, hold) in (cluster.holds_on(upcoming)).filter(|it| it.1.holder.booking().is_some()) {
            let view = NodeView {
                spec,
                usage: &usage,
                site: None,
                ..node
            };
            if let Some(why) =
                (cluster.framework()).first_rejection(&hold.shape.without_volumes(), view)
            {
                return Some(format!("is unlike its template: {why}"));
            }
            usage.add(&hold.shape);
        }
        None
    }

    /// Keeps orders for nodes that are on their way although Muster did not order them.
    pub fn expect_foreign_nodes(&mut self, scope: &mut NodeGroupScope<'_>) {
        let foreign = |placed_at, nodes| Order {
            owner: OrderOwner::Foreign,
            placed_at,
            state: OrderState::Confirmed,
            nodes,
        };
        let (ordered, now) = (self.ordered_names(), scope.ctx.now);
        for name in &self.members {
            if !(ordered.contains(name) || self.removing.contains_key(name))
                && let Some((id, node)) = scope.cluster.find(name)
                && let placed_at = node.spec.created.min(now)
                && !node.spec.marks.removing
                && now < placed_at + self.spec.provision_timeout
                && !scope.nodes.get(id).is_some_and(|it| it.has_been_usable)
                && self.why_unusable(node).is_some()
            {
                let upcoming = Some(scope.cluster.add_upcoming(&self.template_node));
                let node = Some(name.clone());
                (self.orders).push(foreign(placed_at, vec![OrderedNode { node, upcoming }]));
            }
        }
        // Only a fresh size tells a node that is being replaced from one that was taken away.
        if !self.calls.just_looked() {
            return;
        }
        let orders = self.orders.iter().filter(|order| order.is_foreign());
        let expected: u32 = orders.map(Order::unfilled).sum();
        let coming = (self
            .missing_nodes()
            .saturating_sub(self.unfilled() - expected))
        .saturating_sub(self.failed_instances().count() as u32);
        self.overdue = self.overdue.min(coming.saturating_sub(expected));
        let coming = (coming - self.overdue).min(MAX_GROUP_SIZE);
        if coming > expected {
            let open = |_| OrderedNode::open(scope.cluster.add_upcoming(&self.template_node));
            let nodes = (expected..coming).map(open).collect();
            self.orders.push(foreign(now, nodes));
        }
        let orders = self.orders.iter_mut().rev().filter(|it| it.is_foreign());
        let open = orders.flat_map(|order| order.nodes.extract_if(.., |it| it.node.is_none()));
        let excess = open.take(expected.saturating_sub(coming) as usize);
        (excess.filter_map(|it| it.upcoming)).for_each(|node| scope.drop_upcoming(node));
    }

    pub fn stage_members(&self, scope: &mut NodeGroupScope<'_>) {
        let undelivered = self.ordered_nodes().filter(|it| it.upcoming.is_some());
        let starting = Set::from_iter(undelivered.filter_map(|it| it.node.as_ref()));
        for name in &self.members {
            let Some((id, node)) = scope.cluster.find(name) else {
                continue;
            };
            let removing = self.removing.contains_key(name)
                || self.removed.contains(name)
                || (!self.resumed && self.spec.stored.removing.contains(name))
                || (node.spec.marks.removing
                    && (!self.resumed || self.live_instance(name).is_none()));
            let is_deleting =
                (self.instance(name)).is_some_and(|it| it.state == InstanceState::Deleting);
            let is_young = scope.ctx.now < node.spec.created + self.spec.provision_timeout;
            let is_usable = || self.why_unusable(node).is_none();
            let lifecycle = if removing || is_deleting {
                Lifecycle::Leaving
            } else if starting.contains(name) || (!self.resumed && is_young && !is_usable()) {
                Lifecycle::Starting
            } else {
                Lifecycle::Usable
            };
            if let Some(state) = scope.nodes.get_mut(id) {
                state.has_been_usable |=
                    self.resumed && lifecycle == Lifecycle::Usable && is_usable();
                if std::mem::replace(&mut state.removing, removing) != removing {
                    scope.ctx.tell(Change::NodeOutdated(id));
                }
            }
            scope.cluster.set_stage(id, lifecycle);
        }
    }

    /// Muster's own orders go first: a foreign node that never comes must not cost one of them its own.
    fn fill_order(&mut self, node: Name) {
        let placed = self
            .orders
            .iter_mut()
            .filter(|it| it.state > OrderState::Planned);
        let (own, foreign): (Vec<_>, Vec<_>) = placed.partition(|order| order.is_bought());
        let mut nodes = own.into_iter().chain(foreign).flat_map(|it| &mut it.nodes);
        if let Some(open) = nodes.find(|ordered| ordered.node.is_none()) {
            open.node = Some(node);
        }
    }

    fn unfilled(&self) -> u32 {
        self.orders.iter().map(Order::unfilled).sum()
    }

    /// How many nodes the group is meant to have and has not.
    fn missing_nodes(&self) -> u32 {
        let ordered = self.ordered_names();
        let present =
            (self.members.iter()).filter(|it| ordered.contains(*it) || self.is_staying(it));
        self.committed().saturating_sub(present.count() as u32)
    }
}
