//! The kubelet's part in a pod's life, without containers.
//!
//! `tests/e2e/kubelet.rs` holds this and a real kubelet to the same outcomes.

mod admission;
mod status;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Error;
use admission::Admission;

/// The containers of a pod with this annotation exit with 0 after that many whole seconds.
pub const RUN_SECONDS_ANNOTATION: &str = "sandbox.muster.dev/run-seconds";

/// The containers of a pod with this annotation take that many whole seconds to obey a SIGTERM.
/// They are killed if the grace period ends first.
pub const SHUTDOWN_SECONDS_ANNOTATION: &str = "sandbox.muster.dev/shutdown-seconds";

const EXIT_ON_SIGKILL: i32 = 137;
const EXIT_ON_SIGTERM: i32 = 143;

const RETRY: Duration = Duration::from_millis(200);
/// Nodes and claims are not watched, so a pod that waits for one looks again this often.
const POLL: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Plays the kubelet of every node until it is dropped: bound pods are refused or run, and
/// terminating pods go away. A node that is absent, or whose `Ready` is `Unknown`, has no kubelet.
#[derive(Debug)]
#[must_use = "the kubelet stops when it is dropped"]
pub struct FakeKubelet {
    _task: JoinSet<()>,
}

impl FakeKubelet {
    /// Starts on the current async runtime.
    pub fn start(client: Client) -> Self {
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let controller = Controller::new(Api::<Pod>::all(client.clone()), bound)
            .with_config(controller::Config::default().concurrency(16));
        let admission = Admission::new(controller.store());
        let reconciles = controller.run(reconcile, retry, Arc::new(Context { client, admission }));
        let _task = JoinSet::from_iter([reconciles.for_each(|_| ready(()))]);
        Self { _task }
    }
}

/// How a pod's containers end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodEnd {
    /// They exit with 0.
    Succeeded,
    /// They exit with 1.
    Failed,
}

/// Has a pod's containers exit. That ends the pod, unless its `restartPolicy` starts them again.
pub async fn end_pod(
    client: &Client,
    namespace: &str,
    name: &str,
    end: PodEnd,
) -> Result<(), Error> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let code = i32::from(end == PodEnd::Failed);
    let ending = async {
        loop {
            let pod = pods.get(name).await?;
            match write_status(&pods, &pod, status::exited(&pod, code)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return result,
            }
        }
    };
    let action = format!("ending pod {namespace}/{name}");
    ending.await.map_err(Error::api(action))
}

struct Context {
    client: Client,
    admission: Admission,
}

/// What a pod needs of its kubelet next.
enum Step {
    Start,
    Report(Value),
    Remove,
}

async fn reconcile(pod: Arc<Pod>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let Context { client, admission } = &*context;
    let Some((due, step)) = next_step(&pod) else {
        return Ok(Action::await_change());
    };
    let left = Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
    if !left.is_zero() {
        return Ok(Action::requeue(left.min(LONGEST_SLEEP)));
    }
    let node = Api::<Node>::all(client.clone());
    let Some(node) = node.get_opt(node_name(&pod)).await?.filter(has_kubelet) else {
        return Ok(Action::requeue(POLL));
    };

    let pods = Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let status = match step {
        Step::Remove => return remove(&pods, &pod).await.map(|()| Action::await_change()),
        Step::Report(status) => status,
        Step::Start => match admission.admit(&pod, &node) {
            Err(refusal) => status::refused(&pod, &refusal),
            Ok(()) if has_its_claims(client, &pod).await? => status::running(&pod),
            Ok(()) if start_time(&pod).is_none() => status::creating(&pod),
            Ok(()) => return Ok(Action::requeue(POLL)),
        },
    };
    write_status(&pods, &pod, status).await?;
    Ok(Action::await_change())
}

fn retry(pod: Arc<Pod>, error: &kube::Error, _: Arc<Context>) -> Action {
    tracing::debug!(pod = pod.name_any(), %error, "the fake kubelet will retry");
    Action::requeue(RETRY)
}

/// The step, and when it is due.
fn next_step(pod: &Pod) -> Option<(Timestamp, Step)> {
    let now = Timestamp::now();
    if has_ended(pod) {
        let is_awaited = pod.metadata.deletion_grace_period_seconds > Some(0);
        return is_awaited.then_some((now, Step::Remove));
    }
    let next = next_status(pod).unwrap_or_else(|message| {
        let mut status = status::ended(pod, 1);
        status["message"] = message.into();
        Some((now, status))
    });
    match next {
        Some((due, status)) if due <= now || phase(pod) == "Running" => {
            Some((due, Step::Report(status)))
        }
        _ => (phase(pod) != "Running").then_some((now, Step::Start)),
    }
}

