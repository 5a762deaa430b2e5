//! The status of a ProvisioningRequest, from the report of `ProvisioningRequests::reconcile` in the engine.

use jiff::Timestamp;
use serde_json::Value;

use super::conditions::{self, ConditionDraft};
use super::desired_status::{DesiredStatus, Draft, EventDraft};
use crate::api::booking;
use crate::api::provisioning_request::{ProvisioningRequestStatus, condition, reason};
use crate::api::wire::{acceptor, ending_condition, request_status};
use crate::model::{Acceptor, Ending, Provisioned, RequestReport};

impl DesiredStatus for RequestReport {
    fn draft(&self, stored: &Value, now: Timestamp) -> Option<Draft> {
        // Another controller may have come first since the engine decided.
        let stored = request_status(stored).filter(|s| acceptor(s) != Some(Acceptor::Other))?;
        let mut status = stored.clone();
        let mut set = |type_, draft| {
            conditions::set(
                &mut status.conditions,
                type_,
                draft,
                Some(self.generation),
                now,
            )
        };
        let accepted = ConditionDraft::new(true, reason::ACCEPTED, "Muster serves this request");
        set(condition::ACCEPTED, accepted);
        let Provisioned { holds, condition } = &self.provisioned;
        set(
            condition::PROVISIONED,
            ConditionDraft::of(*holds, condition),
        );
        if let Some((ending, condition)) = &self.ended {
            set(
                ending_condition(*ending),
                ConditionDraft::of(true, condition),
            );
        }
        booking::encode(&self.booking, &mut status.provisioning_class_details);
        (status != stored).then(|| Draft {
            events: announce(self, &stored, &status),
            status: serde_json::to_value(status).unwrap_or_default(),
        })
    }
}

fn announce(
    report: &RequestReport,
    old: &ProvisioningRequestStatus,
    new: &ProvisioningRequestStatus,
) -> Vec<EventDraft> {
    let not_found = report.provisioned.condition.reason == reason::CAPACITY_IS_NOT_FOUND;
    let ending = (report.ended.as_ref())
        .map(|(ending, _)| (ending_condition(*ending), *ending != Ending::BookingExpired));
    [(condition::PROVISIONED, not_found)]
        .into_iter()
        .chain(ending)
        .filter_map(|(type_, warning)| {
            let news = conditions::news(&old.conditions, &new.conditions, type_)?;
            Some(EventDraft::of_provisioning(news, warning))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BookingRecord, Condition, Uid};

    fn report(reason: &str, message: &str) -> RequestReport {
        let condition = Condition {
            reason: reason.into(),
            message: message.into(),
        };
        RequestReport {
            uid: Uid::default(),
            generation: 1,
            provisioned: Provisioned {
                holds: false,
                condition,
            },
            ended: None,
            booking: BookingRecord::default(),
        }
    }

    #[test]
    fn only_a_change_is_written_and_only_a_new_reason_is_announced() {
        let first = report("CapacityIsOrdered", "0 of 2");
        let stored = first
            .draft(&Value::Null, Timestamp::UNIX_EPOCH)
            .unwrap()
            .status;
        let announced = |report: RequestReport| {
            let draft = report.draft(&stored, Timestamp::MAX);
            draft.map(|draft| draft.events.len())
        };
        assert_eq!(announced(first), None);
        assert_eq!(announced(report("CapacityIsOrdered", "1 of 2")), Some(0));
        assert_eq!(announced(report("CapacityIsNotFound", "")), Some(1));
    }

    #[test]
    fn another_controllers_acceptance_is_never_written_over() {
        let (ours, now) = (report("CapacityIsOrdered", ""), Timestamp::UNIX_EPOCH);
        let mut theirs = report("Other", "").draft(&Value::Null, now).unwrap().status;
        assert!(ours.draft(&theirs, now).is_some());
        theirs["provisioningClassDetails"] = serde_json::json!({});
        assert!(ours.draft(&theirs, now).is_none());
    }
}
