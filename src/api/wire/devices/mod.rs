//! The objects of `resource.k8s.io`.

mod claim;
mod class;
mod request;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub use self::claim::WireClaim;
pub use self::class::{WireDeviceClass, WireTaintRule};
pub use self::request::WireClaimTemplate;
pub use self::slice::{Spelling, WireSlice};
use super::constraints::taint_effect;
use super::resource_list::clamped_millis;
use crate::model::{Amount, Name, Taint};

/// A quantity in thousandths.
#[derive(Deserialize, Clone, Copy, Debug, Default)]
#[serde(from = "Name")]
pub(super) struct Millis(pub Amount);

impl From<Name> for Millis {
    fn from(text: Name) -> Self {
        Self(clamped_millis(&text))
    }
}

fn amounts(quantities: BTreeMap<Name, Millis>) -> Vec<(Name, Amount)> {
    (quantities.into_iter())
        .map(|(name, millis)| (name, millis.0))
        .collect()
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Selector {
    cel: Option<Cel>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Cel {
    expression: Name,
}

impl Selector {
    /// `None` for a kind of selector from a later Kubernetes.
    fn expression(self) -> Option<Name> {
        self.cel.map(|cel| cel.expression)
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Config {
    requests: Vec<Name>,
    opaque: Option<Value>,
}

impl Config {
    /// `None` for a kind of config from a later Kubernetes.
    fn opaque(&self) -> Option<Name> {
        self.opaque.as_ref().map(|json| json.to_string().into())
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct DeviceTaint {
    key: Name,
    value: Name,
    effect: Name,
}

impl DeviceTaint {
    /// `None` if it keeps no claim away. The API says that an unknown effect does not.
    fn taint(self) -> Option<Taint> {
        let Self { key, value, effect } = self;
        let effect = taint_effect(&effect)?;
        Some(Taint { key, value, effect }).filter(Taint::is_hard)
    }
}
