//! Buy all or nothing, once.

use std::time::Duration;

use super::cloud::{Cloud, LISTING_LAG};
use super::market::{BOOT, SCALE_DOWN_AFTER, TIMEOUT};
use super::world::World;
use crate::engine::Object;
use crate::model::{CPU, ProviderError, Shape, Time};
use crate::planner::tests::builders::{GPU, labels, node, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(60);

fn on(group: &str) -> Shape {
    Shape {
        node_selector: labels(&[("kind", group)]),
        ..shape(&[(GPU, 8)])
    }
}

fn assert_settled(world: &World) {
    for group in world.market.groups.values() {
        assert_eq!(
            (group.stored.target, group.has_finalizer),
            (None, false),
            "{}",
            group.name
        );
    }
    assert_eq!(world.engine.capacity_gauges().nodes_expected, 0);
}

#[test]
fn free_room_is_used_first_and_provisioned_means_usable() {
    let mut world = World::with_node_group(9);
    world.add_node("old");
    world.cloud("a").gpus_after = A_WHILE;
    world.add_request("r", 3);
    world.wait(BOOT + A_WHILE - SECOND);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsOrdered", 2)
    );
    world.wait(2 * SECOND);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsProvisioned", 2)
    );
    assert_settled(&world);
}

#[test]
fn nothing_is_ordered_beyond_a_limit_and_raising_it_retries_at_once() {
    let mut world = World::with_node_group(3);
    world.add_request("r", 4);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsNotFound", 0)
    );
    let writes = world.writes;
    world.wait(10 * A_WHILE);
    assert_eq!(world.writes, writes);
    world.edit_node_group("a", |group| group.max_size = 9);
    world.run();
    assert_eq!(world.cloud("a").bought, 4);
}

#[test]
fn a_stockout_is_given_back_and_the_next_group_is_tried() {
    let mut world = World::with_node_group(4);
    world.add_node_group("b", 4);
    world.edit_node_group("a", |group| group.priority = 1);
    world.cloud("a").stock = Some(3);
    world.add_request("r", 4);
    world.wait(TIMEOUT - SECOND);
    assert_eq!(
        (
            world.progress("r").as_str(),
            world.nodes.len(),
            world.cloud("b").size
        ),
        ("CapacityIsOrdered", 3, 0)
    );
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.progress("r").as_str(),
            world.cloud("a").size,
            world.cloud("b").size
        ),
        ("CapacityIsProvisioned", 0, 4)
    );
    assert_eq!(
        world.market.reports["a"].problem.as_ref().unwrap().reason,
        "BackingOff"
    );
    assert_settled(&world);
}

#[test]
fn giving_a_stockout_back_to_an_exact_provider_starts_no_further_machine() {
    let mut world = World::with_node_group(4);
    *world.cloud("a") = Cloud::default();
    world.cloud("a").stock = Some(2);
    world.add_request("r", 3);
    world.wait(TIMEOUT + A_WHILE);
    assert_eq!((world.cloud("a").size, world.cloud("a").started), (0, 2));
}

#[test]
fn two_groups_both_grow_or_neither() {
    let mut world = World::with_node_group(4);
    world.add_node_group("b", 1);
    world.add_request_with("big", &[(on("a"), 1), (on("b"), 2)], |_| {});
    world.run();
    assert_eq!(world.cloud("a").bought, 0);

    world.cloud("b").stock = Some(0);
    world.add_request_with("r", &[(on("a"), 2), (on("b"), 1)], |_| {});
    world.wait(TIMEOUT - SECOND);
    assert_eq!((world.cloud("a").size, world.cloud("b").size), (2, 1));
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.progress("r").as_str(),
            world.cloud("a").size,
            world.cloud("b").size
        ),
        ("CapacityIsNotFound", 0, 0)
    );
}

#[test]
fn a_node_where_work_has_landed_is_not_given_back() {
    let mut world = World::with_node_group(4);
    world.cloud("a").stock = Some(2);
    world.add_request("r", 3);
    world.wait(A_WHILE);
    for (pod, node, ambient) in [("work", "a.1", false), ("daemon", "a.2", true)] {
        world.add_pod_with(pod, shape(&[]), |pod| {
            (pod.node, pod.ambient) = (Some(node.into()), ambient)
        });
    }
    world.delete_request("r");
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.nodes.keys().cloned().collect::<Vec<_>>(),
            world.cloud("a").size
        ),
        (vec!["a.1".to_string()], 1)
    );
    assert_settled(&world);
}

