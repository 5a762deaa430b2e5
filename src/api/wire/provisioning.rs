//! ProvisioningRequests and NodeGroups.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::meta::{Meta, count, or_none};
use super::queue;
use crate::api::booking;
use crate::api::names::{FOR_PODS, REQUESTED_FOR_LABEL};
use crate::api::node_group::NodeGroup;
use crate::api::provisioning_request::{
    ProvisioningRequestSpec, ProvisioningRequestStatus, class, condition, parameter,
};
use crate::model::{
    Acceptor, Condition, Ending, Name, Origin, PodSet, Provisioned, Request, RequestClass,
    StoredRequest, Time, Uid,
};

/// In the order in which Kueue looks for them.
const ENDINGS: [Ending; 3] = [
    Ending::Failed,
    Ending::CapacityRevoked,
    Ending::BookingExpired,
];

/// The type of the condition that shows an ending.
pub fn ending_condition(ending: Ending) -> &'static str {
    match ending {
        Ending::Failed => condition::FAILED,
        Ending::CapacityRevoked => condition::CAPACITY_REVOKED,
        Ending::BookingExpired => condition::BOOKING_EXPIRED,
    }
}

pub fn request_class(name: &str) -> RequestClass {
    match name {
        class::CHECK_CAPACITY => RequestClass::CheckCapacity,
        class::ATOMIC_SCALE_UP => RequestClass::AtomicScaleUp,
        other => RequestClass::Other(other.into()),
    }
}

pub fn class_name(class: &RequestClass) -> &str {
    match class {
        RequestClass::CheckCapacity => class::CHECK_CAPACITY,
        RequestClass::AtomicScaleUp => class::ATOMIC_SCALE_UP,
        RequestClass::Other(name) => name,
    }
}

/// Whoever wrote a condition without leaving Muster's mark has taken the request on.
pub fn acceptor(status: &ProvisioningRequestStatus) -> Option<Acceptor> {
    if booking::is_accepted_by_muster(&status.provisioning_class_details) {
        Some(Acceptor::Muster)
    } else {
        (!status.conditions.is_empty()).then_some(Acceptor::Other)
    }
}

