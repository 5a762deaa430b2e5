//! Takes in the objects that describe storage.

use std::sync::Arc;

use super::{StorageId, StorageKind, StorageObject};
use crate::engine::{Engine, ObjectId};
use crate::model::{
    Name, ObjectKey, Set, StorageCapacity, StorageClass, Volume, VolumeAttachment, VolumeClaim,
};

impl Engine {
    /// Every object of the kind that it has been told of.
    pub(in crate::engine) fn known_storage(&self, kind: StorageKind) -> Set<ObjectId> {
        let state = &self.volumes;
        let names: Vec<_> = match kind {
            StorageKind::Claim => {
                let keys = state.claims.keys().cloned();
                return keys
                    .map(|key| ObjectId::Storage(StorageId(kind, key)))
                    .collect();
            }
            StorageKind::Volume => state.volumes.keys().collect(),
            StorageKind::Class => state.classes.keys().collect(),
            StorageKind::Driver => state.tracking.iter().collect(),
            StorageKind::Capacity => state.capacities.keys().collect(),
            StorageKind::Limits => self.cluster.storage().nodes_with_limits().collect(),
            StorageKind::Attachment => state.attachments.keys().collect(),
        };
        let ids = names.into_iter().map(|name| StorageId::named(kind, name));
        ids.map(ObjectId::Storage).collect()
    }

    pub(in crate::engine) fn apply_storage(&mut self, object: StorageObject) {
        let StorageId(_, key) = object.id();
        match object {
            StorageObject::Claim(claim) => self.set_volume_claim(key, Some(claim)),
            StorageObject::Volume(volume) => self.set_volume(key.name, Some(volume)),
            StorageObject::Class(class) => self.set_storage_class(key.name, Some(class)),
            StorageObject::Driver(name) => {
                self.volumes.definitions_changed |= self.volumes.tracking.insert(name);
            }
            StorageObject::Capacity(capacity) => self.set_capacity(key.name, Some(capacity)),
            StorageObject::Limits(node, limits) => self.set_attach_limits(&node, limits),
            StorageObject::Attachment(attachment) => {
                self.set_attachment(key.name, Some(attachment))
            }
        }
    }

    pub(in crate::engine) fn delete_storage(&mut self, StorageId(kind, key): StorageId) {
        match kind {
            StorageKind::Claim => self.set_volume_claim(key, None),
            StorageKind::Volume => self.set_volume(key.name, None),
            StorageKind::Class => self.set_storage_class(key.name, None),
            StorageKind::Driver => {
                self.volumes.definitions_changed |= self.volumes.tracking.remove(&key.name);
            }
            StorageKind::Capacity => self.set_capacity(key.name, None),
            StorageKind::Limits => self.set_attach_limits(&key.name, Vec::new()),
            StorageKind::Attachment => self.set_attachment(key.name, None),
        }
    }

    fn set_volume_claim(&mut self, key: ObjectKey, new: Option<VolumeClaim>) {
        let state = &mut self.volumes;
        let old = state.claims.get(&key);
        let same = old
            .zip(new.as_ref())
            .filter(|(old, new)| old.uid == new.uid);
        if same.is_some_and(|(old, new)| new.resource_version <= old.resource_version) {
            return;
        }
        if same.is_none_or(|(_, new)| new.bound_to().is_some()) {
            state.failed_on.remove(&key);
        }
        for (claim, arrives) in [(old, false), (new.as_ref(), true)] {
            if let Some(volume) = claim.and_then(|claim| claim.volume.as_ref()) {
                state.claims_by_volume.change(volume, &key, arrives);
            }
        }
        match new {
            Some(claim) => state.claims.insert(key.clone(), claim),
            None => state.claims.remove(&key),
        };
        state.stale_claims.insert(key);
    }

    fn set_volume(&mut self, name: Name, new: Option<Volume>) {
        let (state, new) = (&mut self.volumes, new.map(Arc::new));
        let is_older = |(old, new): (&Arc<Volume>, &Arc<Volume>)| {
            old.uid == new.uid && new.resource_version <= old.resource_version
        };
        if state
            .volumes
            .get(&name)
            .zip(new.as_ref())
            .is_some_and(is_older)
        {
            return;
        }
        let old = match new.clone() {
            Some(volume) => state.volumes.insert(name.clone(), volume),
            None => state.volumes.remove(&name),
        };
        for (volume, arrives) in [(old, false), (new, true)] {
            let Some(volume) = volume else { continue };
            if let Some((claim, _)) = &volume.claim {
                state.volumes_by_claim.change(claim, &name, arrives);
                state.stale_claims.insert(claim.clone());
            }
            if volume.is_free() {
                self.cluster.count_free_volume(&volume, arrives);
            }
        }
        (state.stale_claims).extend(state.claims_by_volume.of(&name).cloned());
        for attachment in Vec::from_iter(state.attachments_by_volume.of(&name).cloned()) {
            let same = self.volumes.attachments.get(&attachment);
            self.set_attachment(attachment, same.map(|(same, _)| same.clone()));
        }
    }

    fn set_storage_class(&mut self, name: Name, class: Option<StorageClass>) {
        let state = &mut self.volumes;
        state.definitions_changed |= state.classes.get(&name) != class.as_ref();
        match class {
            Some(class) => state.classes.insert(name, class),
            None => state.classes.remove(&name),
        };
    }

    fn set_capacity(&mut self, uid: Name, new: Option<StorageCapacity>) {
        let (capacities, new) = (&mut self.volumes.capacities, new.map(Arc::new));
        if capacities.get(&uid) == new.as_ref() {
            return;
        }
        if let Some(old) = capacities.remove(&uid) {
            self.cluster.count_capacity(&old, false);
        }
        if let Some(new) = new {
            self.cluster.count_capacity(&new, true);
            capacities.insert(uid, new);
        }
    }

    fn set_attach_limits(&mut self, node: &Name, limits: Vec<(Name, u32)>) {
        if self.cluster.set_attach_limits(node, limits) {
            self.node_changed(node);
            self.nodes_changed();
        }
    }

    fn set_attachment(&mut self, name: Name, attachment: Option<VolumeAttachment>) {
        let state = &mut self.volumes;
        let new = attachment.map(|attachment| {
            let volume = state.volumes.get(&attachment.volume);
            (attachment, volume.and_then(|volume| volume.handle.clone()))
        });
        let old = state.attachments.remove(&name);
        let changes = [(&old, false), (&new, true)].into_iter();
        for (entry, arrives) in changes.filter(|_| old != new) {
            let Some((attachment, handle)) = entry else {
                continue;
            };
            (state.attachments_by_volume).change(&attachment.volume, &name, arrives);
            if let Some(handle) = handle {
                self.cluster
                    .count_attachment(&attachment.node, handle, arrives);
            }
        }
        state.attachments.extend(new.map(|new| (name, new)));
    }
}
