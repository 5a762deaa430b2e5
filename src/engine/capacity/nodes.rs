//! What capacity needs to know of each node: its group, whether it is idle, and Muster's marks on it.

use std::time::Duration;

use super::booking::Booking;
use crate::engine::{Effect, Engine, Provisioning, Timer};
use crate::model::{
    Instance, Map, Name, NodeId, NodeMarks, NodeSpec, OrderedSet, Stage, Time, Version,
};

/// A new node without the node-group label may be one that was ordered. It takes no pod for this
/// long, or until a provider has named it.
const QUARANTINE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct State {
    name: Name,
    provider_id: Option<Name>,
    /// By its label, or because the group's provider named it.
    group: Option<Name>,
    quarantined_until: Time,
    has_been_usable: bool,
    removing: bool,
    idle_since: Option<Time>,
    /// The marks that it has been asked to get, and has not shown yet.
    asked: Option<NodeMarks>,
}

#[derive(Default)]
pub struct Nodes {
    states: Map<NodeId, State>,
    ids: Map<Name, NodeId>,
    by_provider_id: Map<Name, Name>,
    members: Map<Name, OrderedSet<Name>>,
    /// How many pods each node has, apart from DaemonSet and mirror pods.
    work: Map<NodeId, u32>,
    seen: Version,
}

impl Nodes {
    pub fn members(&self, group: &Name) -> impl Iterator<Item = &Name> {
        self.members.get(group).into_iter().flatten()
    }

    /// The instance's node, if that has registered.
    pub fn name_of(&self, instance: &Instance) -> Option<Name> {
        let named = instance
            .node
            .as_ref()
            .filter(|name| self.ids.contains_key(*name));
        named
            .or_else(|| self.by_provider_id.get(instance.provider_id.as_ref()?))
            .cloned()
    }

    /// Makes a node a member unless it has a group, and returns it if so.
    pub fn claim(&mut self, name: &Name, group: &Name) -> Option<NodeId> {
        let id = *self.ids.get(name)?;
        self.states.get(&id)?.group.is_none().then(|| {
            self.set_group(id, Some(group.clone()));
            id
        })
    }

    pub fn deliver(&mut self, id: NodeId) {
        if let Some(state) = self.states.get_mut(&id) {
            state.has_been_usable = true;
        }
    }

    /// Records what its supply has found of a node, and returns whether its marks must change.
    pub fn set_standing(&mut self, id: NodeId, usable: bool, removing: bool) -> bool {
        self.states.get_mut(&id).is_some_and(|state| {
            state.has_been_usable |= usable;
            std::mem::replace(&mut state.removing, removing) != removing
        })
    }

    pub fn has_been_usable(&self, id: NodeId) -> bool {
        self.states
            .get(&id)
            .is_some_and(|state| state.has_been_usable)
    }

    pub fn has_work(&self, id: NodeId) -> bool {
        self.work.contains_key(&id)
    }

    pub fn idle_since(&self, id: NodeId) -> Option<Time> {
        self.states.get(&id)?.idle_since
    }

    pub fn restart_idle_time(&mut self, id: NodeId, now: Time) {
        if let Some(state) = self.states.get_mut(&id) {
            state.idle_since = state.idle_since.and(Some(now));
        }
    }

