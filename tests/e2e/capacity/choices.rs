//! Which groups grow, and by how much.

use super::prelude::*;

fn market_with_config(yaml: &str, groups: impl IntoIterator<Item = Draft<NodeGroup>>) -> Market {
    let mut market = Market::without_muster();
    market.start_muster_with_config(yaml);
    groups.into_iter().for_each(|group| market.add_group(group));
    market
}

#[test]
fn daemon_sets_count_against_a_new_node_that_they_would_run_on() {
    let mut market = Market::without_muster();
    let elsewhere = json!({"nodeSelector": {"example.com/elsewhere": "true"}});
    market.create(daemon_set(pod("agent").cpu(1)));
    market.create(daemon_set(pod("elsewhere").cpu(8).spec(elsewhere)));
    market.start_muster(&[]);
    market.add_group(cpu_group("g", 16));
    market.create(template(pod("quarter").cpu(4)));
    market.create(request_of("r", &[("quarter", 12)]));
    market.await_provisioned("r");
    assert_eq!(market.sizes("g"), [0, 4]);
}

#[test]
fn one_pod_set_spans_two_kinds_of_gpu_node() {
    let large = gpu_group("large", 1).allocatable(json!({GPU: "16"}));
    let market = Market::with([large, gpu_group("small", 2)]);
    market.create(request("r", 4));
    market.await_provisioned("r");
    assert_eq!(
        [market.sizes("large"), market.sizes("small")],
        [[0, 1], [0, 2]]
    );
}

#[test]
fn similar_groups_are_balanced_unless_the_pods_name_a_zone() {
    let zone = |zone| json!({"topology.kubernetes.io/zone": zone});
    let in_zone = |name| gpu_group(name, 8).spec(json!({"template": {"labels": zone(name)}}));
    let market = Market::with([in_zone("a"), in_zone("b")]);
    market.create(request("anywhere", 4));
    market.await_provisioned("anywhere");
    market.create(template(
        pod("in-b").gpus(8).spec(json!({"nodeSelector": zone("b")})),
    ));
    market.create(request_of("zonal", &[("in-b", 2)]));
    market.await_provisioned("zonal");
    assert_eq!(
        [market.sizes("a"), market.sizes("b")],
        [vec![0, 2], vec![0, 2, 4]]
    );
}

#[test]
fn each_expander_chooses_its_own_group() {
    for (expander, chosen) in [
        ("LeastWaste", "snug"),
        ("Priority", "favoured"),
        ("Price", "cheap"),
    ] {
        let group = |name, gpus: u32, priority: u32, price: u32| {
            let spec = json!({"priority": priority, "pricePerHour": price});
            gpu_group(name, 4)
                .allocatable(json!({GPU: gpus}))
                .spec(spec)
        };
        let groups = [
            group("cheap", 12, 0, 1),
            group("favoured", 14, 5, 9),
            group("snug", 8, 0, 9),
        ];
        let market = market_with_config(&format!("capacity: {{expanders: [{expander}]}}"), groups);
        market.create(request("r", 1));
        market.await_provisioned("r");
        assert_eq!(market.nodes_of(chosen).len(), 1, "{expander}");
        assert_eq!(market.list::<Node>().len(), 1, "{expander}");
    }
}

#[test]
fn a_cluster_wide_limit_counts_every_node_and_refuses_the_whole_plan() {
    for (limit, word) in [
        ("nodes: 3", "node"),
        ("cpu: 24", "cpu"),
        ("memoryGiB: 192", "memory"),
        ("gpus: 24", "gpu"),
    ] {
        let config = format!("capacity: {{limits: {{{limit}}}}}");
        let market = market_with_config(&config, [gpu_group("g", 8)]);
        market.create(node("foreign").cpu(8).memory("64Gi").gpus(8));
        market.settle();
        market.create(request("too-much", 4));
        let why = market.await_not_found("too-much").to_lowercase();
        assert!(why.contains("limit") && why.contains(word), "{why}");
        market.create(request("enough", 3));
        market.await_provisioned("enough");
        assert_eq!(market.sizes("g"), [0, 2], "{limit}");
    }
}

#[test]
fn a_group_that_is_all_or_nothing_goes_straight_to_its_maximum() {
    let market = Market::with([gpu_group("g", 4).spec(json!({"zeroOrMax": true}))]);
    market.create(request("r", 2));
    market.await_provisioned("r");
    market.await_settled("g", 4);
    assert_eq!(market.sizes("g"), [0, 4]);

    market.change_group("g", json!({"scaleDownAfterSeconds": 0}));
    market.outlast_scale_down();
    assert_eq!(market.sizes("g"), [0, 4]);
    market.delete::<ProvisioningRequest>("r");
    market.await_settled("g", 0);
    assert_eq!(market.sizes("g"), [0, 4, 0]);
}
