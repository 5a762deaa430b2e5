//! Which nodes are bought.

use proptest::prelude::*;

use super::builders::{
    GPU, any_nodes, any_shape, ask_for_all, labels, node, option_of, seeded, shape,
};
use super::checker::{most_that_fit, objection};
use crate::model::{Amount, CPU, Cluster, Map, NodeSpec, Shape, Shapes};
use crate::planner::capacity::Obstacle;
use crate::planner::config::{Expander, Limits};
use crate::planner::{Ask, ExpansionOption, Planner, PlannerConfig};

fn option(name: &str, amounts: &[(&str, Amount)], max_size: u32) -> ExpansionOption {
    option_of(
        NodeSpec {
            labels: labels(&[("topology.kubernetes.io/zone", name)]),
            ..node(name, amounts)
        },
        max_size,
    )
}

fn ask(sets: &[(Shape, u32)]) -> Ask {
    let places = sets
        .iter()
        .map(|(shape, count)| (shape.booked(true), *count));
    ask_for_all(&mut Shapes::default(), &Vec::from_iter(places))
}

/// How many nodes of each expansion option, or the first obstacle.
fn buy(
    config: &PlannerConfig,
    options: &[ExpansionOption],
    sets: &[(Shape, u32)],
) -> Result<Vec<usize>, Obstacle> {
    let mut cluster = Cluster::default();
    cluster.put_node(NodeSpec {
        cordoned: true,
        ..node("old", &[(CPU, 8000), (GPU, 8)])
    });
    let outcome = Planner::new(config).provision(&mut cluster.trial(), &ask(sets), options);
    let purchases = outcome.map_err(|unmet| unmet.obstacles[0].1.clone())?;
    Ok((0..options.len())
        .map(|index| {
            purchases
                .iter()
                .filter(|purchase| purchase.option == index)
                .count()
        })
        .collect())
}

fn gpus(count: Amount) -> Shape {
    shape(&[(GPU, count), (CPU, 1000)])
}

const EIGHT: &[(&str, Amount)] = &[(GPU, 8), (CPU, 8000)];

#[test]
fn a_leader_shares_a_workers_node_if_it_can_and_gets_a_cpu_node_if_not() {
    let (config, options) = (
        PlannerConfig::default(),
        [option("gpu", EIGHT, 9), option("cpu", &[(CPU, 16_000)], 9)],
    );
    assert_eq!(
        buy(
            &config,
            &options,
            &[(shape(&[(CPU, 2000)]), 1), (gpus(8), 2)]
        ),
        Ok(vec![2, 0])
    );
    assert_eq!(
        buy(
            &config,
            &options,
            &[(shape(&[(CPU, 8000)]), 1), (gpus(8), 2)]
        ),
        Ok(vec![2, 1])
    );
}

#[test]
fn one_pod_set_spans_unlike_groups() {
    let options = [
        option("eight", EIGHT, 1),
        option("four", &[(GPU, 4), (CPU, 9000)], 2),
    ];
    assert_eq!(
        buy(&PlannerConfig::default(), &options, &[(gpus(4), 4)]),
        Ok(vec![1, 2])
    );
    assert_eq!(
        buy(&PlannerConfig::default(), &options, &[(gpus(4), 5)]),
        Err(Obstacle::MaxSize(1))
    );
}

#[test]
fn similar_groups_are_levelled_unless_the_pods_select_one() {
    let options = [
        ExpansionOption {
            size: 3,
            ..option("a", EIGHT, 9)
        },
        option("b", EIGHT, 9),
        option("c", EIGHT, 1),
    ];
    assert_eq!(
        buy(&PlannerConfig::default(), &options, &[(gpus(8), 6)]),
        Ok(vec![1, 4, 1])
    );
    let in_a = Shape {
        node_selector: labels(&[("topology.kubernetes.io/zone", "a")]),
        ..gpus(8)
    };
    assert_eq!(
        buy(&PlannerConfig::default(), &options, &[(in_a, 6)]),
        Ok(vec![6, 0, 0])
    );
}

