//! The registered nodes, by name, provider id and group.

use crate::model::{Instance, Map, Name, NodeId, NodeMarks, NodeSpec, OrderedSet, Set, Time};

#[derive(Default)]
pub struct NodeState {
    pub name: Name,
    pub provider_id: Option<Name>,
    /// By its label, or because the group's provider named it.
    pub group: Option<Name>,
    pub quarantined_until: Time,
    pub has_been_ready: bool,
    pub has_been_usable: bool,
    /// Whether it could not take what was booked on it, or has filled a second order already.
    pub is_not_to_reuse: bool,
    pub unready_since: Option<Time>,
    pub removing: bool,
    pub idle_since: Option<Time>,
    /// The marks that it has been asked to get, and has not shown yet.
    pub asked: Option<NodeMarks>,
}

#[derive(Default)]
pub struct NodeIndex {
    states: Map<NodeId, NodeState>,
    ids: Map<Name, NodeId>,
    by_provider_id: Map<Name, Name>,
    members: Map<Name, OrderedSet<Name>>,
    unready: Set<NodeId>,
    /// The groups that exist. A node may carry the label of one that has been renamed.
    pub groups: Set<Name>,
}

impl NodeIndex {
    pub fn get(&self, id: NodeId) -> Option<&NodeState> {
        self.states.get(&id)
    }

    /// The caller must not change what the node is indexed by.
    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut NodeState> {
        self.states.get_mut(&id)
    }

    pub fn named(&self, name: &Name) -> Option<&NodeState> {
        self.get(*self.ids.get(name)?)
    }

    pub fn count(&self) -> usize {
        self.states.len()
    }

    /// The nodes that have a provider ID and no group, in no order.
    pub fn outsiders(&self) -> impl Iterator<Item = &NodeState> {
        self.states
            .values()
            .filter(|it| !self.exists(it.group.as_ref()) && it.provider_id.is_some())
    }

    fn exists(&self, group: Option<&Name>) -> bool {
        group.is_some_and(|it| self.groups.contains(it))
    }

    /// In no order.
    pub fn unready(&self) -> impl Iterator<Item = &NodeState> {
        self.unready.iter().filter_map(|id| self.get(*id))
    }

    pub fn members(&self, group: &Name) -> OrderedSet<Name> {
        self.members.get(group).cloned().unwrap_or_default()
    }

    /// The instance's node, if that has registered.
    pub fn name_of(&self, instance: &Instance) -> Option<Name> {
        let named = (instance.node.as_ref()).filter(|name| self.ids.contains_key(*name));
        let by_id = || self.by_provider_id.get(instance.provider_id.as_ref()?);
        named.or_else(by_id).cloned()
    }

    /// Makes a node a member unless it has a group, and returns it if so.
    pub fn adopt(&mut self, name: &Name, group: &Name) -> Option<NodeId> {
        let id = *self.ids.get(name)?;
        (!self.exists(self.get(id)?.group.as_ref())).then(|| {
            self.set_group(id, Some(group.clone()));
            id
        })
    }

    /// Files a node under its label and provider id, and returns its group before and after.
    pub fn put(&mut self, id: NodeId, node: &NodeSpec, now: Time) -> [Option<Name>; 2] {
        self.ids.insert(node.name.clone(), id);
        let new = || NodeState {
            name: node.name.clone(),
            ..NodeState::default()
        };
        let state = self.states.entry(id).or_insert_with(new);
        state.has_been_ready |= node.ready;
        state.unready_since = node
            .is_unready()
            .then(|| state.unready_since.or(node.ready_changed).unwrap_or(now));
        match state.unready_since {
            Some(_) => self.unready.insert(id),
            None => self.unready.remove(&id),
        };
        if let Some(old) = std::mem::replace(&mut state.provider_id, node.provider_id.clone()) {
            self.by_provider_id.remove(&old);
        }
        (self.by_provider_id).extend(node.provider_id.clone().map(|it| (it, node.name.clone())));
        let before = state.group.clone();
        let is_stale = self.exists(before.as_ref()) && !self.exists(node.marks.group.as_ref());
        let label = node.marks.group.clone().filter(|_| !is_stale);
        let after = label.or(before.clone());
        if before != after {
            self.set_group(id, after.clone());
        }
        [before, after]
    }

    /// Returns the node, and the group that it had.
    pub fn remove(&mut self, name: &Name) -> Option<(NodeId, Option<Name>)> {
        let id = self.ids.remove(name)?;
        let group = self.get(id)?.group.clone();
        self.set_group(id, None);
        self.unready.remove(&id);
        if let Some(provider_id) = self.states.remove(&id)?.provider_id {
            self.by_provider_id.remove(&provider_id);
        }
        Some((id, group))
    }

    fn set_group(&mut self, id: NodeId, group: Option<Name>) {
        let Some(state) = self.states.get_mut(&id) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut state.group, group.clone())
            && let Some(members) = self.members.get_mut(&old)
            && members.swap_remove(&state.name)
            && members.is_empty()
        {
            self.members.remove(&old);
        }
        if let Some(group) = group {
            (self.members.entry(group).or_default()).insert(state.name.clone());
        }
    }
}
