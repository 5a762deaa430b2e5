//! Room that is about to be free, or that is lost.

use jiff::{SignedDuration, Timestamp};
use muster::unstable::sandbox::SHUTDOWN_SECONDS_ANNOTATION;

use super::prelude::*;
use crate::answers::answer;

#[test]
fn a_gang_that_restarts_waits_for_its_old_pods_and_buys_nothing() {
    let market = Market::with([gpu_group("g", 8)]);
    market.create(gang("train", 2));
    let slow = json!({"metadata": {"annotations": {SHUTDOWN_SECONDS_ANNOTATION: "8"}}});
    market.create_all(members("train", 2).map(|member| member.with(slow.clone())));
    for old in market.await_running("train", 2) {
        market.kubectl(&[
            "wait",
            "pod",
            &old,
            "--for=jsonpath={.status.phase}=Running",
        ]);
    }
    market.kubectl(&["delete", "pod", "train-0", "train-1", "--wait=false"]);
    market.create_all([member("train", 2), member("train", 3)]);
    eventually_eq(|| market.running("train"), ["train-2", "train-3"]);
    assert_eq!(market.sizes("g"), [0, 2]);
}

#[test]
fn an_unreachable_node_of_a_full_group_is_replaced_despite_a_pod_that_cannot_end() {
    let market = Market::with([gpu_group("g", 2)]);
    market.submit_gang("train", 2);
    market.await_running("train", 2);
    market.await_settled("g", 2);
    market.await_group_condition("g", "Healthy=True", "Healthy");
    let dead = market.await_bound("train-0");
    let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(5));
    let ready = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": since});
    market.patch_status::<Node>(&dead, json!({"conditions": [ready]}));
    let taints = ["NoSchedule", "NoExecute"]
        .map(|effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect}));
    market.patch::<Node>(&dead, json!({"spec": {"taints": taints}}));
    market.kubectl(&[
        "delete",
        "pod",
        "train-0",
        "--grace-period=1",
        "--wait=false",
    ]);
    market.create(member("train", 2));
    let why = market.await_group_condition("g", "Healthy=False", "UnreadyNodes");
    assert_contains(&answer(&market, &["status"]), &why);

    market.change_group("g", json!({"provisionTimeoutSeconds": 240}));
    assert_ne!(market.await_bound("train-2"), dead);
    market.await_settled("g", 2);
    assert!(market.get::<Node>(&dead).is_none());
    assert_eq!(market.sizes("g"), [0, 2, 1, 2]);
    market.await_group_condition("g", "Healthy=True", "Healthy");
}

#[test]
fn a_request_whose_room_another_scheduler_takes_ends_so_that_kueue_retries() {
    let market = Market::with([gpu_group("g", 2)]);
    market.create(request("r", 2));
    market.await_provisioned("r");
    market.create(pod("intruder").gpus(8).on_node(&market.nodes_of("g")[0]));
    market.await_condition("r", "Failed", "CapacityRevoked");
    // On that condition, Kueue deactivates the job for good.
    let history = market.request_history();
    assert!(!history.iter().any(|state| holds(state, "CapacityRevoked")));
}
