//! The status and finalizer of a NodeGroup, from the report of `NodeGroups::reconcile` in the engine.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::conditions::{self, ConditionDraft};
use super::desired_status::{DesiredStatus, Draft, EventDraft};
use crate::api::node_group::{NodeGroupStatus, ORDERS_FINALIZER, READY};
use crate::engine::{ScalingEvent, ScalingEventKind};
use crate::model::NodeGroupReport;

impl DesiredStatus for NodeGroupReport {
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft> {
        let stored = NodeGroupStatus::deserialize(stored).unwrap_or_default();
        let mut status = NodeGroupStatus {
            conditions: stored.conditions.clone(),
            ..NodeGroupStatus::from_report(self)
        };
        let ready = match &self.problem {
            Some(problem) => ConditionDraft::of(false, problem),
            None => ConditionDraft::new(true, READY, "nodes can be ordered from the group"),
        };
        conditions::set(
            &mut status.conditions,
            READY,
            ready,
            Some(self.generation),
            now,
        );
        let news = conditions::news(&stored.conditions, &status.conditions, READY)
            .map(|news| EventDraft::of_provisioning(news, self.problem.is_some()));
        (status != stored).then(|| Draft {
            events: Vec::from_iter(news),
            status: serde_json::to_value(status).unwrap_or_default(),
        })
    }

    fn finalizer(&self) -> Option<(&'static str, bool)> {
        Some((ORDERS_FINALIZER, self.finalizer))
    }
}

pub fn announce(ScalingEvent { kind, nodes, .. }: &ScalingEvent) -> EventDraft {
    let nodes = match nodes {
        1 => "1 node".into(),
        count => format!("{count} nodes"),
    };
    let (reason, note) = match kind {
        ScalingEventKind::Ordered => ("Ordered", format!("ordered {nodes}")),
        ScalingEventKind::Delivered(took) => {
            let took = humantime::format_duration(Duration::from_secs(took.as_secs()));
            ("Delivered", format!("{nodes} became usable in {took}"))
        }
        ScalingEventKind::Failed(why) => {
            ("OrderFailed", format!("an order of {nodes} failed: {why}"))
        }
        ScalingEventKind::Unhealthy(what) => {
            ("RemovedUnhealthy", format!("removing {nodes} that {what}"))
        }
        ScalingEventKind::GivenBack => ("GivenBack", format!("gave back {nodes}")),
        ScalingEventKind::ScaledDown => ("ScaledDown", format!("scaled down by {nodes}")),
    };
    EventDraft {
        warning: matches!(
            kind,
            ScalingEventKind::Failed(_) | ScalingEventKind::Unhealthy(_)
        ),
        action: "Provisioning",
        reason: reason.into(),
        note,
    }
}
