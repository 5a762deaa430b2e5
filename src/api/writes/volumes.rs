//! Has a PersistentVolumeClaim given its volume, in the two ways that the volume controller expects.

use http::Method;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use super::{MERGE_PATCH, Target, Write, request};
use crate::model::ObjectKey;
use crate::model::{VolumePlan, VolumeWrite};

/// The resource version makes the server refuse what another scheduler has got to first.
pub fn bind(write: &VolumeWrite) -> Write {
    let VolumeWrite { claim, uid, .. } = write;
    let (target, mut body) = match &write.plan {
        VolumePlan::Take(volume) => (
            Target::of::<PersistentVolume>(
                ObjectKey::new("", volume.name.clone()),
                volume.uid.clone(),
            ),
            json!({
                // This lets the controller free the volume again, should the claim get another.
                "metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}},
                "spec": {"claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": claim.namespace,
                    "name": claim.name,
                    "uid": uid.0,
                }},
            }),
        ),
        VolumePlan::Provision(node) => (
            Target::of::<PersistentVolumeClaim>(claim.clone(), uid.clone()),
            json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}}),
        ),
    };
    body["metadata"]["resourceVersion"] = write.resource_version.to_string().into();
    request(Method::PATCH, &target.path(), MERGE_PATCH, &body)
}
