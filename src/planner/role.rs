//! What one group asks for.

use super::Ask;
use crate::model::{Name, NodeId, ShapeRef, Topology};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    pub name: Name,
    pub ask: Ask,
    pub topology: Topology,
    /// The node of each member that has one. Only a topology needs them.
    pub placed_on: Vec<NodeId>,
    /// In the order in which they run.
    pub afterwards: Vec<Afterwards>,
}

/// Pods that come only once others of their job have ended, and so may use the same room.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Afterwards {
    pub ask: Ask,
    /// How many of the pods that were planned before have ended by then, beyond those of earlier steps.
    pub planned_ended: Vec<(ShapeRef, u32)>,
    /// The same for pods that run now.
    pub running_ended: Vec<(NodeId, ShapeRef)>,
}

impl Role {
    pub fn of(ask: Ask) -> Self {
        Self {
            ask,
            ..Self::default()
        }
    }

    pub fn pending(&self) -> u32 {
        self.ask.pending()
    }

    pub(super) fn at_minimum(&self) -> Self {
        Self {
            ask: self.ask.at_minimum(),
            ..self.clone()
        }
    }

    pub(super) fn in_full(&self) -> Self {
        let mut role = self.clone();
        role.ask.needed = self.pending();
        role
    }

    /// Whether it needs all its members and nothing else, so that its demands can be pooled with others'.
    pub(super) fn is_plain(&self) -> bool {
        !self.stands_apart() && self.pending() == self.ask.needed
    }

    /// Whether more than its members' shapes decides where they go.
    pub(super) fn stands_apart(&self) -> bool {
        self.topology.depth() > 0 || !self.afterwards.is_empty()
    }

    /// Takes a member that has been placed off the ask. Returns false if it has none of that shape.
    pub(super) fn take(&mut self, node: NodeId, shape: &ShapeRef) -> bool {
        let is_own = self.ask.take(shape);
        self.placed_on.extend(is_own.then_some(node));
        is_own
    }
}
