//! The backlogs. Each is one file that describes its objects and its targets.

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
pub const NODES: &str = "/api/v1/nodes";

/// CPU runs out first.
const PODS_PER_NODE: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// Pods without a group
    Lone,
    /// The same pods in gangs of 8
    Gangs,
}

impl Workload {
    pub fn backlog(self, size: Size, scheduler_name: &str) -> Backlog {
        match self {
            Self::Lone => lone::backlog(size, scheduler_name),
            Self::Gangs => gangs::backlog(size, scheduler_name),
        }
    }

    pub fn targets(self) -> Targets {
        match self {
            Self::Lone => lone::TARGETS,
            Self::Gangs => gangs::TARGETS,
        }
    }

    /// To a contender that knows nothing of PodGroups, gangs are lone pods: one run serves both.
    pub fn as_drained_by(self, contender: Contender) -> Self {
        match (self, contender) {
            (_, Contender::Muster) => self,
            (Self::Lone | Self::Gangs, _) => Self::Lone,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lone => "lone pods",
            Self::Gangs => "gangs of 8",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub nodes: usize,
    pub pods: usize,
}

impl Size {
    /// The size at which the targets are set.
    pub const FULL: Self = Self {
        nodes: 5_000,
        pods: 10_000,
    };

    pub fn new(nodes: usize, pods: usize) -> Result<Self, Error> {
        let needed = pods.div_ceil(PODS_PER_NODE);
        if nodes < needed {
            return Err(Error::TooFewNodes {
                pods,
                needed,
                nodes,
            });
        }
        Ok(Self { nodes, pods })
    }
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
}

/// As multiples of another contender's figure: the least rates, and the most CPU and memory.
pub struct Targets {
    pub kube_scheduler_rate: f64,
    pub bare_rate: f64,
    pub kube_scheduler_cpu: f64,
    pub kube_scheduler_memory: f64,
}

/// Like nodes, and like pods that differ only in their labels.
fn uniform(size: Size, scheduler_name: &str, labels: impl Fn(usize) -> Value) -> Backlog {
    let nodes = (0..size.nodes).map(|index| {
        let node = FakeNode::new(node_name(index));
        Post::new(NODES, &node.cpu(4).memory("32Gi").pods(110).build())
    });
    let pods = (0..size.pods).map(|index| pod(index, scheduler_name, labels(index)));
    let bindings = (0..size.pods).map(|index| binding(index, index % size.nodes));
    Backlog {
        objects: nodes.chain(pods).collect(),
        bare_writes: bindings.collect(),
        pods: size.pods,
        groups: 0,
    }
}

fn pod(index: usize, scheduler_name: &str, labels: Value) -> Post {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod_name(index), "labels": labels},
        "spec": {
            "schedulerName": scheduler_name,
            "containers": [{
                "name": "main",
                "image": "registry.k8s.io/pause:3.10",
                "resources": {"requests": {"cpu": "100m", "memory": "500Mi"}},
            }],
        },
    });
    Post::new(PODS, &pod)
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
