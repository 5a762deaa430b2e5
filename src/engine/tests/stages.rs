//! A job's first stage starts only with room for all, and that room is held.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::jobs::{gpus, stage};
use super::world::{STAGE_TIMEOUT, World};
use crate::model::{Level, PodPhase, Sequence, StagePods, Topology};
use crate::planner::HeldLimits;
use crate::planner::tests::builders::{GPU, node};

const MINUTES: Duration = Duration::from_secs(240);

/// A leader of 2 GPUs in the group `NAMEl`, and then so many workers of 8 in `NAMEw`.
fn leader_first(name: &str, workers: u32) -> [StagePods; 2] {
    [
        stage(&format!("{name}l"), 0, 1, gpus(2)),
        stage(&format!("{name}w"), 1, workers, gpus(8)),
    ]
}

/// The second stage comes when the first has ended.
fn in_turn(first: (u32, i128), second: (u32, i128)) -> [StagePods; 2] {
    let mut job = [
        stage("a", 0, first.0, gpus(first.1)),
        stage("b", 1, second.0, gpus(second.1)),
    ];
    job[0].sequence.ends_before = Some(1);
    job[1].sequence = Sequence {
        stage: 1,
        round: 1,
        ends_before: None,
    };
    job
}

#[test]
fn the_first_stage_waits_for_room_for_all_and_strangers_keep_off_it_across_a_restart() {
    let (mut world, job) = (World::with_nodes(2), leader_first("j", 2));
    world.add_stage(&job, 0);
    assert!(
        world
            .condition("jl-jl0")
            .contains("3 members (2 of them for pods that its job makes later)")
    );
    world.add_node("n2");
    assert_eq!(world.bound("jl"), 1);
    assert!(world.reports["jl"].held_until.is_some());

    world.add_pod("stranger");
    assert_eq!(world.bound("stranger"), 0);
    world.restart();
    assert_eq!(world.bound("stranger"), 0);
    world.add_stage(&job, 1);
    assert_eq!(
        (world.bound("jw"), world.engine.cluster.hold_count()),
        (2, 0)
    );
    assert_eq!(world.reports["jl"].held_until, None);
}

#[test]
fn the_room_is_released_at_a_deadline_that_a_restart_does_not_move() {
    let mut world = World::with_nodes(2);
    world.add_stage(&leader_first("j", 1), 0);
    world.add_pod("stranger");
    world.wait(STAGE_TIMEOUT - MINUTES);
    world.restart();
    assert_eq!(world.bound("stranger"), 0);
    world.wait(MINUTES + Duration::from_secs(1));
    assert_eq!(world.bound("stranger"), 1);
    assert_eq!(world.warnings, ["StageRoomReleased"]);
}

#[test]
fn the_room_goes_with_the_first_stage() {
    let mut world = World::with_nodes(2);
    world.add_stage(&leader_first("j", 1), 0);
    world.run();
    world.end("jl-jl0", PodPhase::Failed);
    world.run();
    assert_eq!(world.engine.cluster.hold_count(), 0);
}

#[test]
fn the_room_gives_way_to_higher_priority_and_is_found_again_before_other_work() {
    let mut world = World::with_nodes(2);
    world.add_stage(&leader_first("j", 1), 0);
    world.run();
    world.add_pod("stranger");
    world.add_pod_with("urgent", gpus(8), |pod| pod.priority = 10);
    assert_eq!((world.bound("urgent"), world.evicted.len()), (1, 0));
    world.add_node("n2");
    assert_eq!(
        (world.bound("stranger"), world.engine.cluster.hold_count()),
        (0, 1)
    );
}

#[test]
fn one_purchase_or_one_preemption_makes_room_for_all_stages() {
    let (mut world, job) = (World::with_nodes(0), leader_first("j", 2));
    world.add_node_group("a", 9);
    world.add_stage(&job, 0);
    world.wait(STAGE_TIMEOUT - MINUTES);
    assert_eq!((world.bound("jl"), world.cloud("a").size), (1, 3));
    world.add_stage(&job, 1);
    assert_eq!(
        (
            world.bound("jw"),
            world.cloud("a").bought,
            world.market.requests_made
        ),
        (2, 3, 1)
    );

    let mut world = World::with_nodes(4);
    (0..4).for_each(|index| {
        world.add_pod_with(&format!("low{index}"), gpus(8), |pod| pod.priority = -1)
    });
    world.run();
    world.add_stage(&job, 0);
    assert_eq!(
        (
            world.bound("jl"),
            world.evicted.len(),
            world.engine.cluster.hold_count()
        ),
        (1, 3, 2)
    );
}

