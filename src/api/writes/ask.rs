//! The ProvisioningRequests and PodTemplates that Muster makes for waiting pods.

use http::Method;
use serde_json::{Value, json};

use super::{JSON, Target, Write, request};
use crate::api::names::{
    COPIED_FOR_ANNOTATION, COPIED_PRIORITY_ANNOTATION, FOR_PODS, MUSTER, POD_GROUP_LABEL,
    REQUESTED_FOR_LABEL,
};
use crate::api::wire::{class_name, ephemeral_claim_name};
use crate::model::NewRequest;
use crate::model::{ObjectKey, Origin, Uid};

const MAX_NAME_BYTES: usize = 253;

/// What belongs to one pod's life, or what the server works out from its PriorityClass.
const NOT_FOR_TEMPLATES: [&str; 7] = [
    "nodeName",
    "hostname",
    "subdomain",
    "schedulingGates",
    "ephemeralContainers",
    "priority",
    "preemptionPolicy",
];

/// Creates the template of the pod set at `index`, from its example pod as the server has it.
pub fn template_copy(new: &NewRequest, index: usize, mut pod: Value) -> Write {
    let mut spec = pod.get_mut("spec").map(Value::take).unwrap_or_default();
    let priority = spec["priority"].as_i64().unwrap_or_default();
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|field, _| !NOT_FOR_TEMPLATES.contains(&field.as_str()));
    }
    for (key, value) in new.pod_sets[index].domain.iter() {
        spec["nodeSelector"][key.as_str()] = value.as_str().into();
    }
    name_ephemeral_claims(
        &mut spec,
        pod["metadata"]["name"].as_str().unwrap_or_default(),
    );
    let key = ObjectKey::new(new.key.namespace.clone(), template_name(new, index));
    let target = Target::pod_template(key, Uid::default());
    let mut body = object(&target, new);
    body["metadata"]["annotations"] = json!({
        COPIED_FOR_ANNOTATION: new.key.name,
        COPIED_PRIORITY_ANNOTATION: priority.to_string(),
    });
    // Plugins may go by the name.
    let metadata = json!({"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"]});
    body["template"] = json!({"metadata": metadata, "spec": spec});
    request(Method::POST, &target.collection(), JSON, &body)
}

/// The claims of a pod's ephemeral volumes exist by now, and may be bound to volumes in some zone.
fn name_ephemeral_claims(spec: &mut Value, pod: &str) {
    let volumes = spec.get_mut("volumes").and_then(Value::as_array_mut);
    for volume in volumes
        .into_iter()
        .flatten()
        .filter(|volume| volume["ephemeral"].is_object())
    {
        let name = volume["name"].as_str().unwrap_or_default();
        let claim = json!({"claimName": ephemeral_claim_name(pod, name)});
        *volume = json!({"name": name, "persistentVolumeClaim": claim});
    }
}

pub fn provisioning_request(new: &NewRequest) -> Write {
    let pod_sets = new.pod_sets.iter().enumerate().map(|(index, set)| {
        json!({"podTemplateRef": {"name": template_name(new, index)}, "count": set.count})
    });
    let target = Target::request(new.key.clone(), Uid::default());
    let mut body = object(&target, new);
    body["spec"] = json!({
        "provisioningClassName": class_name(&new.class),
        "podSets": Vec::from_iter(pod_sets),
    });
    request(Method::POST, &target.collection(), JSON, &body)
}

/// A name that is too long loses its beginning, since requests differ at their end.
fn template_name(new: &NewRequest, index: usize) -> String {
    let name = format!("{}-{index}", new.key.name);
    let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES));
    name[start..].trim_start_matches(['-', '.']).into()
}

fn object(target: &Target, new: &NewRequest) -> Value {
    let mut labels = json!({"app.kubernetes.io/managed-by": MUSTER, REQUESTED_FOR_LABEL: FOR_PODS});
    let mut owner: fn(ObjectKey, Uid) -> Target = Target::pod;
    if let Origin::Gang(uid) = &new.origin {
        owner = Target::pod_group;
        labels[REQUESTED_FOR_LABEL] = json!(uid.0);
        if let Some((group, _)) = new.owners.first().filter(|_| new.foreign_version.is_none()) {
            labels[POD_GROUP_LABEL] = json!(group);
        }
    }
    let Target {
        api_version, kind, ..
    } = owner(ObjectKey::default(), Uid::default());
    let api_version = new.foreign_version.clone().unwrap_or(api_version);
    let owners = (new.owners.iter()).map(
        |(name, uid)| json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid.0}),
    );
    json!({
        "apiVersion": target.api_version,
        "kind": target.kind,
        "metadata": {
            "name": target.key.name,
            "labels": labels,
            "ownerReferences": Vec::from_iter(owners),
        },
    })
}
