//! The `simulated` provider.

use k8s_openapi::api::resource::v1::ResourceSlice;
use muster::unstable::api::names::NODE_GROUP_LABEL;
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::model::InstanceState;
use muster::unstable::model::ProviderChange::{Create, Destroy, Grow};
use muster::unstable::providers::simulated::CloudState;
use serde_json::Value;

use super::contract;
use super::rig::{Group, Rig, assert_refused, remove};
use crate::support::*;

const NEVER: u32 = 100_000;

fn simulated<'a>(rig: &'a Rig, settings: Value) -> Group<'a> {
    rig.group(|_| json!({"simulated": settings}))
}

fn set_cloud(group: &mut Group, settings: Value) {
    group.edit(json!({"provider": {"simulated": settings}}));
}

fn cloud_state(cluster: &Cluster, group: &Group) -> CloudState {
    CloudState::of(&cluster.get(&group.name).unwrap()).unwrap()
}

/// Each node's readiness, GPUs and taints.
fn outline(group: &Group) -> Value {
    let outline = |node: Value| {
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let taints: Value = taints.map(|taint| taint["key"].clone()).collect();
        json!([
            node["status"]["conditions"][0]["status"],
            node["status"]["allocatable"][GPU],
            taints
        ])
    };
    group
        .nodes()
        .iter()
        .map(|node| outline(json!(node)))
        .collect()
}

#[test]
fn keeps_the_contract() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    contract::check(&rig, |_, stock| json!({"simulated": {"stock": stock}}));
}

#[test]
fn a_node_boots_in_stages_across_restarts() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({"bootSeconds": NEVER, "deviceSeconds": NEVER}));
    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let template = json!({"labels": {"rack": "a"}, "taints": [taint("gpu")]});
    group.edit(json!({"template": template, "startupTaints": ["driver"]}));
    group.change(Grow { to: 1 }).unwrap();
    eventually_eq(
        || outline(&group),
        json!([["False", null, ["gpu", "driver"]]]),
    );
    assert_eq!(group.inspect().instances[0].state, InstanceState::Creating);

    let node = group.nodes().remove(0);
    let labels =
        ["rack", NODE_GROUP_LABEL, "kubernetes.io/hostname"].map(|key| &node.labels()[key]);
    assert_eq!(labels, ["a", &group.name, &node.name_any()]);
    // The sandbox's API server has the admission plugin that adds the last of these turned off.
    let taints = ["gpu", "driver", "node.kubernetes.io/not-ready"].map(taint);
    cluster.patch::<Node>(&node.name_any(), json!({"spec": {"taints": taints}}));

    set_cloud(&mut group, json!({"bootSeconds": 1}));
    eventually_eq(
        || outline(&group),
        json!([["True", null, ["gpu", "driver"]]]),
    );
    set_cloud(&mut group, json!({"deviceSeconds": 2}));
    eventually_eq(|| outline(&group), json!([["True", "8", ["gpu"]]]));
    assert_eq!(group.nodes()[0].uid(), node.uid());
    assert_eq!(cloud_state(&cluster, &group).increases, 1);

    cluster.delete::<NodeGroup>(&group.name);
    eventually_eq(|| group.nodes().len(), 0);
}

#[test]
fn a_node_publishes_its_devices_late_and_takes_them_along() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({"deviceSeconds": NEVER}));
    group.edit(json!({"template": {"devices": [{
        "driver": "gpu.example.com",
        "count": 2,
        "attributes": {"model": {"string": "H100"}},
        "capacity": {"cores": {"value": 132}},
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Failed"],
    }]}}));
    group.change(Grow { to: 1 }).unwrap();
    eventually_eq(|| outline(&group), json!([["True", null, []]]));
    assert_eq!(cluster.list::<ResourceSlice>(), []);

    set_cloud(&mut group, json!({"deviceSeconds": 0}));
    let slice = eventually("the slice", || cluster.list::<ResourceSlice>().pop());
    assert_eq!(slice.spec.node_name, group.nodes()[0].metadata.name);
    let last = json!({
        "name": "gpu-1",
        "attributes": {"model": {"string": "H100"}},
        "capacity": {"cores": {"value": "132"}},
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Failed"],
    });
    assert_eq!(json!(slice.spec.devices)[1], last);

    let all = group.settled(1);
    group.change(remove(&all)).unwrap();
    eventually_eq(|| cluster.list::<ResourceSlice>().len(), 0);
}

#[test]
fn staggered_nodes_arrive_one_by_one() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut slow = simulated(&rig, json!({"staggerSeconds": NEVER}));
    slow.change(Grow { to: 3 }).unwrap();
    simulated(&rig, json!({"staggerSeconds": 1})).grown(3, 3);
    assert_eq!((slow.inspect().instances.len(), slow.nodes().len()), (3, 1));
}

#[test]
fn a_deleted_node_is_replaced_if_the_stock_allows() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({}));
    let first = group.grown(2, 2);
    eventually_eq(
        || json!(cloud_state(&cluster, &group))["booting"].is_null(),
        true,
    );
    cluster.delete::<Node>(&first[0].id);
    let second = group.settled(2);
    assert_eq!(second[0], first[1]);
    assert_ne!(second[1], first[0]);

    set_cloud(&mut group, json!({"stock": 1}));
    cluster.delete::<Node>(&second[0].id);
    assert_eq!(group.settled(1), second[1..]);
    set_cloud(&mut group, json!({"stock": 2}));
    group.settled(2);
    assert_eq!(cloud_state(&cluster, &group).increases, 1);
}

#[test]
fn an_atomic_increase_is_whole_or_refused() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({"atomic": true, "stock": 3}));
    assert_refused(group.change(Grow { to: 4 }), "out of stock");
    assert_eq!(cloud_state(&cluster, &group), CloudState::default());
    group.grown(3, 3);
}

#[test]
fn a_group_on_demand_exists_from_create_to_destroy() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({"createOnDemand": true}));
    assert!(group.inspect().absent);
    assert_refused(group.change(Grow { to: 1 }), "has not been created");
    for _ in 0..2 {
        group.change(Create).unwrap();
        group.restart();
        assert!(!group.inspect().absent);
    }
    let all = group.grown(1, 1);
    assert_refused(group.change(Destroy), "not empty");
    for change in [remove(&all), Destroy, Destroy] {
        group.change(change).unwrap();
    }
    group.settled(0);
    assert!(group.inspect().absent);
    assert_eq!(cloud_state(&cluster, &group).creations, 1);
}

#[test]
fn a_node_that_the_api_server_refuses_has_failed() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({}));
    group.edit(json!({"template": {"labels": {"a..b/c": "d"}}}));
    group.change(Grow { to: 1 }).unwrap();
    let cause = eventually("the failure", || {
        match group.inspect().instances.remove(0).state {
            InstanceState::Failed(cause) => Some(cause),
            _ => None,
        }
    });
    assert_contains(&cause, "a..b/c");
    let failed = group.inspect().instances;
    group.change(remove(&failed)).unwrap();
    group.settled(0);
}

#[test]
fn an_idle_provider_writes_nothing() {
    let cluster = Cluster::without_muster();
    let rig = Rig::new(&cluster, "simulated");
    let mut group = simulated(&rig, json!({"stock": 2}));
    group.grown(3, 2);
    eventually_eq(
        || json!(cloud_state(&cluster, &group))["booting"].is_null(),
        true,
    );

    rig.fuse.set(0);
    group.restart();
    group.grown(3, 2);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(rig.fuse.left(), 0);
}
