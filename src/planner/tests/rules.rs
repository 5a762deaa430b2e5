//! Each built-in rule, by example.

use super::builders::{GPU, ask_for_all, labels, node, port, shape};
use crate::model::{
    CPU, Cluster, MEMORY, NodeSpec, NodeTerm, Operator, PODS, Rejection, Requirement, Shape,
    Shapes, Shortfall, Taint, TaintEffect, Toleration,
};
use crate::planner::config::Strategy;
use crate::planner::{Planner, PlannerConfig};

#[derive(Default)]
struct Scene {
    cluster: Cluster,
    config: PlannerConfig,
}

impl Scene {
    fn of(nodes: impl IntoIterator<Item = NodeSpec>) -> Self {
        let mut scene = Self::default();
        for node in nodes {
            scene.cluster.put_node(node);
        }
        scene
    }

    fn running(mut self, node: &str, shape: Shape) -> Self {
        self.cluster.occupy(&node.into(), &shape);
        self
    }

    /// The nodes that a gang of all these members gets, in order of placement.
    fn plan(&mut self, members: &[(Shape, u32)]) -> Result<Vec<String>, Shortfall> {
        let ask = ask_for_all(&mut Shapes::default(), members);
        let mut trial = self.cluster.trial();
        Planner::new(&self.config).plan(&mut trial, &ask)?;
        Ok(trial
            .placements()
            .map(|(node, _)| trial.name_of(node).unwrap().to_string())
            .collect())
    }

    fn node_for(&mut self, pod: &Shape) -> String {
        self.plan(&[(pod.clone(), 1)]).unwrap().remove(0)
    }

    fn rejections(&mut self, pod: &Shape) -> Vec<(Rejection, u32)> {
        self.plan(&[(pod.clone(), 1)])
            .unwrap_err()
            .diagnosis
            .rejections
            .clone()
    }
}

fn term(key: &str, operator: Operator) -> NodeTerm {
    NodeTerm {
        labels: vec![Requirement {
            key: key.into(),
            operator,
        }],
        name: Vec::new(),
    }
}

#[test]
fn each_short_resource_is_named() {
    let mut scene = Scene::of([
        node("a", &[(CPU, 1), (MEMORY, 1)]),
        node("b", &[(CPU, 9), (MEMORY, 9), (PODS, 0)]),
    ]);
    let short = |name: &str, nodes| (Rejection::Insufficient(name.into()), nodes);
    let pod = shape(&[(CPU, 2), (MEMORY, 1), (GPU, 1)]);
    assert_eq!(
        scene.rejections(&pod),
        [short(CPU, 1), short(GPU, 2), short(PODS, 1)]
    );
}

#[test]
fn a_resource_that_is_not_requested_may_be_overcommitted() {
    let mut scene =
        Scene::of([node("a", &[(CPU, 1), (MEMORY, 9)])]).running("a", shape(&[(CPU, 5)]));
    assert_eq!(scene.node_for(&shape(&[(MEMORY, 1)])), "a");
}

#[test]
fn node_affinity_terms_are_alternatives() {
    let tiered = |name, tier| NodeSpec {
        labels: labels(&[("tier", tier)]),
        ..node(name, &[])
    };
    let mut scene = Scene::of([node("bare", &[]), tiered("one", "1"), tiered("five", "5")]);
    let requiring = |terms| Shape {
        required_nodes: Some(terms),
        ..shape(&[])
    };
    let cases = [
        (Operator::In(vec!["5".into()]), "five"),
        (Operator::NotIn(vec!["1".into(), "5".into()]), "bare"),
        (Operator::Exists, "one"),
        (Operator::DoesNotExist, "bare"),
        (Operator::GreaterThan(1), "five"),
        (Operator::LessThan(5), "one"),
    ];
    for (operator, expected) in cases {
        let terms = vec![term("absent", Operator::Exists), term("tier", operator)];
        assert_eq!(scene.node_for(&requiring(terms)), expected);
    }
    assert_eq!(
        scene.rejections(&requiring(vec![NodeTerm::default()])),
        [(Rejection::NodeAffinity, 3)]
    );

    let preferences = vec![
        (1, term("tier", Operator::Exists)),
        (2, term("tier", Operator::GreaterThan(1))),
    ];
    assert_eq!(
        scene.node_for(&Shape {
            preferred_nodes: preferences,
            ..shape(&[])
        }),
        "five"
    );
}

