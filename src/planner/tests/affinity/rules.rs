//! The rules between pods, by example.

use super::builders::{HOST, ZONE, apart, even, host, near, plain, pod, spread, term};
use super::checker::Floor;
use super::properties::cluster_of;
use crate::model::{AffinityTerms, NodeId, NodeSpec, Rejection, Shape, Shapes, Shortfall, Taint};
use crate::planner::tests::builders::{ask_for_all, labels, node};
use crate::planner::{Planner, PlannerConfig};

/// One node for each letter, which is its zone.
fn zones(letters: &str, cpu: i128) -> Floor {
    let node = |(index, zone): (usize, char)| host(&format!("n{index}"), &zone.to_string(), cpu);
    Floor {
        nodes: letters.chars().enumerate().map(node).collect(),
        pods: Vec::new(),
    }
}

fn plan_with(
    config: &PlannerConfig,
    floor: &Floor,
    members: &[(Shape, u32)],
) -> Result<Vec<usize>, Shortfall> {
    let mut cluster = cluster_of(floor);
    let ask = ask_for_all(&mut Shapes::default(), members);
    let mut trial = cluster.trial();
    Planner::new(config).plan(&mut trial, &ask)?;
    Ok(trial.placements().map(|(NodeId(node), _)| node).collect())
}

fn plan(floor: &Floor, members: &[(Shape, u32)]) -> Result<Vec<usize>, Shortfall> {
    plan_with(&PlannerConfig::default(), floor, members)
}

fn preferring(weight: i32, key: &str, app: &str) -> AffinityTerms {
    AffinityTerms {
        preferred: vec![(weight, term(key, app))],
        ..AffinityTerms::default()
    }
}

#[test]
fn each_refusal_names_its_rule() {
    let mut floor = zones("a", 8);
    floor.nodes.push(node("bare", &[("cpu", 8)]));
    floor.nodes[1].cordoned = true;
    floor.pods = vec![(0, pod("db", apart(ZONE, "web")))];
    let too_few = spread(ZONE, "db", |one| one.min_domains = 2);
    for (shape, rule) in [
        (plain("web"), Rejection::ExistingAntiAffinity),
        (pod("x", apart(HOST, "db")), Rejection::PodAntiAffinity),
        (pod("x", near(ZONE, "cache")), Rejection::PodAffinity),
        (pod("db", too_few), Rejection::Spread),
        (pod("x", even("rack", "x")), Rejection::SpreadLabel),
    ] {
        let shortfall = plan(&floor, &[(shape, 1)]).unwrap_err();
        assert_eq!(
            shortfall.diagnosis.rejections,
            [(rule, 1), (Rejection::Cordoned, 1)]
        );
        assert!(shortfall.proved && !shortfall.pinned);
    }
}

#[test]
fn preferences_choose_and_never_refuse() {
    let mut floor = zones("aab", 8);
    floor.pods = vec![(1, plain("db"))];
    let node_for = |floor: &Floor, shape| plan(floor, &[(shape, 1)]).unwrap()[0];
    assert_eq!(node_for(&floor, plain("x")), 0);
    assert_eq!(node_for(&floor, pod("x", preferring(1, HOST, "db"))), 1);
    assert_eq!(node_for(&floor, pod("x", preferring(-1, ZONE, "db"))), 2);
    let loosely = spread(ZONE, "db", |one| one.required = false);
    assert_eq!(node_for(&floor, pod("x", loosely.clone())), 2);
    assert_eq!(plan(&floor, &[(pod("db", loosely), 23)]).unwrap().len(), 23);

    floor.pods = vec![(1, pod("db", preferring(1, HOST, "x")))];
    assert_eq!(node_for(&floor, plain("x")), 1);
    floor.pods = vec![(1, pod("db", preferring(-1, ZONE, "x")))];
    assert_eq!(node_for(&floor, plain("x")), 2);
}

#[test]
fn a_running_pods_required_affinity_attracts_by_the_configured_weight() {
    let mut floor = zones("ab", 8);
    floor.pods = vec![(1, pod("db", near(HOST, "x")))];
    let mut config = PlannerConfig::default();
    assert_eq!(plan_with(&config, &floor, &[(plain("x"), 1)]), Ok(vec![1]));
    config.scoring.hard_pod_affinity_weight = 0;
    assert_eq!(plan_with(&config, &floor, &[(plain("x"), 1)]), Ok(vec![0]));
}

