//! Places that are lost between the plan and the binding.

use std::time::Duration;

use super::world::World;

const SECOND: Duration = Duration::from_secs(1);

/// The pod `p`, which has been given the only node so many times, and has lost it so long `after`.
fn having_lost(places: u32, after: Duration) -> World {
    let mut world = World::with_nodes(1);
    world.add_pod("p");
    world.engine.advance(world.now);
    for _ in 0..places {
        assert_eq!(world.engine.attempt_next().unwrap().placed, 1);
        world.now = world.now + after;
        world.engine.advance(world.now);
        world.delete_node("n0");
        world.engine.settle();
        world.add_node("n0");
    }
    world
}

#[test]
fn a_pod_backs_off_when_it_has_lost_sixteen_places_at_once() {
    assert_eq!(having_lost(15, Duration::ZERO).bound("p"), 1);

    let mut world = having_lost(16, Duration::ZERO);
    assert_eq!(
        world.condition("p"),
        "SchedulerError: binding failed: each place is lost as soon as it is found"
    );
    world.wait(SECOND - Duration::from_millis(1));
    assert_eq!(world.bound("p"), 0);
    world.wait(Duration::from_millis(1));
    assert_eq!(world.bound("p"), 1);
}

#[test]
fn places_that_lasted_a_second_do_not_count() {
    assert_eq!(having_lost(16, SECOND).bound("p"), 1);
}
