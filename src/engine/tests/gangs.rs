//! Whole or nothing, and who is scheduled first.

use super::world::World;
use crate::engine::{Backlog, Event, Kind, Object};
use crate::model::{Phase, PodPhase};
use crate::planner::tests::builders::{GPU, shape};

#[test]
fn a_gang_waits_until_all_of_it_fits() {
    let mut world = World::with_nodes(2);
    world.add_pod_with("other", shape(&[(GPU, 8)]), |pod| {
        (pod.scheduler, pod.node) = ("default-scheduler".into(), Some("n0".into()));
    });
    world.add_gang("g", 2);
    assert_eq!(
        (world.bound("g"), world.phase("g")),
        (0, Phase::Unschedulable)
    );
    assert_eq!(
        world.condition("g-0"),
        "Unschedulable: the gang needs room for 2 members and found it for 1. \
         For the next, 0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
    );
    assert_eq!(
        world.engine.backlog(),
        Backlog {
            unschedulable: 2,
            ..Backlog::default()
        }
    );

    world.end("other", PodPhase::Succeeded);
    assert_eq!((world.bound("g"), world.phase("g")), (2, Phase::Scheduled));
    assert_eq!(world.engine.backlog(), Backlog::default());
}

#[test]
fn members_beyond_the_minimum_bind_as_room_allows_and_the_oldest_go_first() {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 5);
    world.edit_group("g", |group| group.min_count = 2);
    assert_eq!((world.bound("g"), world.phase("g")), (3, Phase::Scheduled));
    assert_eq!(world.bound("g-3") + world.bound("g-4"), 0);
    world.add_node("more");
    assert_eq!(world.bound("g-3"), 1);
}

#[test]
fn priority_goes_first_and_is_that_of_the_lowest_member_or_the_class() {
    let mut world = World::with_nodes(0);
    for (name, priorities) in [("mixed", [1, 90]), ("capped", [80, 80]), ("high", [50, 50])] {
        world.add_gang(name, 2);
        for (index, priority) in priorities.into_iter().enumerate() {
            world.edit_pod(&format!("{name}-{index}"), |pod| pod.priority = priority);
        }
    }
    world.edit_group("capped", |group| group.priority_class = Some("low".into()));
    assert!(
        world
            .condition("capped-0")
            .starts_with("PriorityClassNotFound")
    );
    world.apply(Object::PriorityClass {
        never_preempts: false,
        name: "low".into(),
        value: 10,
        default: false,
    });

    for expected in ["high", "capped", "mixed"] {
        world.add_node(&format!("{expected}0"));
        world.add_node(&format!("{expected}1"));
        assert_eq!(world.bound(expected), 2, "{expected}");
    }
}

#[test]
fn each_wait_that_nodes_cannot_end_has_its_own_reason() {
    let mut world = World::with_nodes(4);
    world.add_pod("g-0");
    assert!(world.condition("g-0").starts_with("PodGroupNotFound"));

    world.add_group("g", 2);
    world.add_pod_with("g-stray", shape(&[]), |pod| {
        pod.scheduler = "default-scheduler".into()
    });
    assert!(world.condition("g-0").starts_with("WaitingForMembers"));
    assert!(
        world.reports["g"]
            .waiting
            .as_ref()
            .unwrap()
            .message
            .contains("1 more name the group but another")
    );

    world.add_pod_with("g-1", shape(&[]), |pod| {
        pod.unsupported = vec!["spec.resourceClaims"]
    });
    assert!(
        world
            .condition("g-1")
            .starts_with("UnsupportedConstraint: Muster cannot evaluate spec.resourceClaims")
    );
    assert!(world.condition("g-0").starts_with("WaitingForMembers"));

    world.delete_pod("g-1");
    world.add_pod_with("g-1", shape(&[]), |pod| pod.gates = vec!["quota".into()]);
    assert_eq!((world.condition("g-1").as_str(), world.bound("g")), ("", 0));
    assert_eq!(
        world.reports["g"].waiting.as_ref().unwrap().reason,
        "SchedulingGated"
    );

    world.edit_pod("g-1", |pod| pod.gates.clear());
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_pod_whose_capacity_has_been_requested_is_not_called_unschedulable() {
    let mut world = World::with_nodes(0);
    world.add_pod_with("p", shape(&[]), |pod| pod.request = Some("r".into()));
    assert!(
        world
            .condition("p")
            .starts_with("WaitingForCapacity: waiting for ProvisioningRequest r")
    );
}

#[test]
fn nothing_is_decided_during_a_listing_and_one_that_restarts_still_finds_deletions() {
    let mut world = World::with_nodes(1);
    world.add_pod("old");
    world.run();

    world.engine.handle(Event::Listing(Kind::Pod));
    world.edit_pod("old", |_| {});
    world.add_node("free");
    world.add_pod("new1");
    world.add_pod("new2");
    assert_eq!(world.bound("new"), 0);

    world.pods.remove("old");
    world.relist();
    assert_eq!(world.bound("new"), 2);
}

#[test]
fn pods_seen_before_their_node_count_against_it() {
    let mut world = World::with_nodes(0);
    world.add_pod_with("early", shape(&[(GPU, 8)]), |pod| {
        pod.node = Some("n".into())
    });
    world.add_node("n");
    world.add_pod("p");
    assert_eq!(world.bound("p"), 0);
    world.delete_node("n");
    world.add_node("n");
    assert_eq!(world.bound("p"), 0);
}
