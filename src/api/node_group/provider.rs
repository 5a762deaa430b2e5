//! The part of a NodeGroup that says who makes its nodes.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::seconds;
use crate::api::schema::{DNS_LABEL, DNS_SUBDOMAIN};

const HOST: &str = "^[-A-Za-z0-9.:]+$";
const HOST_AND_PORT: &str = r"^([-A-Za-z0-9.]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$";

/// Exactly one of `clusterApi`, `externalGrpc` and `simulated`.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[x_kube(
    validation = Rule::new("[has(self.clusterApi), has(self.externalGrpc), has(self.simulated)].exists_one(set, set)")
        .message("set exactly one of clusterApi, externalGrpc and simulated"),
    validation = Rule::new("has(self.clusterApi) == has(oldSelf.clusterApi) && has(self.simulated) == has(oldSelf.simulated)")
        .message("the kind of provider cannot change")
)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    /// Scale a MachineDeployment or MachinePool of Cluster API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_api: Option<ClusterApi>,
    /// Call a server that speaks Cluster Autoscaler's externalgrpc protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_grpc: Option<ExternalGrpc>,
    /// Create Node objects with no machine behind them, for trials and tests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub simulated: Option<Simulated>,
}

/// An object of Cluster API.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(validation = Rule::new("self == oldSelf").message("clusterApi is immutable"))]
pub struct ClusterApi {
    /// The object's kind.
    #[serde(default)]
    pub kind: ClusterApiKind,
    /// The object's namespace.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: String,
    /// The object's name.
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub name: String,
    /// A folder in Muster's credentials directory that holds the management cluster's `kubeconfig`.
    /// Unset, the object is in this cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub credentials: Option<String>,
}

/// The kinds of Cluster API that Muster can scale.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "a comment on a variant would split the CRD's enum"
)]
pub enum ClusterApiKind {
    #[default]
    MachineDeployment,
    MachinePool,
}

/// A node group of an externalgrpc server.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("self.address == oldSelf.address && self.nodeGroup == oldSelf.nodeGroup")
        .message("address and nodeGroup are immutable"),
    validation = Rule::new("has(self.credentials) != (has(self.plaintext) && self.plaintext)")
        .message("set either credentials, for mutual TLS, or plaintext: true"),
    validation = Rule::new("!has(self.serverName) || has(self.credentials)")
        .message("serverName needs credentials")
)]
#[serde(rename_all = "camelCase")]
pub struct ExternalGrpc {
    /// The server, as host:port. Its certificate must name that host, or `serverName`.
    #[schemars(length(max = 259), pattern(HOST_AND_PORT))]
    pub address: String,
    /// The server's id for the group.
    #[schemars(length(min = 1, max = 1024))]
    pub node_group: String,
    /// The deadline of each call.
    #[serde(default = "seconds::<5>")]
    #[schemars(range(min = 1, max = 300))]
    pub timeout_seconds: i32,
    /// A folder in Muster's credentials directory that holds `ca.crt`, `tls.crt` and `tls.key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub credentials: Option<String>,
    /// The name that the server's certificate must have, in place of the host in `address`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(HOST))]
    pub server_name: Option<String>,
    /// Connect without TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plaintext: bool,
}

/// How a simulated cloud behaves.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Simulated {
    /// A node turns Ready this long after it has registered.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub boot_seconds: i32,
    /// A node shows its extended resources and loses its startup taints this long after that.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub device_seconds: i32,
    /// Nodes register one by one, this far apart.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub stagger_seconds: i32,
    /// At most this many nodes exist at a time, whatever has been ordered. Unset is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub stock: Option<i32>,
    /// Refuse an increase that the stock cannot cover.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub atomic: bool,
    /// The cloud has no such group until Muster creates it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub create_on_demand: bool,
}
