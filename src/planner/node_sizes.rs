//! The sizes of the nodes that a shape may use. Like nodes count once, so that a guess at a job's later
//! pods does not walk the cluster.

use super::Planner;
use crate::model::{Cluster, Map, OrderedMap, Resources, Shape, Version};

const MAX_SHAPES: usize = 256;

/// By shape, while the nodes' specs stay the same.
#[derive(Default)]
pub struct NodeSizes {
    valid_for: Version,
    by_shape: Map<Shape, OrderedMap<Resources, u32>>,
}

impl Planner {
    /// What is allocatable on the real nodes that pass the shape's filters, and on how many.
    pub fn node_sizes(&mut self, cluster: &Cluster, shape: &Shape) -> &OrderedMap<Resources, u32> {
        let NodeSizes {
            valid_for,
            by_shape,
        } = &mut self.node_sizes;
        let now = cluster.spec_version();
        if std::mem::replace(valid_for, now) != now || by_shape.len() > MAX_SHAPES {
            by_shape.clear();
        }
        by_shape.entry(shape.clone()).or_insert_with(|| {
            let mut sizes = OrderedMap::default();
            for (_, node) in cluster.real_nodes() {
                if self.framework.filter(shape, node.spec).is_ok() {
                    *sizes.entry(node.spec.allocatable.clone()).or_default() += 1;
                }
            }
            sizes
        })
    }
}