#[test]
fn a_tainted_node_holds_the_minimum_down_unless_taints_are_honoured() {
    let mut floor = zones("aaa", 8);
    floor.nodes[2].taints.push(Taint::no_schedule("special"));
    let shortfall = plan(&floor, &[(pod("x", even(HOST, "x")), 4)]).unwrap_err();
    assert_eq!((shortfall.fit, shortfall.proved), (2, true));
    let honouring = spread(HOST, "x", |one| one.honors_taints = true);
    assert_eq!(
        plan(&floor, &[(pod("x", honouring), 4)]),
        Ok(vec![0, 1, 0, 1])
    );
}

/// 100 racks of four nodes, no two alike. The emptiest nodes are in racks that are a node short.
fn racks() -> Floor {
    let node = |index: usize| {
        let (name, rack) = (format!("n{index}"), index / 4);
        NodeSpec {
            labels: labels(&[(HOST, &name), ("rack", &rack.to_string())]),
            cordoned: index.is_multiple_of(4) && rack != 77,
            ..host(&name, "", 1000 - index as i128)
        }
    };
    Floor {
        nodes: (0..400).map(node).collect(),
        pods: Vec::new(),
    }
}

#[test]
fn a_gang_that_keeps_together_finds_the_one_rack_that_holds_it() {
    let terms = AffinityTerms {
        affinity: vec![term("rack", "x")],
        ..apart(HOST, "x")
    };
    let worker = pod("x", terms);
    let mut leader = worker.clone();
    leader.requests.cpu = 2;
    for workers in [3, 4] {
        let outcome = plan(&racks(), &[(leader.clone(), 1), (worker.clone(), workers)]);
        match outcome {
            Ok(nodes) => assert!(workers == 3 && nodes.iter().all(|node| node / 4 == 77)),
            Err(shortfall) => assert!(workers == 4 && shortfall.proved),
        }
    }
}

#[test]
fn workers_that_follow_their_leader_decide_where_it_goes() {
    let terms = AffinityTerms {
        affinity: vec![term("rack", "leader")],
        ..apart(HOST, "worker")
    };
    let nodes = plan(&racks(), &[(pod("worker", terms), 4), (plain("leader"), 1)]).unwrap();
    assert!(nodes.iter().all(|node| node / 4 == 77), "{nodes:?}");
}

#[test]
fn a_large_mixed_gang_that_lacks_hosts_or_zones_is_refused_with_proof() {
    let mut floor = racks();
    let with_leader = |terms, workers| {
        let worker = pod("x", terms);
        let mut leader = worker.clone();
        leader.requests.cpu = 2;
        [(leader, 1), (worker, workers)]
    };
    assert!(plan(&floor, &with_leader(apart(HOST, "x"), 300)).is_ok());
    assert!(
        plan(&floor, &with_leader(apart(HOST, "x"), 301))
            .unwrap_err()
            .proved
    );

    floor.nodes[..4]
        .iter_mut()
        .for_each(|node| node.cordoned = true);
    assert!(plan(&floor, &with_leader(even("rack", "x"), 98)).is_ok());
    assert!(
        plan(&floor, &with_leader(even("rack", "x"), 300))
            .unwrap_err()
            .proved
    );
}

#[test]
fn a_search_that_runs_out_of_budget_claims_no_proof() {
    let terms = AffinityTerms {
        spread: [even(ZONE, "x").spread, even(HOST, "x").spread].concat(),
        ..AffinityTerms::default()
    };
    let (floor, members) = (zones("aaaab", 8), [(pod("x", terms), 4)]);
    assert!(plan(&floor, &members).unwrap_err().proved);
    let config = PlannerConfig {
        search_budget: 10,
        ..PlannerConfig::default()
    };
    assert!(!plan_with(&config, &floor, &members).unwrap_err().proved);
}

#[test]
fn the_counts_of_many_shapes_stay_bounded() {
    let (mut cluster, mut shapes) = (cluster_of(&zones("ab", 8)), Shapes::default());
    let mut planner = Planner::new(&PlannerConfig::default());
    for index in 0..1100 {
        let shape = shapes.intern(pod("x", apart(&format!("key{index}"), "x")));
        assert!(planner.best_node(&cluster.trial(), &shape).is_some());
    }
    assert!(planner.caches_are_bounded());
}
