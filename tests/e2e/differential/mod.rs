//! Muster beside the real kube-scheduler, on cases that are generated from seeds.
//!
//! `just differential 1000..3000` runs other seeds than the first few.

mod claims;
mod dice;
mod rules;

use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

/// How many cases share a control plane.
const BATCH: usize = 100;
const PARALLEL_CASES: usize = 8;

fn seeds(by_default: usize) -> Vec<u64> {
    let Ok(text) = std::env::var("MUSTER_DIFFERENTIAL_SEEDS") else {
        return Vec::from_iter(0..by_default as u64);
    };
    let ends = text.split_once("..");
    let range = ends.and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    (range.filter(|range| !range.is_empty()).map(Vec::from_iter))
        .expect("MUSTER_DIFFERENTIAL_SEEDS is a range such as 0..1000")
}

/// Creates an object with its status, and returns it as it is stored. A pod with a
/// `deletionGracePeriodSeconds` is left Terminating. `namespace` is for those that name none.
async fn create(client: &Client, namespace: &str, written: Value) -> Value {
    let object: DynamicObject = serde_json::from_value(written.clone()).unwrap();
    let kind = GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap();
    let resource = ApiResource::from_gvk(&kind);
    let namespace = object.metadata.namespace.as_deref().unwrap_or(namespace);
    let api = match kind.kind.as_str() {
        "Pod" | "ResourceClaim" | "PersistentVolumeClaim" | "CSIStorageCapacity" => {
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
        _ => Api::all_with(client.clone(), &resource),
    };
    let (name, status) = (object.name_any(), &written["status"]);
    let steps = async {
        let mut stored = api.create(&PostParams::default(), &object).await?;
        if status.get("allocation").or(status.get("phase")).is_some() {
            let patch = Patch::Merge(json!({"status": status}));
            stored = (api.patch_status(&name, &PatchParams::default(), &patch)).await?;
        }
        if object.metadata.deletion_grace_period_seconds.is_some() {
            let deleted = api.delete(&name, &DeleteParams::default()).await?;
            stored = deleted.left().expect("no kubelet finishes the deletion");
        }
        stored.metadata.managed_fields = None;
        Ok::<_, kube::Error>(json!(stored))
    };
    (steps.await).unwrap_or_else(|error| panic!("{error}\n{written}"))
}
