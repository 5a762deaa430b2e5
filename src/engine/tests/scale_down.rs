//! Idle nodes go, and the minimum stays.

use std::time::Duration;

use super::market::SCALE_DOWN_AFTER;
use super::world::World;
use crate::model::NodeSpec;
use crate::planner::tests::builders::shape;

const A_WHILE: Duration = Duration::from_secs(60);

/// Idle nodes `a.1` and so on, usable for half of `A_WHILE`.
fn idle(count: u32) -> World {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    world.edit_node_group("a", |group| group.min_size = count);
    world.wait(A_WHILE);
    assert_eq!(world.nodes.len(), count as usize);
    world.edit_node_group("a", |group| group.min_size = 0);
    world
}

fn land(world: &mut World, node: &str, ambient: bool) {
    world.add_pod_with(&format!("on.{node}"), shape(&[]), |pod| {
        (pod.node, pod.ambient) = (Some(node.into()), ambient)
    });
}

#[test]
fn only_idle_nodes_of_a_group_go_and_only_after_their_time() {
    let mut world = idle(4);
    world.add_node("outsider");
    land(&mut world, "a.1", false);
    land(&mut world, "a.2", true);
    world.put_node(NodeSpec {
        exempt: true,
        ..world.nodes["a.3"].clone()
    });
    world.wait(SCALE_DOWN_AFTER - A_WHILE);
    assert_eq!(world.nodes.len(), 5);
    world.wait(A_WHILE);
    assert_eq!(
        world.nodes.keys().collect::<Vec<_>>(),
        ["a.1", "a.3", "outsider"]
    );
}

#[test]
fn the_minimum_stays() {
    let mut world = idle(3);
    world.edit_node_group("a", |group| group.min_size = 2);
    world.wait(3 * SCALE_DOWN_AFTER);
    assert_eq!((world.nodes.len(), world.cloud("a").bought), (2, 3));
}

#[test]
fn work_that_lands_after_the_taint_calls_the_removal_off() {
    for restart in [false, true] {
        let mut world = idle(1);
        while !world.nodes["a.1"].marks.removing {
            world.wait(Duration::from_secs(1));
        }
        land(&mut world, "a.1", false);
        if restart {
            world.restart();
        }
        world.wait(A_WHILE);
        assert_eq!(
            (world.nodes["a.1"].marks.removing, world.cloud("a").size),
            (false, 1)
        );
        assert!(!world.market.groups["a"].has_finalizer);
    }
}
