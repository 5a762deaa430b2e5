//! Gangs whose members come, go and fail in awkward orders.

use super::world::World;
use crate::model::{Phase, PodPhase};
use crate::planner::tests::builders::{GPU, shape};

#[test]
fn two_gangs_whose_pods_arrive_alternately_never_split_the_nodes() {
    let mut world = World::with_nodes(4);
    world.add_group("a", 4);
    world.add_group("b", 4);
    for index in 0..4 {
        for group in ["a", "b"] {
            world.add_pod(&format!("{group}-{index}"));
            world.run();
        }
    }
    assert_eq!(world.bound("a"), 4);
    for index in 0..4 {
        assert_eq!(world.bound("b"), 0);
        world.end(&format!("a-{index}"), PodPhase::Succeeded);
    }
    assert_eq!(world.bound("b"), 4);
}

#[test]
fn a_deleted_member_no_longer_counts() {
    let mut world = World::with_nodes(0);
    world.add_gang("g", 2);
    assert_eq!(world.phase("g"), Phase::Unschedulable);
    world.delete_pod("g-1");
    world.add_node("a");
    world.add_node("b");
    assert_eq!((world.bound("g"), world.phase("g")), (0, Phase::Waiting));
    let waiting = world.reports["g"].waiting.as_ref().unwrap();
    assert_eq!(waiting.reason, "WaitingForMembers");
}

#[test]
fn members_beyond_the_minimum_that_find_no_room_count_as_pending() {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 5);
    world.edit_group("g", |group| group.min_count = 2);
    assert_eq!((world.bound("g"), world.phase("g")), (3, Phase::Scheduled));
    assert_eq!(world.reports["g"].counts.pending, 2);
}

#[test]
fn a_gang_of_higher_priority_that_cannot_fit_blocks_nobody() {
    let mut world = World::with_nodes(3);
    world.add_gang("huge", 4);
    (0..4).for_each(|index| world.edit_pod(&format!("huge-{index}"), |pod| pod.priority = 100));
    assert_eq!(world.phase("huge"), Phase::Unschedulable);
    world.add_gang("small", 2);
    world.add_pod("lone");
    let bound = ["small", "lone", "huge"].map(|name| world.bound(name));
    assert_eq!(bound, [2, 1, 0]);
}

#[test]
fn replacements_close_the_whole_gap_together() {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 3);
    world.run();
    world.end("g-0", PodPhase::Failed);
    world.end("g-1", PodPhase::Failed);
    world.add_pod("g-new1");
    assert_eq!(world.bound("g-new"), 0);
    let waiting = world.reports["g"].waiting.as_ref().unwrap();
    assert_eq!(waiting.reason, "WaitingForMembers");
    world.add_pod("g-new2");
    assert_eq!((world.bound("g-new"), world.evicted.len()), (2, 0));
}

#[test]
fn a_member_that_muster_did_not_bind_gives_its_gang_no_precedence() {
    let mut world = World::with_nodes(2);
    world.add_gang("g", 2);
    world.edit_pod("g-0", |pod| pod.node = Some("n0".into()));
    world.add_group("rival", 2);
    for name in ["rival-0", "rival-1"] {
        world.add_pod_with(name, shape(&[(GPU, 4)]), |pod| pod.priority = 100);
    }
    world.restart();
    assert_eq!((world.bound("rival"), world.bound("g-1")), (2, 0));
    assert_eq!(world.evicted.len(), 0);
}
