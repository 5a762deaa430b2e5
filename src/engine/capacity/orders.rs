//! The life of an order: recorded, then delivered, or given back.

use super::notices;
use super::supply::{Order, Owner, Progress, Slot, Supply};
use crate::engine::{Effect, Engine, ScalingEvent, ScalingEventKind};
use crate::model::{GangId, InstanceState, Name, NodeId};

impl Engine {
    /// Orders what the group lacks of its minimum, as far as the cluster's limits allow.
    pub(super) fn keep_minimum(&mut self, supply: &mut Supply) {
        let lacking = supply.min_size().saturating_sub(supply.committed());
        let option = self.option(supply);
        if lacking == 0 || option.template_node.is_err() {
            return;
        }
        let headroom = self.planner.headroom(&self.cluster, &option);
        let count = if option.zero_or_max {
            headroom
        } else {
            lacking.min(headroom)
        };
        let slots: Vec<_> = (0..count)
            .map(|_| Slot::open(self.cluster.expect(&supply.template_node)))
            .collect();
        if !slots.is_empty() {
            supply.orders.push(Order {
                owner: Owner::Minimum,
                placed_at: self.now,
                progress: Progress::Planned,
                slots,
            });
        }
    }

    /// Adds planned orders to the target. One for a request waits until the request is known to be
    /// Muster's, or two autoscalers could buy for it.
    pub(super) fn record_orders(&mut self, supply: &mut Supply) {
        for index in 0..supply.orders.len() {
            let order = &supply.orders[index];
            let is_ours = match &order.owner {
                Owner::Request(key, uid) => self
                    .capacity
                    .bookings
                    .find(key, uid)
                    .is_some_and(|booking| booking.is_accepted()),
                Owner::Minimum | Owner::Foreign => true,
            };
            let nodes = order.slots.len() as u32;
            if order.progress == Progress::Planned && is_ours && open_ledger(supply) {
                supply.orders[index].progress = Progress::Recorded;
                supply.move_target(nodes.try_into().unwrap_or(i32::MAX));
                supply.created |= supply
                    .provider_status
                    .as_ref()
                    .is_some_and(|provider_status| provider_status.absent);
                self.note(supply, ScalingEventKind::Ordered, nodes);
            }
        }
        // Nodes that are being removed make the size look as if it had grown.
        let has_grown = supply.removing.is_empty()
            && supply.target.is_some_and(|target| supply.size() >= target);
        if supply.calls.just_looked() && has_grown {
            let recorded = supply
                .orders
                .iter_mut()
                .filter(|order| order.progress == Progress::Recorded);
            recorded.for_each(|order| order.progress = Progress::Confirmed);
        }
    }

    pub(super) fn fail_orders(&mut self, supply: &mut Supply) {
        if supply.spec.deleting {
            return self.cancel_orders(supply, |order| order.owner != Owner::Foreign);
        }
        let failure = supply
            .instances()
            .iter()
            .find_map(|instance| match &instance.state {
                InstanceState::Failed(why) if !supply.failed_before.contains(&instance.id) => {
                    Some((instance.id.clone(), why.clone()))
                }
                _ => None,
            });
        if let Some((id, why)) = failure
            && let Some(newest) = supply
                .orders
                .iter()
                .rposition(|order| order.is_bought() && order.unfilled() > 0)
        {
            let order = supply.orders.remove(newest);
            self.fail_order(supply, order, format!("instance {id} failed: {why}").into());
            note_failed_instances(supply);
        }

        for order in std::mem::take(&mut supply.orders) {
            if order.is_delivered()
                || !self.is_due(supply, order.placed_at + supply.spec.provision_timeout)
            {
                supply.orders.push(order);
                continue;
            }
            let laggard = order.slots.iter().find_map(|slot| {
                let (node, _) = self.cluster.find(slot.node.as_ref()?)?;
                Some((
                    slot.node.clone()?,
                    self.why_undelivered(supply, slot.stand_in?, node)?,
                ))
            });
            let cause = notices::timeout(&order, laggard, supply.spec.provision_timeout);
            if order.owner == Owner::Foreign {
                supply.overdue += order.unfilled();
            }
            // The group is not to blame for an order that it never got.
            if order.is_bought() {
                self.fail_order(supply, order, cause);
            } else {
                self.abandon(supply, order);
            }
        }
    }

