//! Which node groups grow, by their fields in the API and by the config file.

use serde_json::{Value, json};

use super::builders::*;
use super::{GPU, object, simulate, simulate_with};
use crate::simulate::Outcome;

const ZONE: &str = "topology.kubernetes.io/zone";

/// Its nodes have 8 CPUs, 64Gi and 8 GPUs, unless `fields` says otherwise.
fn group(name: &str, max_size: u32, fields: Value) -> Value {
    let template = json!({"allocatable": {"cpu": 8, "memory": "64Gi", GPU: 8}});
    let spec = json!({"maxSize": max_size, "template": template, "provider": {"simulated": {}}});
    object(
        MUSTER,
        "NodeGroup",
        name,
        json!({"spec": with(spec, fields)}),
    )
}

fn with_gpus(count: u32) -> Value {
    json!({"template": {"allocatable": gpus(count)}})
}

/// An atomic request for 8-GPU pods with these fields, and its template.
fn request(count: u32, fields: Value) -> Vec<Value> {
    let template = json!({"template": {"spec": with_spec(pod("", gpus(8)), fields)["spec"]}});
    let spec = json!({"spec": {
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{"podTemplateRef": {"name": "worker"}, "count": count}],
    }});
    vec![
        object("v1", "PodTemplate", "worker", template),
        object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "r", spec),
    ]
}

/// How many nodes of which group provisioned the request.
#[track_caller]
fn bought(outcome: &Outcome) -> Vec<(&str, usize)> {
    assert!(outcome.requests[0].provisioned, "{outcome:#?}");
    let purchases = outcome.purchases.iter();
    let mut all = Vec::from_iter(purchases.map(|own| (&*own.node_group, own.nodes.len())));
    all.sort_unstable();
    all
}

#[tokio::test]
async fn one_pod_set_spans_two_kinds_of_gpu_node() {
    let groups = vec![
        group("large", 1, with_gpus(16)),
        group("small", 2, json!({})),
    ];
    let outcome = simulate([groups, request(4, json!({}))].concat()).await;
    assert_eq!(bought(&outcome), [("large", 1), ("small", 2)]);
}

#[tokio::test]
async fn similar_groups_are_balanced_unless_the_pods_name_a_zone() {
    let groups =
        ["a", "b"].map(|zone| group(zone, 8, json!({"template": {"labels": {ZONE: zone}}})));
    let for_pods = |fields| simulate([groups.to_vec(), request(4, fields)].concat());
    assert_eq!(bought(&for_pods(json!({})).await), [("a", 2), ("b", 2)]);
    let in_b = json!({"nodeSelector": {ZONE: "b"}});
    assert_eq!(bought(&for_pods(in_b).await), [("b", 4)]);
}

#[tokio::test]
async fn each_expander_chooses_its_own_group() {
    let groups = [
        ("cheap", 12, 0, 1),
        ("favoured", 14, 5, 9),
        ("snug", 8, 0, 9),
    ];
    let groups = groups.map(|(name, gpus, priority, price)| {
        let terms = json!({"priority": priority, "pricePerHour": price});
        group(name, 4, with(with_gpus(gpus), terms))
    });
    for (expander, chosen) in [
        ("LeastWaste", "snug"),
        ("Priority", "favoured"),
        ("Price", "cheap"),
    ] {
        let config = format!("capacity: {{expanders: [{expander}]}}");
        let objects = [groups.to_vec(), request(1, json!({}))].concat();
        let outcome = simulate_with(&config, objects).await;
        assert_eq!(bought(&outcome), [(chosen, 1)], "{expander}");
    }
}

#[tokio::test]
async fn each_cluster_wide_limit_counts_every_node_and_refuses_the_whole_plan() {
    let foreign = node("foreign", json!({"cpu": 8, "memory": "64Gi", GPU: 8}));
    let cluster = vec![foreign, group("g", 8, json!({}))];
    for (limit, word) in [
        ("nodes: 3", "node"),
        ("cpu: 24", "cpu"),
        ("memoryGiB: 192", "memory"),
        ("gpus: 24", "gpu"),
    ] {
        let config = format!("capacity: {{limits: {{{limit}}}}}");
        let asking_for = |count| [cluster.clone(), request(count, json!({}))].concat();
        let refused = simulate_with(&config, asking_for(4)).await;
        let why = refused.requests[0].message.to_lowercase();
        assert!(why.contains("limit") && why.contains(word), "{why}");
        assert_eq!(refused.purchases, []);
        let enough = simulate_with(&config, asking_for(3)).await;
        assert_eq!(bought(&enough), [("g", 2)], "{limit}");
    }
}
