//! PyTorchJobs and MPIJobs.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::object::{OwnerSpec, or_one, pods};
use super::template::{Context, Marked, OwnerMeta, WirePodTemplate};
use crate::api::wire::meta::count;
use crate::model::{Name, OwnedPods, OwnerKind};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, bound = "T: Deserialize<'de> + Default")]
struct Replicas<T> {
    replicas: Option<i32>,
    template: T,
}

type Roles<T> = BTreeMap<Name, Replicas<T>>;

/// Kubeflow takes the names of roles in any case.
fn role<'a, T>(roles: &'a Roles<T>, name: &str) -> Option<&'a Replicas<T>> {
    roles
        .iter()
        .find_map(|(key, role)| key.eq_ignore_ascii_case(name).then_some(role))
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    scheduling_policy: Minimums,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Minimums {
    min_available: Option<i32>,
    min_replicas: Option<i32>,
}

impl RunPolicy {
    fn min_available(&self) -> Option<u32> {
        self.scheduling_policy.min_available.map(count)
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct PyTorchJobSpec {
    pytorch_replica_specs: Roles<Marked>,
    elastic_policy: Minimums,
    run_policy: RunPolicy,
}

impl OwnerSpec for PyTorchJobSpec {
    const KIND: OwnerKind = OwnerKind::PyTorchJob;

    fn pod_sets(&self, _: &Context<'_>) -> Vec<OwnedPods> {
        let others = (self.pytorch_replica_specs.iter())
            .filter(|(name, _)| !name.eq_ignore_ascii_case("worker"));
        let others = others.map(|(name, it)| pods(&name.to_lowercase(), or_one(it.replicas)));
        let masters = others
            .clone()
            .filter_map(|it| it.minimum)
            .fold(0, u32::saturating_add);
        let workers =
            role(&self.pytorch_replica_specs, "worker").map_or(0, |it| or_one(it.replicas));
        let available = self
            .run_policy
            .min_available()
            .map(|all| all.saturating_sub(masters));
        let minimum = available.or(self.elastic_policy.min_replicas.map(count));
        let workers = pods("worker", minimum.unwrap_or(workers).min(workers));
        [workers].into_iter().chain(others).collect()
    }

    fn templates(&self) -> Vec<(&str, &OwnerMeta)> {
        self.pytorch_replica_specs
            .iter()
            .map(|(role, it)| (role.as_str(), &it.template.metadata))
            .collect()
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct MpiJobSpec {
    mpi_replica_specs: Roles<WirePodTemplate>,
    launcher_creation_policy: Name,
    run_policy: RunPolicy,
}

impl OwnerSpec for MpiJobSpec {
    const KIND: OwnerKind = OwnerKind::MpiJob;
    const HAS_STAGES: bool = true;

    fn pod_sets(&self, context: &Context<'_>) -> Vec<OwnedPods> {
        let roles = &self.mpi_replica_specs;
        let replicas = role(roles, "worker")
            .and_then(|it| it.replicas)
            .map_or(0, count);
        let available = self.run_policy.min_available().unwrap_or(u32::MAX);
        let mut launcher = pods("launcher", 1);
        if self.launcher_creation_policy != "WaitForWorkersReady" {
            return vec![
                pods("worker", replicas.min(available.saturating_sub(1))),
                launcher,
            ];
        }
        // The launcher waits for every worker, but those above the minimum do not wait for each other.
        let workers = OwnedPods {
            firsts: Some(false),
            ..pods("worker", replicas.min(available))
        };
        (launcher.firsts, launcher.sequence.stage) = (Some(true), 1);
        let labels = [
            ("training.kubeflow.org/job-name", context.name()),
            ("training.kubeflow.org/job-role", "launcher"),
        ];
        launcher.template =
            role(roles, "launcher").and_then(|it| it.template.read(context, &labels));
        vec![workers, launcher]
    }

    fn templates(&self) -> Vec<(&str, &OwnerMeta)> {
        self.mpi_replica_specs
            .iter()
            .map(|(role, it)| (role.as_str(), &it.template.metadata))
            .collect()
    }
}
