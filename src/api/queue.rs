//! The Queue resource.

mod convert;
mod status;
#[cfg(test)]
mod tests;
mod tree;
mod watched;

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::status::{PastUse, PoolStatus, QueueStatus};
pub(crate) use self::tree::{QueueState, tree};
pub use self::watched::WireQueue;
use super::node_group::{LABEL_VALUE, QUALIFIED_NAME, Quantity, keys_are_qualified_names};
use super::schema::{DNS_LABEL, DNS_SUBDOMAIN, keyed_by, values_within};

/// The condition that is false while something is wrong with a queue or its place in the tree.
pub const READY: &str = "Ready";

/// Who may use the queue, what it is promised, and what it may not exceed.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[kube(
    group = "scheduling.muster.dev",
    version = "v1alpha1",
    kind = "Queue",
    doc = "A team's share of the cluster. Work joins it by the label scheduling.muster.dev/queue.",
    shortname = "mq",
    category = "muster",
    status = "QueueStatus",
    derive = "PartialEq",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("the name must be at most 63 characters long, because work names its queue in a label"),
    validation = Rule::new("!has(self.spec.parent) || self.spec.parent != self.metadata.name")
        .message("a queue cannot be its own parent"),
    printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"),
    printcolumn(name = "Used/Quota", type_ = "string", json_path = ".status.summary.used"),
    printcolumn(name = "Borrowed", type_ = "string", json_path = ".status.summary.borrowed"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].message"#, priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The namespaces that may use the queue. `{}` is all of them.
    pub namespace_selector: NamespaceSelector,
    /// The queue whose quota and limit this one shares with its siblings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub parent: Option<String>,
    /// What the queue is guaranteed. It is lent while it is unused. DRA devices go by
    /// `CLASS.deviceclass.resource.k8s.io/devices`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    #[x_kube(validation = keys_are_qualified_names())]
    pub quota: BTreeMap<String, Quantity>,
    /// Nothing is placed, held or bought beyond this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    #[x_kube(validation = keys_are_qualified_names())]
    pub limit: BTreeMap<String, Quantity>,
    /// Its share of what no quota claims, relative to its siblings'.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub weight: i32,
    /// How long its borrowing work is safe from reclaim.
    #[serde(default)]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub min_runtime_seconds: i32,
    /// Quotas and limits for some of the nodes, such as those with one model of GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = keyed_by("name"))]
    pub pools: Vec<Pool>,
}

/// A quota and a limit on some of the nodes.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// Unique in the queue.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The labels that its nodes have.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16), transform = values_within(63, Some(LABEL_VALUE)))]
    pub node_selector: BTreeMap<String, String>,
    /// What the queue is guaranteed on those nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub quota: BTreeMap<String, Quantity>,
    /// What it may use of them at most.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: BTreeMap<String, Quantity>,
}

/// A label selector. A namespace must match all of it.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct NamespaceSelector {
    /// Labels that the namespace has. Each has `kubernetes.io/metadata.name`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32), transform = values_within(63, Some(LABEL_VALUE)))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements on its labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Expression>,
}

/// A requirement on one label.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)")
        .message("In and NotIn need values, and Exists and DoesNotExist take none")
)]
pub struct Expression {
    /// The label's key.
    #[schemars(length(max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// For `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

/// As in any label selector.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    /// The label has one of the values.
    In,
    /// The label is absent, or has none of the values.
    NotIn,
    /// The label is present.
    Exists,
    /// The label is absent.
    DoesNotExist,
}

fn one() -> i32 {
    1
}
