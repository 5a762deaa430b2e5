//! Nodes, and what occupies them.

use std::sync::Arc;

use super::{
    AffinityInfo, Amount, Attached, HostPort, ImageSpread, Images, Inventory, Labels, Name,
    NodeTerm, Resources, Shape, Site, Slice, Storage, Taint, Tally, Time,
};

/// What a node offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    /// The engine's verdict. The watch leaves it at its default.
    pub stage: Stage,

    pub ready: bool,
    pub created: Time,
    pub provider_id: Option<Name>,
    /// Whether it is annotated to be exempt from scale-down.
    pub exempt: bool,
    pub marks: NodeMarks,
    /// How many volumes each driver can attach, by its CSINode. The node watch leaves it empty.
    pub attach_limits: Vec<(Name, u32)>,
    pub images: Images,
}

impl NodeSpec {
    /// Whether one of the terms matches it. `None` is every node.
    pub fn is_among(&self, terms: Option<&[NodeTerm]>) -> bool {
        terms.is_none_or(|terms| {
            terms
                .iter()
                .any(|term| term.matches(&self.name, &self.labels))
        })
    }
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It exists only in a trial.
    Imagined,
    /// It stands in for a node that is on its way, until that is usable.
    Expected,
    /// It has registered, and is not usable yet.
    Starting,
    #[default]
    Usable,
    /// It is about to be removed.
    Leaving,
}

impl Stage {
    /// Whether a Node object exists for it.
    pub fn is_real(self) -> bool {
        !matches!(self, Self::Imagined | Self::Expected)
    }
}

/// What Muster itself writes to a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMarks {
    /// The node-group label.
    pub group: Option<Name>,
    /// The taint that keeps other schedulers off a booked node. It is not among the node's `taints`:
    /// Muster has its holds to go by.
    pub booked: bool,
    /// The taint that precedes removal. It is among the node's `taints` too.
    pub removing: bool,
}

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

/// What bound pods and holds take of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub requested: Resources,
    /// The part of `requested` that holds wait for. It never displaces what is on the node already.
    pub awaited: Resources,
    /// Sorted, with repeats: other schedulers may have bound pods that conflict.
    pub host_ports: Vec<HostPort>,
    pub pods_without_cpu: u32,
    pub pods_without_memory: u32,
    pub volumes: Attached,
    pub affinities: Tally<Arc<AffinityInfo>>,
}

impl Usage {
    pub fn of(shape: &Shape) -> Self {
        let mut usage = Self::default();
        usage.add(shape);
        usage
    }

    pub fn add(&mut self, shape: &Shape) {
        self.requested += &shape.requests;
        if let Some(affinity) = &shape.affinity {
            self.affinities.add(affinity.clone());
        }
        self.pods_without_cpu += u32::from(shape.requests.cpu == 0);
        self.pods_without_memory += u32::from(shape.requests.memory == 0);
        for port in &shape.host_ports {
            let at = self.host_ports.partition_point(|other| other < port);
            self.host_ports.insert(at, port.clone());
        }
    }

    pub(super) fn remove(&mut self, shape: &Shape) {
        self.requested -= &shape.requests;
        if let Some(affinity) = &shape.affinity {
            self.affinities.remove(affinity);
        }
        self.pods_without_cpu -= u32::from(shape.requests.cpu == 0);
        self.pods_without_memory -= u32::from(shape.requests.memory == 0);
        for port in &shape.host_ports {
            if let Ok(at) = self.host_ports.binary_search(port) {
                self.host_ports.remove(at);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A read-only look at a node.
#[derive(Clone, Copy, Debug)]
pub struct NodeView<'a> {
    pub spec: &'a NodeSpec,
    pub usage: &'a Usage,
    /// The whole cluster's, since a pool need not belong to one node.
    pub devices: &'a Inventory,
    pub storage: &'a Storage,
    pub images: &'a ImageSpread,
    /// `None` for a node that is in no cluster, to which the rules between pods do not apply.
    pub site: Option<Site<'a>>,
}

impl NodeView<'_> {
    /// Zero, not negative, on a node that others have overcommitted.
    pub fn free(&self, resource: &str) -> Amount {
        (self.spec.allocatable.get(resource) - self.usage.requested.get(resource)).max(0)
    }
}
