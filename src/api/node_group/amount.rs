//! The quantities of a template, as given and as learned.

use super::TemplateError;
use crate::api::quantity::{self};
use crate::model;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

const QUANTITY: &str = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$";

/// A quantity as it was written.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
#[serde(untagged)]
pub enum Quantity {
    /// Without quotes or a suffix.
    Integer(serde_json::Number),
    /// Such as `500m` or `64Gi`.
    Text(String),
}

impl Quantity {
    pub(super) fn millis(&self, resource: &str) -> Result<model::Amount, TemplateError> {
        let text = self.to_string();
        quantity::parse_millis(&text).map_err(|cause| TemplateError::Amount {
            resource: resource.into(),
            text,
            cause,
        })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 64,
            "pattern": QUANTITY,
        })
    }
}

/// A quantity that Muster has worked out, such as `7910m` or `30Gi`.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(transparent)]
pub struct Measured(pub String);

impl Measured {
    /// With the largest binary suffix that loses nothing.
    pub(crate) fn of(millis: model::Amount) -> Self {
        let units = millis / 1000;
        let mut suffixes = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
        // A count such as 2048 reads better without one.
        let is_large = units.unsigned_abs() >= 1 << 20;
        let suffix = suffixes.find(|(bits, _)| is_large && units.trailing_zeros() >= *bits);
        Self(match suffix {
            _ if millis % 1000 != 0 => format!("{millis}m"),
            Some((bits, suffix)) => format!("{}{suffix}", units >> bits),
            None => units.to_string(),
        })
    }

    /// From the model's unit for that resource.
    pub(crate) fn of_resource(resource: &str, amount: model::Amount) -> Self {
        Self::of(amount.saturating_mul(if resource == model::CPU { 1 } else { 1000 }))
    }

    pub(super) fn millis(&self) -> Option<model::Amount> {
        let (sign, size) = (self.0.strip_prefix('-')).map_or((1, &*self.0), |size| (-1, size));
        Some(sign * quantity::parse_millis(size).ok()?)
    }

    pub(crate) fn in_units_of(&self, resource: &str) -> Option<model::Amount> {
        let millis = self.millis()?;
        Some(millis.signum() * quantity::in_model_units(resource, millis.abs()))
    }
}