#[test]
fn each_expander_has_its_own_favourite() {
    let options = [
        ExpansionOption {
            priority: 1,
            price: Some(9),
            ..option("first", &[(GPU, 16), (CPU, 1000)], 9)
        },
        ExpansionOption {
            price: Some(5),
            ..option("snug", &[(GPU, 2), (CPU, 4000)], 9)
        },
        ExpansionOption {
            price: Some(1),
            ..option("cheap", &[(GPU, 8), (CPU, 1000)], 9)
        },
    ];
    for (expander, expected) in [
        (Expander::Priority, [1, 0, 0]),
        (Expander::LeastWaste, [0, 1, 0]),
        (Expander::Price, [0, 0, 1]),
    ] {
        let mut config = PlannerConfig::default();
        config.capacity.expanders = vec![expander];
        assert_eq!(
            buy(&config, &options, &[(gpus(2), 1)]),
            Ok(expected.into()),
            "{expander:?}"
        );
    }
}

#[test]
fn cluster_limits_count_the_nodes_there_are_and_the_whole_plan() {
    let options = [
        option("a", EIGHT, 1),
        ExpansionOption {
            priority: -1,
            ..option("b", EIGHT, 9)
        },
    ];
    let none = Limits::default();
    let cases = [
        (
            Limits {
                nodes: Some(3),
                ..none
            },
            Obstacle::Cap("nodes", 3),
        ),
        (
            Limits {
                cpu: Some(31),
                ..none
            },
            Obstacle::Cap("cpu", 31),
        ),
        (
            Limits {
                gpus: Some(24),
                ..none
            },
            Obstacle::Cap("gpus", 24),
        ),
    ];
    for (limits, obstacle) in cases {
        let mut config = PlannerConfig::default();
        config.capacity.limits = limits;
        assert_eq!(buy(&config, &options, &[(gpus(8), 2)]), Ok(vec![1, 1]));
        assert_eq!(buy(&config, &options[1..], &[(gpus(8), 3)]), Err(obstacle));
    }
}

#[test]
fn a_zero_or_max_group_is_bought_whole_within_the_limits_and_only_from_zero() {
    let (mut config, whole) = (
        PlannerConfig::default(),
        ExpansionOption {
            zero_or_max: true,
            ..option("a", EIGHT, 4)
        },
    );
    assert_eq!(
        buy(&config, std::slice::from_ref(&whole), &[(gpus(8), 1)]),
        Ok(vec![4])
    );
    assert_eq!(
        buy(
            &config,
            &[ExpansionOption {
                size: 1,
                ..whole.clone()
            }],
            &[(gpus(8), 1)]
        ),
        Ok(vec![3])
    );
    config.capacity.limits.nodes = Some(4);
    assert_eq!(
        buy(&config, &[whole], &[(gpus(8), 1)]),
        Err(Obstacle::Cap("nodes", 4))
    );
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_purchase_is_found_exactly_when_one_exists_and_buys_no_empty_node(
        existing in any_nodes(0..2),
        kinds in any_nodes(1..3),
        sets in prop::collection::vec((any_shape(), 1..3u32), 1..4),
    ) {
        let mut cluster = Cluster::default();
        for node in &existing {
            cluster.put_node(node.clone());
        }
        let before = cluster.snapshot();
        let options: Vec<_> = kinds.iter().map(|node| option_of(node.clone(), 2)).collect();
        let all: Vec<_> = existing.iter().chain(&kinds).chain(&kinds).cloned().collect();
        let pods: Vec<_> = sets.iter().flat_map(|(shape, count)| std::iter::repeat_n(shape, *count as usize)).collect();
        let possible = most_that_fit(&all, &mut vec![Vec::new(); all.len()], &pods) == pods.len();

        let mut trial = cluster.trial();
        let outcome = Planner::new(&PlannerConfig::default()).provision(&mut trial, &ask(&sets), &options);
        prop_assert_eq!(outcome.is_ok(), possible);
        let mut on: Map<_, Vec<&Shape>> = Map::default();
        for (node, shape) in trial.placements() {
            let others = on.entry(node).or_default();
            prop_assert_eq!(objection(trial.node(node).unwrap().spec, others, shape), None);
            others.push(shape);
        }
        prop_assert_eq!(trial.placements().count(), if possible { pods.len() } else { 0 });
        let purchases = outcome.unwrap_or_default();
        prop_assert!(purchases.iter().all(|purchase| on.contains_key(&purchase.node)));
        prop_assert!((0..options.len()).all(|index| purchases.iter().filter(|purchase| purchase.option == index).count() <= 2));
        drop(trial);
        prop_assert_eq!(cluster.snapshot(), before);
    }
}
