//! Who preempts, and what becomes of the room.

use std::time::Duration;

use super::claims::slow;
use super::world::World;
use crate::engine::Object;
use crate::model::{CPU, Phase, PodPhase};
use crate::planner::tests::builders::{GPU, device, node, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(60);
pub const HIGH: i32 = 100;

impl World {
    /// A pod that runs on the node already.
    pub fn add_running(&mut self, name: &str, node: &str, gpus: i128, priority: i32) {
        self.add_pod_with(name, shape(&[(GPU, gpus)]), |pod| {
            (pod.node, pod.priority) = (Some(node.into()), priority)
        });
    }

    /// Nodes that each run one pod `low0`, `low1` and so on, of all 8 GPUs.
    pub fn with_full_nodes(count: usize) -> Self {
        let mut world = Self::with_nodes(count);
        (0..count).for_each(|index| {
            world.add_running(&format!("low{index}"), &format!("n{index}"), 8, 0)
        });
        world
    }

    pub fn add_gang_at(&mut self, name: &str, size: u32, priority: i32) {
        self.add_group(name, size);
        (0..size).for_each(|index| self.add_pod_at(&format!("{name}-{index}"), priority));
    }

    pub fn add_pod_at(&mut self, name: &str, priority: i32) {
        self.add_pod_with(name, shape(&[(GPU, 8)]), |pod| pod.priority = priority);
    }

    /// In order of name, after running.
    pub fn victims(&mut self) -> Vec<String> {
        self.run();
        let mut victims = self.evicted.clone();
        victims.sort();
        victims
    }
}

/// A gang of two has evicted both pods of a cluster of two nodes, and they have yet to exit.
fn preempting() -> World {
    let mut world = World::with_full_nodes(2);
    world.exits_are_slow = true;
    world.add_gang_at("g", 2, HIGH);
    assert_eq!(world.victims(), ["low0", "low1"]);
    world
}

#[test]
fn one_victim_makes_room_and_nobody_is_bound_before_it_has_gone() {
    let mut world = World::with_full_nodes(1);
    world.exits_are_slow = true;
    world.add_node("free");
    world.add_gang_at("g", 2, HIGH);
    assert_eq!(
        (world.victims(), world.bound("g"), world.phase("g")),
        (vec!["low0".into()], 0, Phase::Preempting)
    );
    assert!(world.condition("g-0").starts_with("Preempting: "));
    let nominated = |name: &str| world.pods[name].pod.nominated.clone().unwrap();
    assert_ne!(nominated("g-0"), nominated("g-1"));
    assert_eq!(world.engine.idle_gpus().preemption, 8);
    world.delete_pod("low0");
    assert_eq!(
        (world.bound("g"), world.engine.cluster.hold_count()),
        (2, 0)
    );
}

#[test]
fn nobody_is_evicted_unless_the_whole_plan_then_fits() {
    let mut world = World::with_full_nodes(2);
    world.add_node("n2");
    world.add_running("peer", "n2", 1, HIGH);
    world.add_gang_at("g", 3, HIGH);
    world.wait(A_WHILE);
    assert_eq!(
        (world.victims().len(), world.phase("g")),
        (0, Phase::Unschedulable)
    );
    world.delete_pod("peer");
    world.add_running("low2", "n2", 1, 0);
    world.wait(2 * SECOND);
    assert_eq!((world.victims().len(), world.bound("g")), (3, 3));
}

#[test]
fn victims_that_exit_apart_are_evicted_once_and_their_room_is_kept_across_restarts() {
    let mut world = preempting();
    for victim in ["low0", "low1"] {
        world.wait(15 * SECOND);
        assert_eq!(world.bound("g"), 0);
        world.delete_pod(victim);
        world.add_pod(&format!("again{victim}"));
        world.add_pod_with(&format!("rival{victim}"), shape(&[(GPU, 8)]), |pod| {
            (pod.priority, pod.created) = (HIGH, Default::default())
        });
        world.restart();
    }
    assert_eq!((world.bound("g"), world.victims().len()), (2, 2));
}

#[test]
fn never_in_the_group_its_class_or_one_member_keeps_a_gang_from_preempting() {
    let in_group = |world: &mut World| world.edit_group("g", |group| group.never_preempts = true);
    let in_member = |world: &mut World| world.edit_pod("g-1", |pod| pod.never_preempts = true);
    let in_class = |world: &mut World| {
        world.apply(Object::PriorityClass {
            name: "c".into(),
            value: HIGH,
            default: false,
            never_preempts: true,
        });
        world.edit_group("g", |group| group.priority_class = Some("c".into()));
    };
    for forbid in [in_group, in_member, in_class] {
        let mut world = World::with_full_nodes(2);
        world.add_gang_at("g", 2, HIGH);
        forbid(&mut world);
        world.wait(A_WHILE);
        assert_eq!(
            (world.victims().len(), world.phase("g")),
            (0, Phase::Unschedulable)
        );
    }
}

#[test]
fn a_gang_preempts_with_its_lowest_members_priority_and_only_for_its_minimum() {
    let mut world = World::with_full_nodes(3);
    world.add_gang_at("g", 3, HIGH);
    world.edit_pod("g-2", |pod| pod.priority = 0);
    assert_eq!(world.victims().len(), 0);
    world.edit_group("g", |group| group.min_count = 2);
    world.edit_pod("g-2", |pod| pod.priority = HIGH);
    world.wait(A_WHILE);
    assert_eq!((world.victims().len(), world.bound("g")), (2, 2));
}

#[test]
fn a_basic_groups_members_preempt_together_as_far_as_they_can() {
    let mut world = World::with_full_nodes(3);
    world.exits_are_slow = true;
    world.add_gang_at("g", 4, HIGH);
    world.edit_group("g", |group| (group.basic, group.min_count) = (true, 1));
    assert_eq!(world.victims().len(), 2);
    world.exits_are_slow = false;
    world.wait(A_WHILE);
    assert_eq!((world.victims().len(), world.bound("g")), (3, 3));
}

#[test]
fn a_preemptor_that_goes_frees_its_room_and_one_that_shrinks_loses_its_nominations() {
    let mut world = preempting();
    world.delete_pod("low0");
    world.add_pod("other");
    assert_eq!(world.bound("other"), 0);
    world.delete_pod("g-0");
    assert_eq!(
        (
            world.bound("other"),
            world.pods["g-1"].pod.nominated.clone()
        ),
        (1, None)
    );
}

#[test]
fn room_that_another_scheduler_takes_is_made_again() {
    let mut world = preempting();
    world.delete_pod("low0");
    world.add_running("intruder", "n0", 1, 0);
    world.exits_are_slow = false;
    assert_eq!((world.bound("g"), world.victims().len()), (2, 3));
}

#[test]
fn a_victim_that_never_exits_is_given_up_on_in_the_end() {
    let mut world = World::with_full_nodes(2);
    world.exits_are_slow = true;
    world.add_pod_at("p", HIGH);
    world.wait(5 * A_WHILE);
    assert_eq!(world.victims(), ["low1"]);
    world.wait(A_WHILE);
    assert_eq!(world.victims(), ["low0", "low1"]);
}

#[test]
fn a_refused_eviction_is_shown_and_another_victim_is_tried_later() {
    let mut world = World::with_full_nodes(2);
    world.refused.insert("low1".into());
    world.add_pod_at("p", HIGH);
    assert!(
        world
            .condition("p")
            .starts_with("SchedulerError: the API server refused to evict")
    );
    world.wait(A_WHILE);
    assert_eq!(
        (world.victims(), world.bound("p")),
        (vec!["low0".into()], 1)
    );
}

#[test]
fn a_pod_whose_bindings_are_refused_does_not_go_on_evicting() {
    let mut world = World::with_full_nodes(1);
    world.refused.insert("p".into());
    world.add_pod_at("p", HIGH);
    for round in 0..9 {
        world.wait(A_WHILE);
        if world.pods.len() == 1 {
            world.add_running(&format!("again{round}"), "n0", 8, 0);
        }
    }
    assert_eq!(world.victims(), ["low0"]);
}

#[test]
fn a_gang_evicts_or_buys_but_never_both() {
    for buys_first in [false, true] {
        let mut world = World::with_full_nodes(1);
        (
            world.exits_are_slow,
            world.market.config.capacity.buy_before_preempting,
        ) = (true, buys_first);
        world.add_node_group("a", 9);
        world.restart();
        world.add_gang_at("g", 1, HIGH);
        for _ in 0..4 {
            world.wait(20 * SECOND);
            world.restart();
        }
        assert_eq!(
            (world.victims().len(), world.cloud("a").bought),
            if buys_first { (0, 1) } else { (1, 0) }
        );
    }
}

#[test]
fn a_gang_that_cannot_buy_preempts_and_withdraws_its_request() {
    let mut world = World::with_full_nodes(2);
    (
        world.exits_are_slow,
        world.market.config.capacity.buy_before_preempting,
    ) = (true, true);
    world.add_node_group("a", 1);
    world.restart();
    world.add_gang_at("g", 2, HIGH);
    world.wait(SECOND);
    assert_eq!((world.victims().len(), world.market.requests.len()), (2, 0));
    world.edit_node_group("a", |group| group.max_size = 9);
    world.wait(A_WHILE);
    assert_eq!(world.cloud("a").bought, 0);
}

#[test]
fn a_booking_beside_a_victim_is_neither_lost_nor_blocked() {
    let mut world = World::with_nodes(1);
    world.exits_are_slow = true;
    world.add_node_group("a", 0);
    world.add_running("low", "n0", 6, 0);
    world.add_request_with("r", &[(shape(&[(GPU, 2)]), 1)], |_| {});
    assert_eq!(world.progress("r"), "CapacityIsFound");
    world.add_pod_with("p", shape(&[(GPU, 6)]), |pod| pod.priority = HIGH);
    assert_eq!((world.victims().len(), world.ending("r")), (1, None));
    world.add_pod_with("consumer", shape(&[(GPU, 2)]), |pod| {
        pod.request = Some("r".into())
    });
    assert_eq!((world.bound("consumer"), world.bound("p")), (1, 0));
}

#[test]
fn another_schedulers_nominee_keeps_its_room_from_all_but_higher_priority() {
    let mut world = World::with_nodes(1);
    world.add_pod_with("nominee", shape(&[(GPU, 8)]), |pod| {
        (pod.scheduler, pod.nominated, pod.priority) =
            ("default-scheduler".into(), Some("n0".into()), 5);
    });
    world.add_pod_at("equal", 5);
    assert_eq!(world.bound("equal"), 0);
    world.add_pod_at("higher", 6);
    assert_eq!(world.bound("higher"), 1);
    world.end("higher", PodPhase::Succeeded);
    assert_eq!(world.bound("equal"), 0);
    world.pods.remove("nominee");
    world.relist();
    assert_eq!(world.bound("equal"), 1);
}

#[test]
fn a_victims_devices_are_waited_for_until_kubernetes_has_freed_them() {
    let mut world = World::with_nodes(3);
    world.publish("n0", [device("d")]);
    world.publish("n1", [device("d")]);
    ["a", "b"]
        .into_iter()
        .for_each(|name| world.add_pod_with_claim(name));
    world.add_running("bystander", "n2", 8, -5);
    world.run();
    world.add_pod_with_claim("p");
    world.edit_pod("p", |pod| pod.priority = HIGH);
    world.wait(10 * SECOND);
    assert_eq!((world.victims(), world.bound("p")), (vec!["b".into()], 0));
    world.delete_claim("b");
    assert_eq!((world.bound("p"), world.victims().len()), (1, 1));
}

#[test]
fn roles_share_one_pre_bind() {
    let mut world = World::with_nodes(2);
    world.publish("n0", [slow("d")]);
    world.add_gang("lead", 1);
    world.add_group("work", 1);
    world.add_pod_with_claim("work-0");
    world.join(&["lead", "work"], 2);
    assert_eq!(
        (world.bound(""), world.phase("lead")),
        (0, Phase::AttachingDevices)
    );
    assert_eq!(world.engine.idle_gpus().start, 8 + 1);
    world.attach("work-0");
    assert_eq!(world.bound(""), 2);
}

#[test]
fn a_pod_too_large_for_any_node_causes_no_look_at_running_pods() {
    let mut world = World::with_full_nodes(2);
    world.put_node(node("cpu", &[(CPU, 1000)]));
    world.add_pod_with("huge", shape(&[(GPU, 9)]), |pod| pod.priority = HIGH);
    assert_eq!(world.engine.attempt_next().unwrap().victims, None);
    world.add_pod_at("fitting", HIGH);
    assert_eq!(world.engine.attempt_next().unwrap().victims, Some(1));
}

#[test]
fn evictions_that_a_crash_cut_short_are_finished() {
    let mut world = World::with_nodes(2);
    world.add_gang("low", 2);
    world.run();
    world.edit_pod("low-0", |pod| (pod.preempted, pod.deleting) = (true, true));
    world.edit_pod("low-1", |pod| pod.preempted = true);
    world.restart();
    assert_eq!(world.victims(), ["low-1"]);
}
