//! Which pods are where, as far as other pods care.

use std::fmt;
use std::sync::Arc;

use super::Cluster;
use crate::model::{
    AffinityInfo, HoldId, Labels, Name, Namespaces, NodeId, OrderedSet, Shape, ShapeRef,
};

/// A node's place in its cluster, for the rules that look at the pods of other nodes.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub id: NodeId,
}

impl fmt::Debug for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl Cluster {
    pub fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// Adds, updates or removes a namespace, and returns whether anything changed.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) -> bool {
        if self.namespaces.labels.get(&name) == labels.as_ref() {
            return false;
        }
        match labels {
            Some(labels) => self.namespaces.labels.insert(name, labels),
            None => self.namespaces.labels.remove(&name),
        };
        self.namespaces.revision += 1;
        for (id, slot) in &self.slots {
            if slot.usage.affinities.values().next().is_some() {
                self.journal.usage_changed(NodeId(id));
            }
        }
        true
    }

    /// The kinds of pod that have come (`true`) or gone since the last call. Whatever was undone, as
    /// in a trial, or replaced by its like on the same node, is not among them.
    pub fn take_moves(&mut self) -> OrderedSet<(Arc<AffinityInfo>, bool)> {
        let moves = std::mem::take(&mut self.moves).into_iter();
        moves
            .map(|((_, affinity), net)| (affinity, net > 0))
            .collect()
    }

    pub fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    /// Counts a pod under a shape that differs from its old one only in its [`AffinityInfo`].
    pub fn reshape(&mut self, node: NodeId, old: &Shape, new: &Shape) {
        self.add_usage(node, new);
        self.remove_usage(node, old);
    }

    /// Likewise for a hold.
    pub fn reshape_hold(&mut self, id: HoldId, change: impl FnOnce(&ShapeRef) -> ShapeRef) {
        if let Some(hold) = self.holds.get_mut(&id) {
            let (node, new) = (hold.node, change(&hold.shape));
            let old = std::mem::replace(&mut hold.shape, new.clone());
            if old != new {
                self.reshape(node, &old, &new);
            }
        }
    }

    pub(super) fn note_move(&mut self, node: NodeId, affinity: &Arc<AffinityInfo>, change: i64) {
        let entry = self.moves.entry((node, affinity.clone()));
        let index = entry.index();
        let net = entry.or_default();
        *net += change;
        if *net == 0 {
            self.moves.swap_remove_index(index);
        }
    }
}
