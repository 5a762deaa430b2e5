//! Gets a gang its volumes, and holds the gang until all of them are bound.
//!
//! A pending member's claims are *resolved* into its shape: node constraints for those that have a
//! volume or are getting one, and needs for the rest. The planner picks a source for each need, and
//! the launch turns each pick into a *pledge*: one write, and a wait for the volume controller.
//!
//! Those writes cannot be undone, so they come last, once nothing else can fail the launch. What they
//! leave in the claims and volumes pins the next plan, which is all that a restart needs.

mod barrier;
mod event;
mod objects;
mod pledges;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{StorageId, StorageKind, StorageObject, VolumePlan, VolumeWrite};
pub use barrier::Standing;
pub use event::VolumeEffect;
pub use resolve::{Mounter, UsedVolume};

use super::members::State;
use super::{Engine, pods};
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
    pledges: Map<ObjectKey, pledges::Pledge>,
    /// What each held member that has claims relies on.
    holdings: Map<Uid, barrier::Holding>,
    writes_in_flight: usize,

    stale_claims: OrderedSet<ObjectKey>,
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
    pub(super) fn is_stale(&self) -> bool {
        !self.stale_claims.is_empty()
    }

    pub(super) fn writes_in_flight(&self) -> usize {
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
}

fn is_for_one_pod(claim: &VolumeClaim) -> bool {
    claim.request.modes.includes(AccessModes::ONE_POD)
}

impl Engine {
    /// Keeps the index of each claim's users. `mounts` is `None` for a pod that no longer counts.
    pub(super) fn follow_volume_users(&mut self, pod: &Uid, mounts: Option<&Arc<Mounts>>) {
        let state = &mut self.volumes;
        let before = match mounts {
            Some(mounts) => state.mounts.insert(pod.clone(), mounts.clone()),
            None => state.mounts.remove(pod),
        };
        let [before, after] =
            [before.as_ref(), mounts].map(|own| own.map_or(&[][..], |own| &own.claims));
        if before == after {
            return;
        }
        for (keys, arrives) in [(before, false), (after, true)] {
            for key in keys {
                let users = state.users.entry(key.clone()).or_default();
                if arrives {
                    users.insert(pod.clone());
                } else {
                    users.swap_remove(pod);
                }
                // It resolves differently once it is shared.
                if users.len() + usize::from(!arrives) == 2 {
                    state.stale_claims.insert(key.clone());
                }
                if users.is_empty() {
                    state.users.remove(key);
                }
            }
        }
    }

    pub(super) fn wake_volume_claim(&mut self, key: ObjectKey) {
        self.volumes.stale_claims.insert(key);
    }

    pub(super) fn review_volumes(&mut self) {
        let state = &mut self.volumes;
        let definitions_changed = std::mem::take(&mut state.definitions_changed);
        if definitions_changed {
            state.stale_claims.extend(state.claims.keys().cloned());
        }
        let stale = std::mem::take(&mut state.stale_claims);
        let mut users = OrderedSet::default();
        for key in &stale {
            let state = &self.volumes;
            let claim = state.claims.get(key);
            let contended = claim.is_some_and(is_for_one_pod) && state.user_count(key) > 1;
            let handle = claim.and_then(|claim| state.handle_of(claim));
            self.cluster.set_volume_claim(key, handle, contended);
            users.extend(state.users.get(key).into_iter().flatten().cloned());
            self.review_pledge(key);
        }
        for user in users {
            match pods::member(&self.pods, &user).map(|member| member.state) {
                Some(State::Pending) => self.refile(&user),
                Some(State::Held) => self.wake_launch_of(&user),
                _ => {}
            }
        }
        if self.cluster.announce_storage() {
            self.storage_grew();
        }
        if definitions_changed || !stale.is_empty() {
            self.volume_claims_changed(|claim| stale.contains(claim), definitions_changed);
        }
    }
}
