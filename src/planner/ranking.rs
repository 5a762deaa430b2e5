//! All nodes, filtered and scored for one shape.

use std::cmp::Reverse;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::model::{Lifecycle, NodeId};

/// The rank of a node without room. All others rank higher.
pub const NO_ROOM: u32 = 0;

/// The lowest rank of a node that exists, and the steps in which its score adds to that.
const REAL: u32 = NO_ROOM + 3;
const SCORE_STEPS: f64 = (1u32 << 30) as f64;

/// A rank, taken apart so that other scores can be added.
#[derive(Clone, Copy)]
pub struct Merit {
    /// No score makes up for a lower one.
    pub tier: u32,
    pub score: f64,
}

/// The nodes that a question is about. `None` is all.
pub type Scope<'a> = Option<&'a [NodeId]>;

#[derive(Default)]
pub struct Ranking {
    /// The nodes whose spec passes the filters.
    pub eligible: FixedBitSet,
    /// How many pods each node can take. Its length is zero or a power of two.
    room: Vec<u32>,
    total_room: u64,
    /// A tournament: the second half holds each node's rank, and entry `i` of the first half the
    /// higher of entries `2i` and `2i + 1`.
    ranks: Vec<u32>,
    /// What a score of 1 is worth beside the rules between pods.
    pub weight: f64,
    /// A large scope, and the same for its nodes alone, by their position in it.
    narrowed: Option<(Arc<[NodeId]>, Box<Ranking>)>,
}

impl Ranking {
    /// The best node with room. Of equals, the one with the lowest id.
    pub fn best(&self, scope: Scope<'_>) -> Option<NodeId> {
        if let Some((nodes, own)) = self.narrowed_to(scope) {
            return own.best(None).map(|position| nodes[position.0]);
        }
        if let Some(nodes) = scope {
            let best = nodes
                .iter()
                .copied()
                .min_by_key(|node| Reverse(self.rank(*node)));
            return best.filter(|node| self.rank(*node) != NO_ROOM);
        }
        let top = *self.ranks.get(1).filter(|top| **top != NO_ROOM)?;
        let mut at = 1;
        while at < self.room.len() {
            at = 2 * at + usize::from(self.ranks[2 * at] != top);
        }
        Some(NodeId(at - self.room.len()))
    }

    /// The nodes with room, best first.
    pub fn best_first(&self, scope: Scope<'_>) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.with_room(scope).ones().map(NodeId).collect();
        nodes.sort_by_key(|node| Reverse(self.rank(*node)));
        nodes
    }

    /// How many pods of this shape the nodes can take together.
    pub fn total_room(&self, scope: Scope<'_>) -> u64 {
        if let Some((_, own)) = self.narrowed_to(scope) {
            return own.total_room;
        }
        scope.map_or(self.total_room, |nodes| {
            nodes.iter().map(|node| u64::from(self.room[node.0])).sum()
        })
    }

    /// By node.
    pub fn rooms(&self) -> &[u32] {
        &self.room
    }

    /// The nodes that can take at least one pod.
    pub fn with_room(&self, scope: Scope<'_>) -> FixedBitSet {
        let mut nodes = FixedBitSet::with_capacity(self.room.len());
        let has_room = |id: &usize| self.room[*id] > 0;
        match scope {
            Some(scope) => nodes.extend(scope.iter().map(|node| node.0).filter(has_room)),
            None => nodes.extend(self.eligible.ones().filter(has_room)),
        }
        nodes
    }

    /// `None` if the node has no room.
    pub fn merit(&self, node: NodeId) -> Option<Merit> {
        let rank = self.rank(node);
        (rank != NO_ROOM).then(|| Merit {
            tier: rank.min(REAL),
            score: self.weight * f64::from(rank.saturating_sub(REAL)) / SCORE_STEPS,
        })
    }

    pub fn rank(&self, node: NodeId) -> u32 {
        self.ranks[self.room.len() + node.0]
    }

    pub fn sized_for(nodes: usize) -> Self {
        let leaves = nodes.next_power_of_two();
        Self {
            eligible: FixedBitSet::with_capacity(leaves),
            room: vec![0; leaves],
            ranks: vec![NO_ROOM; 2 * leaves],
            ..Self::default()
        }
    }

    /// Saves the questions about this scope from walking it. `None` ends that.
    pub fn narrow(&mut self, scope: Option<&Arc<[NodeId]>>) {
        self.narrowed = scope.map(|nodes| {
            let mut own = Self::sized_for(nodes.len());
            let leaves = own.room.len();
            for (position, node) in nodes.iter().enumerate() {
                (own.room[position], own.ranks[leaves + position]) =
                    (self.room[node.0], self.rank(*node));
            }
            own.total_room = own.room.iter().copied().map(u64::from).sum();
            (1..leaves)
                .rev()
                .for_each(|at| own.ranks[at] = own.ranks[2 * at].max(own.ranks[2 * at + 1]));
            (nodes.clone(), Box::new(own))
        });
    }

    fn narrowed_to(&self, scope: Scope<'_>) -> Option<&(Arc<[NodeId]>, Box<Ranking>)> {
        (self.narrowed.as_ref()).filter(|(own, _)| scope.is_some_and(|it| std::ptr::eq(it, &**own)))
    }

    pub fn record(&mut self, node: NodeId, room: u32, mut rank: u32) {
        if let Some((nodes, own)) = &mut self.narrowed
            && let Ok(position) = nodes.binary_search(&node)
        {
            own.record(NodeId(position), room, rank);
        }
        self.total_room -= u64::from(std::mem::replace(&mut self.room[node.0], room));
        self.total_room += u64::from(room);
        let mut at = self.room.len() + node.0;
        while at > 0 && self.ranks[at] != rank {
            self.ranks[at] = rank;
            rank = rank.max(self.ranks[at ^ 1]);
            at /= 2;
        }
    }
}

/// Nodes that exist come before those on their way, and those before any that would have to be
/// bought. The last two are not scored: they tie, so each fills up before the next is touched.
pub fn rank(lifecycle: Lifecycle, score: impl FnOnce() -> f64) -> u32 {
    match lifecycle {
        Lifecycle::Hypothetical => NO_ROOM + 1,
        Lifecycle::Upcoming => NO_ROOM + 2,
        _ => REAL + (score().clamp(0.0, 1.0) * SCORE_STEPS) as u32,
    }
}