    fn set_group(&mut self, id: NodeId, group: Option<Name>) {
        let Some(state) = self.states.get_mut(&id) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut state.group, group.clone())
            && let Some(members) = self.members.get_mut(&old)
        {
            members.swap_remove(&state.name);
            if members.is_empty() {
                self.members.remove(&old);
            }
        }
        if let Some(group) = group {
            self.members
                .entry(group)
                .or_default()
                .insert(state.name.clone());
        }
    }

    /// Files a node under its label and provider id, and returns its group before and after.
    fn put(&mut self, id: NodeId, node: &NodeSpec) -> [Option<Name>; 2] {
        self.ids.insert(node.name.clone(), id);
        let state = self.states.entry(id).or_insert_with(|| State {
            name: node.name.clone(),
            ..State::default()
        });
        if let Some(old) = std::mem::replace(&mut state.provider_id, node.provider_id.clone()) {
            self.by_provider_id.remove(&old);
        }
        self.by_provider_id.extend(
            node.provider_id
                .clone()
                .map(|provider_id| (provider_id, node.name.clone())),
        );
        let before = state.group.clone();
        let after = node.marks.group.clone().or(before.clone());
        if before != after {
            self.set_group(id, after.clone());
        }
        [before, after]
    }

    /// Returns the group that it had.
    fn remove(&mut self, name: &Name) -> Option<Name> {
        let id = self.ids.remove(name)?;
        let group = self.states.get(&id)?.group.clone();
        self.set_group(id, None);
        if let Some(provider_id) = self.states.remove(&id)?.provider_id {
            self.by_provider_id.remove(&provider_id);
        }
        group
    }
}

impl Engine {
    /// For a node that has just been added or has changed.
    pub(in crate::engine) fn node_changed(&mut self, name: &Name) {
        let Some((id, node)) = self.cluster.find(name) else {
            return;
        };
        let capacity = &mut self.capacity;
        let before = capacity
            .nodes
            .states
            .get(&id)
            .map(|state| state.provider_id.clone());
        let groups = capacity.nodes.put(id, node.spec);
        capacity.stale_nodes.insert(id);
        if groups[1].is_none() && before.as_ref() != Some(&node.spec.provider_id) {
            let mut awaited = false;
            for (name, supply) in &mut capacity.supplies {
                capacity.stale_supplies.insert(name.clone());
                if supply.orders.iter().any(|order| order.unfilled() > 0) {
                    supply.calls.look_soon();
                    awaited = true;
                }
            }
            if let Some(state) = capacity
                .nodes
                .states
                .get_mut(&id)
                .filter(|_| awaited && node.spec.provider_id.is_some())
            {
                state.quarantined_until = self.now + QUARANTINE;
                self.timers
                    .insert((state.quarantined_until, Timer::Node(id)));
            }
        }
        capacity.stale_supplies.extend(groups.into_iter().flatten());
    }

    pub(in crate::engine) fn node_removed(&mut self, name: &Name) {
        if let Some(&id) = self.capacity.nodes.ids.get(name) {
            // At once, or the node's slot would look unwanted before its booking knows of the loss.
            self.drop_places(id, None);
            self.capacity.stale_nodes.insert(id);
        }
        self.capacity
            .stale_supplies
            .extend(self.capacity.nodes.remove(name));
    }

    pub(in crate::engine) fn wake_node(&mut self, id: NodeId) {
        self.capacity.stale_nodes.insert(id);
    }

    /// Counts a pod that keeps its node from being idle, as it comes or goes.
    pub(in crate::engine) fn count_work(&mut self, node: NodeId, arrives: bool) {
        let work = self.capacity.nodes.work.entry(node).or_default();
        *work = if arrives {
            *work + 1
        } else {
            work.saturating_sub(1)
        };
        if *work == 0 {
            self.capacity.nodes.work.remove(&node);
        }
    }

    pub(super) fn is_idle(&self, id: NodeId) -> bool {
        let has_claim = self
            .cluster
            .name_of(id)
            .is_some_and(|name| self.devices.is_tied(name));
        !has_claim
            && !self.capacity.nodes.has_work(id)
            && self.cluster.holds_on(id).next().is_none()
    }

    pub(super) fn review_nodes(&mut self) {
        let capacity = &mut self.capacity;
        let seen = std::mem::replace(&mut capacity.nodes.seen, self.cluster.version());
        if !(capacity.supplies.is_empty() && capacity.bookings.is_empty()) {
            capacity
                .stale_nodes
                .extend(self.cluster.changes_since(seen).map(|(id, _)| id));
        }
        for id in std::mem::take(&mut self.capacity.stale_nodes) {
            self.stage_outsider(id);
            self.drop_lost_places(id);
            self.follow_idleness(id);
            self.mark(id);
        }
    }

