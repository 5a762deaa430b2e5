//! What claims and their templates ask for.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Config, Millis, Selector, amounts};
use crate::api::wire::constraints::Toleration;
use crate::api::wire::{Meta, TOO_DEEP};
use crate::model::{
    ClaimConfig, ClaimSpec, Count, DeviceConstraint, DeviceOption, DeviceRequest, Name,
};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireClaimTemplate {
    pub metadata: Meta,
    spec: TemplateSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct TemplateSpec {
    spec: Spec,
}

impl WireClaimTemplate {
    pub fn into_model(self) -> ClaimSpec {
        self.spec.spec.into_model()
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub(super) struct Spec {
    devices: Devices,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Devices {
    /// Go writes none as `null`.
    requests: Option<Vec<Request>>,
    constraints: Vec<Constraint>,
    config: Vec<Config>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: Name,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    name: Option<Name>,
    device_class_name: Name,
    selectors: Vec<Selector>,
    allocation_mode: Name,
    count: Option<u64>,
    admin_access: bool,
    tolerations: Vec<Value>,
    capacity: CapacityRequests,
    derived_attributes: Vec<IgnoredAny>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct CapacityRequests {
    requests: BTreeMap<Name, Millis>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    requests: Vec<Name>,
    match_attribute: Option<Name>,
    distinct_attribute: Option<Name>,
}

/// What Muster cannot evaluate.
type Unsupported = Name;

impl Spec {
    pub fn into_model(self) -> ClaimSpec {
        self.devices.convert().unwrap_or_else(|what| ClaimSpec {
            unsupported: Some(what),
            ..ClaimSpec::default()
        })
    }
}

fn convert_all<W, M>(
    list: Vec<W>,
    convert: impl Fn(W) -> Result<M, Unsupported>,
) -> Result<Vec<M>, Unsupported> {
    list.into_iter().map(convert).collect()
}

impl Devices {
    fn convert(self) -> Result<ClaimSpec, Unsupported> {
        Ok(ClaimSpec {
            requests: convert_all(self.requests.unwrap_or_default(), Request::convert)?,
            constraints: convert_all(self.constraints, Constraint::convert)?,
            config: convert_all(self.config, |config| {
                Ok(ClaimConfig {
                    opaque: match config.opaque().ok_or("a config that is not opaque")? {
                        cut if cut.contains(TOO_DEEP) => {
                            return Err("a config that is nested too deeply".into());
                        }
                        whole => whole,
                    },
                    requests: config.requests,
                })
            })?,
            unsupported: None,
        })
    }
}

impl Request {
    fn convert(self) -> Result<DeviceRequest, Unsupported> {
        let options = match self.exactly {
            Some(only) => vec![only.convert()?],
            None if self.first_available.is_empty() => {
                return Err("a request with neither exactly nor firstAvailable".into());
            }
            None => convert_all(self.first_available, Alternative::convert)?,
        };
        let name = self.name;
        Ok(DeviceRequest { name, options })
    }
}

impl Alternative {
    fn convert(self) -> Result<DeviceOption, Unsupported> {
        if !self.derived_attributes.is_empty() {
            return Err("derivedAttributes".into());
        }
        let count = match self.allocation_mode.as_str() {
            "ExactCount" | "" => {
                Count::Exactly(self.count.unwrap_or(1).try_into().unwrap_or(u32::MAX))
            }
            "All" => Count::All,
            mode => return Err(format!("allocationMode {mode}").into()),
        };
        Ok(DeviceOption {
            name: self.name,
            class: self.device_class_name,
            selectors: convert_all(self.selectors, |selector| {
                Ok(selector.expression().ok_or("a selector that is not CEL")?)
            })?,
            count,
            admin: self.admin_access,
            tolerations: (self.tolerations.iter())
                .filter_map(|raw| Toleration::deserialize(raw).ok()?.toleration())
                .collect(),
            raw_tolerations: if self.tolerations.is_empty() {
                Name::default()
            } else {
                Value::from(self.tolerations).to_string().into()
            },
            capacity: amounts(self.capacity.requests),
        })
    }
}

impl Constraint {
    fn convert(self) -> Result<DeviceConstraint, Unsupported> {
        Ok(DeviceConstraint {
            requests: self.requests,
            distinct: self.match_attribute.is_none(),
            attribute: (self.match_attribute.or(self.distinct_attribute))
                .ok_or("a constraint with neither matchAttribute nor distinctAttribute")?,
        })
    }
}
