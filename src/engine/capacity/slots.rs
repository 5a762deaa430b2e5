//! Matches the nodes that register with the slots that wait for them.

use std::cmp::Reverse;

use super::supply::{MAX_GROUP_SIZE, Order, Owner, Progress, Removal, Slot, Supply};
use crate::engine::Engine;
use crate::model::{
    Holder, InstanceState, Name, NodeId, NodeSpec, NodeView, OrderRecord, Set, Stage,
};

impl Engine {
    /// Finds each instance's node. One without the node-group label becomes a member by that.
    pub(super) fn match_instances(&mut self, supply: &mut Supply) {
        let nodes = &mut self.capacity.nodes;
        let instances = supply.instances().iter().enumerate();
        supply.instance_of = instances
            .filter_map(|(index, instance)| Some((nodes.name_of(instance)?, index)))
            .collect();
        for name in supply.instance_of.keys() {
            self.capacity
                .stale_nodes
                .extend(nodes.claim(name, &supply.spec.name));
        }
    }

    /// Takes up the stored ledger.
    pub(super) fn resume_orders(&mut self, supply: &mut Supply) {
        let stored = supply.spec.stored.clone();
        supply.members = self
            .capacity
            .nodes
            .members(&supply.spec.name)
            .cloned()
            .collect();
        (
            supply.resumed,
            supply.target,
            supply.created,
            supply.backoff,
        ) = (true, stored.target, stored.created, stored.backoff);
        if supply.target.is_none() {
            return;
        }
        let removal = |name| (name, Removal::new(self.now));
        supply.removing = stored.removing.into_iter().map(removal).collect();

        let mut allowance = MAX_GROUP_SIZE;
        for OrderRecord {
            request,
            count,
            placed_at,
            nodes,
        } in stored.orders
        {
            let count = count.min(allowance);
            allowance -= count;
            let mut nodes = nodes
                .into_iter()
                .filter(|name| supply.members.contains(name));
            let slots = (0..count).map(|_| Slot {
                node: nodes.next(),
                stand_in: Some(self.cluster.expect(&supply.template_node)),
            });
            let owner = request.map_or(Owner::Minimum, |(key, uid)| Owner::Request(key, uid));
            supply.orders.push(Order {
                owner,
                placed_at,
                progress: Progress::Recorded,
                slots: slots.collect(),
            });
        }

        // More slots are open than nodes are missing if some registered unseen: the newest did.
        let slotted = supply.slotted();
        let unseen = open_slots(supply).saturating_sub(missing_nodes(supply));
        let is_free = |name: &&Name| supply.is_staying(name) && !slotted.contains(*name);
        let mut newest: Vec<_> = supply.members.iter().filter(is_free).cloned().collect();
        newest.sort_by_key(|name| {
            Reverse(self.cluster.find(name).map(|(_, node)| node.spec.created))
        });
        newest
            .into_iter()
            .take(unseen as usize)
            .rev()
            .for_each(|name| fill_slot(supply, name));
    }

    pub(super) fn follow_members(&mut self, supply: &mut Supply) {
        let members = self
            .capacity
            .nodes
            .members(&supply.spec.name)
            .cloned()
            .collect();
        let before = std::mem::replace(&mut supply.members, members);
        // The provider may be replacing a lost node, which must be known before one is ordered.
        if before
            .iter()
            .any(|name| !supply.members.contains(name) && !supply.removed.contains(name))
        {
            supply.calls.doubt();
        }
        supply.removed.retain(|name| supply.members.contains(name));
        for name in supply
            .members
            .difference(&before)
            .cloned()
            .collect::<Vec<_>>()
        {
            if supply.instance(&name).is_none() {
                supply.calls.look_soon();
            }
            fill_slot(supply, name);
        }
    }

    /// Moves the places on each stand-in to its node, once that is usable.
    pub(super) fn take_delivery(&mut self, supply: &mut Supply) {
        let mut orders = std::mem::take(&mut supply.orders);
        for order in &mut orders {
            for slot in &mut order.slots {
                slot.node.take_if(|name| !supply.members.contains(name));
                let Some((node, _)) = slot.node.as_ref().and_then(|name| self.cluster.find(name))
                else {
                    slot.stand_in
                        .get_or_insert_with(|| self.cluster.expect(&supply.template_node));
                    continue;
                };
                if let Some(stand_in) = slot
                    .stand_in
                    .take_if(|stand_in| self.why_undelivered(supply, *stand_in, node).is_none())
                {
                    let holders = self
                        .cluster
                        .holds_on(stand_in)
                        .filter_map(|(_, hold)| hold.holder.booking());
                    self.capacity.stale_bookings.extend(holders);
                    self.move_places_with_devices(stand_in, node);
                    self.cluster.move_holds(stand_in, node);
                    self.cluster.forget(stand_in);
                    self.capacity.nodes.deliver(node);
                }
            }
        }
        supply.orders = orders;
    }

    /// Why a registered node cannot take its stand-in's place yet. One that never can is unlike its
    /// template: waiting for the timeout then keeps Muster from buying another of its kind at once.
    pub(super) fn why_undelivered(
        &self,
        supply: &Supply,
        stand_in: NodeId,
        node: NodeId,
    ) -> Option<String> {
        let node = self.cluster.node(node)?;
        if let Some(why) = supply.why_unusable(node) {
            return Some(why);
        }
        // Room that others took is no fault of the group's; the booking finds that out and plans anew.
        let (spec, mut usage) = (
            NodeSpec {
                stage: Stage::Usable,
                ..node.spec.clone()
            },
            Default::default(),
        );
        let framework = self.planner.framework();
        for (_, hold) in self
            .cluster
            .holds_on(stand_in)
            .filter(|(_, hold)| matches!(hold.holder, Holder::Booking(_)))
        {
            if let Some(rejection) = framework.first_rejection(
                &hold.shape.without_volumes(),
                NodeView {
                    spec: &spec,
                    usage: &usage,
                    site: None,
                    ..node
                },
            ) {
                return Some(format!("is unlike its template: {rejection}"));
            }
            usage.add(&hold.shape);
        }
        None
    }

