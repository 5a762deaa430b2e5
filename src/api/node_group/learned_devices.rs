//! The DRA devices of a learned template.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::amount::Measured;
use super::scalars::converted;
use crate::model::{self, Amount, Attribute, DeviceFacts, Name};

/// All that one DRA driver publishes for a node.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct DriverDevices {
    /// The driver.
    pub driver: String,
    /// The counters that its devices share.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_counters: Vec<Counter>,
    /// Its devices. Neighbours that differ only in name share an entry.
    pub devices: Vec<LikeDevices>,
}

/// An amount of a counter.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Counter {
    /// The set that holds the counter.
    pub counter_set: String,
    /// The counter.
    pub name: String,
    /// The amount.
    pub value: Measured,
}

/// Devices that differ only in name.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct LikeDevices {
    /// One name for each device.
    pub names: Vec<String>,
    /// Each device's attributes, by their fully qualified names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, LearnedAttribute>,
    /// Each device's capacities.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity: Vec<LearnedCapacity>,
    /// Several claims can share a device.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_multiple_allocations: bool,
    /// What a device takes of the shared counters while it is allocated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub consumes_counters: Vec<Counter>,
    /// An allocation is tied to the node for which it was made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub binds_to_node: bool,
    /// Conditions that must be true of an allocated device before its pod is bound.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_conditions: Vec<String>,
    /// Conditions that say a device has failed to attach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_failure_conditions: Vec<String>,
    /// What a device takes of its node's own resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_resources: Vec<NodeResource>,
    /// The calls that the kubelet does not make to the driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip_node_operations: Vec<String>,
}

/// One of `bool`, `int`, `string` and `version`.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct LearnedAttribute {
    /// True or false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    /// A whole number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    /// Text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,
    /// A semantic version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// An amount that a device has.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct LearnedCapacity {
    /// The capacity.
    pub name: String,
    /// The amount.
    pub value: Measured,
    /// How a shared device rounds what a claim asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_policy: Option<LearnedPolicy>,
}

/// The amounts that one claim can take.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct LearnedPolicy {
    /// What a claim takes if it names no amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Measured>,
    /// A request is rounded up to one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub valid_values: Vec<Measured>,
    /// The least of a range of valid amounts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Measured>,
    /// The most of that range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Measured>,
    /// The distance between two amounts of that range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Measured>,
}

/// What a device takes of one of its node's resources.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeResource {
    /// The node's resource.
    pub name: String,
    /// The capacity whose consumed amount is multiplied. Absent, the devices are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_key: Option<String>,
    /// How much of the resource each unit takes.
    pub multiplier: Measured,
    /// The overhead for each pod.
    pub per_pod: Measured,
    /// The overhead for each container.
    pub per_container: Measured,
}

impl DriverDevices {
    pub(super) fn of(slice: &model::Slice) -> Self {
        let mut devices: Vec<LikeDevices> = Vec::new();
        let mut last = None;
        for device in &slice.devices {
            let nameless = Some(LikeDevices::of(device));
            if last != nameless {
                devices.extend(nameless.clone());
                last = nameless;
            }
            if let Some(like) = devices.last_mut() {
                like.names.push(device.name.to_string());
            }
        }
        Self {
            driver: slice.driver.to_string(),
            shared_counters: slice.counters.iter().map(Counter::of).collect(),
            devices,
        }
    }

    pub(super) fn to_model(&self) -> Option<model::Slice> {
        let mut devices = Vec::new();
        for like in &self.devices {
            let nameless = like.to_model(&self.driver)?;
            devices.extend(like.names.iter().map(|name| {
                Arc::new(model::Device {
                    name: name.into(),
                    ..nameless.clone()
                })
            }));
        }
        Some(model::Slice {
            driver: Name::new(&self.driver),
            devices,
            counters: each(&self.shared_counters, Counter::to_model)?,
            ..model::Slice::default()
        })
    }
}

fn each<A, B>(stored: &[A], read: impl Fn(&A) -> Option<B>) -> Option<Vec<B>> {
    stored.iter().map(read).collect()
}

impl Counter {
    fn of(counter: &model::Counter) -> Self {
        Self {
            counter_set: counter.set.to_string(),
            name: counter.name.to_string(),
            value: Measured::of(counter.amount),
        }
    }

    fn to_model(&self) -> Option<model::Counter> {
        Some(model::Counter {
            set: Name::new(&self.counter_set),
            name: Name::new(&self.name),
            amount: self.value.millis()?,
        })
    }
}

