//! Storage: the objects that describe it, what pods ask of it, and what is taken of it.

mod attached;
mod mounts;
mod objects;
mod shelf;
mod storage;
mod watched;

pub use attached::Attached;
pub(super) use attached::User;
pub use mounts::{
    Disk, DiskKind, Mounts, Provisioner, SharedClaim, Source, VolumeNeed, VolumePick,
};
pub use objects::{
    AccessModes, Handle, StorageCapacity, StorageClass, Volume, VolumeAttachment, VolumeClaim,
    VolumeRequest, Zone,
};
pub use storage::{Storage, Taker};
pub use watched::{StorageId, StorageKind, StorageObject};
