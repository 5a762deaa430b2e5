//! What a new node will look like, by Cluster Autoscaler's conventions for scaling from zero.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::objects::{Owner, annotation};
use crate::api::node_group::{DeviceAttribute, Devices, Quantity, Taint, Template};
use crate::model::{CPU, MEMORY, NodeTemplate, PODS, ProviderError, quantity};
use crate::providers::errors::refused;

pub const PREFIX: &str = "capacity.cluster-autoscaler.kubernetes.io/";

/// The status of an infrastructure template.
#[derive(Deserialize, Clone, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    capacity: BTreeMap<String, Quantity>,
    node_info: NodeInfo,
}

#[derive(Deserialize, Clone, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    architecture: String,
    operating_system: String,
}

/// The annotations override the infrastructure. `None` if neither tells anything.
pub fn of(
    owner: &Owner,
    infrastructure: Infrastructure,
) -> Result<Option<NodeTemplate>, ProviderError> {
    let get = |suffix: &str| annotation(&owner.metadata, &format!("{PREFIX}{suffix}"));
    let entries = |suffix| {
        let entries = get(suffix).unwrap_or_default().split(',');
        entries.map(str::trim).filter(|entry| !entry.is_empty())
    };
    let malformed = |suffix, entry: &str, form| {
        refused(format_args!(
            "the annotation {PREFIX}{suffix} holds {entry:?}, not {form}"
        ))
    };

    let machine_taints = owner.spec.template.spec.taints.iter();
    let (startup, lasting): (Vec<_>, Vec<_>) = machine_taints.partition(|it| it.is_startup());
    let mut template = Template {
        allocatable: infrastructure.capacity,
        labels: owner.machine_labels(),
        taints: lasting.iter().map(|it| it.taint.clone()).collect(),
        devices: Vec::new(),
    };
    template.labels.retain(|key, _| reaches_the_node(key));
    for (key, value) in [
        ("kubernetes.io/arch", infrastructure.node_info.architecture),
        (
            "kubernetes.io/os",
            infrastructure.node_info.operating_system,
        ),
    ] {
        if !value.is_empty() {
            template.labels.insert(key.into(), value);
        }
    }
    // GPUs behind a DRA driver are no resource of the node's.
    let driver = get("dra-driver").filter(|_| get("gpu-type").is_none());
    if let (Some(driver), Some(count)) = (driver, get("gpu-count")) {
        let parsed = count.trim().parse::<u16>();
        let count = parsed.map_err(|_| malformed("gpu-count", count, "a number of devices"))?;
        template.devices.push(Devices {
            driver: driver.into(),
            count: count.into(),
            // The classes of GPU drivers commonly select by this.
            attributes: [(
                "type".into(),
                DeviceAttribute {
                    string: Some("gpu".into()),
                    ..DeviceAttribute::default()
                },
            )]
            .into(),
            ..Devices::default()
        });
    }
    for (suffix, resource) in [
        ("cpu", CPU),
        ("memory", MEMORY),
        ("ephemeral-disk", "ephemeral-storage"),
        ("maxPods", PODS),
        ("gpu-count", get("gpu-type").unwrap_or("nvidia.com/gpu")),
    ] {
        // To Cluster Autoscaler, 0 says nothing.
        let text = get(suffix).filter(|text| !matches!(quantity::parse_millis(text), Ok(0)));
        if let Some(text) = text.filter(|_| suffix != "gpu-count" || driver.is_none()) {
            template
                .allocatable
                .insert(resource.into(), Quantity::Text(text.into()));
        }
    }
    for entry in entries("labels") {
        let (key, value) =
            (entry.split_once('=')).ok_or_else(|| malformed("labels", entry, "key=value"))?;
        template.labels.insert(key.into(), value.into());
    }
    for entry in entries("taints") {
        let (pair, effect) = (entry.rsplit_once(':'))
            .ok_or_else(|| malformed("taints", entry, "key=value:Effect"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        template
            .taints
            .retain(|taint| taint.key != key || taint.effect != effect);
        template.taints.push(Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
        });
    }

    if template == Template::default() && startup.is_empty() {
        return Ok(None);
    }
    (template.allocatable.entry(PODS.into())).or_insert(Quantity::Integer(110.into()));
    let unusable = |error| refused(format_args!("reading the group's capacity: {error}"));
    // Startup taints go by key, and a node never loses a key that also has a lasting taint.
    let keys = BTreeSet::from_iter(startup.iter().map(|it| &it.taint.key));
    let goes = |key: &&String| template.taints.iter().all(|taint| taint.key != **key);
    Ok(Some(NodeTemplate {
        startup_taints: keys.into_iter().filter(goes).map(Into::into).collect(),
        ..template.to_model().map_err(unusable)?
    }))
}

/// Cluster API copies a Machine's label to its node only under these domains.
fn reaches_the_node(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    let is_under = |parent| {
        (domain.strip_suffix(parent)).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    domain == "node-role.kubernetes.io"
        || is_under("node-restriction.kubernetes.io")
        || is_under("node.cluster.x-k8s.io")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn owner(annotations: &[(&str, &str)], machine: Value) -> Owner {
        let annotations: Value = (annotations.iter())
            .map(|(suffix, value)| (format!("{PREFIX}{suffix}"), *value))
            .collect();
        from_value(json!({"metadata": {"annotations": annotations}, "spec": {"template": machine}}))
            .unwrap()
    }

    #[test]
    fn annotations_override_the_infrastructure_and_the_machine_template() {
        let annotations = [
            ("cpu", "8"),
            ("memory", "0"),
            ("maxPods", "0"),
            ("gpu-type", "amd.com/gpu"),
            ("gpu-count", "2"),
            ("labels", "rack=a, empty="),
            ("taints", "gpu=new:NoSchedule,spot:NoExecute"),
        ];
        let machine = json!({
            "metadata": {"labels": {"a.node.cluster.x-k8s.io/b": "c", "stays-on-the-machine": "d"}},
            "spec": {"taints": [{"key": "gpu", "value": "old", "effect": "NoSchedule"}]},
        });
        let infrastructure = from_value(json!({
            "capacity": {"cpu": 4, "memory": "1Gi"},
            "nodeInfo": {"architecture": "arm64", "operatingSystem": "linux"},
        }))
        .unwrap();
        let expected: Template = from_value(json!({
            "allocatable": {"cpu": 8, "memory": "1Gi", "pods": 110, "amd.com/gpu": 2},
            "labels": {
                "a.node.cluster.x-k8s.io/b": "c", "rack": "a", "empty": "",
                "kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux",
            },
            "taints": [
                {"key": "gpu", "value": "new", "effect": "NoSchedule"},
                {"key": "spot", "effect": "NoExecute"},
            ],
        }))
        .unwrap();
        assert_eq!(
            of(&owner(&annotations, machine), infrastructure),
            Ok(expected.to_model().ok())
        );
    }

    #[test]
    fn a_taint_that_is_set_only_once_is_a_startup_taint() {
        let taint = |key, propagation| json!({"key": key, "effect": "NoSchedule", "propagation": propagation});
        let machine = json!({"spec": {"taints": [
            taint("driver", "OnInitialization"),
            taint("gpu", "Always"),
            taint("spot", "OnInitialization"),
        ]}});
        let owner = owner(&[("taints", "spot:NoSchedule")], machine);
        let template = of(&owner, Infrastructure::default()).unwrap().unwrap();
        assert_eq!(template.startup_taints, ["driver"]);
        let lasting = ["gpu", "spot"].map(crate::model::Taint::no_schedule);
        assert_eq!(template.taints, lasting);
    }

    #[test]
    fn promises_nothing_that_it_was_not_told() {
        let driver = [("dra-driver", "gpu.example.com")];
        for annotations in [&[][..], &driver] {
            assert_eq!(
                of(&owner(annotations, json!({})), Infrastructure::default()),
                Ok(None)
            );
        }
    }

    #[test]
    fn gpus_behind_a_dra_driver_are_devices() {
        let dra = [("gpu-count", "8"), ("dra-driver", "gpu.example.com")];
        let expected: Template = from_value(json!({
            "allocatable": {"pods": 110},
            "devices": [{"driver": "gpu.example.com", "count": 8, "attributes": {"type": {"string": "gpu"}}}],
        })).unwrap();
        let template = of(&owner(&dra, json!({})), Infrastructure::default());
        assert_eq!(template, Ok(expected.to_model().ok()));
    }

    #[test]
    fn names_a_malformed_annotation() {
        for (suffix, text) in [("cpu", "many"), ("labels", "rack"), ("taints", "a=b")] {
            let error = of(
                &owner(&[(suffix, text)], json!({})),
                Infrastructure::default(),
            )
            .unwrap_err();
            let error = error.to_string();
            assert!(error.contains(suffix) && error.contains(text), "{error}");
        }
    }
}
