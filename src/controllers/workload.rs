//! Creates the PodGroups of a Workload and sums up their status.

mod cache;
mod children;
mod status;

use std::convert::Infallible;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::events::Event;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use self::cache::Cache;
use self::children::{Child, Children, Problem};
use super::group_claims;
use super::reconciling::{CONCURRENCY, Cached, publish, warning, write_params};
use super::retries::Retries;
use crate::api::with_causes;
use crate::api::workload::{POD_GROUPS_CREATED, Workload, WorkloadStatus};

struct Context {
    client: Client,
    cache: Cache,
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

/// Reconciles Workloads, and the claims of PodGroups, until `shutdown`. Every step is safe to abandon and to repeat.
pub async fn run(client: Client, watching: watcher::Config, shutdown: CancellationToken) {
    let (feed, claims) = group_claims::reconciler(client.clone(), watching.clone());
    let (cache, changes) = cache::watch(&client, &watching, feed);
    let workloads = cache.workloads();
    let context = Arc::new(Context {
        client,
        cache,
        retries: Retries::default(),
    });
    let controller = applier(
        |workload, context| reconcile(workload, context).boxed(),
        retry,
        Arc::clone(&context),
        workloads,
        changes.map(Ok::<_, Infallible>),
        Config::default().concurrency(CONCURRENCY),
    )
    .for_each(|outcome| {
        if let Err(kube::runtime::controller::Error::ObjectNotFound(gone)) = outcome {
            context.retries.forget(gone.namespace, gone.name);
        }
        std::future::ready(())
    })
    .boxed();
    shutdown
        .run_until_cancelled(futures::future::join(controller, claims))
        .await;
}

async fn reconcile(cached: Arc<Cached<Workload>>, context: Arc<Context>) -> Result<Action, Error> {
    match &cached.0 {
        // The garbage collector is removing or orphaning its groups.
        Ok(workload) if workload.metadata.deletion_timestamp.is_some() => {}
        Ok(workload) => converge(workload, &context).await?,
        Err(error) => warn!(workload = cached.name_any(), %error, "skipping a malformed Workload"),
    }
    context
        .retries
        .forget(cached.namespace(), cached.name_any());
    Ok(Action::await_change())
}

fn retry(workload: Arc<Cached<Workload>>, error: &Error, context: Arc<Context>) -> Action {
    let (namespace, name) = (workload.namespace(), workload.name_any());
    let delay = context.retries.next_delay(namespace.clone(), name.clone());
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
    context.cache.wait_for_groups().await;
    let groups = Children::of(workload, &context.client, &context.cache);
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
    let event = new_warning(workload.status.as_ref(), &status);
    let updated = Workload {
        status: Some(status),
        ..workload.clone()
    };
    Api::<Workload>::namespaced(client.clone(), &workload.namespace().unwrap_or_default())
        .replace_status(&workload.name_any(), &write_params(), &updated)
        .await
        .map_err(|source| Error::WriteStatus(source.into()))?;

    if let Some(event) = event
        && let Err(error) = publish(client, &event, &workload.object_ref(&())).await
    {
        warn!(cause = with_causes(&error), "dropping a Workload's event");
    }
    Ok(())
}

fn new_warning(old: Option<&WorkloadStatus>, new: &WorkloadStatus) -> Option<Event> {
    let problem = |status: &WorkloadStatus| {
        super::conditions::find(&status.conditions, POD_GROUPS_CREATED)
            .filter(|condition| condition.status == "False")
            .map(|condition| (condition.reason.clone(), condition.message.clone()))
    };
    let (reason, note) = problem(new).filter(|new| old.and_then(problem).as_ref() != Some(new))?;
    Some(warning("CreatePodGroups", reason, note))
}
