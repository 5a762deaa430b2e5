//! The PodGroups that Muster keeps for gangs derived from owners.

use http::Method;
use serde_json::json;

use super::{JSON, MERGE_PATCH, Target, Write, request};
use crate::api::names::{DERIVED_FROM_ANNOTATION, MUSTER};
use crate::model::Uid;
use crate::model::{GroupWrite, NewGroup};

pub fn derived_group(write: &GroupWrite) -> Write {
    let spec = |min_count| json!({"schedulingPolicy": {"gang": {"minCount": min_count}}});
    match write {
        GroupWrite::Create(new) => {
            let target = Target::pod_group(new.key.clone(), Uid::default());
            let body = json!({
                "apiVersion": target.api_version,
                "kind": target.kind,
                "metadata": metadata(new),
                "spec": spec(new.min_count),
            });
            request(Method::POST, &target.collection(), JSON, &body)
        }
        GroupWrite::Resize(key, uid, min_count) => {
            let target = Target::pod_group(key.clone(), uid.clone());
            let body = json!({"metadata": {"uid": uid.0}, "spec": spec(*min_count)});
            request(Method::PATCH, &target.path(), MERGE_PATCH, &body)
        }
    }
}

/// The references claim no control, so that no owner takes the group for a child of its own.
fn metadata(new: &NewGroup) -> serde_json::Value {
    let (api_version, kind) = &new.owner_type;
    let owners = (new.owners.iter()).map(
        |(name, uid)| json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid.0}),
    );
    let from = &new.derived_from;
    json!({
        "name": new.key.name,
        "labels": {"app.kubernetes.io/managed-by": MUSTER},
        "annotations": {DERIVED_FROM_ANNOTATION: format!("{}/{}", from.kind.name(), from.key.name)},
        "ownerReferences": Vec::from_iter(owners),
    })
}