impl LikeDevices {
    fn of(device: &model::Device) -> Self {
        let attributes = (device.facts.attributes().iter())
            .map(|(name, value)| (name.to_string(), LearnedAttribute::of(value)));
        Self {
            names: Vec::new(),
            attributes: attributes.collect(),
            capacity: device.capacities.iter().map(LearnedCapacity::of).collect(),
            allow_multiple_allocations: device.facts.is_shareable(),
            consumes_counters: device.counters.iter().map(Counter::of).collect(),
            binds_to_node: device.binds_to_node,
            binding_conditions: converted(&device.binding_conditions),
            binding_failure_conditions: converted(&device.failure_conditions),
            node_resources: device.node_resources.iter().map(NodeResource::of).collect(),
            skip_node_operations: converted(&device.skipped_operations),
        }
    }

    fn to_model(&self, driver: &str) -> Option<model::Device> {
        let attributes = self.attributes.iter();
        let attributes = attributes.map(|(name, value)| Some((name.into(), value.to_model()?)));
        let capacities = each(&self.capacity, LearnedCapacity::to_model)?;
        Some(model::Device {
            facts: DeviceFacts::new(
                driver.into(),
                attributes.collect::<Option<_>>()?,
                &capacities,
                self.allow_multiple_allocations,
            ),
            capacities,
            counters: each(&self.consumes_counters, Counter::to_model)?,
            binds_to_node: self.binds_to_node,
            binding_conditions: converted(&self.binding_conditions),
            failure_conditions: converted(&self.binding_failure_conditions),
            node_resources: each(&self.node_resources, NodeResource::to_model)?,
            skipped_operations: converted(&self.skip_node_operations),
            ..model::Device::default()
        })
    }
}

impl LearnedAttribute {
    fn of(attribute: &Attribute) -> Self {
        let mut stored = Self::default();
        match attribute {
            Attribute::Bool(value) => stored.bool = Some(*value),
            Attribute::Int(value) => stored.int = Some(*value),
            Attribute::Text(text) => stored.string = Some(text.to_string()),
            Attribute::Version(text) => stored.version = Some(text.to_string()),
        }
        stored
    }

    fn to_model(&self) -> Option<Attribute> {
        let name = |text: &Option<String>| text.as_ref().map(Name::new);
        (self.bool.map(Attribute::Bool))
            .or(self.int.map(Attribute::Int))
            .or(name(&self.string).map(Attribute::Text))
            .or(name(&self.version).map(Attribute::Version))
    }
}

impl LearnedCapacity {
    fn of(capacity: &model::Capacity) -> Self {
        let policy = |policy: &model::CapacityPolicy| LearnedPolicy {
            default: policy.default.map(Measured::of),
            valid_values: (policy.valid_values.iter().copied().map(Measured::of)).collect(),
            min: policy.min.map(Measured::of),
            max: policy.max.map(Measured::of),
            step: policy.step.map(Measured::of),
        };
        Self {
            name: capacity.name.to_string(),
            value: Measured::of(capacity.amount),
            request_policy: capacity.policy.as_ref().map(policy),
        }
    }

    fn to_model(&self) -> Option<model::Capacity> {
        let policy = match &self.request_policy {
            None => None,
            Some(policy) => Some(model::CapacityPolicy {
                default: optional(&policy.default)?,
                valid_values: each(&policy.valid_values, Measured::millis)?,
                min: optional(&policy.min)?,
                max: optional(&policy.max)?,
                step: optional(&policy.step)?,
            }),
        };
        Some(model::Capacity {
            name: Name::new(&self.name),
            amount: self.value.millis()?,
            policy,
        })
    }
}

/// `None` if it is there and cannot be read.
fn optional(amount: &Option<Measured>) -> Option<Option<Amount>> {
    (amount.as_ref()).map_or(Some(None), |amount| amount.millis().map(Some))
}

impl NodeResource {
    fn of(taken: &model::NodeResource) -> Self {
        Self {
            name: taken.resource.to_string(),
            capacity_key: taken.capacity.clone().map(Into::into),
            multiplier: Measured::of(taken.multiplier),
            per_pod: Measured::of(taken.per_pod),
            per_container: Measured::of(taken.per_container),
        }
    }

    fn to_model(&self) -> Option<model::NodeResource> {
        Some(model::NodeResource {
            resource: Name::new(&self.name),
            capacity: self.capacity_key.as_ref().map(Name::new),
            multiplier: self.multiplier.millis()?,
            per_pod: self.per_pod.millis()?,
            per_container: self.per_container.millis()?,
        })
    }
}
