//! What a group's new nodes look like.

use std::collections::BTreeMap;

use kube::KubeSchema;
use kube::core::Rule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::devices::{self, Devices};
use super::{Quantity, TemplateError};
use crate::api::quantity::{self};
use crate::api::schema::values_within;
use crate::api::wire::taint_effect;
use crate::model;

/// The form of a label's key, a taint's key and a resource's name.
pub const QUALIFIED_NAME: &str =
    "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// A new node, once it is usable.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Template {
    /// What pods can request of the node. Each amount replaces the provider's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    #[x_kube(validation = keys_are_qualified_names())]
    pub allocatable: BTreeMap<String, Quantity>,
    /// Labels that the node has. Only the simulated provider puts them there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 128), transform = values_within(63, Some(LABEL_VALUE)))]
    #[x_kube(validation = keys_are_qualified_names())]
    pub labels: BTreeMap<String, String>,
    /// Taints that the node has. Only the simulated provider puts them there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"])
    )]
    pub taints: Vec<Taint>,
    /// DRA devices that the node has. They replace the provider's of the same driver. Only the
    /// simulated provider publishes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<Devices>,
}

pub fn keys_are_qualified_names() -> Rule {
    Rule::new(format!("self.all(key, key.matches('{QUALIFIED_NAME}'))"))
        .message("each key must be a name with an optional prefix, such as example.com/gpu")
}

/// A taint of a node.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
}

impl Template {
    /// Reads the amounts, taints and devices.
    pub fn to_model(&self) -> Result<model::NodeTemplate, TemplateError> {
        let amounts = self.allocatable.iter().map(|(resource, quantity)| {
            let amount = quantity::in_model_units(resource, quantity.millis(resource)?);
            Ok((resource.as_str(), amount))
        });
        let labels = self.labels.iter();
        let taints = self.taints.iter().map(Taint::to_model);
        Ok(model::NodeTemplate {
            allocatable: amounts.collect::<Result<_, _>>()?,
            labels: labels.map(|(k, v)| (k.into(), v.into())).collect(),
            taints: taints.collect::<Result<_, _>>()?,
            slices: devices::slices(&self.devices)?,
            startup_taints: Vec::new(),
        })
    }
}

impl Taint {
    fn to_model(&self) -> Result<model::Taint, TemplateError> {
        let Self { key, value, effect } = self;
        Ok(model::Taint {
            key: key.into(),
            value: value.into(),
            effect: taint_effect(effect).ok_or_else(|| TemplateError::Effect {
                key: key.clone(),
                effect: effect.clone(),
            })?,
        })
    }
}
