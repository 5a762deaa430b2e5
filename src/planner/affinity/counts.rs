//! What the counts say of each node, for one shape.

use std::cmp::Reverse;

use slab::Slab;

use super::counter::Counter;
use super::partition::{DomainId, Partition};
use crate::model::{NodeId, Rejection};
use crate::planner::clause::Test;
use crate::planner::ranking::Merit;

/// One shape's counters, as the cluster is now.
#[derive(Clone, Copy)]
pub struct DomainCounts<'a> {
    pub counters: &'a [Counter],
    pub partitions: &'a Slab<Partition>,
}

/// The weights of the two scores between pods, where all other scores together have 1.
#[derive(Clone, Copy)]
pub struct ScoreWeights {
    pub attract: f64,
    pub scatter: f64,
}

impl<'a> DomainCounts<'a> {
    /// Whether any clause can refuse a node.
    pub fn is_binding(self) -> bool {
        self.required().next().is_some()
    }

    /// Why the node cannot take one more pod, by the first clause that says so.
    pub fn refusal(self, node: NodeId) -> Option<Rejection> {
        self.required().find_map(|counter| {
            match (&counter.clause.test, self.count(counter, node)) {
                (Test::Near, None) => Some(Rejection::PodAffinity),
                (Test::Near, Some(0)) if counter.own == 0 || !self.is_alone() => {
                    Some(Rejection::PodAffinity)
                }
                (Test::Apart(rejection), Some(1..)) => Some(rejection.clone()),
                (Test::Even { .. }, None) => Some(Rejection::SpreadLabel),
                (
                    &Test::Even {
                        max_skew,
                        min_domains,
                    },
                    Some(count),
                ) => {
                    let has_enough = counter.domains() >= min_domains as usize;
                    let lowest = counter.levels().next().filter(|_| has_enough);
                    let skew = count + counter.own - lowest.map_or(0, |(count, _)| count);
                    (skew > i64::from(max_skew)).then_some(Rejection::Spread)
                }
                _ => None,
            }
        })
    }

    /// Whether a pod that is counted on the node already may stay.
    ///
    /// Skew is not judged again. It moves with every pod that ends anywhere, and refusing a member for
    /// that would strand a gang whose other members are bound.
    pub fn upholds(self, node: NodeId) -> bool {
        self.required().all(
            |counter| match (&counter.clause.test, self.count(counter, node)) {
                (Test::Apart(_), count) => count.is_none_or(|count| count <= counter.own),
                (Test::Near, count) => count.is_some_and(|count| count > 0),
                (_, count) => count.is_some(),
            },
        )
    }

    /// The best of these nodes that no clause refuses. Of equals, the one with the lowest id.
    ///
    /// Counts have no natural scale, so as in kube-scheduler they are scored against each other.
    pub fn best_of(
        self,
        nodes: impl Iterator<Item = (NodeId, Merit)>,
        score_weights: ScoreWeights,
    ) -> Option<NodeId> {
        let allowed = nodes.filter(|(node, _)| self.refusal(*node).is_none());
        let rated: Vec<_> = allowed
            .map(|(node, merit)| (node, merit, self.attraction(node), self.crowding(node)))
            .collect();
        let (least, most) = span(rated.iter().map(|(_, _, attraction, _)| *attraction));
        let (emptiest, fullest) = span(rated.iter().filter_map(|(.., crowding)| *crowding));
        let scored = rated.iter().map(|(node, merit, attraction, crowding)| {
            let attract = share(attraction - least, most - least);
            let scatter = crowding.map_or(0.0, |own| 1.0 - share(own - emptiest, fullest));
            let score =
                merit.score + score_weights.attract * attract + score_weights.scatter * scatter;
            // Floats that are not negative are ordered as their bits are.
            (merit.tier, score.to_bits(), Reverse(*node))
        });
        scored.max().map(|(.., Reverse(node))| node)
    }

    pub fn required(self) -> impl Iterator<Item = &'a Counter> {
        (self.counters.iter()).filter(|counter| counter.clause.test.is_required())
    }

    pub fn partition(self, counter: &Counter) -> &'a Partition {
        &self.partitions[counter.partition]
    }

    pub fn domain(self, counter: &Counter, node: NodeId) -> Option<DomainId> {
        self.partition(counter).of(node)
    }

    /// `None` if the node lacks the clause's label.
    pub fn count(self, counter: &Counter, node: NodeId) -> Option<i64> {
        Some(counter.count(self.domain(counter, node)?))
    }

    /// Whether no pod anywhere meets its required affinity.
    pub fn is_alone(self) -> bool {
        (self.counters.iter())
            .all(|counter| counter.clause.test != Test::Near || counter.domains() == 0)
    }

    fn attraction(self, node: NodeId) -> f64 {
        let counters = self.counters.iter();
        let attracting = counters.filter(|counter| counter.clause.test == Test::Attract);
        let counts = attracting.filter_map(|counter| self.count(counter, node));
        counts.sum::<i64>() as f64
    }

    /// A key with more domains weighs more. `None` if the node lacks a label.
    fn crowding(self, node: NodeId) -> Option<f64> {
        let of = |counter: &Counter| match counter.clause.test {
            Test::Scatter {
                needs_label: false, ..
            } if self.domain(counter, node).is_none() => Some(0.0),
            Test::Scatter { max_skew, .. } => {
                let weight = (counter.domains() as f64 + 2.0).ln();
                Some(self.count(counter, node)? as f64 * weight + f64::from(max_skew) - 1.0)
            }
            _ => Some(0.0),
        };
        self.counters.iter().map(of).sum()
    }
}

fn span(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(least, most), value| {
        (least.min(value), most.max(value))
    })
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