#[test]
fn a_toleration_must_match_key_value_and_effect() {
    let taint = Taint {
        key: "k".into(),
        value: "v".into(),
        effect: TaintEffect::NoExecute,
    };
    let mut scene = Scene::of([NodeSpec {
        taints: vec![taint.clone()],
        ..node("a", &[])
    }]);
    let with = |key: Option<&str>, value: Option<&str>, effect| Shape {
        tolerations: vec![Toleration {
            key: key.map(Into::into),
            value: value.map(Into::into),
            effect,
        }],
        ..shape(&[])
    };
    for pod in [
        with(None, None, None),
        with(Some("k"), Some("v"), Some(TaintEffect::NoExecute)),
    ] {
        assert_eq!(scene.node_for(&pod), "a");
    }
    let wrong_effect = with(None, None, Some(TaintEffect::NoSchedule));
    for pod in [
        shape(&[]),
        with(Some("x"), None, None),
        with(Some("k"), Some(""), None),
        wrong_effect,
    ] {
        assert_eq!(
            scene.rejections(&pod),
            [(Rejection::Taint(taint.clone()), 1)]
        );
    }
}

#[test]
fn a_soft_taint_only_discourages() {
    let soft = Taint {
        effect: TaintEffect::PreferNoSchedule,
        ..Taint::no_schedule("k")
    };
    let mut scene = Scene::of([
        NodeSpec {
            taints: vec![soft],
            ..node("a", &[(CPU, 9)])
        },
        node("b", &[(CPU, 1)]),
    ]);
    assert_eq!(scene.plan(&[(shape(&[(CPU, 1)]), 2)]).unwrap(), ["b", "a"]);
}

#[test]
fn a_cordon_yields_only_to_its_toleration() {
    let mut scene = Scene::of([NodeSpec {
        cordoned: true,
        ..node("a", &[])
    }]);
    assert_eq!(scene.rejections(&shape(&[])), [(Rejection::Cordoned, 1)]);
    let toleration = Toleration {
        key: Some("node.kubernetes.io/unschedulable".into()),
        ..Toleration::default()
    };
    assert_eq!(
        scene.node_for(&Shape {
            tolerations: vec![toleration],
            ..shape(&[])
        }),
        "a"
    );
}

#[test]
fn host_ports_conflict_by_number_protocol_and_address() {
    let opening = |port| Shape {
        host_ports: vec![port],
        ..shape(&[])
    };
    let mut scene =
        Scene::of([node("a", &[])]).running("a", opening(port(80, "TCP", Some("10.0.0.1"))));
    for free in [
        port(81, "TCP", None),
        port(80, "UDP", None),
        port(80, "TCP", Some("10.0.0.2")),
    ] {
        assert_eq!(scene.node_for(&opening(free)), "a");
    }
    for taken in [port(80, "TCP", None), port(80, "TCP", Some("10.0.0.1"))] {
        assert_eq!(
            scene.rejections(&opening(taken)),
            [(Rejection::HostPorts, 1)]
        );
    }
    assert_eq!(
        scene
            .plan(&[(opening(port(81, "TCP", None)), 2)])
            .unwrap_err()
            .fit,
        1
    );
}

#[test]
fn each_strategy_has_its_own_favourite() {
    let size = [(CPU, 100), (MEMORY, 100)];
    let mut scene = Scene::of([
        node("empty", &size),
        node("full", &size),
        node("uneven", &size),
    ])
    .running("full", shape(&[(CPU, 60), (MEMORY, 60)]))
    .running("uneven", shape(&[(CPU, 1), (MEMORY, 20)]));
    let cases = [
        (Strategy::LeastAllocated, "empty"),
        (Strategy::MostAllocated, "full"),
        (Strategy::Balanced, "uneven"),
    ];
    for (strategy, expected) in cases {
        scene.config.scoring.strategy = strategy;
        assert_eq!(scene.node_for(&shape(&[(CPU, 20), (MEMORY, 1)])), expected);
    }
}

