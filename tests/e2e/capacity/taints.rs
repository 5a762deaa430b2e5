//! The taint of booked nodes, against the real kube-scheduler and DaemonSet controller.

use super::prelude::*;

fn for_kube_scheduler(pod: Draft<Pod>) -> Draft<Pod> {
    pod.spec(json!({"schedulerName": "default-scheduler"}))
}

#[test]
fn the_taint_lets_the_device_plugin_in_and_keeps_strangers_out() {
    let market = Market::with([gpu_group("g", 2).cloud(json!({"deviceSeconds": 3600}))]);
    let _scheduler = market.control_plane().start_kube_scheduler(100).unwrap();
    market.create(daemon_set(pod("device-plugin")));
    market.create(request("r", 2));

    // Only the plugin's pod, which tolerates nothing of Muster's, makes a node show its GPUs.
    let hosts = eventually("the device plugin to run on both nodes", || {
        let pods = market.list::<Pod>().into_iter();
        Some(Vec::from_iter(pods.filter_map(|pod| pod.spec?.node_name)))
            .filter(|hosts| hosts.len() == 2)
    });
    for host in hosts {
        market.patch_status::<Node>(
            &host,
            json!({"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}),
        );
    }
    market.await_provisioned("r");
    market.await_tainted(BOOKED_TAINT, 2);

    // kube-scheduler may hear of a pod before the taints, so it is first asked with pods that fit nowhere.
    let mut probes = (0..).map(|index| format!("probe-{index}"));
    eventually("kube-scheduler to know both taints", || {
        let probe = probes.next()?;
        market.create(for_kube_scheduler(pod(&probe).cpu(1000)));
        let why = market.await_reason(&probe, "Unschedulable");
        why.find("2 node(s) had untolerated taint")
    });
    market.create(for_kube_scheduler(pod("stranger").gpus(8)));
    market.await_message("stranger", "Unschedulable", "untolerated taint");
    market.create(consumer("r", 0));
    market.await_bound("r-0");
    market.await_tainted(BOOKED_TAINT, 1);
    market.delete::<ProvisioningRequest>("r");
    market.await_bound("stranger");
    assert!(!market.any_pod_was_deleted());
}

#[test]
fn the_taint_comes_off_for_consumers_that_another_scheduler_places() {
    let market = Market::with([gpu_group("g", 2)]);
    let _scheduler = market.control_plane().start_kube_scheduler(100).unwrap();
    market.create(request("r", 2));
    market.await_provisioned("r");
    market.await_tainted(BOOKED_TAINT, 2);

    market.create_all([consumer("r", 0), consumer("r", 1)].map(for_kube_scheduler));
    market.await_condition("r", "BookingExpired", "CapacityBookingConsumed");
    assert_eq!(market.sizes("g"), [0, 2]);
}

#[test]
fn only_bought_nodes_are_tainted_and_other_taints_and_labels_stay() {
    let theirs = json!({"template": {
        "labels": {"example.com/theirs": "kept"},
        "taints": [{"key": "example.com/theirs", "value": "kept", "effect": "PreferNoSchedule"}],
    }});
    let market = Market::with([gpu_group("g", 2).spec(theirs)]);
    market.create_all(gpu_nodes(1));
    market.settle();
    market.create(request("r", 2));
    market.await_tainted(BOOKED_TAINT, 1);
    market.delete::<ProvisioningRequest>("r");
    market.await_tainted(BOOKED_TAINT, 0);
    for node in market.node_history() {
        if node.name_any() == "gpu-0" {
            assert!(!has_taint(&node, BOOKED_TAINT));
        } else {
            assert!(has_taint(&node, "example.com/theirs"));
            assert_eq!(node.labels()["example.com/theirs"], "kept");
        }
    }
}
