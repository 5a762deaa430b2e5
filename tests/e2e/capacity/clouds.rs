//! Whole stories through Cluster API and through an externalgrpc server.

use serde_json::Value;

use super::prelude::*;
use crate::providers::{FakeCloud, FakeMachines};

pub const INCREASE: &str = "NodeGroupIncreaseSize";
pub const DECREASE: &str = "NodeGroupDecreaseTargetSize";
pub const DELETE: &str = "NodeGroupDeleteNodes";

/// Only its provider knows what its nodes look like.
pub fn group_of(name: &str, provider: Value) -> Draft<NodeGroup> {
    Draft::new(name).spec(json!({"maxSize": 8, "provider": provider}))
}

/// A stockout is given back, another group delivers, and each node goes when its own work ends.
fn tell_the_story(
    market: &Market,
    add_group: impl Fn(&str, usize) -> Value,
    sell_out: impl Fn(&str),
) {
    let preferred = json!({"priority": 1});
    market.add_group(group_of("short", add_group("short", 2)).spec(preferred));
    let thrifty = json!({"scaleDownAfterSeconds": 0});
    market.add_group(group_of("ample", add_group("ample", 8)).spec(thrifty));
    market.submit_gang("train", 3);
    eventually_eq(|| market.nodes_of("short").len(), 2);
    // Otherwise the cloud would fill the rest of the order with the machines that are given back.
    sell_out("short");
    market.time_out("short", 2);
    market.await_running("train", 3);
    market.await_settled("short", 0);
    market.await_settled("ample", 3);
    assert!(market.node_group_status("short").backoff.is_some());
    assert_eq!(market.list::<Node>().len(), 3);

    let kept = market.await_bound("train-1");
    market.end_pods(["train-0", "train-2"], PodEnd::Succeeded);
    market.await_settled("ample", 1);
    assert_eq!(market.nodes_of("ample"), [kept]);
    market.end_pods(["train-1"], PodEnd::Succeeded);
    market.await_settled("ample", 0);
}

pub fn market_with_machines(
    start: impl FnOnce(&mut Cluster) -> FakeMachines,
) -> (Market, FakeMachines) {
    let mut market = Market::without_muster();
    let machines = start(&mut market);
    let permissions = project_file("manifests/cluster-api");
    market.kubectl(&["apply", "-k", permissions.to_str().unwrap()]);
    market.start_muster(&[]);
    (market, machines)
}

fn through_cluster_api(start: impl FnOnce(&mut Cluster) -> FakeMachines) {
    let (market, machines) = market_with_machines(start);
    tell_the_story(
        &market,
        |name, stock| machines.add_group("MachineDeployment", name, stock),
        |name| machines.groups().get_mut(name).unwrap().stock = 0,
    );
    for (name, made) in [("short", 2), ("ample", 3)] {
        assert_eq!(
            machines.get("MachineDeployment", name).data["spec"]["replicas"],
            0
        );
        assert_eq!(machines.groups()[name].made, made);
    }
}