#[test]
fn gpus_are_packed_and_spared_unless_that_is_turned_off() {
    let size = [(CPU, 64), (GPU, 8)];
    let mut scene = Scene::of([
        node("a", &size),
        node("b", &size),
        node("cpu", &[(CPU, 10)]),
    ]);
    let (trainers, helper) = ([(shape(&[(CPU, 8), (GPU, 1)]), 3)], shape(&[(CPU, 8)]));
    assert_eq!(scene.plan(&trainers).unwrap(), ["a", "a", "a"]);
    assert_eq!(scene.node_for(&helper), "cpu");

    scene.config.scoring.pack_gpus = false;
    assert_eq!(scene.plan(&trainers).unwrap(), ["a", "b", "a"]);
    assert_eq!(scene.node_for(&helper), "a");
}

#[test]
fn pods_without_requests_spread_too() {
    let mut scene = Scene::of([node("a", &[(CPU, 4000)]), node("b", &[(CPU, 4000)])]);
    assert_eq!(
        scene.plan(&[(shape(&[]), 4)]).unwrap(),
        ["a", "b", "a", "b"]
    );
}

#[test]
fn the_search_finds_the_one_node_for_a_leader_among_thousands() {
    let workers = (0..2000).map(|index| node(&format!("w{index}"), &[(CPU, 64), (MEMORY, 10)]));
    let mut scene = Scene::of(workers.chain([node("roomy", &[(CPU, 64), (MEMORY, 20)])]));
    scene.config.scoring.strategy = Strategy::MostAllocated;
    let gang = [
        (shape(&[(MEMORY, 10), (CPU, 1)]), 1),
        (shape(&[(CPU, 30), (MEMORY, 5)]), 4002),
    ];
    assert_eq!(scene.plan(&gang).unwrap()[0], "roomy");
}

#[test]
fn a_search_without_budget_does_not_claim_a_proof() {
    let mut scene = Scene::of((0..3).map(|index| node(&format!("n{index}"), &[(CPU, 10)])));
    let gang = [(shape(&[(CPU, 6)]), 2), (shape(&[(CPU, 7)]), 2)];
    assert!(scene.plan(&gang).unwrap_err().proved);
    scene.config.search_budget = 1;
    assert!(!scene.plan(&gang).unwrap_err().proved);
}

#[test]
fn only_a_shortage_of_named_nodes_is_pinned() {
    let mut scene = Scene::of([node("a", &[(CPU, 4)])]);
    let on_a = NodeTerm {
        name: vec![Operator::In(vec!["a".into()])],
        ..NodeTerm::default()
    };
    let pinned = |cpu| Shape {
        required_nodes: Some(vec![on_a.clone()]),
        ..shape(&[(CPU, cpu)])
    };
    assert!(
        scene
            .plan(&[(pinned(5), 1), (shape(&[(CPU, 1)]), 1)])
            .unwrap_err()
            .pinned
    );
    assert!(
        scene
            .plan(&[(pinned(3), 1), (pinned(2), 1)])
            .unwrap_err()
            .pinned
    );
    assert!(
        !scene
            .plan(&[(pinned(3), 1), (shape(&[(CPU, 2)]), 1)])
            .unwrap_err()
            .pinned
    );
}

#[test]
fn rankings_of_old_shapes_are_evicted() {
    let (mut scene, mut shapes) = (Scene::of([node("a", &[(CPU, 5000)])]), Shapes::default());
    let mut planner = Planner::new(&scene.config);
    for cpu in 1..1500 {
        let ask = ask_for_all(&mut shapes, &[(shape(&[(CPU, cpu)]), 1)]);
        planner.plan(&mut scene.cluster.trial(), &ask).unwrap();
    }
    assert!(planner.caches_are_bounded());
}
