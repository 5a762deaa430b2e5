//! What a pod says about devices.

use super::pod_spec::{ClaimEntry, Container, PodSpec, PodStatus};
use crate::api::quantity::{self, MAX_MILLIS};
use crate::model::{ClaimSource, ExtendedRequest, PodClaim};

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
        let (mut found, mut exits_first) = (Vec::new(), Vec::new());
        for (i, container) in self.all_containers().enumerate() {
            let requests = container.resources.requests.iter().enumerate();
            for (j, (resource, text)) in requests.filter(|(_, (name, _))| name.contains('/')) {
                let millis = quantity::parse_millis(text).unwrap_or(MAX_MILLIS);
                let count = quantity::in_model_units(resource, millis);
                if count > 0 {
                    exits_first.push(i < self.init_containers.len() && !container.is_sidecar());
                    found.push(ExtendedRequest {
                        container: container.name.clone(),
                        resource: resource.clone(),
                        request: smol_str::format_smolstr!("container-{i}-request-{j}"),
                        count: count.try_into().unwrap_or(u32::MAX),
                    });
                }
            }
        }
        for index in (0..found.len()).filter(|index| exits_first[*index]) {
            share_with_later(&mut found[index..], &exits_first[index..]);
        }
        found
    }
}

/// Has an init container, the first of `requests`, use the devices of a container that starts after it.
///
/// Kubernetes 1.34 gives a container only one request for each resource, so that request grows if it
/// is too small.
fn share_with_later(requests: &mut [ExtendedRequest], exits_first: &[bool]) {
    let alike = (0..requests.len()).filter(|at| requests[*at].resource == requests[0].resource);
    let last_init = alike.clone().rfind(|at| exits_first[*at]).unwrap_or(0);
    let lasting = alike.filter(|at| *at > last_init).rev();
    let host = lasting
        .max_by_key(|at| requests[*at].count)
        .unwrap_or(last_init);
    let count = std::mem::take(&mut requests[0].count);
    requests[host].count = requests[host].count.max(count);
    requests[0].request = requests[host].request.clone();
}
