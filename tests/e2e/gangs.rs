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
fn two_gangs_whose_pods_arrive_alternately_never_split_the_nodes() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(4));
    cluster.create_all([gang("a", 4), gang("b", 4)]);
    cluster.create_all((0..4).flat_map(|i| [member("a", i), member("b", i)]));
    let (winner, loser) = eventually("one gang to start", || {
        let mut outcomes = [("a", "b"), ("b", "a")].into_iter();
        outcomes.find(|(winner, _)| cluster.running(winner).len() == 4)
    });
    let mut running = cluster.running(winner);
    let last = running.pop();
    cluster.end_pods(running, PodEnd::Succeeded);
    assert_eq!(cluster.ever_bound(loser), 0);

    cluster.end_pods(last, PodEnd::Succeeded);
    cluster.await_running(loser, 4);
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
fn a_gang_of_mixed_sizes_is_placed_in_either_order() {
    let cluster = Cluster::start();
    cluster.create_all([node("large").cpu(53), node("small").cpu(31)]);
    for (group, sizes) in [("up", [30, 50]), ("down", [50, 30])] {
        let name = |cpus| format!("{group}-{cpus}");
        cluster.create(gang(group, 2));
        cluster.create_all(sizes.map(|cpus| pod(&name(cpus)).group(group).cpu(cpus)));
        assert_eq!(cluster.await_bound(&name(50)), "large");
        assert_eq!(cluster.await_bound(&name(30)), "small");
        cluster.end_pods(sizes.map(name), PodEnd::Succeeded);
    }
}

#[test]
fn a_gang_that_no_greedy_order_packs_is_still_placed() {
    let cluster = Cluster::start();
    cluster.create_all([node("a").cpu(12), node("b").cpu(12)]);
    cluster.create(gang("g", 6));
    // Only 6 + 3 + 3 and 5 + 5 + 2 fit.
    for (index, cpus) in [6, 5, 5, 3, 3, 2].into_iter().enumerate() {
        cluster.create(pod(&format!("g-{index}")).group("g").cpu(cpus));
    }
    let nodes = [0, 1, 2, 3, 4, 5].map(|index| cluster.await_bound(&format!("g-{index}")));
    let with_the_largest = nodes.each_ref().map(|node| *node == nodes[0]);
    assert_eq!(with_the_largest, [true, false, false, true, true, false]);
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
fn members_beyond_the_minimum_bind_as_room_allows() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create_all(members("g", 5));
    cluster.create(gang("g", 2));
    cluster.await_running("g", 3);
    assert_eq!(cluster.ever_bound("g"), 3);
    cluster.await_phase("g", Phase::Scheduled);
    eventually_eq(|| cluster.group_status("g").pods.pending, 2);

    cluster.create_all(gpu_nodes(4).skip(3));
    cluster.await_running("g", 4);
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

#[test]
fn a_gated_member_holds_its_gang_back() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    cluster.create(gang("g", 2));
    cluster.create_all([member("g", 0), member("g", 1).gated()]);
    cluster.await_reason("g-0", "WaitingForMembers");
    assert_eq!(cluster.ever_bound("g"), 0);
    cluster.await_reason("g-1", "SchedulingGated");

    cluster.patch::<Pod>("g-1", json!({"spec": {"schedulingGates": []}}));
    cluster.await_running("g", 2);
}

#[test]
fn a_deleted_member_no_longer_counts() {
    let cluster = Cluster::start();
    cluster.create(gang("g", 2));
    cluster.create_all(members("g", 2));
    cluster.await_phase("g", Phase::Unschedulable);
    cluster.delete::<Pod>("g-1");
    cluster.await_reason("g-0", "WaitingForMembers");
    cluster.create_all(gpu_nodes(2));
    assert_eq!(cluster.ever_bound("g"), 0);
}

#[test]
fn a_gang_that_cannot_fit_blocks_nobody() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create(priority_class("high", 100));
    cluster.create(gang("huge", 4).priority_class("high"));
    cluster.create_all(members("huge", 4).map(|pod| pod.priority_class("high")));
    cluster.await_phase("huge", Phase::Unschedulable);

    cluster.create(gang("small", 2));
    cluster.create_all(members("small", 2));
    cluster.create(pod("lone").gpus(8));
    cluster.await_running("small", 2);
    cluster.await_bound("lone");
    assert_eq!(cluster.ever_bound("huge"), 0);
}
