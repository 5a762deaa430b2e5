//! The status of a Workload, as a function of its PodGroups.

use jiff::Timestamp;
use kube::ResourceExt;

use super::children::{Child, Problem};
use crate::api::names::POD_GROUP_SCHEDULED;
use crate::api::pod_group::{PodCounts, PodGroup};
use crate::api::workload::{POD_GROUPS_CREATED, PodGroupSummary, Workload, WorkloadStatus};
use crate::controllers::conditions::{self, ConditionDraft};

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
    let generation = workload.metadata.generation;
    let old = workload.status.as_ref().map(|old| old.conditions.clone());
    let mut conditions = old.unwrap_or_default();
    for (type_, draft) in [
        (POD_GROUPS_CREATED, created),
        (POD_GROUP_SCHEDULED, scheduled),
    ] {
        conditions::set(&mut conditions, type_, draft, generation, now);
    }
    WorkloadStatus {
        observed_generation: generation,
        scheduled: format!("{started}/{}", children.len()),
        pods: counts.fold(PodCounts::default(), add),
        pod_groups: groups.iter().map(|group| summary(group)).collect(),
        conditions,
    }
}

fn all_created(problems: &[&Problem]) -> ConditionDraft {
    let Some(first) = problems.first() else {
        return ConditionDraft::new(true, "Created", "Each template has its PodGroup");
    };
    let messages: Vec<_> = problems.iter().map(|p| p.message.as_str()).collect();
    ConditionDraft::new(false, first.reason, messages.join(". "))
}

fn all_scheduled(groups: &[&PodGroup]) -> ConditionDraft {
    let Some(first) = groups.iter().find(|group| !is_scheduled(group)) else {
        return ConditionDraft::new(true, "Scheduled", "Each PodGroup has been scheduled");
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
    ConditionDraft::new(false, reason, message)
}

fn is_scheduled(group: &PodGroup) -> bool {
    let status = group.status.as_ref();
    status
        .and_then(|status| conditions::find(&status.conditions, POD_GROUP_SCHEDULED))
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
