//! DeviceClasses and DeviceTaintRules, with which administrators pick devices.

use serde::Deserialize;

use super::{Config, DeviceTaint, Selector};
use crate::api::wire::Meta;
use crate::model::{DeviceClass, Name, TaintRule};

/// Stands for a selector from a later Kubernetes. It does not compile, so it fails as a broken one
/// does, rather than match every device.
const UNKNOWN_SELECTOR: Name = Name::new_static("<a selector that is not CEL>");

fn expressions(selectors: Vec<Selector>) -> Vec<Name> {
    (selectors.into_iter())
        .map(|selector| selector.expression().unwrap_or(UNKNOWN_SELECTOR))
        .collect()
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireDeviceClass {
    pub metadata: Meta,
    spec: ClassSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Vec<Selector>,
    config: Vec<Config>,
    extended_resource_name: Option<Name>,
}

impl WireDeviceClass {
    pub fn into_model(self) -> DeviceClass {
        let Self { metadata, spec } = self;
        DeviceClass {
            created: metadata.created(),
            name: metadata.name,
            selectors: expressions(spec.selectors),
            config: spec.config.iter().filter_map(Config::opaque).collect(),
            extended_resource: spec.extended_resource_name,
        }
    }
}

/// In any of its versions.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireTaintRule {
    pub metadata: Meta,
    spec: RuleSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    device_selector: Option<RuleSelector>,
    taint: DeviceTaint,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct RuleSelector {
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
    device_class_name: Option<Name>,
    selectors: Vec<Selector>,
}

impl WireTaintRule {
    /// `None` if it keeps no claim from any device.
    pub fn into_model(self) -> Option<TaintRule> {
        let selector = self.spec.device_selector?;
        Some(TaintRule {
            name: self.metadata.name,
            driver: selector.driver,
            pool: selector.pool,
            device: selector.device,
            class: selector.device_class_name,
            selectors: expressions(selector.selectors),
            taint: self.spec.taint.taint()?,
        })
    }
}
