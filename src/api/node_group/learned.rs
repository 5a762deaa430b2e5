//! What a group's real nodes have shown of its next one, as the status stores it.
//!
//! The same status carries the orders, so these types have no rule that a real node could break.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::amount::Measured;
use super::learned_devices::DriverDevices;
use super::scalars::{converted, signed, unsigned, wire_time};
use crate::api::wire::taint_effect;
use crate::model::{self, Name, NodeFeatures, Resources};

/// etcd takes objects of 1.5 MiB, and the rest of the NodeGroup needs room too.
const MOST_BYTES: usize = 512 << 10;

/// A new node, as the group's real nodes have shown it.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct LearnedTemplate {
    /// A digest of what the spec said of a new node. If that changes, Muster learns anew.
    pub spec_digest: String,
    /// The same for what the provider said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_digest: Option<String>,
    /// Nodes created before this are of another kind of machine, and do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// How many nodes it rests on. With none, the spec and the provider describe a new node.
    pub nodes: i32,
    /// What pods can request of the node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: BTreeMap<String, Measured>,
    /// The labels that every node has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Keys of labels whose values differ among the nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub varying_labels: Vec<String>,
    /// The taints that stay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<LearnedTaint>,
    /// Keys of taints that the provider puts on a node only while it starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<String>,
    /// What DaemonSet and mirror pods take beyond what the DaemonSets' templates ask for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_overhead: BTreeMap<String, Measured>,
    /// How many volumes each CSI driver can attach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attach_limits: Vec<AttachLimit>,
    /// The features that bear on scheduling and that its `status.declaredFeatures` lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_features: Vec<String>,
    /// The node's DRA devices, by driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<DriverDevices>,
}

/// A taint of a node.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct LearnedTaint {
    /// The taint's key.
    pub key: String,
    /// The taint's value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    pub effect: String,
}

/// A node's limit for one CSI driver.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct AttachLimit {
    /// The CSI driver.
    pub driver: String,
    /// How many of its volumes can be attached.
    pub count: i64,
}

impl LearnedTemplate {
    /// `None` if it is too large to store. A restart then learns it again from the nodes.
    pub(super) fn of(learned: &model::LearnedTemplate) -> Option<Self> {
        let template = &learned.template;
        let labels = template.labels.iter();
        let taint = |taint: &model::Taint| LearnedTaint {
            key: taint.key.to_string(),
            value: taint.value.to_string(),
            effect: format!("{:?}", taint.effect),
        };
        let limit = |(driver, count): &(Name, u32)| AttachLimit {
            driver: driver.to_string(),
            count: (*count).into(),
        };
        let stored = Self {
            spec_digest: learned.spec_digest.to_string(),
            provider_digest: learned.provider_digest.clone().map(Into::into),
            since: (learned.since.0 > 0).then(|| wire_time(learned.since)),
            nodes: signed(learned.nodes),
            allocatable: measured(&template.allocatable),
            labels: (labels.map(|(k, v)| (k.to_string(), v.to_string()))).collect(),
            varying_labels: converted(&learned.varying_labels),
            taints: template.taints.iter().map(taint).collect(),
            startup_taints: converted(&template.startup_taints),
            extra_overhead: measured(&learned.extra_overhead),
            attach_limits: learned.attach_limits.iter().map(limit).collect(),
            missing_features: learned.missing_features.names().map(Into::into).collect(),
            drivers: template.slices.iter().map(DriverDevices::of).collect(),
        };
        (serde_json::to_vec(&stored).ok()?.len() <= MOST_BYTES).then_some(stored)
    }

    /// `None` if someone else has written into it what Muster cannot read.
    pub(super) fn to_model(&self) -> Option<model::LearnedTemplate> {
        let taints = self.taints.iter().map(|taint| {
            Some(model::Taint {
                key: Name::new(&taint.key),
                value: Name::new(&taint.value),
                effect: taint_effect(&taint.effect)?,
            })
        });
        let limits = (self.attach_limits.iter())
            .map(|limit| Some((Name::new(&limit.driver), limit.count.try_into().ok()?)));
        let (labels, slices) = (self.labels.iter(), self.drivers.iter());
        let since = self.since.as_ref();
        Some(model::LearnedTemplate {
            spec_digest: Name::new(&self.spec_digest),
            provider_digest: self.provider_digest.as_ref().map(Name::new),
            since: model::Time(since.map_or(0, |since| since.0.as_millisecond())),
            nodes: unsigned(self.nodes),
            template: model::NodeTemplate {
                allocatable: resources(&self.allocatable)?,
                labels: labels.map(|(k, v)| (k.into(), v.into())).collect(),
                taints: taints.collect::<Option<_>>()?,
                slices: slices.map(DriverDevices::to_model).collect::<Option<_>>()?,
                startup_taints: converted(&self.startup_taints),
            },
            varying_labels: converted(&self.varying_labels),
            extra_overhead: resources(&self.extra_overhead)?,
            attach_limits: limits.collect::<Option<_>>()?,
            missing_features: NodeFeatures::those_set(NodeFeatures::all().map(
                |(feature, name)| (self.missing_features.iter().any(|it| it == name), feature),
            )),
        })
    }
}

