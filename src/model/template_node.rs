//! A node that does not exist yet.

use std::sync::Arc;

use super::{AffinityInfo, NodeSpec, Shape, Slice};

/// A node that a group would deliver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TemplateNode {
    pub node: NodeSpec,
    /// What its DaemonSet pods will take together.
    pub overhead: Shape,
    /// Those pods, as the terms of others see them.
    pub daemons: Vec<Arc<AffinityInfo>>,
    pub slices: Vec<Slice>,
}
