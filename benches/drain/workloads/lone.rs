//! Pods without a group.

use serde_json::json;

use super::{Backlog, Size, Targets, uniform};

pub const TARGETS: Targets = Targets {
    kube_scheduler_rate: 3.0,
    bare_rate: 0.85,
    kube_scheduler_cpu: 1.0 / 10.0,
    kube_scheduler_memory: 1.0 / 3.0,
};

pub fn backlog(size: Size, scheduler_name: &str) -> Backlog {
    uniform(size, scheduler_name, |_| json!({}))
}
