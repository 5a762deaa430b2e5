//! A bounded cache of counters, for each recently used shape that has a [`AffinityInfo`].

use std::sync::Arc;

use slab::Slab;

use super::counter::Counter;
use super::partition::Partition;
use super::shortlist::Shortlist;
use super::survey::Sway;
use super::{Selected, Survey};
use crate::model::{AffinityInfo, Cluster, NodeId, OrderedMap, Set, Shape, Version};
use crate::planner::config::Weights;
use crate::planner::framework::AffinityRule;
use crate::planner::ranking::Ranking;

/// Of nodes and domains, over all shapes. An entry takes about 40 bytes.
const MAX_ENTRIES: usize = 1 << 20;
const MIN_SHAPES: usize = 16;
const MAX_SHAPES: usize = 1024;

/// How one shape stands with the pods in the cluster.
#[derive(Default)]
struct Standing {
    /// The tick of its latest use.
    used: u64,
    seen: Version,
    /// The revision of the namespaces that it was counted under.
    namespaces: Option<u64>,
    /// It only grows, or each trial that brings a new term would start the counting over.
    selected: Selected,
    counters: Vec<Counter>,
    shortlist: Shortlist,
}

pub struct Standings {
    rules: Vec<Box<dyn AffinityRule>>,
    sway: Sway,
    by_shape: OrderedMap<Shape, Standing>,
    /// The index of the shape that was asked for last, which is cheaper to compare than to hash.
    latest: usize,
    tick: u64,
    partitions: Slab<Partition>,
}

impl Standings {
    /// `other_weight` is that of all other scores together.
    pub fn new(rules: Vec<Box<dyn AffinityRule>>, weights: Weights, other_weight: f64) -> Self {
        let relative = |weight: u32| f64::from(weight) / other_weight.max(1.0);
        Self {
            rules,
            sway: Sway {
                attract: relative(weights.pod_affinity),
                scatter: relative(weights.topology_spread),
            },
            by_shape: OrderedMap::default(),
            latest: 0,
            tick: 0,
            partitions: Slab::new(),
        }
    }

    /// `None` if no rule between pods concerns the shape.
    pub fn survey(&mut self, cluster: &Cluster, shape: &Shape) -> Option<Survey<'_>> {
        let index = self.catch_up(cluster, shape)?;
        Some(Survey {
            counters: &self.by_shape[index].counters,
            partitions: &self.partitions,
        })
    }

    /// The best node with room that no rule refuses. `ranking` is the shape's, and is up to date.
    pub fn best(
        &mut self,
        cluster: &Cluster,
        shape: &Shape,
        ranking: &Ranking,
        scope: Option<&[NodeId]>,
    ) -> Option<NodeId> {
        let Some(index) = self.catch_up(cluster, shape) else {
            return ranking.best(scope);
        };
        let standing = &mut self.by_shape[index];
        let survey = Survey {
            counters: &standing.counters,
            partitions: &self.partitions,
        };
        let rated = |node: NodeId| Some((node, ranking.merit(node)?));
        match scope {
            Some(nodes) => survey.best_of(nodes.iter().copied().filter_map(rated), self.sway),
            None => {
                let leaders = standing.shortlist.leaders(survey, ranking);
                survey.best_of(leaders.filter_map(rated), self.sway)
            }
        }
    }

    pub fn forget(&mut self, shape: &Shape) {
        self.by_shape.swap_remove(shape);
    }

    /// Returns the index of the shape's standing, if that has any clause.
    fn catch_up(&mut self, cluster: &Cluster, shape: &Shape) -> Option<usize> {
        let pod = shape.affinity.as_ref()?;
        if (self.by_shape.get_index(self.latest)).is_none_or(|(latest, _)| latest != shape) {
            self.latest = self.by_shape.get_index_of(shape).unwrap_or_else(|| {
                self.make_room();
                (self
                    .by_shape
                    .insert_full(shape.clone(), Standing::default()))
                .0
            });
        }
        self.tick += 1;
        let standing = &mut self.by_shape[self.latest];
        standing.used = self.tick;
        if standing.lacks_clauses(cluster, pod) {
            let rules = self.rules.iter();
            let clauses = rules.flat_map(|rule| rule.clauses(shape, pod, &standing.selected));
            let counters = clauses.map(|clause| {
                let known = self.partitions.iter().find(|(_, by)| by.key == clause.key);
                let partition = (known.map(|(index, _)| index))
                    .unwrap_or_else(|| self.partitions.insert(Partition::by(clause.key.clone())));
                let own = (clause.weigh)(pod, cluster.namespaces());
                Counter::new(clause, partition, own)
            });
            standing.counters = counters.collect();
            (standing.seen, standing.shortlist) = Default::default();
        }
        standing.recount(cluster, &mut self.partitions);
        (!standing.counters.is_empty()).then_some(self.latest)
    }

    fn make_room(&mut self) {
        let mut size = self.size();
        while self.by_shape.len() >= MAX_SHAPES
            || (size > MAX_ENTRIES && self.by_shape.len() >= MIN_SHAPES)
        {
            let indexes = 0..self.by_shape.len();
            let oldest = indexes.min_by_key(|index| self.by_shape[*index].used);
            let gone = oldest.and_then(|index| self.by_shape.swap_remove_index(index));
            size -= gone.map_or(0, |(_, standing)| standing.size());
        }
        let counters = self.by_shape.values().flat_map(|one| &one.counters);
        let used: Set<_> = counters.map(|counter| counter.partition).collect();
        self.partitions.retain(|index, _| used.contains(&index));
    }

    fn size(&self) -> usize {
        let partitions = self.partitions.iter().map(|(_, one)| one.size());
        (self.by_shape.values().map(Standing::size).chain(partitions)).sum()
    }

    #[cfg(test)]
    pub fn is_within_bounds(&self) -> bool {
        self.by_shape.len() <= MAX_SHAPES && self.partitions.len() <= MAX_SHAPES
    }
}

impl Standing {
    /// Learns which terms select the pod, and returns whether its clauses must be made anew.
    fn lacks_clauses(&mut self, cluster: &Cluster, pod: &Arc<AffinityInfo>) -> bool {
        let namespaces = cluster.namespaces();
        let mut lacks =
            self.namespaces.replace(namespaces.revision()) != Some(namespaces.revision());
        if lacks {
            (self.seen, self.selected) = Default::default();
            self.selected.learn(pod, pod, namespaces);
        }
        let changed = cluster.changes_since(self.seen);
        for node in changed.filter_map(|(id, _)| cluster.node(id)) {
            for other in node.usage.affinities.values() {
                lacks |= self.selected.learn(other, pod, namespaces);
            }
        }
        lacks
    }

    fn recount(&mut self, cluster: &Cluster, partitions: &mut Slab<Partition>) {
        let seen = std::mem::replace(&mut self.seen, cluster.version());
        if seen == self.seen {
            return;
        }
        for counter in &mut self.counters {
            let partition = &mut partitions[counter.partition];
            partition.catch_up(cluster);
            for (node, _) in cluster.changes_since(seen) {
                self.shortlist.doubt(&[node]);
                counter.recount(cluster, partition, node, |domain| {
                    (self.shortlist).doubt(partition.few_nodes(domain).unwrap_or_default());
                });
            }
        }
    }

    fn size(&self) -> usize {
        self.shortlist.size() + self.counters.iter().map(Counter::size).sum::<usize>()
    }
}
