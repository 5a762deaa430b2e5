//! Nobody is bound until every volume of the gang is, and nothing is written for a gang that does not fit.

use std::sync::Arc;
use std::time::Duration;

use super::claims::slow;
use super::storage::{DRIVER, HOST, ZONE, at, mounting};
use super::world::{VOLUME_TIMEOUT, World, key};
use crate::engine::ClaimOutcome;
use crate::model::{
    AccessModes, Mounts, Phase, PodPhase, Shape, StorageCapacity, VolumeAttachment,
};
use crate::model::{StorageKind, StorageObject};
use crate::planner::tests::builders::{GPU, shape};

const SECOND: Duration = Duration::from_secs(1);
const ONE_NODE: AccessModes = AccessModes::ONE_NODE;

/// The gang `g` of two, whose volumes are being provisioned.
fn provisioning(nodes: &[&str]) -> World {
    let mut world = World::with_storage(nodes);
    world.add_gang_with_volumes("g", 2, "disk");
    assert_eq!((world.bound("g"), world.store.writes), (0, 2));
    world
}

fn node_of(world: &mut World, pod: &str) -> Option<String> {
    world.run();
    world.pods[pod].pod.node.as_deref().map(Into::into)
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

fn status(world: &mut World, group: &str) -> String {
    world.run();
    let waiting = world.reports[group].waiting.clone().unwrap();
    format!("{}: {}", waiting.reason, waiting.message)
}

#[test]
fn the_gang_waits_for_its_last_volume_and_keeps_its_room() {
    let mut world = provisioning(&["a1", "b1"]);
    world.provision("g-0");
    world.add_pod("stranger");
    assert_eq!((world.bound(""), world.phase("g")), (0, Phase::Binding));
    assert_eq!(
        status(&mut world, "g"),
        "BindingVolumes: waiting for its volumes to be bound, such as PersistentVolumeClaim g-1"
    );
    world.provision("g-1");
    for member in ["g-0", "g-1"] {
        assert_eq!(node_of(&mut world, member), world.selected(member));
    }
    assert_eq!((world.bound(""), world.store.writes), (2, 2));
}

#[test]
fn nothing_is_written_until_the_whole_gang_has_room_and_volumes() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_volume("v1", at(HOST, "a1"), |_| {});
    world.add_gang_with_volumes("g", 2, "local");
    assert_says(
        &world.condition("g-0"),
        "didn't find available persistent volumes to bind",
    );
    world.add_gang_with_volumes("big", 3, "disk");
    assert_eq!((world.bound(""), world.store.writes), (0, 0));
    world.add_volume("v2", at(HOST, "a2"), |_| {});
    assert_eq!((world.bound("g"), world.store.writes), (2, 2));
}

#[test]
fn pods_whose_own_claims_are_alike_share_a_shape_and_those_that_share_a_claim_too() {
    let mut world = World::with_storage(&[]);
    world.add_group("g", 6);
    world.add_volume_claim("data", "disk", AccessModes::MANY_READERS);
    for index in 0..6 {
        let name = format!("g-{index}");
        world.add_volume_claim(&name, "disk", AccessModes::ONE_POD);
        world.add_pod_with(&name, mounting(1, &[&name, "data"]), |_| {});
        if index >= 3 {
            world.provision_in(&name, "a");
        }
    }
    world.run();
    let gang = world.engine.gangs.find(&key("g")).unwrap();
    let alike = gang.members.ready().values().map(|members| members.len());
    assert_eq!(Vec::from_iter(alike), [3, 3]);
}