/// How and when the pod's containers will next exit. An error describes a bad annotation.
fn next_status(pod: &Pod) -> Result<Option<(Timestamp, Value)>, String> {
    let shutdown = seconds(pod, SHUTDOWN_SECONDS_ANNOTATION)?.unwrap_or(0);
    let run = seconds(pod, RUN_SECONDS_ANNOTATION)?;

    // A kubelet reports a final phase before it lets a pod go.
    if let Some(grace_ends) = &pod.metadata.deletion_timestamp {
        let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let (due, code) = match shutdown {
            _ if phase(pod) != "Running" => (Timestamp::now(), EXIT_ON_SIGKILL),
            0 => (Timestamp::now(), EXIT_ON_SIGTERM),
            _ if shutdown < grace => (after(grace_ends, shutdown - grace), EXIT_ON_SIGTERM),
            _ => (after(grace_ends, 0), EXIT_ON_SIGKILL),
        };
        return Ok(Some((due, status::ended(pod, code))));
    }

    let finish = run.zip(status::running_since(pod));
    let finish = finish.map(|(run, since)| (after(since, run), status::exited(pod, 0)));
    let deadline = pod.spec.as_ref().and_then(|s| s.active_deadline_seconds);
    let deadline = deadline.zip(start_time(pod)).map(|(deadline, start)| {
        let mut status = status::ended(pod, EXIT_ON_SIGTERM);
        status["reason"] = "DeadlineExceeded".into();
        status["message"] = "the pod ran past its activeDeadlineSeconds".into();
        (after(start, deadline), status)
    });
    Ok(finish.into_iter().chain(deadline).min_by_key(|end| end.0))
}

fn seconds(pod: &Pod, annotation: &str) -> Result<Option<i64>, String> {
    let parse = |text: &String| match text.parse::<u32>() {
        Ok(seconds) => Ok(seconds.into()),
        Err(_) => Err(format!("{annotation} is {text:?}, not whole seconds")),
    };
    pod.annotations().get(annotation).map(parse).transpose()
}

/// The API drops a time's fraction of a second; one more keeps anything from happening early.
fn after(time: &Time, seconds: i64) -> Timestamp {
    let wait = SignedDuration::from_secs(seconds.saturating_add(1));
    time.0.checked_add(wait).unwrap_or(Timestamp::MAX)
}

fn has_kubelet(node: &Node) -> bool {
    let conditions = node.status.iter().flat_map(|status| &status.conditions);
    !(conditions.flatten()).any(|c| c.type_ == "Ready" && c.status == "Unknown")
}

/// A kubelet prepares only a claim that is reserved for the pod, and starts no container before that.
async fn has_its_claims(client: &Client, pod: &Pod) -> Result<bool, kube::Error> {
    let namespace = pod.namespace().unwrap_or_default();
    let claims = Api::<ResourceClaim>::namespaced(client.clone(), &namespace);
    let entries = pod.spec.as_ref().and_then(|s| s.resource_claims.as_deref());
    let made = (pod.status.as_ref()).and_then(|s| s.resource_claim_statuses.as_deref());
    for entry in entries.unwrap_or_default() {
        let made = made.and_then(|made| made.iter().find(|made| made.name == entry.name));
        let name = match (&entry.resource_claim_name, made) {
            (Some(name), _) => Some(name),
            (None, Some(made)) => made.resource_claim_name.as_ref(),
            (None, None) => return Ok(false),
        };
        // A status without a name says that the pod needs no claim after all.
        let Some(name) = name else { continue };
        let status = claims.get_opt(name).await?.and_then(|claim| claim.status);
        let users = status.and_then(|status| status.reserved_for);
        if !(users.iter().flatten()).any(|user| Some(&user.uid) == pod.metadata.uid.as_ref()) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn phase(pod: &Pod) -> &str {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    phase.unwrap_or_default()
}

fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

fn node_name(pod: &Pod) -> &str {
    let name = pod.spec.as_ref().and_then(|s| s.node_name.as_deref());
    name.unwrap_or_default()
}

/// When its kubelet admitted it.
fn start_time(pod: &Pod) -> Option<&Time> {
    pod.status.as_ref()?.start_time.as_ref()
}

/// Fails with a conflict if the pod has changed, so that an ended pod never runs again.
async fn write_status(pods: &Api<Pod>, pod: &Pod, status: Value) -> Result<(), kube::Error> {
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
    let patch = Patch::Strategic(patch);
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

async fn remove(pods: &Api<Pod>, pod: &Pod) -> Result<(), kube::Error> {
    let this_pod = Preconditions {
        uid: pod.uid(),
        resource_version: None,
    };
    let now = DeleteParams::default()
        .grace_period(0)
        .preconditions(this_pod);
    pods.delete(&pod.name_any(), &now).await?;
    Ok(())
}
