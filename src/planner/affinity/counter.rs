//! The count of one clause in each domain.

use super::partition::{DomainId, Partition};
use crate::model::{Cluster, Map, NodeId, Tally};
use crate::planner::clause::{Clause, Test};

#[derive(Default)]
struct Sum {
    count: i64,
    nodes: u32,
}

pub struct Counter {
    pub clause: Clause,
    /// The index of its partition.
    pub partition: usize,
    /// What the pod itself would add.
    pub own: i64,
    /// What each node adds. One that adds nothing is left out, unless the clause compares domains.
    shares: Map<NodeId, (DomainId, i64)>,
    sums: Map<DomainId, Sum>,
    /// For [`Test::Even`], how many domains have each count.
    levels: Tally<i64>,
}

impl Counter {
    pub fn new(clause: Clause, partition: usize, own: i64) -> Self {
        Self {
            clause,
            partition,
            own,
            shares: Map::default(),
            sums: Map::default(),
            levels: Tally::default(),
        }
    }

    /// Counts a node anew, and reports each domain whose count that may have changed. Returns how
    /// many kinds of pod it has looked at.
    pub fn recount(
        &mut self,
        cluster: &Cluster,
        partition: &Partition,
        id: NodeId,
        mut changed: impl FnMut(DomainId),
    ) -> usize {
        let Clause { weigh, covers, .. } = &self.clause;
        let node = cluster.node(id);
        let node = node.filter(|node| covers.as_ref().is_none_or(|covers| covers(node.spec)));
        let share = partition.of(id).zip(node).map(|(domain, node)| {
            let affinities = node.usage.affinities.counts();
            let weights = affinities
                .map(|(affinity, n)| weigh(affinity, cluster.namespaces()) * i64::from(n));
            (domain, weights.sum())
        });
        let share = share.filter(|(_, weight)| *weight != 0 || covers.is_some());
        let old = match share {
            Some(share) => self.shares.insert(id, share),
            None => self.shares.remove(&id),
        };
        for (share, sign) in [(share, 1), (old, -1)].into_iter().filter(|_| old != share) {
            if let Some((domain, weight)) = share {
                self.add(domain, weight, sign);
                changed(domain);
            }
        }
        node.map_or(0, |node| node.usage.affinities.values().size_hint().0)
    }

    pub fn count(&self, domain: DomainId) -> i64 {
        self.sums.get(&domain).map_or(0, |sum| sum.count)
    }

    /// Whether the node is among those that make up its domain's count.
    pub fn includes(&self, node: NodeId) -> bool {
        self.shares.contains_key(&node)
    }

    /// How many domains it compares, or else how many have a pod that counts.
    pub fn domains(&self) -> usize {
        self.sums.len()
    }

    /// Each count that some domain has, lowest first, with the number of those domains.
    pub fn levels(&self) -> impl Iterator<Item = (i64, u32)> {
        (self.levels.counts()).map(|(count, domains)| (*count, domains))
    }

    pub fn size(&self) -> usize {
        self.shares.len() + self.sums.len()
    }

    fn add(&mut self, domain: DomainId, weight: i64, sign: i32) {
        let sum = self.sums.entry(domain).or_default();
        let before = (sum.nodes > 0).then_some(sum.count);
        sum.count += weight * i64::from(sign);
        sum.nodes = sum.nodes.saturating_add_signed(sign);
        let after = (sum.nodes > 0).then_some(sum.count);
        if after.is_none() {
            self.sums.remove(&domain);
        }
        if matches!(self.clause.test, Test::Even { .. }) {
            after.map(|count| self.levels.add(count));
            before.map(|count| self.levels.remove(&count));
        }
    }
}
