//! The status and finalizer of a NodeGroup, from the report of `NodeGroups::reconcile` in the engine.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::conditions::{self, ConditionDraft};
use super::desired_status::{DesiredStatus, Draft, EventDraft};
use crate::api::node_group::{HEALTHY, NodeGroupStatus, ORDERS_FINALIZER, READY};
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
        let healthy = match &self.unhealthy {
            Some(problem) => ConditionDraft::of(false, problem),
            None => ConditionDraft::new(true, HEALTHY, "nothing is wrong with its machines"),
        };
        let mut events = Vec::new();
        for (type_, draft) in [(READY, ready), (HEALTHY, healthy)] {
            let (warning, generation) = (!draft.holds, Some(self.generation));
            conditions::set(&mut status.conditions, type_, draft, generation, now);
            let news = conditions::news(&stored.conditions, &status.conditions, type_);
            let news = news.filter(|_| warning || type_ == READY);
            events.extend(news.map(|news| EventDraft::of_provisioning(news, warning)));
        }
        (status != stored).then(|| Draft {
            events,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Condition;

    #[test]
    fn a_group_that_turns_unhealthy_warns_once() {
        let mut stored = Value::Null;
        let mut report = |unready: Option<&str>| {
            let report = NodeGroupReport {
                unhealthy: unready.map(|message| Condition {
                    reason: "UnreadyNodes".into(),
                    message: message.into(),
                }),
                ..NodeGroupReport::default()
            };
            let draft = report.draft(&stored, Timestamp::UNIX_EPOCH).unwrap();
            stored = draft.status;
            let healthy = &stored["conditions"][1];
            assert_eq!(healthy["type"], HEALTHY);
            let warnings = draft.events.into_iter().filter(|event| event.warning);
            let notes = Vec::from_iter(warnings.map(|event| event.note));
            (healthy["status"] == "True", notes)
        };
        assert_eq!(report(None), (true, vec![]));
        assert_eq!(report(Some("1 node")), (false, vec!["1 node".into()]));
        assert_eq!(report(Some("2 nodes")), (false, vec![]));
        assert_eq!(report(None), (true, vec![]));
    }
}
