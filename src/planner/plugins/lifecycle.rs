//! Only usable nodes take pods.

use crate::model::{Lifecycle, NodeSpec, Rejection, Shape};
use crate::planner::extension_points::NodeFilter;

pub struct UsableNodes;

impl NodeFilter for UsableNodes {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        match node.lifecycle {
            Lifecycle::Usable => Ok(()),
            Lifecycle::Hypothetical | Lifecycle::Upcoming if shape.can_wait => Ok(()),
            // A pod that names the node is a DaemonSet's, and may be what the node is waiting for.
            Lifecycle::Starting if shape.is_pinned() => Ok(()),
            Lifecycle::Hypothetical | Lifecycle::Upcoming | Lifecycle::Starting => {
                Err(Rejection::Starting)
            }
            Lifecycle::Leaving => Err(Rejection::Leaving),
        }
    }
}
