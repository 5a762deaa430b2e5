//! Nothing is ignored silently, and `Unschedulable` means that more nodes would help.

use crate::support::*;

#[test]
fn one_blocked_member_stops_its_gang_without_asking_for_nodes() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    cluster.create(gang("g", 2));
    cluster.create_all([member("g", 0), member("g", 1).mounting("data")]);
    cluster.await_reason("g-1", "WaitingForVolumeClaim");
    assert_eq!(cluster.ever_bound("g"), 0);
    assert_eq!(
        cluster.group_status("g").waiting.unwrap().reason,
        "WaitingForVolumeClaim"
    );
    assert_ne!(
        cluster.scheduled_condition("g-0").unwrap().reason.unwrap(),
        "Unschedulable"
    );
}

#[test]
fn an_incomplete_gang_does_not_ask_for_nodes() {
    let cluster = Cluster::start();
    cluster.create(gang("g", 2));
    cluster.create(member("g", 0));
    cluster.await_reason("g-0", "WaitingForMembers");
    let history = serde_json::to_string(&cluster.pod_history()).unwrap();
    assert!(!history.contains("Unschedulable"), "{history}");
}

#[test]
fn a_group_waits_for_its_priority_class() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(1));
    cluster.create(gang("g", 1).priority_class("late"));
    cluster.create(member("g", 0));
    cluster.await_message("g-0", "PriorityClassNotFound", "late");
    let reason = || Some(cluster.await_phase("g", Phase::Waiting).waiting?.reason);
    eventually("the class in the status", || {
        reason().filter(|reason| reason == "PriorityClassNotFound")
    });
    cluster.create(priority_class("late", 1));
    cluster.await_bound("g-0");
}

#[test]
fn a_pod_pinned_to_a_full_node_does_not_ask_for_nodes() {
    let cluster = Cluster::start();
    cluster.create_all([node("full"), node("empty")]);
    cluster.create(pod("filler").cpu(4).on_node("full"));
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["full"]});
    cluster.create(
        pod("p")
            .cpu(1)
            .node_terms(json!([{"matchFields": [by_name]}])),
    );
    let by_hostname = json!({"nodeSelector": {"kubernetes.io/hostname": "full"}});
    cluster.create(pod("q").cpu(1).spec(by_hostname));
    for name in ["p", "q"] {
        cluster.await_reason(name, "PinnedNodeUnavailable");
    }
    cluster.delete::<Pod>("filler");
    assert_eq!(
        ["p", "q"].map(|name| cluster.await_bound(name)),
        ["full"; 2]
    );
}

#[test]
fn a_gated_pod_is_left_untouched_until_its_gates_go() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let created = cluster.create(pod("p").gated());
    cluster.settle();
    assert_eq!(cluster.get("p"), Some(created));
    cluster.patch::<Pod>("p", json!({"spec": {"schedulingGates": []}}));
    cluster.await_bound("p");
}

#[test]
fn a_request_too_large_to_count_is_named_and_stops_nobody_else() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create_all([pod("absurd").cpu("1e30"), pod("p").cpu(1)]);
    cluster.await_message("absurd", "InvalidPod", "cpu");
    cluster.await_bound("p");
}
