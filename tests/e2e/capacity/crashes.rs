//! `kill -9` after each kind of write that an order or a give-back stores. An admission policy holds the
//! next step still.
//!
//! The engine's tests kill at every step. The steps that are calls to the provider are in [`super::clouds`].

use muster::unstable::providers::simulated::STATE_ANNOTATION;

use super::prelude::*;

/// The resource that a step writes, and a CEL condition that picks out its write.
type Step = (&'static str, &'static str);

const DROPS_THE_FINALIZER: Step = (
    "nodegroups",
    "has(oldObject.metadata.finalizers) && !has(object.metadata.finalizers)",
);
const CLEARS_THE_TARGET: Step = (
    "nodegroups/status",
    "has(oldObject.status.targetSize) && !has(object.status.targetSize)",
);

fn kill_at(market: &mut Market, (resource, write): Step, begin: impl FnOnce(&Market)) {
    let hold = market.refuse_muster(resource, write);
    begin(market);
    hold.await_use(market);
    market.muster().kill();
    hold.lift(market);
    market.start_muster(&[]);
}

fn assert_bought_once(market: &Market) {
    market.await_running("train", 3);
    market.await_settled("g", 3);
    market.await_tidy();
    market.await_tainted(BOOKED_TAINT, 0);
    assert_eq!(market.sizes("g"), [0, 3]);
}

fn a_gang_buys_once_if_killed_at(step: Step) {
    let mut market = Market::with([gpu_group("g", 8)]);
    kill_at(&mut market, step, |market| market.submit_gang("train", 3));
    assert_bought_once(&market);
}

fn a_request_buys_once_if_killed_at(step: Step) {
    let mut market = Market::with([gpu_group("g", 8)]);
    kill_at(&mut market, step, |market| {
        drop(market.create(request("r", 3)))
    });
    market.await_provisioned("r");
    market.await_settled("g", 3);
    market.await_tainted(BOOKED_TAINT, 3);
    market.create_all((0..3).map(|index| consumer("r", index)));
    market.await_condition("r", "BookingExpired", "CapacityBookingConsumed");
    assert_eq!(market.sizes("g"), [0, 3]);
}

fn a_give_back_completes_if_killed_at(step: Step) {
    let mut market = Market::with([gpu_group("g", 8).stock(3)]);
    kill_at(&mut market, step, |market| {
        market.create(request("r", 4));
        market.time_out("g", 3);
    });
    eventually("the back-off", || market.node_group_status("g").backoff);
    market.await_settled("g", 0);
    market.await_not_found("r");
    assert_eq!(
        (
            market.cloud_state("g").size,
            market.cloud_state("g").increases
        ),
        (0, 1)
    );
    assert_eq!(market.provisioned_at("r"), None);
}

#[test]
fn order_between_the_templates_and_the_request() {
    a_gang_buys_once_if_killed_at(("provisioningrequests", "true"));
}

#[test]
fn order_before_the_status() {
    a_gang_buys_once_if_killed_at(("nodegroups/status", "has(object.status.orders)"));
}

#[test]
fn order_while_its_nodes_start() {
    let slow = json!({"staggerSeconds": 1, "bootSeconds": 1, "deviceSeconds": 1});
    let mut market = Market::with([gpu_group("g", 8).cloud(slow)]);
    market.submit_gang("train", 3);
    for registered in [1, 3] {
        eventually_eq(|| market.nodes_of("g").len() >= registered, true);
        market.restart_muster();
    }
    assert_bought_once(&market);
}

#[test]
fn order_before_its_nodes_are_tainted() {
    a_request_buys_once_if_killed_at((
        "nodes",
        "request.operation == 'UPDATE' && has(object.spec.taints)",
    ));
}

#[test]
fn order_before_it_is_reported_as_provisioned() {
    let provisioned =
        "object.status.conditions.exists(c, c.type == 'Provisioned' && c.status == 'True')";
    a_request_buys_once_if_killed_at(("provisioningrequests/status", provisioned));
}

#[test]
fn order_before_the_finalizer_is_dropped() {
    a_request_buys_once_if_killed_at(DROPS_THE_FINALIZER);
}

#[test]
fn order_whose_request_is_deleted_while_muster_is_down() {
    let mut market = Market::with([gpu_group("g", 8).stock(2)]);
    market.create(request("r", 3));
    eventually_eq(|| market.nodes_of("g").len(), 2);
    market.muster().kill();
    market.delete::<ProvisioningRequest>("r");
    market.start_muster(&[]);
    market.await_settled("g", 0);
    assert_eq!(market.cloud_state("g").increases, 1);
}

#[test]
fn give_back_before_its_nodes_are_tainted() {
    let taints =
        "has(object.spec.taints) && object.spec.taints.exists(t, t.key.endsWith('/removing'))";
    a_give_back_completes_if_killed_at(("nodes", taints));
}

#[test]
fn give_back_between_the_taint_and_the_second_look() {
    let mut market = Market::with([gpu_group("g", 8).stock(3)]);
    // However long the kill takes to come, no node goes before it.
    let cloud_state = format!("object.metadata.annotations['{STATE_ANNOTATION}']");
    let removes = format!("has(object.metadata.annotations) && {cloud_state}.contains('deleting')");
    let hold = market.refuse_muster("nodegroups", &removes);
    market.create(request("r", 4));
    market.time_out("g", 3);
    let tainted = eventually("a node's taint", || {
        market
            .list()
            .into_iter()
            .find(|node| has_taint(node, REMOVING_TAINT))
    });
    market.muster().kill();
    hold.lift(&market);
    market.create(pod("late").on_node(&tainted.name_any()));
    market.start_muster(&[]);
    market.await_settled("g", 1);
    assert_eq!(market.nodes_of("g"), [tainted.name_any()]);
    market.await_tainted(REMOVING_TAINT, 0);
    assert_eq!(market.cloud_state("g").increases, 1);
}

#[test]
fn give_back_before_the_target_is_cleared() {
    a_give_back_completes_if_killed_at(CLEARS_THE_TARGET);
}
