//! What the API server adds to a Pod, and does not add to a template of one.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::constraints::Toleration;
use super::meta::{Meta, or_default};
use super::pod_spec::{Container, PodSpec};
use super::requests::{Reader, is_pod_level};
use super::resource_list::ResourceList;
use crate::model::{CPU, MEMORY, Name, ObjectKey};

pub(super) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(super) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireLimitRange {
    pub metadata: Meta,
    spec: LimitRangeSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct LimitRangeSpec {
    #[serde(deserialize_with = "or_default")]
    limits: Vec<Limit>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    #[serde(rename = "type")]
    kind: Name,
    /// The server has already filled this from `default`, `max` and `min`.
    default_request: ResourceList,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireRuntimeClass {
    pub metadata: Meta,
    overhead: Overhead,
    scheduling: Scheduling,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    pod_fixed: ResourceList,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    node_selector: BTreeMap<Name, Name>,
    tolerations: Vec<Toleration>,
}

/// The objects that the server's default admission plugins read.
#[derive(Default)]
pub struct Admission {
    pub limit_ranges: BTreeMap<ObjectKey, WireLimitRange>,
    pub runtime_classes: BTreeMap<ObjectKey, WireRuntimeClass>,
}

impl Admission {
    /// Takes the server's steps in the server's order. An error says why it would refuse the pod.
    pub(super) fn admit(&self, namespace: &Name, spec: &mut PodSpec) -> Result<(), Name> {
        for container in containers(spec) {
            let resources = &mut container.resources;
            fill(&mut resources.requests, &resources.limits);
        }
        fill_pod_level_requests(spec);
        self.apply_limit_ranges(namespace, spec);
        for taint in [NOT_READY, UNREACHABLE] {
            if !spec
                .tolerations
                .iter()
                .any(|t| t.concerns(taint, "NoExecute"))
            {
                spec.tolerations.push(Toleration::of(taint, "NoExecute"));
            }
        }
        self.apply_runtime_class(spec)
    }

    /// Where two ranges disagree, the server follows no fixed order.
    fn apply_limit_ranges(&self, namespace: &Name, spec: &mut PodSpec) {
        let ranges = (self
            .limit_ranges
            .range(ObjectKey::new(namespace.clone(), "")..))
        .take_while(|(key, _)| key.namespace == *namespace);
        let limits = ranges.flat_map(|(_, range)| range.spec.limits.iter());
        for limit in limits.filter(|limit| limit.kind == "Container") {
            for container in containers(spec) {
                fill(&mut container.resources.requests, &limit.default_request);
            }
        }
    }

    fn apply_runtime_class(&self, spec: &mut PodSpec) -> Result<(), Name> {
        let Some(name) = spec.runtime_class_name.as_ref().filter(|n| !n.is_empty()) else {
            return Ok(());
        };
        let class = (self.runtime_classes.get(&ObjectKey::new("", name.clone())))
            .ok_or_else(|| format!("RuntimeClass {name} does not exist"))?;
        spec.overhead = class.overhead.pod_fixed.clone();
        for (key, value) in &class.scheduling.node_selector {
            if spec
                .node_selector
                .entry(key.clone())
                .or_insert(value.clone())
                != value
            {
                let conflict =
                    format!("RuntimeClass {name} needs another value for the node selector {key}");
                return Err(conflict.into());
            }
        }
        for toleration in &class.scheduling.tolerations {
            if !spec.tolerations.contains(toleration) {
                spec.tolerations.push(toleration.clone());
            }
        }
        Ok(())
    }
}

fn containers(spec: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    spec.containers.iter_mut().chain(&mut spec.init_containers)
}

fn fill(requests: &mut ResourceList, defaults: &ResourceList) {
    for (name, amount) in defaults {
        requests.entry(name.clone()).or_insert(amount.clone());
    }
}

/// A pod with limits of its own requests what its containers do, and otherwise those limits.
fn fill_pod_level_requests(spec: &mut PodSpec) {
    if spec.resources.limits.is_empty() {
        return;
    }
    let of_containers = Reader::default().container_millis(spec);
    let mut defaults = spec.resources.limits.clone();
    defaults.retain(|name, _| is_pod_level(name));
    for name in [CPU, MEMORY] {
        if containers(spec).any(|c| c.resources.requests.contains_key(name)) {
            defaults.insert(name.into(), format!("{}m", of_containers.get(name)).into());
        }
    }
    fill(&mut spec.resources.requests, &defaults);
}
