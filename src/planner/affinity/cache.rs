//! A bounded cache of counters, for each recently used shape that has an [`AffinityInfo`].

use std::sync::Arc;

use slab::Slab;

use super::counter::Counter;
use super::counts::{DomainCounts, ScoreWeights};
use super::partition::Partition;
use super::shortlist::Shortlist;
use crate::model::{AffinityInfo, Cluster, NodeId, OrderedMap, Set, Shape, Version};
use crate::planner::Meter;
use crate::planner::clause::Selected;
use crate::planner::config::Weights;
use crate::planner::extension_points::AffinityRule;
use crate::planner::ranking::Ranking;

/// Of nodes and domains, over all shapes. An entry takes about 40 bytes.
const MAX_ENTRIES: usize = 1 << 20;
const MIN_SHAPES: usize = 16;
const MAX_SHAPES: usize = 1024;

/// What is kept for one shape.
#[derive(Default)]
struct Entry {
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

pub struct AffinityCache {
    rules: Vec<Box<dyn AffinityRule>>,
    score_weights: ScoreWeights,
    by_shape: OrderedMap<Shape, Entry>,
    /// The index of the shape that was asked for last, which is cheaper to compare than to hash.
    latest: usize,
    tick: u64,
    partitions: Slab<Partition>,
    meter: Meter,
}

impl AffinityCache {
    /// `other_weight` is that of all other scores together.
    pub fn new(
        rules: Vec<Box<dyn AffinityRule>>,
        weights: Weights,
        other_weight: f64,
        meter: &Meter,
    ) -> Self {
        let relative = |weight: u32| f64::from(weight) / other_weight.max(1.0);
        Self {
            rules,
            score_weights: ScoreWeights {
                attract: relative(weights.pod_affinity),
                scatter: relative(weights.topology_spread),
            },
            by_shape: OrderedMap::default(),
            latest: 0,
            tick: 0,
            partitions: Slab::new(),
            meter: meter.clone(),
        }
    }

    /// `None` if no rule between pods concerns the shape.
    pub fn domain_counts(&mut self, cluster: &Cluster, shape: &Shape) -> Option<DomainCounts<'_>> {
        let index = self.catch_up(cluster, shape)?;
        Some(DomainCounts {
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
        let entry = &mut self.by_shape[index];
        let domain_counts = DomainCounts {
            counters: &entry.counters,
            partitions: &self.partitions,
        };
        let rated = |node: NodeId| Some((node, ranking.merit(node)?));
        match scope {
            Some(nodes) => {
                self.meter.spend(nodes.len() * entry.counters.len() / 2);
                domain_counts.best_of(nodes.iter().copied().filter_map(rated), self.score_weights)
            }
            None => {
                self.meter
                    .spend(entry.shortlist.work(ranking) * entry.counters.len());
                let leaders = entry.shortlist.leaders(domain_counts, ranking);
                domain_counts.best_of(leaders.filter_map(rated), self.score_weights)
            }
        }
    }

    pub fn forget(&mut self, shape: &Shape) {
        self.by_shape.swap_remove(shape);
    }

    /// Returns the index of the shape's entry, if that has any clause.
    fn catch_up(&mut self, cluster: &Cluster, shape: &Shape) -> Option<usize> {
        let pod = shape.affinity.as_ref().filter(|_| self.meter.allows(1))?;
        if (self.by_shape.get_index(self.latest)).is_none_or(|(latest, _)| latest != shape) {
            self.latest = self.by_shape.get_index_of(shape).unwrap_or_else(|| {
                self.make_room();
                (self.by_shape.insert_full(shape.clone(), Entry::default())).0
            });
        }
        self.tick += 1;
        let entry = &mut self.by_shape[self.latest];
        entry.used = self.tick;
        if entry.lacks_clauses(cluster, pod, &self.meter) {
            let rules = self.rules.iter();
            let clauses = rules.flat_map(|rule| rule.clauses(shape, pod, &entry.selected));
            let counters = clauses.map(|clause| {
                let known = self.partitions.iter().find(|(_, by)| by.key == clause.key);
                let partition = (known.map(|(index, _)| index))
                    .unwrap_or_else(|| self.partitions.insert(Partition::by(clause.key.clone())));
                let own = (clause.weigh)(pod, cluster.namespaces());
                Counter::new(clause, partition, own)
            });
            entry.counters = counters.collect();
            (entry.seen, entry.shortlist) = Default::default();
        }
        if !entry.recount(cluster, &mut self.partitions, &self.meter) {
            return None;
        }
        (!entry.counters.is_empty()).then_some(self.latest)
    }

    fn make_room(&mut self) {
        let mut size = self.size();
        while self.by_shape.len() >= MAX_SHAPES
            || (size > MAX_ENTRIES && self.by_shape.len() >= MIN_SHAPES)
        {
            let indexes = 0..self.by_shape.len();
            let oldest = indexes.min_by_key(|index| self.by_shape[*index].used);
            let gone = oldest.and_then(|index| self.by_shape.swap_remove_index(index));
            size -= gone.map_or(0, |(_, entry)| entry.size());
        }
        let counters = self.by_shape.values().flat_map(|one| &one.counters);
        let used: Set<_> = counters.map(|counter| counter.partition).collect();
        self.partitions.retain(|index, _| used.contains(&index));
    }

    fn size(&self) -> usize {
        let partitions = self.partitions.iter().map(|(_, one)| one.size());
        (self.by_shape.values().map(Entry::size).chain(partitions)).sum()
    }

    #[cfg(test)]
    pub fn is_within_bounds(&self) -> bool {
        self.by_shape.len() <= MAX_SHAPES && self.partitions.len() <= MAX_SHAPES
    }
}

impl Entry {
    /// Learns which terms select the pod, and returns whether its clauses must be made anew.
    fn lacks_clauses(&mut self, cluster: &Cluster, pod: &Arc<AffinityInfo>, meter: &Meter) -> bool {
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
                meter.spend(1 + other.terms().all().count());
                lacks |= self.selected.learn(other, pod, namespaces);
            }
        }
        lacks
    }

    /// Returns false if the budget ran out. The next call then counts the same nodes again.
    fn recount(
        &mut self,
        cluster: &Cluster,
        partitions: &mut Slab<Partition>,
        meter: &Meter,
    ) -> bool {
        if self.seen == cluster.version() {
            return true;
        }
        for counter in &mut self.counters {
            let partition = &mut partitions[counter.partition];
            partition.catch_up(cluster);
            for (node, _) in cluster.changes_since(self.seen) {
                self.shortlist.doubt(&[node]);
                let kinds = counter.recount(cluster, partition, node, |domain| {
                    (self.shortlist).doubt(partition.few_nodes(domain).unwrap_or_default());
                });
                meter.spend(1 + kinds / 2);
            }
            if meter.is_exhausted() {
                return false;
            }
        }
        self.seen = cluster.version();
        true
    }

    fn size(&self) -> usize {
        self.shortlist.size() + self.counters.iter().map(Counter::size).sum::<usize>()
    }
}
