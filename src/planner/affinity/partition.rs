//! The nodes, divided into domains by their value of one label.

use slab::Slab;
use smallvec::SmallVec;

use crate::model::{Cluster, Map, Name, NodeId, Version};

/// Near the square root of a large cluster's size, which bounds both the nodes of a small domain and
/// the number of large ones.
const SMALL: usize = 32;

/// Reused once all its nodes have left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DomainId(u32);

struct Domain {
    value: Name,
    nodes: SmallVec<[NodeId; 2]>,
    /// Once true, it stays so.
    is_large: bool,
}

#[derive(Default)]
pub struct Partition {
    pub key: Name,
    /// Changes whenever a domain becomes large.
    pub revision: u64,
    seen: Version,
    of_node: Vec<Option<DomainId>>,
    domains: Slab<Domain>,
    by_value: Map<Name, DomainId>,
}

impl Partition {
    pub fn by(key: Name) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }

    pub fn catch_up(&mut self, cluster: &Cluster) {
        self.of_node.resize(cluster.id_bound(), None);
        let changes = cluster.changes_since(self.seen);
        for (id, _) in changes.filter(|(_, spec_changed)| *spec_changed) {
            let node = cluster.node(id);
            let value = node.and_then(|node| node.spec.labels.get(&self.key));
            let old = self.of(id).map(|old| &self.domains[old.0 as usize].value);
            if old != value {
                self.leave(id);
                self.of_node[id.0] = value.map(|value| self.join(id, value));
            }
        }
        self.seen = cluster.version();
    }

    pub fn of(&self, node: NodeId) -> Option<DomainId> {
        self.of_node.get(node.0).copied().flatten()
    }

    /// The nodes of a domain, unless it is large.
    pub fn few_nodes(&self, domain: DomainId) -> Option<&[NodeId]> {
        let domain = self.domains.get(domain.0 as usize)?;
        (!domain.is_large).then_some(&domain.nodes)
    }

    pub fn size(&self) -> usize {
        self.of_node.len() + self.domains.len()
    }

    fn join(&mut self, node: NodeId, value: &Name) -> DomainId {
        let id = *self.by_value.entry(value.clone()).or_insert_with(|| {
            DomainId(self.domains.insert(Domain {
                value: value.clone(),
                nodes: SmallVec::new(),
                is_large: false,
            }) as u32)
        });
        let domain = &mut self.domains[id.0 as usize];
        domain.nodes.push(node);
        if domain.nodes.len() > SMALL && !std::mem::replace(&mut domain.is_large, true) {
            self.revision += 1;
        }
        id
    }

    fn leave(&mut self, node: NodeId) {
        let Some(DomainId(id)) = self.of(node) else {
            return;
        };
        let nodes = &mut self.domains[id as usize].nodes;
        // Imagined nodes come and go the most, and came last.
        if let Some(at) = nodes.iter().rposition(|other| *other == node) {
            nodes.swap_remove(at);
        }
        if nodes.is_empty() {
            self.by_value
                .remove(&self.domains.remove(id as usize).value);
        }
    }
}
