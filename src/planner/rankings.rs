//! A bounded cache of rankings, one per recently used shape, which follow the nodes as they change.

use std::sync::Arc;

use super::diagnosis::{Verdicts, diagnose};
use super::ranking::{NO_ROOM, Ranking, Scope, rank};
use super::{Framework, Point};
use crate::model::{Cluster, Diagnosis, Map, Shape, ShapeRef, Version};

/// Nodes times shapes. An entry takes 12 to 14 bytes.
const MAX_ENTRIES: usize = 1 << 20;
const MIN_SHAPES: usize = 16;
const MAX_SHAPES: usize = 1024;

#[derive(Default)]
pub struct Rankings {
    /// Each with the tick of its latest use.
    by_shape: Map<ShapeRef, (u64, Entry)>,
    tick: u64,
}

#[derive(Default)]
struct Entry {
    seen: Version,
    ranking: Ranking,
    /// Valid as of `seen`.
    diagnosis: Option<Arc<Diagnosis>>,
    verdicts: Verdicts,
}

impl Rankings {
    /// The shape's ranking of the cluster as it is now.
    pub fn of(&mut self, framework: &Framework, cluster: &Cluster, shape: &ShapeRef) -> &Ranking {
        &self.entry(framework, cluster, shape).ranking
    }

    /// What stops each node from taking more than it has room for.
    pub fn diagnose(
        &mut self,
        framework: &Framework,
        cluster: &Cluster,
        shape: &ShapeRef,
        scope: Scope<'_>,
    ) -> Arc<Diagnosis> {
        let entry = self.entry(framework, cluster, shape);
        if let Some(scope) = scope {
            let nodes = scope.iter().filter_map(|id| cluster.node(*id));
            return diagnose(framework, shape, nodes);
        }
        let of_all = || entry.verdicts.diagnose(framework, cluster, shape);
        entry.diagnosis.get_or_insert_with(of_all).clone()
    }

    pub fn forget(&mut self, shape: &ShapeRef) {
        self.by_shape.remove(shape);
    }

    fn entry(&mut self, framework: &Framework, cluster: &Cluster, shape: &ShapeRef) -> &mut Entry {
        if !self.by_shape.contains_key(shape) {
            self.make_room(cluster);
        }
        self.tick += 1;
        let (used, entry) = self.by_shape.entry(shape.clone()).or_default();
        *used = self.tick;
        if entry.seen != cluster.version() {
            entry.catch_up(framework, cluster, shape);
        }
        entry
    }

    fn make_room(&mut self, cluster: &Cluster) {
        let limit =
            (MAX_ENTRIES / cluster.id_bound().next_power_of_two()).clamp(MIN_SHAPES, MAX_SHAPES);
        while self.by_shape.len() >= limit {
            let oldest = self.by_shape.values().map(|(used, _)| *used).min();
            self.by_shape.retain(|_, (used, _)| Some(*used) != oldest);
        }
    }

    #[cfg(test)]
    pub fn is_within_bounds(&self) -> bool {
        self.by_shape.len() <= MAX_SHAPES
    }
}

impl Entry {
    /// Redoes the nodes that changed since the last call.
    fn catch_up(&mut self, framework: &Framework, cluster: &Cluster, shape: &Shape) {
        if self.ranking.rooms().len() < cluster.id_bound() {
            *self = Self::default();
            self.ranking = Ranking::sized_for(cluster.id_bound());
        }
        let (ranking, timing) = (&mut self.ranking, &framework.timing);
        ranking.weight = framework.relative_weight(shape);
        framework.prepare(shape, || {
            (cluster.changes_since(self.seen)).filter_map(|(id, _)| cluster.node(id))
        });
        for (id, spec_changed) in cluster.changes_since(self.seen) {
            let node = cluster.node(id);
            let room = timing.of(Point::Filter, || {
                if spec_changed {
                    let passes = node.is_some_and(|it| framework.filter(shape, it.spec).is_ok());
                    ranking.eligible.set(id.0, passes);
                }
                let node = node.filter(|_| ranking.eligible[id.0]);
                node.map_or(0, |node| framework.room(shape, node))
            });
            let rank = node.filter(|_| room > 0).map_or(NO_ROOM, |node| {
                let score = || framework.score(shape, node);
                timing.of(Point::Score, || rank(node.spec.lifecycle, score))
            });
            ranking.record(id, room, rank);
        }
        self.seen = cluster.version();
        self.diagnosis = None;
    }
}
