//! Where Muster stands in for Volcano, it admits groups as their namespace's quota allows.

use super::jobs::gpus;
use super::world::{World, key};
use crate::engine::Object;
use crate::model::{Operator, PodPhase, Quota};
use crate::planner::tests::builders::GPU;

fn quota(hard: i128, used: i128) -> Quota {
    Quota {
        key: key("gpus"),
        hard: vec![(GPU.into(), hard)],
        used: [(GPU, used)].into_iter().collect(),
        ..Quota::default()
    }
}

/// With the groups `a` and `b`, of two pods and 16 GPUs each, which have no pods yet.
fn standing_in(quota: Quota) -> (World, [String; 2]) {
    let mut world = World::with_nodes(9);
    world.market.other_name = Some("volcano".into());
    world.restart();
    world.put_other(Object::Quota(Box::new(quota)));
    let groups = ["a", "b"].map(|name| {
        let group = world.add_volcano_group(name, 2, 16);
        world.edit_group(&group, |it| it.awaits_admission = true);
        group
    });
    (world, groups)
}

fn admitted(world: &mut World) -> Vec<bool> {
    world.run();
    Vec::from_iter(world.groups.values().map(|it| !it.awaits_admission))
}

#[test]
fn a_group_is_admitted_beside_those_before_it_whichever_watch_is_ahead() {
    let (mut world, [a, b]) = standing_in(quota(24, 0));
    assert_eq!(admitted(&mut world), [true, false]);
    assert!(
        world.reports[&b]
            .waiting
            .as_ref()
            .unwrap()
            .message
            .contains("ResourceQuota gpus has too little")
    );
    world.restart();
    assert_eq!(admitted(&mut world), [true, false]);
    world.add_members(&a, "w", 2, &gpus(8));
    assert_eq!(
        admitted(&mut world),
        [true, false],
        "the quota does not show the pods yet"
    );
    world.put_other(Object::Quota(Box::new(quota(24, 16))));
    assert_eq!(admitted(&mut world), [true, false]);
    world.put_other(Object::Quota(Box::new(quota(32, 16))));
    assert_eq!(
        admitted(&mut world),
        [true, true],
        "the pods of the first count once"
    );
}

#[test]
fn the_next_is_admitted_when_the_first_has_gone_and_nothing_of_it_is_bound_before() {
    let (mut world, [a, b]) = standing_in(quota(24, 0));
    world.run();
    world.edit_group(&b, |it| it.min_count = 1);
    world.add_members(&b, "head", 1, &gpus(1));
    assert!(world.condition("b-head0").starts_with("WaitingForQuota"));
    world.delete_group(&a);
    assert_eq!(world.bound("b-"), 1);
}

#[test]
fn a_quota_for_another_priority_class_keeps_nobody_out() {
    let priority_classes = vec![Operator::In(vec!["high".into()])];
    let (mut world, _) = standing_in(Quota {
        is_scoped: true,
        priority_classes,
        ..quota(0, 0)
    });
    assert_eq!(admitted(&mut world), [true, true]);
}

#[test]
fn a_job_whose_pods_have_all_failed_takes_no_quota() {
    let (mut world, [a, _]) = standing_in(quota(24, 0));
    world.add_members(&a, "w", 2, &gpus(8));
    assert_eq!(world.bound("a-"), 2);
    world.end("a-w0", PodPhase::Failed);
    assert_eq!(admitted(&mut world), [true, false]);
    world.end("a-w1", PodPhase::Failed);
    assert_eq!(admitted(&mut world), [true, true]);
}
