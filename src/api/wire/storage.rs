//! PersistentVolumes, their claims and classes, and what CSI drivers publish.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::{Meta, count, or_default};
use super::selectors::{LabelSelector, NodeSelector};
use super::volumes::{ClaimSpec, InTree, Size, access_modes, bytes};
use crate::model::StorageObject;
use crate::model::{
    DiskKind, Handle, Name, NodeTerm, ObjectKey, Operator, Requirement, StorageCapacity,
    StorageClass, Uid, Volume, VolumeAttachment, VolumeClaim,
};

#[cfg(test)]
mod tests;

fn non_empty(name: &Name) -> Option<Name> {
    Some(name.clone()).filter(|name| !name.is_empty())
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct VolumeAnnotations {
    /// It goes before `storageClassName`.
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<Name>,
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    bind_completed: Option<IgnoredAny>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: Option<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Status {
    phase: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireVolumeClaim {
    pub metadata: Meta<VolumeAnnotations>,
    spec: ClaimSpec,
    status: Status,
}

impl WireVolumeClaim {
    pub fn into_model(self) -> StorageObject {
        let (metadata, mut request) = (self.metadata, self.spec.request());
        request.class = metadata.annotations.class.clone().or(request.class);
        StorageObject::Claim(VolumeClaim {
            key: metadata.key(),
            uid: metadata.uid(),
            resource_version: metadata.resource_version.parse().unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            pod: metadata.controller("v1", "Pod"),
            request,
            volume: non_empty(&self.spec.volume_name),
            bind_completed: metadata.annotations.bind_completed.is_some(),
            lost: self.status.phase == "Lost",
            selected_node: metadata.annotations.selected_node,
        })
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireVolume {
    pub metadata: Meta<VolumeAnnotations>,
    spec: VolumeSpec,
    status: Status,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    storage_class_name: Name,
    capacity: Size,
    access_modes: Vec<Name>,
    volume_mode: Name,
    volume_attributes_class_name: Name,
    claim_ref: Option<ClaimRef>,
    node_affinity: VolumeAffinity,
    csi: Option<Csi>,
    aws_elastic_block_store: InTree,
    gce_persistent_disk: InTree,
    azure_disk: InTree,
    cinder: InTree,
    portworx_volume: InTree,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct ClaimRef {
    namespace: Name,
    name: Name,
    uid: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: Name,
    volume_handle: Name,
}

impl VolumeSpec {
    fn handle(&self) -> Option<Handle> {
        if let Some(csi) = &self.csi {
            let (driver, id) = (csi.driver.clone(), csi.volume_handle.clone());
            return Some(Handle { driver, id });
        }
        let kinds = [
            (&self.aws_elastic_block_store, DiskKind::Ebs),
            (&self.gce_persistent_disk, DiskKind::Gce),
            (&self.azure_disk, DiskKind::Azure),
            (&self.cinder, DiskKind::Cinder),
            (&self.portworx_volume, DiskKind::Portworx),
        ];
        (kinds.into_iter()).find_map(|(disk, kind)| disk.as_ref()?.of_kind(kind).handle())
    }
}

impl WireVolume {
    pub fn into_model(self) -> StorageObject {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        StorageObject::Volume(Volume {
            uid: metadata.uid(),
            name: metadata.name,
            resource_version: metadata.resource_version.parse().unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            available: status.phase == "Available",
            handle: spec.handle(),
            claim: (spec.claim_ref).map(|claim| {
                (
                    ObjectKey::new(claim.namespace, claim.name),
                    non_empty(&claim.uid).map(Uid),
                )
            }),
            class: metadata
                .annotations
                .class
                .unwrap_or(spec.storage_class_name),
            size: bytes(&spec.capacity.storage),
            modes: access_modes(&spec.access_modes),
            block: spec.volume_mode == "Block",
            attributes_class: spec.volume_attributes_class_name,
            labels: metadata.labels.into_iter().collect(),
            nodes: (spec.node_affinity.required).map(|nodes| nodes.terms().unwrap_or_default()),
        })
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct WireStorageClass {
    pub metadata: Meta<ClassAnnotations>,
    provisioner: Name,
    volume_binding_mode: Name,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct ClassAnnotations {
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    default: Name,
    #[serde(rename = "storageclass.beta.kubernetes.io/is-default-class")]
    beta_default: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct TopologyLabel {
    key: Name,
    #[serde(deserialize_with = "or_default")]
    values: Vec<Name>,
}

impl WireStorageClass {
    pub fn into_model(self) -> StorageObject {
        let test = |TopologyLabel { key, values }| Requirement {
            key,
            operator: Operator::In(values),
        };
        let term = |term: TopologyTerm| NodeTerm {
            labels: term.match_label_expressions.into_iter().map(test).collect(),
            ..NodeTerm::default()
        };
        let nodes = Vec::from_iter(self.allowed_topologies.into_iter().map(term));
        let annotations = &self.metadata.annotations;
        StorageObject::Class(StorageClass {
            created: self.metadata.created(),
            default: annotations.default == "true" || annotations.beta_default == "true",
            name: self.metadata.name,
            waits_for_pod: self.volume_binding_mode == "WaitForFirstConsumer",
            provisioner: match self.provisioner.as_str() {
                "" | "kubernetes.io/no-provisioner" => None,
                "kubernetes.io/aws-ebs" => DiskKind::Ebs.driver(),
                "kubernetes.io/gce-pd" => DiskKind::Gce.driver(),
                "kubernetes.io/azure-disk" => DiskKind::Azure.driver(),
                "kubernetes.io/cinder" => DiskKind::Cinder.driver(),
                "kubernetes.io/portworx-volume" => DiskKind::Portworx.driver(),
                _ => Some(self.provisioner),
            },
            nodes: Some(nodes).filter(|nodes| !nodes.is_empty()),
        })
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireCsiDriver {
    pub metadata: Meta,
    spec: DriverSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: bool,
}

impl WireCsiDriver {
    /// `None` unless it publishes its capacity.
    pub fn into_model(self) -> Option<StorageObject> {
        (self.spec.storage_capacity).then_some(StorageObject::Driver(self.metadata.name))
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct WireStorageCapacity {
    pub metadata: Meta,
    storage_class_name: Name,
    node_topology: Option<LabelSelector>,
    capacity: Option<Name>,
    maximum_volume_size: Option<Name>,
}

impl WireStorageCapacity {
    /// `None` if it is for no node.
    pub fn into_model(self) -> Option<StorageObject> {
        let labels = self.node_topology?.requirements()?;
        Some(StorageObject::Capacity(StorageCapacity {
            uid: self.metadata.uid(),
            class: self.storage_class_name,
            nodes: (!labels.is_empty()).then(|| {
                vec![NodeTerm {
                    labels,
                    ..NodeTerm::default()
                }]
            }),
            total: self.capacity.as_deref().map(bytes),
            largest_volume: self.maximum_volume_size.as_deref().map(bytes),
        }))
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireCsiNode {
    pub metadata: Meta,
    spec: CsiNodeSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct CsiNodeSpec {
    #[serde(deserialize_with = "or_default")]
    drivers: Vec<NodeDriver>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct NodeDriver {
    name: Name,
    allocatable: Allocatable,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Allocatable {
    count: Option<i32>,
}

impl WireCsiNode {
    pub fn into_model(self) -> StorageObject {
        let limit = |driver: NodeDriver| Some((driver.name, count(driver.allocatable.count?)));
        let mut limits = Vec::from_iter(self.spec.drivers.into_iter().filter_map(limit));
        limits.sort();
        StorageObject::Limits(self.metadata.name, limits)
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireVolumeAttachment {
    pub metadata: Meta,
    spec: AttachmentSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: Name,
    source: AttachmentSource,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Name>,
}

impl WireVolumeAttachment {
    /// `None` for that of an inline disk, which kube-scheduler does not count either.
    pub fn into_model(self) -> Option<StorageObject> {
        Some(StorageObject::Attachment(VolumeAttachment {
            name: self.metadata.name,
            node: self.spec.node_name,
            volume: self.spec.source.persistent_volume_name?,
        }))
    }
}
