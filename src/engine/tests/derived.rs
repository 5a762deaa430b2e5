//! Gangs derived from owners, and other projects' groups.

use std::time::Duration;

use super::world::{World, key};
use crate::engine::{Effect, Event, Kind, Object, ObjectId};
use crate::model::{
    Dialect, GangMarks, GroupSettings, Lineage, OwnedPods, Owner, OwnerKey, OwnerKind, Phase, Task,
    Uid,
};
use crate::model::{GroupWrite, NewGroup};
use crate::planner::tests::builders::{GPU, shape};

const KIND: OwnerKind = OwnerKind::StatefulSet;

fn owner_key() -> OwnerKey {
    let key = key("set");
    OwnerKey { kind: KIND, key }
}

fn put_owner(world: &mut World, uid: &str, size: u32) {
    world.apply(Object::Owner(Box::new(Owner {
        key: owner_key(),
        uid: Uid(uid.into()),
        api_version: "apps/v1".into(),
        pod_sets: vec![OwnedPods {
            minimum: Some(size),
            ..OwnedPods::default()
        }],
        marks: GangMarks::default(),
        parent: None,
        selector: Vec::new(),
    })));
}

fn add_pods(world: &mut World, owner: &str, indexes: std::ops::Range<u32>) {
    let lineage = Lineage {
        owner: owner_key(),
        owner_uid: Some(Uid(owner.into())),
        role: "".into(),
        is_first: false,
        marks: GangMarks {
            gang: Some(true),
            ..GangMarks::default()
        },
        flaw: None,
        instance: "".into(),
        size: None,
    };
    for index in indexes {
        world.add_pod_with(&format!("{owner}{index}"), shape(&[(GPU, 8)]), |pod| {
            pod.lineage = Some(Box::new(lineage.clone()));
        });
    }
}

fn writes(world: &mut World) -> Vec<GroupWrite> {
    world.engine.advance(world.now);
    world.engine.settle();
    let effects = world.engine.take_effects().into_iter();
    let writes = effects.filter_map(|effect| match effect {
        Effect::WriteGroup(write) => Some(*write),
        _ => None,
    });
    writes.collect()
}

fn asked_for(world: &mut World) -> NewGroup {
    match writes(world).as_slice() {
        [GroupWrite::Create(new)] => new.clone(),
        other => panic!("expected one creation, not {other:?}"),
    }
}

fn create_group(world: &mut World) -> String {
    let new = asked_for(world);
    world.add_group(&new.key.name, new.settings.min_count.unwrap());
    new.key.name.into()
}

#[test]
fn pods_wait_for_their_own_owner_and_then_for_each_other() {
    let mut world = World::with_nodes(3);
    put_owner(&mut world, "old", 1);
    add_pods(&mut world, "new", 0..2);
    assert!(world.condition("new0").starts_with("OwnerNotFound"));

    put_owner(&mut world, "new", 3);
    let gone = ObjectId::Owner(KIND, Uid("old".into()));
    world.engine.handle(Event::Deleted(gone));
    let group = create_group(&mut world);
    assert_eq!(
        (world.bound("new"), world.phase(&group)),
        (0, Phase::Waiting)
    );
    add_pods(&mut world, "new", 2..3);
    assert_eq!(world.bound("new"), 3);
}

#[test]
fn a_new_size_counts_before_the_stored_group_shows_it() {
    let mut world = World::with_nodes(3);
    put_owner(&mut world, "a", 2);
    add_pods(&mut world, "a", 0..1);
    let group = create_group(&mut world);

    put_owner(&mut world, "a", 4);
    add_pods(&mut world, "a", 1..4);
    let settings = GroupSettings {
        min_count: Some(4),
        ..GroupSettings::default()
    };
    let resize = GroupWrite::Update(key(&group), world.groups[&group].uid.clone(), settings);
    assert_eq!(writes(&mut world), [resize]);
    world.edit_group(&group, |stale| assert_eq!(stale.min_count, 2));
    assert_eq!(world.bound("a"), 0);
    put_owner(&mut world, "a", 3);
    assert_eq!(world.bound("a"), 3);
}

