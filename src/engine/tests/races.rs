//! Orders and bookings that something overtakes: a removal, an edit, a lost node or a restart.

use std::time::Duration;

use super::market::BOOT;
use super::market::TIMEOUT;
use super::world::World;
use crate::model::ProviderError;
use crate::planner::tests::builders::{GPU, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(60);

/// A group of one node at most, whose node is tainted for removal and too old to reuse, and a request that needs one.
fn ordering_during_a_removal() -> World {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 1);
    world.add_request("first", 1);
    world.wait(TIMEOUT);
    world.delete_request("first");
    world.edit_node_group("a", |group| group.scale_down_after = Duration::ZERO);
    world.run();
    assert!(world.nodes["a.1"].marks.removing);
    world.add_request("r", 1);
    world.edit_node_group("a", |group| group.scale_down_after = 10 * A_WHILE);
    assert_eq!(world.progress("r"), "CapacityIsOrdered");
    world
}

#[test]
fn a_removal_that_is_called_off_does_not_take_the_group_past_its_maximum() {
    let mut world = ordering_during_a_removal();
    world.add_pod_with("work", shape(&[(GPU, 1)]), |pod| {
        pod.node = Some("a.1".into())
    });
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").peak),
        ("CapacityIsNotFound", 1)
    );
}

#[test]
fn an_increase_that_is_refused_after_a_removal_fails_at_once() {
    let mut world = ordering_during_a_removal();
    world.edit_node_group("a", |_| {});
    world.run();
    let removal = (ProviderError::Unknown("timeout".into()), true);
    let increase = (ProviderError::Refused("quota".into()), false);
    world.cloud("a").faults.extend([removal, increase]);
    world.wait(2 * A_WHILE);
    assert_eq!(world.progress("r"), "CapacityIsNotFound");
}

#[test]
fn lowering_the_maximum_stops_an_increase_that_has_not_landed() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    let timeout = (ProviderError::Unknown("timeout".into()), false);
    world.cloud("a").faults.push_back(timeout);
    world.add_request("r", 4);
    world.run();
    world.edit_node_group("a", |group| group.max_size = 2);
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsNotFound", 0)
    );
}

#[test]
fn a_node_that_is_lost_before_its_order_is_complete_is_not_bought_again() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    world.cloud("a").stagger = 20 * SECOND;
    world.add_request("r", 2);
    world.wait(BOOT + SECOND);
    world.cloud("a").machines.remove(0);
    world.run();
    assert_eq!(world.market.groups["a"].stored.orders.len(), 1);
    world.wait(2 * A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsProvisioned", 2)
    );
}

#[test]
fn nodes_that_come_while_muster_or_the_provider_is_down_are_not_for_strangers() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 3);
    world.cloud("a").stagger = 20 * SECOND;
    world.add_request("r", 3);
    world.wait(SECOND);
    world.add_pod("stranger");
    world.now = world.now + BOOT;
    while world.sync_nodes() {}
    world.cloud("a").unreachable = true;
    world.restart();
    assert_eq!(world.bound("stranger"), 0);
    world.wait(25 * SECOND);
    assert_eq!(world.bound("stranger"), 0);
    world.cloud("a").unreachable = false;
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.bound("stranger")),
        ("CapacityIsProvisioned", 0)
    );
}