#[test]
fn a_later_stage_that_has_lost_room_buys_only_that() {
    let (mut world, job) = (World::with_nodes(3), leader_first("j", 2));
    world.add_node_group("a", 9);
    world.add_stage(&job, 0);
    world.run();
    let leaders = world.pods["jl-jl0"].pod.node.clone().unwrap();
    world.delete_node(if leaders == "n0" { "n1" } else { "n0" });
    world.add_stage(&job, 1);
    world.wait(MINUTES);
    assert_eq!((world.bound("jw"), world.cloud("a").bought), (2, 1));
}

#[test]
fn a_later_stage_that_lacks_room_keeps_the_rest_from_all_but_higher_priority() {
    let (mut world, job) = (World::with_nodes(4), leader_first("j", 3));
    let add_urgent =
        |world: &mut World, name| world.add_pod_with(name, gpus(8), |pod| pod.priority = 10);
    world.add_stage(&job, 0);
    world.run();
    add_urgent(&mut world, "urgent0");
    world.run();
    world.add_stage(&job, 1);
    world.add_pod("stranger");
    assert_eq!((world.bound("jw"), world.bound("stranger")), (0, 0));
    add_urgent(&mut world, "urgent1");
    assert_eq!((world.bound("urgent"), world.evicted.len()), (2, 0));
    for name in ["urgent0", "urgent1"] {
        world.delete_pod(name);
        assert_eq!(world.bound("stranger"), 0);
    }
    assert_eq!(world.bound("jw"), 3);
}

#[test]
fn stages_that_run_in_turn_share_their_room() {
    for (first, second) in [((2, 8), (2, 8)), ((1, 4), (2, 8)), ((2, 8), (1, 4))] {
        for nodes in [2, 0] {
            let (mut world, job) = (World::with_nodes(nodes), in_turn(first, second));
            world.add_node_group("a", 9);
            world.add_stage(&job, 0);
            world.wait(MINUTES);
            assert_eq!(
                (world.bound("a-"), world.cloud("a").bought as usize),
                (first.0 as usize, 2 - nodes)
            );
            world.restart();
            world.run();
            (0..first.0).for_each(|index| world.end(&format!("a-a{index}"), PodPhase::Succeeded));
            world.run();
            assert_eq!(world.engine.cluster.hold_count(), second.0 as usize);
            world.add_stage(&job, 1);
            assert_eq!(world.bound("b-"), second.0 as usize);
        }
    }
    let mut world = World::with_nodes(1);
    world.add_stage(&in_turn((1, 1), (2, 8)), 0);
    assert!(
        world
            .condition("a-a0")
            .contains("all of which come in a later stage")
    );
}

#[test]
fn a_failed_member_is_replaced_under_the_stage_that_follows_it() {
    let mut world = World::with_nodes(2);
    world.add_stage(&in_turn((2, 8), (2, 8)), 0);
    world.run();
    world.end("a-a0", PodPhase::Failed);
    world.add_members("a", "a", 1, &gpus(8));
    assert_eq!(
        (world.bound("a-a2"), world.engine.cluster.hold_count()),
        (1, 2)
    );
}

#[test]
fn all_stages_are_in_one_required_domain() {
    for job in [leader_first("j", 1), in_turn((1, 2), (2, 8))] {
        let mut world = World::with_nodes(0);
        for (name, rack) in [
            ("n0", "small"),
            ("n1", "large"),
            ("n2", "large"),
            ("n3", "other"),
        ] {
            let mut node = node(name, &[(GPU, 8)]);
            node.labels = node.labels.with("rack", rack.into());
            world.put_node(node);
        }
        for index in 0..2 {
            world.add_stage(&job, index);
            let level = Level {
                key: "rack".into(),
                required: true,
            };
            world.edit_group(&job[index].group, |it| it.topology = Topology(vec![level]));
            world.run();
            if world.pods.contains_key("a-a0") {
                world.end("a-a0", PodPhase::Succeeded);
            }
        }
        let nodes = Vec::from_iter(world.pods.values().map(|it| it.pod.node.as_deref()));
        assert!(
            nodes.iter().all(|it| matches!(it, Some("n1" | "n2"))),
            "{nodes:?}"
        );
    }
}

#[test]
fn a_job_that_would_hold_more_than_its_namespace_may_starts_and_holds_nothing() {
    let mut world = World::with_nodes(3);
    let limits = HeldLimits {
        pods: Some(1),
        ..HeldLimits::default()
    };
    world
        .market
        .config
        .held_per_namespace
        .insert("*".into(), limits);
    world.restart();
    world.add_stage(&leader_first("j", 2), 0);
    assert_eq!(
        (world.bound("jl"), world.engine.cluster.hold_count()),
        (1, 0)
    );
    assert_eq!(world.warnings, ["StageRoomReleased"]);
}