#[test]
fn bound_members_are_found_again_when_their_owner_is_listed_after_them() {
    let mut world = World::with_nodes(3);
    put_owner(&mut world, "a", 3);
    add_pods(&mut world, "a", 0..3);
    create_group(&mut world);
    assert_eq!(world.bound("a"), 3);

    world.delete_pod("a0");
    add_pods(&mut world, "a", 3..4);
    world.restart();
    put_owner(&mut world, "a", 3);
    assert_eq!(world.bound("a3"), 1);

    world.pods.clear();
    world.relist();
    assert_eq!(world.engine.derived.pods().count(), 0);
    assert_eq!(world.engine.derived.owners(KIND).count(), 0);
}

#[test]
fn a_group_that_is_refused_or_deleted_is_made_again() {
    let mut world = World::with_nodes(0);
    put_owner(&mut world, "a", 2);
    add_pods(&mut world, "a", 0..2);
    let (group, why) = (asked_for(&mut world).key, "over quota".into());
    world.engine.handle(Event::GroupRefused { group, why });
    assert!(world.condition("a0").ends_with("over quota"));
    assert_eq!(writes(&mut world), []);

    world.now = world.now + Duration::from_secs(1);
    let group = create_group(&mut world);
    world.delete_group(&group);
    assert_eq!(asked_for(&mut world).key.name, group);
}

fn add_member(world: &mut World, name: &str, group: &str, task: &str) {
    world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
        (pod.group, pod.task) = (Some(group.into()), Some(task.into()));
    });
}

#[test]
fn a_dialects_group_is_apart_from_its_namesakes_and_silent_until_muster_has_a_member() {
    let mut world = World::with_nodes(2);
    let theirs = Dialect::Coscheduling.qualify("g");
    world.add_group("g", 1);
    world.add_group(&theirs, 2);
    world.run();
    assert_eq!(Vec::from_iter(world.reports.keys()), ["g"]);

    add_member(&mut world, "p0", &theirs, "");
    assert_eq!(
        (world.bound("p"), world.phase(&theirs)),
        (0, Phase::Waiting)
    );
    world.engine.handle(Event::Absent(Kind::Group));
    add_member(&mut world, "p1", &theirs, "");
    assert_eq!(world.bound("p"), 2);
}

#[test]
fn a_gang_does_not_start_without_each_tasks_minimum() {
    let mut world = World::with_nodes(2);
    let group = Dialect::Volcano.qualify("g");
    world.add_group(&group, 2);
    world.edit_group(&group, |group| {
        group.tasks = ["ps", "worker"]
            .map(|name| Task {
                name: name.into(),
                minimum: 1,
                unit: 1,
            })
            .into();
    });
    add_member(&mut world, "w0", &group, "worker");
    add_member(&mut world, "w1", &group, "worker");
    assert!(world.condition("w0").ends_with("1 members of the task ps"));

    add_member(&mut world, "ps", &group, "ps");
    assert_eq!(
        (world.bound("w"), world.bound("ps")),
        (1, 1),
        "the two oldest are both workers"
    );
    world.add_node("more");
    assert_eq!(world.bound(""), 3);
}

#[test]
fn a_group_with_a_constraint_that_cannot_be_evaluated_waits_and_says_which() {
    let mut world = World::with_nodes(1);
    world.add_gang("g", 1);
    world.edit_group("g", |group| group.unsupported = vec!["spec.subGroupPolicy"]);
    let condition = world.condition("g-0");
    assert!(
        condition.starts_with("UnsupportedConstraint: Muster cannot evaluate spec.subGroupPolicy")
    );
    world.edit_group("g", |group| group.unsupported.clear());
    assert_eq!(world.bound("g"), 1);
}
