//! An upper bound on how many members of a gang can still be placed, in whatever order.

use std::collections::BTreeSet;

use crate::model::{AffinityInfo, Cluster, Map, Name, NodeId, PodTerm, Set, Tally};
use crate::planner::affinity::{Counter, DomainCounts, DomainId};
use crate::planner::clause::Test;
use crate::planner::{Demand, Framework};

/// A node that could take members of one shape, now or after others are placed.
#[derive(Clone, Copy)]
pub struct Opening {
    pub node: NodeId,
    pub room: u32,
    pub is_open_now: bool,
}

/// What is left for the members of one shape.
#[derive(Default)]
pub struct Outlook {
    pub openings: Vec<Opening>,
    most: u64,
    /// Whether its affinity can be met only by members with the same terms, none of which is placed.
    /// They will all be in the domain of the first.
    is_confined: bool,
}

impl Outlook {
    /// For `left[item]`, among `nodes`.
    pub fn of(
        framework: &Framework,
        cluster: &Cluster,
        left: &[Demand],
        item: usize,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Self {
        if !framework.meter.allows(left.len()) {
            return Self::default();
        }
        let Demand { shape, count } = &left[item];
        let opening = |node: NodeId| Opening {
            node,
            room: (cluster.node(node)).map_or(0, |view| framework.room(shape, view).min(*count)),
            is_open_now: true,
        };
        let mut outlook = Self {
            openings: nodes.map(opening).filter(|one| one.room > 0).collect(),
            most: u64::from(*count),
            is_confined: false,
        };
        framework.domain_counts(cluster, shape, |domain_counts| {
            outlook.narrow(domain_counts, cluster, left, item);
        });
        outlook.most = outlook.most.min(outlook.room(|_| true));
        outlook
    }

    fn room(&self, counts: impl Fn(NodeId) -> bool) -> u64 {
        let openings = self.openings.iter().filter(|one| counts(one.node));
        openings.map(|one| u64::from(one.room)).sum()
    }

    fn narrow(
        &mut self,
        domain_counts: DomainCounts<'_>,
        cluster: &Cluster,
        left: &[Demand],
        item: usize,
    ) {
        let counted_by = |counter: &Counter| -> Vec<usize> {
            let counts = |affinity: &AffinityInfo| {
                (counter.clause.weigh)(affinity, cluster.namespaces()) > 0
            };
            let is_counted = |other: &usize| affinity(&left[*other]).is_some_and(counts);
            let to_come = (0..left.len()).filter(|other| left[*other].count > 0);
            to_come.filter(is_counted).collect()
        };
        for counter in domain_counts.required() {
            let mut can_open = false;
            if counter.clause.test == Test::Near {
                // A member with the same terms only goes where they are met already.
                let (hosts, terms) = (counted_by(counter), required_terms(&left[item]));
                let has_outsider = hosts
                    .iter()
                    .any(|host| required_terms(&left[*host]) != terms);
                self.is_confined = domain_counts.is_alone() && !has_outsider;
                can_open = has_outsider || (domain_counts.is_alone() && !hosts.is_empty());
            }
            self.openings.retain_mut(|one| {
                match (&counter.clause.test, domain_counts.count(counter, one.node)) {
                    (Test::Apart(_), Some(0)) if counter.own > 0 => one.room = 1,
                    (Test::Apart(_), count) => return count.unwrap_or(0) == 0,
                    (Test::Near, Some(0)) => return can_open,
                    (_, count) => return count.is_some(),
                }
                true
            });
        }
        for counter in domain_counts.required() {
            if let Test::Even {
                max_skew,
                min_domains,
            } = counter.clause.test
            {
                let others = counted_by(counter)
                    .into_iter()
                    .filter(|other| *other != item);
                let others: i64 = others.map(|other| i64::from(left[other].count)).sum();
                let rooms = self.rooms_by_domain(domain_counts, counter);
                let lowest = match counter.domains() >= min_domains as usize {
                    true => highest_minimum(counter, &rooms) + others,
                    false => 0,
                };
                let takes = |(domain, room): (&DomainId, &i64)| {
                    let slack = lowest + i64::from(max_skew) - counter.count(*domain);
                    match counter.own {
                        0 if slack >= 0 => *room,
                        _ => slack.clamp(0, *room),
                    }
                };
                self.most = (self.most).min(rooms.iter().map(takes).sum::<i64>().unsigned_abs());
            }
        }
        for one in &mut self.openings {
            one.is_open_now = domain_counts.refusal(one.node).is_none();
        }
    }

    fn rooms_by_domain(
        &self,
        domain_counts: DomainCounts<'_>,
        counter: &Counter,
    ) -> Map<DomainId, i64> {
        let mut rooms = Map::default();
        for one in &self.openings {
            if let Some(domain) = domain_counts.domain(counter, one.node) {
                *rooms.entry(domain).or_default() += i64::from(one.room);
            }
        }
        rooms
    }
}

/// The lowest count of any domain, if the shape's members filled all their room.
fn highest_minimum(counter: &Counter, rooms: &Map<DomainId, i64>) -> i64 {
    let mut with_room = Tally::default();
    for domain in rooms.keys() {
        with_room.add(counter.count(*domain));
    }
    let mut levels = counter.levels();
    let without_room = levels.find(|(count, domains)| *domains > with_room.count(count));
    let filled = (rooms.iter()).map(|(domain, room)| counter.count(*domain) + counter.own * room);
    let counts = filled.chain(without_room.map(|(count, _)| count));
    counts.min().unwrap_or(0)
}

/// Each shape as if it were alone, less what shapes that exclude or confine each other must lose.
pub fn most_placeable(cluster: &Cluster, left: &[Demand], outlooks: &[Outlook]) -> u64 {
    let gang = Gang {
        cluster,
        left,
        outlooks,
    };
    let affinities = || left.iter().filter_map(affinity);
    let keys = affinities().flat_map(|affinity| &affinity.terms().anti_affinity);
    let keys: BTreeSet<_> = keys.map(|term| &term.key).collect();
    let excluded = keys.into_iter().map(|key| gang.lost_to_exclusion(key));
    let confined = (0..left.len()).map(|item| gang.lost_to_confinement(item));
    let all: u64 = outlooks.iter().map(|outlook| outlook.most).sum();
    all - excluded.chain(confined).max().unwrap_or(0)
}

struct Gang<'a> {
    cluster: &'a Cluster,
    left: &'a [Demand],
    outlooks: &'a [Outlook],
}

