//! Places a gang whose members count for each other's rules, where the greedy order has failed.
//!
//! A placement is valid if its members can be placed one by one, in some order, each passing every
//! filter. Placing one can open a node to another, so the search is over orders as well as nodes. It
//! visits each set of placements once, does not tell like nodes apart, and ends a branch that cannot
//! reach the minimum.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::affinity_bound::{Outlook, affinity, most_placeable, required_terms};
use super::{Verdict, spend};
use crate::model::{Checkpoint, Cluster, Map, Name, NodeId, OrderedMap, Resources, Set, Trial};
use crate::planner::affinity::DomainCounts;
use crate::planner::{Demand, Framework, Missing, Planner, volumes};

/// What placing one member costs, in steps of the budget.
const PLACEMENT_STEPS: u64 = 10;

impl Planner {
    /// Whether rules between pods can refuse any of these shapes a node.
    pub(in crate::planner) fn is_bound_by_affinity(
        &self,
        cluster: &Cluster,
        demands: &[Demand],
    ) -> bool {
        demands.iter().any(|Demand { shape, .. }| {
            (self.framework)
                .domain_counts(cluster, shape, |domain_counts| domain_counts.is_binding())
                == Some(true)
        })
    }

    /// Whether placing one of these members can change where another may go.
    pub(in crate::planner) fn is_entangled(&self, cluster: &Cluster, demands: &[Demand]) -> bool {
        let counts_members = |domain_counts: DomainCounts<'_>| {
            domain_counts.required().any(|counter| {
                self.meter().spend(demands.len() / 2);
                let mut members = demands.iter().filter_map(affinity);
                members.any(|member| (counter.clause.weigh)(member, cluster.namespaces()) != 0)
            })
        };
        (demands.iter()).any(|one| {
            self.framework
                .domain_counts(cluster, &one.shape, counts_members)
                == Some(true)
        })
    }

    /// Looks for places for exactly the members that are missing, and takes those it finds off `demands`.
    pub(in crate::planner) fn search_with_affinity(
        &mut self,
        trial: &mut Trial<'_>,
        demands: &mut [Demand],
        missing: Missing,
        budget: u64,
    ) -> Verdict {
        let outlooks: Vec<_> = (0..demands.len())
            .map(|item| {
                let nodes = self.best_first(trial, &demands[item].shape);
                Outlook::of(&self.framework, trial, demands, item, nodes.into_iter())
            })
            .collect();
        if self.meter().is_exhausted() {
            return Verdict::GaveUp;
        }
        if most_placeable(trial, demands, &outlooks) < u64::from(missing.total()) {
            return Verdict::Impossible;
        }
        if self.try_each_domain(trial, demands, &outlooks, &missing, budget) {
            return Verdict::Found;
        }
        let openings = outlooks.iter().map(|outlook| outlook.openings.len());
        let most = openings.max().unwrap_or(0);
        if !self.meter().allows(2 * most * demands.len()) {
            return Verdict::GaveUp;
        }
        let search = Search {
            framework: &self.framework,
            kinds: kinds_of_nodes(&self.framework, trial, demands, &outlooks),
            trial,
            left: demands,
            missing,
            placed: OrderedMap::default(),
            visited: Set::default(),
            budget,
        };
        search.run(outlooks)
    }

    /// Affinity makes the others follow one member. This starts the greedy order once from each domain
    /// that it could go to, the roomiest first.
    fn try_each_domain(
        &mut self,
        trial: &mut Trial<'_>,
        demands: &mut [Demand],
        outlooks: &[Outlook],
        missing: &Missing,
        mut budget: u64,
    ) -> bool {
        let start = trial.checkpoint();
        let openings: usize = outlooks.iter().map(|it| 1 + it.openings.len()).sum();
        for lead in 0..demands.len() {
            if !self.meter().allows(openings) {
                return false;
            }
            for node in anchors(trial, demands, outlooks, lead) {
                let mut left = demands.to_vec();
                let (shape, mut still) = (&demands[lead].shape, missing.clone());
                let mut placed =
                    (self.framework).fill_node(trial, shape, node, still.useful(shape).min(1));
                left[lead].count -= placed;
                still.place(shape, placed);
                placed += self.place_needed(trial, &mut left, &mut still);
                if placed == missing.total() {
                    demands.clone_from_slice(&left);
                    return true;
                }
                trial.roll_back(start);
                let steps = PLACEMENT_STEPS * (u64::from(placed) + demands.len() as u64);
                spend(&self.framework, &mut budget, steps);
                if budget == 0 {
                    return false;
                }
            }
        }
        false
    }
}

