//! Objects as a user writes them, and what a simulation did with them.

use serde_json::{Value, json};

use super::{GPU, object};
use crate::simulate::Outcome;
use crate::simulate::json::merge;

pub const MUSTER: &str = "scheduling.muster.dev/v1alpha1";

pub fn with(mut object: Value, fields: Value) -> Value {
    merge(&mut object, &fields);
    object
}

/// With 4 CPUs and 32Gi, unless `amounts` says otherwise.
pub fn node(name: &str, amounts: Value) -> Value {
    let amounts = with(json!({"cpu": 4, "memory": "32Gi"}), amounts);
    let status = json!({"status": {"allocatable": amounts}});
    object("v1", "Node", name, status)
}

pub fn labelled(object: Value, labels: Value) -> Value {
    with(object, json!({"metadata": {"labels": labels}}))
}

pub fn with_spec(object: Value, spec: Value) -> Value {
    with(object, json!({"spec": spec}))
}

pub fn pod(name: &str, amounts: Value) -> Value {
    let container = json!({"name": "main", "resources": {"limits": amounts}});
    let spec = json!({"schedulerName": "muster", "containers": [container]});
    object("v1", "Pod", name, json!({"spec": spec}))
}

/// A pod that requests nothing.
pub fn pod_with(name: &str, spec: Value) -> Value {
    with_spec(pod(name, json!({})), spec)
}

/// Makes it a pod that exists already, on that node.
pub fn running(pod: Value, node: &str) -> Value {
    let metadata = json!({"uid": pod["metadata"]["name"]});
    let mut pod = with(
        pod,
        json!({"metadata": metadata, "spec": {"nodeName": node}}),
    );
    let resources = &mut pod["spec"]["containers"][0]["resources"];
    resources["requests"] = resources["limits"].clone();
    pod
}

pub fn gang(name: &str, min_count: usize) -> Value {
    let spec = json!({"schedulingPolicy": {"gang": {"minCount": min_count}}});
    object(MUSTER, "PodGroup", name, json!({"spec": spec}))
}

pub fn member(group: &str, pod: Value) -> Value {
    labelled(pod, json!({"scheduling.muster.dev/pod-group": group}))
}

pub fn gpus(count: u32) -> Value {
    json!({GPU: count})
}

#[track_caller]
pub fn node_of<'a>(outcome: &'a Outcome, pod: &str) -> &'a str {
    match outcome.placements.iter().find(|own| own.pod == pod) {
        Some(placement) => &placement.node,
        None => panic!("{pod} was not placed: {outcome:#?}"),
    }
}

#[track_caller]
pub fn assert_waits(outcome: &Outcome, pod: &str, reason: &str, part: &str) {
    let mut waiting = outcome.waiting.iter();
    assert!(
        waiting.any(|own| own.pod == pod && own.reason == reason && own.message.contains(part)),
        "expected {pod} to wait with {reason} and {part:?}: {outcome:#?}"
    );
}