    /// Gives slots to nodes that are on their way although Muster did not order them.
    pub(super) fn expect_foreign_nodes(&mut self, supply: &mut Supply) {
        let slotted = supply.slotted();
        for name in supply
            .members
            .iter()
            .filter(|name| !slotted.contains(*name) && !supply.removing.contains_key(*name))
        {
            let Some((id, node)) = self
                .cluster
                .find(name)
                .filter(|(_, node)| !node.spec.marks.removing)
            else {
                continue;
            };
            let placed_at = node.spec.created.min(self.now);
            let in_time = self.now < placed_at + supply.spec.provision_timeout;
            if in_time
                && !self.capacity.nodes.has_been_usable(id)
                && supply.why_unusable(node).is_some()
            {
                let slot = Slot {
                    node: Some(name.clone()),
                    stand_in: Some(self.cluster.expect(&supply.template_node)),
                };
                supply.orders.push(Order {
                    owner: Owner::Foreign,
                    placed_at,
                    progress: Progress::Confirmed,
                    slots: vec![slot],
                });
            }
        }

        // Only a fresh size tells a node that is being replaced from one that was taken away.
        if !supply.calls.just_looked() {
            return;
        }
        let failed = supply.failed_instances().count();
        let is_foreign = |order: &&Order| order.owner == Owner::Foreign;
        let expected: u32 = supply
            .orders
            .iter()
            .filter(is_foreign)
            .map(Order::unfilled)
            .sum();
        let coming = missing_nodes(supply)
            .saturating_sub(open_slots(supply) - expected)
            .saturating_sub(failed as u32);
        supply.overdue = supply.overdue.min(coming.saturating_sub(expected));
        let coming = (coming - supply.overdue).min(MAX_GROUP_SIZE);
        if coming > expected {
            let slots =
                (expected..coming).map(|_| Slot::open(self.cluster.expect(&supply.template_node)));
            let slots = slots.collect();
            supply.orders.push(Order {
                owner: Owner::Foreign,
                placed_at: self.now,
                progress: Progress::Confirmed,
                slots,
            });
        }
        let mut excess = expected.saturating_sub(coming) as usize;
        for order in supply
            .orders
            .iter_mut()
            .rev()
            .filter(|order| order.owner == Owner::Foreign)
        {
            let dropped: Vec<_> = order
                .slots
                .extract_if(.., |slot| slot.node.is_none())
                .take(excess)
                .collect();
            excess -= dropped.len();
            for stand_in in dropped.into_iter().filter_map(|slot| slot.stand_in) {
                self.drop_stand_in(stand_in);
            }
        }
    }

    pub(super) fn stage_members(&mut self, supply: &Supply) {
        let slots = supply.slots().filter(|slot| slot.stand_in.is_some());
        let starting: Set<_> = slots.filter_map(|slot| slot.node.as_ref()).collect();
        for name in &supply.members {
            let Some((id, node)) = self.cluster.find(name) else {
                continue;
            };
            let removing = supply.removing.contains_key(name)
                || supply.removed.contains(name)
                || (!supply.resumed && supply.spec.stored.removing.contains(name))
                || (node.spec.marks.removing
                    && (!supply.resumed || supply.live_instance(name).is_none()));
            let is_young = self.now < node.spec.created + supply.spec.provision_timeout;
            let stage = if removing
                || supply
                    .instance(name)
                    .is_some_and(|instance| instance.state == InstanceState::Deleting)
            {
                Stage::Leaving
            } else if starting.contains(name)
                || (!supply.resumed && is_young && supply.why_unusable(node).is_some())
            {
                Stage::Starting
            } else {
                Stage::Usable
            };
            let usable =
                supply.resumed && stage == Stage::Usable && supply.why_unusable(node).is_none();
            if self.capacity.nodes.set_standing(id, usable, removing) {
                self.capacity.stale_nodes.insert(id);
            }
            self.cluster.set_stage(id, stage);
        }
    }
}

/// Muster's own orders go first: a foreign node that never comes must not cost one of them its own.
fn fill_slot(supply: &mut Supply, node: Name) {
    let (own, foreign): (Vec<_>, Vec<_>) = supply
        .orders
        .iter_mut()
        .filter(|order| order.progress > Progress::Planned)
        .partition(|order| order.is_bought());
    if let Some(slot) = own
        .into_iter()
        .chain(foreign)
        .flat_map(|order| &mut order.slots)
        .find(|slot| slot.node.is_none())
    {
        slot.node = Some(node);
    }
}

fn open_slots(supply: &Supply) -> u32 {
    supply.orders.iter().map(Order::unfilled).sum()
}

/// How many nodes the group is meant to have and has not.
fn missing_nodes(supply: &Supply) -> u32 {
    let slotted = supply.slotted();
    let present = supply
        .members
        .iter()
        .filter(|name| slotted.contains(*name) || supply.is_staying(name));
    supply.committed().saturating_sub(present.count() as u32)
}
