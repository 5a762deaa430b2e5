//! A pod that uses a new feature needs a kubelet that has it.

use crate::model::{NodeSpec, Rejection, Shape};
use crate::planner::extension_points::NodeFilter;

pub struct NodeDeclaredFeatures;

impl NodeFilter for NodeDeclaredFeatures {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        let missing = shape.features.first_shared(node.missing_features);
        missing.map_or(Ok(()), |name| Err(Rejection::Feature(name)))
    }
}
