//! Writes to ResourceClaims.

use http::Method;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

use super::{JSON, STRATEGIC_PATCH, Target, Write, quantity, request};
use crate::api::names::{
    ALLOCATED_BY_ANNOTATION, CLAIM_FINALIZER, EXTENDED_CLAIM_ANNOTATION, MUSTER,
};
use crate::model::{
    AllocatedConfig, AllocatedDevice, Allocation, Name, NodeTerm, Operator, Requirement, Uid,
};
use crate::model::{AllocationChange, ClaimWrite, ExtendedClaim};

fn target(write: &ClaimWrite) -> Target {
    Target::claim(write.key.clone(), write.uid.clone())
}

/// Adds the finalizer and Muster's annotation.
pub fn protect(write: &ClaimWrite) -> Write {
    let patch = json!({"metadata": {
        "resourceVersion": write.resource_version.to_string(),
        "finalizers": [CLAIM_FINALIZER],
        "annotations": {ALLOCATED_BY_ANNOTATION: MUSTER},
    }});
    request(
        Method::PATCH,
        &target(write).path(),
        STRATEGIC_PATCH,
        &patch,
    )
}

/// Takes the finalizer off.
pub fn unprotect(claim: &Target) -> Write {
    let patch = json!({"metadata": {
        "uid": claim.uid.0,
        "$deleteFromPrimitiveList/finalizers": [CLAIM_FINALIZER],
    }});
    request(Method::PATCH, &claim.path(), STRATEGIC_PATCH, &patch)
}

/// Changes the status of a claim that Muster knows only in part.
pub fn patch_status(write: &ClaimWrite) -> Write {
    let mut status = Map::new();
    change_allocation(&mut status, write);
    let removals = (write.unreserve.iter()).map(|uid| json!({"$patch": "delete", "uid": uid.0}));
    let consumers = Vec::from_iter(removals.chain(write.reserve.iter().map(consumer)));
    if !consumers.is_empty() {
        status.insert("reservedFor".into(), consumers.into());
    }
    let metadata = json!({"resourceVersion": write.resource_version.to_string()});
    let patch = json!({"metadata": metadata, "status": status});
    let path = target(write).subresource("status");
    request(Method::PATCH, &path, STRATEGIC_PATCH, &patch)
}

/// The same change to the whole claim, as [`protect`] returned it. An update costs the server less
/// than a patch.
pub fn replace_status(write: &ClaimWrite, mut claim: Map<String, Value>) -> Write {
    // The server keeps its own, and would only have to parse these.
    if let Some(Value::Object(metadata)) = claim.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    let mut status = match claim.remove("status") {
        Some(Value::Object(status)) => status,
        _ => Map::new(),
    };
    change_allocation(&mut status, write);
    let mut consumers = match status.remove("reservedFor") {
        Some(Value::Array(consumers)) => consumers,
        _ => Vec::new(),
    };
    let named = (write.unreserve.iter()).chain(write.reserve.iter().map(|(_, uid)| uid));
    consumers.retain(|entry| !named.clone().any(|uid| entry["uid"] == uid.0.as_str()));
    consumers.extend(write.reserve.iter().map(consumer));
    status.insert("reservedFor".into(), consumers.into());
    claim.insert("status".into(), status.into());
    let path = target(write).subresource("status");
    request(Method::PUT, &path, JSON, &claim)
}

/// Creates the claim for a pod's extended resources.
pub fn create_extended(ExtendedClaim { key, pod, requests }: &ExtendedClaim) -> Write {
    let requests = requests.iter().filter(|(asked, _)| asked.count > 0).map(|(asked, class)| {
        let exactly =
            json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": asked.count});
        json!({"name": asked.request, "exactly": exactly})
    });
    let target = Target::claim(key.clone(), Uid::default());
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid.0, "controller": true});
    let body = json!({
        "apiVersion": target.api_version,
        "kind": target.kind,
        "metadata": {
            "name": key.name,
            "annotations": {EXTENDED_CLAIM_ANNOTATION: "true", ALLOCATED_BY_ANNOTATION: MUSTER},
            "finalizers": [CLAIM_FINALIZER],
            "ownerReferences": [owner],
        },
        "spec": {"devices": {"requests": Vec::from_iter(requests)}},
    });
    request(Method::POST, &target.collection(), JSON, &body)
}

