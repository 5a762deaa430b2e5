//! Builders. A test names only what matters to it.

use std::fmt::Display;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use muster::unstable::api::names::POD_GROUP_LABEL;
use muster::unstable::sandbox::FakeNode;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Node, Pod, PodGroup, Workload, json};

pub const GPU: &str = "nvidia.com/gpu";

/// Something that [`super::Cluster::create`] can create.
pub trait Build {
    type Object;

    fn into_object(self) -> Self::Object;
}

impl Build for FakeNode {
    type Object = Node;

    fn into_object(self) -> Node {
        self.build()
    }
}

/// An object of kind `K` as JSON, which [`Self::with`] can extend by any field.
#[derive(Clone)]
#[must_use]
pub struct Draft<K>(Value, std::marker::PhantomData<K>);

impl<K: DeserializeOwned> Build for Draft<K> {
    type Object = K;

    fn into_object(self) -> K {
        serde_json::from_value(self.0).unwrap()
    }
}

impl<K> Draft<K> {
    pub fn new(name: &str) -> Self {
        Self(json!({"metadata": {"name": name}}), Default::default())
    }

    /// Merges objects field by field, and replaces everything else.
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, fields);
        self
    }

    pub fn spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// For a pod or a PodGroup.
    pub fn priority_class(self, name: &str) -> Self {
        self.spec(json!({"priorityClassName": name}))
    }
}

fn merge(target: &mut Value, fields: Value) {
    match (target, fields) {
        (Value::Object(target), Value::Object(fields)) => {
            for (key, value) in fields {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, value) => *target = value,
    }
}

/// A node with 4 CPUs and 32Gi.
pub fn node(name: &str) -> FakeNode {
    FakeNode::new(name)
}

/// `count` nodes, from `gpu-0`, with 8 GPUs each.
pub fn gpu_nodes(count: usize) -> impl Iterator<Item = FakeNode> {
    (0..count).map(|i| node(&format!("gpu-{i}")).cpu(96).memory("1Ti").gpus(8))
}

/// A pod for Muster that requests nothing.
pub fn pod(name: &str) -> Draft<Pod> {
    Draft::new(name).spec(json!({
        "schedulerName": "muster",
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "pause"}],
    }))
}

/// The member `<group>-<index>`, which takes all 8 GPUs of a node.
pub fn member(group: &str, index: usize) -> Draft<Pod> {
    pod(&format!("{group}-{index}")).group(group).gpus(8)
}

/// The first `count` [`member`]s of a group.
pub fn members(group: &str, count: usize) -> impl Iterator<Item = Draft<Pod>> {
    (0..count).map(move |index| member(group, index))
}

impl Draft<Pod> {
    pub fn group(self, name: &str) -> Self {
        self.label(POD_GROUP_LABEL, name)
    }

    /// Merges fields into the first container.
    pub fn container(mut self, fields: Value) -> Self {
        merge(&mut self.0["spec"]["containers"][0], fields);
        self
    }

    /// Sets a request, and the equal limit that an extended resource needs.
    pub fn request(self, resource: &str, quantity: impl Display) -> Self {
        let amounts = json!({resource: quantity.to_string()});
        self.container(json!({"resources": {"requests": amounts, "limits": amounts}}))
    }

    pub fn cpu(self, quantity: impl Display) -> Self {
        self.request("cpu", quantity)
    }

    pub fn gpus(self, count: u32) -> Self {
        self.request(GPU, count)
    }

    /// Already placed on a node, by another scheduler.
    pub fn on_node(self, name: &str) -> Self {
        self.spec(json!({"nodeName": name, "schedulerName": "default-scheduler"}))
    }

    /// Requires a node that matches one of the `nodeSelectorTerms`.
    pub fn node_terms(self, terms: Value) -> Self {
        self.spec(json!({"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
        }}}))
    }

    pub fn gated(self) -> Self {
        self.spec(json!({"schedulingGates": [{"name": "example.com/gate"}]}))
    }
}

pub fn gang(name: &str, min_count: usize) -> Draft<PodGroup> {
    Draft::new(name).spec(gang_spec(min_count))
}

pub fn basic_group(name: &str) -> Draft<PodGroup> {
    Draft::new(name).spec(json!({"schedulingPolicy": {"basic": {}}}))
}

pub fn gang_spec(min_count: usize) -> Value {
    json!({"schedulingPolicy": {"gang": {"minCount": min_count}}})
}

/// A Workload with a gang template for each name and minimum.
pub fn workload(name: &str, gangs: &[(&str, usize)]) -> Draft<Workload> {
    Draft::new(name).spec(workload_spec(gangs))
}

pub fn workload_spec(gangs: &[(&str, usize)]) -> Value {
    let templates = gangs.iter().map(|&(name, min_count)| {
        let mut template = gang_spec(min_count);
        template["name"] = name.into();
        template
    });
    json!({"podGroupTemplates": Vec::from_iter(templates)})
}

pub fn priority_class(name: &str, value: i32) -> Draft<PriorityClass> {
    Draft::new(name).with(json!({"value": value}))
}

/// A class whose pods go first, and evict nobody.
pub fn patient_class(name: &str, value: i32) -> Draft<PriorityClass> {
    priority_class(name, value).with(json!({"preemptionPolicy": "Never"}))
}

/// A Job whose pods are 8-GPU members of the group of the same name.
pub fn job(name: &str, parallelism: usize, completions: usize) -> Draft<Job> {
    let mut template = member(name, 0).0;
    template["metadata"]["name"].take();
    Draft::new(name).spec(json!({
        "parallelism": parallelism,
        "completions": completions,
        "template": template,
    }))
}
