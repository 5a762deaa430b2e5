//! Services, for the pods that they select.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::Meta;
use crate::model::{Labels, Name};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireService {
    pub metadata: Meta,
    spec: ServiceSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct ServiceSpec {
    selector: BTreeMap<Name, Name>,
}

impl WireService {
    /// `None` if it selects no pods.
    pub fn into_selector(self) -> Option<Labels> {
        let selector = Some(self.spec.selector).filter(|it| !it.is_empty())?;
        Some(selector.into_iter().collect())
    }
}
