//! A bounded cache of rankings, one per shape, which follow the nodes as they change.
//!
//! A node is ranked only when a question is about it. So a gang of many shapes pays for the domain that
//! it is tried in, and a ranking that ran out of budget goes on where it stopped.

use std::hash::BuildHasher;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::diagnosis::{Verdicts, diagnose};
use super::ranking::{NO_ROOM, Ranking, rank};
use super::{Framework, Point};
use crate::model::{Cluster, Diagnosis, NodeId, OrderedMap, Shape, ShapeRef, Trial, Version};

/// Nodes times shapes. An entry takes 12 to 14 bytes.
const MAX_ENTRIES: usize = 1 << 20;
const MIN_SHAPES: usize = 16;
const MAX_SHAPES: usize = 1024;

/// Plugins are told of so many nodes at a time, which bounds what they do between two looks at the meter.
const BATCH: usize = 256;
/// So many nodes of a scope can be passed over in one step.
const NODES_PER_STEP: usize = 16;
/// A scope of more nodes is not walked for each pod, once so many questions in a row have been about it.
const SMALL_SCOPE: usize = 128;
const QUESTIONS_BEFORE_NARROWING: u32 = 8;

#[derive(Default)]
pub struct Rankings {
    by_shape: OrderedMap<ShapeRef, Entry>,
    evictions: u64,

    /// The nodes that are being ranked, kept for its allocation.
    due: Vec<NodeId>,
}

#[derive(Default)]
struct Entry {
    seen: Version,
    ranking: Ranking,
    /// The nodes that have changed since they were ranked, and those of them whose spec has.
    stale: FixedBitSet,
    unfiltered: FixedBitSet,
    /// False if no node is stale.
    is_behind: bool,
    /// A scope in which no node is stale, and how many questions in a row have been about it.
    scope: Option<(Arc<[NodeId]>, u32)>,
    /// Valid as of `seen`.
    diagnosis: Option<Arc<Diagnosis>>,
    verdicts: Verdicts,
}

impl Rankings {
    /// The shape's ranking of the nodes in scope, as they are now.
    pub fn of(&mut self, framework: &Framework, trial: &Trial<'_>, shape: &ShapeRef) -> &Ranking {
        &self.entry(framework, trial, shape).ranking
    }

    /// What stops each node from taking more than it has room for.
    pub fn diagnose(
        &mut self,
        framework: &Framework,
        cluster: &Trial<'_>,
        shape: &ShapeRef,
    ) -> Arc<Diagnosis> {
        let entry = self.entry(framework, cluster, shape);
        if let Some(scope) = &cluster.scope {
            let nodes = scope.iter().filter_map(|id| cluster.node(*id));
            return diagnose(framework, shape, nodes);
        }
        let of_all = || entry.verdicts.diagnose(framework, cluster, shape);
        let diagnosis = entry.diagnosis.take().unwrap_or_else(of_all);
        entry.diagnosis = Some(diagnosis.clone()).filter(|_| !framework.meter.is_exhausted());
        diagnosis
    }

    pub fn forget(&mut self, shape: &ShapeRef) {
        self.by_shape.swap_remove(shape);
    }

    fn entry(&mut self, framework: &Framework, trial: &Trial<'_>, shape: &ShapeRef) -> &mut Entry {
        let index = self.by_shape.get_index_of(shape).unwrap_or_else(|| {
            let mut entry = self.make_room(trial).unwrap_or_default();
            entry.reset(framework, trial);
            self.by_shape.insert_full(shape.clone(), entry).0
        });
        let entry = &mut self.by_shape[index];

        if entry.is_behind || entry.seen != trial.version() || trial.scope.is_some() {
            entry.list_due(framework, trial, &mut self.due);
            entry.rank(framework, trial, shape, &self.due);
        }
        entry
    }

    /// Returns an entry that has had to go, if any has. It is picked as if by chance: a gang's shapes come
    /// round in turn, so the least recently used is the one that is needed next.
    fn make_room(&mut self, cluster: &Cluster) -> Option<Entry> {
        let limit =
            (MAX_ENTRIES / cluster.id_bound().next_power_of_two()).clamp(MIN_SHAPES, MAX_SHAPES);
        let mut gone = None;
        while self.by_shape.len() >= limit {
            self.evictions += 1;
            let any = foldhash::quality::FixedState::default().hash_one(self.evictions) as usize;
            gone = self.by_shape.swap_remove_index(any % self.by_shape.len());
        }
        gone.map(|(_, entry)| entry)
    }

