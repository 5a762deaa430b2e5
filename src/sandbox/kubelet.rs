//! The kubelet's part in a pod's life, without containers.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::Error;

/// A pod with this annotation succeeds once it has run for that many whole seconds.
pub const RUN_SECONDS_ANNOTATION: &str = "sandbox.muster.dev/run-seconds";

const RETRY: Duration = Duration::from_millis(200);

/// Plays the kubelet of every node until it is dropped: bound pods turn Running and Ready, and
/// terminating pods go away.
#[derive(Debug)]
#[must_use = "the kubelet stops when it is dropped"]
pub struct FakeKubelet(JoinHandle<()>);

impl FakeKubelet {
    /// Starts on the current async runtime.
    pub fn start(client: Client) -> Self {
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let reconciles = Controller::new(Api::<Pod>::all(client.clone()), bound)
            .with_config(controller::Config::default().concurrency(16))
            .run(reconcile, retry, Arc::new(client));
        Self(tokio::spawn(reconciles.for_each(|_| ready(()))))
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// How a pod ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodEnd {
    /// Its containers exit with 0.
    Succeeded,
    /// Its containers exit with 1.
    Failed,
}

/// Ends a pod, as its kubelet would when the containers exit.
pub async fn end_pod(
    client: &Client,
    namespace: &str,
    name: &str,
    end: PodEnd,
) -> Result<(), Error> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let ending = async {
        loop {
            let pod = pods.get(name).await?;
            match write_status(&pods, &pod, ended(&pod, end)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return result,
            }
        }
    };
    let action = format!("ending pod {namespace}/{name}");
    ending.await.map_err(Error::api(action))
}

async fn reconcile(pod: Arc<Pod>, client: Arc<Client>) -> Result<Action, kube::Error> {
    let pods = Api::namespaced((*client).clone(), &pod.namespace().unwrap_or_default());
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    let terminating = pod.metadata.deletion_timestamp.is_some();
    let status = match phase {
        Some("Succeeded" | "Failed") => {
            if pod.metadata.deletion_grace_period_seconds > Some(0) {
                finish_deletion(&pods, &pod).await?;
            }
            return Ok(Action::await_change());
        }
        // A kubelet reports a final phase before it lets a pod go.
        _ if terminating => ended(&pod, PodEnd::Failed),
        Some("Running") => match pod.annotations().get(RUN_SECONDS_ANNOTATION) {
            None => return Ok(Action::await_change()),
            Some(seconds) => match seconds.parse().map(|seconds| time_left(&pod, seconds)) {
                Ok(Duration::ZERO) => ended(&pod, PodEnd::Succeeded),
                Ok(left) => return Ok(Action::requeue(left.min(Duration::from_secs(3600)))),
                Err(_) => {
                    let mut status = ended(&pod, PodEnd::Failed);
                    status["message"] =
                        format!("{RUN_SECONDS_ANNOTATION} is {seconds:?}, not whole seconds")
                            .into();
                    status
                }
            },
        },
        _ => running(&pod),
    };
    write_status(&pods, &pod, status).await?;
    Ok(Action::await_change())
}

fn retry(pod: Arc<Pod>, error: &kube::Error, _: Arc<Client>) -> Action {
    tracing::debug!(pod = pod.name_any(), %error, "the fake kubelet will retry");
    Action::requeue(RETRY)
}

fn time_left(pod: &Pod, run_seconds: u32) -> Duration {
    let started = pod.status.as_ref().and_then(|s| s.start_time.as_ref());
    let ran = started.map(|time| Timestamp::now().duration_since(time.0));
    let ran = ran.and_then(|ran| Duration::try_from(ran).ok());
    // The API drops the start's fraction of a second; one more keeps a pod from ending early.
    Duration::from_secs(u64::from(run_seconds) + 1).saturating_sub(ran.unwrap_or_default())
}

fn running(pod: &Pod) -> Value {
    let now = Time(Timestamp::now());
    let mut status = status(pod, "Running", json!({"running": {"startedAt": now}}));
    status["startTime"] = json!(now);
    status
}

fn ended(pod: &Pod, end: PodEnd) -> Value {
    let (phase, code, reason) = match end {
        PodEnd::Succeeded => ("Succeeded", 0, "Completed"),
        PodEnd::Failed => ("Failed", 1, "Error"),
    };
    let exit = json!({"exitCode": code, "reason": reason, "finishedAt": Time(Timestamp::now())});
    status(pod, phase, json!({"terminated": exit}))
}

fn status(pod: &Pod, phase: &str, container_state: Value) -> Value {
    let ready = phase == "Running";
    let condition = |kind: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": Time(Timestamp::now())})
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let containers = containers.map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": ready,
            "started": ready,
            "restartCount": 0,
            "state": container_state,
        })
    });
    json!({
        "phase": phase,
        "conditions": [
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}

/// Fails with a conflict if the pod has changed, so that an ended pod never runs again.
async fn write_status(pods: &Api<Pod>, pod: &Pod, status: Value) -> Result<(), kube::Error> {
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
    let patch = Patch::Strategic(patch);
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

async fn finish_deletion(pods: &Api<Pod>, pod: &Pod) -> Result<(), kube::Error> {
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
