//! RayClusters.

use serde::Deserialize;

use super::object::{OwnerSpec, or_one, pods};
use super::template::{Context, Marked, OwnerMeta};
use crate::api::wire::job_part::RAY_HEAD;
use crate::api::wire::meta::count;
use crate::model::{Name, OwnedPods, OwnerKind};

/// It makes a RayCluster.
#[derive(Deserialize, Clone, Debug)]
pub struct RayJobSpec {}

impl OwnerSpec for RayJobSpec {
    const KIND: OwnerKind = OwnerKind::RayJob;
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct RayClusterSpec {
    enable_in_tree_autoscaling: bool,
    head_group_spec: RayGroup,
    worker_group_specs: Vec<RayGroup>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct RayGroup {
    group_name: Name,
    replicas: i32,
    min_replicas: i32,
    max_replicas: Option<i32>,
    num_of_hosts: Option<i32>,
    suspend: bool,
    template: Marked,
}

impl OwnerSpec for RayClusterSpec {
    const KIND: OwnerKind = OwnerKind::RayCluster;

    fn pod_sets(&self, _: &Context<'_>) -> Vec<OwnedPods> {
        let workers = |group: &RayGroup| {
            let replicas = match self.enable_in_tree_autoscaling {
                true => group.min_replicas,
                false => group.replicas.max(group.min_replicas),
            };
            let replicas = count(replicas.min(group.max_replicas.unwrap_or(i32::MAX)));
            let unit = or_one(group.num_of_hosts);
            OwnedPods {
                unit,
                ..pods(&group.group_name, replicas.saturating_mul(unit))
            }
        };
        let active = self.worker_group_specs.iter().filter(|own| !own.suspend);
        active.map(workers).chain([pods(RAY_HEAD, 1)]).collect()
    }

    fn templates(&self) -> Vec<(&str, &OwnerMeta)> {
        let workers = self
            .worker_group_specs
            .iter()
            .map(|it| (it.group_name.as_str(), it));
        let groups = workers.chain([(RAY_HEAD, &self.head_group_spec)]);
        groups
            .map(|(role, group)| (role, &group.template.metadata))
            .collect()
    }
}
