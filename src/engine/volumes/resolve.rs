//! Turns a pod's claims into what the planner needs to know, or into the reason why it cannot yet.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Volumes, is_for_one_pod};
use crate::engine::gangs::UsedVolume;
use crate::model::{
    Blocker, Mounts, Name, NodeTerm, ObjectKey, Operator, Provisioner, Shape, SharedClaim,
    StorageClass, Uid, Volume, VolumeClaim, VolumeNeed, VolumePlan, VolumeRequest,
};

/// The highest weight that a pod could give a preference of its own.
const AVOIDANCE_WEIGHT: u32 = 100;

/// Whose claims are being resolved.
#[derive(Clone, Copy)]
pub enum Mounter<'a> {
    Pod(&'a Uid),
    /// Muster's copy of a pod, which stands for all of its shape and must resolve as the pod does.
    Copy,
    /// A template of so many pods, which all name the same claims.
    Template(u32),
}

fn blocked(claim: &ObjectKey, why: impl std::fmt::Display) -> Blocker {
    Blocker::Volume(format!("PersistentVolumeClaim {} {why}", claim.name).into())
}

fn by_name(operator: Operator) -> NodeTerm {
    NodeTerm {
        name: vec![operator],
        ..NodeTerm::default()
    }
}

impl Volumes {
    /// Replaces the claims that `shape` names by what they stand for.
    pub fn resolve(
        &self,
        shape: &mut Shape,
        mounter: Mounter<'_>,
    ) -> Result<Vec<UsedVolume>, Blocker> {
        let Some(named) = shape.volumes.clone() else {
            return Ok(Vec::new());
        };
        let mut mounts = Mounts {
            disks: named.disks.clone(),
            ..Mounts::default()
        };
        let mut used = Vec::new();
        for key in &named.claims {
            let claim = self.usable_claim(key, named.ephemeral.contains(key), mounter)?;
            let is_shared = match mounter {
                Mounter::Pod(_) | Mounter::Copy => self.user_count(key) > 1,
                Mounter::Template(pods) => pods > 1 || self.user_count(key) > 0,
            };
            if is_shared {
                mounts.claims.push(key.clone());
                mounts
                    .exclusive
                    .extend(is_for_one_pod(claim).then(|| key.clone()));
            } else {
                mounts
                    .own
                    .extend(self.handle_of(claim).map(|handle| handle.driver));
            }
            let need = self.locate(claim, is_shared, &mut mounts)?;
            used.push(UsedVolume {
                claim: key.clone(),
                need: need.as_ref().map(|_| mounts.needs.len()),
            });
            // A preference, since the node may be the only one, and the failure may pass.
            if let Some(nodes) = self.failed_on.get(key).filter(|_| need.is_some()) {
                let others = by_name(Operator::NotIn(nodes.clone()));
                shape.preferred_nodes.push((AVOIDANCE_WEIGHT, others));
            }
            mounts.needs.extend(need);
        }
        for request in &named.templates {
            self.foresee(request, &mut mounts)?;
        }
        shape.volumes = (mounts != Mounts::default()).then(|| Arc::new(mounts));
        Ok(used)
    }

    /// How an unbound claim is getting its volume, if that has been decided.
    pub(super) fn plan_of(&self, claim: &VolumeClaim) -> Option<VolumePlan> {
        let assumed = self
            .assumed
            .get(&claim.key)
            .and_then(|binding| binding.plan_for(claim));
        let set_aside = || {
            let names = self.volumes_by_claim.of(&claim.key);
            let mut volumes = names.filter_map(|name| self.volumes.get(name));
            volumes.find(|volume| {
                volume.is_for(claim) && !volume.deleting && volume.can_hold(&claim.request)
            })
        };
        (assumed.cloned())
            .or_else(|| claim.selected_node.clone().map(VolumePlan::Provision))
            .or_else(|| set_aside().cloned().map(VolumePlan::Take))
    }

    fn usable_claim(
        &self,
        key: &ObjectKey,
        is_ephemeral: bool,
        mounter: Mounter<'_>,
    ) -> Result<&VolumeClaim, Blocker> {
        let Some(claim) = self.claims.get(key) else {
            return Err(match is_ephemeral {
                true => blocked(key, "has yet to be made for the pod's ephemeral volume"),
                false => blocked(key, "does not exist in this namespace"),
            });
        };
        if claim.deleting {
            return Err(blocked(key, "is being deleted"));
        }
        if claim.lost {
            let volume = claim.volume.as_deref().unwrap_or_default();
            return Err(blocked(
                key,
                format_args!("has lost its PersistentVolume {volume}"),
            ));
        }
        let Mounter::Pod(pod) = mounter else {
            return Ok(claim);
        };
        if is_ephemeral && claim.pod.as_ref() != Some(pod) {
            return Err(blocked(
                key,
                "has the name of an ephemeral volume's, and was not made for this pod",
            ));
        }
        // That pod's hold may not name the claim, which was its own when it was planned.
        let is_held = self
            .assumed
            .get(key)
            .is_some_and(|binding| binding.has_holders());
        if is_held && is_for_one_pod(claim) {
            return Err(blocked(
                key,
                "is ReadWriteOncePod, and another pod is about to be bound with it",
            ));
        }
        Ok(claim)
    }

