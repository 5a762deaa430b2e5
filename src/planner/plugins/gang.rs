//! When a gang has its turn, and when it may go ahead.

use crate::model::{NodeView, Rejection, Shape};
use crate::planner::framework::{Permit, PreBind, QueueOrder};
use crate::planner::{Ask, Framework, QueueKey, QueuedGang};

/// Highest priority first; among equals, replacements; then the longest wait.
pub struct PriorityOrder;

impl QueueOrder for PriorityOrder {
    fn key(&self, gang: &QueuedGang) -> QueueKey {
        [
            -i64::from(gang.priority),
            i64::from(!gang.replacing),
            gang.since.0,
        ]
    }
}

/// Whole or nothing.
pub struct WholeGang;

impl Permit for WholeGang {
    fn permits(&self, ask: &Ask, placed: u32) -> bool {
        placed >= ask.needed
    }
}

/// The API server accepts a Binding to any node, even one that has gone, so this must look.
pub struct NodeStillSuits;

impl PreBind for NodeStillSuits {
    fn allows(&self, framework: &Framework, shape: &Shape, node: Option<NodeView<'_>>) -> bool {
        node.is_some_and(|node| {
            let within_bounds = |name| {
                node.usage.requested.get(name) - node.usage.awaited.get(name)
                    <= node.spec.allocatable.get(name)
            };
            let clashes = |port| {
                node.usage
                    .host_ports
                    .iter()
                    .filter(|used| used.conflicts_with(port))
                    .count()
            };
            let own = |port| {
                shape
                    .host_ports
                    .iter()
                    .filter(|own| own.conflicts_with(port))
                    .count()
            };
            // A plugin that fails now has accepted the node before, and must not leave a gang half bound.
            matches!(
                framework.filter(shape, node.spec),
                Ok(()) | Err(Rejection::PluginFault(_))
            ) && shape
                .requests_of(node.spec)
                .all(|(name, _)| within_bounds(name))
                && shape
                    .host_ports
                    .iter()
                    .all(|port| clashes(port) <= own(port))
        })
    }
}
