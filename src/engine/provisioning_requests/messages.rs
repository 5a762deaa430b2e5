//! Puts the state of requests into words. Reasons are upstream's where it has one.

use std::time::Duration;

use crate::engine::messages::{condition, for_blocker, nodes_available};
use crate::model::{Blocker, Condition, Name, Provisioned};
use crate::planner::Unmet;

pub const BEING_REPLACED: &str = "CapacityIsBeingReplaced";
const ORDERED: &str = "CapacityIsOrdered";
const PROVISIONED: &str = "CapacityIsProvisioned";
pub const CONSUMED: &str = "CapacityBookingConsumed";

/// A cluster can have hundreds of groups, and the first few are the ones to act on.
const MAX_OBSTACLES: usize = 5;

pub fn implies_purchase(status: &Provisioned) -> bool {
    [BEING_REPLACED, ORDERED, PROVISIONED].contains(&status.condition.reason.as_str())
}

pub fn provisioned(bought: bool) -> Provisioned {
    let reason = if bought {
        PROVISIONED
    } else {
        "CapacityIsFound"
    };
    Provisioned {
        holds: true,
        condition: condition(reason, "room for every pod is booked on usable nodes"),
    }
}

pub fn ordered(replacing: bool) -> Provisioned {
    let condition = match replacing {
        true => condition(
            BEING_REPLACED,
            "booked room was lost, and nodes are on their way to replace it",
        ),
        false => condition(
            ORDERED,
            "nodes are on their way, and room for every pod is booked on them",
        ),
    };
    unprovisioned(condition)
}

pub fn being_freed() -> Condition {
    condition(
        "CapacityIsBeingFreed",
        "terminating pods are about to free room for it, so nothing is ordered yet",
    )
}

pub fn unprovisioned(condition: Condition) -> Provisioned {
    Provisioned {
        holds: false,
        condition,
    }
}

pub fn not_found(unmet: &Unmet, may_buy: bool) -> Condition {
    let (needed, fit) = (unmet.shortfall.needed, unmet.fit);
    let why = if may_buy {
        obstacles(unmet)
    } else {
        format!(
            "For the next, {}",
            nodes_available(&unmet.shortfall.diagnosis)
        )
    };
    let ordered = if may_buy {
        ", so nothing is ordered"
    } else {
        ""
    };
    condition(
        "CapacityIsNotFound",
        format!("room can be had for {fit} of {needed} pods{ordered}. {why}"),
    )
}

pub fn obstacles(Unmet { obstacles, .. }: &Unmet) -> String {
    let named = obstacles
        .iter()
        .take(MAX_OBSTACLES)
        .map(|(group, obstacle)| format!("group {group} {obstacle}"));
    match obstacles.len().saturating_sub(MAX_OBSTACLES) {
        _ if obstacles.is_empty() => "No NodeGroup exists.".into(),
        0 => format!("Node {}.", named.collect::<Vec<_>>().join("; ")),
        more => format!(
            "Node {}; {more} more cannot help either.",
            named.collect::<Vec<_>>().join("; ")
        ),
    }
}

pub fn template_missing(name: &Name) -> Condition {
    condition(
        "PodTemplateNotFound",
        format!("waiting for PodTemplate {name}, which does not exist in this namespace"),
    )
}

pub fn template_blocked(name: &Name, blocker: &Blocker) -> Condition {
    let Condition { reason, message } = for_blocker(blocker);
    Condition {
        reason,
        message: format!("PodTemplate {name}: {message}").into(),
    }
}

pub fn invalid(why: Name) -> Condition {
    condition("InvalidRequest", why)
}

pub fn unbookable(problem: &Condition) -> Condition {
    condition("FailedToBookCapacity", problem.message.clone())
}

pub fn expired(validity: Duration) -> Condition {
    condition(
        "Expired",
        format!(
            "it was not provisioned within {} s of its creation",
            validity.as_secs()
        ),
    )
}

pub fn booking_expired() -> Condition {
    condition(
        "CapacityReservationTimeExpired",
        "the booking has run out, and what was left of its room is free again",
    )
}

pub fn consumed() -> Condition {
    condition(CONSUMED, "every booked place has been used")
}

pub fn revoked(cause: &Condition) -> Condition {
    condition(
        "CapacityRevoked",
        format!(
            "booked room was lost and cannot be replaced: {}",
            cause.message
        ),
    )
}

pub fn not_replaced(within: Duration) -> Condition {
    let seconds = within.as_secs();
    revoked(&condition(
        "",
        format!("no usable nodes came within {seconds} s"),
    ))
}
