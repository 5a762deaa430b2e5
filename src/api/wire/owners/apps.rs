//! Kubernetes' own workloads, but for the Job.

use serde::Deserialize;

use super::object::{OwnerSpec, or_one, pods};
use super::template::{Context, OwnerMeta, WirePodTemplate};
use crate::api::wire::selectors::LabelSelector;
use crate::model::{Name, OwnedPods, OwnerKind, Requirement};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetSpec {
    replicas: Option<i32>,
    pod_management_policy: Name,
    selector: LabelSelector,
    template: WirePodTemplate,
}

impl OwnerSpec for StatefulSetSpec {
    const KIND: OwnerKind = OwnerKind::StatefulSet;
    const HAS_STAGES: bool = true;

    fn pod_sets(&self, context: &Context<'_>) -> Vec<OwnedPods> {
        vec![match self.pod_management_policy.as_str() {
            "Parallel" => pods("", or_one(self.replicas)),
            // Each pod is made once the one before it is ready.
            _ => OwnedPods {
                expected: or_one(self.replicas).saturating_sub(1),
                template: self.template.read(context, &[]),
                ..pods("", 1)
            },
        }]
    }

    fn templates(&self) -> Vec<(&str, &OwnerMeta)> {
        vec![("", &self.template.metadata)]
    }

    fn selector(&self) -> Option<Vec<Requirement>> {
        self.selector.requirements()
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct ReplicaSetSpec {
    selector: LabelSelector,
}

impl OwnerSpec for ReplicaSetSpec {
    const KIND: OwnerKind = OwnerKind::ReplicaSet;

    fn selector(&self) -> Option<Vec<Requirement>> {
        self.selector.requirements()
    }
}

#[derive(Deserialize, Clone, Debug)]
pub struct DeploymentSpec(ReplicaSetSpec);

impl OwnerSpec for DeploymentSpec {
    const KIND: OwnerKind = OwnerKind::Deployment;

    fn selector(&self) -> Option<Vec<Requirement>> {
        self.0.selector()
    }
}

#[derive(Deserialize, Clone, Debug)]
pub struct CronJobSpec {}

impl OwnerSpec for CronJobSpec {
    const KIND: OwnerKind = OwnerKind::CronJob;
}
