//! Storage objects, and a CSI provisioner's part. The volume controllers are the real ones.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;

use super::{Cluster, Draft, Node, Pod, ResourceExt, eventually, json};

pub const CSI_DRIVER: &str = "disk.example.com";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// A class of [`CSI_DRIVER`] that waits for the first consumer.
pub fn storage_class(name: &str) -> Draft<StorageClass> {
    Draft::new(name)
        .with(json!({"provisioner": CSI_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}))
}

/// 1Gi, for one node.
pub fn volume_claim_spec(class: &str) -> Value {
    json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    })
}

pub fn volume_claim(name: &str, class: &str) -> Draft<PersistentVolumeClaim> {
    Draft::new(name).spec(volume_claim_spec(class))
}

/// One that suits a [`volume_claim`], on the nodes that have this label.
pub fn volume(name: &str, class: &str, (key, value): (&str, &str)) -> Draft<PersistentVolume> {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    Draft::new(name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": CSI_DRIVER, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }))
}

impl Draft<Pod> {
    pub fn mounting(self, claim: &str) -> Self {
        self.spec(
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}),
        )
    }

    /// Its claim will be `<pod>-tmp`.
    pub fn with_ephemeral_volume(self, class: &str) -> Self {
        let template = json!({"volumeClaimTemplate": {"spec": volume_claim_spec(class)}});
        self.spec(json!({"volumes": [{"name": "tmp", "ephemeral": template}]}))
    }
}

impl Cluster {
    pub fn selected_node(&self, claim: &str) -> Option<String> {
        let claim = self.get::<PersistentVolumeClaim>(claim)?;
        claim.annotations().get(SELECTED_NODE).cloned()
    }

    #[track_caller]
    pub fn await_selected_node(&self, claim: &str) -> String {
        eventually(&format!("a node to be selected for {claim}"), || {
            self.selected_node(claim)
        })
    }

    /// Waits until the claim has a selected node, makes it a volume in that node's zone, and returns the node.
    #[track_caller]
    pub fn provision(&self, claim: &str) -> String {
        let node = self.await_selected_node(claim);
        self.provision_in(
            claim,
            &self.get::<Node>(&node).unwrap().labels()[ZONE_LABEL],
        );
        node
    }

    /// Makes the volume `for-<claim>`.
    #[track_caller]
    pub fn provision_in(&self, name: &str, zone: &str) {
        let claim: PersistentVolumeClaim = eventually("the claim to exist", || self.get(name));
        let spec = claim.spec.as_ref().unwrap();
        let class = spec.storage_class_name.as_ref().unwrap();
        self.create(
            volume(&format!("for-{name}"), class, (ZONE_LABEL, zone)).spec(json!({
                "accessModes": spec.access_modes,
                "capacity": spec.resources.as_ref().unwrap().requests,
                "claimRef": {"namespace": self.namespace, "name": name, "uid": claim.uid()},
            })),
        );
    }

    /// Tells the scheduler to choose again, as a provisioner does that cannot serve the node.
    pub fn fail_provisioning(&self, claim: &str) {
        self.patch::<PersistentVolumeClaim>(
            claim,
            json!({"metadata": {"annotations": {SELECTED_NODE: null}}}),
        );
    }
}