#[test]
fn each_claim_that_cannot_be_used_says_why_and_the_watch_ends_the_wait() {
    let mut world = World::with_storage(&["a1", "b1"]);
    let says = |world: &mut World, why: &str| {
        assert_says(
            &world.condition("p"),
            &format!("WaitingForVolumeClaim: PersistentVolumeClaim c {why}"),
        );
    };
    world.add_pod_with("p", mounting(1, &["c"]), |_| {});
    says(&mut world, "does not exist");
    world.add_volume_claim("c", "", ONE_NODE);
    says(&mut world, "is not bound yet, and has no StorageClass");
    world.add_volume_claim("c", "now", ONE_NODE);
    says(
        &mut world,
        "is not bound yet, and its StorageClass now does not exist",
    );
    world.add_class("now", |class| class.waits_for_pod = false);
    says(
        &mut world,
        "is not bound yet; its StorageClass now binds without",
    );
    world.edit_volume_claim("c", |claim| claim.volume = Some("v".into()));
    says(&mut world, "is not bound to PersistentVolume v yet");
    world.edit_volume_claim("c", |claim| claim.bind_completed = true);
    says(
        &mut world,
        "is bound to PersistentVolume v, which does not exist",
    );
    world.edit_volume_claim("c", |claim| claim.lost = true);
    says(&mut world, "has lost its PersistentVolume v");
    world.edit_volume_claim("c", |claim| claim.deleting = true);
    says(&mut world, "is being deleted");
    world.edit_volume_claim("c", |claim| (claim.deleting, claim.lost) = (false, false));
    world.run();
    world.add_volume("v", at(ZONE, "b"), |volume| volume.available = false);
    assert_eq!(
        (node_of(&mut world, "p").unwrap(), world.store.writes),
        ("b1".into(), 0)
    );
}

#[test]
fn an_ephemeral_volumes_claim_must_be_the_pods_own() {
    let mut world = World::with_storage(&["a1"]);
    let mounts = Mounts {
        claims: vec![key("p-tmp")],
        ephemeral: vec![key("p-tmp")],
        ..Mounts::default()
    };
    world.add_pod_with(
        "p",
        Shape {
            volumes: Some(Arc::new(mounts)),
            ..shape(&[])
        },
        |_| {},
    );
    assert_says(&world.condition("p"), "has yet to be made");
    world.add_volume_claim("p-tmp", "disk", ONE_NODE);
    assert_says(&world.condition("p"), "was not made for this pod");
    let owner = world.pods["p"].pod.uid.clone();
    world.edit_volume_claim("p-tmp", |claim| claim.pod = Some(owner));
    world.provision("p-tmp");
    assert_eq!(world.bound("p"), 1);
}

#[test]
fn a_selected_node_or_a_volume_set_aside_decides_the_node_without_a_write() {
    let mut world = World::with_storage(&["a1", "a2", "a3"]);
    world.add_volume_claim("chosen", "disk", ONE_NODE);
    world.edit_volume_claim("chosen", |claim| claim.selected_node = Some("a2".into()));
    world.add_pod_with("p", mounting(1, &["chosen"]), |_| {});
    world.run();
    world.provision("chosen");
    assert_eq!(node_of(&mut world, "p").unwrap(), "a2");

    world.add_volume("free", None, |_| {});
    world.add_volume_claim("aside", "local", ONE_NODE);
    world.add_volume("own", at(HOST, "a3"), |volume| {
        volume.claim = Some((key("aside"), None))
    });
    world.add_pod_with("q", mounting(1, &["aside"]), |_| {});
    assert_eq!(
        (node_of(&mut world, "q").unwrap(), world.store.writes),
        ("a3".into(), 0)
    );
}

#[test]
fn provisioning_follows_the_class_and_the_capacity_of_a_driver_that_publishes_it() {
    let mut world = World::with_storage(&["a1", "b1", "b2"]);
    world.add_class("disk", |class| class.nodes = at(ZONE, "b"));
    world.put_storage(StorageObject::Driver(DRIVER.into()));
    world.add_gang_with_volumes("g", 1, "disk");
    assert_says(
        &world.condition("g-0"),
        "2 node(s) did not have enough free storage",
    );
    for (node, total) in [("a1", 99), ("b1", 9), ("b2", 10)] {
        assert_eq!(world.selected("g-0"), None);
        let (uid, nodes, total) = (world.uid(), at(HOST, node), Some(total));
        let capacity = StorageCapacity {
            uid,
            class: "disk".into(),
            nodes,
            total,
            largest_volume: None,
        };
        world.put_storage(StorageObject::Capacity(capacity));
    }
    assert_eq!(world.selected("g-0").unwrap(), "b2");
}

