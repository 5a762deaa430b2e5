//! A node as plugins see it.

use super::{Site, Usage};
use crate::model::{Amount, ImageSpread, Inventory, NodeSpec, Storage};

/// A read-only look at a node.
#[derive(Clone, Copy, Debug)]
pub struct NodeView<'a> {
    pub spec: &'a NodeSpec,
    pub usage: &'a Usage,
    /// The whole cluster's, since a pool need not belong to one node.
    pub devices: &'a Inventory,
    pub storage: &'a Storage,
    pub images: &'a ImageSpread,
    /// `None` for a node that is in no cluster, to which the rules between pods do not apply.
    pub site: Option<Site<'a>>,
}

impl NodeView<'_> {
    /// Zero, not negative, on a node that others have overcommitted.
    pub fn free(&self, resource: &str) -> Amount {
        (self.spec.allocatable.get(resource) - self.usage.requested.get(resource)).max(0)
    }
}
