//! Asks a filter again just before a pod is placed.

use crate::model::{NodeId, ShapeRef, Trial};
use crate::planner::extension_points::{Reserve, RoomFilter};

/// For a shape with devices or volumes, the search goes by the room that a node had when it began.
pub struct Recheck<F>(pub F);

impl<F: RoomFilter> Reserve for Recheck<F> {
    fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, node: NodeId) -> bool {
        (shape.needs.is_empty() && shape.volumes.is_none())
            || trial
                .node(node)
                .is_some_and(|node| self.0.room(shape, node) > 0)
    }
}
