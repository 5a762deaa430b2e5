//! The DRA devices of a group's new nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::MOST_DEVICES;
use super::{Quantity, TemplateError};
use crate::api::schema::DNS_SUBDOMAIN;
use crate::model::{self, Amount, Attribute, DeviceFacts, Name};

/// Like devices of one driver. A driver's devices are named gpu-0, gpu-1 and so on.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[x_kube(
    validation = Rule::new("has(self.bindingConditions) == has(self.bindingFailureConditions)")
        .message("set both bindingConditions and bindingFailureConditions, or neither")
)]
#[serde(rename_all = "camelCase")]
pub struct Devices {
    /// The DRA driver that publishes them.
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub driver: String,
    /// How many a node has. A driver can have 128 in all.
    #[schemars(range(min = 1, max = MOST_DEVICES))]
    pub count: i32,
    /// Each device's attributes, as in a ResourceSlice.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub attributes: BTreeMap<String, DeviceAttribute>,
    /// Each device's capacities, as in a ResourceSlice.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub capacity: BTreeMap<String, DeviceCapacity>,
    /// Several claims can share a device, as far as its capacities go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_multiple_allocations: bool,
    /// Conditions that must be true of an allocated device before its pod is bound.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 4), inner(length(min = 1, max = 317)))]
    pub binding_conditions: Vec<String>,
    /// Conditions that say a device has failed to attach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 4), inner(length(min = 1, max = 317)))]
    pub binding_failure_conditions: Vec<String>,
}

/// Exactly one of `bool`, `int`, `string` and `version`.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct DeviceAttribute {
    /// True or false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    /// A whole number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    /// Text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub string: Option<String>,
    /// A semantic version, such as 1.2.3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub version: Option<String>,
}

/// An amount that a device has.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct DeviceCapacity {
    /// The amount.
    pub value: Quantity,
    /// How a shared device rounds what a claim asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_policy: Option<RequestPolicy>,
}

/// The amounts that one claim can take.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct RequestPolicy {
    /// What a claim takes if it names no amount.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Quantity>,
    /// A request is rounded up to one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub valid_values: Vec<Quantity>,
    /// A request is rounded up into this range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_range: Option<ValidRange>,
}

/// A range of amounts.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ValidRange {
    /// The least.
    pub min: Quantity,
    /// The most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Quantity>,
    /// The distance between two valid amounts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Quantity>,
}

/// Each driver's devices, by name and description. It stops just past the limit of each entry.
pub fn devices_by_driver(entries: &[Devices]) -> BTreeMap<&str, Vec<(String, &Devices)>> {
    let mut drivers = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        for _ in (0..entry.count).take(MOST_DEVICES + 1) {
            let devices = drivers.entry(entry.driver.as_str()).or_default();
            devices.push((format!("gpu-{}", devices.len()), entry));
        }
    }
    drivers
}

pub(super) fn slices(entries: &[Devices]) -> Result<Vec<model::Slice>, TemplateError> {
    let slices = devices_by_driver(entries).into_iter();
    let slices = slices.map(|(driver, devices)| {
        if devices.len() > MOST_DEVICES {
            return Err(TemplateError::TooManyDevices(driver.into()));
        }
        let devices = (devices.iter()).map(|(name, entry)| entry.to_model(name).map(Arc::new));
        Ok(model::Slice {
            driver: driver.into(),
            devices: devices.collect::<Result<_, _>>()?,
            ..model::Slice::default()
        })
    });
    slices.collect()
}

impl Devices {
    fn to_model(&self, name: &str) -> Result<model::Device, TemplateError> {
        let attributes = self.attributes.iter().map(|(name, attribute)| {
            let value = attribute.to_model();
            let value = value.ok_or_else(|| TemplateError::Attribute(name.clone()))?;
            Ok((name.into(), value))
        });
        let capacities = self.capacity.iter().map(|(name, own)| own.to_model(name));
        let capacities: Vec<_> = capacities.collect::<Result<_, _>>()?;
        let names = |conditions: &[String]| conditions.iter().map(Name::new).collect();
        Ok(model::Device {
            name: name.into(),
            facts: DeviceFacts::new(
                Name::new(&self.driver),
                attributes.collect::<Result<_, _>>()?,
                &capacities,
                self.allow_multiple_allocations,
            ),
            capacities,
            binding_conditions: names(&self.binding_conditions),
            failure_conditions: names(&self.binding_failure_conditions),
            ..model::Device::default()
        })
    }
}

