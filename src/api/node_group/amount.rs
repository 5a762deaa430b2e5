//! The quantities of a template.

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