    /// Adds where the claim's volume is or will be. If that is open, it returns a need.
    fn locate(
        &self,
        claim: &VolumeClaim,
        is_shared: bool,
        mounts: &mut Mounts,
    ) -> Result<Option<VolumeNeed>, Blocker> {
        let key = &claim.key;
        let add = |volume: &Volume, nodes: &mut Vec<_>, zones: &mut Vec<_>| {
            nodes.extend(volume.nodes.clone());
            zones.extend(volume.zones());
        };
        if let Some(name) = claim.bound_to() {
            let missing = || {
                blocked(
                    key,
                    format_args!("is bound to PersistentVolume {name}, which does not exist"),
                )
            };
            let volume = self.volumes.get(name).ok_or_else(missing)?;
            add(volume, &mut mounts.nodes, &mut mounts.zones);
            return Ok(None);
        }
        let class = self.class_of(claim);
        let class = match (&claim.volume, claim.request.class.as_deref(), class) {
            (None, _, Some(class)) if class.waits_for_pod => class,
            (Some(volume), ..) => {
                return Err(blocked(
                    key,
                    format_args!("is not bound to PersistentVolume {volume} yet"),
                ));
            }
            (None, None | Some(""), _) => {
                return Err(blocked(key, "is not bound yet, and has no StorageClass"));
            }
            (None, Some(name), None) => {
                return Err(blocked(
                    key,
                    format_args!("is not bound yet, and its StorageClass {name} does not exist"),
                ));
            }
            (None, Some(name), Some(_)) => {
                return Err(blocked(
                    key,
                    format_args!(
                        "is not bound yet; its StorageClass {name} binds without waiting for a pod"
                    ),
                ));
            }
        };
        let one_node = !claim.request.modes.spans_nodes();
        match self.plan_of(claim) {
            Some(VolumePlan::Take(volume)) => {
                add(&volume, &mut mounts.promised_nodes, &mut mounts.zones)
            }
            Some(VolumePlan::Provision(node)) => {
                mounts.promised_nodes.extend(class.nodes.clone());
                // The pods that share it cannot all be expected on the one node that it names.
                if one_node || !is_shared {
                    mounts
                        .promised_nodes
                        .push(vec![by_name(Operator::In(vec![node]))]);
                }
            }
            None => {
                let shared = is_shared.then(|| SharedClaim {
                    key: key.clone(),
                    one_node,
                });
                return Ok(Some(self.need(&claim.request, class, shared)));
            }
        }
        Ok(None)
    }

    /// Adds a claim that will be made for each of a template's pods.
    fn foresee(&self, request: &VolumeRequest, mounts: &mut Mounts) -> Result<(), Blocker> {
        let missing = |name| format!("StorageClass {name} of an ephemeral volume does not exist");
        let class = match request.class.as_deref() {
            Some("") => None,
            Some(name) => Some(
                self.classes
                    .get(name)
                    .ok_or_else(|| Blocker::Volume(missing(name).into()))?,
            ),
            // Of several defaults the newest, then the first by name.
            None => (self.classes.values().filter(|class| class.default))
                .min_by_key(|class| Reverse(class.created)),
        };
        let Some(class) = class else { return Ok(()) };
        mounts.own.extend(class.provisioner.clone());
        if class.waits_for_pod {
            mounts.needs.push(self.need(request, class, None));
        } else {
            mounts.nodes.extend(class.nodes.clone());
        }
        Ok(())
    }

    fn need(
        &self,
        request: &VolumeRequest,
        class: &StorageClass,
        shared: Option<SharedClaim>,
    ) -> VolumeNeed {
        let provisioner = |driver: &Name| Provisioner {
            nodes: class.nodes.clone(),
            tracks_capacity: self.tracking.contains(driver),
        };
        VolumeNeed {
            request: VolumeRequest {
                class: Some(class.name.clone()),
                ..request.clone()
            },
            provisioner: class.provisioner.as_ref().map(provisioner),
            shared,
        }
    }
}
