//! The variants of each rule for pods, from their fields in the API to their nodes.

use serde_json::{Value, json};

use super::builders::*;
use super::{GPU, object, places, simulate, simulate_with};

fn plain(name: &str) -> Value {
    node(name, json!({}))
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

#[tokio::test]
async fn required_node_affinity_understands_every_operator() {
    let nodes = [
        labelled(plain("old"), json!({"generation": "9", "legacy": ""})),
        labelled(plain("new"), json!({"generation": "10"})),
        plain("bare"),
    ];
    let all_of = |expressions: &[Value]| json!({"matchExpressions": expressions});
    let generation = |operator, values| expression("generation", operator, values);
    let only = |operator, values| all_of(&[generation(operator, values)]);
    let both = all_of(&[generation("Exists", &[]), generation("NotIn", &["9"])]);
    let by_name = json!({"matchFields": [expression("metadata.name", "In", &["bare"])]});
    for (terms, expected) in [
        (vec![only("In", &["10", "11"])], "new"),
        (vec![only("NotIn", &["9", "10"])], "bare"),
        (vec![all_of(&[expression("legacy", "Exists", &[])])], "old"),
        (vec![only("DoesNotExist", &[])], "bare"),
        (vec![only("Gt", &["9"])], "new"),
        (vec![only("Lt", &["10"])], "old"),
        (vec![both], "new"),
        (vec![only("In", &["1"]), only("In", &["9"])], "old"),
        (vec![by_name], "bare"),
    ] {
        let spec = json!({"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
        }}});
        // Two of them never fit one node, so the second shows that no other node suits.
        let pods = ["p", "q"].map(|name| with_spec(pod(name, json!({"cpu": 3})), spec.clone()));
        let outcome = simulate([&nodes[..], &pods].concat()).await;
        assert_eq!(places(&outcome), [format!("p on {expected}")], "{terms:?}");
    }
}

#[tokio::test]
async fn preferred_node_affinity_chooses_but_never_forbids() {
    let fast = labelled(plain("b"), json!({"disk": "ssd"}));
    let pods = ["ssd", "tape"].map(|disk| {
        let preference = json!({"matchExpressions": [expression("disk", "In", &[disk])]});
        let terms = json!([{"weight": 100, "preference": preference}]);
        let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": terms});
        pod_with(disk, json!({"affinity": {"nodeAffinity": affinity}}))
    });
    let outcome = simulate([&[plain("a"), fast, plain("c")][..], &pods].concat()).await;
    assert_eq!((node_of(&outcome, "ssd"), outcome.all_placed), ("b", true));
}

#[tokio::test]
async fn a_soft_taint_makes_a_node_the_last_choice() {
    let taints = json!({"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]});
    let nodes = [with_spec(plain("a"), taints), plain("b")];
    let pods = ["first", "second"].map(|name| pod(name, json!({"cpu": 3})));
    let outcome = simulate([nodes, pods].concat()).await;
    assert_eq!(places(&outcome), ["first on b", "second on a"]);
}

#[tokio::test]
async fn soft_constraints_and_local_volumes_stop_no_pod() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [
        {"weight": 1, "podAffinityTerm": term},
    ]});
    let spread = json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"});
    let spec = json!({
        "topologySpreadConstraints": [with(term, spread)],
        "affinity": {"podAffinity": preferred, "podAntiAffinity": preferred},
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "configMap": {"name": "b"}}],
    });
    let outcome = simulate([plain("a"), pod_with("p", spec)]).await;
    assert_eq!(places(&outcome), ["p on a"]);
}

#[tokio::test]
async fn members_that_want_one_host_port_need_a_node_each() {
    let ports = json!([{"containerPort": 80, "hostPort": 8080}]);
    let spec = json!({"containers": [{"name": "main", "ports": ports}]});
    let [p, q] = ["p", "q"].map(|name| member("g", pod_with(name, spec.clone())));
    let objects = [gang("g", 2), p, q, plain("a"), plain("b")];

    let on_one_node = simulate(objects[..4].to_vec()).await;
    assert_eq!(places(&on_one_node), [""; 0]);
    assert_waits(&on_one_node, "p", "Unschedulable", "free ports");
    let outcome = simulate(objects).await;
    assert_ne!(node_of(&outcome, "p"), node_of(&outcome, "q"));
}

/// The pod would fill the CPUs and memory of `light` to 30% and 10%, of `even` to 50% and 50%, and of
/// `heavy` to 90% and 60%.
#[tokio::test]
async fn the_scoring_strategy_chooses_among_the_nodes_that_fit() {
    let mut objects = vec![pod("p", json!({"cpu": 1, "memory": "1Gi"}))];
    for (name, cpu, memory) in [
        ("even", "4", "4Gi"),
        ("heavy", "8", "5Gi"),
        ("light", "2", "1Mi"),
    ] {
        let load = pod(name, json!({"cpu": cpu, "memory": memory}));
        objects.push(node(name, json!({"cpu": 10, "memory": "10Gi"})));
        objects.push(running(load, name));
    }
    for (config, expected) in [
        ("{}", "light"),
        ("scoring: {strategy: LeastAllocated}", "light"),
        ("scoring: {strategy: MostAllocated}", "heavy"),
        ("scoring: {strategy: Balanced}", "even"),
    ] {
        let outcome = simulate_with(config, objects.clone()).await;
        assert_eq!(node_of(&outcome, "p"), expected, "{config}");
    }
}

