//! The kinds of object that describe storage, as one type.

use crate::model::{
    Name, ObjectKey, StorageCapacity, StorageClass, Volume, VolumeAttachment, VolumeClaim,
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

/// Only a claim has a namespace here. A capacity goes by its UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(pub StorageKind, pub ObjectKey);

impl StorageId {
    pub fn named(kind: StorageKind, name: &Name) -> Self {
        Self(kind, ObjectKey::new("", name.clone()))
    }
}
