//! Giving back never ends a busy node, and nothing is bought twice.

use std::time::Duration;

use super::cloud::LISTING_LAG;
use super::market::{BOOT, SCALE_DOWN_AFTER, TIMEOUT};
use super::world::World;
use crate::engine::Event;
use crate::model::Origin;
use crate::planner::Limits;
use crate::planner::tests::builders::{GPU, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(150);

#[test]
fn machines_that_run_unlisted_are_deleted_by_name_once_they_are_listed() {
    for (unlabelled, after) in [(false, SECOND), (true, SECOND), (false, BOOT - SECOND)] {
        let mut world = World::with_busy_nodes(1, 4);
        world.cloud("a").unlabelled = unlabelled;
        world.add_request("r", 3);
        world.wait(after);
        world.delete_request("r");
        world.wait(A_WHILE);
        let cloud = world.cloud("a");
        assert_eq!((cloud.bought, cloud.size, cloud.decreases), (3, 1, 0));
        assert_eq!(
            (world.node_names(), world.market.groups["a"].has_finalizer),
            (vec!["a.1"], false)
        );
    }
}

#[test]
fn beside_a_busy_node_a_stockout_is_waited_out_and_its_size_serves_the_next_order() {
    let mut world = World::with_busy_nodes(1, 4);
    world.cloud("a").stock = Some(1);
    world.add_request("r", 3);
    world.wait(A_WHILE);
    world.delete_request("r");
    world.wait(10 * TIMEOUT);
    world.restart();
    world.add_request("next", 1);
    world.wait(A_WHILE);
    assert_eq!(world.health("a"), "SurplusSize");

    world.cloud("a").stock = None;
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("next").as_str(), world.health("a")),
        ("CapacityIsProvisioned", "")
    );
    let cloud = world.cloud("a");
    assert_eq!((cloud.bought, cloud.size, cloud.decreases), (3, 2, 0));
}

#[test]
fn a_node_that_is_being_given_back_fills_the_next_order() {
    let mut world = World::with_node_group(4);
    world.add_request("r", 2);
    world.wait(5 * SECOND);
    world.delete_request("r");
    world.wait(5 * SECOND);
    world.add_request("next", 3);
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("next").as_str(), world.cloud("a").started),
        ("CapacityIsProvisioned", 3)
    );
}

#[test]
fn a_stockout_that_the_provider_reports_fails_the_order_at_once() {
    let mut world = World::with_node_group(4);
    world.add_node_group("b", 4);
    world.edit_node_group("a", |group| group.priority = 1);
    (world.cloud("a").stock, world.cloud("a").reports_stockouts) = (Some(0), true);
    world.add_request("r", 2);
    world.wait(2 * BOOT);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").size),
        ("CapacityIsProvisioned", 0)
    );
}

#[test]
fn a_decrease_that_does_nothing_keeps_no_machine_running() {
    let mut world = World::with_node_group(4);
    let cloud = world.cloud("a");
    (cloud.ignores_decreases, cloud.stock, cloud.silent) = (true, Some(1), vec!["a.1".into()]);
    world.add_request("r", 3);
    world.wait(SECOND);
    world.delete_request("r");
    world.wait(4 * LISTING_LAG);
    assert_eq!(
        (world.cloud("a").size, world.cloud("a").machines.len()),
        (0, 0)
    );
}

#[test]
fn a_zero_or_max_group_with_work_stays_whole_when_its_order_fails() {
    let mut world = World::with_node_group(3);
    world.edit_node_group("a", |group| group.zero_or_max = true);
    world.cloud("a").stock = Some(2);
    world.add_request("r", 3);
    world.wait(A_WHILE);
    world.add_pod_with("work", shape(&[]), |pod| pod.node = Some("a.1".into()));
    world.wait(4 * TIMEOUT);
    assert_eq!((world.cloud("a").size, world.nodes.len()), (3, 2));
    world.delete_request("r");
    world.delete_pod("work");
    world.wait(A_WHILE);
    assert_eq!(world.cloud("a").size, 0);
}

