//! The status of a NodeGroup, which is also the ledger of its orders.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LearnedTemplate;
use crate::api::schema::keyed_by;

/// What Muster last saw of the group, and the changes that it has under way.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeGroupStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// How many nodes the provider is trying to run. Absent until it has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i32>,
    /// How many of them have a Node.
    pub registered: i32,
    /// How many of them are Ready, free of startup taints, and show their promised resources.
    pub usable: i32,
    /// The size that the group must end up with. Absent while no change is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_size: Option<i32>,
    /// The orders that have not settled. Each is written here before the provider hears of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<Order>,
    /// Nodes that `targetSize` no longer includes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<String>,
    /// The provider's group was created for these orders, and is deleted if they all fail.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
    /// The pause after a failed order. A change of the spec ends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// What the group's real nodes have shown of its next one. It overrules `spec.template`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned_template: Option<LearnedTemplate>,
    /// `Ready` is true while nodes can be ordered from the group. `Healthy` is false while something
    /// is wrong with its machines, or with giving some back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}

/// Nodes that were ordered together.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// The ProvisioningRequest that they are for. Absent if they keep the group at its minimum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestReference>,
    /// How many nodes were ordered.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub count: i32,
    /// When they were ordered.
    pub placed_at: Time,
    /// Those that have registered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

/// One ProvisioningRequest.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct RequestReference {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// A pause in ordering.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Backoff {
    /// When it ends.
    pub until: Time,
    /// How many orders have failed in a row.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub failures: i32,
    /// The generation of the spec under which the last one failed.
    pub generation: i64,
    /// Why it failed.
    pub cause: String,
}
