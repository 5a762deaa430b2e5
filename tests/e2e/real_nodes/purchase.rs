//! The whole story: a gang, the nodes that are bought for it, and its devices.

use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::sandbox::Attach;

use super::jobs::{await_ring, start_ring};
use super::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn a_gang_buys_its_nodes_waits_for_its_devices_runs_and_gives_the_nodes_back() {
    let (scenario, []) = Scenario::start("purchase");
    let cloud = Cloud::start(&scenario);
    let group = Draft::<NodeGroup>::new("purchase").spec(json!({
        "maxSize": 4,
        "provider": cloud.provider(),
        "template": {
            "allocatable": {"cpu": "1", "memory": "1Gi", "pods": "110", GPU: "2"},
            "devices": [DraDriver::template_device()],
        },
    }));
    scenario.create(group.spec(json!({"template": scenario.node_template()})));
    start_ring(&scenario, 2, "$GPUS and $(cat /links/*)", |rank| {
        DraDriver::with_claim(&scenario, rank.gpus(2))
    });

    // A node is ready well before its plugins run, and is of no use until they do.
    let nodes = until("an order", || {
        Some(cloud.nodes()).filter(|nodes| !nodes.is_empty())
    });
    nodes.iter().for_each(|node| node.await_ready());
    let _gpus = Vec::from_iter(nodes.iter().map(|node| DevicePlugin::start(node, 2)));
    scenario.settle();
    scenario.await_no_room("train", 2);
    let drivers = Vec::from_iter(nodes.iter().map(|node| DraDriver::start(node)));

    scenario.await_nominated("train", 2);
    scenario.await_pods("train", 2, |pod| {
        condition(pod, "PodScheduled").and_then(|it| it.reason.as_deref())
            == Some("AttachingDevices")
    });
    drivers[0].attach(&scenario, Attach::Succeeded);
    scenario.settle();
    assert!(scenario.history().iter().all(|pod| node_of(pod).is_none()));
    drivers[1].attach(&scenario, Attach::Succeeded);

    let heard = await_ring(&scenario, 2);
    for (rank, pod) in scenario.pods("train").iter().enumerate() {
        let node = node_of(pod).unwrap();
        let greeting = format!("rank {rank} has gpu-0,gpu-1 and {node}/link-0 attached\n");
        assert_eq!(heard[1 - rank], greeting);
    }

    // Not earlier, since a pod's log goes with its node.
    let soon = r#"--patch={"spec": {"scaleDownAfterSeconds": 1}}"#;
    scenario.kubectl(&["patch", "nodegroup/purchase", "--type=merge", soon]);
    until("scale-down", || cloud.nodes().is_empty().then_some(()));
    assert_eq!(cloud.increases(), [2]);
}