    /// A supply stages its own members.
    fn stage_outsider(&mut self, id: NodeId) {
        let Some(state) = self.capacity.nodes.states.get_mut(&id) else {
            return;
        };
        if state
            .group
            .as_ref()
            .is_none_or(|group| !self.capacity.supplies.contains_key(group))
        {
            state.removing = false;
            self.cluster.set_stage(
                id,
                if self.now < state.quarantined_until {
                    Stage::Starting
                } else {
                    Stage::Usable
                },
            );
        }
    }

    /// Backs off the group of a new node that cannot take what was booked on it.
    pub(super) fn blame_template(&mut self, id: NodeId) {
        let capacity = &mut self.capacity;
        if let Some(State {
            name,
            group: Some(group),
            ..
        }) = capacity.nodes.states.get(&id)
            && let Some(supply) = capacity.supplies.get_mut(group)
        {
            let cause = format!("node {name} has less room than its template leaves");
            supply.back_off(cause.into(), self.now);
            capacity.stale_supplies.insert(group.clone());
        }
    }

    fn bookings_on(&self, id: NodeId) -> impl Iterator<Item = &Booking> {
        let holders = self
            .cluster
            .holds_on(id)
            .filter_map(|(_, hold)| hold.holder.booking());
        holders.filter_map(|holder| self.capacity.bookings.get(holder))
    }

    /// Whether a booking that has waited for nodes has a place on this one, which came after its
    /// request. Unlike the order that brought the node, these facts survive a restart.
    pub(super) fn is_new_and_booked(&self, id: NodeId) -> bool {
        self.cluster.node(id).is_some_and(|node| {
            let mut bookings = self.bookings_on(id);
            bookings.any(|booking| booking.bought && booking.request.created <= node.spec.created)
        })
    }

    fn follow_idleness(&mut self, id: NodeId) {
        let idle = self.is_idle(id)
            && self
                .cluster
                .node(id)
                .is_some_and(|node| node.spec.stage != Stage::Starting);
        let Some(state) = self.capacity.nodes.states.get_mut(&id) else {
            return;
        };
        let Some(supply) = state
            .group
            .as_ref()
            .and_then(|group| self.capacity.supplies.get_mut(group))
        else {
            state.idle_since = None;
            return;
        };
        if idle && state.idle_since.is_none() {
            Self::wake_supply_at(
                &mut self.timers,
                supply,
                self.now + supply.spec.scale_down_after,
            );
        } else if !idle && state.removing {
            // On a timer rather than at once, or this review and the supply's would call each other.
            Self::wake_supply_at(&mut self.timers, supply, self.now);
        }
        state.idle_since = idle.then(|| state.idle_since.unwrap_or(self.now));
    }

    fn mark(&mut self, id: NodeId) {
        if matches!(
            self.settings.provisioning,
            Provisioning::External | Provisioning::Off
        ) {
            return;
        }
        let defended = self.bookings_on(id).next().is_some()
            && !self
                .bookings_on(id)
                .any(|booking| booking.expects_foreign_pods);
        let is_untouched = self.is_new_and_booked(id) && !self.capacity.nodes.has_work(id);
        let Some((node, state)) = self
            .cluster
            .node(id)
            .zip(self.capacity.nodes.states.get_mut(&id))
        else {
            return;
        };
        let shown = &node.spec.marks;
        let begun = shown.booked || state.asked.as_ref().is_some_and(|asked| asked.booked);
        let wanted = NodeMarks {
            group: state.group.clone(),
            booked: defended && (begun || (is_untouched && state.group.is_some())),
            removing: state.removing,
        };
        // A write that is under way may yet land, so even marks that are shown are asked for again.
        if state.asked.as_ref().unwrap_or(shown) != &wanted {
            self.effects
                .push(Effect::Mark(state.name.clone(), wanted.clone()));
        }
        state.asked = (wanted != *shown).then_some(wanted);
    }
}
