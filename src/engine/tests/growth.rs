//! Members beyond the minimum buy nodes, in whole replicas.

use std::time::Duration;

use super::jobs::{gpus, task};
use super::world::World;
use crate::model::{Phase, Task};

const MINUTES: Duration = Duration::from_secs(240);

/// A head runs, and its workers come in replicas of `unit`.
fn running(unit: u32, max_size: u32) -> World {
    let mut world = World::with_nodes(1);
    world.add_node_group("a", max_size);
    world.add_group_of(
        "g",
        &[
            task("head", 1),
            Task {
                unit,
                ..task("worker", 0)
            },
        ],
    );
    world.add_members("g", "head", 1, &gpus(1));
    assert_eq!(world.bound("g"), 1);
    world
}

#[test]
fn they_buy_as_many_nodes_as_can_be_had_whatever_else_waits() {
    let mut world = running(1, 2);
    world.add_members("g", "huge", 1, &gpus(16));
    world.add_members("g", "worker", 3, &gpus(8));
    world.wait(MINUTES);
    assert_eq!((world.bound("g-worker"), world.cloud("a").bought), (2, 2));
    assert_eq!(
        (world.phase("g"), world.evicted.len()),
        (Phase::Scheduled, 0)
    );
}

#[test]
fn a_group_that_makes_no_requests_does_not_grow() {
    let mut world = running(1, 2);
    world.edit_group("g", |group| group.provisioning = None);
    world.add_members("g", "worker", 1, &gpus(8));
    world.wait(MINUTES);
    assert_eq!(world.cloud("a").bought, 0);
}

#[test]
fn no_part_of_a_replica_is_bought_for_or_bound() {
    let mut world = running(2, 3);
    world.add_members("g", "worker", 1, &gpus(8));
    world.wait(MINUTES);
    assert!(
        world
            .condition("g-worker0")
            .starts_with("WaitingForMembers")
    );
    world.add_members("g", "worker", 3, &gpus(8));
    world.wait(MINUTES);
    assert_eq!((world.bound("g-worker"), world.cloud("a").bought), (2, 2));

    let writes = world.writes;
    world.wait(MINUTES);
    assert_eq!(world.writes, writes);
    world.add_node("spare");
    world.wait(MINUTES);
    assert_eq!((world.bound("g-worker"), world.cloud("a").bought), (4, 3));
}

#[test]
fn the_members_of_a_replica_are_bound_together_where_their_labels_say_which_those_are() {
    for minimum in [0, 2] {
        let mut world = World::with_nodes(4);
        world.add_group_of(
            "g",
            &[
                task("head", 1),
                Task {
                    unit: 2,
                    ..task("worker", minimum)
                },
            ],
        );
        world.add_members("g", "head", 1, &gpus(8));
        world.add_members("g", "worker", 4, &gpus(8));
        for (index, replica) in ["x", "y", "x", "y"].into_iter().enumerate() {
            world.edit_pod(&format!("g-worker{index}"), |pod| {
                pod.part.as_mut().unwrap().replica = replica.into()
            });
        }
        assert_eq!(
            [0, 1, 2, 3].map(|index| world.bound(&format!("g-worker{index}"))),
            [1, 0, 1, 0]
        );
    }
}
