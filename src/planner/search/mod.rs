//! An exhaustive search for a placement of a mixed gang, within a budget.
//!
//! It takes one shape after another, and for each node decides how many members of that shape go
//! there, from the most down to none. Three things keep the tree small:
//!
//! - Members of one shape are counted, not told apart.
//! - Nodes that the gang cannot tell apart ("twins") get their members in decreasing numbers only.
//! - A branch ends as soon as the room left for the remaining shapes cannot reach the minimum.

mod affinity_bound;
mod with_affinity;

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{Framework, Missing};
use crate::model::{Amount, Checkpoint, Cluster, Map, NodeId, Resources, ShapeRef, Trial};

/// What allocating one claim costs, in steps of the budget.
const DEVICE_STEPS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The placement is in the trial.
    Found,
    Impossible,
    GaveUp,
}

/// The members of one shape.
pub struct Item<'a> {
    pub shape: &'a ShapeRef,
    /// How many are not placed.
    pub left: &'a mut u32,
    /// The nodes that had room for one when the search began.
    pub nodes: FixedBitSet,
    /// How many the cluster can take. Kept current until the search reaches this item.
    pub room: u64,
    /// For a shape whose room depends on devices or volumes, each node's room when the search began.
    /// It is not lowered as others are placed, since what they picked can be picked anew to make way.
    pub fixed_room: Option<Vec<u32>>,
}

/// A node that the current item can use.
struct Candidate {
    node: NodeId,
    room: u32,
    /// The position of the first candidate that is not its twin.
    twins_end: usize,
    /// The room of all candidates from `twins_end` on.
    room_beyond: u64,
}

/// A place in the tree: an item, and a position among its candidates.
#[derive(Clone, Copy)]
struct Cursor {
    item: usize,
    position: usize,
    /// How many members the previous candidate got, if this one is its twin.
    cap: u32,
}

struct Choice {
    at: Cursor,
    taken: u32,
    before: Checkpoint,
}

struct Search<'a, 'b> {
    framework: &'a Framework,
    trial: &'a mut Trial<'b>,
    items: Vec<Item<'a>>,
    /// The most that any member requests of each resource; only the names matter.
    requested: Resources,
    /// By node: equal where two nodes had room for the same items at the start.
    kinds: Vec<u32>,
    /// The candidates of each item that the search has reached.
    levels: Vec<Vec<Candidate>>,
    choices: Vec<Choice>,
    missing: Missing,
    budget: u64,
}

/// Unless the verdict is `Found`, the trial and the items are left in no particular state.
pub fn run<'a>(
    framework: &'a Framework,
    trial: &'a mut Trial<'_>,
    items: Vec<Item<'a>>,
    missing: Missing,
    budget: u64,
) -> Verdict {
    let mut requested = Resources::default();
    items
        .iter()
        .for_each(|item| requested.raise_to(&item.shape.requests));
    if exceeds_free_total(trial, &items, &requested, &missing) {
        return Verdict::Impossible;
    }
    framework.meter.spend(trial.id_bound() / 64);
    let kinds = kinds_of_nodes(trial, &items);
    let (levels, choices) = (Vec::new(), Vec::new());
    Search {
        framework,
        trial,
        items,
        requested,
        kinds,
        levels,
        choices,
        missing,
        budget,
    }
    .run()
}

impl Search<'_, '_> {
    fn run(mut self) -> Verdict {
        let mut cursor = Cursor {
            item: 0,
            position: 0,
            cap: u32::MAX,
        };
        while self.missing.total() > 0 {
            if self.budget == 0 {
                return Verdict::GaveUp;
            }
            match self.advance(cursor).or_else(|| self.backtrack()) {
                Some(next) => cursor = next,
                None => return Verdict::Impossible,
            }
        }
        Verdict::Found
    }

