//! Starts that are interrupted.

use std::time::Duration;

use super::world::{PARTIAL_GANG_TIMEOUT, World};
use crate::engine::{BindOutcome, Effect, Event, Object};
use crate::model::{Phase, PodPhase, RoleOf};
use crate::planner::tests::builders::{GPU, shape};

fn add_rival(world: &mut World, name: &str) {
    world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
        (pod.priority, pod.never_preempts) = (1000, true)
    });
}

/// A gang of three, killed when only the bindings picked by `landed` had taken effect.
fn killed_half_bound(landed: u32) -> World {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 3);
    world.decide();
    let mut picks = (0..).map(|bit| landed & (1 << bit) != 0);
    world.in_flight.retain(|_| picks.next().unwrap());
    while !world.in_flight.is_empty() {
        world.answer_binding();
    }
    world
}

#[test]
fn a_half_bound_start_is_completed_before_any_priority() {
    for landed in 1..7 {
        let mut world = killed_half_bound(landed);
        add_rival(&mut world, "rival");
        world.restart();
        assert_eq!(
            (world.bound("g"), world.bound("rival")),
            (3, 0),
            "landed {landed:03b}"
        );
    }
}

#[test]
fn a_gang_that_shrank_has_no_such_precedence_even_if_its_status_was_never_written() {
    let mut world = killed_half_bound(0b111);
    world.end("g-0", PodPhase::Failed);
    world.add_pod("g-new");
    add_rival(&mut world, "rival");
    world.restart();
    assert_eq!((world.bound("g-new"), world.bound("rival")), (0, 1));
}

/// Half bound, and the two nodes it needs have been taken meanwhile.
fn stranded() -> World {
    let mut world = killed_half_bound(0b001);
    for node in ["n1", "n2"] {
        world.add_pod_with(&format!("on.{node}"), shape(&[(GPU, 8)]), |pod| {
            pod.node = Some(node.into())
        });
    }
    add_rival(&mut world, "rival");
    world.restart();
    world.run();
    world.delete_pod("on.n1");
    assert_eq!((world.bound("g"), world.bound("rival")), (1, 0));
    world
}

#[test]
fn a_half_bound_start_gathers_room_as_it_frees_up() {
    let mut world = stranded();
    world.delete_pod("on.n2");
    assert_eq!((world.bound("g"), world.bound("rival")), (3, 0));
}

#[test]
fn a_half_bound_start_is_no_victim() {
    let mut world = World::with_nodes(2);
    world.refused.insert("g-1".into());
    world.add_gang("g", 2);
    world.run();
    world.add_pod_at("urgent", 1000);
    world.wait(Duration::from_secs(20));
    assert_eq!(world.victims().len(), 0);
}

#[test]
fn a_half_bound_start_is_rolled_back_after_the_timeout() {
    let mut world = stranded();
    world.wait(PARTIAL_GANG_TIMEOUT - Duration::from_secs(1));
    assert_eq!((world.bound("g"), world.bound("rival")), (1, 0));
    world.wait(Duration::from_secs(2));
    assert_eq!((world.bound("g"), world.bound("rival")), (0, 1));
    assert!(world.condition("g-1").starts_with("StartRolledBack: "));
}

#[test]
fn after_a_rollback_nobody_is_bound_until_the_dry_runs_pass_even_across_a_restart() {
    let mut world = World::with_nodes(3);
    world.refused.insert("g-2".into());
    world.add_gang("g", 3);
    world.wait(PARTIAL_GANG_TIMEOUT + Duration::from_secs(1));
    assert_eq!(world.bound("g"), 0);
    assert!(world.condition("g-2").ends_with("binding failed: denied"));

    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.add_pod(name));
    world.restart();
    world.wait(4 * PARTIAL_GANG_TIMEOUT);
    assert_eq!((world.bound("g"), world.pods.len()), (0, 3));
    assert_eq!(
        world.condition("g-0"),
        "SchedulerError: binding failed: denied"
    );
    world.add_pod("p");
    assert_eq!(world.bound("p"), 1);

    world.delete_pod("p");
    world.refused.clear();
    world.wait(Duration::from_secs(31));
    assert_eq!((world.bound("g"), world.reports["g"].run.rollbacks), (3, 0));
}

#[test]
fn a_rollback_that_a_crash_interrupts_is_finished() {
    let mut world = World::with_nodes(3);
    world.refused.insert("g-2".into());
    world.add_gang("g", 3);
    world.wait(PARTIAL_GANG_TIMEOUT - Duration::from_secs(1));
    world.now = world.now + Duration::from_secs(2);
    world.engine.advance(world.now);
    world.engine.settle();
    let evictions = world
        .engine
        .take_effects()
        .into_iter()
        .filter_map(|effect| match effect {
            Effect::Evict(eviction) => Some(eviction.pod.key.name),
            _ => None,
        });
    // The other is the one that names the pending member.
    assert_eq!(Vec::from_iter(evictions), ["g-0"]);
    world.delete_pod("g-0");
    world.restart();
    world.wait(PARTIAL_GANG_TIMEOUT + Duration::from_secs(1));
    assert_eq!(world.bound("g"), 0);
}

