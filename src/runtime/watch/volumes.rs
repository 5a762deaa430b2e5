//! The resources that describe storage, and what each becomes.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};
use tokio::task::JoinSet;

use super::changes::Wire;
use super::kinds::slim_forms;
use super::{Sink, Source, Standalone, follow};
use crate::api::wire::{
    Meta, WireCsiDriver, WireCsiNode, WireStorageCapacity, WireStorageClass, WireVolume,
    WireVolumeAttachment, WireVolumeClaim,
};
use crate::engine::{Kind, Object, ObjectId};
use crate::model::ObjectKey;
use crate::model::{StorageId, StorageKind};

macro_rules! storage {
    ($($wire:ty: $resource:ty => $kind:ident;)*) => {
        pub fn spawn_all(tasks: &mut JoinSet<()>, source: &Source, sink: &Sink) {
            $(tasks.spawn(follow::<$wire>(source.clone(), sink.clone()));)*
        }

        slim_forms! { $($wire: $resource;)* }

        $(impl Standalone for $wire {
            const KIND: Kind = Kind::Storage(StorageKind::$kind);
            const MAY_MEAN_NOTHING: bool = true;

            fn id(&self) -> ObjectId {
                id(StorageKind::$kind, &self.metadata)
            }

            fn into_object(self) -> Option<Object> {
                Option::from(self.into_model()).map(Box::new).map(Object::Storage)
            }
        })*
    };
}

storage! {
    WireVolumeClaim: PersistentVolumeClaim => Claim;
    WireVolume: PersistentVolume => Volume;
    WireStorageClass: StorageClass => Class;
    WireCsiDriver: CSIDriver => Driver;
    WireStorageCapacity: CSIStorageCapacity => Capacity;
    WireCsiNode: CSINode => Limits;
    WireVolumeAttachment: VolumeAttachment => Attachment;
}

fn id<A>(kind: StorageKind, metadata: &Meta<A>) -> ObjectId {
    let key = match kind {
        StorageKind::Capacity => ObjectKey::new("", metadata.uid.clone()),
        _ => metadata.key(),
    };
    ObjectId::Storage(StorageId(kind, key))
}
