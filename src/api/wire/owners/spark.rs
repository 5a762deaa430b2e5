//! The SparkApplications of Kubeflow's Spark operator.

use serde::Deserialize;
use serde_json::Value;

use super::object::{OwnerSpec, pods};
use super::spark_pods::{Application, RoleSpec};
use super::template::{Context, OwnerMeta};
use crate::api::wire::job_part::{SPARK_DRIVER, SPARK_EXECUTOR};
use crate::model::{OwnedPods, OwnerKind};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct SparkApplicationSpec {
    #[serde(flatten)]
    application: Application,
    driver: RoleSpec,
    executor: RoleSpec,
    dynamic_allocation: DynamicAllocation,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct DynamicAllocation {
    enabled: bool,
    initial_executors: Option<u32>,
    min_executors: Option<u32>,
}

impl SparkApplicationSpec {
    /// For each role, its name, the spec of its pods, and how many there are at first.
    pub fn first_pods(&self) -> [(&'static str, Option<Value>, u32); 2] {
        let roles = [
            (
                "driver",
                &self.driver,
                self.application.has_driver_pod().into(),
            ),
            ("executor", &self.executor, self.initial_executors()),
        ];
        roles.map(|(name, role, count)| (name, self.application.pod(name, role), count))
    }

    /// How many the driver asks for as it starts.
    fn initial_executors(&self) -> u32 {
        let (application, dynamic) = (&self.application, &self.dynamic_allocation);
        let instances = self
            .executor
            .instances
            .or(application.setting("spark.executor.instances"));
        if !dynamic.enabled && application.setting("spark.dynamicAllocation.enabled") != Some(true)
        {
            return instances.unwrap_or(1);
        }
        let stated = |field: Option<u32>, key| {
            field
                .filter(|_| dynamic.enabled)
                .or(application.setting(key))
        };
        let initial = stated(
            dynamic.initial_executors,
            "spark.dynamicAllocation.initialExecutors",
        );
        let least = stated(
            dynamic.min_executors,
            "spark.dynamicAllocation.minExecutors",
        );
        instances.max(initial).max(least).unwrap_or(0)
    }
}

impl OwnerSpec for SparkApplicationSpec {
    const KIND: OwnerKind = OwnerKind::SparkApplication;
    const HAS_STAGES: bool = true;

    /// Executors come in batches and outlive each other's loss, so none waits for another.
    fn pod_sets(&self, context: &Context<'_>) -> Vec<OwnedPods> {
        let labels = [
            ("sparkoperator.k8s.io/app-name", context.name()),
            ("spark-role", "executor"),
        ];
        let spec = self.application.pod("executor", &self.executor);
        let executors = OwnedPods {
            expected: self.initial_executors(),
            template: spec
                .and_then(|spec| context.template(&self.executor.metadata, &labels, spec)),
            ..pods(SPARK_EXECUTOR, 0)
        };
        vec![
            executors,
            pods(SPARK_DRIVER, self.application.has_driver_pod().into()),
        ]
    }

    fn templates(&self) -> Vec<(&str, &OwnerMeta)> {
        let roles = [
            (SPARK_DRIVER, &self.driver),
            (SPARK_EXECUTOR, &self.executor),
        ]
        .into_iter();
        roles
            .flat_map(|(name, role)| [(name, &role.metadata), (name, &role.template.metadata)])
            .collect()
    }
}
