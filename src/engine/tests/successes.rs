//! Only finished work is a success, and a success outlives a restart.

use super::jobs::{gpus, task};
use super::world::World;
use crate::model::{Dialect, Phase, PodPhase, Uid};

#[test]
fn members_that_were_stopped_are_replaced_together() {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 3);
    world.run();
    for name in ["g-0", "g-1"] {
        world.end(name, PodPhase::Stopped);
        let node = world.pods[name].pod.node.clone().unwrap();
        world.delete_node(&node);
        world.add_pod(&format!("g-new{name}"));
    }
    world.add_node("spare");
    assert_eq!(
        (world.bound("g-new"), world.reports["g"].counts.succeeded),
        (0, 0)
    );
    world.add_node("another");
    assert_eq!(world.bound("g-new"), 2);
}

#[test]
fn nobody_waits_for_a_stopped_member_that_its_job_takes_to_be_complete() {
    let mut world = World::with_nodes(3);
    world.add_gang("g", 3);
    world.run();
    world.edit_pod("g-0", |pod| {
        (pod.job, pod.phase) = (Some(Uid("job".into())), PodPhase::Stopped)
    });
    world.run();
    world.delete_pod("g-0");
    world.restart();
    world.end("g-1", PodPhase::Failed);
    world.add_pod("g-new");
    assert_eq!(
        (world.bound("g-new"), world.reports["g"].counts.succeeded),
        (1, 0)
    );
}

#[test]
fn a_success_stays_one_when_its_pod_is_evicted() {
    let mut world = World::with_nodes(1);
    world.add_gang("g", 1);
    world.run();
    world.end("g-0", PodPhase::Succeeded);
    world.edit_pod("g-0", |pod| {
        (pod.phase, pod.deleting) = (PodPhase::Stopped, true)
    });
    assert_eq!(
        (world.phase("g"), world.reports["g"].counts.terminating),
        (Phase::Finished, 0)
    );
}

#[test]
fn the_successes_of_a_later_run_survive_a_restart_in_every_dialect() {
    for dialect in Dialect::ALL {
        let (mut world, group) = (World::with_nodes(2), dialect.qualify("g"));
        world.add_group(&group, 2);
        world.edit_group(&group, |it| it.foreign_version = Some("v".into()));
        for (run, successes) in [("first", 2), ("second", 1)] {
            world.add_members(&group, run, 2, &gpus(8));
            world.run();
            for name in (0..successes).map(|index| format!("g-{run}{index}")) {
                world.end(&name, PodPhase::Succeeded);
                world.run();
                world.delete_pod(&name);
            }
        }
        world.restart();
        world.end("g-second1", PodPhase::Failed);
        world.add_members(&group, "new", 1, &gpus(8));
        assert_eq!(world.bound("g-new"), 1, "{dialect:?}");
    }
}

fn stop_for_good(world: &mut World, name: &str) {
    world.edit_pod(name, |pod| {
        (pod.job, pod.phase) = (Some(Uid("job".into())), PodPhase::Stopped)
    });
    world.run();
}

#[test]
fn the_wave_after_one_that_was_stopped_starts_whole() {
    for restarts in [false, true] {
        let mut world = World::with_nodes(3);
        world.add_gang("g", 3);
        world.run();
        for name in ["g-0", "g-1", "g-2"] {
            stop_for_good(&mut world, name);
            world.delete_pod(name);
        }
        world.run();
        if restarts {
            world.restart();
        }
        world.add_members("g", "new", 2, &gpus(8));
        assert_eq!(world.bound("g-new"), 0);
        world.add_members("g", "new", 1, &gpus(8));
        assert_eq!(world.bound("g-new"), 3);
    }
}

#[test]
fn a_stopped_member_excuses_no_other_task_from_its_minimum() {
    let mut world = World::with_nodes(4);
    world.add_group_of("g", &[task("big", 1), task("small", 2)]);
    world.add_members("g", "big", 1, &gpus(8));
    world.add_members("g", "small", 4, &gpus(1));
    world.run();
    stop_for_good(&mut world, "g-small0");
    world.end("g-big0", PodPhase::Failed);
    world.add_members("g", "big", 1, &gpus(9));
    world.add_members("g", "small", 1, &gpus(1));
    assert_eq!(world.bound("g-small4"), 0);
}
