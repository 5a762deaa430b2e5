//! Makes orders part of a group's target, and fails those that will not be delivered.

use super::NodeGroupScope;
use super::call_state::USUAL_LISTING_LAG;
use super::order::{Order, OrderOwner, OrderState, OrderedNode};
use super::state::NodeGroupState;
use crate::engine::effect::ScalingEventKind;
use crate::model::{InstanceState, Name};

impl NodeGroupState {
    /// Orders what the group lacks of its minimum, as far as the cluster's limits allow. So many
    /// `dead` nodes do not count toward it.
    pub fn keep_minimum(
        &mut self,
        NodeGroupScope { ctx, cluster, .. }: &mut NodeGroupScope<'_>,
        dead: u32,
    ) {
        let lacking = self
            .min_size()
            .saturating_sub(self.committed().saturating_sub(dead));
        let option = self.option(ctx.now);
        if lacking == 0 || option.template_node.is_err() {
            return;
        }
        let headroom = cluster.planner().headroom(cluster, &option);
        let count = if option.zero_or_max {
            headroom
        } else {
            lacking.min(headroom)
        };
        let nodes =
            (0..count).map(|_| OrderedNode::open(cluster.add_upcoming(&self.template_node)));
        let (owner, state, nodes) = (OrderOwner::Minimum, OrderState::Planned, nodes.collect());
        (self.orders).extend((count > 0).then_some(Order {
            owner,
            placed_at: ctx.now,
            state,
            nodes,
        }));
    }

    /// Whoever paused the group may change its size, and Muster must not undo that afterwards.
    pub fn leave_alone_if_paused(&mut self, scope: &mut NodeGroupScope<'_>) {
        if self.paused().is_some() && !self.calls.is_changing() {
            self.cancel_orders(scope, |order| order.state < OrderState::Confirmed);
            self.follow_removals(scope);
            self.condemned.clear();
            self.target = self.target.and(Some(self.size()));
        }
    }

    /// The maximum can be lowered, and a removal that an order counted on can be called off.
    pub fn keep_maximum(&mut self, scope: &mut NodeGroupScope<'_>) {
        while self.committed() > self.max_size()
            && let Some(newest) =
                (self.orders.iter()).rposition(|it| it.state < OrderState::Confirmed)
        {
            let order = self.orders.remove(newest);
            self.give_back(scope, order);
        }
        // What is left over is size that someone else took away.
        self.target = self.target.min(Some(self.max_size().max(self.size())));
    }

    /// Adds planned orders to the target. One for a request waits until the request is known to be
    /// Muster's, or two autoscalers could buy for it.
    pub fn record_orders(&mut self, scope: &mut NodeGroupScope<'_>) {
        for index in 0..self.orders.len() {
            let (order, count) = (&self.orders[index], self.orders[index].count());
            let is_accepted = (order.booking(scope.requests)).is_some_and(|it| it.is_accepted());
            let is_ours = is_accepted || !order.is_for_a_request();
            if order.state == OrderState::Planned && is_ours && self.open_target() {
                self.orders[index].state = OrderState::Recorded;
                self.move_target(count.try_into().unwrap_or(i32::MAX));
                self.created |= self.is_absent();
                self.note(scope.ctx, ScalingEventKind::Ordered, count);
            }
        }
        // Nodes that are being removed make the size look as if it had grown.
        let has_grown = self.removing.is_empty() && self.target.is_some_and(|it| self.size() >= it);
        if self.calls.just_looked() && has_grown {
            let recorded = self
                .orders
                .iter_mut()
                .filter(|it| it.state == OrderState::Recorded);
            recorded.for_each(|order| order.state = OrderState::Confirmed);
        }
    }

    /// Sets the target to the provider's size unless there is one, and returns whether there is now.
    /// The size must be fresh: whatever differs from the target is bought or given back.
    pub fn open_target(&mut self) -> bool {
        if self.target.is_none() && self.calls.just_looked() {
            self.target = Some(self.size());
            self.note_failed_instances();
        } else if self.target.is_none() {
            self.calls.look_soon();
        }
        self.target.is_some()
    }

    pub fn fail_orders(&mut self, scope: &mut NodeGroupScope<'_>) {
        if self.spec.deleting {
            return self.cancel_orders(scope, |order| !order.is_foreign());
        }
        let failure = self.instances().iter().find_map(|it| match &it.state {
            InstanceState::Failed(why) if !self.failed_before.contains(&it.id) => {
                Some(format!("instance {} failed: {why}", it.id))
            }
            _ => None,
        });
        let stockout = self
            .provider_status
            .as_ref()
            .and_then(|it| it.stockout.clone());
        let is_news = !std::mem::replace(&mut self.had_stockout, stockout.is_some());
        // A stockout that was there before an order says nothing of it until the list is newer.
        let has_waited = self.orders.iter().any(|it| {
            it.state == OrderState::Confirmed
                && it.is_bought()
                && it.unfilled() > 0
                && self.calls.answered_at
                    >= Some(it.placed_at + self.hazards().listing_lag.max(USUAL_LISTING_LAG))
        });
        let stockout = stockout
            .filter(|_| is_news || has_waited)
            .map(|why| format!("the cloud has no machine for it: {why}"));

        if let Some(cause) = failure.or(stockout)
            && let Some(newest) =
                (self.orders.iter()).rposition(|it| it.is_bought() && it.unfilled() > 0)
        {
            let order = self.orders.remove(newest);
            self.fail_order(scope, order, cause.into());
            self.note_failed_instances();
        }
        for order in std::mem::take(&mut self.orders) {
            let deadline = order.placed_at + self.spec.provision_timeout;
            if order.is_delivered() || !self.is_due(scope.ctx, deadline) {
                self.orders.push(order);
            } else if order.is_bought() {
                let cause = self.why_late(scope, &order);
                self.settle_samples(|name| {
                    order.nodes.iter().any(|it| it.node.as_ref() == Some(name))
                });
                scope.dirty.insert(self.spec.name.clone());
                if !self.is_zero_or_max() {
                    self.condemn(scope, order.unfilled());
                }
                self.fail_order(scope, order, cause);
            } else {
                // The group is not to blame for an order that it never got.
                self.overdue += if order.is_foreign() {
                    order.unfilled()
                } else {
                    0
                };
                self.give_back(scope, order);
            }
        }
    }

    pub fn fail_order(&mut self, scope: &mut NodeGroupScope<'_>, order: Order, cause: Name) {
        self.note(
            scope.ctx,
            ScalingEventKind::Failed(cause.clone()),
            order.count(),
        );
        self.back_off(cause, scope.ctx.now);
        self.give_back(scope, order);
    }

    fn why_late(&self, scope: &NodeGroupScope<'_>, order: &Order) -> Name {
        let laggard = order.nodes.iter().find_map(|ordered| {
            let name = ordered.node.as_ref()?;
            let node = scope.cluster.node_id(name)?;
            let why = self.why_undelivered(scope, ordered.upcoming?, node)?;
            Some(format!("; node {name} {why}"))
        });
        let usable = order
            .nodes
            .iter()
            .filter(|it| it.upcoming.is_none())
            .count();
        let (all, seconds) = (order.count(), self.spec.provision_timeout.as_secs());
        let detail = laggard.unwrap_or_default();
        format!("{usable} of {all} nodes were usable after {seconds} s{detail}").into()
    }

    fn note_failed_instances(&mut self) {
        self.failed_before = self.failed_instances().map(|it| it.id.clone()).collect();
    }
}
