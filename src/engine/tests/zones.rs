//! A required spread counts the zones that could be bought.

use std::time::Duration;

use super::world::World;
use crate::planner::tests::affinity::builders::{ZONE, even, pod};
use crate::planner::tests::builders::labels;

const A_WHILE: Duration = Duration::from_secs(200);

/// Empty groups `a`, `b` and `c`, each in the zone of its name.
fn zones() -> World {
    let mut world = World::with_nodes(0);
    for name in ["a", "b", "c"] {
        world.add_node_group(name, 2);
        world.edit_node_group(name, |it| {
            (it.template.labels, it.template.allocatable.cpu) = (labels(&[(ZONE, name)]), 8000)
        });
    }
    world
}

fn add_spread_pod(world: &mut World, name: &str) {
    world.add_labelled(name, pod("web", even(ZONE, "web")), None);
}

fn pods_by_node(world: &World) -> Vec<usize> {
    let on = |node: &String| {
        world
            .pods
            .values()
            .filter(|it| it.pod.node.as_deref() == Some(node))
            .count()
    };
    world.nodes.keys().map(on).collect()
}

#[test]
fn three_pods_from_zero_get_a_zone_each_however_they_and_their_nodes_come() {
    for (prefix, apart, slow) in [("p", 0, 0), ("p", 0, 90), ("p", 3, 90), ("g-", 0, 90)] {
        let mut world = zones();
        world.cloud("b").gpus_after = Duration::from_secs(slow);
        world.cloud("c").stock = Some(0);
        world.add_group("g", 3);
        for index in 0..3 {
            add_spread_pod(&mut world, &format!("{prefix}{index}"));
            world.wait(Duration::from_secs(apart));
        }
        world.wait(Duration::from_secs(slow));
        world.cloud("c").stock = None;
        world.wait(A_WHILE);
        assert_eq!(pods_by_node(&world), [1, 1, 1], "{prefix} {apart} {slow}");
    }
}

#[test]
fn no_node_is_bought_that_gets_no_pod() {
    for (pods, expected) in [(1, vec![1]), (2, vec![1, 1]), (6, vec![2, 2, 2])] {
        let mut world = zones();
        (0..pods).for_each(|index| add_spread_pod(&mut world, &format!("p{index}")));
        world.wait(A_WHILE);
        let bought: u32 = world.market.clouds.values().map(|it| it.bought).sum();
        assert_eq!(
            (bought as usize, pods_by_node(&world)),
            (expected.len(), expected)
        );
    }
}

#[test]
fn a_zone_that_cannot_be_had_does_not_count_and_free_room_is_used() {
    let mut world = zones();
    world.edit_node_group("c", |group| group.max_size = 0);
    (0..4).for_each(|index| add_spread_pod(&mut world, &format!("p{index}")));
    world.wait(A_WHILE);
    assert_eq!(pods_by_node(&world), [2, 2]);
    world.edit_node_group("c", |group| group.max_size = 2);
    add_spread_pod(&mut world, "p4");
    assert_eq!((world.bound("p"), world.cloud("c").bought), (5, 0));
}
