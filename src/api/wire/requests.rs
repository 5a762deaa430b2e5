//! What a pod requests, by Kubernetes' own formula.

use super::pod_spec::{Container, ContainerStatus, PodSpec, PodStatus};
use super::resource_list::{ResourceList, nearest_millis};
use crate::api::quantity::{self, MAX_MILLIS};
use crate::model::{Amount, CPU, MEMORY, Name, Resources};

/// Whether a pod may state the resource for all its containers together.
pub fn is_pod_level(resource: &str) -> bool {
    resource == CPU || resource == MEMORY || resource.starts_with("hugepages-")
}

/// Reads quantities, and remembers the first that it could not.
#[derive(Default)]
pub struct Reader {
    pub problem: Option<Name>,
}

impl Reader {
    /// In thousandths, because Kubernetes sums before it rounds. What is too large counts as the
    /// largest amount, so that a bound pod with such a request fills its node.
    pub fn millis(&mut self, list: &ResourceList) -> Resources {
        let mut read = |name: &str, text: &str| {
            quantity::parse_millis(text).unwrap_or_else(|error| {
                self.problem.get_or_insert_with(|| {
                    format!("cannot use {text:.40} for {name}: {error}").into()
                });
                nearest_millis(error)
            })
        };
        list.iter()
            .map(|(name, text)| (name.as_str(), read(name, text)))
            .collect()
    }

    pub fn amounts(&mut self, list: &ResourceList) -> Resources {
        in_model_units(&self.millis(list))
    }

    /// The pod's requests, with its own slot as one of `pods`.
    pub fn pod_requests(&mut self, spec: &PodSpec, status: &PodStatus) -> Resources {
        // While a resize is under way the pod may hold the old amount or the new one.
        let infeasible = status.resize_is_infeasible();
        let mut total = self.containers(spec, status, |container, status| match status {
            Some(_) if infeasible => None,
            _ => Some(&container.resources.requests),
        });
        if status
            .containers()
            .any(|container| container.resources.is_some())
        {
            total.raise_to(&self.containers(spec, status, |container, status| {
                Some(status.map_or(&container.resources.requests, |status| {
                    &status.allocated_resources
                }))
            }));
            total.raise_to(&self.containers(spec, status, |container, status| {
                Some(
                    &status
                        .and_then(|status| status.resources.as_ref())
                        .unwrap_or(&container.resources)
                        .requests,
                )
            }));
        }

        // Until the pod is bound, these are what is left of an attempt.
        if spec.node_name.is_some() {
            for claim in &status.node_allocatable_resource_claim_statuses {
                claim.add_to(&mut total);
            }
        }

        let mut pod_level = if infeasible && status.resources.is_some() {
            Resources::default()
        } else {
            self.millis(&spec.resources.requests)
        };
        if let Some(actual) = status
            .resources
            .as_ref()
            .filter(|_| !spec.resources.requests.is_empty())
        {
            pod_level.raise_to(&self.millis(&actual.requests));
            pod_level.raise_to(&self.millis(&status.allocated_resources));
        }
        for name in spec.resources.requests.keys() {
            if is_pod_level(name) {
                total.set(name, pod_level.get(name));
            }
        }

        total += &self.millis(&spec.overhead);
        let mut requests = in_model_units(&total);
        requests.pods = 1;
        requests
    }

    /// For each resource that the pod requests as a whole, what its containers leave of that.
    pub fn pod_level_spare(&mut self, spec: &PodSpec) -> Vec<(Name, Amount)> {
        if spec.resources.requests.is_empty() {
            return Vec::new();
        }
        let whole = self.amounts(&spec.resources.requests);
        let used = in_model_units(&self.container_millis(spec));
        (spec
            .resources
            .requests
            .keys()
            .filter(|name| is_pod_level(name)))
        .map(|name| (name.clone(), (whole.get(name) - used.get(name)).max(0)))
        .collect()
    }

    /// What the containers request together by their spec, in thousandths.
    pub fn container_millis(&mut self, spec: &PodSpec) -> Resources {
        self.containers(spec, &PodStatus::default(), |container, _| {
            Some(&container.resources.requests)
        })
    }

    /// The most that the containers need at any one time, each counted as `requests_of` says.
    fn containers<'a>(
        &mut self,
        spec: &'a PodSpec,
        status: &'a PodStatus,
        requests_of: impl Fn(&'a Container, Option<&'a ContainerStatus>) -> Option<&'a ResourceList>,
    ) -> Resources {
        let mut requests = |container: &'a Container, resizable: bool| {
            let reported = |status: &&ContainerStatus| {
                status.name == container.name && status.resources.is_some()
            };
            let status = status.containers().find(reported).filter(|_| resizable);
            requests_of(container, status)
                .map(|list| self.millis(list))
                .unwrap_or_default()
        };
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for container in &spec.init_containers {
            let mut own = requests(container, container.is_sidecar());
            if container.is_sidecar() {
                running += &own;
            } else {
                own += &running;
                peak.raise_to(&own);
            }
        }
        for container in &spec.containers {
            running += &requests(container, true);
        }
        peak.raise_to(&running);
        peak
    }
}

fn in_model_units(millis: &Resources) -> Resources {
    millis
        .iter()
        .map(|(name, millis)| (name, quantity::in_model_units(name, millis.min(MAX_MILLIS))))
        .collect()
}
