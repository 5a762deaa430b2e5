//! The part of the world that volumes add: their objects, the volume controller and a provisioner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::world::{World, key};
use crate::engine::{ClaimOutcome, Event, Object, ObjectId, VolumeEffect};
use crate::model::{
    AccessModes, Handle, Mounts, NodeSpec, NodeTerm, Operator, Requirement, Shape, StorageClass,
    Volume, VolumeClaim, VolumeRequest,
};
use crate::model::{StorageKind, StorageObject, VolumePlan, VolumeWrite};
use crate::planner::tests::builders::{GPU, labels, node, shape};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const DRIVER: &str = "csi.example.com";

#[derive(Default)]
pub struct Store {
    pub claims: BTreeMap<String, VolumeClaim>,
    pub volumes: BTreeMap<String, Volume>,
    others: Vec<StorageObject>,
    /// The watches that lag, each with what it has yet to deliver.
    lagging: Vec<(StorageKind, VecDeque<Event>)>,
    pending: VecDeque<VolumeWrite>,
    /// The answers to the next writes, and whether each takes effect all the same.
    pub faults: VecDeque<(ClaimOutcome<StorageObject>, bool)>,
    pub writes: usize,
    version: u64,
}

impl Store {
    pub fn queue(&mut self, effect: VolumeEffect) {
        if let VolumeEffect::Write(write) = effect {
            self.pending.push_back(write);
        }
    }

    pub fn crash(&mut self) {
        self.pending.clear();
        self.lagging.clear();
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        (self.claims.values().cloned().map(StorageObject::Claim))
            .chain(self.volumes.values().cloned().map(StorageObject::Volume))
            .chain(self.others.iter().cloned())
            .map(|object| Object::Storage(Box::new(object)))
    }
}

pub fn at(label: &str, value: &str) -> Option<Vec<NodeTerm>> {
    let operator = Operator::In(vec![value.into()]);
    let labels = vec![Requirement {
        key: label.into(),
        operator,
    }];
    Some(vec![NodeTerm {
        labels,
        ..NodeTerm::default()
    }])
}

/// A pod of so many GPUs that names these claims.
pub fn mounting(gpus: i128, claims: &[&str]) -> Shape {
    let claims = claims.iter().copied().map(key).collect();
    Shape {
        volumes: Some(Arc::new(Mounts {
            claims,
            ..Mounts::default()
        })),
        ..shape(&[(GPU, gpus)])
    }
}

impl World {
    /// Nodes of 8 GPUs, each in the zone of its first letter; and the classes `disk`, which has a
    /// provisioner, and `local`, which has none. Both wait for a pod.
    pub fn with_storage(nodes: &[&str]) -> Self {
        let mut world = Self::with_nodes(0);
        nodes.iter().for_each(|name| world.add_zonal_node(name));
        world.add_class("disk", |_| {});
        world.add_class("local", |class| class.provisioner = None);
        world
    }

    pub fn add_zonal_node(&mut self, name: &str) {
        let labels = labels(&[(HOST, name), (ZONE, &name[..1])]);
        self.put_node(NodeSpec {
            labels,
            ..node(name, &[(GPU, 8)])
        });
    }

    pub fn add_class(&mut self, name: &str, edit: impl FnOnce(&mut StorageClass)) {
        let mut class = StorageClass {
            name: name.into(),
            waits_for_pod: true,
            provisioner: Some(DRIVER.into()),
            ..StorageClass::default()
        };
        edit(&mut class);
        self.put_storage(StorageObject::Class(class));
    }

    pub fn add_volume_claim(&mut self, name: &str, class: &str, modes: AccessModes) {
        let request = VolumeRequest {
            class: Some(class.into()),
            size: 10,
            modes,
            ..VolumeRequest::default()
        };
        let claim = VolumeClaim {
            key: key(name),
            uid: self.uid(),
            request,
            ..VolumeClaim::default()
        };
        self.put_storage(StorageObject::Claim(claim));
    }

    /// A group whose members each have 8 GPUs, and a claim of their own name.
    pub fn add_gang_with_volumes(&mut self, name: &str, size: u32, class: &str) {
        self.add_group(name, size);
        for member in (0..size).map(|index| format!("{name}-{index}")) {
            self.add_volume_claim(&member, class, AccessModes::ONE_NODE);
            self.add_pod_with(&member, mounting(8, &[&member]), |_| {});
        }
    }

    /// A free volume of the class `local`.
    pub fn add_volume(
        &mut self,
        name: &str,
        nodes: Option<Vec<NodeTerm>>,
        edit: impl FnOnce(&mut Volume),
    ) {
        let mut volume = Volume {
            name: name.into(),
            uid: self.uid(),
            available: true,
            class: "local".into(),
            size: 10,
            modes: AccessModes::ONE_NODE,
            nodes,
            ..Volume::default()
        };
        edit(&mut volume);
        self.put_storage(StorageObject::Volume(volume));
    }

    /// Makes a volume for a claim in a zone, as its driver would.
    pub fn provision_in(&mut self, claim: &str, zone: &str) {
        let claim = self.store.claims[claim].clone();
        let name = format!("for-{}", claim.key.name);
        self.add_volume(&name, at(ZONE, zone), |volume| {
            (volume.class, volume.modes) = (claim.request.class.unwrap(), claim.request.modes);
            volume.handle = Some(Handle {
                driver: DRIVER.into(),
                id: volume.name.clone(),
            });
            volume.claim = Some((claim.key, Some(claim.uid)));
        });
    }