/// The best node for `lead` in each domain that matters to those who are drawn to it.
fn anchors(
    cluster: &Cluster,
    demands: &[Demand],
    outlooks: &[Outlook],
    lead: usize,
) -> Vec<NodeId> {
    let follows = |other: &&Demand| {
        let pair = affinity(other).zip(affinity(&demands[lead]));
        pair.is_some_and(|(other, lead)| other.is_drawn_to(lead, cluster.namespaces()))
    };
    let terms = demands.iter().filter(follows).flat_map(required_terms);
    let keys: BTreeSet<_> = terms.map(|term| &term.key).collect();
    if keys.is_empty() {
        return Vec::new();
    }
    let mut domains: OrderedMap<Vec<_>, (Option<NodeId>, u64)> = OrderedMap::default();
    for (item, outlook) in outlooks.iter().enumerate() {
        for one in &outlook.openings {
            let value = |key: &&Name| cluster.node(one.node)?.spec.labels.get(key);
            let (best, room) = domains.entry(keys.iter().map(value).collect()).or_default();
            *best = best.or((item == lead && one.is_open_now).then_some(one.node));
            *room += u64::from(one.room);
        }
    }
    domains.sort_by_cached_key(|_, (_, room)| Reverse(*room));
    domains.into_values().filter_map(|(best, _)| best).collect()
}

/// A member's shape, by its index, and a node.
type Move = (usize, NodeId);

/// A set of placements, and the ways to go on from it.
struct Step {
    outlooks: Vec<Outlook>,
    /// Those not tried yet, the best last.
    moves: Vec<Move>,
    /// The one that is being tried, and how to undo it.
    made: Option<(Move, Checkpoint)>,
}

struct Search<'a, 'b> {
    framework: &'a Framework,
    trial: &'a mut Trial<'b>,
    left: &'a mut [Demand],
    missing: Missing,
    /// Equal for nodes that were interchangeable at the start.
    kinds: Map<NodeId, u32>,
    /// The members on each node that has any, in order of their shapes.
    placed: OrderedMap<NodeId, Vec<usize>>,
    /// Sets of placements, with each node's kind in place of the node.
    visited: Set<Vec<(u32, Vec<usize>)>>,
    budget: u64,
}

impl Search<'_, '_> {
    fn run(mut self, outlooks: Vec<Outlook>) -> Verdict {
        let mut path = vec![self.step(outlooks)];
        while self.missing.total() > 0 {
            let Some(step) = path.last_mut() else {
                // What one shape has picked can be picked anew to make way for another, which rooms miss.
                let with_needs = self.left.iter().filter(|one| one.shape.has_needs());
                return match with_needs.count() {
                    0 | 1 => Verdict::Impossible,
                    _ => Verdict::GaveUp,
                };
            };
            if self.budget == 0 {
                return Verdict::GaveUp;
            }
            if let Some((made, before)) = step.made.take() {
                self.undo(made, before);
            }
            let Some(next) = step.moves.pop() else {
                path.pop();
                continue;
            };
            let before = self.trial.checkpoint();
            if self.make(next) {
                step.made = Some((next, before));
                if self.missing.total() > 0 && self.is_new() {
                    let outlooks = self.narrowed(&step.outlooks);
                    path.push(self.step(outlooks));
                }
            }
        }
        Verdict::Found
    }

    fn step(&mut self, outlooks: Vec<Outlook>) -> Step {
        let mut moves = Vec::new();
        if most_placeable(self.trial, self.left, &outlooks) >= u64::from(self.missing.total()) {
            let is_useful =
                |(item, _): &(usize, _)| self.missing.useful(&self.left[*item].shape) > 0;
            for (item, outlook) in outlooks.iter().enumerate().filter(is_useful) {
                let mut tried = Set::default();
                let open = outlook.openings.iter().filter(|one| one.is_open_now);
                let unlike = open.filter(|one| {
                    tried.insert((self.kinds.get(&one.node), self.placed.get(&one.node)))
                });
                moves.extend(unlike.map(|one| (item, one.node)));
            }
        }
        moves.reverse();
        Step {
            outlooks,
            moves,
            made: None,
        }
    }

