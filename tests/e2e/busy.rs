//! A full cluster: preemption, reservations, and gangs that need one domain.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use muster::unstable::api::node_group::NodeGroup;

use crate::support::*;

/// Evicted pods stay Terminating until [`exit`].
fn with_slow_exits(nodes: usize, flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::without_muster();
    cluster.stop_kubelet();
    cluster.create_all(gpu_nodes(nodes));
    cluster.create(priority_class("high", 100));
    cluster.start_muster(flags);
    cluster
}

fn fill(cluster: &Cluster, nodes: usize) {
    cluster.create_all(
        (0..nodes).map(|i| pod(&format!("low{i}")).gpus(8).on_node(&format!("gpu-{i}"))),
    );
}

fn submit_urgent(cluster: &Cluster, size: usize) {
    cluster.create(gang("urgent", size));
    cluster.create_all(members("urgent", size).map(|pod| pod.priority_class("high")));
}

/// It can deliver one node, in the rack of its own name.
fn node_group(rack: &str) -> String {
    let template = json!({"labels": {"rack": rack}, "allocatable": {"cpu": "8", "memory": "8Gi", "pods": "9", GPU: "8"}});
    let group = json!({
        "apiVersion": "scheduling.muster.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": rack},
        "spec": {"maxSize": 1, "template": template, "provider": {"simulated": {}}},
    });
    group.to_string()
}

fn exit(cluster: &Cluster, pod: &str) {
    cluster.kubectl(&["delete", "pod", pod, "--force", "--grace-period=0"]);
}

fn terminating(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list::<Pod>().into_iter();
    pods.filter(|pod| pod.metadata.deletion_timestamp.is_some())
        .map(|pod| pod.name_any())
        .collect()
}

fn nominations(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list::<Pod>().into_iter();
    let mut nodes = Vec::from_iter(pods.filter_map(|pod| pod.status?.nominated_node_name));
    nodes.sort();
    nodes
}

#[test]
fn one_marked_victim_makes_room_and_nobody_is_bound_before_it_has_gone() {
    let mut cluster = with_slow_exits(2, &[]);
    fill(&cluster, 1);
    submit_urgent(&cluster, 2);
    eventually_eq(|| terminating(&cluster), ["low0"]);
    cluster.await_phase("urgent", Phase::Preempting);
    cluster.await_reason("urgent-0", "Preempting");
    eventually_eq(|| nominations(&cluster), ["gpu-0", "gpu-1"]);
    let mark = r#"--output=jsonpath={.status.conditions[?(@.type=="DisruptionTarget")].reason}"#;
    assert_eq!(
        cluster.kubectl(&["get", "pod/low0", mark]),
        "PreemptionByScheduler"
    );
    eventually_eq(|| cluster.event_reasons("low0"), ["Preempted"]);
    let muster = &*cluster.muster();
    assert_eq!(
        muster.metric("scheduler_preemption_victims_sum", &[]),
        Some(1.0)
    );
    eventually_eq(
        || muster.metric("muster_held_idle_gpus", &[("held_for", "preemption")]),
        Some(8.0),
    );

    assert_eq!(cluster.ever_bound("urgent"), 0);
    exit(&cluster, "low0");
    cluster.await_running("urgent", 2);
    eventually_eq(|| nominations(&cluster), [""; 0]);
}

#[test]
fn victims_that_come_back_and_exit_apart_are_evicted_once_also_across_a_kill() {
    let mut cluster = with_slow_exits(2, &[]);
    fill(&cluster, 2);
    submit_urgent(&cluster, 2);
    eventually_eq(|| terminating(&cluster), ["low0", "low1"]);
    eventually_eq(|| nominations(&cluster).len(), 2);
    cluster.muster().kill();
    exit(&cluster, "low0");
    cluster.create(pod("low0").group("again").gpus(8));
    cluster.create(basic_group("again"));
    cluster.start_muster(&[]);
    cluster.await_reason("low0", "Unschedulable");
    exit(&cluster, "low1");
    cluster.await_running("urgent", 2);
    assert_eq!(
        (cluster.ever_bound("again"), terminating(&cluster).len()),
        (0, 0)
    );
}