    /// Makes the first choice at the cursor. `None` if no choice there can lead to a placement.
    fn advance(&mut self, at: Cursor) -> Option<Cursor> {
        let item = self.items.get(at.item)?;
        let (shape, left) = (
            item.shape,
            (*item.left).min(self.missing.useful(item.shape)),
        );

        if self.levels.len() == at.item {
            let candidates = self.candidates(at.item);
            self.levels.push(candidates);
        }
        self.spend(self.items.len() - at.item);
        let is_enough = |own: u64| {
            // Each item as if it were alone.
            let later = self.items[at.item + 1..].iter();
            let later = later.map(|it| (it.shape, it.room.min(u64::from(*it.left)) as u32));
            let own = (shape, own.min(u64::from(left)) as u32);
            self.missing.reachable(later.chain([own])) >= self.missing.total()
        };
        let Some(candidate) = self.levels[at.item].get(at.position).filter(|_| left > 0) else {
            let next = Cursor {
                item: at.item + 1,
                position: 0,
                cap: u32::MAX,
            };
            return is_enough(0).then_some(next);
        };
        let each = candidate.room.min(at.cap);
        let room =
            u64::from(each) * (candidate.twins_end - at.position) as u64 + candidate.room_beyond;
        is_enough(room).then(|| self.choose(at, each.min(left)))
    }

    /// Undoes choices until one can be made with a member fewer, and makes it so.
    fn backtrack(&mut self) -> Option<Cursor> {
        loop {
            let Choice { at, taken, before } = self.choices.pop()?;
            self.levels.truncate(at.item + 1);
            if taken > 0 {
                self.change(at, |search, _| search.trial.roll_back(before));
                *self.items[at.item].left += taken;
                self.missing.take_back(self.items[at.item].shape, taken);
                return Some(self.choose(at, taken - 1));
            }
        }
    }

    fn choose(&mut self, at: Cursor, wanted: u32) -> Cursor {
        let (before, mut taken) = (self.trial.checkpoint(), 0);
        let twins_end = self.levels[at.item][at.position].twins_end;
        if wanted > 0 {
            self.change(at, |search, node| {
                taken = search.place(at.item, node, wanted)
            });
            *self.items[at.item].left -= taken;
            self.missing.place(self.items[at.item].shape, taken);
        }
        self.choices.push(Choice { at, taken, before });
        if taken > 0 && at.position + 1 < twins_end {
            Cursor {
                position: at.position + 1,
                cap: taken,
                ..at
            }
        } else {
            Cursor {
                position: twins_end,
                cap: u32::MAX,
                ..at
            }
        }
    }

    /// Changes the candidate at the cursor, and keeps the room of the later items current.
    fn change(&mut self, at: Cursor, change: impl FnOnce(&mut Self, NodeId)) {
        let node = self.levels[at.item][at.position].node;
        for later in at.item + 1..self.items.len() {
            self.items[later].room = self.items[later]
                .room
                .saturating_sub(self.room(later, node).into());
        }
        change(self, node);
        for later in at.item + 1..self.items.len() {
            self.items[later].room += u64::from(self.room(later, node));
        }
        self.spend(2 * (self.items.len() - at.item));
    }

    /// Returns how many it placed, which only a lack of devices or volumes keeps below `count`.
    fn place(&mut self, item: usize, node: NodeId, count: u32) -> u32 {
        let shape = self.items[item].shape;
        let wasted = self.trial.wasted_steps;
        let placed = (0..count)
            .take_while(|_| self.framework.reserve(self.trial, shape, node))
            .count();
        self.spend(
            count as usize * (1 + DEVICE_STEPS * shape.needs.len())
                + (self.trial.wasted_steps - wasted) as usize,
        );
        placed as u32
    }

    /// Like [`room`](Self::room), but found by trying where devices or volumes make that only a bound.
    fn exact_room(&mut self, item: usize, node: NodeId) -> u32 {
        let room = self.room(item, node);
        if self.items[item].fixed_room.is_none() || self.budget == 0 {
            return room;
        }
        let before = self.trial.checkpoint();
        let placed = self.place(item, node, room.min(*self.items[item].left));
        self.trial.roll_back(before);
        placed
    }

    fn room(&self, item: usize, node: NodeId) -> u32 {
        let item = &self.items[item];
        if let Some(fixed) = &item.fixed_room {
            return fixed[node.0] * u32::from(item.nodes.contains(node.0));
        }
        let view = self
            .trial
            .node(node)
            .filter(|_| item.nodes.contains(node.0));
        view.map_or(0, |view| self.framework.room(item.shape, view))
    }

