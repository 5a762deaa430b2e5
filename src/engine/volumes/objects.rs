//! Takes in the objects that describe storage.

use std::sync::Arc;

use super::Volumes;
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::{Change, Ctx};
use crate::engine::object::ObjectId;
use crate::model::{
    Name, ObjectKey, Set, StorageCapacity, StorageClass, StorageId, StorageKind, StorageObject,
    Volume, VolumeAttachment, VolumeClaim,
};

impl Volumes {
    /// Every object of the kind that it has been told of.
    pub fn known(&self, cluster: &ClusterState, kind: StorageKind) -> Set<ObjectId> {
        let names: Vec<_> = match kind {
            StorageKind::Claim => {
                let keys = self.claims.keys().cloned();
                return keys
                    .map(|key| ObjectId::Storage(StorageId(kind, key)))
                    .collect();
            }
            StorageKind::Volume => self.volumes.keys().collect(),
            StorageKind::Class => self.classes.keys().collect(),
            StorageKind::Driver => self.tracking.iter().collect(),
            StorageKind::Capacity => self.capacities.keys().collect(),
            StorageKind::Limits => cluster.storage().nodes_with_limits().collect(),
            StorageKind::Attachment => self.attachments.keys().collect(),
        };
        let ids = names.into_iter().map(|name| StorageId::named(kind, name));
        ids.map(ObjectId::Storage).collect()
    }

    pub fn apply(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState, object: StorageObject) {
        let StorageId(_, key) = object.id();
        match object {
            StorageObject::Claim(claim) => self.set_claim(key, Some(claim)),
            StorageObject::Volume(volume) => self.set_volume(cluster, key.name, Some(volume)),
            StorageObject::Class(class) => self.set_class(key.name, Some(class)),
            StorageObject::Driver(name) => self.definitions_changed |= self.tracking.insert(name),
            StorageObject::Capacity(it) => self.set_capacity(cluster, key.name, Some(it)),
            StorageObject::Limits(node, limits) => set_attach_limits(ctx, cluster, node, limits),
            StorageObject::Attachment(it) => self.set_attachment(cluster, key.name, Some(it)),
        }
    }

    pub fn delete(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState, id: StorageId) {
        let StorageId(kind, key) = id;
        match kind {
            StorageKind::Claim => self.set_claim(key, None),
            StorageKind::Volume => self.set_volume(cluster, key.name, None),
            StorageKind::Class => self.set_class(key.name, None),
            StorageKind::Driver => self.definitions_changed |= self.tracking.remove(&key.name),
            StorageKind::Capacity => self.set_capacity(cluster, key.name, None),
            StorageKind::Limits => set_attach_limits(ctx, cluster, key.name, Vec::new()),
            StorageKind::Attachment => self.set_attachment(cluster, key.name, None),
        }
    }

    fn set_claim(&mut self, key: ObjectKey, new: Option<VolumeClaim>) {
        let old = self.claims.get(&key);
        let same = old
            .zip(new.as_ref())
            .filter(|(old, new)| old.uid == new.uid);
        if same.is_some_and(|(old, new)| new.resource_version <= old.resource_version) {
            return;
        }
        if same.is_none_or(|(_, new)| new.bound_to().is_some()) {
            self.failed_on.remove(&key);
        }
        for (claim, arrives) in [(old, false), (new.as_ref(), true)] {
            if let Some(volume) = claim.and_then(|claim| claim.volume.as_ref()) {
                self.claims_by_volume.change(volume, &key, arrives);
            }
        }
        match new {
            Some(claim) => self.claims.insert(key.clone(), claim),
            None => self.claims.remove(&key),
        };
        self.dirty_claims.insert(key);
    }

    fn set_volume(&mut self, cluster: &mut ClusterState, name: Name, new: Option<Volume>) {
        let new = new.map(Arc::new);
        let is_older = |(old, new): (&Arc<Volume>, &Arc<Volume>)| {
            old.uid == new.uid && new.resource_version <= old.resource_version
        };
        if self
            .volumes
            .get(&name)
            .zip(new.as_ref())
            .is_some_and(is_older)
        {
            return;
        }
        let old = match new.clone() {
            Some(volume) => self.volumes.insert(name.clone(), volume),
            None => self.volumes.remove(&name),
        };
        for (volume, arrives) in [(old, false), (new, true)] {
            let Some(volume) = volume else { continue };
            if let Some((claim, _)) = &volume.claim {
                self.volumes_by_claim.change(claim, &name, arrives);
                self.dirty_claims.insert(claim.clone());
            }
            if volume.is_free() {
                cluster.count_free_volume(&volume, arrives);
            }
        }
        (self.dirty_claims).extend(self.claims_by_volume.of(&name).cloned());
        for attachment in Vec::from_iter(self.attachments_by_volume.of(&name).cloned()) {
            let same = self.attachments.get(&attachment);
            self.set_attachment(cluster, attachment, same.map(|(same, _)| same.clone()));
        }
    }

    fn set_class(&mut self, name: Name, class: Option<StorageClass>) {
        self.definitions_changed |= self.classes.get(&name) != class.as_ref();
        match class {
            Some(class) => self.classes.insert(name, class),
            None => self.classes.remove(&name),
        };
    }

    fn set_capacity(
        &mut self,
        cluster: &mut ClusterState,
        uid: Name,
        new: Option<StorageCapacity>,
    ) {
        let (capacities, new) = (&mut self.capacities, new.map(Arc::new));
        if capacities.get(&uid) == new.as_ref() {
            return;
        }
        if let Some(old) = capacities.remove(&uid) {
            cluster.count_capacity(&old, false);
        }
        if let Some(new) = new {
            cluster.count_capacity(&new, true);
            capacities.insert(uid, new);
        }
    }

    fn set_attachment(
        &mut self,
        cluster: &mut ClusterState,
        name: Name,
        attachment: Option<VolumeAttachment>,
    ) {
        let new = attachment.map(|attachment| {
            let volume = self.volumes.get(&attachment.volume);
            (attachment, volume.and_then(|volume| volume.handle.clone()))
        });
        let old = self.attachments.remove(&name);
        let changes = [(&old, false), (&new, true)].into_iter();
        for (entry, arrives) in changes.filter(|_| old != new) {
            let Some((attachment, handle)) = entry else {
                continue;
            };
            (self.attachments_by_volume).change(&attachment.volume, &name, arrives);
            if let Some(handle) = handle {
                cluster.count_attachment(&attachment.node, handle, arrives);
            }
        }
        self.attachments.extend(new.map(|new| (name, new)));
    }
}

fn set_attach_limits(
    ctx: &mut Ctx,
    cluster: &mut ClusterState,
    node: Name,
    limits: Vec<(Name, u32)>,
) {
    if cluster.set_attach_limits(&node, limits) {
        ctx.tell(Change::NodeChanged(node));
        ctx.tell(Change::NodesChanged);
    }
}