#[test]
fn a_provisioner_that_gives_up_fails_the_pre_bind_and_the_next_tries_another_node() {
    let mut world = provisioning(&["a1", "a2", "a3"]);
    let [kept, failed] = ["g-0", "g-1"].map(|claim| world.selected(claim).unwrap());
    world.edit_volume_claim("g-1", |claim| claim.selected_node = None);
    assert_says(
        &status(&mut world, "g"),
        &format!("PersistentVolumeClaim g-1 could not be provisioned for node {failed}"),
    );
    assert_eq!(world.engine.cluster.hold_count(), 0);
    world.wait(2 * SECOND);
    assert_eq!(world.selected("g-0").unwrap(), kept);
    assert_eq!(world.selected("g-1").unwrap(), "a3");
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|claim| world.provision(claim));
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_volume_that_takes_too_long_frees_the_gangs_room() {
    let mut world = provisioning(&["a1", "a2"]);
    world.provision("g-0");
    world.add_pod("stranger");
    world.wait(VOLUME_TIMEOUT - SECOND);
    assert_eq!(world.bound(""), 0);
    world.wait(SECOND);
    assert_says(
        &status(&mut world, "g"),
        "PersistentVolumeClaim g-1 was not bound in time",
    );
    assert_eq!((world.bound("g"), world.bound("stranger")), (0, 1));
}

#[test]
fn a_volume_that_comes_in_another_zone_moves_its_pod_there() {
    let mut world = provisioning(&["a1", "a2", "b1"]);
    world.provision("g-0");
    world.provision_in("g-1", "b");
    assert_says(
        &status(&mut world, "g"),
        "for-g-1, which does not reach node a2",
    );
    world.wait(2 * SECOND);
    assert_eq!(node_of(&mut world, "g-1").unwrap(), "b1");
}

#[test]
fn a_claim_that_is_deleted_or_a_member_that_goes_ends_the_pre_bind() {
    for disturb in [
        |world: &mut World| world.edit_volume_claim("g-1", |claim| claim.deleting = true),
        |world: &mut World| world.delete_pod("g-1"),
    ] {
        let mut world = provisioning(&["a1", "a2"]);
        world.provision("g-0");
        disturb(&mut world);
        world.wait(60 * SECOND);
        assert_eq!(
            (world.bound("g"), world.engine.cluster.hold_count()),
            (0, 0)
        );
        assert_eq!(world.pods["g-0"].pod.nominated, None);
    }
}

#[test]
fn after_a_restart_the_gang_has_its_nodes_back_before_anyone_and_writes_nothing_again() {
    for provisioned in [&[][..], &["g-0"], &["g-0", "g-1"]] {
        let mut world = provisioning(&["a1", "b1"]);
        world.lag(StorageKind::Claim);
        provisioned.iter().for_each(|claim| world.provision(claim));
        world.add_pod_with("rival", shape(&[(GPU, 8)]), |pod| {
            (pod.priority, pod.never_preempts) = (1000, true)
        });
        world.run();
        world.restart();
        assert_eq!(world.bound(""), provisioned.len() / 2 * 2);
        ["g-0", "g-1"][provisioned.len()..]
            .iter()
            .for_each(|claim| world.provision(claim));
        assert_eq!(
            (world.bound("g"), world.bound("rival"), world.store.writes),
            (2, 0, 2)
        );
    }
}

#[test]
fn a_lagging_watch_neither_gives_a_volume_twice_nor_ends_the_pre_bind_early() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_volume("v", None, |_| {});
    world.lag(StorageKind::Volume);
    world.add_gang_with_volumes("g", 1, "local");
    assert_eq!(world.bound("g"), 1);
    world.add_gang_with_volumes("h", 1, "local");
    assert_eq!((world.bound("h"), world.store.writes), (0, 1));

    world.add_gang_with_volumes("i", 1, "disk");
    world.provision("i-0");
    assert_eq!(world.bound("i"), 0);
    world.catch_up();
    assert_eq!(world.bound("i"), 1);
}

#[test]
fn a_volume_that_another_scheduler_takes_first_is_replaced() {
    let mut world = World::with_storage(&["a1"]);
    world.add_volume("first", None, |_| {});
    world.add_volume("second", None, |volume| volume.size = 11);
    world.lag(StorageKind::Volume);
    let mut first = world.store.volumes["first"].clone();
    first.claim = Some((key("theirs"), None));
    world.put_storage(StorageObject::Volume(first));
    world.add_gang_with_volumes("g", 1, "local");
    assert_eq!(world.bound("g"), 0);
    world.catch_up();
    world.wait(3 * SECOND);
    assert_eq!(world.bound("g"), 1);
    assert_eq!(world.store.claims["g-0"].volume.as_deref(), Some("second"));
}