    /// The maximum can be lowered, and a removal that an order counted on can be called off.
    pub(super) fn keep_maximum(&mut self, supply: &mut Supply) {
        while supply.committed() > supply.max_size()
            && let Some(newest) = supply
                .orders
                .iter()
                .rposition(|order| order.progress < Progress::Confirmed)
        {
            let order = supply.orders.remove(newest);
            self.abandon(supply, order);
        }
        // What is left over is size that someone else took away.
        supply.target = supply
            .target
            .min(Some(supply.max_size().max(supply.size())));
    }

    pub(super) fn fail_order(&mut self, supply: &mut Supply, order: Order, cause: Name) {
        self.note(
            supply,
            ScalingEventKind::Failed(cause.clone()),
            order.slots.len() as u32,
        );
        supply.back_off(cause, self.now);
        self.abandon(supply, order);
    }

    /// Ends orders through no fault of the group's. Their bookings plan anew.
    pub(super) fn cancel_orders(&mut self, supply: &mut Supply, which: impl Fn(&Order) -> bool) {
        for order in supply
            .orders
            .extract_if(.., |order| which(order))
            .collect::<Vec<_>>()
        {
            self.abandon(supply, order);
        }
    }

    /// Closes the orders that have served, and gives back each slot that no booking has a place on.
    pub(super) fn settle_orders(&mut self, supply: &mut Supply) {
        for mut order in std::mem::take(&mut supply.orders) {
            let booking = match &order.owner {
                Owner::Request(key, uid) => Some(self.capacity.bookings.find(key, uid)),
                Owner::Minimum | Owner::Foreign => None,
            };
            let has_work = || {
                order
                    .slots
                    .iter()
                    .filter_map(|slot| self.node_of_slot(slot))
                    .any(|node| self.is_in_use(node))
            };
            let indivisible = supply.is_zero_or_max();
            let served = booking.is_none_or(|booking| {
                booking.is_some_and(|booking| booking.status.holds) || (indivisible && has_work())
            });
            if served && order.is_delivered() {
                self.close_order(supply, &order);
                continue;
            }
            // A booking that awaits its turn has no places, and may well want these again.
            if let Some(booking) =
                booking.filter(|booking| booking.is_none_or(|booking| !booking.awaits_turn()))
            {
                let own = booking.map(|booking| booking.id);
                let is_used = |slot: &Slot| {
                    own.is_some_and(|own| self.holders_of(slot).any(|holder| holder == own))
                };
                if !(indivisible && (order.slots.iter().any(is_used) || has_work())) {
                    let unused = order.slots.extract_if(.., |slot| !is_used(slot)).collect();
                    self.pass_on(
                        supply,
                        Order {
                            owner: order.owner.clone(),
                            slots: unused,
                            ..order
                        },
                    );
                }
            }
            if !order.slots.is_empty() {
                supply.orders.push(order);
            }
        }
    }

    fn close_order(&mut self, supply: &mut Supply, order: &Order) {
        if order.is_bought() && !order.slots.is_empty() {
            supply.created = false;
            supply.backoff.take_if(|backoff| backoff.until <= self.now);
            self.note(
                supply,
                ScalingEventKind::Delivered(self.now.since(order.placed_at)),
                order.slots.len() as u32,
            );
        }
    }

