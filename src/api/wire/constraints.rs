//! The parts of a pod's spec that limit where it may run.

use serde::Deserialize;

use super::affinity::PodAffinity;
use super::selectors::{NodeSelector, NodeSelectorTerm};
use crate::model::{self, HostPort, Name, NodeTerm, TaintEffect};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Preference>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Preference {
    weight: i32,
    preference: NodeSelectorTerm,
}

impl NodeAffinity {
    pub fn preferences(&self) -> Vec<(u32, NodeTerm)> {
        let convert =
            |entry: &Preference| Some((entry.weight.try_into().ok()?, entry.preference.term()?));
        self.preferred.iter().filter_map(convert).collect()
    }
}

pub fn taint_effect(text: &str) -> Option<TaintEffect> {
    match text {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

#[derive(Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct Toleration {
    key: Name,
    operator: Name,
    value: Name,
    effect: Name,
}

impl Toleration {
    /// Tolerates the taint whatever its value.
    pub fn of(key: &'static str, effect: &'static str) -> Self {
        Self {
            key: Name::new_static(key),
            operator: Name::new_static("Exists"),
            value: Name::default(),
            effect: Name::new_static(effect),
        }
    }

    /// Whether it speaks of that taint, whatever values it allows.
    pub fn concerns(&self, key: &str, effect: &str) -> bool {
        (self.key.is_empty() || self.key == key)
            && (self.effect.is_empty() || self.effect == effect)
    }

    /// `None` for an operator or effect that Muster does not know: it then tolerates nothing.
    pub fn toleration(&self) -> Option<model::Toleration> {
        Some(model::Toleration {
            key: Some(self.key.clone()).filter(|key| !key.is_empty()),
            value: match self.operator.as_str() {
                "Exists" => None,
                "Equal" | "" => Some(self.value.clone()),
                _ => return None,
            },
            effect: if self.effect.is_empty() {
                None
            } else {
                Some(taint_effect(&self.effect)?)
            },
        })
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    host_port: i32,
    container_port: i32,
    protocol: Option<Name>,
    #[serde(rename = "hostIP")]
    host_ip: Name,
}

impl Port {
    pub fn host_port(&self, host_network: bool) -> Option<HostPort> {
        let port = if self.host_port == 0 && host_network {
            self.container_port
        } else {
            self.host_port
        };
        (port > 0).then(|| HostPort {
            port,
            protocol: self.protocol.clone().unwrap_or(Name::new_static("TCP")),
            address: Some(self.host_ip.clone()).filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
        })
    }
}
