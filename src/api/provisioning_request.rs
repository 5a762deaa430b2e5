//! Cluster Autoscaler's ProvisioningRequest, and the words that its clients know.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns share their types"
)]

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::Rule;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::{DNS_SUBDOMAIN, keyed_by, values_within};

/// Values of `spec.provisioningClassName`.
pub mod class {
    /// Books room that exists, and never adds a node.
    pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
    /// Adds all the nodes that are missing, or none.
    pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
}

/// Types of conditions.
pub mod condition {
    /// A controller has taken the request on.
    pub const ACCEPTED: &str = "Accepted";
    /// The room is there. While it is false, the request is retried.
    pub const PROVISIONED: &str = "Provisioned";
    /// The request will not be retried.
    pub const FAILED: &str = "Failed";
    /// The room is no longer held. `Provisioned` stays true.
    pub const BOOKING_EXPIRED: &str = "BookingExpired";
    /// The room is lost. Kueue deactivates the workload.
    pub const CAPACITY_REVOKED: &str = "CapacityRevoked";
}

/// Reasons of conditions. The engine's conditions bring the others.
pub mod reason {
    /// For `Accepted`.
    pub const ACCEPTED: &str = "Accepted";
    /// For `Provisioned=False`, or for `Failed` under `noRetry`.
    pub const CAPACITY_IS_NOT_FOUND: &str = "CapacityIsNotFound";
    /// For `BookingExpired`, when all of the request's pods are bound.
    pub const CAPACITY_BOOKING_CONSUMED: &str = "CapacityBookingConsumed";
}

/// Keys of `spec.parameters`.
pub mod parameter {
    /// `"true"` fails a check-capacity request that does not fit at once.
    pub const NO_RETRY: &str = "noRetry";
    /// Which of several controllers is to serve a check-capacity request.
    pub const PROCESSOR_INSTANCE: &str = "processorInstance";
    /// For how long after its creation the request is retried.
    pub const VALID_UNTIL_SECONDS: &str = "ValidUntilSeconds";
}

/// The pods that need room, and how to get it.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[kube(
    group = "autoscaling.x-k8s.io",
    version = "v1",
    kind = "ProvisioningRequest",
    doc = "Asks for room for a set of pods, all or nothing. A pod takes up that room by naming the request in its annotation autoscaling.x-k8s.io/consume-provisioning-request.",
    namespaced,
    shortname = "provreq",
    shortname = "provreqs",
    status = "ProvisioningRequestStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Provisioned",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Provisioned")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Provisioned")].reason"#
    ),
    printcolumn(
        name = "Failed",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Failed")].status"#
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Class",
        type_ = "string",
        json_path = ".spec.provisioningClassName",
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Provisioned")].message"#,
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestSpec {
    /// The kinds of pod, and how many of each.
    #[schemars(length(min = 1, max = 32))]
    #[x_kube(validation = immutable())]
    pub pod_sets: Vec<PodSet>,
    /// How to get the room. Muster serves check-capacity.autoscaling.x-k8s.io and
    /// best-effort-atomic-scale-up.autoscaling.x-k8s.io.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    #[x_kube(validation = immutable())]
    pub provisioning_class_name: String,
    /// Settings that the class defines.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100), transform = values_within(255, None))]
    #[x_kube(validation = immutable())]
    pub parameters: BTreeMap<String, String>,
}

fn immutable() -> Rule {
    Rule::new("self == oldSelf").message("the field is immutable")
}

/// Pods that are alike.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// The PodTemplate that describes them.
    pub pod_template_ref: Reference,
    /// How many there are.
    #[schemars(range(min = 1))]
    pub count: i32,
}

/// An object in the request's namespace.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Reference {
    /// Its name.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

/// How far the request has come.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct ProvisioningRequestStatus {
    /// `Accepted`, `Provisioned`, `Failed`, `BookingExpired` and `CapacityRevoked`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = keyed_by("type"), transform = bound_conditions)]
    pub conditions: Vec<Condition>,
    /// What the controller that serves the request has to add.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64), transform = values_within(32768, None))]
    pub provisioning_class_details: BTreeMap<String, String>,
}

/// The limits of a standard condition, which Kubernetes' published schema leaves out.
fn bound_conditions(list: &mut Schema) {
    let prefix = DNS_SUBDOMAIN.trim_end_matches('$').trim_start_matches('^');
    let type_ = format!("^({prefix}/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$");
    let reason = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";
    for (field, keyword, limit) in [
        ("type", "maxLength", json!(316)),
        ("type", "pattern", json!(type_)),
        ("status", "enum", json!(["True", "False", "Unknown"])),
        ("reason", "maxLength", json!(1024)),
        ("reason", "pattern", json!(reason)),
        ("message", "maxLength", json!(32768)),
        ("observedGeneration", "minimum", json!(0)),
    ] {
        if let Some(Value::Object(schema)) = list.pointer_mut(&format!("/items/properties/{field}"))
        {
            schema.insert(keyword.into(), limit);
        }
    }
}

/// The definition, with the deprecated `v1beta1` beside `v1`.
pub(super) fn definition() -> CustomResourceDefinition {
    let mut crd = ProvisioningRequest::crd();
    let mut older = crd.spec.versions.clone();
    for version in &mut older {
        version.name = "v1beta1".into();
        version.storage = false;
        version.deprecated = Some(true);
    }
    crd.spec.versions.extend(older);
    crd
}