/// `None` if there is a status that cannot be read, and so is not Muster's.
pub fn request_status(status: &Value) -> Option<ProvisioningRequestStatus> {
    Some(Option::deserialize(status).ok()?.unwrap_or_default())
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireRequest {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_none")]
    spec: Option<ProvisioningRequestSpec>,
    pub status: Value,
}

impl WireRequest {
    /// `None` if it cannot be read, which the CRD's schema rules out.
    pub fn to_model(&self) -> Option<Request> {
        let (metadata, spec) = (&self.metadata, self.spec.as_ref()?);
        let pod_sets = spec.pod_sets.iter().map(|set| PodSet {
            template: Name::new(&set.pod_template_ref.name),
            count: count(set.count),
        });
        let text = |key: &str| spec.parameters.get(key).map(String::as_str);
        let valid_for = text(parameter::VALID_UNTIL_SECONDS)
            .map(valid_for)
            .transpose();
        let no_retry = text(parameter::NO_RETRY).map_or(Ok(false), no_retry);
        Some(Request {
            key: metadata.key(),
            uid: metadata.uid(),
            generation: metadata.generation,
            created: metadata.created(),
            deleting: metadata.deletion_timestamp.is_some(),
            class: request_class(&spec.provisioning_class_name),
            pod_sets: pod_sets.collect(),
            invalid: valid_for
                .as_ref()
                .err()
                .or(no_retry.as_ref().err())
                .cloned(),
            valid_for: valid_for.unwrap_or_default(),
            no_retry: no_retry.unwrap_or_default(),
            processor: text(parameter::PROCESSOR_INSTANCE)
                .filter(|instance| !instance.is_empty())
                .map(Name::new),
            origin: match metadata.labels.get(REQUESTED_FOR_LABEL) {
                None => Origin::User,
                Some(pods) if pods == FOR_PODS => Origin::Pods,
                Some(group) => Origin::Gang(Uid(group.clone())),
            },
            queue: queue::of_request(metadata),
            stored: stored(&request_status(&self.status)?),
        })
    }
}

fn valid_for(text: &str) -> Result<Duration, Name> {
    match text.parse() {
        Ok(seconds @ 1..) => Ok(Duration::from_secs(seconds)),
        _ => Err(format!(
            "the parameter {} must be a whole number above 0, not {text:?}",
            parameter::VALID_UNTIL_SECONDS
        )
        .into()),
    }
}

fn no_retry(text: &str) -> Result<bool, Name> {
    text.parse().map_err(|_| {
        let key = parameter::NO_RETRY;
        format!("the parameter {key} must be \"true\" or \"false\", not {text:?}").into()
    })
}

fn stored(status: &ProvisioningRequestStatus) -> StoredRequest {
    let find = |type_: &str| {
        let found = status.conditions.iter().find(|c| c.type_ == type_)?;
        let condition = Condition {
            reason: Name::new(&found.reason),
            message: Name::new(&found.message),
        };
        let since = Time(found.last_transition_time.0.as_millisecond());
        Some((found.status == "True", condition, since))
    };
    StoredRequest {
        acceptor: acceptor(status),
        provisioned: find(condition::PROVISIONED)
            .map(|(holds, condition, since)| (Provisioned { holds, condition }, since)),
        ended: ENDINGS.into_iter().find_map(|ending| {
            let (holds, condition, _) = find(ending_condition(ending))?;
            holds.then_some((ending, condition))
        }),
        booking: booking::decode(&status.provisioning_class_details),
    }
}

/// Groups are few, and a provider needs all of one.
#[derive(Clone, Debug)]
pub struct WireNodeGroup {
    pub metadata: Meta,
    pub status: Value,
    /// `None` if it cannot be read, which the CRD's schema rules out.
    pub whole: Option<NodeGroup>,
}

impl<'de> Deserialize<'de> for WireNodeGroup {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(from)?;
        Ok(Self {
            metadata: Meta::deserialize(&object["metadata"]).map_err(serde::de::Error::custom)?,
            status: object["status"].clone(),
            whole: serde_json::from_value(object).ok(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(parameters: Value, status: Value) -> Request {
        let spec = json!({
            "provisioningClassName": class::CHECK_CAPACITY,
            "podSets": [{"podTemplateRef": {"name": "t"}, "count": 2}],
            "parameters": parameters,
        });
        let wire = WireRequest::deserialize(json!({"spec": spec, "status": status}));
        wire.unwrap().to_model().unwrap()
    }

    #[test]
    fn reads_parameters_and_names_a_bad_one() {
        let good = json!({"ValidUntilSeconds": "90", "noRetry": "true", "processorInstance": "b"});
        let read = request(good, Value::Null);
        assert_eq!(
            (read.valid_for, read.no_retry, read.processor, read.invalid),
            (Some(Duration::from_secs(90)), true, Some("b".into()), None)
        );
        for (key, value) in [
            ("ValidUntilSeconds", "0"),
            ("ValidUntilSeconds", "-5"),
            ("ValidUntilSeconds", "1m"),
            ("noRetry", "yes"),
        ] {
            let invalid = request(json!({key: value}), Value::Null).invalid.unwrap();
            assert!(
                invalid.contains(key) && invalid.contains(value),
                "{invalid}"
            );
        }
    }

    #[test]
    fn a_stored_revocation_is_an_ending() {
        let conditions = json!([{
            "type": "CapacityRevoked", "status": "True", "reason": "CapacityRevoked", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let stored = request(json!({}), json!({"conditions": conditions})).stored;
        assert_eq!(stored.ended.unwrap().0, Ending::CapacityRevoked);
    }

    #[test]
    fn conditions_without_the_mark_are_another_controllers() {
        let conditions = json!([{
            "type": "Failed", "status": "True", "reason": "Expired", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let mark = json!({"scheduling.muster.dev/accepted-by": "muster"});
        let read = |status| request(json!({}), status).stored;
        assert_eq!(read(Value::Null), StoredRequest::default());
        let theirs = read(json!({"conditions": conditions}));
        assert_eq!(theirs.acceptor, Some(Acceptor::Other));
        assert_eq!(theirs.ended.unwrap().0, Ending::Failed);
        let ours = read(json!({"conditions": conditions, "provisioningClassDetails": mark}));
        assert_eq!(ours.acceptor, Some(Acceptor::Muster));
    }
}
