//! The storage of the whole cluster: what is free, and who uses each claim.

use std::sync::Arc;

use super::shelf::Shelf;
use super::{
    Attached, Disk, Handle, Mounts, Source, StorageCapacity, User, Volume, VolumePick,
    VolumeRequest,
};
use crate::model::collections::count_one;
use crate::model::{Amount, Map, Name, NodeId, NodeSpec, ObjectKey, Tally, Uid};

/// Who has picked a free volume, or some capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taker {
    Hold,
    /// The trial's pick at this index, which the trial may still choose anew.
    Trial(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::model) struct ClaimUse {
    pub handle: Option<Handle>,
    /// Whether several pods name it and only one may use it.
    pub contended: bool,
    pub users: Tally<(NodeId, User)>,
    placed: u32,
    bound: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    pub(in crate::model) claims: Map<ObjectKey, ClaimUse>,
    /// By class.
    pub(in crate::model) free: Map<Name, Shelf<Volume>>,
    pub(in crate::model) capacities: Map<Name, Shelf<StorageCapacity>>,
    /// The volumes that holds have picked. A hold that must give way can have the same as its rival.
    held: Tally<Name>,
    /// Those that the trial has picked, each with the index of its pick.
    picked: Map<Name, usize>,
    /// By capacity: the bytes that holds have picked, and those that the trial has.
    promised: Map<Uid, [Amount; 2]>,
    /// What each CSINode says, whether or not its node exists.
    pub(in crate::model) limits: Map<Name, Vec<(Name, u32)>>,
    /// The drivers that have a limit on some node.
    pub(in crate::model) limited: Tally<Name>,
    pub(in crate::model) revision: u64,
}

impl Storage {
    /// Changes whenever free volumes, capacities or limits do.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// What attaching the claim's volume counts as.
    pub fn handle(&self, claim: &ObjectKey) -> Option<&Handle> {
        self.claims.get(claim)?.handle.as_ref()
    }

    /// The volumes that the mounts name, as opposed to those that are the pod's own.
    pub fn handles(&self, mounts: &Mounts) -> Vec<Handle> {
        let claimed = mounts.claims.iter().filter_map(|claim| self.handle(claim));
        let inline = mounts.disks.iter().filter_map(Disk::handle);
        let mut handles: Vec<_> = claimed.cloned().chain(inline).collect();
        handles.sort_unstable();
        handles.dedup();
        handles
    }

    /// How many pods that are bound, held or placed name the claim.
    pub fn placed_users(&self, claim: &ObjectKey) -> u32 {
        self.claims.get(claim).map_or(0, |used| used.placed)
    }

    pub fn has_bound_user(&self, claim: &ObjectKey) -> bool {
        self.claims.get(claim).is_some_and(|used| used.bound > 0)
    }

    pub fn is_limited(&self, driver: &Name) -> bool {
        self.limited.count(driver) > 0
    }

    /// The nodes that have a CSINode with a limit.
    pub fn nodes_with_limits(&self) -> impl Iterator<Item = &Name> {
        self.limits.keys()
    }

    /// The free volumes of the request's class, whether or not they have been picked.
    pub fn free(&self, request: &VolumeRequest) -> &[Arc<Volume>] {
        of_class(&self.free, request).map_or(&[], Shelf::all)
    }

