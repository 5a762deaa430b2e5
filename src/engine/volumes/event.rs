//! What goes into the engine about storage, and what comes out.

use std::sync::Arc;

use crate::engine::PodRef;
use crate::model::{
    Name, ObjectKey, StorageCapacity, StorageClass, Uid, Volume, VolumeAttachment, VolumeClaim,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StorageKind {
    Claim,
    Volume,
    Class,
    Driver,
    Capacity,
    Limits,
    Attachment,
}

#[derive(Clone, Debug)]
pub enum StorageObject {
    Claim(VolumeClaim),
    Volume(Volume),
    Class(StorageClass),
    /// A CSIDriver that publishes its capacity. Others do not matter.
    Driver(Name),
    Capacity(StorageCapacity),
    /// A CSINode: a node, and how many volumes each driver can attach to it.
    Limits(Name, Vec<(Name, u32)>),
    Attachment(VolumeAttachment),
}

/// Only a claim has a namespace here. A capacity goes by its UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(pub StorageKind, pub ObjectKey);

impl StorageId {
    pub fn named(kind: StorageKind, name: &Name) -> Self {
        Self(kind, ObjectKey::new("", name.clone()))
    }
}

impl StorageObject {
    pub fn id(&self) -> StorageId {
        let (kind, name) = match self {
            Self::Claim(claim) => return StorageId(StorageKind::Claim, claim.key.clone()),
            Self::Volume(volume) => (StorageKind::Volume, &volume.name),
            Self::Class(class) => (StorageKind::Class, &class.name),
            Self::Driver(name) => (StorageKind::Driver, name),
            Self::Capacity(capacity) => (StorageKind::Capacity, &capacity.uid.0),
            Self::Limits(node, _) => (StorageKind::Limits, node),
            Self::Attachment(attachment) => (StorageKind::Attachment, &attachment.name),
        };
        StorageId::named(kind, name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeEffect {
    /// Each gets exactly one [`Event::VolumeDone`](crate::engine::Event::VolumeDone).
    Write(VolumeWrite),
    /// A pod has begun to wait for its gang's volumes, for its event: its node, and one such claim.
    Waiting(PodRef, Name, Name),
}

/// How a claim is to get its volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumePlan {
    /// By the `claimRef` of this volume.
    Take(Arc<Volume>),
    /// By the claim's annotation that selects this node.
    Provision(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeWrite {
    pub claim: ObjectKey,
    pub uid: Uid,
    pub plan: VolumePlan,
    /// The write is to this version of the volume or the claim, and no other.
    pub resource_version: u64,
}