#[test]
fn a_gang_that_started_whole_is_never_rolled_back() {
    let mut world = killed_half_bound(0b111);
    world.delete_pod("g-0");
    world.refused.insert("g-new".into());
    world.add_pod("g-new");
    world.restart();
    world.wait(4 * PARTIAL_GANG_TIMEOUT);
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn roles_that_need_each_other_are_rolled_back_and_have_their_dry_runs_together() {
    let mut world = World::with_nodes(3);
    for (name, size) in [("a", 1), ("b", 2)] {
        world.add_gang(name, size);
        let role = RoleOf {
            workload: "w".into(),
            min_groups: 2,
        };
        world.edit_group(name, |group| group.role = Some(role));
    }
    world.refused.insert("b-1".into());
    assert_eq!(world.bound(""), 2);
    world.wait(PARTIAL_GANG_TIMEOUT + Duration::from_secs(1));
    assert_eq!(world.bound(""), 0);

    ["a-0", "b-0"]
        .into_iter()
        .for_each(|name| world.add_pod(name));
    world.wait(PARTIAL_GANG_TIMEOUT);
    assert_eq!((world.bound(""), world.pods.len()), (0, 3));
    assert_eq!(
        world.condition("a-0"),
        "SchedulerError: binding failed: denied"
    );
    world.refused.clear();
    world.wait(Duration::from_secs(31));
    assert_eq!(world.bound(""), 3);
}

#[test]
fn a_refused_member_keeps_its_room_and_is_tried_again() {
    let mut world = World::with_nodes(2);
    world.refused.insert("g-1".into());
    world.add_gang("g", 2);
    assert_eq!(
        world.condition("g-1"),
        "SchedulerError: binding failed: denied"
    );
    add_rival(&mut world, "rival");
    world.wait(Duration::from_secs(20));
    assert_eq!((world.bound("g"), world.bound("rival")), (1, 0));

    world.refused.clear();
    world.wait(Duration::from_secs(30));
    assert_eq!((world.bound("g"), world.phase("g")), (2, Phase::Scheduled));
    assert_eq!(world.reports["g"].waiting, None);
}

#[test]
fn a_gang_that_is_refused_whole_backs_off_and_blocks_nobody() {
    let mut world = World::with_nodes(2);
    world.refused.extend(["g-0".into(), "g-1".into()]);
    world.add_gang("g", 2);
    world.wait(Duration::from_secs(120));
    assert!(world.attempts < 12, "{} attempts", world.attempts);
    world.add_pod("p");
    assert_eq!(world.bound("p"), 1);
}

#[test]
fn a_binding_whose_reply_is_lost_keeps_its_place_and_is_sent_again() {
    let mut world = World::with_nodes(1);
    world.add_pod("p");
    world.decide();
    let lost = world.in_flight.pop_front().unwrap();
    world.engine.handle(Event::BindDone {
        pod: lost.pod.uid,
        outcome: BindOutcome::Unknown("timeout".into()),
    });
    add_rival(&mut world, "rival");
    world.wait(Duration::from_secs(1));
    assert_eq!((world.bound("p"), world.bound("rival")), (1, 0));
}

#[test]
fn a_version_from_before_our_binding_does_not_unbind_the_pod() {
    let mut world = World::with_nodes(1);
    world.add_pod("p");
    let before = world.pods["p"].clone();
    world.run();
    world.apply(Object::Pod(Box::new(before)));
    add_rival(&mut world, "rival");
    assert_eq!((world.bound("rival"), world.in_flight.len()), (0, 0));
}

#[test]
fn a_member_whose_node_goes_before_its_binding_is_sent_gets_another() {
    let mut world = World::with_nodes(201);
    world.add_gang("g", 200);
    world.decide();
    assert_eq!(world.reports["g"].phase, Phase::Binding);
    world.delete_node("n199");
    assert_eq!(world.bound("g"), 200);
    assert!(
        world
            .pods
            .values()
            .all(|observed| observed.pod.node.as_deref() != Some("n199"))
    );
}

#[test]
fn a_role_that_is_refused_outright_does_not_put_off_its_fellows_rollback() {
    let mut world = World::with_nodes(3);
    world.refused.extend(["a-0".into(), "b-1".into()]);
    for (name, size) in [("a", 1), ("b", 2)] {
        world.add_gang(name, size);
        let role = RoleOf {
            workload: "w".into(),
            min_groups: 2,
        };
        world.edit_group(name, |group| group.role = Some(role));
    }
    assert_eq!(world.bound(""), 1);
    world.wait(PARTIAL_GANG_TIMEOUT + Duration::from_secs(1));
    assert_eq!(world.bound(""), 0);
}
