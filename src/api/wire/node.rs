//! Nodes.

use serde::Deserialize;

use super::admission::{NOT_READY, UNREACHABLE};
use super::constraints::taint_effect;
use super::images::{NodeImage, images};
use super::meta::Meta;
use super::requests::Reader;
use super::resource_list::ResourceList;
use crate::api::names::{BOOKED_TAINT, NODE_GROUP_LABEL, REMOVING_TAINT};
use crate::model::{Name, NodeFeatures, NodeMarks, NodeSpec, Taint, TaintEffect, Time};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireNode {
    pub metadata: Meta<NodeAnnotations>,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct NodeAnnotations {
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    scale_down_disabled: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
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
    images: Vec<NodeImage>,
    #[serde(rename = "declaredFeatures")]
    declared_features: Vec<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: Name,
    status: Name,
    last_transition_time: Option<jiff::Timestamp>,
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

        let is =
            |taint: &Taint, key: &str| taint.key == key && taint.effect == TaintEffect::NoSchedule;
        let marks = NodeMarks {
            group: self.metadata.labels.get(NODE_GROUP_LABEL).cloned(),
            booked: taints.iter().any(|taint| is(taint, BOOKED_TAINT)),
            removing: taints.iter().any(|taint| is(taint, REMOVING_TAINT)),
        };
        taints.retain(|taint| !is(taint, BOOKED_TAINT));

        let condition = self.status.conditions.iter().find(|it| it.kind == "Ready");
        let ready = condition.map(|it| it.status.as_str());
        // The node controller adds these too, but only some time after the condition changes.
        let unready = match ready {
            Some("False") => Some(Taint::no_schedule(NOT_READY)),
            Some("Unknown") => Some(Taint::no_schedule(UNREACHABLE)),
            _ => None,
        };
        taints.extend(unready.filter(|taint| !taints.contains(taint)));

        NodeSpec {
            ready: ready == Some("True"),
            ready_changed: condition
                .and_then(|it| Some(Time(it.last_transition_time?.as_millisecond()))),
            created: self.metadata.created(),
            provider_id: self.spec.provider_id.filter(|id| !id.is_empty()),
            exempt: self.metadata.annotations.scale_down_disabled == "true",
            marks,
            name: self.metadata.name,
            labels: self.metadata.labels.into_iter().collect(),
            taints,
            cordoned: self.spec.unschedulable,
            allocatable: Reader::default().amounts(&self.status.allocatable),
            missing_features: NodeFeatures::missing_from(&self.status.declared_features),
            images: images(&self.status.images),
            ..NodeSpec::default()
        }
    }
}
