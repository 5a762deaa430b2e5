//! Node objects with no machine behind them.

use std::collections::BTreeMap;
use std::fmt::Display;

use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeSpec, NodeStatus, Taint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use super::Error;

/// A Ready node. Unless told otherwise it has 4 CPUs, 32Gi of memory and room for 110 pods.
#[derive(Clone, Debug)]
#[must_use]
pub struct FakeNode {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    allocatable: BTreeMap<String, Quantity>,
}

impl FakeNode {
    /// A node with the hostname and OS labels that a kubelet would give it.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            name: name.clone(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
            allocatable: BTreeMap::new(),
        }
        .label("kubernetes.io/hostname", name)
        .label("kubernetes.io/os", "linux")
        .cpu(4)
        .memory("32Gi")
        .pods(110)
    }

    /// Sets the allocatable CPU, such as `4` or `"500m"`.
    pub fn cpu(self, quantity: impl Display) -> Self {
        self.resource("cpu", quantity)
    }

    /// Sets the allocatable memory, such as `"32Gi"`.
    pub fn memory(self, quantity: impl Display) -> Self {
        self.resource("memory", quantity)
    }

    /// Sets how many pods the node takes.
    pub fn pods(self, count: u32) -> Self {
        self.resource("pods", count)
    }

    /// Sets the allocatable `nvidia.com/gpu`.
    pub fn gpus(self, count: u32) -> Self {
        self.resource("nvidia.com/gpu", count)
    }

    /// Sets any allocatable resource.
    pub fn resource(mut self, name: &str, quantity: impl Display) -> Self {
        self.allocatable
            .insert(name.to_owned(), Quantity(quantity.to_string()));
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a taint, with an effect such as `"NoSchedule"`.
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(Taint {
            key: key.to_owned(),
            value: Some(value.to_owned()),
            effect: effect.to_owned(),
            time_added: None,
        });
        self
    }

    /// The Node object.
    pub fn build(self) -> Node {
        Node {
            metadata: ObjectMeta {
                name: Some(self.name),
                labels: Some(self.labels),
                ..ObjectMeta::default()
            },
            spec: Some(NodeSpec {
                taints: Some(self.taints),
                ..NodeSpec::default()
            }),
            status: Some(NodeStatus {
                capacity: Some(self.allocatable.clone()),
                allocatable: Some(self.allocatable),
                conditions: Some(vec![NodeCondition {
                    type_: "Ready".to_owned(),
                    status: "True".to_owned(),
                    reason: Some("KubeletReady".to_owned()),
                    ..NodeCondition::default()
                }]),
                ..NodeStatus::default()
            }),
        }
    }

    /// Creates the node, status and all, in one write.
    pub async fn create(self, client: &Client) -> Result<Node, Error> {
        let action = format!("creating node {}", self.name);
        Api::all(client.clone())
            .create(&PostParams::default(), &self.build())
            .await
            .map_err(Error::api(action))
    }
}
