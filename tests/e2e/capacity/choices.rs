//! Which groups grow, and by how much.

use super::prelude::*;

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
fn a_cluster_wide_limit_counts_every_node_and_refuses_the_whole_plan() {
    let mut market = Market::without_muster();
    market.create(node("foreign").gpus(8));
    market.start_muster_with_config("capacity: {limits: {gpus: 24}}");
    market.add_group(gpu_group("g", 8));
    market.create(request("too-much", 4));
    let why = market.await_not_found("too-much").to_lowercase();
    assert!(why.contains("limit") && why.contains("gpu"), "{why}");
    market.create(request("enough", 3));
    market.await_provisioned("enough");
    assert_eq!(market.sizes("g"), [0, 2]);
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

#[test]
fn a_hard_spread_counts_the_zones_of_empty_groups() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let zones = ["a", "b", "c"];
    let in_zone = |zone| cpu_group(zone, 3).spec(json!({"template": {"labels": {ZONE: zone}}}));
    let market = Market::with(zones.map(in_zone));
    let spread = json!({"topologySpreadConstraints": [{
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }]});
    let pods = ["web-0", "web-1", "web-2"];
    market.create_all(pods.map(|name| pod(name).cpu(1).label("app", "web").spec(spread.clone())));
    let nodes = pods.map(|name| market.get::<Node>(&market.await_bound(name)).unwrap());
    let mut used = nodes.map(|node| node.labels()[ZONE].clone());
    used.sort();
    assert_eq!(used, zones);
    assert_eq!(zones.map(|zone| market.sizes(zone)), [[0, 1]; 3]);
}