    /// The item's nodes: twins side by side, and first those where it takes least from later items.
    fn candidates(&mut self, item: usize) -> Vec<Candidate> {
        let mut twins: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
        for id in self.items[item].nodes.clone().ones().map(NodeId) {
            let room = self.exact_room(item, id);
            if let Some(node) = self.trial.node(id).filter(|_| room > 0) {
                let free: Vec<Amount> = self
                    .requested
                    .iter()
                    .map(|(name, _)| node.free(name))
                    .collect();
                let likeness = (room, free, self.kinds[id.0], node.usage.host_ports.clone());
                twins.entry(likeness).or_default().push(id);
            }
        }
        self.spend(2 * self.items[item].nodes.count_ones(..));

        let mut sets: Vec<_> = (twins.into_iter())
            .map(|((room, ..), nodes)| (self.harm(item, nodes[0], room), room, nodes))
            .collect();
        sets.sort_by(|a, b| a.0.total_cmp(&b.0));

        let room_of = |room: u32, nodes: &[NodeId]| u64::from(room) * nodes.len() as u64;
        let mut room_beyond = sets
            .iter()
            .map(|(_, room, nodes)| room_of(*room, nodes))
            .sum();
        let mut candidates = Vec::new();
        for (_, room, nodes) in sets {
            room_beyond -= room_of(room, &nodes);
            let twins_end = candidates.len() + nodes.len();
            candidates.extend(nodes.into_iter().map(|node| Candidate {
                node,
                room,
                twins_end,
                room_beyond,
            }));
        }
        candidates
    }

    /// How many places later items lose, per member, if the item fills the node.
    fn harm(&mut self, item: usize, node: NodeId, room: u32) -> f64 {
        // Members that share a claim are likely to need one node, so the roomiest goes first.
        if self.items[item].shape.shares_a_need() {
            return -f64::from(room);
        }
        let later = item + 1..self.items.len();
        if later.is_empty() || self.budget == 0 {
            return 0.0;
        }
        let later_room =
            |search: &Self| -> f64 { later.clone().map(|i| f64::from(search.room(i, node))).sum() };
        let count = room.min(*self.items[item].left).max(1);
        let (checkpoint, before) = (self.trial.checkpoint(), later_room(self));
        self.place(item, node, count);
        let lost = before - later_room(self);
        self.trial.roll_back(checkpoint);
        self.spend(2 * later.len());
        lost / f64::from(count)
    }

    fn spend(&mut self, steps: usize) {
        spend(self.framework, &mut self.budget, steps as u64);
    }
}

/// Takes steps off a search's own budget, which ends with the meter's.
fn spend(framework: &Framework, budget: &mut u64, steps: u64) {
    *budget = match framework.meter.allows(1 + steps as usize / 4) {
        true => budget.saturating_sub(steps),
        false => 0,
    };
}

/// Whether even the smallest requests for some resource that would do exceed all that is free of it.
fn exceeds_free_total(
    cluster: &Cluster,
    items: &[Item<'_>],
    requested: &Resources,
    missing: &Missing,
) -> bool {
    let mut usable = FixedBitSet::new();
    items.iter().for_each(|item| usable.union_with(&item.nodes));
    let is_served_by_devices = |name: &str| {
        items
            .iter()
            .flat_map(|item| &item.shape.needs)
            .any(|need| need.instead_of.as_deref() == Some(name))
    };
    requested
        .iter()
        .filter(|(name, _)| !is_served_by_devices(name))
        .any(|(name, _)| {
            let nodes = usable.ones().filter_map(|id| cluster.node(NodeId(id)));
            let free: Amount = nodes.map(|node| node.free(name)).sum();
            let mut items = Vec::from_iter(items);
            items.sort_by_key(|item| item.shape.requests.get(name));
            let mut missing = missing.clone();
            let least = items.into_iter().map(|item| {
                let taken = missing.useful(item.shape).min(*item.left);
                missing.place(item.shape, taken);
                item.shape.requests.get(name) * Amount::from(taken)
            });

            least.sum::<Amount>() > free
        })
}

/// Numbers the nodes so that two get the same number if the same items can use them. Where devices
/// or volumes matter, no two are alike.
fn kinds_of_nodes(cluster: &Cluster, items: &[Item<'_>]) -> Vec<u32> {
    if items.iter().any(|item| item.fixed_room.is_some()) {
        return (0..cluster.id_bound() as u32).collect();
    }
    let mut kinds = vec![0; cluster.id_bound()];
    let mut last = 0;
    for item in items {
        let mut split: Map<u32, u32> = Map::default();
        for node in item.nodes.ones() {
            kinds[node] = *split.entry(kinds[node]).or_insert_with(|| {
                last += 1;
                last
            });
        }
    }
    kinds
}
