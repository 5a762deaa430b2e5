//! The status of a Workload, as a function of its PodGroups.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;

use super::children::{Child, Problem};
use crate::api::names::POD_GROUP_SCHEDULED;
use crate::api::pod_group::{PodCounts, PodGroup};
use crate::api::workload::{POD_GROUPS_CREATED, PodGroupSummary, Workload, WorkloadStatus};

/// A condition, without its type and times.
#[derive(Clone)]
struct Verdict {
    holds: bool,
    reason: String,
    message: String,
}

/// Equals the Workload's present status if nothing has changed, whatever `now` is.
pub fn sum_up(workload: &Workload, children: &[Child], now: Timestamp) -> WorkloadStatus {
    let (mut groups, mut problems) = (Vec::new(), Vec::new());
    for child in children {
        match child {
            Child::Owned(group) => groups.push(&**group),
            Child::Missing(problem) => problems.push(problem),
        }
    }
    let created = all_created(&problems);
    let scheduled = if created.holds {
        all_scheduled(&groups)
    } else {
        created.clone()
    };
    let started = groups.iter().filter(|group| is_scheduled(group)).count();
    let counts = groups.iter().filter_map(|g| Some(g.status.as_ref()?.pods));
    WorkloadStatus {
        observed_generation: workload.metadata.generation,
        scheduled: format!("{started}/{}", children.len()),
        pods: counts.fold(PodCounts::default(), add),
        pod_groups: groups.iter().map(|group| summary(group)).collect(),
        conditions: vec![
            stamp(workload, POD_GROUPS_CREATED, created, now),
            stamp(workload, POD_GROUP_SCHEDULED, scheduled, now),
        ],
    }
}

pub fn condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

fn all_created(problems: &[&Problem]) -> Verdict {
    let Some(first) = problems.first() else {
        return Verdict {
            holds: true,
            reason: "Created".into(),
            message: "Each template has its PodGroup".into(),
        };
    };
    let messages: Vec<_> = problems.iter().map(|p| p.message.as_str()).collect();
    Verdict {
        holds: false,
        reason: first.reason.into(),
        message: messages.join(". "),
    }
}

fn all_scheduled(groups: &[&PodGroup]) -> Verdict {
    let Some(first) = groups.iter().find(|group| !is_scheduled(group)) else {
        return Verdict {
            holds: true,
            reason: "Scheduled".into(),
            message: "Each PodGroup has been scheduled".into(),
        };
    };
    let name = first.name_any();
    let (reason, message) = match first.status.as_ref().and_then(|s| s.waiting.as_ref()) {
        Some(waiting) => (
            waiting.reason.clone(),
            format!("PodGroup {name}: {}", waiting.message),
        ),
        None => (
            "Pending".into(),
            format!("PodGroup {name} has not been scheduled yet"),
        ),
    };
    Verdict {
        holds: false,
        reason,
        message,
    }
}

fn is_scheduled(group: &PodGroup) -> bool {
    let status = group.status.as_ref();
    status
        .and_then(|status| condition(&status.conditions, POD_GROUP_SCHEDULED))
        .is_some_and(|condition| condition.status == "True")
}

fn summary(group: &PodGroup) -> PodGroupSummary {
    PodGroupSummary {
        name: group.name_any(),
        phase: group.status.as_ref().and_then(|status| status.phase),
    }
}

fn add(a: PodCounts, b: PodCounts) -> PodCounts {
    PodCounts {
        pending: a.pending.saturating_add(b.pending),
        held: a.held.saturating_add(b.held),
        bound: a.bound.saturating_add(b.bound),
        terminating: a.terminating.saturating_add(b.terminating),
        succeeded: a.succeeded.saturating_add(b.succeeded),
        failed: a.failed.saturating_add(b.failed),
    }
}

/// Keeps the time of the last transition unless this is one.
fn stamp(workload: &Workload, type_: &str, verdict: Verdict, now: Timestamp) -> Condition {
    let status = if verdict.holds { "True" } else { "False" };
    let since = (workload.status.as_ref())
        .and_then(|old| condition(&old.conditions, type_))
        .filter(|old| old.status == status)
        .map_or(Time(now), |old| old.last_transition_time.clone());
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: verdict.reason,
        message: verdict.message,
        observed_generation: workload.metadata.generation,
        last_transition_time: since,
    }
}
