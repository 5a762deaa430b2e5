//! Matches the nodes that register with the orders that wait for them.

use std::cmp::Reverse;
use std::time::Duration;

use super::NodeGroupScope;
use super::order::{Order, OrderOwner, OrderState, OrderedNode};
use super::state::{MAX_GROUP_SIZE, NodeGroupState, Removal};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::Change;
use crate::model::{
    Instance, InstanceState, Lifecycle, Name, NodeId, NodeSpec, NodeView, Set, Time, Usage,
};

/// Three nodes are enough to correct a template, whatever five earlier ones showed.
const MAX_SHORT_DELIVERIES: u32 = 4;

impl NodeGroupState {
    /// Finds each instance's node. One without the node-group label becomes a member by that.
    pub fn match_instances(&mut self, NodeGroupScope { ctx, nodes, .. }: &mut NodeGroupScope<'_>) {
        let instances = self.instances().iter().enumerate();
        self.instance_of =
            (instances.filter_map(|(at, it)| Some((nodes.name_of(it)?, at)))).collect();
        let adopted =
            (self.instance_of.keys()).filter_map(|name| nodes.adopt(name, &self.spec.name));
        adopted.for_each(|node| ctx.tell(Change::NodeOutdated(node)));
        let since = |it: &Instance| {
            (
                it.id.clone(),
                *self.unregistered_since.get(&it.id).unwrap_or(&ctx.now),
            )
        };
        self.unregistered_since = self.unregistered().map(since).collect();
        (self.condemned).retain(|id| self.unregistered_since.contains_key(id));
    }

    /// Takes up the stored scaling record.
    pub fn resume_orders(&mut self, scope: &mut NodeGroupScope<'_>) {
        let stored = self.spec.stored.clone();
        (self.resumed, self.members) = (true, scope.nodes.members(&self.spec.name));
        (self.target, self.created, self.backoff) = (stored.target, stored.created, stored.backoff);
        self.resumed_at = scope.ctx.now;
        if self.target.is_none() {
            return self.recall_removed(scope);
        }
        if !self.hazards().repeat_after.is_zero() {
            self.calls.expect_late_effect(self.hazards(), scope.ctx.now);
        }
        let removal = |name| {
            (
                name,
                Removal {
                    is_resumed: true,
                    ..Removal::new(scope.ctx.now)
                },
            )
        };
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
        self.recall_removed(scope);
        // More are unfilled than nodes are missing if some registered unseen: the newest did.
        let ordered = self.ordered_names();
        let is_free =
            |name: &&Name| self.is_part_of_size(scope.cluster, name) && !ordered.contains(*name);
        let mut newest = Vec::from_iter(self.members.iter().filter(is_free).cloned());
        newest.sort_by_key(|name| Reverse(scope.cluster.find(name).map(|it| it.1.spec.created)));
        newest.truncate(
            self.unfilled()
                .saturating_sub(self.missing_nodes(scope.cluster)) as usize,
        );
        newest
            .into_iter()
            .rev()
            .for_each(|name| self.fill_order(name));
        self.quarantine_unlisted(scope);
    }

    /// A node without the group's label may have come for a stored order, and not be listed yet.
    fn quarantine_unlisted(&self, scope: &mut NodeGroupScope<'_>) {
        let unfilled = self.orders.iter().filter(|it| it.unfilled() > 0);
        let Some(since) = unfilled.map(|it| it.placed_at).min() else {
            return;
        };
        let outsiders = scope
            .nodes
            .outsiders()
            .filter_map(|it| scope.cluster.find(&it.name));
        let suspects = outsiders.filter(|(id, it)| {
            since <= it.spec.created
                && self.may_be_unlisted(it.spec)
                && !scope.cluster.has_work(*id)
        });
        let mut suspects = Vec::from_iter(suspects.map(|(id, _)| id));
        suspects.sort_unstable();
        for id in suspects {
            scope.nodes.quarantine(scope.ctx, id, self.hazards());
            scope.cluster.set_stage(id, Lifecycle::Starting);
            scope
                .requests
                .drop_holds_on(scope.ctx, scope.cluster, id, None);
        }
    }

    pub fn follow_members(&mut self, scope: &mut NodeGroupScope<'_>) {
        let before = std::mem::replace(&mut self.members, scope.nodes.members(&self.spec.name));
        // The provider may be replacing a lost node, which must be known before one is ordered.
        if (before.difference(&self.members)).any(|name| !self.removed.contains_key(name)) {
            self.calls.doubt();
        }
        self.removed.retain(|name, _| self.members.contains(name));
        for name in Vec::from_iter(self.members.difference(&before).cloned()) {
            if self.instance(&name).is_none() {
                self.calls.look_soon();
            }
            self.fill_order(name);
        }
    }

