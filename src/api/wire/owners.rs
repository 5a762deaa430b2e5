//! The objects that make pods, and the waves in which each makes them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::meta::{Meta, count, or_none};
use crate::model::{Name, Owner, OwnerKey, OwnerKind, Wave};

#[cfg(test)]
mod tests;

/// One kind of owner's `spec`.
pub trait OwnerSpec: DeserializeOwned {
    const KIND: OwnerKind;

    fn waves(&self, annotations: &OwnerAnnotations) -> Vec<Wave>;
}

#[derive(Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", bound = "S: OwnerSpec")]
pub struct WireOwner<S> {
    #[serde(default)]
    pub api_version: Name,
    #[serde(default)]
    pub metadata: Meta<OwnerAnnotations>,
    #[serde(default, deserialize_with = "or_none")]
    spec: Option<S>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct OwnerAnnotations {
    #[serde(rename = "alpha.jobset.sigs.k8s.io/exclusive-topology")]
    exclusive_jobs: Option<IgnoredAny>,
    #[serde(rename = "alpha.jobset.sigs.k8s.io/node-selector")]
    by_node_selector: Option<IgnoredAny>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/exclusive-topology")]
    exclusive_groups: Option<IgnoredAny>,
}

impl OwnerAnnotations {
    /// Whether JobSet's webhook refuses a Job's other pods until its first is bound. Each level that
    /// is exclusive hands both annotations down to the pods.
    fn bind_leaders_first(levels: &[&Self]) -> bool {
        let exclusive = || levels.iter().filter(|level| level.exclusive_jobs.is_some());
        exclusive().next().is_some() && exclusive().all(|level| level.by_node_selector.is_none())
    }
}

impl<S: OwnerSpec> WireOwner<S> {
    pub fn to_model(&self) -> Option<Owner> {
        let waves = self.spec.as_ref()?.waves(&self.metadata.annotations);
        Some(owner(S::KIND, &self.api_version, &self.metadata, waves))
    }
}

pub(super) fn owner<A>(kind: OwnerKind, version: &str, meta: &Meta<A>, waves: Vec<Wave>) -> Owner {
    let key = meta.key();
    Owner {
        key: OwnerKey { kind, key },
        uid: meta.uid(),
        api_version: version.into(),
        waves,
    }
}

pub(super) fn one_wave(size: u32, leaders_apart: u32) -> Vec<Wave> {
    vec![Wave {
        size,
        leaders_apart,
        ..Wave::default()
    }]
}

fn or_one(number: Option<i32>) -> u32 {
    number.map_or(1, count)
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub(super) struct JobSpec {
    parallelism: Option<i32>,
    pub completions: Option<i32>,
}

impl JobSpec {
    /// How many pods it runs at once, when it has given up on so many indexes.
    pub fn width(&self, given_up: u32) -> u32 {
        let completions = self.completions.map_or(u32::MAX, count);
        or_one(self.parallelism).min(completions.saturating_sub(given_up))
    }
}

/// Also a TrainJob's, which makes one.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSetSpec {
    replicated_jobs: Vec<ReplicatedJob>,
    startup_policy: StartupPolicy,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct StartupPolicy {
    startup_policy_order: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct ReplicatedJob {
    name: Name,
    replicas: Option<i32>,
    depends_on: Vec<IgnoredAny>,
    template: JobTemplate,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct JobTemplate {
    metadata: Meta<OwnerAnnotations>,
    spec: JobSpec,
}

impl OwnerSpec for JobSetSpec {
    const KIND: OwnerKind = OwnerKind::JobSet;

    fn waves(&self, annotations: &OwnerAnnotations) -> Vec<Wave> {
        let in_order = self.startup_policy.startup_policy_order == "InOrder";
        let mut waves: Vec<Wave> = Vec::new();
        for job in &self.replicated_jobs {
            let own = &job.template.metadata.annotations;
            let has_leaders = OwnerAnnotations::bind_leaders_first(&[annotations, own]);
            let is_apart = in_order
                || !job.depends_on.is_empty()
                || has_leaders != OwnerAnnotations::bind_leaders_first(&[annotations]);
            let name = if is_apart { &*job.name } else { "" };
            let at = (waves.iter().position(|wave| wave.name == name)).unwrap_or_else(|| {
                let name = name.into();
                waves.push(Wave {
                    name,
                    ..Wave::default()
                });
                waves.len() - 1
            });
            let (wave, jobs, width) = (
                &mut waves[at],
                or_one(job.replicas),
                job.template.spec.width(0),
            );
            wave.roles.get_or_insert_default().push(job.name.clone());
            wave.size = wave.size.saturating_add(jobs.saturating_mul(width));
            if has_leaders && width > 0 {
                wave.leaders_apart = wave.leaders_apart.saturating_add(jobs);
            }
        }
        waves
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderWorkerSetSpec {
    startup_policy: Name,
}

impl OwnerSpec for LeaderWorkerSetSpec {
    const KIND: OwnerKind = OwnerKind::LeaderWorkerSet;

    /// The size is on the pods, since two revisions can differ in it.
    fn waves(&self, annotations: &OwnerAnnotations) -> Vec<Wave> {
        let staged = self.startup_policy == "LeaderReady" || annotations.exclusive_groups.is_some();
        one_wave(0, staged.into())
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetSpec {
    replicas: Option<i32>,
    pod_management_policy: Name,
}

impl OwnerSpec for StatefulSetSpec {
    const KIND: OwnerKind = OwnerKind::StatefulSet;

    fn waves(&self, _: &OwnerAnnotations) -> Vec<Wave> {
        match self.pod_management_policy.as_str() {
            "Parallel" => one_wave(or_one(self.replicas), 0),
            // Each pod is made once the one before it is ready.
            _ => Vec::new(),
        }
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Replicas {
    replicas: Option<i32>,
}

/// Kubeflow's roles, whose names it takes in any case.
#[derive(Deserialize, Clone, Debug, Default)]
struct Roles(BTreeMap<Name, Replicas>);

impl Roles {
    /// `unstated` stands for a number of workers that is left out.
    fn workers_and_others(&self, unstated: u32) -> (u32, u32) {
        let of = |workers: bool, unstated: u32| {
            let roles = self.0.iter();
            let roles = roles.filter(|(role, _)| role.eq_ignore_ascii_case("worker") == workers);
            sum(roles.map(|(_, role)| role.replicas.map_or(unstated, count)))
        };
        (of(true, unstated), of(false, 1))
    }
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
    pytorch_replica_specs: Roles,
    elastic_policy: Minimums,
    run_policy: RunPolicy,
}

impl OwnerSpec for PyTorchJobSpec {
    const KIND: OwnerKind = OwnerKind::PyTorchJob;

    fn waves(&self, _: &OwnerAnnotations) -> Vec<Wave> {
        let (workers, masters) = self.pytorch_replica_specs.workers_and_others(1);
        let elastic = self.elastic_policy.min_replicas.map_or(workers, count);
        let minimum = (self.run_policy.min_available()).unwrap_or(elastic.saturating_add(masters));
        one_wave(minimum.min(workers.saturating_add(masters)), 0)
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct MpiJobSpec {
    mpi_replica_specs: Roles,
    launcher_creation_policy: Name,
    run_policy: RunPolicy,
}

impl OwnerSpec for MpiJobSpec {
    const KIND: OwnerKind = OwnerKind::MpiJob;

    fn waves(&self, _: &OwnerAnnotations) -> Vec<Wave> {
        let (workers, _) = self.mpi_replica_specs.workers_and_others(0);
        let minimum = self.run_policy.min_available().unwrap_or(u32::MAX);
        match self.launcher_creation_policy.as_str() {
            "WaitForWorkersReady" => one_wave(minimum.min(workers).saturating_add(1), 1),
            _ => one_wave(minimum.min(workers.saturating_add(1)), 0),
        }
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct RayClusterSpec {
    enable_in_tree_autoscaling: bool,
    worker_group_specs: Vec<RayWorkers>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct RayWorkers {
    replicas: i32,
    min_replicas: i32,
    max_replicas: Option<i32>,
    num_of_hosts: Option<i32>,
    suspend: bool,
}

impl OwnerSpec for RayClusterSpec {
    const KIND: OwnerKind = OwnerKind::RayCluster;

    fn waves(&self, _: &OwnerAnnotations) -> Vec<Wave> {
        let pods = |group: &RayWorkers| {
            let replicas = if self.enable_in_tree_autoscaling {
                group.min_replicas
            } else {
                group.replicas.max(group.min_replicas)
            };
            let replicas = replicas.min(group.max_replicas.unwrap_or(i32::MAX));
            count(replicas).saturating_mul(or_one(group.num_of_hosts))
        };
        let active = self.worker_group_specs.iter().filter(|own| !own.suspend);
        one_wave(sum(active.map(pods)).saturating_add(1), 0)
    }
}
