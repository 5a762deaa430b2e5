//! Gets a gang its volumes, and holds the gang until all of them are bound.
//!
//! A pending member's claims are *resolved* into its shape: node constraints for those that have a
//! volume or are getting one, and needs for the rest. The planner picks a source for each need, and
//! PreBind turns each pick into an *assumed binding*: one write, and a wait for the volume controller.
//!
//! Those writes cannot be undone, so they come last, once nothing else can fail the PreBind. What they
//! leave in the claims and volumes pins the next plan, which is all that a restart needs.

mod assumed;
mod objects;
mod pre_bind;
mod resolve;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use resolve::Mounter;

use super::cluster_state::ClusterState;
use super::context::{Change, Ctx};
use crate::model::{
    AccessModes, Handle, Map, Mounts, Name, ObjectKey, OrderedSet, Set, StorageCapacity,
    StorageClass, Uid, Volume, VolumeAttachment, VolumeClaim,
};

#[derive(Default)]
pub struct Volumes {
    claims: Map<ObjectKey, VolumeClaim>,
    volumes: Map<Name, Arc<Volume>>,
    classes: BTreeMap<Name, StorageClass>,
    /// The drivers that publish their capacity.
    tracking: Set<Name>,
    capacities: Map<Name, Arc<StorageCapacity>>,
    /// Each with what it is counted as on its node.
    attachments: Map<Name, (VolumeAttachment, Option<Handle>)>,
    /// Each volume, with the claims that name it.
    claims_by_volume: Pairs<Name, ObjectKey>,
    /// Each claim, with the volumes that name it.
    volumes_by_claim: Pairs<ObjectKey, Name>,
    attachments_by_volume: Pairs<Name, Name>,

    /// What each pod names that is bound, or is a member yet to be bound.
    mounts: Map<Uid, Arc<Mounts>>,
    /// Those pods by claim, whether or not it exists.
    users: Map<ObjectKey, OrderedSet<Uid>>,
    /// The nodes on which an unbound claim's provisioning has failed, latest last.
    failed_on: Map<ObjectKey, Vec<Name>>,
    assumed: Map<ObjectKey, assumed::AssumedBinding>,
    /// What each held member that has claims relies on.
    held: Map<Uid, pre_bind::HeldMember>,
    writes_in_flight: usize,

    dirty_claims: OrderedSet<ObjectKey>,
    /// Whether classes or drivers have changed since claims were resolved against them.
    definitions_changed: bool,
}

/// An index from a key to any number of values.
#[derive(Default)]
struct Pairs<K, V>(BTreeSet<(K, V)>);

impl<K: Ord + Clone, V: Ord + Clone + Default> Pairs<K, V> {
    fn change(&mut self, key: &K, value: &V, arrives: bool) {
        let pair = (key.clone(), value.clone());
        if arrives {
            self.0.insert(pair);
        } else {
            self.0.remove(&pair);
        }
    }

    fn of<'a>(&'a self, key: &'a K) -> impl Iterator<Item = &'a V> {
        let from = self.0.range((key.clone(), V::default())..);
        from.map_while(move |(own, value)| (own == key).then_some(value))
    }
}

impl Volumes {
    pub fn is_dirty(&self) -> bool {
        !self.dirty_claims.is_empty()
    }

    pub fn writes_in_flight(&self) -> usize {
        self.writes_in_flight
    }

    fn user_count(&self, claim: &ObjectKey) -> usize {
        self.users.get(claim).map_or(0, OrderedSet::len)
    }

    fn class_of(&self, claim: &VolumeClaim) -> Option<&StorageClass> {
        self.classes.get(claim.request.class.as_ref()?)
    }

    /// Until its volume is known, a claim counts against its class's provisioner.
    fn handle_of(&self, claim: &VolumeClaim) -> Option<Handle> {
        match claim
            .volume
            .as_ref()
            .and_then(|name| self.volumes.get(name))
        {
            Some(volume) => volume.handle.clone(),
            None => Some(Handle {
                driver: self.class_of(claim)?.provisioner.clone()?,
                id: claim.uid.0.clone(),
            }),
        }
    }

    /// Keeps the index of each claim's users. `mounts` is `None` for a pod that no longer counts.
    pub fn follow_users(&mut self, pod: &Uid, mounts: Option<&Arc<Mounts>>) {
        let before = match mounts {
            Some(mounts) => self.mounts.insert(pod.clone(), mounts.clone()),
            None => self.mounts.remove(pod),
        };
        let [before, after] =
            [before.as_ref(), mounts].map(|own| own.map_or(&[][..], |own| &own.claims));
        if before == after {
            return;
        }
        for (keys, arrives) in [(before, false), (after, true)] {
            for key in keys {
                let users = self.users.entry(key.clone()).or_default();
                if arrives {
                    users.insert(pod.clone());
                } else {
                    users.swap_remove(pod);
                }
                // It resolves differently once it is shared.
                if users.len() + usize::from(!arrives) == 2 {
                    self.dirty_claims.insert(key.clone());
                }
                if users.is_empty() {
                    self.users.remove(key);
                }
            }
        }
    }

    pub fn mark_dirty(&mut self, key: ObjectKey) {
        self.dirty_claims.insert(key);
    }

    pub fn reconcile(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState) {
        let definitions_changed = std::mem::take(&mut self.definitions_changed);
        if definitions_changed {
            self.dirty_claims.extend(self.claims.keys().cloned());
        }
        let (dirty, mut users) = (
            std::mem::take(&mut self.dirty_claims),
            OrderedSet::default(),
        );
        for key in &dirty {
            let claim = self.claims.get(key);
            let contended = claim.is_some_and(is_for_one_pod) && self.user_count(key) > 1;
            cluster.set_volume_claim(key, claim.and_then(|it| self.handle_of(it)), contended);
            users.extend(self.users.get(key).into_iter().flatten().cloned());
            self.write_binding(ctx, key);
        }
        (users.into_iter()).for_each(|user| ctx.tell(Change::VolumeUserOutdated(user)));
        if cluster.announce_storage() {
            ctx.tell(Change::StorageGrew);
        }
        if definitions_changed || !dirty.is_empty() {
            ctx.tell(Change::VolumeClaimsChanged(dirty, definitions_changed));
        }
    }
}

fn is_for_one_pod(claim: &VolumeClaim) -> bool {
    claim.request.modes.includes(AccessModes::ONE_POD)
}
