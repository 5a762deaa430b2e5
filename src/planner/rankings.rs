//! A bounded cache of rankings, one per recently used shape.

use super::Framework;
use super::ranking::Ranking;
use crate::model::{Cluster, Map, ShapeRef};

/// Nodes times shapes. An entry takes 12 to 14 bytes.
const MAX_ENTRIES: usize = 1 << 20;
const MIN_SHAPES: usize = 16;
const MAX_SHAPES: usize = 1024;

#[derive(Default)]
pub struct Rankings {
    /// Each with the tick of its latest use.
    by_shape: Map<ShapeRef, (u64, Ranking)>,
    tick: u64,
}

impl Rankings {
    /// The shape's ranking of the cluster as it is now.
    pub fn of(
        &mut self,
        framework: &Framework,
        cluster: &Cluster,
        shape: &ShapeRef,
    ) -> &mut Ranking {
        if !self.by_shape.contains_key(shape) {
            self.make_room(cluster);
        }
        self.tick += 1;
        let (used, ranking) = self.by_shape.entry(shape.clone()).or_default();
        *used = self.tick;
        ranking.catch_up(framework, cluster, shape);
        ranking
    }

    pub fn forget(&mut self, shape: &ShapeRef) {
        self.by_shape.remove(shape);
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
