//! Which domain each node is in, kept so as nodes change, since every gang with a topology asks.

use crate::model::{Cluster, Name, NodeId, OrderedMap, OrderedSet, Topology, Version};

/// Topologies times depths. Clusters have a few.
const MAX_LAYOUTS: usize = 32;

#[derive(Default)]
pub struct Layouts(OrderedMap<(Topology, usize), Layout>);

impl Layouts {
    /// The cluster as it is now, split so many levels down.
    pub fn of(&mut self, cluster: &Cluster, topology: &Topology, depth: usize) -> &Layout {
        let key = (topology.clone(), depth);
        if self.0.len() == MAX_LAYOUTS && !self.0.contains_key(&key) {
            self.0.shift_remove_index(0);
        }
        let layout = self.0.entry(key).or_default();
        layout.catch_up(cluster, topology, depth);
        layout
    }
}

/// Stands for a domain until the cluster next changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DomainId(usize);

#[derive(Default)]
pub struct Layout {
    seen: Version,
    /// Each domain's labels, widest first.
    paths: OrderedSet<Vec<Option<Name>>>,
    by_node: Vec<Option<DomainId>>,
}

impl Layout {
    /// `None` if the node is gone, or lacks a required label.
    pub fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        *self.by_node.get(node.0)?
    }

    /// Whether its nodes have the label of its level.
    pub fn is_named(&self, DomainId(index): DomainId) -> bool {
        self.paths[index].last().is_none_or(Option::is_some)
    }

    fn catch_up(&mut self, cluster: &Cluster, topology: &Topology, depth: usize) {
        if cluster.spec_version() <= self.seen {
            return;
        }
        // Domains whose nodes have all gone are dropped only here.
        if self.paths.len() > 2 * cluster.id_bound() {
            *self = Self::default();
        }
        self.by_node.resize(cluster.id_bound(), None);
        for (id, _) in (cluster.changes_since(self.seen)).filter(|(_, spec_changed)| *spec_changed)
        {
            let labels = cluster.node(id).map(|node| &node.spec.labels);
            self.by_node[id.0] = labels.filter(|own| topology.admits(own)).map(|labels| {
                let path = topology.path(depth, labels).map(Option::<&Name>::cloned);
                DomainId(self.paths.insert_full(path.collect()).0)
            });
        }
        self.seen = cluster.version();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Level, NodeSpec};

    #[test]
    fn a_layout_follows_relabelled_nodes_and_forgets_old_domains() {
        let (key, required) = (Name::from("rack"), true);
        let (mut cluster, mut layouts) = (Cluster::default(), Layouts::default());
        let topology = Topology(vec![Level { key, required }]);
        let mut put = |name: &str, rack: Option<&str>| {
            let labels = rack.map(|rack| ("rack".into(), rack.into()));
            cluster.put_node(NodeSpec {
                name: name.into(),
                labels: labels.into_iter().collect(),
                ..NodeSpec::default()
            });
            let layout = layouts.of(&cluster, &topology, 1);
            assert!(layout.paths.len() <= 3 * cluster.id_bound());
            [0, 1].map(|id| layout.domain_of(NodeId(id)))
        };
        assert!(matches!(put("a", Some("r")), [Some(_), None]));
        for round in 0..100 {
            assert!(matches!(put("b", Some("r")), [Some(a), Some(b)] if a == b));
            let elsewhere = put("b", Some(&round.to_string()));
            assert!(matches!(elsewhere, [Some(a), Some(b)] if a != b));
            assert!(matches!(put("b", None), [Some(_), None]));
        }
    }
}
