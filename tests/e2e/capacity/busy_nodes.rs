//! Giving back and scaling down never end a node that has work, whatever the cloud is like.

use super::clouds::{
    DECREASE, DELETE, INCREASE, group_of, market_with_cloud, market_with_machines,
};
use super::prelude::*;
use crate::providers::{FakeCloud, FakeMachines, Vendor};

const DEPLOYMENT: &str = "MachineDeployment";

/// Has Muster ask the provider again, as it otherwise does only every 10 s or every minute.
fn look_again(market: &Market) {
    let priority = market.get::<NodeGroup>("g").unwrap().spec.priority;
    market.change_group("g", json!({"priority": priority.unwrap_or_default() + 1}));
    let generation = market.get::<NodeGroup>("g").unwrap().metadata.generation;
    let observed = || market.node_group_status("g").observed_generation;
    eventually_eq(observed, generation);
}

/// Asks again and again, for a listing that is stale for a moment.
fn await_settled_on_asking(market: &Market, size: i32) {
    eventually("the size", || {
        look_again(market);
        (market.node_group_status("g").size == Some(size)).then_some(())
    });
    market.await_settled("g", size);
}

/// The group `g` has one node, which is returned, and a pod on it.
fn one_busy_node(market: &Market) -> String {
    market.create(pod("work").gpus(8));
    eventually("the node", || {
        look_again(market);
        market.nodes_of("g").pop()
    });
    let busy = market.await_bound("work");
    market.await_settled("g", 1);
    busy
}

fn cloud_of(vendor: Vendor, stock: usize) -> (Market, FakeCloud) {
    let (market, cloud) = market_with_cloud();
    let provider = cloud.add_group("g", stock);
    cloud.group("g").vendor = vendor;
    market.add_group(group_of("g", provider));
    (market, cloud)
}

#[test]
fn instances_that_run_unlisted_are_given_back_by_name_once_they_are_listed() {
    let (market, cloud) = cloud_of(Vendor::Aws, 8);
    let busy = one_busy_node(&market);
    cloud.group("g").stale = true;
    market.create(request("r", 3));
    eventually_eq(|| market.list::<Node>().len(), 4);
    market.delete::<ProvisioningRequest>("r");
    eventually_eq(|| market.node_group_status("g").orders.len(), 0);
    for _ in 0..3 {
        look_again(&market);
        market.settle();
    }
    assert_eq!(cloud.group("g").size, 4);

    cloud.group("g").stale = false;
    await_settled_on_asking(&market, 1);
    assert_eq!(market.nodes_of("g"), [busy]);
    assert_eq!(cloud.requests(DECREASE).len(), 0);
    let deletions = cloud.requests(DELETE);
    let named = deletions
        .iter()
        .flat_map(|it| it["nodes"].as_array().unwrap());
    assert_eq!(named.count(), 3);
    assert_eq!(cloud.group("g").ended_by_a_decrease, [""; 0]);
}

#[test]
fn a_stockout_that_placeholders_report_fails_the_order_long_before_its_timeout() {
    let (market, cloud) = cloud_of(Vendor::Aws, 0);
    market.create(request("r", 3));
    let backoff = eventually("the back-off", || market.node_group_status("g").backoff);
    assert_contains(&backoff.cause, "the zone is full");
    market.await_settled("g", 0);
    assert_eq!(cloud.group("g").size, 0);
    assert_eq!(cloud.requests(INCREASE).len(), 1);
}

#[test]
fn size_that_a_cloud_will_not_cancel_is_given_back_when_its_instances_come() {
    let (market, cloud) = cloud_of(Vendor::Azure, 0);
    market.create(request("r", 2));
    eventually_eq(|| cloud.group("g").size, 2);
    market.delete::<ProvisioningRequest>("r");
    eventually("the complaint", || {
        let conditions = market.node_group_status("g").conditions;
        (conditions.iter()).find_map(|it| it.message.find("did not lower its size"))
    });
    cloud.group("g").stock = 2;
    market.change_group("g", json!({"scaleDownAfterSeconds": 0}));
    await_settled_on_asking(&market, 0);
    assert_eq!(cloud.requests(INCREASE).len(), 1);
}

#[test]
fn machines_that_never_start_are_given_back_although_a_busy_one_ranks_no_better() {
    let (market, machines) = market_with_machines(|cluster| FakeMachines::start(cluster));
    market.add_group(group_of("g", machines.add_group(DEPLOYMENT, "g", 8)));
    let busy = one_busy_node(&market);
    let unhealthy = json!({"conditions": [{"type": "NodeHealthy", "status": "False"}]});
    machines.patch("Machine", &busy, json!({"status": unhealthy}));
    machines.groups().get_mut("g").unwrap().stockout = true;
    market.create(request("r", 2));
    eventually_eq(|| machines.groups()["g"].made, 3);
    market.delete::<ProvisioningRequest>("r");
    await_settled_on_asking(&market, 1);
    eventually_eq(|| machines.names(), std::slice::from_ref(&busy));
    assert_eq!(market.nodes_of("g"), [busy]);
}

#[test]
fn an_idle_node_of_a_paused_deployment_stays_until_the_pause_ends() {
    let (market, machines) = market_with_machines(|cluster| FakeMachines::start(cluster));
    let spec = json!({"minSize": 1, "scaleDownAfterSeconds": 0});
    market.add_group(group_of("g", machines.add_group(DEPLOYMENT, "g", 8)).spec(spec));
    market.await_settled("g", 1);
    machines.patch(DEPLOYMENT, "g", json!({"spec": {"paused": true}}));
    market.change_group("g", json!({"minSize": 0}));
    market.await_group_condition("g", "Ready=False", "Paused");
    market.outlast_scale_down();
    assert_eq!(machines.get(DEPLOYMENT, "g").data["spec"]["replicas"], 1);
    market.await_tainted(REMOVING_TAINT, 0);

    machines.patch(DEPLOYMENT, "g", json!({"spec": {"paused": false}}));
    look_again(&market);
    market.await_settled("g", 0);
}

#[test]
fn a_pod_that_the_watch_has_not_shown_saves_its_node() {
    let mut market = Market::without_muster();
    let proxy = Proxy::start(&market);
    market.start_muster(&[&proxy.flag()]);
    let spec = json!({"minSize": 1, "scaleDownAfterSeconds": 0});
    market.add_group(gpu_group("g", 1).spec(spec));
    market.await_settled("g", 1);
    let node = market.nodes_of("g").remove(0);
    let silence = proxy.inject(Fault::Silence, |call| call.watches("pods"));
    silence.await_hits(1);
    market.create(pod("unseen").on_node(&node));
    market.change_group("g", json!({"minSize": 0}));
    let refusal = format!("node {node} has the pod {}/unseen", market.namespace);
    eventually("the refusal", || market.muster().log().find(&refusal));
    assert_eq!(market.sizes("g"), [0, 1]);

    market.end_pods(["unseen"], PodEnd::Succeeded);
    market.await_settled("g", 0);
}