#[test]
fn kills_in_a_row_buy_forty_nodes_for_forty_pods() {
    for (is_gang, period) in [true, false]
        .into_iter()
        .flat_map(|it| [3, 5, 8, 13, 21].map(|steps| (it, steps)))
    {
        let mut world = World::with_node_group(100);
        world.cloud("a").stagger = SECOND / 2;
        if is_gang {
            world.add_gang("p", 40);
        } else {
            (0..40).for_each(|index| world.add_pod(&format!("p{index}")));
        }
        let end = world.now + A_WHILE;
        for _ in 0..25 {
            (0..period).for_each(|_| _ = world.step() || world.tick(end));
            world.restart();
        }
        world.wait(2 * A_WHILE);
        let (bound, cloud) = (world.bound("p"), world.cloud("a"));
        assert_eq!(
            (bound, cloud.bought, cloud.started),
            (40, 40, 40),
            "{is_gang} {period}"
        );
    }
}

#[test]
fn an_order_outlives_a_shared_request_whose_owners_have_gone() {
    let mut world = World::with_node_group(4);
    (0..3).for_each(|index| world.add_pod(&format!("p{index}")));
    world.wait(5 * SECOND);
    let (name, request) = world.market.requests.first_key_value().unwrap();
    assert_eq!(request.origin, Origin::Pods);
    world.delete_request(&name.clone());
    world.wait(A_WHILE);
    assert_eq!((world.bound("p"), world.cloud("a").started), (3, 3));
}

#[test]
fn a_paused_group_is_left_alone_until_it_is_resumed() {
    let mut world = World::with_busy_nodes(1, 4);
    world.cloud("a").paused = true;
    world.delete_pod("on.1");
    world.wait(2 * SCALE_DOWN_AFTER);
    world.add_request_with("r", &[(shape(&[(GPU, 8)]), 2)], |_| {});
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").size),
        ("CapacityIsNotFound", 1)
    );
    assert_eq!(
        world.market.reports["a"].problem.as_ref().unwrap().reason,
        "Paused"
    );
    assert!(!world.nodes["a.1"].marks.removing);
    world.cloud("a").paused = false;
    world.wait(A_WHILE);
    assert_eq!(world.progress("r"), "CapacityIsProvisioned");
}

#[test]
fn a_raised_limit_applies_at_once() {
    let mut world = World::with_nodes(0);
    world.market.config.capacity.limits.nodes = Some(1);
    world.restart();
    world.add_node_group("a", 4);
    world.add_request("r", 2);
    assert_eq!(world.progress("r"), "CapacityIsNotFound");
    world.engine.handle(Event::LimitsChanged(Limits::default()));
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsOrdered", 2)
    );
}

#[test]
fn a_deletion_that_was_accepted_and_not_done_is_repeated() {
    let mut world = World::with_busy_nodes(2, 4);
    world.cloud("a").ignores_deletions = true;
    let pod = world.pods.keys().next_back().unwrap().clone();
    world.delete_pod(&pod);
    world.wait(SCALE_DOWN_AFTER + A_WHILE);
    assert_eq!(world.cloud("a").size, 2);
    world.cloud("a").ignores_deletions = false;
    world.wait(5 * A_WHILE);
    assert_eq!(
        (world.cloud("a").size, world.node_names()),
        (1, vec!["a.1"])
    );
}

#[test]
fn a_pool_that_cannot_choose_is_scaled_down_only_whole() {
    let mut world = World::with_busy_nodes(2, 4);
    world.cloud("a").hazards.removes_only_all = true;
    for (pod, size) in Vec::from_iter(world.pods.keys().cloned())
        .iter()
        .zip([2, 0])
    {
        world.delete_pod(pod);
        world.wait(SCALE_DOWN_AFTER + A_WHILE);
        assert_eq!(world.cloud("a").size, size);
    }
}

#[test]
fn a_renamed_group_takes_over_its_nodes() {
    let mut world = World::with_busy_nodes(2, 4);
    for mut node in Vec::from_iter(world.nodes.values().cloned()) {
        node.marks.group = Some("old".into());
        world.nodes.insert(node.name.to_string(), node);
    }
    world.restart();
    world.wait(2 * TIMEOUT);
    let groups = Vec::from_iter(world.nodes.values().map(|it| it.marks.group.as_deref()));
    assert_eq!((groups, world.health("a")), (vec![Some("a"); 2], ""));
}