#[test]
fn a_refused_write_is_reported_and_one_without_an_answer_is_sent_again() {
    let mut world = World::with_storage(&["a1"]);
    let faults = [
        ClaimOutcome::Refused("denied".into()),
        ClaimOutcome::Unknown("timeout".into()),
    ];
    world
        .store
        .faults
        .extend(faults.map(|fault| (fault, false)));
    world.add_gang_with_volumes("g", 1, "disk");
    assert_says(
        &status(&mut world, "g"),
        "PersistentVolumeClaim g-0 cannot be given its volume: denied",
    );
    world.wait(3 * SECOND);
    assert_eq!(
        (world.selected("g-0").unwrap(), world.store.writes),
        ("a1".into(), 3)
    );
}

#[test]
fn members_on_several_nodes_share_one_new_volume_also_across_a_restart() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_volume_claim("data", "disk", AccessModes::MANY_WRITERS);
    world.add_group("g", 2);
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.add_pod_with(name, mounting(8, &["data"]), |_| {}));
    world.run();
    world.restart();
    world.add_pod("stranger");
    assert_eq!(world.bound(""), 0);
    world.provision("data");
    assert_eq!((world.bound("g"), world.store.writes), (2, 1));
}

#[test]
fn no_volume_is_written_until_the_devices_have_attached() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.publish("a1", [slow("d")]);
    world.add_group("g", 2);
    world.add_pod_with_claim("g-0");
    world.add_volume_claim("c", "disk", ONE_NODE);
    world.add_pod_with("g-1", mounting(1, &["c"]), |_| {});
    assert_eq!(
        (world.phase("g"), world.store.writes),
        (Phase::AttachingDevices, 0)
    );
    world.attach("g-0");
    assert_eq!((world.bound("g"), world.store.writes), (0, 1));
    world.provision("c");
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_read_write_once_pod_claim_passes_from_one_pod_to_the_next() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_volume_claim("c", "disk", AccessModes::ONE_POD);
    world.add_pod_with("first", mounting(1, &["c"]), |_| {});
    world.run();
    world.add_pod_with("second", mounting(1, &["c"]), |_| {});
    assert_says(
        &world.condition("second"),
        "another pod is about to be bound with it",
    );
    world.provision("c");
    for _ in 0..2 {
        assert_says(
            &world.condition("second"),
            "ReadWriteOncePod access mode already in-use",
        );
        world.restart();
    }
    // So that the room is on another node than the one that the first leaves.
    let mut taken = world.nodes["a1"].clone();
    taken.cordoned = true;
    world.put_node(taken);
    world.wait(5 * SECOND);
    world.end("first", PodPhase::Succeeded);
    assert_eq!(node_of(&mut world, "second").unwrap(), "a2");
}

#[test]
fn an_attach_limit_counts_held_bound_and_undetached_volumes() {
    let mut world = World::with_storage(&["a1"]);
    let limit = |count| StorageObject::Limits("a1".into(), vec![(DRIVER.into(), count)]);
    world.put_storage(limit(1));
    for name in ["p", "q", "r"] {
        world.add_volume_claim(name, "disk", ONE_NODE);
        world.add_pod_with(name, mounting(1, &[name]), |_| {});
    }
    assert_says(&world.condition("q"), "exceed max volume count");
    world.provision("p");
    let (name, node, volume) = ("attached".into(), "a1".into(), "for-p".into());
    let attachment = world.put_storage(StorageObject::Attachment(VolumeAttachment {
        name,
        node,
        volume,
    }));
    assert_eq!(world.bound("p"), 1);
    world.restart();
    world.run();
    world.delete_pod("p");
    assert_eq!(world.selected("q"), None);
    world.delete_storage(&attachment);
    assert_eq!(
        (world.selected("q").is_some(), world.selected("r")),
        (true, None)
    );
    world.put_storage(limit(2));
    assert!(world.selected("r").is_some());
}

#[test]
fn a_node_over_its_attach_limit_takes_a_pod_that_needs_no_new_volume() {
    let mut world = World::with_storage(&["a1"]);
    for claim in ["c", "d"] {
        world.add_volume_claim(claim, "disk", ONE_NODE);
        world.provision_in(claim, "a");
    }
    world.add_pod_with("user", mounting(1, &["c", "d"]), |pod| {
        pod.node = Some("a1".into())
    });
    world.put_storage(StorageObject::Limits("a1".into(), vec![(DRIVER.into(), 1)]));
    world.add_pod_with("p", mounting(1, &["c"]), |_| {});
    assert_eq!(world.bound("p"), 1);
}