    /// Hands each slot to another booking that has a place on it, and gives back the rest.
    fn pass_on(&mut self, supply: &mut Supply, mut unused: Order) {
        let heir_of = |slot: &Slot| {
            self.holders_of(slot)
                .find_map(|holder| self.capacity.bookings.get(holder))
        };
        let first_heir = unused
            .slots
            .iter()
            .find_map(heir_of)
            .filter(|_| supply.is_zero_or_max());
        let mut heirs: Vec<Order> = Vec::new();
        for slot in std::mem::take(&mut unused.slots) {
            let Some(heir) = first_heir
                .or_else(|| heir_of(&slot))
                .map(|heir| &heir.request)
            else {
                unused.slots.push(slot);
                continue;
            };
            match heirs.iter_mut().find(|order| order.is_for(&heir.uid)) {
                Some(order) => order.slots.push(slot),
                None => heirs.push(Order {
                    owner: Owner::Request(heir.key.clone(), heir.uid.clone()),
                    slots: vec![slot],
                    ..unused
                }),
            }
        }
        supply.orders.extend(heirs);
        self.abandon(supply, unused);
    }

    /// Lowers the target by the nodes that never came, and removes those that came and are idle.
    fn abandon(&mut self, supply: &mut Supply, order: Order) {
        let own = match &order.owner {
            Owner::Request(key, uid) => self
                .capacity
                .bookings
                .find(key, uid)
                .map(|booking| booking.id),
            Owner::Minimum | Owner::Foreign => None,
        };
        for slot in &order.slots {
            if let Some(stand_in) = slot.stand_in {
                self.drop_stand_in(stand_in);
            } else if let Some(node) = self.node_of_slot(slot).filter(|_| own.is_some()) {
                self.drop_places(node, own);
            }
        }
        if !order.is_bought() {
            return;
        }
        let mut given_back = order.unfilled();
        supply.move_target(-i32::try_from(given_back).unwrap_or(i32::MAX));
        for name in order.slots.into_iter().filter_map(|slot| slot.node) {
            if supply.committed() > supply.min_size() && self.is_removable(&name) {
                self.begin_removal(supply, name);
                given_back += 1;
            }
        }
        self.note(supply, ScalingEventKind::GivenBack, given_back);
    }

    /// Whether pods are on the node, or being bound to it.
    fn is_in_use(&self, node: NodeId) -> bool {
        self.capacity.nodes.has_work(node)
            || self
                .cluster
                .holds_on(node)
                .any(|(_, hold)| hold.holder.booking().is_none())
    }

    /// Where the slot's places are: on its stand-in, or on its node once that is delivered.
    fn node_of_slot(&self, slot: &Slot) -> Option<NodeId> {
        slot.stand_in
            .or_else(|| Some(self.cluster.find(slot.node.as_ref()?)?.0))
    }

    fn holders_of(&self, slot: &Slot) -> impl Iterator<Item = GangId> {
        self.node_of_slot(slot)
            .into_iter()
            .flat_map(|node| self.cluster.holds_on(node))
            .filter_map(|(_, hold)| hold.holder.booking())
    }

    pub(super) fn note(&mut self, supply: &Supply, kind: ScalingEventKind, nodes: u32) {
        if nodes > 0 {
            let (group, uid) = (supply.spec.name.clone(), supply.spec.uid.clone());
            self.effects.push(Effect::Note(ScalingEvent {
                group,
                uid,
                kind,
                nodes,
            }));
        }
    }
}

/// Sets the target to the provider's size unless there is one, and returns whether there is now.
/// The size must be fresh: whatever differs from the target is bought or given back.
pub fn open_ledger(supply: &mut Supply) -> bool {
    if supply.target.is_none() && supply.calls.just_looked() {
        supply.target = Some(supply.size());
        note_failed_instances(supply);
    } else if supply.target.is_none() {
        supply.calls.look_soon();
    }
    supply.target.is_some()
}

fn note_failed_instances(supply: &mut Supply) {
    let failed = supply.failed_instances();
    supply.failed_before = failed.map(|instance| instance.id.clone()).collect();
}
