//! The harness. It is synchronous, so that a test reads as a list of steps.

mod admission;
mod cluster;
mod devices;
mod faults;
mod muster;
mod objects;
mod observe;
mod panics;
mod pool;
mod proxy;
mod recorder;
mod volumes;
mod wait;

use std::path::{Path, PathBuf};

pub use ::muster::unstable::api::pod_group::{Phase, PodCounts, PodGroup};
pub use ::muster::unstable::api::workload::Workload;
pub use ::muster::unstable::sandbox::PodEnd;
pub use k8s_openapi::api::core::v1::{Node, Pod};
pub use kube::ResourceExt;
pub use serde_json::json;

pub use self::cluster::{Cluster, Kind};
pub use self::devices::*;
pub use self::faults::Refusal;
pub use self::muster::{SERVICE_ACCOUNT, muster_command};
pub use self::objects::*;
pub use self::proxy::{Call, Disguise, Fault, Proxy};
pub use self::recorder::Recorder;
pub use self::volumes::*;
pub use self::wait::{await_next_second, block_on, eventually, eventually_eq};

/// The path of one of the project's own files.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Like `assert!(text.contains(part))`, but shows the text.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