    /// Those of them that suit the request and reach the node, in runs that each begin with the smallest.
    pub fn free_for<'a>(
        &'a self,
        request: &'a VolumeRequest,
        node: &'a NodeSpec,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Arc<Volume>>> {
        let lists = of_class(&self.free, request).into_iter();
        lists.flat_map(|shelf| shelf.near(node)).map(move |list| {
            let large = &list[list.partition_point(|volume| volume.size < request.size)..];
            (large.iter()).filter(move |volume| volume.suits(request) && volume.reaches(node))
        })
    }

    /// Whether a volume that a hold has picked has gone, or gone to some claim.
    pub fn has_lost(&self, pick: &VolumePick) -> bool {
        let Some(Source::Existing(volume)) = &pick.source else {
            return false;
        };
        !(self.free.get(&volume.class)).is_some_and(|shelf| shelf.has(volume))
    }

    pub fn taker(&self, volume: &Volume) -> Option<Taker> {
        let picked = self.picked.get(&volume.name).copied().map(Taker::Trial);
        picked.or((self.held.count(&volume.name) > 0).then_some(Taker::Hold))
    }

    /// The capacities of the request's class.
    pub fn capacities(&self, request: &VolumeRequest) -> &[Arc<StorageCapacity>] {
        of_class(&self.capacities, request).map_or(&[], Shelf::all)
    }

    /// Those of them that reach the node.
    pub fn capacities_for<'a>(
        &'a self,
        request: &VolumeRequest,
        node: &'a NodeSpec,
    ) -> impl Iterator<Item = &'a Arc<StorageCapacity>> + use<'a> {
        let shelves = of_class(&self.capacities, request).into_iter();
        let near = shelves.flat_map(|shelf| shelf.near(node)).flatten();
        near.filter(|capacity| node.is_among(capacity.nodes.as_deref()))
    }

    /// The bytes of a capacity that holds have picked, and those that the trial has.
    pub fn promised(&self, capacity: &StorageCapacity) -> [Amount; 2] {
        self.promised
            .get(&capacity.uid)
            .copied()
            .unwrap_or_default()
    }

    pub(in crate::model) fn count_source(&mut self, source: &Source, taker: Taker, taken: bool) {
        match source {
            Source::Existing(volume) => match taker {
                Taker::Hold => self.held.change(&volume.name, taken),
                Taker::Trial(pick) if taken => _ = self.picked.insert(volume.name.clone(), pick),
                Taker::Trial(_) => _ = self.picked.remove(&volume.name),
            },
            Source::New(Some((capacity, size))) => {
                let promised = self.promised.entry(capacity.uid.clone()).or_default();
                promised[usize::from(taker != Taker::Hold)] += if taken { *size } else { -size };
                if *promised == [0; 2] {
                    self.promised.remove(&capacity.uid);
                }
            }
            Source::New(None) => {}
        }
    }

    /// Counts a pod's volumes on a node, or stops counting them.
    pub(in crate::model) fn count(
        &mut self,
        mounts: &Mounts,
        (node, attached): (NodeId, &mut Attached),
        user: User,
        arrives: bool,
    ) {
        for key in &mounts.claims {
            self.change_claim(key, |used| {
                used.users.change(&(node, user), arrives);
                let total = match user {
                    User::Placed => &mut used.placed,
                    _ => &mut used.bound,
                };
                count_one(total, arrives);
                if let Some(handle) = &used.handle {
                    attached.count(handle, user, arrives);
                }
            });
        }
        for handle in mounts.disks.iter().filter_map(Disk::handle) {
            attached.count(&handle, user, arrives);
        }
        if user == User::Placed {
            mounts
                .disks
                .iter()
                .for_each(|disk| attached.count_disk(disk, arrives));
            mounts
                .own
                .iter()
                .for_each(|driver| attached.count_own(driver, arrives));
        }
    }

    /// Whether a pod's coming or going changes which nodes another pod can use, all over the cluster.
    pub(in crate::model) fn is_contended(&self, mounts: &Mounts) -> bool {
        let is_contended = |claim| self.claims.get(claim).is_some_and(|used| used.contended);
        !mounts.exclusive.is_empty() || mounts.claims.iter().any(is_contended)
    }

    pub(in crate::model) fn change_claim(
        &mut self,
        key: &ObjectKey,
        change: impl FnOnce(&mut ClaimUse),
    ) {
        let used = self.claims.entry(key.clone()).or_default();
        change(used);
        if *used == ClaimUse::default() {
            self.claims.remove(key);
        }
    }
}

fn of_class<'a, T>(
    shelves: &'a Map<Name, Shelf<T>>,
    request: &VolumeRequest,
) -> Option<&'a Shelf<T>> {
    shelves.get(request.class.as_ref()?)
}