    /// Likewise, in the zone of its selected node.
    pub fn provision(&mut self, claim: &str) {
        let node = self.selected(claim).unwrap();
        self.provision_in(claim, &node[..1]);
    }

    /// The claims that have a selected node and no volume.
    pub fn unprovisioned(&self) -> Vec<String> {
        let waits = |claim: &&VolumeClaim| {
            claim.selected_node.is_some() && !self.store.volumes.values().any(|it| it.is_for(claim))
        };
        self.store
            .claims
            .values()
            .filter(waits)
            .map(|it| it.key.name.to_string())
            .collect()
    }

    /// A claim's selected node, after running.
    pub fn selected(&mut self, claim: &str) -> Option<String> {
        self.run();
        self.store.claims[claim]
            .selected_node
            .as_deref()
            .map(Into::into)
    }

    pub fn edit_volume_claim(&mut self, name: &str, edit: impl FnOnce(&mut VolumeClaim)) {
        let mut claim = self.store.claims[name].clone();
        edit(&mut claim);
        self.put_storage(StorageObject::Claim(claim));
    }

    /// Returns the object as it is stored.
    pub fn put_storage(&mut self, mut object: StorageObject) -> StorageObject {
        let (store, id) = (&mut self.store, object.id());
        store.version += 1;
        match &mut object {
            StorageObject::Claim(claim) => {
                claim.resource_version = store.version;
                store
                    .claims
                    .insert(claim.key.name.to_string(), claim.clone());
            }
            StorageObject::Volume(volume) => {
                volume.resource_version = store.version;
                store
                    .volumes
                    .insert(volume.name.to_string(), volume.clone());
            }
            other => {
                store.others.retain(|old| old.id() != id);
                store.others.push(other.clone());
            }
        }
        self.watch(
            id.0,
            Event::Applied(Object::Storage(Box::new(object.clone()))),
        );
        object
    }

    pub fn delete_storage(&mut self, object: &StorageObject) {
        let (store, id) = (&mut self.store, object.id());
        match id.0 {
            StorageKind::Claim => drop(store.claims.remove(id.1.name.as_str())),
            StorageKind::Volume => drop(store.volumes.remove(id.1.name.as_str())),
            _ => store.others.retain(|old| old.id() != id),
        }
        self.watch(id.0, Event::Deleted(ObjectId::Storage(id)));
    }

    pub fn lag(&mut self, kind: StorageKind) {
        if self.store.lagging.iter().all(|(own, _)| *own != kind) {
            self.store.lagging.push((kind, VecDeque::new()));
        }
    }

    pub fn catch_up(&mut self) {
        let events = self.store.lagging.drain(..).flat_map(|(_, events)| events);
        events.for_each(|event| self.engine.handle(event));
    }

    /// Answers one write, or else lets the volume controller bind one claim.
    pub(super) fn step_storage(&mut self) -> bool {
        if let Some(write) = self.store.pending.pop_front() {
            self.store.writes += 1;
            let (claim, fault) = (write.claim.clone(), self.store.faults.pop_front());
            let lands = fault.as_ref().is_none_or(|(_, lands)| *lands);
            let written = lands.then(|| self.write_volume(write)).flatten();
            let outcome = match (fault, written) {
                (Some((outcome, _)), _) => outcome,
                (None, Some(object)) => ClaimOutcome::Written(Box::new(object)),
                (None, None) => ClaimOutcome::Outdated,
            };
            self.engine.handle(Event::VolumeDone { claim, outcome });
            return true;
        }
        let mut unbound = self
            .store
            .claims
            .values()
            .filter(|claim| claim.volume.is_none());
        let pair = unbound.find_map(|claim| {
            let volume = self
                .store
                .volumes
                .values()
                .find(|volume| volume.is_for(claim))?;
            Some((claim.key.name.clone(), volume.name.clone()))
        });
        let Some((claim, volume)) = pair else {
            return false;
        };
        self.edit_volume_claim(&claim, |claim| {
            (claim.volume, claim.bind_completed) = (Some(volume), true)
        });
        true
    }

    fn write_volume(&mut self, write: VolumeWrite) -> Option<StorageObject> {
        let (version, object) = match write.plan {
            VolumePlan::Take(volume) => {
                let volume = self.store.volumes.get(volume.name.as_str())?.clone();
                let claim = Some((write.claim, Some(write.uid)));
                assert!(
                    volume.resource_version != write.resource_version || volume.claim.is_none()
                );
                (
                    volume.resource_version,
                    StorageObject::Volume(Volume { claim, ..volume }),
                )
            }
            VolumePlan::Provision(node) => {
                let claim = self.store.claims.get(write.claim.name.as_str())?.clone();
                assert!(
                    claim.resource_version != write.resource_version
                        || claim.selected_node.is_none()
                );
                (
                    claim.resource_version,
                    StorageObject::Claim(VolumeClaim {
                        selected_node: Some(node),
                        ..claim
                    }),
                )
            }
        };
        (version == write.resource_version).then(|| self.put_storage(object))
    }

    fn watch(&mut self, kind: StorageKind, event: Event) {
        match self.store.lagging.iter_mut().find(|(own, _)| *own == kind) {
            Some((_, events)) => events.push_back(event),
            None => self.tell(event),
        }
    }
}
