//! The few nodes of which one must be the best for a shape.
//!
//! Nodes that all clauses judge alike share a *cell*, and only the best of each cell need be judged.
//! A large domain has cells of its own, so a change of its count moves no node. Nodes of small domains
//! are filed by their count instead, so there are few cells, and a new lowest count moves none either.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::DomainCounts;
use super::counter::Counter;
use super::partition::DomainId;
use crate::model::{Map, NodeId};
use crate::planner::ranking::{NO_ROOM, Ranking};

/// What one clause can tell of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    Unlabelled,
    Count(i64),
    Large(DomainId),
}

type CellKey = Arc<[Mark]>;

#[derive(Default)]
pub struct Shortlist {
    /// The nodes with room, each with its rank, best first.
    cells: Map<CellKey, BTreeSet<(Reverse<u32>, NodeId)>>,
    /// By node. Empty until it is first used.
    filed: Vec<Option<(CellKey, u32)>>,
    stale: FixedBitSet,
    /// The sum of its partitions' revisions.
    revision: u64,
}

impl Shortlist {
    pub fn doubt(&mut self, nodes: &[NodeId]) {
        for node in nodes.iter().filter(|node| node.0 < self.filed.len()) {
            self.stale.insert(node.0);
        }
    }

    /// The best node of each cell.
    pub fn leaders(
        &mut self,
        domain_counts: DomainCounts<'_>,
        ranking: &Ranking,
    ) -> impl Iterator<Item = NodeId> + use<'_> {
        let counters = domain_counts.counters.iter();
        let revision = counters
            .map(|one| domain_counts.partition(one).revision)
            .sum();
        let nodes = ranking.rooms().len();
        if (revision, nodes) != (self.revision, self.filed.len()) {
            self.revision = revision;
            self.filed.resize(nodes, None);
            self.stale.grow(nodes);
            self.stale.insert_range(..);
        }
        let mut stale = std::mem::take(&mut self.stale);
        for node in stale.ones().map(NodeId) {
            self.file(domain_counts, node, ranking.rank(node));
        }
        stale.clear();
        self.stale = stale;
        (self.cells.values()).filter_map(|cell| Some(cell.first()?.1))
    }

    /// How many nodes the next call for leaders will look at, besides those that have been doubted.
    pub fn work(&self, ranking: &Ranking) -> usize {
        self.cells.len() + ranking.rooms().len().saturating_sub(self.filed.len())
    }

    pub fn size(&self) -> usize {
        self.filed.len()
    }

    fn file(&mut self, domain_counts: DomainCounts<'_>, node: NodeId, rank: u32) {
        if let Some((key, rank)) = self.filed[node.0].take()
            && let Some(cell) = self.cells.get_mut(&key)
            && cell.remove(&(Reverse(rank), node))
            && cell.is_empty()
        {
            self.cells.remove(&key);
        }
        if rank == NO_ROOM {
            return;
        }
        let mark = |counter: &Counter| match domain_counts.domain(counter, node) {
            None => Mark::Unlabelled,
            Some(domain) => match domain_counts.partition(counter).few_nodes(domain) {
                Some(_) => Mark::Count(counter.count(domain)),
                None => Mark::Large(domain),
            },
        };
        let marks: SmallVec<[Mark; 4]> = domain_counts.counters.iter().map(mark).collect();
        let known = self.cells.get_key_value(marks.as_slice());
        let key = known.map_or_else(|| marks.as_slice().into(), |(key, _)| key.clone());
        let cell = self.cells.entry(key.clone()).or_default();
        cell.insert((Reverse(rank), node));
        self.filed[node.0] = Some((key, rank));
    }
}
