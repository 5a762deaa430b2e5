//! Prefers nodes that have the pod's images.

use crate::model::{NodeView, Shape};
use crate::planner::extension_points::Score;

// kube-scheduler's bounds: less counts for nothing, and more for each container is no better.
const LEAST_MEBIBYTES: f64 = 23.0;
const MOST_MEBIBYTES: f64 = 1000.0;

pub struct ImageLocality;

impl Score for ImageLocality {
    /// An image counts by the share of the nodes that have it, or all its pods would pile up on the
    /// first node to pull it.
    fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        let saved =
            |image| Some(f64::from(node.spec.images.mebibytes(image)?) * node.images.share(image));
        let saved: f64 = shape.images.iter().copied().filter_map(saved).sum();
        let most = MOST_MEBIBYTES * shape.images.len().max(1) as f64;
        ((saved - LEAST_MEBIBYTES) / (most - LEAST_MEBIBYTES)).clamp(0.0, 1.0)
    }
}