impl DeviceAttribute {
    fn to_model(&self) -> Option<Attribute> {
        match (self.bool, self.int, &self.string, &self.version) {
            (Some(value), None, None, None) => Some(Attribute::Bool(value)),
            (None, Some(value), None, None) => Some(Attribute::Int(value)),
            (None, None, Some(text), None) => Some(Attribute::Text(text.into())),
            (None, None, None, Some(text)) => {
                (semver::Version::parse(text).is_ok()).then(|| Attribute::Version(text.into()))
            }
            _ => None,
        }
    }
}

impl DeviceCapacity {
    fn to_model(&self, name: &str) -> Result<model::Capacity, TemplateError> {
        let policy = self.request_policy.as_ref();
        Ok(model::Capacity {
            name: name.into(),
            amount: self.value.millis(name)?,
            policy: policy.map(|policy| policy.to_model(name)).transpose()?,
        })
    }
}

impl RequestPolicy {
    fn to_model(&self, capacity: &str) -> Result<model::CapacityPolicy, TemplateError> {
        let amount = |quantity: Option<&Quantity>| quantity.map(|q| q.millis(capacity)).transpose();
        let values = self.valid_values.iter().map(|value| value.millis(capacity));
        let mut valid_values: Vec<Amount> = values.collect::<Result<_, _>>()?;
        valid_values.sort_unstable();
        let range = self.valid_range.as_ref();
        Ok(model::CapacityPolicy {
            default: amount(self.default.as_ref())?,
            valid_values,
            min: amount(range.map(|range| &range.min))?,
            max: amount(range.and_then(|range| range.max.as_ref()))?,
            step: amount(range.and_then(|range| range.step.as_ref()))?.filter(|step| *step > 0),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn read(entries: Value) -> Result<Vec<model::Slice>, TemplateError> {
        slices(&from_value::<Vec<Devices>>(entries).unwrap())
    }

    #[test]
    fn a_drivers_entries_share_one_slice() {
        let policy = json!({"default": "1k", "validRange": {"min": 1, "step": "500m"}});
        let slices = read(json!([
            {"driver": "a.com", "count": 2, "attributes": {"model": {"string": "h100"}}},
            {
                "driver": "b.com", "count": 1, "allowMultipleAllocations": true,
                "capacity": {"bandwidth": {"value": "4k", "requestPolicy": policy}},
            },
            {"driver": "a.com", "count": 1, "bindingConditions": ["Attached"]},
        ]));
        let [a, b] = slices.unwrap().try_into().unwrap();
        let names: Vec<_> = a.devices.iter().map(|device| &device.name).collect();
        assert_eq!(names, ["gpu-0", "gpu-1", "gpu-2"]);
        let model = a.devices[1].facts.attribute("a.com/model");
        assert_eq!(model, Some(&Attribute::Text("h100".into())));
        assert_eq!(a.devices[2].binding_conditions, ["Attached"]);

        let shared = &b.devices[0];
        assert!(shared.facts.is_shareable());
        assert_eq!(shared.capacities[0].amount, 4_000_000);
        let policy = shared.capacities[0].policy.as_ref().unwrap();
        let amounts = [policy.default, policy.min, policy.max, policy.step];
        assert_eq!(amounts, [Some(1_000_000), Some(1000), None, Some(500)]);
    }

    #[test]
    fn a_bad_entry_says_what_is_wrong() {
        for (field, value, complaint) in [
            ("count", json!(i32::MAX), "more than 128"),
            ("attributes", json!({"cuda": {"version": "12"}}), "cuda"),
            (
                "attributes",
                json!({"x": {"int": 1, "bool": true}}),
                "\"x\"",
            ),
            ("capacity", json!({"memory": {"value": "9Ei"}}), "9Ei"),
        ] {
            let mut entry = json!({"driver": "a.com", "count": 1});
            entry[field] = value;
            let error = read(json!([entry])).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
