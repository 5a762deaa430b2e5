//! An order arrives whole, or is given back.

use muster::unstable::providers::simulated::CloudState;

use super::prelude::*;

#[test]
fn an_order_is_stored_under_a_finalizer_before_the_provider_hears_of_it() {
    let mut market = Market::with([gpu_group("g", 4)]);
    market.create(request("r", 3));
    market.await_provisioned("r");
    market.await_settled("g", 3);

    let history = market.group_history("g");
    let called = history
        .iter()
        .position(|state| CloudState::of(state).unwrap().size == 3);
    let before = &history[called.unwrap() - 1];
    let status = before.status.as_ref().unwrap();
    assert_eq!(before.finalizers(), ["scheduling.muster.dev/orders"]);
    assert_eq!(status.target_size, Some(3));
    assert_eq!(status.orders[0].request.as_ref().unwrap().name, "r");
    let mut requests = market.request_history().into_iter();
    let accepted = requests.find(|state| holds(state, "Accepted")).unwrap();
    assert!(moment(&accepted) < moment(&history[called.unwrap()]));

    let uid = before.uid().unwrap();
    let selector = format!("--field-selector=involvedObject.uid={uid},reason=Delivered");
    eventually("the group's event", || {
        let events = market.kubectl(&["get", "events", "--namespace=default", &selector]);
        events.find("3 nodes became usable")
    });
    let muster = market.muster();
    let grown = [("method", "grow"), ("result", "ok")];
    let expected: [(_, &[_], _); 5] = [
        ("muster_orders_total", &[("outcome", "placed")], 1.0),
        ("muster_orders_total", &[("outcome", "delivered")], 1.0),
        ("muster_node_changes_total", &[("change", "ordered")], 3.0),
        ("muster_order_duration_seconds_count", &[], 1.0),
        ("muster_provider_calls_total", &grown, 1.0),
    ];
    for (name, labels, value) in expected {
        assert_eq!(
            muster.metric(name, labels),
            Some(value),
            "{name} {labels:?}"
        );
    }
}

#[test]
fn nodes_that_are_ready_long_before_they_are_usable_cause_no_second_order() {
    let late = json!({"deviceSeconds": 3});
    let startup = json!({"startupTaints": ["example.com/starting"]});
    let market = Market::with([
        gpu_group("gpu", 8).cloud(late.clone()),
        cpu_group("cpu", 8).cloud(late).spec(startup),
    ]);
    market.create(template(pod("wide").cpu(16)));
    market.create_all([request("gpus", 2), request_of("cpus", &[("wide", 2)])]);
    for (group, request) in [("gpu", "gpus"), ("cpu", "cpus")] {
        market.await_provisioned(request);
        market.await_settled(group, 2);
        assert_eq!(market.sizes(group), [0, 2]);
        let mut starting = market.node_history();
        starting.retain(|node| match group {
            "gpu" => node.labels()[NODE_GROUP_LABEL] == group && !shows_gpus(node),
            _ => has_taint(node, "example.com/starting"),
        });
        assert!(market.provisioned_at(request).unwrap() > moment(starting.last().unwrap()));
    }
}

fn leader_and_workers(market: &Market) {
    market.create(template(pod("leader").cpu(16)));
    market.create(request_of("r", &[("leader", 1), ("worker", 2)]));
}

#[test]
fn when_one_group_fails_the_other_groups_part_is_given_back_too() {
    let market = Market::with([cpu_group("cpu", 4), gpu_group("gpu", 4).stock(1)]);
    leader_and_workers(&market);
    eventually_eq(|| market.nodes_of("cpu").len(), 1);
    market.time_out("gpu", 1);
    eventually("the back-off", || market.node_group_status("gpu").backoff);
    market.await_settled("cpu", 0);
    market.await_settled("gpu", 0);
    market.await_not_found("r");
    assert_eq!(market.sizes("cpu"), [0, 1, 0]);
    assert_eq!(market.node_group_status("cpu").backoff, None);
    assert_eq!(market.provisioned_at("r"), None);
}

#[test]
fn three_nodes_of_four_are_given_back_and_a_change_of_the_group_retries_at_once() {
    let mut market = Market::with([gpu_group("g", 4).stock(3)]);
    market.create(request("r", 4));
    market.time_out("g", 3);
    eventually("the back-off", || market.node_group_status("g").backoff);
    market.await_settled("g", 0);
    market.await_not_found("r");
    assert_eq!(market.provisioned_at("r"), None);
    assert_eq!(market.cloud_state("g").increases, 1);
    let failed = [("outcome", "failed")];
    assert_eq!(
        market.muster().metric("muster_orders_total", &failed),
        Some(1.0)
    );
    market.await_group_condition("g", "Ready=False", "BackingOff");

    let restocked = json!({"simulated": {"stock": 4}});
    market.change_group(
        "g",
        json!({"provider": restocked, "provisionTimeoutSeconds": 900}),
    );
    market.await_provisioned("r");
    market.await_settled("g", 4);
}

#[test]
fn an_atomic_increase_that_is_refused_adds_no_node_and_the_next_group_is_tried() {
    let atomic = gpu_group("atomic", 4).cloud(json!({"stock": 3, "atomic": true}));
    let market = Market::with([atomic.spec(json!({"priority": 1})), gpu_group("spare", 4)]);
    market.create(request("r", 4));
    market.await_provisioned("r");
    let backoff = eventually("the back-off", || {
        market.node_group_status("atomic").backoff
    });
    assert_contains(&backoff.cause, "out of stock");
    assert_eq!(
        [market.sizes("atomic"), market.sizes("spare")],
        [vec![0], vec![0, 4]]
    );
}

#[test]
fn deleting_a_request_cancels_its_order() {
    let market = Market::with([gpu_group("g", 4).stock(1)]);
    market.create(request("r", 2));
    eventually_eq(|| market.nodes_of("g").len(), 1);
    market.delete::<ProvisioningRequest>("r");
    market.await_settled("g", 0);
    assert_eq!(market.node_group_status("g").backoff, None);
}

#[test]
fn a_group_that_is_deleted_stays_until_its_order_is_given_back() {
    let market = Market::with([gpu_group("g", 4).stock(1)]);
    market.create(request("r", 2));
    eventually_eq(|| market.nodes_of("g").len(), 1);
    market.delete::<NodeGroup>("g");
    assert_eq!(market.sizes("g").last(), Some(&0));
    eventually_eq(|| market.nodes_of("g").len(), 0);
}

#[test]
fn a_group_is_created_only_for_a_plan_that_will_run() {
    let on_demand = json!({"createOnDemand": true});
    let market = Market::with([cpu_group("cpu", 4).cloud(on_demand), gpu_group("gpu", 1)]);
    leader_and_workers(&market);
    market.await_not_found("r");
    market.settle();
    assert_eq!(market.cloud_state("cpu").creations, 0);

    market.change_group("gpu", json!({"maxSize": 2}));
    market.await_provisioned("r");
    assert_eq!(market.cloud_state("cpu").creations, 1);
}