impl Gang<'_> {
    /// Of members that all repel each other, a domain takes one.
    fn lost_to_exclusion(&self, key: &Name) -> u64 {
        let excludes = |a: usize, b: usize| {
            let pair = affinity(&self.left[a]).zip(affinity(&self.left[b]));
            pair.is_some_and(|(a, b)| a.conflicts(b, self.cluster.namespaces()).any(|k| k == key))
        };
        let mut largest_first: Vec<_> = (0..self.left.len()).collect();
        largest_first.sort_by_key(|item| std::cmp::Reverse(self.outlooks[*item].most));
        let mut rivals = Vec::new();
        for item in largest_first {
            let is_rival = (self.left[item].count == 1 || excludes(item, item))
                && rivals.iter().all(|rival| excludes(item, *rival));
            rivals.extend(is_rival.then_some(item));
        }
        let outlooks = || rivals.iter().map(|rival| &self.outlooks[*rival]);
        let openings = outlooks().flat_map(|outlook| &outlook.openings);
        let domains: Set<_> = (openings.filter_map(|one| self.domain(one.node, key))).collect();
        let unlabelled = outlooks().map(|one| one.room(|node| self.domain(node, key).is_none()));
        let places = domains.len() as u64 + unlabelled.sum::<u64>();
        (outlooks().map(|one| one.most).sum::<u64>()).saturating_sub(places)
    }

    /// Members that must all be in one domain get no more than the roomiest has.
    fn lost_to_confinement(&self, item: usize) -> u64 {
        let terms = required_terms(&self.left[item]);
        let is_alike = |other: &usize| {
            self.outlooks[*other].is_confined && required_terms(&self.left[*other]) == terms
        };
        if (0..=item).find(is_alike) != Some(item) {
            return 0;
        }
        let together = || {
            (item..self.left.len())
                .filter(is_alike)
                .map(|i| &self.outlooks[i])
        };
        let roomiest = |key: &Name| {
            let mut totals: Map<_, u64> = Map::default();
            for outlook in together() {
                let mut rooms: Map<_, u64> = Map::default();
                for one in &outlook.openings {
                    *rooms.entry(self.domain(one.node, key)).or_default() += u64::from(one.room);
                }
                for (domain, room) in rooms {
                    *totals.entry(domain).or_default() += room.min(outlook.most);
                }
            }
            totals.into_values().max().unwrap_or(0)
        };
        let all: u64 = together().map(|outlook| outlook.most).sum();
        let kept = terms.iter().map(|term| roomiest(&term.key)).min();
        all - kept.unwrap_or(all)
    }

    fn domain(&self, node: NodeId, key: &str) -> Option<&Name> {
        self.cluster.node(node)?.spec.labels.get(key)
    }
}

pub fn affinity(demand: &Demand) -> Option<&AffinityInfo> {
    demand.shape.affinity.as_deref()
}

pub fn required_terms(demand: &Demand) -> &[PodTerm] {
    affinity(demand).map_or(&[], |affinity| &affinity.terms().affinity)
}
