//! Only usable nodes take pods.

use crate::model::{NodeSpec, Rejection, Shape, Stage};
use crate::planner::extension_points::NodeFilter;

pub struct UsableNodes;

impl NodeFilter for UsableNodes {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        match node.stage {
            Stage::Usable => Ok(()),
            Stage::Hypothetical | Stage::Upcoming if shape.can_wait => Ok(()),
            // A pod that names the node is a DaemonSet's, and may be what the node is waiting for.
            Stage::Starting if shape.is_pinned() => Ok(()),
            Stage::Hypothetical | Stage::Upcoming | Stage::Starting => Err(Rejection::Starting),
            Stage::Leaving => Err(Rejection::Leaving),
        }
    }
}
