//! Node selectors and node affinity.

use crate::model::{NodeSpec, NodeView, Rejection, Shape};
use crate::planner::extension_points::{NodeFilter, Score, weighted_mean};

pub struct NodeAffinity;

impl NodeFilter for NodeAffinity {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        let selected = shape
            .node_selector
            .iter()
            .all(|(key, value)| node.labels.get(key) == Some(value))
            && node.is_among(shape.required_nodes.as_deref());
        if !shape
            .claim_nodes
            .iter()
            .all(|terms| node.is_among(Some(terms)))
        {
            Err(Rejection::ClaimElsewhere)
        } else if selected {
            Ok(())
        } else {
            Err(Rejection::NodeAffinity)
        }
    }
}

impl Score for NodeAffinity {
    /// The share of the preferences' weight that the node meets.
    fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        weighted_mean(shape.preferred_nodes.iter().map(|(weight, term)| {
            (
                *weight,
                f64::from(term.matches(&node.spec.name, &node.spec.labels)),
            )
        }))
    }
}
