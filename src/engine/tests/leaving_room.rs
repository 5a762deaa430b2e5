//! Nothing is bought for room that is about to be free.

use std::time::Duration;

use super::world::World;
use crate::engine::Provisioning;
use crate::model::{Acceptor, Condition, Provisioned};
use crate::planner::tests::builders::device;

const SECOND: Duration = Duration::from_secs(1);

/// The gang `g` of 2 has its new pods, and its old ones terminate.
fn restarting(mode: Provisioning, grace: u32) -> World {
    let mut world = World::with_nodes(2);
    world.market.mode = mode;
    world.restart();
    world.add_node_group("a", 9);
    world.add_gang("g", 2);
    assert_eq!(world.bound("g"), 2);
    for index in 0..2 {
        world.terminate(&format!("g-{index}"), grace * SECOND);
        world.add_pod(&format!("g-new{index}"));
    }
    world
}

#[test]
fn a_gang_that_restarts_waits_for_its_old_pods() {
    for (grace, exit) in [(30, 8), (500, 490), (3600, 110)] {
        let mut world = restarting(Provisioning::Auto, grace);
        world.wait(exit * SECOND / 2);
        world.restart();
        world.delete_pod("g-0");
        world.wait(exit * SECOND / 2);
        world.delete_pod("g-1");
        assert_eq!((world.bound("g-new"), world.cloud("a").bought), (2, 0));
    }
}

#[test]
fn a_pod_that_outstays_its_grace_period_or_may_take_very_long_stops_counting() {
    for (grace, patience) in [(30, 45), (3600, 120)] {
        let mut world = restarting(Provisioning::Auto, grace);
        world.wait((patience - 1) * SECOND);
        assert_eq!(world.cloud("a").bought, 0);
        world.wait(2 * SECOND);
        assert_eq!(world.cloud("a").bought, 2);
    }
}

#[test]
fn pods_that_keep_ending_do_not_put_a_purchase_off() {
    let mut world = World::with_nodes(9);
    world.add_node_group("a", 99);
    (0..9).for_each(|index| world.add_pod(&format!("old{index}")));
    world.run();
    world.terminate("old0", 30 * SECOND);
    world.add_request("r", 20);
    for index in 1..3 {
        world.wait(25 * SECOND);
        world.terminate(&format!("old{index}"), 30 * SECOND);
    }
    assert_eq!(world.progress("r"), "CapacityIsOrdered");
}

#[test]
fn devices_that_are_about_to_be_free_count_until_their_claim_has_gone() {
    let mut world = World::with_nodes(1);
    world.publish("n0", [device("gpu")]);
    world.add_node_group("a", 9);
    let slice = world.dra.slices["n0"].clone();
    world.edit_node_group("a", |group| group.template.slices = vec![slice]);
    world.add_pod_with_claim("old");
    assert_eq!(world.bound("old"), 1);
    world.terminate("old", 30 * SECOND);
    world.add_pod_with_claim("new");
    world.wait(20 * SECOND);
    world.delete_pod("old");
    world.wait(10 * SECOND);
    world.delete_claim("old");
    assert_eq!((world.bound("new"), world.cloud("a").bought), (1, 0));
}

#[test]
fn another_autoscaler_is_not_asked_meanwhile() {
    let mut world = restarting(Provisioning::External, 30);
    world.wait(40 * SECOND);
    assert!(
        world
            .condition("g-new0")
            .starts_with("WaitingForCapacity: terminating pods")
    );
    assert_eq!(world.market.requests_made, 0);
    world.wait(10 * SECOND);
    assert_eq!(world.market.requests_made, 1);
}

#[test]
fn another_autoscalers_promise_is_not_for_pods_that_came_after_it() {
    let mut world = World::with_nodes(0);
    world.market.mode = Provisioning::External;
    world.restart();
    (0..3).for_each(|index| world.add_pod(&format!("early{index}")));
    world.wait(SECOND);
    let mut request = world.market.requests.values().next().unwrap().clone();
    let provisioned = Provisioned {
        holds: true,
        condition: Condition::default(),
    };
    request.stored.provisioned = Some((provisioned, world.now));
    request.stored.acceptor = Some(Acceptor::Other);
    world.put_request(request);
    (0..2).for_each(|index| world.add_node(&format!("n{index}")));
    assert_eq!(world.bound("early"), 2);
    (0..2).for_each(|index| world.add_pod(&format!("late{index}")));
    world.wait(10 * SECOND);
    let mut counts = Vec::from_iter(
        world
            .market
            .requests
            .values()
            .map(|it| it.pod_sets[0].count),
    );
    counts.sort_unstable();
    assert_eq!(counts, [2, 3]);
}
