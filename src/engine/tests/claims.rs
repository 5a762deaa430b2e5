//! The part of the world that devices add: slices, and claims as the API server keeps them.

use std::collections::{BTreeMap, VecDeque};

use super::world::{World, key};
use crate::engine::{ClaimOutcome, DeviceEffect, Event, Object, ObjectId, WaitEnd};
use crate::model::{AllocationChange, ClaimWrite, ExtendedClaim, PodDevices};
use crate::model::{
    Attachment, Claim, ClaimSource, ClaimSpec, Device, DeviceClass, DeviceOption, PodClaim, Shape,
    Slice,
};
use crate::planner::tests::builders::{claim, device, shape, slice};

#[derive(Default)]
pub struct Claims {
    pub slices: BTreeMap<String, Slice>,
    pub claims: BTreeMap<String, Claim>,
    pub prepared: BTreeMap<String, PodDevices>,
    pub waits: Vec<WaitEnd>,
    /// Whether admission refuses all writes to claims.
    pub refuse: bool,
    pending: VecDeque<DeviceEffect>,
}

pub fn any_device() -> ClaimSpec {
    claim(DeviceOption {
        class: "gpu".into(),
        ..DeviceOption::default()
    })
}

/// A device with a binding condition.
pub fn slow(name: &str) -> Device {
    Device {
        binding_conditions: vec!["Attached".into()],
        ..device(name)
    }
}

/// The entry of a pod whose claim has the pod's name.
pub fn own_claim(pod: &str) -> PodClaim {
    PodClaim {
        name: "gpu".into(),
        source: ClaimSource::Template {
            template: "one".into(),
            claim: Some(pod.into()),
        },
        containers: Vec::new(),
    }
}

impl Claims {
    pub fn queue(&mut self, effect: DeviceEffect) {
        self.pending.push_back(effect);
    }

    pub fn crash(&mut self) {
        self.pending.clear();
    }

    /// With the class `gpu`, which also serves `example.com/gpu`, and the claim template `one`.
    pub fn objects(&self) -> Vec<Object> {
        let class = DeviceClass {
            name: "gpu".into(),
            extended_resource: Some("example.com/gpu".into()),
            ..DeviceClass::default()
        };
        (self
            .claims
            .values()
            .map(|claim| Object::Claim(Box::new(claim.clone()))))
        .chain(
            self.slices
                .values()
                .map(|slice| Object::Slice(Box::new(slice.clone()))),
        )
        .chain([
            Object::DeviceClass(Box::new(class)),
            Object::ClaimTemplate(key("one"), Box::new(any_device())),
        ])
        .collect()
    }
}

impl World {
    /// A pool named after its node.
    pub fn publish(&mut self, node: &str, devices: impl IntoIterator<Item = Device>) {
        let slice = slice(node, Some(node), devices);
        self.dra.slices.insert(node.into(), slice.clone());
        self.apply(Object::Slice(Box::new(slice)));
    }

    pub fn add_claim(&mut self, name: &str) {
        let claim = Claim {
            key: key(name),
            uid: self.uid(),
            spec: any_device(),
            ..Claim::default()
        };
        self.dra.claims.insert(name.into(), claim);
        self.edit_claim(name, |_| {});
    }

    pub fn edit_claim(&mut self, name: &str, edit: impl FnOnce(&mut Claim)) {
        let claim = self.dra.claims.get_mut(name).unwrap();
        edit(claim);
        claim.resource_version += 1;
        let claim = Box::new(claim.clone());
        self.apply(Object::Claim(claim));
    }

    pub fn delete_claim(&mut self, name: &str) {
        self.dra.claims.remove(name);
        self.tell(Event::Deleted(ObjectId::Claim(key(name))));
    }

    pub fn add_user(&mut self, pod: &str, claim: &str, shape: Shape) {
        let entry = PodClaim {
            name: "gpu".into(),
            source: ClaimSource::Named(claim.into()),
            containers: Vec::new(),
        };
        self.add_pod_with(pod, shape, |pod| pod.claims = vec![entry]);
    }

    /// A pod with a claim of its own name, made from the template `one`.
    pub fn add_pod_with_claim(&mut self, name: &str) {
        self.add_pod_with(name, shape(&[]), |pod| pod.claims = vec![own_claim(name)]);
        self.add_claim_of(name);
    }

