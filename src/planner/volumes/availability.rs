//! Counts the volumes that claims which wait for their first consumer could get on a node.
//!
//! A node's room disregards what the trial has picked, since that can be chosen anew. It is thus a
//! bound from above, and [picking](super::picking) has the last word.

use crate::model::{
    Cluster, Name, NodeSpec, NodeView, OrderedSet, Rejection, Shape, Storage, StorageCapacity,
    Taker, Volume, VolumeNeed,
};
use crate::planner::devices::matching;
use crate::planner::extension_points::RoomFilter;

pub struct VolumeAvailability;

/// Which picks count as gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gone {
    Nothing,
    Held,
    HeldOrPicked,
}

/// The storage that is left for one need.
#[derive(Clone, Copy)]
struct Stock<'a> {
    need: &'a VolumeNeed,
    storage: &'a Storage,
    gone: Gone,
}

impl<'a> Stock<'a> {
    fn of(shape: &'a Shape, storage: &'a Storage, gone: Gone) -> impl Iterator<Item = Self> {
        shape.volume_needs().iter().map(move |need| Self {
            need,
            storage,
            // What the trial has picked for a shared claim is this pod's too.
            gone: if need.shared.is_some() {
                gone.min(Gone::Held)
            } else {
                gone
            },
        })
    }

    fn has(self, volume: &Volume) -> bool {
        match self.storage.taker(volume) {
            None => true,
            Some(Taker::Trial(_)) => self.gone < Gone::HeldOrPicked,
            Some(Taker::Hold) => self.gone < Gone::Held,
        }
    }

    fn existing(self, node: &'a NodeSpec) -> impl Iterator<Item = &'a Name> {
        let free = self.storage.free_for(&self.need.request, node).flatten();
        free.filter(move |volume| self.has(volume))
            .map(|volume| &volume.name)
    }

    /// How many volumes could be made. `None` if the class makes none for the node.
    fn provisionable(self, node: &NodeSpec) -> Option<u64> {
        let provisioner = self.need.provisioner.as_ref()?;
        node.is_among(provisioner.nodes.as_deref()).then(|| {
            let capacities = self.storage.capacities_for(&self.need.request, node);
            self.room_in(capacities.map(AsRef::as_ref))
        })
    }

    fn room_in<'c>(self, capacities: impl Iterator<Item = &'c StorageCapacity>) -> u64 {
        let room = |capacity: &StorageCapacity| {
            let [held, picked] = self.storage.promised(capacity);
            let promised = match self.gone {
                Gone::Nothing => 0,
                Gone::Held => held,
                Gone::HeldOrPicked => held + picked,
            };
            capacity.room(self.need.request.size, promised)
        };
        match &self.need.provisioner {
            None => 0,
            Some(own) if own.tracks_capacity => capacities.map(room).fold(0, u64::saturating_add),
            Some(_) => u64::MAX,
        }
    }

    /// For how many pods there is a volume, given so many new ones. It stops counting at `enough`.
    fn pods(self, new: u64, existing: impl Iterator, enough: u64) -> u64 {
        let enough = if self.need.shared.is_some() {
            1
        } else {
            enough
        };
        let wanted = usize::try_from(enough.saturating_sub(new)).unwrap_or(usize::MAX);
        match new.saturating_add(existing.take(wanted).count() as u64) {
            volumes if volumes >= enough => u64::MAX,
            volumes => volumes,
        }
    }
}

/// How many pods the node has volumes for, and what it then runs out of.
fn room(shape: &Shape, node: NodeView<'_>, gone: Gone) -> (u32, Rejection) {
    let (mut least, mut lack) = (u64::from(u32::MAX), Rejection::NoVolume);
    let enough = u64::try_from(node.spec.allocatable.pods + 1).unwrap_or(u64::MAX);
    let mut choosy = Vec::new();
    for stock in Stock::of(shape, node.storage, gone) {
        let new = stock.provisionable(node.spec);
        let pods = stock.pods(new.unwrap_or(0), stock.existing(node.spec), enough);
        if pods < least {
            least = pods;
            lack = new.map_or(Rejection::NoVolume, |_| Rejection::NoStorage);
        }
        choosy.extend((new.unwrap_or(0) == 0).then_some(stock));
    }
    if least > 0 && choosy.len() > 1 && !go_round(&choosy, node.spec) {
        return (0, Rejection::NoVolume);
    }
    (least as u32, lack)
}

/// Whether each of one pod's needs can have a volume of its own among those that exist.
fn go_round(stocks: &[Stock<'_>], node: &NodeSpec) -> bool {
    let mut volumes = OrderedSet::default();
    let mut wants = Vec::new();
    for stock in stocks {
        // A need with as many to choose from as there are needs is never left without.
        let some = stock.existing(node).take(stocks.len());
        wants.push(Vec::from_iter(some.map(|name| volumes.insert_full(name).0)));
    }
    let wants: Vec<_> = wants.iter().map(Vec::as_slice).collect();
    matching::assign(&wants, volumes.len()).is_some()
}

/// How many pods the whole cluster has volumes for.
pub fn total(shape: &Shape, storage: &Storage, gone: Gone) -> u64 {
    let pods = |stock: Stock<'_>| {
        let request = &stock.need.request;
        let new = stock.room_in(storage.capacities(request).iter().map(AsRef::as_ref));
        let free = storage.free(request).iter();
        let existing = free.filter(|volume| volume.suits(request) && stock.has(volume));
        stock.pods(new, existing, u64::MAX)
    };
    let stocks = Stock::of(shape, storage, gone);
    stocks.map(pods).min().unwrap_or(u64::MAX)
}

impl RoomFilter for VolumeAvailability {
    fn room(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        match shape.volume_needs() {
            [] => u32::MAX,
            _ => room(shape, node, Gone::Held).0,
        }
    }

    fn room_when_empty(&self, shape: &Shape, node: NodeView<'_>) -> u32 {
        match shape.volume_needs() {
            [] => u32::MAX,
            _ => room(shape, node, Gone::Nothing).0,
        }
    }

    fn total_room(&self, shape: &Shape, cluster: &Cluster) -> u64 {
        total(shape, cluster.storage(), Gone::Held)
    }

    fn explain(
        &self,
        shape: &Shape,
        node: NodeView<'_>,
        limit: u32,
        report: &mut dyn FnMut(Rejection),
    ) {
        let needs = shape.volume_needs();
        if needs.is_empty() {
            return;
        }
        let mut shared = needs.iter().filter_map(|need| need.shared.as_ref());
        let (room, lack) = room(shape, node, Gone::HeldOrPicked);
        if room <= limit {
            report(lack);
        } else if shared.any(|claim| claim.one_node && node.storage.placed_users(&claim.key) > 0) {
            report(Rejection::VolumeOnOneNode);
        }
    }
}
