//! The status of another project's PodGroup, as that project's own scheduler would write it.
//!
//! Each is a merge patch of the fields that Muster keeps. What others wrote beside them stays.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::status::{announce, scheduled};
use crate::controllers::conditions;
use crate::controllers::desired_status::Draft;
use crate::model::{Dialect, GroupReport, Phase};

pub fn draft(
    dialect: Dialect,
    report: &GroupReport,
    stored: &Value,
    now: Timestamp,
) -> Option<Draft> {
    let status = match dialect {
        Dialect::Native => native(report, stored, now),
        Dialect::Coscheduling => with_counts(report, coscheduling_phase(report)),
        Dialect::Volcano => volcano(report, stored, now),
    };
    let mut fields = status.as_object()?.iter();
    // Go leaves out a count of zero.
    let differs = fields.any(|(key, new)| stored.get(key).unwrap_or(&json!(0)) != new);
    let is_news = status["phase"] != stored["phase"] || reasons(&status).ne(reasons(stored));
    differs.then(|| Draft {
        events: Vec::from_iter(is_news.then(|| announce(report))),
        status,
    })
}

fn conditions_of(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn reasons(status: &Value) -> impl Iterator<Item = &Value> {
    conditions_of(status).map(|condition| &condition["reason"])
}

/// The condition never turns false again, and has one of three reasons.
fn native(report: &GroupReport, stored: &Value, now: Timestamp) -> Value {
    let type_ = match report.foreign_version.as_deref() {
        Some("scheduling.k8s.io/v1alpha2") => "PodGroupScheduled",
        _ => "PodGroupInitiallyScheduled",
    };
    let mut all: Vec<_> = Deserialize::deserialize(&stored["conditions"]).unwrap_or_default();
    let settled = conditions::find(&all, type_).is_some_and(|old| old.status == "True");
    let mut draft = scheduled(report);
    if settled || !(draft.holds || report.waiting.is_some()) {
        return json!({});
    }
    if !draft.holds && draft.reason != "SchedulerError" {
        draft.reason = "Unschedulable".into();
    }
    conditions::set(&mut all, type_, draft, Some(report.generation), now);
    json!({"conditions": all})
}

fn with_counts(GroupReport { counts, .. }: &GroupReport, phase: &str) -> Value {
    json!({"phase": phase, "running": counts.bound, "succeeded": counts.succeeded, "failed": counts.failed})
}

fn coscheduling_phase(GroupReport { phase, counts, .. }: &GroupReport) -> &'static str {
    match phase {
        Phase::Finished => "Finished",
        Phase::Scheduled => "Running",
        _ if counts.failed > 0 && counts.pending + counts.held + counts.bound == 0 => "Failed",
        Phase::Waiting => "Pending",
        _ => "Scheduling",
    }
}

fn volcano(report: &GroupReport, stored: &Value, now: Timestamp) -> Value {
    let phase = match report.phase {
        _ if report.awaits_admission => "Pending",
        Phase::Finished => "Completed",
        Phase::Scheduled => "Running",
        Phase::Unschedulable if report.counts.bound > 0 => "Unknown",
        _ => "Inqueue",
    };
    let mut status = with_counts(report, phase);
    let (type_, reason, message) = match (report.phase, &report.waiting) {
        (Phase::Scheduled | Phase::Finished, _) => {
            ("Scheduled", "tasks in gang are ready to be scheduled", "")
        }
        (Phase::Waiting, Some(condition)) if !report.awaits_admission => {
            ("Unschedulable", "NotEnoughTasks", &*condition.message)
        }
        (_, Some(condition)) => ("Unschedulable", "NotEnoughResources", &*condition.message),
        (_, None) => return status,
    };
    let is_ours = |old: &&Value| old["type"] == "Scheduled" || old["type"] == "Unschedulable";
    let since = conditions_of(stored).find(|old| old["type"] == type_);
    let since = since.and_then(|old| old.get("lastTransitionTime").cloned());
    let ours = json!({
        "type": type_,
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": since.unwrap_or_else(|| format!("{now:.0}").into()),
    });
    let others = conditions_of(stored).filter(|old| !is_ours(old)).cloned();
    status["conditions"] = others.chain([ours]).collect();
    status
}
