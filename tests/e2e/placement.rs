//! Which nodes a pod may have, and which of them it gets.

use serde_json::Value;

use crate::support::*;

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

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
fn required_node_affinity_understands_every_operator() {
    let cluster = Cluster::start();
    cluster.create_all([
        node("old").label("generation", "9").label("legacy", ""),
        node("new").label("generation", "10"),
        node("bare"),
    ]);
    let all_of = |expressions: &[Value]| json!({"matchExpressions": expressions});
    let generation = |operator, values| expression("generation", operator, values);
    let cases = [
        (json!([all_of(&[generation("In", &["10", "11"])])]), "new"),
        (
            json!([all_of(&[generation("NotIn", &["9", "10"])])]),
            "bare",
        ),
        (
            json!([all_of(&[expression("legacy", "Exists", &[])])]),
            "old",
        ),
        (json!([all_of(&[generation("DoesNotExist", &[])])]), "bare"),
        (json!([all_of(&[generation("Gt", &["9"])])]), "new"),
        (json!([all_of(&[generation("Lt", &["10"])])]), "old"),
        (
            json!([all_of(&[
                generation("Exists", &[]),
                generation("NotIn", &["9"])
            ])]),
            "new",
        ),
        (
            json!([
                all_of(&[generation("In", &["1"])]),
                all_of(&[generation("In", &["9"])])
            ]),
            "old",
        ),
        (
            json!([{"matchFields": [expression("metadata.name", "In", &["bare"])]}]),
            "bare",
        ),
    ];
    cluster.settle();
    for (index, (terms, expected)) in cases.into_iter().enumerate() {
        let name = format!("p-{index}");
        cluster.create(pod(&name).node_terms(terms.clone()));
        assert_eq!(cluster.await_bound(&name), expected, "{terms}");
    }
}

#[test]
fn preferred_node_affinity_chooses_but_never_forbids() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all([node("a"), node("b").label("disk", "ssd"), node("c")]);
    for disk in ["ssd", "tape"] {
        let preference = json!({"matchExpressions": [expression("disk", "In", &[disk])]});
        cluster.create(pod(disk).spec(json!({"affinity": {"nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}],
        }}})));
    }
    cluster.start_muster(&[]);
    assert_eq!(cluster.await_bound("ssd"), "b");
    cluster.await_bound("tape");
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
fn a_soft_taint_makes_a_node_the_last_choice() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all([node("a").taint("spot", "", "PreferNoSchedule"), node("b")]);
    cluster.start_muster(&[]);
    for (name, expected) in [("first", "b"), ("second", "a")] {
        cluster.create(pod(name).cpu(3));
        assert_eq!(cluster.await_bound(name), expected);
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
fn members_that_want_one_host_port_need_a_node_each() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create(gang("g", 2));
    cluster.create_all(["p", "q"].map(|name| with_host_port(pod(name).group("g"), "TCP", "")));
    cluster.await_phase("g", Phase::Unschedulable);
    assert_eq!(cluster.ever_bound("g"), 0);
    cluster.create(node("b"));
    assert_ne!(cluster.await_bound("p"), cluster.await_bound("q"));
}

/// Where a pod of 1 CPU and 1Gi goes, given nodes of 10 CPUs and 10Gi that it would fill to:
/// `light` 30% and 10%, `even` 50% and 50%, and `heavy` 90% and 60%.
fn choice_under(config: &str) -> String {
    let mut cluster = Cluster::without_muster();
    for (name, cpus, memory) in [("even", 4, "4Gi"), ("heavy", 8, "5Gi"), ("light", 2, "1Mi")] {
        cluster.create(node(name).cpu(10).memory("10Gi"));
        cluster.create(pod(name).cpu(cpus).request("memory", memory).on_node(name));
    }
    cluster.start_muster_with_config(config);
    cluster.create(pod("p").cpu(1).request("memory", "1Gi"));
    cluster.await_bound("p")
}

#[test]
fn the_scoring_strategy_chooses_among_the_nodes_that_fit() {
    assert_eq!(choice_under("{}"), "light");
    assert_eq!(choice_under("scoring: {strategy: LeastAllocated}"), "light");
    assert_eq!(choice_under("scoring: {strategy: MostAllocated}"), "heavy");
    assert_eq!(choice_under("scoring: {strategy: Balanced}"), "even");
}

#[test]
fn gpus_are_packed_unless_the_configuration_says_otherwise() {
    for (config, packed) in [("{}", true), ("scoring: {packGpus: false}", false)] {
        let mut cluster = Cluster::without_muster();
        cluster.create_all(gpu_nodes(2));
        cluster.create_all(["p", "q"].map(|name| pod(name).cpu(8).gpus(2)));
        cluster.start_muster_with_config(config);
        let together = cluster.await_bound("p") == cluster.await_bound("q");
        assert_eq!(together, packed, "{config}");
    }
}
