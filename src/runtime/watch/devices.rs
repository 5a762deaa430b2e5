//! The resources of dynamic resource allocation, and what each becomes. All are optional.

use k8s_openapi::api::resource::v1::{
    DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice,
};
use k8s_openapi::api::resource::v1alpha3::DeviceTaintRule;
use tokio::task::JoinSet;

use super::changes::Wire;
use super::kinds::slim_forms;
use super::{Sink, Source, Standalone, follow};
use crate::api::wire::{
    Meta, WireClaim, WireClaimTemplate, WireDeviceClass, WireSlice, WireTaintRule,
};
use crate::engine::{Kind, Object, ObjectId};
use crate::runtime::writer::WriterInput;

pub fn spawn_all(tasks: &mut JoinSet<()>, source: &Source, sink: &Sink) {
    tasks.spawn(follow::<WireSlice>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireDeviceClass>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireClaim>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireClaimTemplate>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireTaintRule>(source.clone(), sink.clone()));
}

slim_forms! {
    WireSlice: ResourceSlice, optional = true;
    WireDeviceClass: DeviceClass, optional = true;
    WireClaim: ResourceClaim, optional = true;
    WireClaimTemplate: ResourceClaimTemplate, optional = true;
}

impl Wire for WireTaintRule {
    type Of = DeviceTaintRule;
    const OPTIONAL: bool = true;
    const NEWER_VERSIONS: &[&str] = &["v1", "v1beta2"];

    fn metadata(&self) -> &Meta<impl Sized> {
        &self.metadata
    }
}

impl Standalone for WireSlice {
    const KIND: Kind = Kind::Slice;

    fn id(&self) -> ObjectId {
        ObjectId::Slice(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Slice(Box::new(self.into_model())))
    }

    fn briefing(&self) -> Option<WriterInput> {
        self.spelling().map(WriterInput::Spelling)
    }
}

impl Standalone for WireDeviceClass {
    const KIND: Kind = Kind::DeviceClass;

    fn id(&self) -> ObjectId {
        ObjectId::DeviceClass(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::DeviceClass(Box::new(self.into_model())))
    }
}

impl Standalone for WireClaim {
    const KIND: Kind = Kind::Claim;

    fn id(&self) -> ObjectId {
        ObjectId::Claim(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Claim(Box::new(self.into_model())))
    }
}

impl Standalone for WireClaimTemplate {
    const KIND: Kind = Kind::ClaimTemplate;

    fn id(&self) -> ObjectId {
        ObjectId::ClaimTemplate(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        let key = self.metadata.key();
        Some(Object::ClaimTemplate(key, Box::new(self.into_model())))
    }
}

impl Standalone for WireTaintRule {
    const KIND: Kind = Kind::TaintRule;
    const MAY_MEAN_NOTHING: bool = true;

    fn id(&self) -> ObjectId {
        ObjectId::TaintRule(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        self.into_model().map(Box::new).map(Object::TaintRule)
    }
}
