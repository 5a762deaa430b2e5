//! ResourceSlices.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::{DeviceTaint, Millis};
use crate::api::wire::meta::{Meta, or_default};
use crate::api::wire::selectors::NodeSelector;
use crate::model::{
    Amount, Attribute, Capacity, CapacityPolicy, Counter, Device, DeviceFacts, Name, NodeResource,
    Reach, Slice,
};

/// One, in thousandths.
const ONCE: Amount = 1000;

/// How a server spells what devices take of their node's own resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    V1_36,
    #[default]
    V1_37,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireSlice {
    pub metadata: Meta,
    spec: Spec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: Name,
    pool: Pool,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    #[serde(deserialize_with = "or_default")]
    devices: Vec<WireDevice>,
    shared_counters: Vec<CounterSet>,
    skip_node_operations: Vec<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Name,
    generation: i64,
    resource_slice_count: i64,
}

/// A set that a pool offers, or what a device consumes of one.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: Name,
    counters: BTreeMap<Name, Quantified>,
    compatibility_groups: Vec<Name>,
}

/// A counter, or a capacity.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Quantified {
    value: Millis,
    request_policy: Option<Box<Policy>>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    default: Option<Millis>,
    valid_values: Vec<Millis>,
    valid_range: Range,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Range {
    min: Option<Millis>,
    max: Option<Millis>,
    step: Option<Millis>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct WireDevice {
    name: Name,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    attributes: BTreeMap<Name, WireAttribute>,
    capacity: BTreeMap<Name, Quantified>,
    allow_multiple_allocations: bool,
    consumes_counters: Vec<CounterSet>,
    taints: Vec<DeviceTaint>,
    binds_to_node: bool,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
    node_allocatable_resource_mappings: BTreeMap<Name, Mapping>,
    node_allocatable_resources: BTreeMap<Name, MappingAndOverhead>,
}

/// An attribute whose value is a list sets none of these.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct WireAttribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<Name>,
    version: Option<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Mapping {
    capacity_key: Option<Name>,
    /// 1.36 has only this one.
    allocation_multiplier: Option<Millis>,
    capacity_multiplier: Option<Millis>,
    device_multiplier: Option<Millis>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct MappingAndOverhead {
    mapping: Option<Mapping>,
    overhead: Overhead,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    per_pod: Millis,
    per_container: Millis,
}

impl WireSlice {
    /// `None` if none of its devices takes anything of a node.
    pub fn spelling(&self) -> Option<Spelling> {
        self.spec.devices.iter().find_map(|device| {
            if !device.node_allocatable_resources.is_empty() {
                Some(Spelling::V1_37)
            } else {
                (!device.node_allocatable_resource_mappings.is_empty()).then_some(Spelling::V1_36)
            }
        })
    }

    pub fn into_model(self) -> Slice {
        let Self { metadata, spec } = self;
        let shared_reach = reach(spec.node_name.clone(), spec.node_selector, spec.all_nodes);
        let convert = |device: WireDevice| Device {
            skipped_operations: spec.skip_node_operations.clone(),
            ..device.into_model(&spec.driver, shared_reach.clone())
        };
        Slice {
            devices: spec
                .devices
                .into_iter()
                .map(convert)
                .map(Arc::new)
                .collect(),
            name: metadata.name,
            driver: spec.driver,
            pool: spec.pool.name,
            generation: spec.pool.generation,
            pool_size: spec.pool.resource_slice_count,
            node: spec.node_name.filter(|name| !name.is_empty()),
            counters: counters(spec.shared_counters),
        }
    }
}

fn reach(node: Option<Name>, selector: Option<NodeSelector>, all: bool) -> Option<Reach> {
    let selected = || Some(Reach::Selector(selector?.terms().unwrap_or_default()));
    (node.filter(|name| !name.is_empty()).map(Reach::Node))
        .or_else(selected)
        .or(all.then_some(Reach::All))
}

fn counters(sets: Vec<CounterSet>) -> Vec<Counter> {
    let of_set = |set: CounterSet| {
        set.counters
            .into_iter()
            .map(move |(name, counter)| Counter {
                set: set.name.clone(),
                name,
                amount: counter.value.0,
            })
    };
    sets.into_iter().flat_map(of_set).collect()
}

impl WireDevice {
    fn into_model(self, driver: &Name, shared_reach: Option<Reach>) -> Device {
        let capacities: Vec<_> = (self.capacity.into_iter())
            .map(|(name, capacity)| Capacity {
                name,
                amount: capacity.value.0,
                policy: capacity.request_policy.map(|policy| policy.into_model()),
            })
            .collect();
        let attributes = (self.attributes.into_iter())
            .filter_map(|(name, value)| Some((name, value.into_model()?)))
            .collect();
        let mapped_only = (self.node_allocatable_resource_mappings.into_iter())
            .map(|(resource, mapping)| node_resource(resource, Some(mapping), Overhead::default()));
        let shareable = self.allow_multiple_allocations;
        // The allocator cannot keep incompatible partitions apart, so it is offered none.
        let is_offered =
            (self.consumes_counters.iter()).all(|set| set.compatibility_groups.is_empty());
        Device {
            name: self.name,
            // A way of selecting nodes from a later Kubernetes selects none.
            reach: shared_reach
                .or_else(|| reach(self.node_name, self.node_selector, self.all_nodes))
                .filter(|_| is_offered)
                .unwrap_or(Reach::Selector(Vec::new())),
            facts: DeviceFacts::new(driver.clone(), attributes, &capacities, shareable),
            capacities,
            counters: counters(self.consumes_counters),
            taints: self
                .taints
                .into_iter()
                .filter_map(DeviceTaint::taint)
                .collect(),
            skipped_operations: Vec::new(),
            binds_to_node: self.binds_to_node,
            binding_conditions: self.binding_conditions,
            failure_conditions: self.binding_failure_conditions,
            node_resources: (self.node_allocatable_resources.into_iter())
                .map(|(resource, use_of)| node_resource(resource, use_of.mapping, use_of.overhead))
                .chain(mapped_only)
                .collect(),
        }
    }
}

fn node_resource(resource: Name, mapping: Option<Mapping>, overhead: Overhead) -> NodeResource {
    let multiplier = |mapping: &Mapping| {
        let given = (mapping.allocation_multiplier)
            .or(mapping.capacity_multiplier)
            .or(mapping.device_multiplier);
        given.map_or(ONCE, |millis| millis.0)
    };
    NodeResource {
        resource,
        multiplier: mapping.as_ref().map_or(0, multiplier),
        capacity: mapping.and_then(|mapping| mapping.capacity_key),
        per_pod: overhead.per_pod.0,
        per_container: overhead.per_container.0,
    }
}

impl WireAttribute {
    fn into_model(self) -> Option<Attribute> {
        (self.bool.map(Attribute::Bool))
            .or(self.int.map(Attribute::Int))
            .or(self.string.map(Attribute::Text))
            .or(self.version.map(Attribute::Version))
    }
}

impl Policy {
    fn into_model(self) -> CapacityPolicy {
        let amount = |millis: Millis| millis.0;
        let mut valid_values: Vec<_> = self.valid_values.into_iter().map(amount).collect();
        valid_values.sort_unstable();
        CapacityPolicy {
            default: self.default.map(amount),
            valid_values,
            min: self.valid_range.min.map(amount),
            max: self.valid_range.max.map(amount),
            step: self.valid_range.step.map(amount),
        }
    }
}
