//! Which nodes a pod may have, and which of them it gets.

use crate::support::*;

#[test]
fn a_node_selector_waits_for_a_matching_label() {
    let cluster = Cluster::start();
    cluster.create_all([node("a").label("disk", "hdd"), node("b")]);
    cluster.create(pod("p").spec(json!({"nodeSelector": {"disk": "ssd"}})));
    cluster.await_message(
        "p",
        "Unschedulable",
        "2 node(s) didn't match Pod's node affinity/selector",
    );
    cluster.kubectl(&["label", "node/b", "disk=ssd"]);
    assert_eq!(cluster.await_bound("p"), "b");
}

#[test]
fn a_taint_keeps_out_whoever_does_not_tolerate_it() {
    let cluster = Cluster::start();
    cluster.create(
        node("a")
            .taint("team", "ml", "NoSchedule")
            .taint("team", "ml", "NoExecute"),
    );
    let tolerating = |name, toleration| pod(name).spec(json!({"tolerations": [toleration]}));
    cluster.create_all([
        pod("none"),
        tolerating("other-value", json!({"key": "team", "value": "web"})),
        tolerating(
            "one-effect",
            json!({"key": "team", "value": "ml", "effect": "NoSchedule"}),
        ),
        tolerating("equal", json!({"key": "team", "value": "ml"})),
        tolerating("any-value", json!({"key": "team", "operator": "Exists"})),
        tolerating("anything", json!({"operator": "Exists"})),
    ]);
    for name in ["equal", "any-value", "anything"] {
        cluster.await_bound(name);
    }
    let kept_out = ["none", "other-value", "one-effect"];
    for name in kept_out {
        cluster.await_message(name, "Unschedulable", "untolerated taint");
    }
    cluster.kubectl(&["taint", "node", "a", "team-"]);
    for name in kept_out {
        cluster.await_bound(name);
    }
}

#[test]
fn a_cordoned_node_takes_only_pods_that_tolerate_it() {
    let mut cluster = Cluster::without_muster();
    cluster.create(node("a"));
    cluster.kubectl(&["cordon", "a"]);
    cluster.start_muster(&[]);
    let toleration = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
    cluster.create_all([
        pod("p"),
        pod("daemon").spec(json!({"tolerations": [toleration]})),
    ]);
    cluster.await_bound("daemon");
    cluster.await_message("p", "Unschedulable", "1 node(s) were unschedulable");
    cluster.kubectl(&["uncordon", "a"]);
    cluster.await_bound("p");
}

#[test]
fn a_deleted_node_takes_no_pod() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.delete::<Node>("a");
    cluster.settle();
    cluster.create(pod("p"));
    cluster.await_reason("p", "Unschedulable");
}

fn with_host_port(pod: Draft<Pod>, protocol: &str, ip: &str) -> Draft<Pod> {
    let port = json!({"containerPort": 80, "hostPort": 8080, "protocol": protocol, "hostIP": ip});
    pod.container(json!({"ports": [port]}))
}

#[test]
fn a_host_port_is_taken_once_for_each_protocol_and_address() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create(with_host_port(
        pod("holder").on_node("a"),
        "TCP",
        "127.0.0.1",
    ));
    cluster.create(with_host_port(pod("udp"), "UDP", "127.0.0.1"));
    cluster.create(with_host_port(pod("same"), "TCP", "127.0.0.1"));
    cluster.create(with_host_port(pod("everywhere"), "TCP", ""));
    cluster.create(with_host_port(pod("elsewhere"), "TCP", "127.0.0.2"));
    cluster.await_bound("udp");
    cluster.await_bound("elsewhere");
    for name in ["same", "everywhere"] {
        cluster.await_message(name, "Unschedulable", "free ports");
    }
    cluster.delete::<Pod>("holder");
    cluster.await_bound("same");
}

#[test]
fn the_configured_strategy_chooses_among_the_nodes_that_fit() {
    let mut cluster = Cluster::without_muster();
    for (name, cpus, memory) in [("even", 4, "4Gi"), ("heavy", 8, "5Gi"), ("light", 2, "1Mi")] {
        cluster.create(node(name).cpu(10).memory("10Gi"));
        cluster.create(pod(name).cpu(cpus).request("memory", memory).on_node(name));
    }
    cluster.start_muster_with_config("scoring: {strategy: MostAllocated}");
    cluster.create(pod("p").cpu(1).request("memory", "1Gi"));
    assert_eq!(cluster.await_bound("p"), "heavy");
}
