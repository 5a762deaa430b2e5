//! Pods without a group.

use super::{Backlog, Size, Targets, pod, uniform};

pub const FULL: Size = Size {
    nodes: 5_000,
    pods: 10_000,
};

pub const TARGETS: Targets = Targets {
    kube_scheduler_rate: 3.0,
    bare_rate: 0.85,
    kube_scheduler_cpu: 1.0 / 10.0,
    kube_scheduler_memory: Some(1.0 / 3.0),
};

pub fn backlog(size: Size, scheduler_name: &str) -> Backlog {
    uniform(size, |index| pod(index, scheduler_name))
}
