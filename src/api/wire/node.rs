//! Nodes.

use serde::Deserialize;

use super::constraints::taint_effect;
use super::meta::{Condition, Meta, condition};
use super::requests::{Reader, ResourceList};
use crate::model::{Name, NodeSpec, Taint, TaintEffect};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireNode {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<WireTaint>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct WireTaint {
    key: Name,
    value: Name,
    effect: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Status {
    allocatable: ResourceList,
    conditions: Vec<Condition>,
}

impl WireNode {
    pub fn into_model(self) -> NodeSpec {
        let mut taints: Vec<_> = (self.spec.taints.into_iter())
            .map(|WireTaint { key, value, effect }| {
                // An effect from a later Kubernetes is not assumed to be harmless.
                Taint {
                    key,
                    value,
                    effect: taint_effect(&effect).unwrap_or(TaintEffect::NoSchedule),
                }
            })
            .collect();

        // The node controller adds these too, but only some time after the condition changes.
        let unready =
            match condition(&self.status.conditions, "Ready").map(|ready| ready.status.as_str()) {
                Some("False") => Some(Taint::no_schedule("node.kubernetes.io/not-ready")),
                Some("Unknown") => Some(Taint::no_schedule("node.kubernetes.io/unreachable")),
                _ => None,
            };
        taints.extend(unready.filter(|taint| !taints.contains(taint)));

        NodeSpec {
            name: self.metadata.name,
            labels: self.metadata.labels.into_iter().collect(),
            taints,
            cordoned: self.spec.unschedulable,
            allocatable: Reader::default().amounts(&self.status.allocatable),
            ..NodeSpec::default()
        }
    }
}
