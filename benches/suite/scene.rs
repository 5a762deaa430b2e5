//! The nodes and pods that a case's operations stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::workload::{Case, Churn, Domains, Op, Pods};

pub const NODE_MILLICPUS: u64 = 4_000;
pub const NODE_MEBIBYTES: u64 = 32 << 10;
pub const NODE_PODS: u32 = 110;
const HOSTNAME: &str = "kubernetes.io/hostname";
const CHURN: &str = "churn-";

pub struct Scene {
    pub nodes: Vec<Node>,
    /// The indexes of the nodes without a taint.
    open: Vec<usize>,
    pub batches: Vec<Batch>,
    pub churn: Option<Churn>,
}

pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub tainted: bool,
    pub devices: usize,
}

pub struct Batch {
    pub pods: Pods,
    /// How many pods the earlier batches have.
    first: usize,
}

impl Scene {
    pub fn of(case: &Case) -> Self {
        let (mut nodes, mut batches, mut churn, mut first) = (Vec::new(), Vec::new(), None, 0);
        for op in case.ops.clone() {
            match op {
                Op::CreateNodes(like) => {
                    for index in nodes.len()..nodes.len() + like.count {
                        let name = format!("node-{index:05}");
                        let labels = (like.labels.iter())
                            .map(|(key, domains)| (key.clone(), domain(*domains, index)));
                        nodes.push(Node {
                            labels: labels.chain([(HOSTNAME.into(), name.clone())]).collect(),
                            name,
                            tainted: like.tainted,
                            devices: like.devices,
                        });
                    }
                }
                Op::CreatePods(pods) => {
                    let count = pods.count;
                    batches.push(Batch { pods, first });
                    first += count;
                }
                Op::Churn(pods) => churn = Some(pods),
                Op::StartScheduler {} | Op::Wait { .. } => {}
            }
        }
        Self {
            open: (0..nodes.len()).filter(|at| !nodes[*at].tainted).collect(),
            nodes,
            batches,
            churn,
        }
    }

    /// Whether one prepared cluster serves both cases.
    pub fn share_a_stage(a: &Case, b: &Case) -> bool {
        a.phases().0 == b.phases().0 && Self::of(a).priorities() == Self::of(b).priorities()
    }

    pub fn priorities(&self) -> BTreeSet<i32> {
        let batches = self.batches.iter().map(|batch| batch.pods.pod.priority);
        (batches.chain(self.churn.iter().map(|churn| churn.pod.priority))).collect()
    }

    pub fn measured(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter().filter(|batch| !batch.pods.running)
    }

    pub fn measured_pods(&self) -> usize {
        self.measured().map(|batch| batch.pods.count).sum()
    }

    pub fn pod_groups(&self) -> usize {
        let with_groups = self.measured().filter(|batch| batch.pods.gangs.is_some());
        with_groups.map(|batch| batch.gangs().count()).sum()
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = &Node> {
        self.open.iter().map(|at| &self.nodes[*at])
    }

    /// Where a running pod is, and where a bare binding puts a measured one: on the nodes in turn.
    /// With it comes the number of earlier pods there.
    pub fn place(&self, batch: &Batch, index: usize) -> (&Node, usize) {
        let (position, nodes) = (batch.first + index, self.open.len());
        (&self.nodes[self.open[position % nodes]], position / nodes)
    }

    /// The node that a bare preemptor takes, and the running pods on it.
    pub fn victims(&self, preemptor: usize) -> Option<(&Node, impl Iterator<Item = String>)> {
        let (node, nodes) = (&self.nodes[*self.open.get(preemptor)?], self.open.len());
        let running = self.batches.iter().filter(|batch| batch.pods.running);
        let pods = running.flat_map(move |batch| {
            let first = (preemptor + nodes - batch.first % nodes) % nodes;
            let indexes = (first..batch.pods.count).step_by(nodes);
            indexes.map(|index| batch.pod_name(index))
        });
        Some((node, pods))
    }
}

impl Batch {
    pub fn pod_name(&self, index: usize) -> String {
        format!("{}-{index:05}", self.pods.name)
    }

    pub fn gang_size(&self) -> usize {
        self.pods.gangs.as_ref().map_or(1, |gangs| gangs.size.get())
    }

    /// The indexes of each gang's members. A lone pod is a gang of one.
    pub fn gangs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, size) = (self.pods.count, self.gang_size());
        ((0..count).step_by(size)).map(move |first| first..count.min(first + size))
    }

    /// A PodGroup has the name of its first member.
    pub fn group_of(&self, index: usize) -> Option<String> {
        let size = self.pods.gangs.as_ref()?.size;
        Some(self.pod_name(index - index % size))
    }
}

pub fn churn_name(index: usize) -> String {
    format!("{CHURN}{index:05}")
}

pub fn is_churn(name: &str) -> bool {
    name.starts_with(CHURN)
}

fn domain(domains: Domains, node: usize) -> String {
    let number = match domains {
        Domains::Cycle(values) => node % values,
        Domains::RunsOf(nodes) => node / nodes,
    };
    format!("domain-{number}")
}