#[test]
fn of_two_groups_whose_min_resources_each_fill_the_node_one_runs() {
    let mut world = World::with_nodes(1);
    let groups = ["a", "b"].map(|name| world.add_volcano_group(name, 1, 8));
    groups
        .iter()
        .for_each(|it| world.add_members(it, "head", 1, &gpus(2)));
    assert_eq!((world.bound("a-"), world.bound("b-")), (1, 0));
    assert!(
        world
            .condition("b-head0")
            .contains("for the rest of its minResources")
    );

    world.add_pod_with("stranger", gpus(1), |_| {});
    for count in 2..=3 {
        world.restart();
        world.add_members(&groups[0], "executor", 1, &gpus(3));
        assert_eq!((world.bound("a-"), world.bound("stranger")), (count, 0));
    }
    assert_eq!(world.engine.cluster.hold_count(), 0);
}

#[test]
fn min_resources_may_be_held_in_scattered_room_and_bought() {
    let mut world = World::with_nodes(3);
    for index in 0..3 {
        world.add_pod_with(&format!("busy{index}"), gpus(5), |_| {});
    }
    world.run();
    let group = world.add_volcano_group("a", 1, 9);
    world.add_members(&group, "head", 1, &gpus(1));
    assert_eq!(world.bound("a-"), 1);

    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    let group = world.add_volcano_group("a", 1, 17);
    world.add_members(&group, "head", 1, &gpus(1));
    world.wait(MINUTES);
    assert_eq!((world.bound("a-"), world.cloud("a").bought), (1, 3));
}

/// A job's first pod, and how many follow it of what size. With whether only their sum is stated.
type Job = (i128, u32, i128, bool);

fn all_finish(nodes: usize, jobs: &[Job], delay: Duration) -> bool {
    let mut world = World::with_nodes(nodes);
    let mut left = Vec::new();
    for (index, &(first, count, size, is_a_sum)) in jobs.iter().enumerate() {
        let (name, later) = (format!("j{index}"), format!("j{index}w"));
        let stages = [
            stage(&name, 0, 1, gpus(first)),
            stage(&later, 1, count, gpus(size)),
        ];
        let group =
            is_a_sum.then(|| world.add_volcano_group(&name, 1, first + i128::from(count) * size));
        match &group {
            Some(group) => world.add_members(group, "head", 1, &gpus(first)),
            None => world.add_stage(&stages, 0),
        }
        left.push((name, stages, group, false));
    }
    for _ in 0..3 * jobs.len() {
        world.wait(delay);
        left.retain_mut(|(name, stages, group, has_made)| {
            let (
                bound,
                StagePods {
                    count, template, ..
                },
            ) = (world.bound(name), &stages[1]);
            if bound > 0 && !std::mem::replace(has_made, true) {
                match group {
                    Some(group) => world.add_members(
                        group,
                        "executor",
                        *count,
                        &template.as_ref().unwrap().template.shape,
                    ),
                    None => world.add_stage(stages, 1),
                }
            }
            // Executors get the work done, however few they are.
            let own = Vec::from_iter(
                world
                    .pods
                    .keys()
                    .filter(|it| bound > 1 && it.starts_with(&**name))
                    .cloned(),
            );
            own.iter().for_each(|pod| world.delete_pod(pod));
            own.is_empty()
        });
    }
    left.is_empty()
}

#[test]
fn jobs_that_state_only_a_sum_and_come_together_leave_each_other_a_whole_node() {
    let delay = Duration::from_secs(5);
    assert!(all_finish(
        2,
        &[(3, 1, 6, true), (3, 1, 6, true), (3, 1, 6, true)],
        delay
    ));
    assert!(all_finish(
        2,
        &[(5, 1, 2, false), (3, 1, 6, true), (1, 1, 1, false)],
        delay
    ));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(150) })]

    #[test]
    fn jobs_that_could_each_run_alone_all_finish(
        nodes in 2..4usize,
        jobs in proptest::collection::vec((1..=8i128, 1..3u32, 1..=8i128, any::<bool>()), 2..6),
        are_late in any::<bool>(),
    ) {
        let jobs = Vec::from_iter(jobs.into_iter().map(|it| (it.0, it.1.min(nodes as u32 - 1), it.2, it.3)));
        let delay = if are_late { STAGE_TIMEOUT + MINUTES } else { Duration::from_secs(5) };
        prop_assert!(all_finish(nodes, &jobs, delay));
    }
}
