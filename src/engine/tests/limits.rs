//! What one gang or one namespace may ask for.

use std::time::Duration;

use super::world::World;
use crate::model::CPU;
use crate::planner::HeldLimits;
use crate::planner::tests::builders::{GPU, shape};

#[test]
fn a_gang_of_ten_thousand_shapes_is_refused_without_an_attempt() {
    let mut world = World::with_nodes(1);
    world.add_group("g", 10_000);
    for index in 0..10_000 {
        world.add_pod_with(&format!("g-{index}"), shape(&[(CPU, index)]), |_| {});
    }
    world.add_pod("p");
    assert_eq!((world.bound("p"), world.attempts), (1, 1));
    assert!(world.condition("g-0").starts_with("TooManyShapes: "));
}

fn capped(gpus: u64) -> World {
    let mut world = World::with_nodes(0);
    let limits = HeldLimits {
        gpus: Some(gpus),
        ..HeldLimits::default()
    };
    (world.market.config.held_per_namespace).insert("*".into(), limits);
    world.restart();
    world
}

#[test]
fn a_request_waits_until_its_namespace_holds_less() {
    let mut world = capped(24);
    (0..4).for_each(|index| world.add_node(&format!("n{index}")));
    world.add_node_group("a", 0);
    world.add_request("first", 2);
    world.add_request("second", 2);
    assert_eq!(world.progress("first"), "CapacityIsFound");
    assert_eq!(world.progress("second"), "NamespaceLimitExceeded");
    world.restart();
    assert_eq!(world.progress("first"), "CapacityIsFound");

    world.add_pod_with("user", shape(&[(GPU, 8)]), |pod| {
        pod.request = Some("first".into())
    });
    world.wait(Duration::from_secs(11));
    assert_eq!(world.progress("second"), "CapacityIsFound");
}

#[test]
fn lone_pods_buy_their_nodes_as_the_cap_allows() {
    let mut world = capped(16);
    world.add_node_group("a", 9);
    (0..5).for_each(|index| world.add_pod(&format!("p{index}")));
    world.wait(Duration::from_secs(5));
    assert_eq!(world.cloud("a").size, 2);
    world.wait(Duration::from_secs(300));
    assert_eq!(world.bound("p"), 5);
}

#[test]
fn a_reservation_counts_against_the_cap_and_is_not_made_beyond_it() {
    for (cap, reserves) in [(15, false), (16, true)] {
        let mut world = capped(cap);
        world.market.reserve_after = Some(Duration::ZERO);
        world.restart();
        world.add_node_group("a", 0);
        for index in 0..2 {
            world.add_node(&format!("n{index}"));
            world.add_pod(&format!("old{index}"));
        }
        world.run();
        world.add_gang("g", 2);
        world.run();
        world.add_request("r", 1);
        assert_eq!(world.progress("r") == "NamespaceLimitExceeded", reserves);
        world.delete_request("r");
        world.delete_pod("old0");
        world.add_pod("late");
        assert_eq!(world.bound("late"), usize::from(!reserves));
    }
}
