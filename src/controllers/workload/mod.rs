//! Creates the PodGroups of a Workload and sums up their status.

mod children;
mod status;

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use kube::runtime::controller::{Action, Config, Controller};
use kube::{Api, Client, ResourceExt};
use tracing::{debug, warn};

use self::children::{Child, Children, Problem};
use super::events::publish_warning;
use super::informer::{Cache, Cached, Informer};
use super::retries::Retries;
use super::{CONCURRENCY, conditions, write_params};
use crate::api::pod_group::PodGroup;
use crate::api::with_causes;
use crate::api::workload::{POD_GROUPS_CREATED, Workload, WorkloadStatus};

struct Context {
    client: Client,
    groups: Cache<Cached<PodGroup>>,
    retries: Retries,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{verb} PodGroup {name}")]
    WriteGroup {
        verb: &'static str,
        name: String,
        source: Box<kube::Error>,
    },
    #[error("writing the status")]
    WriteStatus(#[source] Box<kube::Error>),
}

impl Error {
    fn cause(&self) -> &kube::Error {
        let (Self::WriteGroup { source, .. } | Self::WriteStatus(source)) = self;
        source
    }

    /// Whether the write failed only because the cache was behind, so a watch event is on its way.
    fn is_stale_read(&self) -> bool {
        matches!(self.cause(), kube::Error::Api(status) if matches!(status.code, 404 | 409))
    }
}

pub async fn run(
    client: Client,
    workloads: Informer<Cached<Workload>>,
    groups: Informer<Cached<PodGroup>>,
) {
    let context = Arc::new(Context {
        client,
        groups: groups.cache,
        retries: Retries::default(),
    });
    Controller::for_shared_stream(workloads.changes, workloads.cache.store.clone())
        .watches_shared_stream(groups.changes, move |group| {
            workloads.cache.parents_by_name(&*group)
        })
        .reconcile_all_on(context.groups.listings())
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(reconcile, error_policy, context.clone())
        .for_each(|outcome| context.retries.observe(outcome))
        .boxed()
        .await;
}

async fn reconcile(cached: Arc<Cached<Workload>>, context: Arc<Context>) -> Result<Action, Error> {
    match &cached.0 {
        // The garbage collector is removing or orphaning its groups.
        Ok(workload) if workload.metadata.deletion_timestamp.is_some() => {}
        Ok(workload) => converge(workload, &context).await?,
        Err(error) => warn!(workload = cached.name_any(), %error, "skipping a malformed Workload"),
    }
    context.retries.succeeded(&*cached);
    Ok(Action::await_change())
}

fn error_policy(workload: Arc<Cached<Workload>>, error: &Error, context: Arc<Context>) -> Action {
    let (namespace, name) = (workload.namespace(), workload.name_any());
    let delay = context.retries.next_delay(&*workload);
    let cause = with_causes(error);
    if error.is_stale_read() {
        debug!(namespace, workload = name, cause, "the cache was behind");
    } else {
        warn!(namespace, workload = name, cause, retry_in = ?delay, "cannot reconcile a Workload");
    }
    Action::requeue(delay)
}

/// One refused write holds up neither the other groups nor the status, which reports it.
async fn converge(workload: &Workload, context: &Context) -> Result<(), Error> {
    context.groups.wait_until_listed().await;
    let groups = Children::of(workload, &context.client, &context.groups.store);
    let mut children = Vec::new();
    let mut failure = None;
    for template in &workload.spec.pod_group_templates {
        children.push(match groups.ensure(template).await {
            Ok(child) => child,
            Err(error) if error.is_stale_read() => return Err(error),
            Err(error) => {
                let problem = Problem::write_failed(&error);
                failure = Some(error);
                Child::Missing(problem)
            }
        });
    }
    let pruned = groups.prune().await;

    let status = status::sum_up(workload, &children, jiff::Timestamp::now());
    if workload.status.as_ref() != Some(&status) {
        write_status(workload, status, &context.client).await?;
    }
    failure.map_or(pruned, Err)
}

/// The write is guarded by the resourceVersion, so each new problem is announced once.
async fn write_status(
    workload: &Workload,
    status: WorkloadStatus,
    client: &Client,
) -> Result<(), Error> {
    let updated = Workload {
        status: Some(status),
        ..workload.clone()
    };
    Api::<Workload>::namespaced(client.clone(), &workload.namespace().unwrap_or_default())
        .replace_status(&workload.name_any(), &write_params(), &updated)
        .await
        .map_err(|source| Error::WriteStatus(source.into()))?;

    if let Some((reason, note)) = problem(&updated).filter(|new| problem(workload) != Some(*new)) {
        publish_warning(client, workload, "CreatePodGroups", reason, note).await;
    }
    Ok(())
}

/// The reason and the message, if the status says that a PodGroup is missing.
fn problem(workload: &Workload) -> Option<(&str, &str)> {
    conditions::find(&workload.status.as_ref()?.conditions, POD_GROUPS_CREATED)
        .filter(|condition| condition.status == "False")
        .map(|condition| (&*condition.reason, &*condition.message))
}