#[tokio::test]
async fn gpus_are_packed_unless_the_configuration_says_otherwise() {
    let nodes = ["a", "b"].map(|name| node(name, json!({"cpu": 96, GPU: 8})));
    let pods = ["p", "q"].map(|name| pod(name, json!({"cpu": 8, GPU: 2})));
    for (config, packed) in [("{}", true), ("scoring: {packGpus: false}", false)] {
        let outcome = simulate_with(config, nodes.iter().chain(&pods).cloned()).await;
        let together = node_of(&outcome, "p") == node_of(&outcome, "q");
        assert_eq!(together, packed, "{config}");
    }
}

#[tokio::test]
async fn each_resource_counts_exactly_in_every_spelling() {
    for (resource, spelling, amount) in [
        ("memory", "123456789", 123_456_789_u64),
        ("memory", "129e6", 129_000_000),
        ("memory", "5k", 5_000),
        ("memory", "129M", 129_000_000),
        ("memory", "1.5G", 1_500_000_000),
        ("memory", "2T", 2_000_000_000_000),
        ("memory", "1P", 1_000_000_000_000_000),
        ("memory", "3Ki", 3 << 10),
        ("memory", "123Mi", 123 << 20),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "1Ti", 1 << 40),
        ("memory", "1Pi", 1 << 50),
        ("memory", "2500m", 3),
        ("ephemeral-storage", "1Gi", 1 << 30),
        ("hugepages-2Mi", "2Mi", 2 << 20),
        ("example.com/widget", "3", 3),
    ] {
        let on_a_node_with = |amount: u64| {
            let node = node("a", json!({resource: amount.to_string()}));
            simulate([node, pod("p", json!({resource: spelling}))])
        };
        let short = format!("1 Insufficient {resource}");
        assert_waits(
            &on_a_node_with(amount - 1).await,
            "p",
            "Unschedulable",
            &short,
        );
        assert!(on_a_node_with(amount).await.all_placed, "{spelling}");
    }
}

#[tokio::test]
async fn a_backlog_never_overcommits_a_node() {
    let basic = json!({"spec": {"schedulingPolicy": {"basic": {}}}});
    let others = [
        object(MUSTER, "PodGroup", "g", basic),
        plain("a"),
        plain("b"),
    ];
    let pods = (0..20).map(|index| member("g", pod(&format!("p{index}"), json!({"cpu": "700m"}))));
    let placements = simulate(pods.chain(others)).await.placements;
    let on = |node| placements.iter().filter(|own| own.node == node).count();
    assert_eq!([on("a"), on("b")], [5, 5]);
}

/// The node of each member, whose sizes are in CPUs.
async fn pack(nodes: [(&str, u32); 2], sizes: &[u32]) -> Vec<String> {
    let nodes = nodes.map(|(name, cpus)| node(name, json!({"cpu": cpus})));
    let names = Vec::from_iter((0..sizes.len()).map(|index| format!("p{index}")));
    let members = names.iter().zip(sizes);
    let members = members.map(|(name, cpus)| member("g", pod(name, json!({"cpu": cpus}))));
    let outcome = simulate(members.chain(nodes).chain([gang("g", sizes.len())])).await;
    Vec::from_iter(names.iter().map(|name| node_of(&outcome, name).into()))
}

#[tokio::test]
async fn a_gang_of_mixed_sizes_is_placed_in_either_order() {
    let nodes = [("large", 53), ("small", 31)];
    assert_eq!(pack(nodes, &[30, 50]).await, ["small", "large"]);
    assert_eq!(pack(nodes, &[50, 30]).await, ["large", "small"]);
}

#[tokio::test]
async fn a_gang_that_no_greedy_order_packs_is_still_placed() {
    // Only 6 + 3 + 3 and 5 + 5 + 2 fit.
    let nodes = pack([("a", 12), ("b", 12)], &[6, 5, 5, 3, 3, 2]).await;
    let with_the_largest = Vec::from_iter(nodes.iter().map(|node| *node == nodes[0]));
    assert_eq!(with_the_largest, [true, false, false, true, true, false]);
}

#[tokio::test]
async fn a_new_job_with_fewer_completions_than_the_minimum_waits() {
    let template = member("j", json!({"spec": pod("", gpus(1))["spec"]}));
    let spec = json!({"parallelism": 2, "completions": 2, "template": template});
    let job = object("batch/v1", "Job", "j", json!({"spec": spec}));
    let outcome = simulate([node("a", gpus(8)), gang("j", 3), job]).await;
    for pod in ["j-0", "j-1"] {
        assert_waits(&outcome, pod, "WaitingForMembers", "");
    }
}