    /// A node that is out of reach stays so, whatever else is placed.
    fn narrowed(&mut self, before: &[Outlook]) -> Vec<Outlook> {
        let size = |outlook: &Outlook| outlook.openings.len() + before.len();
        self.spend(2 * before.iter().map(size).sum::<usize>() as u64);
        let narrow = |(item, outlook): (usize, &Outlook)| {
            let nodes = outlook.openings.iter().map(|one| one.node);
            Outlook::of(self.framework, self.trial, self.left, item, nodes)
        };
        before.iter().enumerate().map(narrow).collect()
    }

    fn make(&mut self, (item, node): Move) -> bool {
        let shape = self.left[item].shape.clone();
        let wasted = self.trial.wasted_steps;
        let is_placed = self.framework.reserve(self.trial, &shape, node);
        let steps = PLACEMENT_STEPS * (1 + 2 * shape.needs.len() as u64);
        self.spend(steps + self.trial.wasted_steps - wasted);
        if is_placed {
            let members = self.placed.entry(node).or_default();
            members.insert(members.partition_point(|other| *other < item), item);
            self.left[item].count -= 1;
            self.missing.place(&shape, 1);
        }
        is_placed
    }

    fn undo(&mut self, (item, node): Move, before: Checkpoint) {
        self.trial.roll_back(before);
        let members = self.placed.entry(node).or_default();
        members.remove(members.partition_point(|other| *other < item));
        if members.is_empty() {
            self.placed.swap_remove(&node);
        }
        self.left[item].count += 1;
        self.missing.take_back(&self.left[item].shape, 1);
    }

    fn is_new(&mut self) -> bool {
        let kind = |node| self.kinds.get(node).copied().unwrap_or_default();
        let mut state: Vec<_> = (self.placed.iter())
            .map(|(node, members)| (kind(node), members.clone()))
            .collect();
        state.sort_unstable();
        self.spend(state.iter().map(|(_, on)| 2 + on.len() as u64).sum());
        self.visited.insert(state)
    }

    fn spend(&mut self, steps: u64) {
        spend(self.framework, &mut self.budget, steps);
    }
}

/// Numbers the nodes so that two get the same number only if swapping them changes nothing.
fn kinds_of_nodes(
    framework: &Framework,
    cluster: &Cluster,
    demands: &[Demand],
    outlooks: &[Outlook],
) -> Map<NodeId, u32> {
    let openings = outlooks.iter().flat_map(|outlook| &outlook.openings);
    let mut kinds: Map<NodeId, u32> = openings.map(|one| (one.node, 0)).collect();
    let tells_all_apart =
        |Demand { shape, .. }: &Demand| shape.has_needs() || volumes::limit_room(shape, cluster);
    if demands.iter().any(tells_all_apart) {
        split(&mut kinds, |node| node);
        return kinds;
    }
    let mut requested = Resources::default();
    (demands.iter()).for_each(|demand| requested.raise_to(&demand.shape.requests));
    split(&mut kinds, |node| {
        let node = cluster.node(node)?;
        let free: Vec<_> = requested.iter().map(|(name, _)| node.free(name)).collect();
        Some((free, &node.usage.host_ports))
    });
    for (demand, outlook) in demands.iter().zip(outlooks) {
        let rooms: Map<_, _> = (outlook.openings.iter().map(|one| (one.node, one.room))).collect();
        split(&mut kinds, |node| rooms.get(&node));
        framework.domain_counts(cluster, &demand.shape, |domain_counts| {
            for counter in domain_counts.required() {
                // Nodes that each have a domain to themselves differ only in its count.
                split(&mut kinds, |node| {
                    let domain = domain_counts.domain(counter, node)?;
                    let is_shared =
                        domain_counts.partition(counter).few_nodes(domain) != Some(&[node]);
                    let is_covered = counter.clause.covers.is_none() || counter.includes(node);
                    Some((
                        is_shared.then_some(domain),
                        counter.count(domain),
                        is_covered,
                    ))
                });
            }
        });
    }
    kinds
}

fn split<T: Eq + std::hash::Hash>(kinds: &mut Map<NodeId, u32>, by: impl Fn(NodeId) -> T) {
    let mut numbers = Map::default();
    for (node, kind) in kinds {
        let next = numbers.len() as u32;
        *kind = *numbers.entry((*kind, by(*node))).or_insert(next);
    }
}
