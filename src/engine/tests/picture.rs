//! Whose each node is, as the dashboard shows it.

use std::time::Duration;

use super::world::World;
use crate::engine::NodeState;

fn assert_all_are(world: &World, count: usize, state: NodeState, gang: &str) {
    let nodes = world.engine.picture(0).unwrap().nodes;
    let shown = (nodes.iter()).map(|node| (node.state, node.gang.as_ref().map(|key| &*key.name)));
    assert_eq!(Vec::from_iter(shown), vec![(state, Some(gang)); count]);
}

#[test]
fn nodes_on_order_for_a_workload_show_its_first_role() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    world.add_job(2);
    world.wait(Duration::from_secs(5));
    assert_all_are(&world, 3, NodeState::Ordered, "lead");
}

#[test]
fn reserved_nodes_show_the_gang_that_waits_for_them() {
    let mut world = World::with_full_nodes(2);
    world.market.reserve_after = Some(Duration::from_secs(1));
    world.restart();
    world.add_gang("g", 2);
    world.wait(Duration::from_secs(5));
    assert_all_are(&world, 2, NodeState::Held, "g");
}
