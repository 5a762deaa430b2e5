//! The statuses that a kubelet writes, as patches.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::admission::Refusal;
use super::start_time;

/// A refused pod has no containers, and gets no conditions.
pub fn refused(pod: &Pod, refusal: &Refusal) -> Value {
    json!({
        "phase": "Failed",
        "reason": refusal.reason,
        "message": format!("Pod was rejected: {}", refusal.message),
        "startTime": now(),
        "observedGeneration": pod.metadata.generation,
    })
}

pub fn creating(pod: &Pod) -> Value {
    let waiting = json!({"waiting": {"reason": "ContainerCreating"}});
    status(pod, "Pending", json!({"state": waiting}))
}

pub fn running(pod: &Pod) -> Value {
    status(pod, "Running", json!({"state": started()}))
}

/// The containers have exited by themselves, so the pod's `restartPolicy` decides what follows.
pub fn exited(pod: &Pod, code: i32) -> Value {
    let restarts = match pod.spec.as_ref().and_then(|s| s.restart_policy.as_deref()) {
        Some("Never") => false,
        Some("OnFailure") => code != 0,
        _ => true,
    };
    if !restarts || pod.metadata.deletion_timestamp.is_some() {
        return ended(pod, code);
    }
    let restarted = json!({
        "state": started(),
        "lastState": terminated(pod, code),
        "restartCount": restart_count(pod).saturating_add(1),
    });
    status(pod, "Running", restarted)
}

/// The containers have exited for good. Their code decides the phase, even if they were told to stop.
pub fn ended(pod: &Pod, code: i32) -> Value {
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    status(pod, phase, json!({"state": terminated(pod, code)}))
}

/// When the pod's containers last started, if they run.
pub fn running_since(pod: &Pod) -> Option<&Time> {
    let running = first_container(pod)?.state.as_ref()?.running.as_ref()?;
    running.started_at.as_ref()
}

fn first_container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

fn restart_count(pod: &Pod) -> i32 {
    first_container(pod).map_or(0, |container| container.restart_count)
}

fn now() -> Time {
    Time(Timestamp::now())
}

fn started() -> Value {
    json!({"running": {"startedAt": now()}})
}

fn terminated(pod: &Pod, code: i32) -> Value {
    json!({"terminated": {
        "exitCode": code,
        "reason": if code == 0 { "Completed" } else { "Error" },
        "startedAt": running_since(pod).cloned().unwrap_or_else(now),
        "finishedAt": now(),
    }})
}

/// `fields` go into the status of every container.
fn status(pod: &Pod, phase: &str, fields: Value) -> Value {
    let is_running = phase == "Running";
    let container = |container: &Container| {
        let mut status = fields.clone();
        status["name"] = json!(container.name);
        status["image"] = json!(container.image);
        status["imageID"] = "".into();
        status["ready"] = is_running.into();
        status["started"] = is_running.into();
        if status["restartCount"].is_null() {
            status["restartCount"] = restart_count(pod).into();
        }
        status
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);

    let condition = |kind: &str, holds: bool, reason: Option<&str>| {
        let status = if holds { "True" } else { "False" };
        let before = pod.status.iter().flat_map(|s| &s.conditions).flatten();
        let unchanged = before.filter(|c| c.type_ == kind && c.status == status);
        let since = unchanged
            .flat_map(|c| c.last_transition_time.clone())
            .next();
        let since = since.unwrap_or_else(now);
        json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": since})
    };
    let why_not_ready = match phase {
        "Running" => None,
        "Succeeded" => Some("PodCompleted"),
        "Failed" => Some("PodFailed"),
        _ => Some("ContainersNotReady"),
    };
    let completed = why_not_ready.filter(|_| phase == "Succeeded");
    json!({
        "phase": phase,
        "startTime": start_time(pod).cloned().unwrap_or_else(now),
        "observedGeneration": pod.metadata.generation,
        "conditions": [
            condition("PodReadyToStartContainers", is_running, None),
            condition("Initialized", true, completed),
            condition("Ready", is_running, why_not_ready),
            condition("ContainersReady", is_running, why_not_ready),
            condition("PodScheduled", true, None),
        ],
        "containerStatuses": Vec::from_iter(containers.map(container)),
    })
}