    /// Moves the holds on each upcoming node to its real one, once that is usable. A booking loses those
    /// that a node is too small for, and buys the rest.
    pub fn take_delivery(&mut self, scope: &mut NodeGroupScope<'_>) {
        let mut orders = std::mem::take(&mut self.orders);
        for OrderedNode { node, upcoming } in orders.iter_mut().flat_map(|order| &mut order.nodes) {
            node.take_if(|name| !self.members.contains(name));
            let real = node.as_ref().and_then(|name| scope.cluster.node_id(name));
            if real.is_none() {
                upcoming.get_or_insert_with(|| scope.cluster.add_upcoming(&self.template_node));
            }
            let Some(expected) = *upcoming else { continue };
            let delivered = real.filter(|it| self.why_undelivered(scope, expected, *it).is_none());
            let successor = match delivered {
                Some(node) => node,
                None if self.is_outdated(scope.cluster, expected) => {
                    scope.cluster.add_upcoming(&self.template_node)
                }
                None => continue,
            };
            let places = scope.cluster.holds_on(expected).count();
            let had = scope.cluster.holds_on(successor).count();
            scope
                .requests
                .move_holds(scope.cluster, expected, successor);
            scope.cluster.forget(expected);
            *upcoming = delivered.is_none().then_some(successor);
            if let Some((state, node)) = scope
                .nodes
                .get_mut(successor)
                .zip(scope.cluster.node(successor))
            {
                state.has_been_usable = true;
                if scope.cluster.holds_on(successor).count() < had + places {
                    state.is_not_to_reuse = true;
                    self.note_short_delivery(node.spec, scope.ctx.now);
                }
            }
        }
        self.orders = orders;
    }

    /// Whether real nodes have shown that one on its way will be of another size. The rest can then be
    /// bought at once, rather than node by node as they come.
    fn is_outdated(&self, cluster: &ClusterState, upcoming: NodeId) -> bool {
        let amounts = &self.template_node.node.allocatable;
        self.is_template_confirmed()
            && (cluster.node(upcoming)).is_some_and(|it| it.spec.allocatable != *amounts)
    }

    /// Why a registered node cannot replace its upcoming one yet. What it lacks altogether may still
    /// come, so it is waited for until the order times out. What it has too little of will not grow.
    pub fn why_undelivered(
        &self,
        NodeGroupScope { ctx, cluster, .. }: &NodeGroupScope<'_>,
        upcoming: NodeId,
        node: NodeId,
    ) -> Option<String> {
        let node = cluster.node(node)?;
        if let Some(why) = self.why_unusable(node, ctx.now) {
            return Some(why);
        }
        let spec = &NodeSpec {
            lifecycle: Lifecycle::Usable,
            ..node.spec.clone()
        };
        let empty = NodeView {
            spec,
            usage: &Usage::default(),
            site: None,
            ..node
        };
        let lacks_a_driver = (self.template_node.slices.iter())
            .any(|it| node.devices.published_on(&spec.name, &it.driver) == 0);
        let mut booked = (cluster.holds_on(upcoming)).filter(|it| it.1.holder.booking().is_some());
        booked.find_map(|(_, hold)| {
            let (shape, framework) = (hold.shape.without_volumes(), cluster.framework());
            let may_change = framework.filter(&shape, spec).is_err()
                || shape
                    .requests
                    .iter()
                    .any(|(name, _)| spec.allocatable.get(name) == 0)
                || (lacks_a_driver && !shape.needs.is_empty());
            let why = framework
                .first_rejection(&shape, empty)
                .filter(|_| may_change)?;
            Some(format!("is unlike its template: {why}"))
        })
    }

    /// Backs off once the nodes that were bought to make up for short ones keep being short too.
    pub fn note_short_delivery(&mut self, node: &NodeSpec, now: Time) {
        let (rounds, last) = self.short_deliveries;
        if node.created < last.whole_seconds() {
            return;
        }
        let earlier = if now < last + self.spec.provision_timeout {
            rounds
        } else {
            0
        };
        self.short_deliveries = (earlier + 1, now + Duration::from_secs(1));
        if earlier + 1 >= MAX_SHORT_DELIVERIES {
            let cause = format!("node {} has less room than its template leaves", node.name);
            self.back_off(cause.into(), now);
        }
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
                && !(node.spec.marks.removing || node.spec.cordoned)
                && now < placed_at + self.spec.provision_timeout
                && !scope.nodes.get(id).is_some_and(|it| it.has_been_usable)
                && self.why_unusable(node, now).is_some()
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
            .missing_nodes(scope.cluster)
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
                || self.removed.contains_key(name)
                || (!self.resumed && self.spec.stored.removing.contains(name))
                || (node.spec.marks.removing
                    && (!self.resumed || !self.is_part_of_size(scope.cluster, name)));
            let is_deleting =
                (self.instance(name)).is_some_and(|it| it.state == InstanceState::Deleting);
            let is_young = scope.ctx.now < node.spec.created + self.spec.provision_timeout;
            let is_usable = || self.why_unusable(node, scope.ctx.now).is_none();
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

    /// Whether the node is staying, as far as can be told from a list that may be old.
    pub fn is_part_of_size(&self, cluster: &ClusterState, node: &Name) -> bool {
        let is_unlisted = || (cluster.find(node)).is_some_and(|it| self.may_be_unlisted(it.1.spec));
        self.is_staying(node) || (is_unlisted() && !self.removing.contains_key(node))
    }

    /// How many nodes the group is meant to have and has not.
    fn missing_nodes(&self, cluster: &ClusterState) -> u32 {
        let ordered = self.ordered_names();
        let present = (self.members.iter())
            .filter(|it| ordered.contains(*it) || self.is_part_of_size(cluster, it));
        self.committed().saturating_sub(present.count() as u32)
    }
}
