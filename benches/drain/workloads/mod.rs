//! The backlogs. Each is one file that describes its objects and its targets.

mod devices;
mod gangs;
mod lone;

use std::fmt;

use clap::ValueEnum;
use muster::unstable::sandbox::FakeNode;
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::error::Error;
use crate::wire::Post;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const POD_GROUPS: &str = "/apis/scheduling.muster.dev/v1alpha1/namespaces/default/podgroups";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const NODES: &str = "/api/v1/nodes";

/// CPU runs out first.
const PODS_PER_NODE: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// Pods without a group
    Lone,
    /// The same pods in gangs of 8
    Gangs,
    /// Pods with one ResourceClaim each, on nodes with 8 devices
    Devices,
}

impl Workload {
    pub fn backlog(self, size: Size, scheduler_name: &str) -> Backlog {
        match self {
            Self::Lone => lone::backlog(size, scheduler_name),
            Self::Gangs => gangs::backlog(size, scheduler_name),
            Self::Devices => devices::backlog(size, scheduler_name),
        }
    }

    /// The size at which the targets are set.
    pub fn full_size(self) -> Size {
        match self {
            Self::Lone | Self::Gangs => lone::FULL,
            Self::Devices => devices::FULL,
        }
    }

    /// The full size, but for what is given.
    pub fn size(self, nodes: Option<usize>, pods: Option<usize>) -> Result<Size, Error> {
        let full = self.full_size();
        let (nodes, pods) = (nodes.unwrap_or(full.nodes), pods.unwrap_or(full.pods));
        let needed = pods.div_ceil(match self {
            Self::Lone | Self::Gangs => PODS_PER_NODE,
            Self::Devices => devices::PER_NODE,
        });
        if nodes < needed {
            return Err(Error::TooFewNodes {
                pods,
                needed,
                nodes,
            });
        }
        Ok(Size { nodes, pods })
    }

    pub fn targets(self) -> Targets {
        match self {
            Self::Lone => lone::TARGETS,
            Self::Gangs => gangs::TARGETS,
            Self::Devices => devices::TARGETS,
        }
    }

    /// To a contender that knows nothing of PodGroups, gangs are lone pods: one run serves both.
    pub fn as_drained_by(self, contender: Contender) -> Self {
        match (self, contender) {
            (Self::Devices, _) | (_, Contender::Muster) => self,
            (Self::Lone | Self::Gangs, _) => Self::Lone,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lone => "lone pods",
            Self::Gangs => "gangs of 8",
            Self::Devices => "devices",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub nodes: usize,
    pub pods: usize,
}

/// What exists before a contender starts, and what it must get done.
pub struct Backlog {
    pub objects: Vec<Post>,
    /// The fewest writes that drain the backlog.
    pub bare_writes: Vec<Post>,
    /// How many pods must be bound.
    pub pods: usize,
    /// How many PodGroups must reach the phase `Scheduled`.
    pub groups: usize,
    /// Whether each pod needs a device, through a claim of its own name.
    pub claims: bool,
}

/// As multiples of another contender's figure: the least rates, and the most CPU and memory.
pub struct Targets {
    pub kube_scheduler_rate: f64,
    pub bare_rate: f64,
    pub kube_scheduler_cpu: f64,
    pub kube_scheduler_memory: Option<f64>,
}

/// Like nodes, and the pod that `pod` gives for each index.
fn uniform(size: Size, pod: impl Fn(usize) -> Value) -> Backlog {
    let nodes = (0..size.nodes).map(|index| {
        let node = FakeNode::new(node_name(index));
        Post::new(NODES, &node.cpu(4).memory("32Gi").pods(110).build())
    });
    let pods = (0..size.pods).map(|index| Post::new(PODS, &pod(index)));
    let bindings = (0..size.pods).map(|index| binding(index, index % size.nodes));
    Backlog {
        objects: nodes.chain(pods).collect(),
        bare_writes: bindings.collect(),
        pods: size.pods,
        groups: 0,
        claims: false,
    }
}

fn pod(index: usize, scheduler_name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod_name(index)},
        "spec": {
            "schedulerName": scheduler_name,
            "containers": [{
                "name": "main",
                "image": "registry.k8s.io/pause:3.10",
                "resources": {"requests": {"cpu": "100m", "memory": "500Mi"}},
            }],
        },
    })
}

fn binding(pod: usize, node: usize) -> Post {
    let pod = pod_name(pod);
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod},
        "target": {"kind": "Node", "name": node_name(node)},
    });
    Post::new(format!("{PODS}/{pod}/binding"), &binding)
}

fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

fn pod_name(index: usize) -> String {
    format!("pod-{index:05}")
}
