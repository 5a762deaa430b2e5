//! Scores nodes by how full they would be.

use crate::model::{Amount, CPU, MEMORY, Name, NodeView, Shape};
use crate::planner::Scoring;
use crate::planner::config::Strategy;
use crate::planner::extension_points::{Score, weighted_mean};

// What kube-scheduler assumes of a pod without requests, so that such pods spread out too.
const ASSUMED_CPU: Amount = 100;
const ASSUMED_MEMORY: Amount = 200 << 20;

pub struct Allocation {
    strategy: Strategy,
    resources: Vec<(Name, u32)>,
    /// Empty if GPUs are not to be packed.
    packed_gpus: Vec<Name>,
}

impl Allocation {
    pub fn new(scoring: &Scoring, gpu_resources: &[Name]) -> Self {
        Self {
            strategy: scoring.strategy,
            resources: scoring
                .resources
                .clone()
                .into_iter()
                .filter(|(_, weight)| *weight > 0)
                .collect(),
            packed_gpus: if scoring.pack_gpus {
                gpu_resources.to_vec()
            } else {
                Vec::new()
            },
        }
    }

    fn by_strategy(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        let shares = || {
            let resources = self.resources.iter();
            resources.filter_map(|(name, weight)| Some((*weight, share_used(name, shape, node)?)))
        };
        let mean = weighted_mean(shares());
        match self.strategy {
            Strategy::LeastAllocated => 1.0 - mean,
            Strategy::MostAllocated => mean,
            Strategy::Balanced => {
                let squares = shares().map(|(weight, share)| (weight, (share - mean).powi(2)));
                1.0 - weighted_mean(squares).sqrt()
            }
        }
    }
}

impl Score for Allocation {
    fn score(&self, shape: &Shape, node: NodeView<'_>) -> f64 {
        // Spread GPU pods leave no whole node for the next large one.
        if let Some(gpu) = self
            .packed_gpus
            .iter()
            .find(|gpu| shape.requests.get(gpu) > 0)
        {
            let of_devices = || Some(1.0 - node.devices.idle_share(&node.spec.name)?);
            return share_used(gpu, shape, node)
                .or_else(of_devices)
                .unwrap_or(0.0);
        }
        if self.packed_gpus.is_empty() {
            return self.by_strategy(shape, node);
        }
        let idle_devices = node.devices.idle_share(&node.spec.name);
        if !shape.needs.is_empty() {
            return 1.0 - idle_devices.unwrap_or(1.0);
        }
        // CPU and memory taken on a GPU node can strand its GPUs, so any other node is better.
        let has_gpus = idle_devices.is_some()
            || self
                .packed_gpus
                .iter()
                .any(|gpu| node.spec.allocatable.get(gpu) > 0);
        (self.by_strategy(shape, node) + f64::from(!has_gpus)) / 2.0
    }
}

/// The share of a resource in use once the pod is on the node. `None` if the node has none.
fn share_used(resource: &str, shape: &Shape, node: NodeView<'_>) -> Option<f64> {
    let allocatable = node.spec.allocatable.get(resource);
    let request = shape.requests.get(resource);
    let without = |pods: u32| Amount::from(pods) + Amount::from(request == 0);
    let assumed = match resource {
        CPU => ASSUMED_CPU * without(node.usage.pods_without_cpu),
        MEMORY => ASSUMED_MEMORY * without(node.usage.pods_without_memory),
        _ => 0,
    };
    let used = node.usage.requested.get(resource) + request + assumed;
    (allocatable > 0).then(|| (used as f64 / allocatable as f64).min(1.0))
}
