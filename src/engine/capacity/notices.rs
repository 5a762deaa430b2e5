//! Puts the state of requests and node groups into words. Reasons are upstream's where it has one.

use std::time::Duration;

use super::AskStatus;
use super::booking::{Booking, Turn};
use super::supply::{Order, Supply};
use crate::engine::notices::{condition, for_blocker, nodes_available};
use crate::model::{Blocker, Condition, Ending, Labels, Name, Provisioned, Time};
use crate::planner::{Role, Unmet};

pub const BEING_REPLACED: &str = "CapacityIsBeingReplaced";
const ORDERED: &str = "CapacityIsOrdered";
const PROVISIONED: &str = "CapacityIsProvisioned";
const CONSUMED: &str = "CapacityBookingConsumed";

/// A cluster can have hundreds of groups, and the first few are the ones to act on.
const MAX_OBSTACLES: usize = 5;

pub fn implies_purchase(status: &Provisioned) -> bool {
    [BEING_REPLACED, ORDERED, PROVISIONED].contains(&status.condition.reason.as_str())
}

pub fn was_consumed(ended: Option<&(Ending, Condition)>) -> bool {
    ended.is_some_and(|(_, condition)| condition.reason == CONSUMED)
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

pub fn being_freed() -> Provisioned {
    unprovisioned(condition(
        "CapacityIsBeingFreed",
        "terminating pods are about to free room for it, so nothing is ordered yet",
    ))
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

pub fn obstacles_in(domain: &Labels, unmet: &Unmet) -> Name {
    let labels: Vec<_> = domain
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let place = if labels.is_empty() {
        String::new()
    } else {
        format!(" in {}", labels.join(","))
    };
    let (fit, needed) = (unmet.fit, unmet.shortfall.needed);
    format!(
        "Buying would give room for {fit} of {needed}{place}. {}",
        obstacles(unmet)
    )
    .into()
}

pub fn no_domain_on_offer(role: &Role) -> Name {
    match role.topology.required_key() {
        None => "No node group is available.".into(),
        Some(key) if role.placed_on.is_empty() => {
            format!("No available node group has a value for {key} in its template's labels that suits the gang.").into()
        }
        Some(key) => format!("No available node group adds nodes to that {key}.").into(),
    }
}

pub fn no_domain_known(role: &Role) -> Name {
    let key = role.topology.required_key().map_or("", Name::as_str);
    format!(
        "No capacity is requested, since no {key} is known; name one in the pods' nodeSelector."
    )
    .into()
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

pub fn over_limit(limit: &str) -> Condition {
    condition(
        "NamespaceLimitExceeded",
        format!("more {limit} would be held for this namespace than heldPerNamespace allows"),
    )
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

pub fn withdrawn(booking: &Booking) -> String {
    let why = booking
        .ending()
        .map_or(&booking.status.condition, |(_, condition)| condition);
    let name = &booking.request.key.name;
    format!("ProvisioningRequest {name} was withdrawn: {}", why.message)
}

pub fn requested(booking: &Booking) -> AskStatus {
    let stored = booking
        .request
        .stored
        .provisioned
        .as_ref()
        .map(|(status, _)| status);
    let status = if booking.served {
        Some(&booking.status)
    } else {
        stored
    };
    AskStatus::Requested {
        request: booking.request.key.name.clone(),
        progress: status
            .map(|status| status.condition.clone())
            .filter(|condition| !condition.reason.is_empty()),
        stuck: booking.turn != Turn::None && booking.unmet.is_some(),
    }
}

/// Why nothing can be ordered from a group now.
pub fn why_closed(supply: &Supply, now: Time) -> Option<Condition> {
    let backoff = supply
        .backoff
        .as_ref()
        .filter(|backoff| now < backoff.until);
    Some(if supply.spec.deleting {
        condition("Deleting", "it is being deleted")
    } else if let Some(why) = &supply.spec.invalid {
        condition("InvalidSpec", why.clone())
    } else if let Some(error) = &supply.calls.look_error {
        condition(
            "ProviderUnavailable",
            format!("its provider does not answer: {error}"),
        )
    } else if !supply.resumed {
        condition("ProviderUnavailable", "its provider has not answered yet")
    } else if !supply.has_template() {
        condition(
            "TemplateUnknown",
            "its provider does not say what a new node has; set spec.template.allocatable",
        )
    } else {
        condition(
            "BackingOff",
            format!(
                "it is backing off after a failed order ({})",
                backoff?.cause
            ),
        )
    })
}

pub fn call_failure(supply: &Supply) -> Option<Condition> {
    supply.calls.change_error.as_ref().map(|error| {
        condition(
            "ProviderError",
            format!("a change failed and is being retried: {error}"),
        )
    })
}

/// `laggard` is a node that registered, and why it is not usable.
pub fn timeout(order: &Order, laggard: Option<(Name, String)>, timeout: Duration) -> Name {
    let (all, seconds) = (order.slots.len(), timeout.as_secs());
    let usable = order
        .slots
        .iter()
        .filter(|slot| slot.stand_in.is_none())
        .count();
    let detail = laggard
        .map(|(node, why)| format!("; node {node} {why}"))
        .unwrap_or_default();
    format!("{usable} of {all} nodes were usable after {seconds} s{detail}").into()
}
