//! Whole or nothing.

use crate::support::*;

#[test]
fn a_gang_binds_none_until_there_is_room_for_all() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    cluster.create(pod("filler").gpus(8).on_node("gpu-1"));
    cluster.create(gang("g", 2));
    cluster.create_all(members("g", 2));
    cluster.await_phase("g", Phase::Unschedulable);
    assert_eq!(cluster.ever_bound("g"), 0);

    cluster.delete::<Pod>("filler");
    assert_ne!(cluster.await_bound("g-0"), cluster.await_bound("g-1"));
}

#[test]
fn pods_may_come_before_their_group_and_bind_as_soon_as_the_last_arrives() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create_all(members("g", 2));
    cluster.await_reason("g-0", "PodGroupNotFound");
    cluster.create(gang("g", 3));
    cluster.await_reason("g-0", "WaitingForMembers");
    assert_eq!(cluster.ever_bound("g"), 0);

    // A retry delay would let the sentinel overtake them.
    cluster.create(member("g", 2));
    assert_eq!(cluster.ever_bound("g"), 3);
}

#[test]
fn a_group_made_again_under_its_name_inherits_nothing() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(4));
    cluster.create(gang("g", 2));
    cluster.create_all(members("g", 2));
    cluster.await_phase("g", Phase::Scheduled);
    cluster.end_pods(["g-0"], PodEnd::Succeeded);
    eventually_eq(|| cluster.group_status("g").pods.succeeded, 1);
    cluster.delete::<Pod>("g-0");
    cluster.delete::<Pod>("g-1");
    cluster.delete::<PodGroup>("g");

    // With the old minimum, or the old success, two new members would be enough.
    cluster.create(gang("g", 3));
    cluster.create_all([member("g", 2), member("g", 3)]);
    cluster.await_reason("g-3", "WaitingForMembers");
    assert_eq!(cluster.ever_bound("g"), 2);
    let status = cluster.await_phase("g", Phase::Waiting);
    assert_eq!(status.pods.succeeded, 0);
    assert!(status.conditions.iter().all(|c| c.status == "False"));

    cluster.create(member("g", 4));
    cluster.await_running("g", 3);
}

#[test]
fn members_of_a_basic_group_do_not_wait_for_each_other() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(1));
    cluster.create(basic_group("g"));
    cluster.create_all([member("g", 0).gpus(16), member("g", 1)]);
    cluster.await_bound("g-1");
    cluster.await_reason("g-0", "Unschedulable");
    cluster.kubectl(&["wait", "--for=condition=PodGroupScheduled", "podgroup/g"]);
}

#[test]
fn a_lowered_minimum_starts_a_waiting_gang() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    cluster.create(gang("g", 3));
    cluster.create_all(members("g", 3));
    cluster.await_phase("g", Phase::Unschedulable);
    cluster.patch::<PodGroup>("g", json!({"spec": gang_spec(2)}));
    cluster.await_running("g", 2);
    eventually_eq(|| cluster.group_status("g").observed_generation, Some(2));
}
