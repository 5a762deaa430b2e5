//! Who goes first when there is room for only one.

use crate::support::*;

/// One 8-GPU node, and two priority classes. Muster starts once the rivals exist.
fn contested_node() -> Cluster {
    let cluster = Cluster::without_muster();
    cluster.create_all(gpu_nodes(1));
    cluster.create_all([priority_class("low", 10), priority_class("high", 100)]);
    cluster
}

fn create_pair(cluster: &Cluster, name: &str, group_class: &str, pod_classes: [&str; 2]) {
    cluster.create(gang(name, 2).priority_class(group_class));
    let members = members(name, 2).zip(pod_classes);
    cluster.create_all(members.map(|(pod, class)| pod.gpus(4).priority_class(class)));
}

#[test]
fn pods_go_in_order_of_priority_whatever_their_age() {
    let mut cluster = contested_node();
    cluster.create(pod("a-none").gpus(8));
    cluster.create(pod("b-low").gpus(8).priority_class("low"));
    cluster.create(pod("c-high").gpus(8).priority_class("high"));
    cluster.start_muster(&[]);
    for next in ["c-high", "b-low", "a-none"] {
        cluster.await_bound(next);
        cluster.end_pods([next], PodEnd::Succeeded);
    }
}

#[test]
fn among_equals_the_oldest_goes_first() {
    let cluster = Cluster::start();
    await_next_second(&cluster.create(pod("older").gpus(8)));
    cluster.create(pod("newer").gpus(8));
    cluster.await_reason("newer", "Unschedulable");
    cluster.create_all(gpu_nodes(1));
    cluster.await_bound("older");
}

#[test]
fn a_gang_of_higher_priority_goes_before_an_older_one() {
    let mut cluster = contested_node();
    create_pair(&cluster, "a", "low", ["high", "high"]);
    create_pair(&cluster, "b", "high", ["high", "high"]);
    cluster.start_muster(&[]);
    cluster.await_running("b", 2);
    assert_eq!(cluster.ever_bound("a"), 0);
}