fn measured(resources: &Resources) -> BTreeMap<String, Measured> {
    let amounts = resources.iter();
    (amounts.map(|(name, amount)| (name.into(), Measured::of_resource(name, amount)))).collect()
}

fn resources(amounts: &BTreeMap<String, Measured>) -> Option<Resources> {
    let amounts = amounts.iter();
    (amounts.map(|(name, amount)| Some((name.as_str(), amount.in_units_of(name)?)))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::wire::WireSlice;

    /// The slice of a driver that publishes these devices.
    fn slice(devices: Value) -> model::Slice {
        let shared = json!([{"name": "gpu-0", "counters": {"memory": {"value": "80Gi"}}}]);
        let spec = json!({
            "driver": "a.com", "allNodes": true, "devices": devices, "sharedCounters": shared,
            "skipNodeOperations": ["NodePrepareResources"],
        });
        let slice: WireSlice = from_value(json!({"spec": spec})).unwrap();
        slice.into_model()
    }

    fn learned(slice: model::Slice) -> model::LearnedTemplate {
        let amounts = [
            ("cpu", 7910),
            ("memory", 30 << 30),
            ("x/y", i64::MAX.into()),
        ];
        model::LearnedTemplate {
            spec_digest: "abc".into(),
            provider_digest: Some("def".into()),
            since: model::Time(1_800_000_000_000),
            nodes: 3,
            template: model::NodeTemplate {
                allocatable: amounts.into_iter().collect(),
                labels: [("rack".into(), "".into())].into_iter().collect(),
                taints: vec![model::Taint::no_schedule("gpu")],
                slices: vec![slice],
                startup_taints: vec!["starting".into()],
            },
            varying_labels: vec!["zone".into()],
            extra_overhead: [("cpu", -250), ("memory", -1000)].into_iter().collect(),
            attach_limits: vec![("z.csi".into(), u32::MAX), ("a.csi".into(), 0)],
            missing_features: NodeFeatures::BIND_MOUNT_OPTIONS,
        }
    }

    #[test]
    fn survives_the_wire_and_reads_as_kubernetes_writes() {
        let range = json!({"min": "500m", "max": "4k", "step": "1"});
        let mut devices = vec![json!({
            "name": "partition",
            "attributes": {
                "on": {"bool": true}, "b.com/index": {"int": i64::MIN},
                "model": {"string": "h100"}, "cuda": {"version": "12.4.0"},
            },
            "allowMultipleAllocations": true,
            "capacity": {
                "bandwidth": {"value": "4k", "requestPolicy": {"default": "1", "validRange": range}},
                "memory": {"value": "10Gi", "requestPolicy": {"validValues": ["1Gi", "2Gi"]}},
                "plain": {"value": "0"},
            },
            "consumesCounters": [{"counterSet": "gpu-0", "counters": {"memory": {"value": "10Gi"}}}],
            "bindsToNode": true,
            "bindingConditions": ["Attached"],
            "bindingFailureConditions": ["Failed"],
            "nodeAllocatableResources": {
                "cpu": {"mapping": {"capacityKey": "plain"}, "overhead": {"perPod": "100m"}},
            },
        })];
        devices.extend((0..300).map(|index| json!({"name": format!("core-{index}")})));
        let full = learned(slice(devices.into()));
        let written = json!(LearnedTemplate::of(&full));
        assert_eq!(
            written["allocatable"],
            json!({"cpu": "7910m", "memory": "30Gi", "x/y": i64::MAX.to_string()})
        );
        assert_eq!(
            written["drivers"][0]["devices"].as_array().unwrap().len(),
            2
        );

        for learned in [full, model::LearnedTemplate::default()] {
            let read: LearnedTemplate = from_value(json!(LearnedTemplate::of(&learned))).unwrap();
            assert_eq!(read.to_model(), Some(learned));
        }
    }

    #[test]
    fn one_that_would_crowd_out_the_orders_is_not_stored() {
        let device =
            |index| json!({"name": "d", "attributes": {"id": {"string": format!("{index:064}")}}});
        let huge = learned(slice((0..10_000).map(device).collect()));
        assert_eq!(LearnedTemplate::of(&huge), None);
    }

    #[test]
    fn one_that_was_tampered_with_counts_as_none() {
        for status in [
            json!({"allocatable": {"cpu": "many"}}),
            json!({"taints": [{"key": "a", "effect": "Soon"}]}),
            json!({"drivers": [{"devices": [{"names": ["a"], "attributes": {"x": {}}}]}]}),
        ] {
            let read: LearnedTemplate = from_value(status).unwrap();
            assert_eq!(read.to_model(), None);
        }
    }
}
