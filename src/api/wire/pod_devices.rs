//! What a pod says about devices.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::devices::Millis;
use super::pod::{Container, PodSpec, PodStatus};
use crate::api::quantity::{self, MAX_MILLIS};
use crate::model::{Amount, ClaimSource, ExtendedRequest, Name, PodClaim, Resources};

/// An entry of `spec.resourceClaims`, of `status.resourceClaimStatuses`, or of a container's claims.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimEntry {
    name: Name,
    resource_claim_name: Option<Name>,
    resource_claim_template_name: Option<Name>,
}

/// What one claim's devices take of the node.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct NodeResourceStatus {
    containers: Vec<Name>,
    /// As 1.36 spells `mapping`.
    resources: BTreeMap<Name, Millis>,
    mapping: Vec<Taken>,
    overhead: Vec<Taken>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Taken {
    name: Name,
    quantity: Millis,
    per_pod: Millis,
    per_container: Millis,
}

impl NodeResourceStatus {
    /// Adds its amounts to a total in thousandths.
    pub fn add_to(&self, total: &mut Resources) {
        let containers = self.containers.len() as Amount;
        let mut add = |name: &str, millis: Amount| total.set(name, total.get(name) + millis);
        for (name, millis) in &self.resources {
            add(name, millis.0);
        }
        for taken in self.mapping.iter().chain(&self.overhead) {
            let overhead = taken.per_pod.0 + taken.per_container.0 * containers;
            add(&taken.name, taken.quantity.0 + overhead);
        }
    }
}

impl PodSpec {
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn claims(&self, status: &PodStatus) -> Vec<PodClaim> {
        let convert = |entry: &ClaimEntry| {
            let is_same = |other: &ClaimEntry| other.name == entry.name;
            let source = match &entry.resource_claim_template_name {
                None => ClaimSource::Named(entry.resource_claim_name.clone()?),
                Some(template) => ClaimSource::Template {
                    template: template.clone(),
                    claim: match status.resource_claim_statuses.iter().find(|s| is_same(s)) {
                        Some(made) => Some(made.resource_claim_name.clone()?),
                        None => None,
                    },
                },
            };
            Some(PodClaim {
                name: entry.name.clone(),
                source,
                containers: (self.all_containers())
                    .filter(|container| container.resources.claims.iter().any(is_same))
                    .map(|container| container.name.clone())
                    .collect(),
            })
        };
        self.resource_claims.iter().filter_map(convert).collect()
    }

    /// Whether an entry has a source from a later Kubernetes.
    pub fn has_unknown_claim_source(&self) -> bool {
        self.resource_claims.iter().any(|entry| {
            entry.resource_claim_name.is_none() && entry.resource_claim_template_name.is_none()
        })
    }

    pub fn extended_requests(&self) -> Vec<ExtendedRequest> {
        let mut found = Vec::new();
        for (i, container) in self.all_containers().enumerate() {
            let requests = container.resources.requests.iter().enumerate();
            for (j, (resource, text)) in requests.filter(|(_, (name, _))| name.contains('/')) {
                let millis = quantity::parse_millis(text).unwrap_or(MAX_MILLIS);
                let count = quantity::in_model_units(resource, millis);
                found.extend((count > 0).then(|| ExtendedRequest {
                    container: container.name.clone(),
                    resource: resource.clone(),
                    request: smol_str::format_smolstr!("container-{i}-request-{j}"),
                    count: count.try_into().unwrap_or(u32::MAX),
                }));
            }
        }
        found
    }
}
