//! Groups that start together.

use std::time::Duration;

use super::world::World;
use crate::model::{Phase, PodPhase, RoleOf};
use crate::planner::tests::builders::{GPU, labels, shape};

const A_WHILE: Duration = Duration::from_secs(60);

impl World {
    pub fn join(&mut self, groups: &[&str], min_groups: u32) {
        for group in groups {
            let role = RoleOf {
                workload: "job".into(),
                min_groups,
            };
            self.edit_group(group, |group| group.role = Some(role));
        }
    }

    /// The groups `lead` of one and `work` of so many, which start together.
    pub fn add_job(&mut self, workers: u32) {
        self.add_gang("lead", 1);
        self.add_gang("work", workers);
        self.join(&["lead", "work"], 2);
    }
}

#[test]
fn no_role_starts_until_all_fit() {
    let mut world = World::with_nodes(3);
    world.add_job(3);
    assert_eq!(
        (world.bound(""), world.phase("lead")),
        (0, Phase::Unschedulable)
    );
    assert!(world.condition("lead-0").starts_with(
        "Unschedulable: its workload's groups start together, and there is no room for lead, work: \
         the gang needs room for 4 members and found it for 3."
    ));
    world.add_node("more");
    assert_eq!(
        (world.bound(""), world.phase("lead"), world.phase("work")),
        (4, Phase::Scheduled, Phase::Scheduled)
    );
}

#[test]
fn a_role_waits_for_the_others_groups_and_members() {
    let mut world = World::with_nodes(4);
    world.add_gang("lead", 1);
    world.join(&["lead"], 2);
    assert!(world.condition("lead-0").ends_with("too few of them exist"));
    world.add_group("work", 2);
    world.join(&["work"], 2);
    world.add_pod("work-0");
    assert!(world.condition("lead-0").starts_with(
        "WaitingForGroups: 2 groups of its workload must start together, and PodGroup work is not"
    ));
    assert_eq!(world.bound(""), 0);
    world.add_pod("work-1");
    assert_eq!(world.bound(""), 3);
}

#[test]
fn any_roles_that_make_the_minimum_start_and_the_rest_follow_whole() {
    let mut world = World::with_nodes(3);
    [("a", 4), ("b", 2), ("c", 1)]
        .into_iter()
        .for_each(|(name, size)| world.add_gang(name, size));
    world.join(&["a", "b", "c"], 2);
    assert_eq!(
        (world.bound("a"), world.bound("b"), world.bound("c")),
        (0, 2, 1)
    );
    (0..4).for_each(|index| world.add_node(&format!("more{index}")));
    assert_eq!(world.bound("a"), 4);
}

#[test]
fn one_roles_extra_members_do_not_take_anothers_room() {
    let mut world = World::with_nodes(3);
    world.add_job(4);
    world.edit_group("work", |group| group.min_count = 1);
    assert_eq!((world.bound("lead"), world.bound("work")), (1, 2));
}

#[test]
fn each_role_has_its_own_topology_and_gives_way_to_a_choosier_one() {
    let mut world = World::with_racks(&[2, 3]);
    world.add_gang("work", 2);
    world.confine("work", &["rack"]);
    world.add_group("lead", 1);
    let mut in_r0 = shape(&[(GPU, 8)]);
    in_r0.node_selector = labels(&[("rack", "r0")]);
    world.add_pod_with("lead-0", in_r0, |_| {});
    world.join(&["lead", "work"], 2);
    assert_eq!(
        (world.bound(""), world.domains("work", "rack")),
        (3, vec!["r1".into()])
    );
}

#[test]
fn roles_are_bought_for_with_one_request_or_not_at_all() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 3);
    world.add_job(3);
    world.wait(A_WHILE);
    assert_eq!(world.cloud("a").bought, 0);
    world.edit_node_group("a", |group| group.max_size = 9);
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.bound(""),
            world.cloud("a").bought,
            world.market.requests_made
        ),
        (4, 4, 1)
    );
}

#[test]
fn a_start_that_stopped_between_two_roles_is_completed_before_a_rival() {
    let mut world = World::with_nodes(3);
    world.add_job(2);
    world.decide();
    world.answer_binding();
    world.add_gang("rival", 2);
    (0..2).for_each(|index| world.edit_pod(&format!("rival-{index}"), |pod| pod.priority = 9));
    world.edit_group("rival", |group| group.never_preempts = true);
    world.restart();
    assert_eq!(
        (
            world.bound("lead"),
            world.bound("work"),
            world.bound("rival")
        ),
        (1, 2, 0)
    );
}

#[test]
fn a_replacement_needs_no_other_role_and_a_second_run_needs_all_again() {
    let mut world = World::with_nodes(3);
    world.add_job(2);
    world.run();
    world.end("lead-0", PodPhase::Succeeded);
    world.end("work-0", PodPhase::Failed);
    world.add_pod("work-new");
    assert_eq!(world.bound("work-new"), 1);

    ["work-1", "work-new"]
        .into_iter()
        .for_each(|pod| world.end(pod, PodPhase::Succeeded));
    world.run();
    world.add_pod("lead-again");
    assert_eq!(world.bound("lead-again"), 0);
    ["work-again0", "work-again1"]
        .into_iter()
        .for_each(|pod| world.add_pod(pod));
    assert_eq!(world.bound("lead-again") + world.bound("work-again"), 3);
}

#[test]
fn a_role_with_members_to_spare_leaves_the_room_that_another_needs() {
    // On its own each role begins with its larger member, which leaves the other no room.
    let mut world = World::with_nodes(1);
    for group in ["lead", "work"] {
        world.add_group(group, 1);
        for (index, gpus) in [7, 4].into_iter().enumerate() {
            world.add_pod_with(&format!("{group}-{index}"), shape(&[(GPU, gpus)]), |_| {});
        }
    }
    world.join(&["lead", "work"], 2);
    assert_eq!(
        (
            world.bound(""),
            world.bound("lead-1"),
            world.bound("work-1")
        ),
        (2, 1, 1)
    );
}

#[test]
fn no_domain_is_asked_for_while_a_role_without_a_topology_cannot_be_bought_for() {
    let mut world = World::with_nodes(0);
    world.add_node_group("cloud", 2);
    world.add_job(2);
    world.confine("lead", &["kind"]);
    world.wait(10 * A_WHILE);
    assert_eq!(
        (world.phase("lead"), world.market.requests_made),
        (Phase::Unschedulable, 0)
    );
    world.edit_node_group("cloud", |group| group.max_size = 3);
    world.wait(10 * A_WHILE);
    assert_eq!(world.bound(""), 3);
}
