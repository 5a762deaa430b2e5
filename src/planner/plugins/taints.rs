//! Taints and cordons.

use crate::model::{NodeSpec, NodeView, Rejection, Shape, Taint};
use crate::planner::extension_points::{NodeFilter, Score};

pub struct Cordon;

impl NodeFilter for Cordon {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        if node.cordoned
            && !shape.tolerates(&Taint::no_schedule("node.kubernetes.io/unschedulable"))
        {
            return Err(Rejection::Cordoned);
        }
        Ok(())
    }
}

pub struct TaintToleration;

impl NodeFilter for TaintToleration {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        match node
            .taints
            .iter()
            .find(|taint| taint.is_hard() && !shape.tolerates(taint))
        {
            Some(taint) => Err(Rejection::Taint(taint.clone())),
            None => Ok(()),
        }
    }
}

impl Score for TaintToleration {
    fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        let taints = node.spec.taints.iter();
        let discouraging = taints
            .filter(|taint| !taint.is_hard() && !shape.tolerates(taint))
            .count();
        1.0 / (1.0 + discouraging as f64)
    }
}
