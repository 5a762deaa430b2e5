//! Nodes that are unlike their template, and what Muster learns from them.

use muster::unstable::api::node_group::LearnedTemplate;
use muster::unstable::sandbox::FakeNode;
use serde_json::Value;

use super::clouds::{DELETE, INCREASE, group_of, market_with_cloud, start_with_credentials};
use super::prelude::*;
use crate::providers::{FakeCloud, LATE_LABEL};

/// A group whose template has these amounts, and whose nodes are what `machine` makes.
fn group(
    cloud: &FakeCloud,
    name: &str,
    amounts: Value,
    machine: fn(&str) -> FakeNode,
) -> Draft<NodeGroup> {
    let provider = cloud.add_group(name, 8);
    cloud.group(name).machine = machine;
    group_of(name, provider).allocatable(amounts)
}

fn await_learned(market: &Market, group: &str) -> LearnedTemplate {
    eventually("the learned template", || {
        let learned = market.node_group_status(group).learned_template;
        learned.filter(|learned| learned.nodes > 0)
    })
}

fn run_small_pods(market: &Market, prefix: &str) -> Vec<String> {
    let names = Vec::from_iter((0..16).map(|index| format!("{prefix}-{index}")));
    market.create_all(names.iter().map(|name| pod(name).cpu(1)));
    names.iter().for_each(|name| _ = market.await_bound(name));
    names
}

#[test]
fn nodes_that_are_a_little_small_are_kept_and_remembered_at_size_zero() {
    let (mut market, cloud) = market_with_cloud();
    market.add_group(group(&cloud, "g", json!({"cpu": 8}), |name| {
        node(name).cpu("7910m").gpus(8)
    }));
    let pods = run_small_pods(&market, "first");
    market.await_settled("g", 3);
    assert_eq!(cloud.requests(DELETE).len(), 0);
    let allocatable = json!(await_learned(&market, "g").allocatable);
    assert_eq!(
        [&allocatable["cpu"], &allocatable["memory"]],
        ["7910m", "32Gi"]
    );

    market.change_group("g", json!({"scaleDownAfterSeconds": 0}));
    market.end_pods(pods, PodEnd::Succeeded);
    market.await_settled("g", 0);
    market.muster().kill();
    start_with_credentials(&mut market);
    market.create(template(pod("small").cpu(1)));
    market.create(request_of("r", &[("small", 16)]));
    eventually("the order", || {
        Some(cloud.group("g").size).filter(|size| *size > 0)
    });
    assert_eq!(cloud.requests(INCREASE).pop().unwrap()["delta"], 3);
}

#[test]
fn a_pod_that_fits_only_a_groups_template_buys_from_the_larger_group() {
    let (market, cloud) = market_with_cloud();
    let small = group(&cloud, "small", json!({"memory": "32Gi"}), |name| {
        node(name).memory("30Gi").gpus(8)
    });
    let large = group(&cloud, "large", json!({"memory": "64Gi"}), |name| {
        node(name).memory("62Gi").gpus(8)
    });
    market.add_group(small.spec(json!({"minSize": 1})));
    market.add_group(large);
    market.await_settled("small", 1);
    await_learned(&market, "small");
    market.create(pod("p").request("memory", "31Gi"));
    assert_eq!(market.await_bound("p"), "large-001");
    let increases = ["small", "large"].map(|id| json!({"id": id, "delta": 1}));
    assert_eq!(cloud.requests(INCREASE), increases);
}

#[test]
fn a_label_that_comes_late_is_waited_for() {
    let (market, cloud) = market_with_cloud();
    let provider = cloud.add_group("g", 8);
    market.add_group(group_of("g", provider));
    market.create(gang("train", 2));
    let selector = json!({"nodeSelector": {LATE_LABEL: "h100"}});
    market.create_all(members("train", 2).map(|member| member.spec(selector.clone())));
    market.await_running("train", 2);
    market.await_settled("g", 2);
    assert_eq!(cloud.requests(INCREASE), [json!({"id": "g", "delta": 2})]);
}

#[test]
fn devices_that_no_spec_could_describe_are_learned_and_do_not_keep_orders_from_being_stored() {
    let market = Market::with([]);
    let spec = json!({"minSize": 1});
    market.add_group(gpu_group("g", 2).spec(spec));
    market.await_settled("g", 1);
    let node = market.nodes_of("g").remove(0);
    for part in 0..2 {
        let devices = (0..100).map(|index| {
            let id = format!("core-{part}-{index}");
            json!({"name": id, "attributes": {"id": {"string": id}}, "capacity": {"cache": {"value": "4Mi"}}})
        });
        market.create(
            Draft::<ResourceSlice>::new(&format!("{node}-{part}")).spec(json!({
                "driver": FAKE_DRIVER,
                "nodeName": node,
                "pool": {"name": node, "generation": 1, "resourceSliceCount": 2},
                "devices": Vec::from_iter(devices),
            })),
        );
    }
    let learned_devices = || {
        let drivers = await_learned(&market, "g").drivers.into_iter();
        drivers
            .flat_map(|it| it.devices)
            .flat_map(|it| it.names)
            .count()
    };
    eventually_eq(learned_devices, 200);
    market.change_group("g", json!({"minSize": 2}));
    eventually_eq(|| market.sizes("g"), [0, 1, 2]);
}
