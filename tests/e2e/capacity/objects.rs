//! Builders of node groups, requests and their pods, and ways to read them.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use super::prelude::*;

pub const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
pub const CHECK: &str = "check-capacity.autoscaling.x-k8s.io";

/// A simulated group whose nodes have 16 CPUs and no GPU.
pub fn cpu_group(name: &str, max_size: u32) -> Draft<NodeGroup> {
    Draft::new(name).spec(json!({
        "maxSize": max_size,
        "template": {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}},
        "provider": {"simulated": {}},
    }))
}

/// A simulated group whose nodes have 8 CPUs and 8 GPUs.
pub fn gpu_group(name: &str, max_size: u32) -> Draft<NodeGroup> {
    cpu_group(name, max_size).allocatable(json!({"cpu": "8", GPU: "8"}))
}

impl Draft<NodeGroup> {
    pub fn allocatable(self, amounts: Value) -> Self {
        self.spec(json!({"template": {"allocatable": amounts}}))
    }

    pub fn cloud(self, settings: Value) -> Self {
        self.spec(json!({"provider": {"simulated": settings}}))
    }

    /// The cloud takes any order, and delivers only so many nodes.
    pub fn stock(self, nodes: u32) -> Self {
        self.cloud(json!({"stock": nodes}))
    }
}

/// The template of such pods.
pub fn template(pod: Draft<Pod>) -> Draft<PodTemplate> {
    let pod = pod.into_object();
    Draft::new(&pod.name_any()).with(json!({"template": {"spec": pod.spec}}))
}

/// Runs such a pod on every node.
pub fn daemon_set(pod: Draft<Pod>) -> Draft<DaemonSet> {
    let always = json!({"restartPolicy": "Always", "schedulerName": "default-scheduler"});
    let pod = pod.spec(always).into_object();
    let labels = json!({"app": pod.name_any()});
    Draft::new(&pod.name_any()).spec(json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod.spec},
    }))
}

/// An atomic request for `count` pods of the template `worker`, which take 8 GPUs each.
pub fn request(name: &str, count: u32) -> Draft<ProvisioningRequest> {
    request_of(name, &[("worker", count)])
}

pub fn request_of(name: &str, pod_sets: &[(&str, u32)]) -> Draft<ProvisioningRequest> {
    let pod_sets = (pod_sets.iter())
        .map(|(template, count)| json!({"podTemplateRef": {"name": template}, "count": count}));
    Draft::new(name)
        .class(ATOMIC)
        .spec(json!({"podSets": Vec::from_iter(pod_sets)}))
}

impl Draft<ProvisioningRequest> {
    pub fn class(self, class: &str) -> Self {
        self.spec(json!({"provisioningClassName": class}))
    }

    pub fn parameter(self, key: &str, value: &str) -> Self {
        self.spec(json!({"parameters": {key: value}}))
    }
}

impl Draft<Pod> {
    pub fn consuming(self, request: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {
            "autoscaling.x-k8s.io/consume-provisioning-request": request,
            "autoscaling.x-k8s.io/provisioning-class-name": ATOMIC,
        }}}))
    }
}

/// The pod `<request>-<index>`, which takes one place of a [`request`].
pub fn consumer(request: &str, index: usize) -> Draft<Pod> {
    pod(&format!("{request}-{index}"))
        .gpus(8)
        .consuming(request)
}

pub fn condition<'a>(request: &'a ProvisioningRequest, type_: &str) -> Option<&'a Condition> {
    let mut conditions = request.status.as_ref()?.conditions.iter();
    conditions.find(|condition| condition.type_ == type_)
}

pub fn holds(request: &ProvisioningRequest, type_: &str) -> bool {
    condition(request, type_).is_some_and(|condition| condition.status == "True")
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    let taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    taints.into_iter().any(|taint| taint.key == key)
}

pub fn shows_gpus(node: &Node) -> bool {
    let allocatable = node.status.as_ref().and_then(|s| s.allocatable.as_ref());
    allocatable.is_some_and(|amounts| amounts.contains_key(GPU))
}

/// One etcd numbers all writes, so these order the states of objects of any kind.
pub fn moment(object: &impl ResourceExt) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}
