//! Pods that are no gang: a Deployment's replicas, and a Job's retries.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_deployments_replicas_are_spread_though_other_pods_are_packed() {
    let cluster = Cluster::start();
    let zones = ["a", "b", "c"];
    cluster
        .create_all(zones.map(|zone| node(zone).cpu(4).label("topology.kubernetes.io/zone", zone)));
    cluster.create_all(["a", "b"].map(|zone| pod(&format!("busy-{zone}")).cpu(1).on_node(zone)));
    cluster.settle();
    cluster.create(replicas::<Deployment>("web", 3, pod("").cpu("100m")));
    let nodes = await_running(&cluster, "web", 3)
        .into_iter()
        .map(|it| cluster.await_bound(&it));
    assert_eq!(BTreeSet::from_iter(nodes).len(), 3);
    cluster.delete::<Deployment>("web");
}

#[test]
fn a_retry_keeps_off_the_node_whose_kubelet_has_refused_a_pod() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(8));
    cluster.create(pod("first").gpus(8));
    let bad = cluster.await_bound("first");
    let refused = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Pod was rejected: Allocate failed"});
    eventually("the pod to run", || {
        cluster
            .get::<Pod>("first")?
            .status?
            .phase
            .filter(|it| it == "Running")
    });
    cluster.patch_status::<Pod>("first", refused);
    cluster.create(pod("retry").gpus(8));
    assert_ne!(cluster.await_bound("retry"), bad);
    let event = eventually("the event", || {
        cluster
            .events("first")
            .into_iter()
            .find(|it| it.reason.as_deref() == Some("NodeAvoided"))
    });
    assert_contains(&event.note.unwrap(), &bad);
}