#[test]
fn a_refused_increase_backs_off_until_the_time_passes_or_the_spec_changes() {
    for edit in [false, true] {
        let mut world = World::with_node_group(4);
        world
            .cloud("a")
            .faults
            .push_back((ProviderError::Refused("quota".into()), false));
        world.add_request("r", 2);
        world.wait(A_WHILE);
        world.restart();
        assert_eq!(
            (world.progress("r").as_str(), world.cloud("a").bought),
            ("CapacityIsNotFound", 0)
        );
        if edit {
            world.edit_node_group("a", |_| {})
        } else {
            world.wait(4 * A_WHILE)
        }
        world.wait(A_WHILE);
        assert_eq!(world.progress("r"), "CapacityIsProvisioned");
    }
}

#[test]
fn an_increase_that_times_out_is_made_once_whether_or_not_it_landed() {
    for lands in [false, true] {
        let mut world = World::with_node_group(9);
        world
            .cloud("a")
            .faults
            .push_back((ProviderError::Unknown("timeout".into()), lands));
        world.add_request("r", 2);
        world.wait(A_WHILE);
        assert_eq!(
            (world.progress("r").as_str(), world.cloud("a").bought),
            ("CapacityIsProvisioned", 2)
        );
        assert_settled(&world);
    }
}

#[test]
fn a_surplus_that_lands_late_is_given_back() {
    let mut world = World::with_node_group(9);
    world
        .cloud("a")
        .faults
        .push_back((ProviderError::Unknown("timeout".into()), false));
    world.add_request("r", 2);
    world.wait(5 * SECOND);
    world.cloud("a").size += 2;
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.progress("r").as_str(),
            world.cloud("a").size,
            world.nodes.len()
        ),
        ("CapacityIsProvisioned", 2, 2)
    );
}

#[test]
fn nodes_that_someone_else_ordered_are_used() {
    let mut world = World::with_node_group(9);
    world.run();
    (world.cloud("a").size, world.cloud("a").stagger) = (2, 10 * SECOND);
    world.add_request("r", 3);
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").size),
        ("CapacityIsProvisioned", 3)
    );
}

#[test]
fn a_second_request_shares_a_node_on_its_way_and_inherits_it() {
    let mut world = World::with_node_group(9);
    for name in ["first", "second"] {
        world.add_request_with(name, &[(shape(&[(GPU, 4)]), 1)], |_| {});
        world.wait(SECOND);
    }
    world.delete_request("first");
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("second").as_str(), world.cloud("a").bought),
        ("CapacityIsProvisioned", 1)
    );
}

#[test]
fn daemon_set_overhead_is_counted() {
    let mut world = World::with_node_group(9);
    world.edit_node_group("a", |group| group.template.allocatable.cpu = 8);
    let uid = world.uid();
    world.apply(Object::DaemonSet(uid, Box::new(shape(&[(CPU, 1)]))));
    world.add_request_with("r", &[(shape(&[(CPU, 4)]), 2)], |_| {});
    world.run();
    assert_eq!(world.cloud("a").bought, 2);
}

#[test]
fn a_node_unlike_its_template_is_bought_once_and_named() {
    let mut world = World::with_node_group(9);
    world.edit_node_group("a", |group| group.template.allocatable.cpu = 8);
    world.cloud("a").delivers = Some(node("", &[(CPU, 6), (GPU, 8)]));
    world.add_request_with("r", &[(shape(&[(CPU, 8)]), 1)], |_| {});
    world.wait(TIMEOUT + A_WHILE);
    assert_eq!((world.cloud("a").bought, world.cloud("a").size), (1, 0));
    let (status, _) = world.market.requests["r"]
        .stored
        .provisioned
        .clone()
        .unwrap();
    assert!(
        status
            .condition
            .message
            .contains("a cannot run the pod: Insufficient cpu"),
        "{status:?}"
    );
}

#[test]
fn a_template_that_names_no_resource_is_unknown() {
    let mut world = World::with_node_group(9);
    world.edit_node_group("a", |group| group.template.allocatable.set(GPU, 0));
    world.run();
    let problem = world.market.reports["a"].problem.clone();
    assert_eq!(problem.unwrap().reason, "TemplateUnknown");
}

#[test]
fn a_failed_instance_fails_one_order_and_is_the_first_to_go() {
    let mut world = World::with_node_group(9);
    (world.cloud("a").stock, world.cloud("a").failed) = (Some(2), vec!["a.1".into()]);
    world.add_request("old", 2);
    world.add_request("new", 1);
    world.wait(LISTING_LAG + A_WHILE);
    assert_eq!(
        [world.progress("old"), world.progress("new")],
        ["CapacityIsProvisioned", "CapacityIsNotFound"]
    );
    assert_eq!(world.cloud("a").size, 2);
}