    #[cfg(test)]
    pub fn is_within_bounds(&self) -> bool {
        self.by_shape.len() <= MAX_SHAPES
    }
}

impl Entry {
    /// Makes every node stale.
    fn reset(&mut self, framework: &Framework, cluster: &Cluster) {
        let nodes = cluster.id_bound();
        if self.ranking.rooms().len() < nodes.max(1) {
            framework.meter.spend(nodes / NODES_PER_STEP);
            self.ranking = Ranking::sized_for(nodes);
        }
        framework.meter.spend(1 + nodes / 1024);
        for set in [&mut self.stale, &mut self.unfiltered] {
            set.grow(self.ranking.rooms().len());
            set.insert_range(..nodes);
        }
        (self.seen, self.is_behind) = (cluster.version(), true);
        (self.diagnosis, self.verdicts, self.scope) = Default::default();
        self.ranking.narrow(None);
    }

    /// Notes what has changed since the last call, and lists the stale nodes that are in scope.
    fn list_due(&mut self, framework: &Framework, cluster: &Trial<'_>, due: &mut Vec<NodeId>) {
        if self.ranking.rooms().len() < cluster.id_bound() {
            self.reset(framework, cluster);
        }
        due.clear();
        for (id, spec_changed) in cluster.changes_since(self.seen) {
            self.stale.insert(id.0);
            if spec_changed {
                self.unfiltered.insert(id.0);
            }
            self.diagnosis = None;
            due.push(id);
        }
        self.seen = cluster.version();
        if self.is_behind || cluster.scope.is_some() {
            framework.meter.spend(due.len() / NODES_PER_STEP);
            self.list_due_in(framework, cluster.scope.as_ref(), due);
        }
    }

    /// `due` has the nodes that have just changed, wherever they are.
    fn list_due_in(
        &mut self,
        framework: &Framework,
        scope: Option<&Arc<[NodeId]>>,
        due: &mut Vec<NodeId>,
    ) {
        if let (Some(nodes), Some((last, questions))) = (scope, &mut self.scope)
            && Arc::ptr_eq(nodes, last)
        {
            *questions = questions.saturating_add(1);
            let is_large = nodes.len() > SMALL_SCOPE;
            if !is_large || *questions <= QUESTIONS_BEFORE_NARROWING {
                framework.meter.spend(nodes.len() / NODES_PER_STEP);
            }
            if is_large && *questions == QUESTIONS_BEFORE_NARROWING {
                self.ranking.narrow(scope);
            }
            return due.retain(|node| nodes.binary_search(node).is_ok());
        }
        self.ranking.narrow(None);
        due.clear();
        let goes_on = (framework.meter).allows(scope.map_or(0, |it| it.len() / NODES_PER_STEP));
        match scope {
            _ if !goes_on => {}
            Some(nodes) => due.extend(nodes.iter().filter(|id| self.stale.contains(id.0))),
            None => due.extend(self.stale.ones().map(NodeId)),
        }
        self.scope = scope.filter(|_| goes_on).map(|nodes| (nodes.clone(), 1));
        self.is_behind = scope.is_some() || !goes_on;
    }

    fn rank(&mut self, framework: &Framework, cluster: &Cluster, shape: &Shape, due: &[NodeId]) {
        let (ranking, timing) = (&mut self.ranking, &framework.timing);
        ranking.weight = framework.relative_weight(shape);
        for batch in due.chunks(BATCH) {
            framework.prepare(shape, || batch.iter().filter_map(|id| cluster.node(*id)));
            for &id in batch {
                let node = cluster.node(id);
                let room = timing.of(Point::Filter, || {
                    if self.unfiltered.contains(id.0) {
                        let passes =
                            node.is_some_and(|it| framework.filter(shape, it.spec).is_ok());
                        ranking.eligible.set(id.0, passes);
                    }
                    let node = node.filter(|_| ranking.eligible[id.0]);
                    node.map_or(0, |node| framework.room(shape, node))
                });
                let rank = node.filter(|_| room > 0).map_or(NO_ROOM, |node| {
                    let score = || framework.score(shape, node);
                    timing.of(Point::Score, || rank(node.spec.lifecycle, score))
                });
                if framework.meter.is_exhausted() {
                    (self.is_behind, self.scope) = (true, None);
                    return;
                }
                ranking.record(id, room, rank);
                self.stale.remove(id.0);
                self.unfiltered.remove(id.0);
            }
        }
    }
}