#[test]
fn a_gangs_life_through_cluster_api() {
    through_cluster_api(|cluster| FakeMachines::start(cluster));
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn a_gangs_life_through_upstream_cluster_api() {
    through_cluster_api(FakeMachines::start_upstream);
}

pub fn start_with_credentials(market: &mut Market) {
    let directory = market.control_plane().directory().to_owned();
    market.start_muster(&["--credentials-directory", directory.to_str().unwrap()]);
}

pub fn market_with_cloud() -> (Market, FakeCloud) {
    let mut market = Market::without_muster();
    let cloud = FakeCloud::start(&market);
    start_with_credentials(&mut market);
    (market, cloud)
}

/// A change that got no answer is repeated only after three timeouts.
pub fn impatient_group(cloud: &FakeCloud, stock: usize) -> Draft<NodeGroup> {
    let brief = json!({"provider": {"externalGrpc": {"timeoutSeconds": 2}}});
    group_of("g", cloud.add_group("g", stock)).spec(brief)
}

#[test]
fn a_gangs_life_through_external_grpc() {
    let (market, cloud) = market_with_cloud();
    tell_the_story(
        &market,
        |name, stock| cloud.add_group(name, stock),
        |name| cloud.group(name).stock = 0,
    );
    let increases = ["short", "ample"].map(|id| json!({"id": id, "delta": 3}));
    assert_eq!(cloud.requests(INCREASE), increases);
    assert!(cloud.state().groups.values().all(|group| group.size == 0));
}

#[test]
fn a_group_whose_provider_cannot_be_used_says_why_until_it_is_corrected() {
    let (market, cloud) = market_with_cloud();
    let provider = cloud.add_group("g", 8);
    let wrong = json!({"provider": {"externalGrpc": {"credentials": "misspelt"}}});
    market.create(group_of("g", provider.clone()).spec(wrong));
    let why = market.await_group_condition("g", "Ready=False", "ProviderUnavailable");
    assert_contains(&why, "misspelt");
    market.create(request("r", 1));
    market.await_not_found("r");

    market.change_group("g", json!({"provider": provider}));
    market.await_provisioned("r");
}

#[test]
fn an_increase_that_times_out_after_it_took_effect_is_not_repeated() {
    let (market, cloud) = market_with_cloud();
    market.add_group(impatient_group(&cloud, 8));
    cloud.state().hanging = Some(INCREASE);
    market.create(request("r", 3));
    market.await_provisioned("r");
    eventually_eq(|| market.node_group_status("g").size, Some(3));
    market.settle();
    assert_eq!(cloud.requests(INCREASE), [json!({"id": "g", "delta": 3})]);
}

#[test]
fn a_surplus_that_a_restart_finds_is_given_back() {
    let (mut market, cloud) = market_with_cloud();
    market.add_group(impatient_group(&cloud, 8));
    (cloud.state().hanging, cloud.state().frozen) = (Some(INCREASE), true);
    market.create(request("r", 2));
    eventually_eq(|| cloud.requests(INCREASE).len(), 1);
    market.muster().kill();
    // As if a proxy had delivered the call twice.
    cloud.group("g").size = 4;
    (cloud.state().hanging, cloud.state().frozen) = (None, false);
    eventually_eq(|| market.list::<Node>().len(), 4);
    start_with_credentials(&mut market);
    market.await_provisioned("r");
    market.await_settled("g", 2);
}

/// Kills Muster during its first call of `method`, for a request of 3 nodes from that stock.
fn killed_during(method: &'static str, takes_effect: bool, stock: usize) -> (Market, FakeCloud) {
    let (mut market, cloud) = market_with_cloud();
    market.add_group(impatient_group(&cloud, stock));
    if takes_effect {
        cloud.state().hanging = Some(method);
    } else {
        let lost = tonic::Status::unavailable("the call did not get through");
        cloud.state().failures.insert(method, lost);
    }
    market.create(request("r", 3));
    if stock < 3 {
        eventually_eq(|| market.list::<Node>().len(), stock);
        cloud.group("g").stock = 0;
        market.time_out("g", stock);
    }
    eventually("the call", || cloud.requests(method).pop());
    market.muster().kill();
    cloud.state().hanging = None;
    cloud.state().failures.clear();
    start_with_credentials(&mut market);
    (market, cloud)
}

#[test]
fn killed_during_an_increase_muster_buys_once() {
    for takes_effect in [false, true] {
        let (market, cloud) = killed_during(INCREASE, takes_effect, 8);
        market.await_provisioned("r");
        market.await_settled("g", 3);
        assert_eq!(cloud.state().groups["g"].size, 3);
        assert_eq!(
            [cloud.requests(DECREASE).len(), cloud.requests(DELETE).len()],
            [0, 0]
        );
    }
}

fn the_give_back_completes_if_killed_during(method: &'static str) {
    for takes_effect in [false, true] {
        let (market, cloud) = killed_during(method, takes_effect, 2);
        market.await_settled("g", 0);
        market.await_not_found("r");
        assert_eq!(cloud.state().groups["g"].size, 0);
        assert_eq!(cloud.requests(INCREASE).len(), 1);
    }
}

#[test]
fn killed_while_it_deletes_nodes_muster_leaks_none() {
    the_give_back_completes_if_killed_during(DELETE);
}

#[test]
fn killed_while_it_lowers_the_size_muster_leaks_none() {
    the_give_back_completes_if_killed_during(DECREASE);
}
