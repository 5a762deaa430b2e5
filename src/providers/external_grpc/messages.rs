//! The messages of `externalgrpc.proto`. Those that look alike on the wire share a type.

use std::collections::BTreeMap;

use prost::Message;

type Strings = BTreeMap<String, String>;

pub const INSTANCE_CREATING: i32 = 2;
pub const INSTANCE_DELETING: i32 = 3;

/// Each request that only names a group.
#[derive(Clone, PartialEq, Message)]
pub struct GroupRequest {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroupsResponse {
    #[prost(message, repeated, tag = "1")]
    pub node_groups: Vec<NodeGroup>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroup {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min_size: i32,
    #[prost(int32, tag = "3")]
    pub max_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroupForNodeRequest {
    #[prost(message, required, tag = "1")]
    pub node: ExternalNode,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroupForNodeResponse {
    #[prost(message, required, tag = "1")]
    pub node_group: NodeGroup,
}

#[derive(Clone, PartialEq, Message)]
pub struct TargetSizeResponse {
    #[prost(int32, tag = "1")]
    pub target_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodesResponse {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub status: InstanceStatus,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, required, tag = "2")]
    pub error: InstanceError,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceError {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// An increase or a decrease.
#[derive(Clone, PartialEq, Message)]
pub struct ResizeRequest {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

impl ResizeRequest {
    pub fn new(id: &str, from: u32, to: u32) -> Self {
        let delta = i64::from(to) - i64::from(from);
        Self {
            delta: delta.try_into().unwrap_or_default(),
            id: id.into(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct DeleteNodesRequest {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<ExternalNode>,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExternalNode {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: Strings,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: Strings,
}

/// On the wire, bytes that hold a message look like that message.
#[derive(Clone, PartialEq, Message)]
pub struct TemplateResponse {
    #[prost(message, optional, tag = "1")]
    pub node_info: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub node_bytes: Option<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub defaults: DefaultOptions,
}

/// Empty, but present: a server may read each of them without a check.
#[derive(Clone, PartialEq, Message)]
pub struct DefaultOptions {
    #[prost(message, required, tag = "3")]
    unneeded_time: (),
    #[prost(message, required, tag = "4")]
    unready_time: (),
    #[prost(message, required, tag = "5")]
    provision_time: (),
    #[prost(message, required, tag = "8")]
    unneeded_duration: (),
    #[prost(message, required, tag = "9")]
    unready_duration: (),
    #[prost(message, required, tag = "10")]
    provision_duration: (),
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsResponse {
    #[prost(message, required, tag = "1")]
    pub options: Options,
}

#[derive(Clone, PartialEq, Message)]
pub struct Options {
    #[prost(bool, tag = "6")]
    pub zero_or_max: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct PriceRequest {
    #[prost(message, required, tag = "1")]
    pub node: ExternalNode,
    #[prost(message, required, tag = "2")]
    pub start_time: Timestamp,
    #[prost(message, required, tag = "3")]
    pub end_time: Timestamp,
    #[prost(message, required, tag = "4")]
    pub start_timestamp: Timestamp,
    #[prost(message, required, tag = "5")]
    pub end_timestamp: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct PriceResponse {
    #[prost(double, tag = "1")]
    pub price: f64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(message, required, tag = "1")]
    pub metadata: NodeMetadata,
    #[prost(message, required, tag = "2")]
    pub spec: NodeSpec,
    #[prost(message, required, tag = "3")]
    pub status: NodeStatus,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: Strings,
    #[prost(btree_map = "string, string", tag = "12")]
    pub annotations: Strings,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeSpec {
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(string, tag = "3")]
    pub effect: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeStatus {
    #[prost(btree_map = "string, message", tag = "1")]
    pub capacity: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}
