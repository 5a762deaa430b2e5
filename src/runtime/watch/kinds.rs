//! The resources that are watched, and what each becomes.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{LimitRange, Namespace, Node, Pod, PodTemplate};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;

use super::Standalone;
use super::changes::Wire;
use crate::api::node_group::NodeGroup;
use crate::api::pod_group::PodGroup;
use crate::api::provisioning_request::ProvisioningRequest;
use crate::api::wire::{
    Meta, WireBudget, WireDaemonSet, WireGroup, WireJob, WireLimitRange, WireNamespace, WireNode,
    WireNodeGroup, WirePod, WirePriorityClass, WireRequest, WireRuntimeClass, WireTemplate,
};
use crate::api::writes::Target;
use crate::engine::{Kind, Object, ObjectId};
use crate::runtime::writer::{Stored, WriterInput};

macro_rules! slim_forms {
    ($($wire:ty: $resource:ty $(, optional = $optional:literal)?;)*) => {$(
        impl Wire for $wire {
            type Of = $resource;
            $(const OPTIONAL: bool = $optional;)?

            fn metadata(&self) -> &Meta<impl Sized> {
                &self.metadata
            }
        }
    )*};
}
pub(super) use slim_forms;

slim_forms! {
    WirePod: Pod;
    WireNode: Node;
    WireNamespace: Namespace;
    WireGroup: PodGroup;
    WireJob: Job;
    WirePriorityClass: PriorityClass;
    WireBudget: PodDisruptionBudget;
    WireNodeGroup: NodeGroup, optional = true;
    WireRequest: ProvisioningRequest, optional = true;
    WireTemplate: PodTemplate;
    WireDaemonSet: DaemonSet;
    WireLimitRange: LimitRange;
    WireRuntimeClass: RuntimeClass;
}

impl Standalone for WirePod {
    const KIND: Kind = Kind::Pod;

    fn id(&self) -> ObjectId {
        ObjectId::Pod(self.metadata.uid())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Pod(Box::new(self.into_model())))
    }

    fn briefing(&self) -> Option<WriterInput> {
        self.outlived_nomination()
            .map(WriterInput::OutlivedNomination)
    }
}

impl Standalone for WireNode {
    const KIND: Kind = Kind::Node;

    fn id(&self) -> ObjectId {
        ObjectId::Node(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Node(Box::new(self.into_model())))
    }
}

impl Standalone for WireNamespace {
    const KIND: Kind = Kind::Namespace;

    fn id(&self) -> ObjectId {
        ObjectId::Namespace(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        let (name, labels) = self.into_model();
        Some(Object::Namespace(name, labels))
    }
}

impl Standalone for WireGroup {
    const KIND: Kind = Kind::Group;

    fn id(&self) -> ObjectId {
        ObjectId::Group(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        self.to_model().map(Box::new).map(Object::Group)
    }

    fn briefing(&self) -> Option<WriterInput> {
        let target = Target::pod_group(self.metadata.key(), self.metadata.uid());
        let stored = Stored::new(target, &self.metadata, &self.status);
        Some(WriterInput::Stored(Box::new(stored)))
    }
}

impl Standalone for WireJob {
    const KIND: Kind = Kind::Job;

    fn id(&self) -> ObjectId {
        ObjectId::Job(self.metadata.uid())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Job(self.into_model()))
    }
}

impl Standalone for WirePriorityClass {
    const KIND: Kind = Kind::PriorityClass;

    fn id(&self) -> ObjectId {
        ObjectId::PriorityClass(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::PriorityClass {
            name: self.metadata.name,
            value: self.value,
            default: self.global_default,
            never_preempts: self.preemption_policy == "Never",
        })
    }
}

impl Standalone for WireBudget {
    const KIND: Kind = Kind::Budget;
    const MAY_MEAN_NOTHING: bool = true;

    fn id(&self) -> ObjectId {
        ObjectId::Budget(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        self.into_model().map(Box::new).map(Object::Budget)
    }
}

impl Standalone for WireNodeGroup {
    const KIND: Kind = Kind::NodeGroup;

    fn id(&self) -> ObjectId {
        ObjectId::NodeGroup(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::NodeGroup(Box::new(self.whole?.to_model())))
    }

    fn briefing(&self) -> Option<WriterInput> {
        let target = Target::node_group(self.metadata.name.clone(), self.metadata.uid());
        let stored = Stored::new(target, &self.metadata, &self.status);
        Some(WriterInput::NodeGroup(Box::new((
            stored,
            self.whole.clone()?,
        ))))
    }
}

impl Standalone for WireRequest {
    const KIND: Kind = Kind::Request;

    fn id(&self) -> ObjectId {
        ObjectId::Request(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        self.to_model().map(Box::new).map(Object::Request)
    }

    fn briefing(&self) -> Option<WriterInput> {
        let target = Target::request(self.metadata.key(), self.metadata.uid());
        let stored = Stored::new(target, &self.metadata, &self.status);
        Some(WriterInput::Stored(Box::new(stored)))
    }
}
