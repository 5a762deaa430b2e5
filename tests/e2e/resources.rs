//! Resource fit, on pods as the real API server defaults and stores them.

use k8s_openapi::api::node::v1::RuntimeClass;
use serde_json::Value;

use crate::support::*;

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "image": "pause", "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(name: &str, cpu: &str) -> Value {
    let mut container = container(name, cpu);
    container["restartPolicy"] = "Always".into();
    container
}

fn set_allocatable(cluster: &Cluster, node: &str, resource: &str, quantity: u64) {
    let allocatable = json!({"allocatable": {resource: quantity.to_string()}});
    cluster.patch_status::<Node>(node, allocatable);
}

/// Shows that each pod needs exactly its amount, in `unit`s: it does not fit a node with one unit
/// less, and fits once the node has grown.
fn assert_exact_needs(
    cluster: &Cluster,
    resource: &str,
    unit: &str,
    cases: Vec<(Draft<Pod>, u64)>,
) {
    let mut needs = Vec::new();
    for (index, (pod, need)) in cases.into_iter().enumerate() {
        let own_node = format!("node-{index}");
        cluster.create(
            node(&own_node)
                .label("case", &own_node)
                .resource(resource, format!("{}{unit}", need - 1)),
        );
        let pod = pod.spec(json!({"nodeSelector": {"case": own_node}}));
        needs.push((cluster.create(pod).name_any(), own_node, need));
    }
    for (pod, _, _) in &needs {
        cluster.await_message(pod, "Unschedulable", &format!("1 Insufficient {resource}"));
    }
    for (pod, node, need) in &needs {
        let allocatable = json!({"allocatable": {resource: format!("{need}{unit}")}});
        cluster.patch_status::<Node>(node, allocatable);
        cluster.await_bound(pod);
    }
}

#[test]
fn requests_follow_kubernetes_formula() {
    let cluster = Cluster::start();
    let overhead = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "250m"}}});
    cluster.create(Draft::<RuntimeClass>::new("heavy").with(overhead));
    let with_init = |name, init: Value| pod(name).cpu(1).spec(json!({"initContainers": init}));
    let two = json!({"containers": [container("a", "1"), container("b", "500m")]});
    let pod_level = json!({"resources": {"requests": {"cpu": "3"}}});
    let heavy = json!({"runtimeClassName": "heavy"});
    let limit = json!({"resources": {"limits": {"cpu": "2"}}});
    let cases = vec![
        (pod("sum").spec(two.clone()), 1500),
        (pod("limit-only").container(limit), 2000),
        (
            with_init(
                "largest-init",
                json!([container("a", "3"), container("b", "2")]),
            ),
            3000,
        ),
        (
            with_init("small-init", json!([container("a", "500m")])),
            1000,
        ),
        (with_init("sidecar", json!([sidecar("a", "500m")])), 1500),
        (
            with_init(
                "init-after-sidecar",
                json!([sidecar("a", "500m"), container("b", "2")]),
            ),
            2500,
        ),
        (
            with_init(
                "init-before-sidecar",
                json!([container("a", "2"), sidecar("b", "500m")]),
            ),
            2000,
        ),
        (pod("overhead").cpu(1).spec(heavy.clone()), 1250),
        (pod("pod-level").spec(two).spec(pod_level.clone()), 3000),
        (pod("pod-level-overhead").spec(pod_level).spec(heavy), 3250),
    ];
    assert_exact_needs(&cluster, "cpu", "m", cases);
}

#[test]
fn a_node_takes_only_so_many_pods() {
    let cluster = Cluster::start();
    cluster.create(node("a").pods(1));
    cluster.create(pod("first"));
    cluster.await_bound("first");
    cluster.create(pod("second"));
    cluster.await_message("second", "Unschedulable", "1 Too many pods");
    set_allocatable(&cluster, "a", "pods", 2);
    cluster.await_bound("second");
}

#[test]
fn a_pod_that_is_shrinking_keeps_its_room_until_the_kubelet_has_resized_it() {
    let mut cluster = Cluster::start();
    cluster.stop_kubelet();
    cluster.create(node("a").cpu(4));
    cluster.create(pod("shrinking").cpu(1).on_node("a"));
    let report = |cpu: &str| {
        let amounts = json!({"cpu": cpu});
        cluster.patch_status::<Pod>(
            "shrinking",
            json!({"phase": "Running", "containerStatuses": [{
                "name": "main", "image": "pause", "imageID": "", "ready": true, "restartCount": 0,
                "allocatedResources": amounts, "resources": {"requests": amounts},
            }]}),
        )
    };
    report("3");
    cluster.create(pod("p").cpu(2));
    cluster.await_message("p", "Unschedulable", "Insufficient cpu");
    report("1");
    cluster.await_bound("p");
}

#[test]
fn pods_of_other_schedulers_count_until_they_end() {
    let cluster = Cluster::start();
    // The pod is seen before its node.
    cluster.create(pod("foreign").cpu(3).on_node("a"));
    cluster.create(pod("p").cpu(2));
    cluster.settle();
    cluster.create(node("a").cpu(4));
    cluster.settle();
    cluster.await_reason("p", "Unschedulable");
    cluster.end_pods(["foreign"], PodEnd::Failed);
    cluster.await_bound("p");
}

#[test]
fn a_terminating_pod_keeps_its_room() {
    let mut cluster = Cluster::start();
    cluster.stop_kubelet();
    cluster.create(node("a").cpu(4));
    cluster.create(pod("leaving").cpu(4));
    cluster.await_bound("leaving");
    cluster.begin_deleting::<Pod>("leaving");
    cluster.create(pod("p").cpu(4));
    cluster.await_reason("p", "Unschedulable");
    cluster.kubectl(&["delete", "pod/leaving", "--force"]);
    cluster.await_bound("p");
}