#[test]
fn a_group_is_created_only_for_a_plan_that_runs_and_goes_if_that_fails() {
    let mut world = World::with_node_group(2);
    (world.cloud("a").absent, world.cloud("a").stock) = (true, Some(1));
    world.add_request("big", 3);
    world.run();
    assert!(world.cloud("a").absent);
    world.add_request("r", 2);
    world.run();
    assert_eq!((world.cloud("a").absent, world.cloud("a").size), (false, 2));
    world.wait(TIMEOUT + A_WHILE);
    assert!(world.cloud("a").absent);
}

#[test]
fn a_zero_or_max_group_is_bought_and_removed_whole() {
    let mut world = World::with_node_group(3);
    world.edit_node_group("a", |group| group.zero_or_max = true);
    world.add_pod("p");
    world.wait(A_WHILE + 2 * SCALE_DOWN_AFTER);
    assert_eq!((world.bound("p"), world.cloud("a").size), (1, 3));
    world.delete_pod("p");
    world.wait(A_WHILE + SCALE_DOWN_AFTER);
    assert_eq!((world.cloud("a").size, world.cloud("a").bought), (0, 3));
}

#[test]
fn a_group_that_is_being_deleted_gives_its_orders_back_before_it_goes() {
    let mut world = World::with_node_group(3);
    world.add_request("r", 2);
    world.wait(SECOND);
    world.edit_node_group("a", |group| group.deleting = true);
    world.run();
    assert!(world.market.groups["a"].has_finalizer);
    world.wait(LISTING_LAG + A_WHILE);
    assert_eq!(world.cloud("a").size, 0);
    assert_settled(&world);
}

/// Runs a story once for each of its steps, killing the engine after that step.
fn killed_at_each_step(
    story: impl Fn() -> World,
    length: Duration,
    check: impl Fn(&mut World, usize),
) {
    for kill_after in 0.. {
        let mut world = story();
        let (end, mut steps) = (Time(0) + length, 0);
        while steps < kill_after && (world.step() || world.tick(end)) {
            steps += 1;
        }
        if steps < kill_after {
            return assert!(steps > 20, "the story has only {steps} steps");
        }
        world.restart();
        world.wait(end.since(world.now) + LISTING_LAG + 10 * SECOND);
        check(&mut world, kill_after);
        assert_settled(&world);
    }
}

#[test]
fn a_kill_at_any_step_of_an_order_buys_once() {
    for unlabelled in [false, true] {
        let story = || {
            let mut world = World::with_node_group(9);
            world.add_node_group("b", 9);
            (
                world.cloud("a").stagger,
                world.cloud("a").unlabelled,
                world.cloud("b").absent,
            ) = (7 * SECOND, unlabelled, true);
            world.add_group("g", 4);
            for (index, group) in ["a", "a", "a", "b"].into_iter().enumerate() {
                world.add_pod_with(&format!("g-{index}"), on(group), |_| {});
            }
            world
        };
        killed_at_each_step(story, A_WHILE, |world, step| {
            assert_eq!(
                (
                    world.bound("g"),
                    world.cloud("a").bought,
                    world.cloud("b").bought
                ),
                (4, 3, 1),
                "killed after {step}"
            );
            assert!(
                world
                    .nodes
                    .values()
                    .all(|node| node.marks.group.is_some() && !node.marks.booked),
                "killed after {step}"
            );
        });
    }
}

#[test]
fn a_kill_at_any_step_leaves_no_booked_node_without_its_taint() {
    let story = || {
        let mut world = World::with_node_group(9);
        world.cloud("a").stagger = 7 * SECOND;
        world.add_request("r", 3);
        world
    };
    killed_at_each_step(story, A_WHILE, |world, step| {
        let tainted = world.nodes.values().filter(|node| node.marks.booked);
        assert_eq!(tainted.count(), 3, "killed after {step}");
    });
}

#[test]
fn a_kill_at_any_step_of_a_give_back_leaks_nothing() {
    let story = || {
        let mut world = World::with_node_group(9);
        world.cloud("a").stock = Some(2);
        world.add_request("r", 3);
        world
    };
    killed_at_each_step(story, TIMEOUT + 20 * SECOND, |world, step| {
        assert_eq!(
            (
                world.cloud("a").bought,
                world.cloud("a").size,
                world.nodes.len()
            ),
            (3, 0, 0),
            "killed after {step}"
        );
    });
}