#[test]
fn the_gang_that_no_budget_protects_goes_whole_and_the_other_is_untouched() {
    let cluster = with_slow_exits(4, &[]);
    for name in ["a", "b"] {
        cluster.create(gang(name, 2));
        cluster.create_all(members(name, 2).map(|pod| pod.label("app", name)));
        cluster.await_running(name, 2);
    }
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "b"}}});
    cluster.create(Draft::<PodDisruptionBudget>::new("b").spec(budget));
    cluster.create(patient_class("patient", 100));
    cluster.create(pod("patient").gpus(8).priority_class("patient"));
    cluster.create(gang("polite", 1).spec(json!({"preemptionPolicy": "Never"})));
    cluster.create(member("polite", 0).priority_class("high"));
    for pod in ["patient", "polite-0"] {
        cluster.await_reason(pod, "Unschedulable");
    }
    assert_eq!(terminating(&cluster), [""; 0]);

    submit_urgent(&cluster, 1);
    eventually_eq(|| terminating(&cluster), ["a-0", "a-1"]);
    cluster.settle();
    assert_eq!(terminating(&cluster), ["a-0", "a-1"]);
}

#[test]
fn a_starving_gang_gets_each_node_as_it_frees_up() {
    let mut cluster = with_slow_exits(4, &["--reserve-after=1s"]);
    fill(&cluster, 4);
    cluster.create(gang("large", 4));
    cluster.create_all(members("large", 4));
    let says_so = || {
        Some(cluster.group_status("large").waiting?.message)
            .filter(|why| why.contains("is reserved"))
    };
    eventually("the reservation", says_so);
    cluster.create(basic_group("small"));
    for index in 0..4 {
        cluster.create(member("small", index).gpus(1));
        cluster.await_reason(&format!("small-{index}"), "Unschedulable");
        let muster = &*cluster.muster();
        let idle = || muster.metric("muster_held_idle_gpus", &[("held_for", "reservation")]);
        eventually_eq(idle, Some(8.0 * index as f64));
        cluster.end_pods([format!("low{index}")], PodEnd::Succeeded);
    }
    cluster.await_running("large", 4);
    assert_eq!(
        (cluster.ever_bound("small"), cluster.any_pod_was_deleted()),
        (0, false)
    );
}

#[test]
fn a_gang_that_waits_for_a_slow_victim_buys_nothing_and_one_that_buys_evicts_nobody() {
    for (buys_first, victims, nodes) in [(false, 1, 1), (true, 0, 2)] {
        let mut cluster = Cluster::without_muster();
        cluster.stop_kubelet();
        cluster.create_all(gpu_nodes(1));
        cluster.create(priority_class("high", 100));
        cluster.apply(&node_group("a")).unwrap();
        fill(&cluster, 1);
        cluster
            .start_muster_with_config(&format!("capacity: {{buyBeforePreempting: {buys_first}}}"));
        eventually("the provider's answer", || {
            cluster.get::<NodeGroup>("a")?.status?.size
        });
        submit_urgent(&cluster, 1);
        if !buys_first {
            cluster.await_reason("urgent-0", "Preempting");
            cluster.restart_muster();
            cluster.settle();
            assert_eq!(cluster.kubectl(&["get", "provreq", "--output=name"]), "");
            exit(&cluster, "low0");
        }
        cluster.await_running("urgent", 1);
        let low = cluster
            .get::<Pod>("low0")
            .filter(|pod| pod.metadata.deletion_timestamp.is_none());
        assert_eq!(
            (usize::from(low.is_none()), cluster.list::<Node>().len()),
            (victims, nodes)
        );
    }
}

#[test]
fn a_gang_names_the_closest_rack_and_is_completed_by_buying_there() {
    let mut cluster = Cluster::without_muster();
    let racks = ["a", "b", "b"];
    cluster.create_all(
        gpu_nodes(3)
            .zip(racks)
            .map(|(node, rack)| node.label("rack", rack)),
    );
    cluster.create(
        gang("g", 3).spec(json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}})),
    );
    cluster.create_all(members("g", 3));
    cluster.start_muster(&[]);
    let waiting = cluster
        .await_phase("g", Phase::Unschedulable)
        .waiting
        .unwrap();
    assert_eq!(
        (waiting.domain.unwrap().value.as_deref(), waiting.fit),
        (Some("b"), Some(2))
    );

    cluster
        .apply(&format!("{}\n{}", node_group("a"), node_group("b")))
        .unwrap();
    cluster.await_running("g", 3);
    let racks = cluster.kubectl(&[
        "get",
        "nodes",
        "--output=jsonpath={.items[*].metadata.labels.rack}",
    ]);
    assert_eq!(
        (racks.matches('a').count(), racks.matches('b').count()),
        (1, 3)
    );
}
