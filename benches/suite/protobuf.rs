//! The few fields of Kubernetes' protobuf that the benchmark reads.

use bytes::Bytes;
use prost::{DecodeError, Message};

#[derive(Message)]
pub struct WatchEvent {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, required, tag = "2")]
    pub object: Raw,
}

#[derive(Message)]
pub struct Raw {
    #[prost(bytes = "bytes", tag = "1")]
    pub raw: Bytes,
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
pub struct PodList {
    #[prost(message, repeated, tag = "2")]
    pub items: Vec<Pod>,
}

/// Also reads any object that is sent as its metadata alone.
#[derive(Message)]
pub struct Pod {
    #[prost(message, required, tag = "1")]
    pub metadata: Metadata,
    #[prost(message, required, tag = "2")]
    pub spec: PodSpec,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

#[derive(Message)]
pub struct PodSpec {
    #[prost(string, tag = "10")]
    pub node_name: String,
}

/// An object comes in an envelope, behind four bytes of magic.
pub fn unwrap<M: Message + Default>(bytes: &[u8]) -> Result<M, DecodeError> {
    let envelope = Envelope::decode(bytes.strip_prefix(b"k8s\0").unwrap_or(bytes))?;
    M::decode(envelope.raw)
}
