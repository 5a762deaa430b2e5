//! Standard conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::model;

/// A condition, without its type and times.
#[derive(Clone)]
pub struct ConditionDraft {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl ConditionDraft {
    pub fn new(holds: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            holds,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn of(holds: bool, condition: &model::Condition) -> Self {
        Self::new(holds, condition.reason.as_str(), condition.message.as_str())
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// The condition as `new` has it, if its status or reason is not what it was.
pub fn news<'a>(old: &[Condition], new: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    let new = find(new, type_)?;
    find(old, type_)
        .is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason))
        .then_some(new)
}

/// Sets one condition and leaves the others. Its time moves only if this is a transition.
pub fn set(
    conditions: &mut Vec<Condition>,
    type_: &str,
    draft: ConditionDraft,
    generation: Option<i64>,
    now: Timestamp,
) {
    let status = if draft.holds { "True" } else { "False" };
    let since = find(conditions, type_)
        .filter(|old| old.status == status)
        .map(|old| old.last_transition_time.clone());
    let condition = Condition {
        type_: type_.into(),
        status: status.into(),
        reason: draft.reason,
        message: draft.message,
        observed_generation: generation,
        last_transition_time: since.unwrap_or(Time(now)),
    };
    match conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}