    pub fn add_claim_of(&mut self, name: &str) {
        self.add_claim(name);
        let owner = self.pods[name].pod.uid.clone();
        self.edit_claim(name, |claim| claim.pod = Some(owner));
    }

    /// The device that a claim has, as `pool/device`, after running.
    pub fn device_of(&mut self, claim: &str) -> Option<String> {
        self.run();
        let key = &self.dra.claims[claim].allocation.as_ref()?.devices[0].key;
        Some(format!("{}/{}", key.pool, key.device))
    }

    pub fn attach(&mut self, claim: &str) {
        self.edit_claim(claim, |claim| claim.attachment = Attachment::Ready);
    }

    pub fn fail_device(&mut self, claim: &str) {
        self.edit_claim(claim, |claim| {
            claim.attachment = Attachment::Failed(vec![(
                claim.allocation.as_ref().unwrap().devices[0].key.clone(),
                "Broken".into(),
            )]);
        });
    }

    pub(super) fn step_claims(&mut self) -> bool {
        let Some(effect) = self.dra.pending.pop_front() else {
            return false;
        };
        self.writes += 1;
        match effect {
            DeviceEffect::Write(write) => {
                let (claim, outcome) = (write.key.clone(), self.emit_claim_write(write));
                self.engine.handle(Event::ClaimDone { claim, outcome });
            }
            DeviceEffect::Create(ExtendedClaim { key, pod, .. }) => {
                self.add_claim(&key.name);
                self.edit_claim(&key.name, |claim| {
                    (claim.pod, claim.for_extended_resources) = (Some(pod.uid), true)
                });
                let outcome =
                    ClaimOutcome::Written(Box::new(self.dra.claims[key.name.as_str()].clone()));
                self.engine.handle(Event::ClaimDone {
                    claim: key,
                    outcome,
                });
            }
            DeviceEffect::Delete(key, _) => self.delete_claim(&key.name),
            DeviceEffect::Prepare(status) => {
                self.engine.handle(Event::PrepareDone {
                    pod: status.pod.uid.clone(),
                    failure: None,
                });
                self.dra
                    .prepared
                    .insert(status.pod.key.name.to_string(), status);
            }
            DeviceEffect::Unprepare(pod) => drop(self.dra.prepared.remove(pod.key.name.as_str())),
            DeviceEffect::Waited(wait) => self.dra.waits.push(wait.end),
            DeviceEffect::Waiting(..) => {}
        }
        true
    }

    pub fn emit_claim_write(&mut self, write: ClaimWrite) -> ClaimOutcome {
        let name = write.key.name.as_str();
        if self.dra.claims.get(name).is_none_or(|claim| {
            (&claim.uid, claim.resource_version) != (&write.uid, write.resource_version)
        }) {
            return ClaimOutcome::Outdated;
        }
        if self.dra.refuse {
            return ClaimOutcome::Refused("denied".into());
        }
        self.edit_claim(name, |claim| {
            (claim.has_finalizer, claim.marked) = (
                claim.has_finalizer || write.protect,
                claim.marked || write.protect,
            );
            claim
                .reserved_for
                .retain(|pod| !write.unreserve.contains(pod));
            claim
                .reserved_for
                .extend(write.reserve.into_iter().map(|(_, pod)| pod));
            match write.allocation {
                AllocationChange::Keep => {}
                AllocationChange::Clear => {
                    (claim.allocation, claim.attachment) = (None, Attachment::Ready)
                }
                AllocationChange::Set(allocation) => {
                    assert!(claim.allocation.is_none() && claim.has_finalizer);
                    let slow = allocation
                        .devices
                        .iter()
                        .filter(|device| !device.binding_conditions.is_empty());
                    let pending: Vec<_> = slow.map(|device| device.key.clone()).collect();
                    claim.attachment = if pending.is_empty() {
                        Attachment::Ready
                    } else {
                        Attachment::Pending(pending)
                    };
                    claim.allocation = Some(allocation);
                }
            }
            assert!(
                claim.allocation.is_some() || claim.reserved_for.is_empty(),
                "an unallocated claim is reserved"
            );
        });
        ClaimOutcome::Written(Box::new(self.dra.claims[name].clone()))
    }
}
