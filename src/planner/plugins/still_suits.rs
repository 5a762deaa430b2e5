//! A held place is given up if its node has gone, no longer suits the pod or is overcommitted.

use crate::model::{NodeView, Rejection, Shape};
use crate::planner::Framework;
use crate::planner::framework::HoldCheck;

/// The API server accepts a Binding to any node, even one that has gone, so this must look.
pub struct NodeStillSuits;

impl HoldCheck for NodeStillSuits {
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
