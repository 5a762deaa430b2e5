//! Which nodes are bought under the rules between pods.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::builders::{HOST, ZONE, any_pod, apart, even, host, near, plain, pod, spread};
use super::checker::Floor;
use super::properties::{any_floor, cluster_of, each_of};
use crate::model::{Rejection, Shape, Shapes};
use crate::planner::capacity::Obstacle;
use crate::planner::tests::builders::{ask_for_all, labels, option_of, seeded};
use crate::planner::{ExpansionOption, Planner, PlannerConfig, Unmet};

/// Similar groups of 4-CPU nodes in the zones `a`, `b` and `c`, with these maximums.
fn options(max_sizes: [u32; 3]) -> Vec<ExpansionOption> {
    let option = |(zone, max_size)| option_of(host(zone, zone, 4), max_size);
    ["a", "b", "c"]
        .into_iter()
        .zip(max_sizes)
        .map(option)
        .collect()
}

/// How many nodes of each expansion option.
fn buy(
    floor: &Floor,
    options: &[ExpansionOption],
    members: &[(Shape, u32)],
) -> Result<[usize; 3], Unmet> {
    let places = members.iter().map(|(shape, n)| (shape.booked(true), *n));
    let ask = ask_for_all(&mut Shapes::default(), &Vec::from_iter(places));
    let mut planner = Planner::new(&PlannerConfig::default());
    let purchases = planner.provision(&mut cluster_of(floor).trial(), &ask, options)?;
    Ok([0, 1, 2].map(|option| purchases.iter().filter(|one| one.option == option).count()))
}

/// One full node in each of the zones `a`, `b` and `c`. Those in `a` and `c` run a pod of this app.
fn full(app: &str) -> Floor {
    Floor {
        nodes: ["a", "b", "c"]
            .map(|zone| host(&format!("{zone}0"), zone, 1))
            .into(),
        pods: vec![(0, plain(app)), (1, plain("other")), (2, plain(app))],
    }
}

#[test]
fn each_new_node_is_a_host_of_its_own() {
    let members = [(pod("x", apart(HOST, "x")), 6)];
    assert_eq!(
        buy(&Floor::default(), &options([9; 3]), &members),
        Ok([2; 3])
    );
}

#[test]
fn nodes_are_bought_in_the_zones_that_a_rule_needs_however_uneven_that_leaves_the_groups() {
    let mut options = options([9; 3]);
    options[1].size = 5;
    for terms in [even(ZONE, "x"), apart(ZONE, "x"), near(ZONE, "other")] {
        assert_eq!(
            buy(&full("x"), &options, &[(pod("x", terms), 1)]),
            Ok([0, 1, 0])
        );
    }
}

#[test]
fn a_node_in_the_lowest_zone_opens_those_that_exist() {
    let mut floor = full("other");
    (
        floor.nodes[0].allocatable.cpu,
        floor.nodes[2].allocatable.cpu,
    ) = (9, 9);
    let members = [(pod("x", even(ZONE, "x")), 12)];
    assert_eq!(buy(&floor, &options([9; 3]), &members), Ok([0, 1, 0]));
}

#[test]
fn min_domains_buys_in_as_many_zones() {
    let members = [(pod("x", spread(ZONE, "x", |one| one.min_domains = 3)), 4)];
    assert_eq!(
        buy(&Floor::default(), &options([9; 3]), &members),
        Ok([1; 3])
    );
}

#[test]
fn a_gang_that_keeps_together_is_bought_where_all_of_it_can_be() {
    let members = [(pod("x", near(ZONE, "x")), 12)];
    assert_eq!(
        buy(&Floor::default(), &options([9; 3]), &members),
        Ok([3, 0, 0])
    );
    assert_eq!(
        buy(&Floor::default(), &options([2, 2, 3]), &members),
        Ok([0, 0, 3])
    );
}

#[test]
fn a_refusal_names_the_limit_in_the_zone_that_is_needed_and_the_rule_elsewhere() {
    let members = [(pod("x", even(ZONE, "x")), 1)];
    let unmet = buy(&full("x"), &options([9, 0, 9]), &members).unwrap_err();
    let by_rule = Obstacle::Unsuitable(Rejection::Spread);
    let expected = [
        ("b", Obstacle::MaxSize(0)),
        ("a", by_rule.clone()),
        ("c", by_rule),
    ];
    assert_eq!(
        unmet.obstacles,
        expected.map(|(group, why)| (group.into(), why))
    );
}

#[test]
fn a_new_nodes_daemons_count() {
    let mut options = options([9; 3]);
    let (planner, agent) = (
        Planner::new(&PlannerConfig::default()),
        Shape {
            node_selector: labels(&[(ZONE, "c")]),
            ..plain("agent")
        },
    );
    for option in &mut options {
        let node = option.template_node.clone().unwrap().node;
        option.template_node =
            Ok(planner
                .framework()
                .template_node(node, Vec::new(), [&agent].into_iter()));
    }
    let members = [(pod("x", near(HOST, "agent")), 1)];
    assert_eq!(buy(&Floor::default(), &options, &members), Ok([0, 0, 1]));
}

#[test]
fn once_all_that_was_bought_has_come_the_pods_fit() {
    let members = prop::collection::vec((any_pod(), 1..4u32), 1..3);
    let cases = (any_floor(1..3, 4), prop::array::uniform3(0..3u32), members);
    let bought = Cell::new(0);
    let outcome = TestRunner::new(seeded(1000)).run(&cases, |(mut floor, max_sizes, members)| {
        if let Ok(counts) = buy(&floor, &options(max_sizes), &members) {
            for (zone, count) in ["a", "b", "c"].into_iter().zip(counts) {
                floor
                    .nodes
                    .extend((0..count).map(|n| host(&format!("{zone}.{n}"), zone, 4)));
            }
            let pods = each_of(&members);
            prop_assert_eq!(floor.most_that_fit(&pods), pods.len());
            bought.set(bought.get() + u32::from(counts != [0; 3]));
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(bought.get() > 150, "only {} cases bought", bought.get());
}
