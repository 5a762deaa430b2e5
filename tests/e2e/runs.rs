//! How members that have ended count, with and without the real Job controller.

use crate::support::*;

/// A gang of three that runs on three nodes.
fn running_trio() -> Cluster {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create(gang("g", 3));
    cluster.create_all(members("g", 3));
    cluster.await_phase("g", Phase::Scheduled);
    cluster
}

#[test]
fn a_succeeded_member_still_counts_if_it_was_deleted_while_muster_was_down() {
    let mut cluster = running_trio();
    cluster.end_pods(["g-0"], PodEnd::Succeeded);
    cluster.end_pods(["g-1"], PodEnd::Failed);
    eventually_eq(|| cluster.group_status("g").pods.succeeded, 1);
    cluster.muster().kill();
    cluster.delete::<Pod>("g-0");
    cluster.start_muster(&[]);
    cluster.create(member("g", 3));
    cluster.await_bound("g-3");
    let counts = PodCounts {
        bound: 2,
        succeeded: 1,
        failed: 1,
        ..PodCounts::default()
    };
    eventually_eq(|| cluster.group_status("g").pods, counts);
    assert_eq!(cluster.running("g"), ["g-2", "g-3"]);
}

#[test]
fn a_new_run_needs_the_full_minimum_again() {
    let mut cluster = running_trio();
    cluster.end_pods(cluster.running("g"), PodEnd::Succeeded);
    cluster.await_phase("g", Phase::Finished);
    cluster.create(member("g", 3));
    cluster.await_reason("g-3", "WaitingForMembers");
    cluster.restart_muster();
    cluster.create(member("g", 4));
    assert_eq!(cluster.ever_bound("g"), 3);

    cluster.create(member("g", 5));
    cluster.await_running("g", 3);
}

#[test]
fn the_last_wave_of_a_job_may_be_smaller_and_is_still_whole() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create(gang("j", 3));
    cluster.create(job("j", 3, 5));
    let first_wave = cluster.await_running("j", 3);

    let cordon = |on: bool| {
        for name in ["gpu-0", "gpu-1", "gpu-2"] {
            cluster.patch::<Node>(name, json!({"spec": {"unschedulable": on}}));
        }
    };
    cordon(true);
    cluster.settle();
    cluster.end_pods(first_wave, PodEnd::Succeeded);
    eventually_eq(|| cluster.group_status("j").pods.pending, 2);
    cluster.settle();
    cluster.kubectl(&["uncordon", "gpu-0"]);
    assert_eq!(cluster.ever_bound("j"), 3);

    cordon(false);
    cluster.end_pods(cluster.await_running("j", 2), PodEnd::Succeeded);
    cluster.kubectl(&["wait", "--for=condition=Complete", "job/j"]);
    cluster.await_phase("j", Phase::Finished);
}

#[test]
fn a_job_of_several_waves_runs_to_completion() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create(gang("j", 3));
    cluster.create(job("j", 3, 7).spec(json!({"completionMode": "Indexed"})));
    for wave in [3, 3, 1] {
        cluster.end_pods(cluster.await_running("j", wave), PodEnd::Succeeded);
    }
    cluster.kubectl(&["wait", "--for=condition=Complete", "job/j"]);
}
