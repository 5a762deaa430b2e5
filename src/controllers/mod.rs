//! The reconcilers of Muster's custom resources.
//!
//! | Kind | Its `reconcile` | What is here |
//! |---|---|---|
//! | Workload | `workload::reconcile`, under a kube `Controller` | All of it |
//! | PodGroup's claims | `pod_group::claims::reconcile`, under a kube `Controller` | All of it |
//! | PodGroup | `Engine::reconcile_gangs`, in `engine/routing/settle.rs` | Its status |
//! | ProvisioningRequest | `ProvisioningRequests::reconcile`, in `engine/provisioning_requests/reconcile.rs` | Its status |
//! | NodeGroup | `NodeGroups::reconcile`, in `engine/node_groups/reconcile.rs` | Its status and finalizer |
//! | Queue | `Queues`, in `engine/queues` | Its status |
//!
//! The last four decide on room, which takes the engine's one view of the cluster, so they run there
//! and without I/O. Each ends in a report, which is a [`DesiredStatus`] for `runtime/writer` to store.

mod conditions;
mod desired_status;
mod events;
mod informer;
pub mod node_group;
mod pod_group;
mod provisioning_request;
mod queue;
mod retries;
mod workload;

use kube::Client;
use kube::api::PostParams;
use kube::runtime::watcher;

pub use self::desired_status::{DesiredStatus, EventDraft};
use self::informer::Informer;
pub use self::queue::DesiredQueue;
use crate::api::names::MUSTER;

/// How many objects a `Controller` works on at once.
const CONCURRENCY: u16 = 8;

fn write_params() -> PostParams {
    PostParams {
        field_manager: Some(MUSTER.into()),
        ..PostParams::default()
    }
}

/// Runs the `Controller`s, on one watch of PodGroups. Every step is safe to abandon and to repeat.
///
/// A deleted object stays in a shared store until each subscriber has heard of it. They are all polled
/// by this one task, on one thread, so that happens before a reconciliation can look.
pub async fn run(client: Client, watching: watcher::Config) {
    let (workloads, watch_workloads) = Informer::new(&client, &watching);
    let (groups, watch_groups) = Informer::new(&client, &watching);
    let workloads = workload::run(client.clone(), workloads, groups.clone());
    let claims = pod_group::claims::run(client, watching, groups);
    futures::future::join4(watch_workloads, watch_groups, workloads, claims).await;
}
