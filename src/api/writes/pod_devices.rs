//! What a pod's status says about its devices.

use http::Method;
use serde_json::{Value, json};

use super::{MERGE_PATCH, Target, Write, quantity, request};
use crate::api::wire::Spelling;
use crate::model::{ClaimResources, PodDevices, PodRef};

/// Also clears what an earlier attempt has left.
pub fn prepare(devices: &PodDevices, spelling: Spelling) -> Write {
    let extended = devices.extended.as_ref().map(|(claim, requests)| {
        let mappings = requests.iter().map(|asked| {
            json!({"containerName": asked.container, "resourceName": asked.resource, "requestName": asked.request})
        });
        json!({"resourceClaimName": claim, "requestMappings": Vec::from_iter(mappings)})
    });
    let taken = (devices.node_resources.iter()).map(|claim| node_resources(claim, spelling));
    let status = json!({
        "extendedResourceClaimStatus": extended,
        "nodeAllocatableResourceClaimStatuses": (taken.len() > 0).then(|| Vec::from_iter(taken)),
    });
    patch_status(&devices.pod, status)
}

pub fn unprepare(pod: &PodRef) -> Write {
    let nothing = PodDevices {
        pod: pod.clone(),
        extended: None,
        node_resources: Vec::new(),
    };
    prepare(&nothing, Spelling::default())
}

fn node_resources(claim: &ClaimResources, spelling: Spelling) -> Value {
    let mut json = json!({"resourceClaimName": claim.claim, "containers": claim.containers});
    let mapped = (claim.mapped.iter()).map(|(name, millis)| (name.as_str(), quantity(*millis)));
    match spelling {
        Spelling::V1_36 => json["resources"] = mapped.collect(),
        Spelling::V1_37 => {
            json["mapping"] = mapped
                .map(|(name, quantity)| json!({"name": name, "quantity": quantity}))
                .collect();
            json["overhead"] = (claim.overhead.iter())
                .map(|(name, per_pod, per_container)| {
                    json!({"name": name, "perPod": quantity(*per_pod), "perContainer": quantity(*per_container)})
                })
                .collect();
        }
    }
    json
}

/// The UID makes the server refuse a namesake of the pod.
fn patch_status(pod: &PodRef, status: Value) -> Write {
    let patch = json!({"metadata": {"uid": pod.uid.0}, "status": status});
    let path = Target::from(pod).subresource("status");
    request(Method::PATCH, &path, MERGE_PATCH, &patch)
}
