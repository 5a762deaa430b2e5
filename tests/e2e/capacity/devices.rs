//! Nodes that are bought for their devices.

use muster::unstable::sandbox::{ATTACH_FAILED, ATTACHED};

use super::prelude::*;

/// A group whose nodes each have one device that needs attaching.
fn device_group(name: &str) -> Draft<NodeGroup> {
    let devices = json!([{
        "driver": FAKE_DRIVER,
        "count": 1,
        "bindingConditions": [ATTACHED],
        "bindingFailureConditions": [ATTACH_FAILED],
    }]);
    cpu_group(name, 4).spec(json!({"scaleDownAfterSeconds": 0, "template": {"devices": devices}}))
}

#[test]
fn a_workload_gets_new_nodes_late_slices_and_attached_devices_and_starts_whole() {
    let market = Market::with([device_group("g").cloud(json!({"deviceSeconds": 2}))]);
    let slices = Recorder::<ResourceSlice>::start(market.api());
    market.offer_devices();
    market.create(workload("train", &[("workers", 2)]));
    let pods = [0, 1].map(|index| {
        market
            .create(device_member("train-workers", index))
            .name_any()
    });
    let claims = pods.each_ref().map(|pod| market.claim_of(pod));
    market.await_phase("train-workers", Phase::AttachingDevices);
    for claim in &claims {
        market.await_allocated(claim);
    }

    let [request] = market.requests_ever().try_into().unwrap();
    let published = slices.states().iter().map(moment).max();
    assert!(published > market.node_history().first().map(moment));
    let provisioned = market.provisioned_at(&request.name_any());
    assert!(provisioned.is_none() || provisioned > published);
    let phases = market.status_history("train-workers").into_iter();
    assert!(
        phases
            .filter_map(|status| status.phase)
            .any(|phase| phase == Phase::Provisioning)
    );

    market.report_attach(&claims[0], Attach::Succeeded);
    assert_eq!(market.ever_bound("train-workers"), 0);
    market.report_attach(&claims[1], Attach::Succeeded);
    market.await_running("train-workers", 2);
    market.kubectl(&[
        "wait",
        "--for=condition=PodGroupScheduled",
        "workload/train",
    ]);
    assert_eq!(market.sizes("g"), [0, 2]);
    assert_eq!(market.requests_ever().len(), 1);

    market.end_pods(pods, PodEnd::Succeeded);
    market.await_settled("g", 0);
    market.assert_no_device_was_allocated_twice();
}

#[test]
fn a_request_for_pods_with_claims_is_provisioned_only_once_the_slices_are_there() {
    let market = Market::with([device_group("g").cloud(json!({"deviceSeconds": 2}))]);
    let slices = Recorder::<ResourceSlice>::start(market.api());
    market.offer_devices();
    market.create(template(pod("claimer").claim_from("gpu")));
    market.create(request_of("r", &[("claimer", 2)]));
    market.await_provisioned("r");
    let slices = slices.states();
    assert_eq!(slices.len(), 2);
    assert!(market.provisioned_at("r") > slices.iter().map(moment).max());

    let _driver = market.start_device_driver();
    for name in ["r-0", "r-1"] {
        market.create(pod(name).claim_from("gpu").consuming("r"));
        market.await_bound(name);
    }
    assert_eq!(market.sizes("g"), [0, 2]);
}

#[test]
fn a_node_is_not_idle_while_a_pod_waits_for_it_or_a_claim_has_its_device() {
    let market = Market::with([device_group("g").spec(json!({"minSize": 3}))]);
    market.offer_devices();
    market.await_settled("g", 3);
    eventually_eq(|| market.list::<ResourceSlice>().len(), 3);
    let slice = market.list::<ResourceSlice>().remove(0).spec;
    let device = format!("{}/{}", slice.pool.name, slice.devices.unwrap()[0].name);
    market.create(claim("unused", asking(json!({}))));
    market.allocate_by_hand("unused", &device);
    market.create(claim("p", asking(json!({}))));
    market.create(pod("p").claim("p"));
    let awaited = eventually("the nomination", || market.nomination("p"));

    market.change_group("g", json!({"minSize": 0}));
    market.await_settled("g", 2);
    market.outlast_scale_down();
    assert_eq!(market.nodes_of("g").len(), 2);

    market.deallocate_by_hand("unused");
    market.await_settled("g", 1);
    market.report_attach("p", Attach::Succeeded);
    assert_eq!(market.await_bound("p"), awaited);
}

#[test]
fn a_daemon_sets_claim_does_not_keep_its_node() {
    let market = Market::with([device_group("g").spec(json!({"minSize": 1}))]);
    market.offer_devices();
    market.await_settled("g", 1);
    let may_administer = "resource.kubernetes.io/admin-access=true";
    market.kubectl(&["label", "namespace", &market.namespace, may_administer]);
    let node = market.nodes_of("g").remove(0);
    market.create(claim("monitor", asking(json!({"adminAccess": true}))));
    market.create(daemon_set(pod("agent").claim("monitor").on_node(&node)));
    let agent = eventually("the DaemonSet's pod", || market.list::<Pod>().pop());
    let result = json!({"request": "gpu", "driver": FAKE_DRIVER, "pool": node, "device": "gpu-0", "adminAccess": true});
    let on_node =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    market.patch_status::<ResourceClaim>("monitor", json!({
        "allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [on_node]}},
        "reservedFor": [{"resource": "pods", "name": agent.name_any(), "uid": agent.uid()}],
    }));
    market.settle();
    market.change_group("g", json!({"minSize": 0}));
    market.await_settled("g", 0);
}
