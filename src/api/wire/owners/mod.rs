//! The objects that make pods: which pods each makes, and when.

mod apps;
mod job_set;
mod kubeflow;
mod leader_worker_set;
mod object;
mod ray;
mod spark;
mod spark_pods;
mod template;
#[cfg(test)]
mod tests;

pub use apps::{CronJobSpec, DeploymentSpec, ReplicaSetSpec, StatefulSetSpec};
pub(super) use job_set::JobSpec;
pub use job_set::{JobSetSpec, TrainJobSpec};
pub use kubeflow::{MpiJobSpec, PyTorchJobSpec};
pub use leader_worker_set::LeaderWorkerSetSpec;
pub(super) use object::owner;
pub use object::{OwnerSpec, WireOwner};
pub use ray::{RayClusterSpec, RayJobSpec};
pub use spark::SparkApplicationSpec;
