//! Successes, and the end of a run.

use super::world::World;
use crate::engine::Object;
use crate::model::{Job, Phase, PodPhase, Uid};
use crate::planner::tests::builders::{GPU, shape};

fn running(size: u32) -> World {
    let mut world = World::with_nodes(size as usize);
    world.add_gang("g", size);
    assert_eq!(world.bound("g"), size as usize);
    world
}

fn finished(size: u32) -> World {
    let mut world = running(size);
    (0..size).for_each(|index| world.end(&format!("g-{index}"), PodPhase::Succeeded));
    assert_eq!(world.phase("g"), Phase::Finished);
    world
}

#[test]
fn a_success_counts_through_deletion_and_restarts() {
    for steps in 0..8 {
        let mut world = running(3);
        world.end("g-0", PodPhase::Succeeded);
        world.end("g-1", PodPhase::Failed);
        let happens = |step: u32| steps & (1 << step) != 0;
        for step in (0..3).filter(|step| happens(*step)) {
            world.run();
            if step == 1 {
                world.delete_pod("g-0")
            } else {
                world.restart()
            }
        }
        world.add_pod("g-new");
        assert_eq!(world.bound("g-new"), 1, "steps {steps:03b}");
        assert_eq!(world.reports["g"].counts.succeeded, 1, "steps {steps:03b}");
    }
}

#[test]
fn a_success_deleted_while_muster_was_down_still_counts() {
    let mut world = running(2);
    world.end("g-0", PodPhase::Succeeded);
    world.end("g-1", PodPhase::Failed);
    world.run();
    world.pods.remove("g-0");
    world.restart();
    world.add_pod("g-new");
    assert_eq!(world.bound("g-new"), 1);
}

#[test]
fn a_clean_exit_on_eviction_is_no_success() {
    let mut world = running(3);
    for name in ["g-0", "g-1"] {
        world.edit_pod(name, |pod| pod.deleting = true);
        world.end(name, PodPhase::Succeeded);
    }
    world.add_pod("g-new1");
    assert_eq!(world.bound("g-new"), 0);
    assert_eq!(world.reports["g"].counts.terminating, 2);
    world.add_pod("g-new2");
    assert_eq!(world.bound("g-new"), 2);
}

#[test]
fn after_a_run_new_pods_need_the_full_minimum_again() {
    let mut world = finished(2);
    world.add_pod("g-new1");
    assert_eq!(
        (world.bound("g-new"), world.phase("g")),
        (0, Phase::Waiting)
    );
    world.restart();
    assert_eq!(world.bound("g-new"), 0);
    world.add_pod("g-new2");
    assert_eq!(world.bound("g-new"), 2);
    assert_eq!(
        (
            world.reports["g"].run.number,
            world.reports["g"].counts.succeeded
        ),
        (2, 0)
    );
}

#[test]
fn a_jobs_last_wave_may_be_smaller_and_ends_its_run() {
    let mut world = finished(3);
    let job = Uid("job".into());
    for name in ["g-last1", "g-last2"] {
        world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| pod.job = Some(job.clone()));
    }
    assert_eq!(world.bound("g-last"), 0);
    world.apply(Object::Job(Job {
        uid: job,
        remaining: Some(2),
        owner: None,
    }));
    assert_eq!(
        (world.bound("g-last"), world.phase("g")),
        (2, Phase::Scheduled)
    );

    world.restart();
    ["g-last1", "g-last2"]
        .into_iter()
        .for_each(|name| world.end(name, PodPhase::Succeeded));
    assert_eq!(world.phase("g"), Phase::Finished);
    world.add_pod("g-next");
    assert_eq!(world.bound("g-next"), 0);
}

#[test]
fn nothing_carries_over_to_a_namesake() {
    for restart in [false, true] {
        let mut world = finished(2);
        world.delete_group("g");
        world.add_group("g", 3);
        if restart {
            world.restart();
        }
        world.add_pod("g-new");
        assert_eq!(
            (world.bound("g-new"), world.phase("g")),
            (0, Phase::Waiting)
        );
        assert_eq!(
            (
                world.reports["g"].counts.succeeded,
                world.reports["g"].run.whole_start
            ),
            (0, None)
        );
    }
}

#[test]
fn a_replacement_goes_before_an_older_pod_of_equal_priority() {
    let mut world = running(2);
    world.add_pod("filler");
    world.run();
    world.add_pod("g-new");
    world.end("g-0", PodPhase::Failed);
    assert_eq!((world.bound("g-new"), world.bound("filler")), (1, 0));
}