fn consumer((name, uid): &(Name, Uid)) -> Value {
    json!({"resource": "pods", "name": name, "uid": uid.0})
}

fn change_allocation(status: &mut Map<String, Value>, write: &ClaimWrite) {
    match &write.allocation {
        AllocationChange::Keep => {}
        AllocationChange::Set(new) => {
            status.insert("allocation".into(), allocation(new, write));
        }
        AllocationChange::Clear => {
            status.extend(["allocation", "devices"].map(|field| (field.into(), Value::Null)));
        }
    }
}

fn allocation(allocation: &Allocation, write: &ClaimWrite) -> Value {
    let results = (allocation.devices.iter().enumerate()).map(|(index, device)| {
        let mut json = result(device, || share_id(write, index));
        // The kubelet reads them here, and would otherwise call a driver that the node lacks.
        let mut skipped = allocation.skipped_operations.iter();
        if let Some((_, operations)) = skipped.find(|(key, _)| *key == device.key) {
            json["skipNodeOperations"] = json!(operations);
        }
        json
    });
    let mut json = json!({"devices": {"results": Vec::from_iter(results)}});
    if !allocation.config.is_empty() {
        json["devices"]["config"] = allocation.config.iter().map(config).collect();
    }
    if let Some(terms) = &allocation.nodes {
        json["nodeSelector"] = json!({"nodeSelectorTerms": Vec::from_iter(terms.iter().map(term))});
    }
    if let Some(at) = (allocation.at).and_then(|at| Timestamp::from_millisecond(at.0).ok()) {
        json["allocationTimestamp"] = format!("{at:.0}").into();
    }
    json
}

fn result(device: &AllocatedDevice, share_id: impl FnOnce() -> String) -> Value {
    let key = &device.key;
    let mut json = json!({"request": device.request, "driver": key.driver, "pool": key.pool, "device": key.device});
    if device.admin {
        json["adminAccess"] = true.into();
    }
    if !device.raw_tolerations.is_empty() {
        json["tolerations"] = raw(&device.raw_tolerations);
    }
    if !device.binding_conditions.is_empty() {
        json["bindingConditions"] = json!(device.binding_conditions);
        json["bindingFailureConditions"] = json!(device.failure_conditions);
    }
    if let Some(consumed) = &device.share {
        json["shareID"] = share_id().into();
        json["consumedCapacity"] = (consumed.iter())
            .map(|(name, millis)| (name.as_str(), quantity(*millis)))
            .collect();
    }
    json
}

/// A UUID of version 8. A version of a claim is allocated at most once, so no two shares get the
/// same.
fn share_id(write: &ClaimWrite, index: usize) -> String {
    let share = format!("{}/{}/{index}", write.uid.0, write.resource_version);
    let hash = digest(&SHA256, share.as_bytes());
    let hex: String = hash.as_ref().iter().map(|b| format!("{b:02x}")).collect();
    let (a, b, c, d, e) = (
        &hex[..8],
        &hex[8..12],
        &hex[12..15],
        &hex[15..18],
        &hex[18..30],
    );
    format!("{a}-{b}-8{c}-8{d}-{e}")
}

fn config(config: &AllocatedConfig) -> Value {
    let source = if config.from_class {
        "FromClass"
    } else {
        "FromClaim"
    };
    json!({"source": source, "requests": config.requests, "opaque": raw(&config.opaque)})
}

/// The watch made this text from JSON.
fn raw(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn term(term: &NodeTerm) -> Value {
    let on_label = |Requirement { key, operator }: &Requirement| expression(key, operator);
    let on_name = |operator| expression("metadata.name", operator);
    json!({
        "matchExpressions": Vec::from_iter(term.labels.iter().map(on_label)),
        "matchFields": Vec::from_iter(term.name.iter().map(on_name)),
    })
}

fn expression(key: &str, operator: &Operator) -> Value {
    let (operator, values) = match operator {
        Operator::In(values) => ("In", json!(values)),
        Operator::NotIn(values) => ("NotIn", json!(values)),
        Operator::Exists => ("Exists", json!([])),
        Operator::DoesNotExist => ("DoesNotExist", json!([])),
        Operator::GreaterThan(bound) => ("Gt", json!([bound.to_string()])),
        Operator::LessThan(bound) => ("Lt", json!([bound.to_string()])),
    };
    json!({"key": key, "operator": operator, "values": values})
}
