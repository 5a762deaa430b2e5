//! Buying and booking for pods that have volumes.

use std::sync::Arc;
use std::time::Duration;

use super::market::BOOT;
use super::storage::{DRIVER, HOST, ZONE, at, mounting};
use super::world::{World, key};
use crate::model::StorageObject;
use crate::model::{AccessModes, Ending, Mounts, Shape, VolumeRequest};
use crate::planner::tests::builders::{GPU, labels, shape};

const SECOND: Duration = Duration::from_secs(1);

/// No nodes, and a node group in each of the zones `a` and `b`.
fn with_zonal_groups() -> World {
    let mut world = World::with_storage(&[]);
    for zone in ["a", "b"] {
        world.add_node_group(zone, 4);
        world.edit_node_group(zone, |group| {
            group.template.labels = labels(&[(ZONE, zone)])
        });
    }
    world
}

fn bought(world: &mut World) -> [u32; 2] {
    world.wait(2 * BOOT);
    ["a", "b"].map(|zone| world.cloud(zone).bought)
}

#[test]
fn a_gang_buys_once_and_in_the_zones_of_its_volumes() {
    let mut world = with_zonal_groups();
    world.add_gang_with_volumes("g", 3, "disk");
    for (claim, zone) in [("g-0", "b"), ("g-1", "a"), ("g-2", "b")] {
        world.provision_in(claim, zone);
    }
    while world.step_storage() {}
    assert_eq!(bought(&mut world), [1, 2]);
    assert_eq!((world.bound("g"), world.market.requests_made), (3, 1));
}

#[test]
fn free_volumes_that_appear_in_an_empty_zone_have_nodes_bought_for_them() {
    let mut world = with_zonal_groups();
    world.add_gang_with_volumes("g", 2, "local");
    world.add_volume("u", at(ZONE, "b"), |_| {});
    assert_eq!(bought(&mut world), [0, 0]);
    world.add_volume("v", at(ZONE, "b"), |_| {});
    world.wait(SECOND);
    assert_eq!(world.store.writes, 0);
    assert_eq!((bought(&mut world), world.bound("g")), ([0, 2], 2));
}

#[test]
fn a_request_foresees_its_ephemeral_volumes_and_the_attach_limits_of_new_nodes() {
    let mut world = with_zonal_groups();
    world.add_class("disk", |class| {
        (class.default, class.nodes) = (true, at(ZONE, "b"))
    });
    let templates = vec![VolumeRequest::default()];
    let volumes = Some(Arc::new(Mounts {
        templates,
        ..Mounts::default()
    }));
    let pod = Shape {
        volumes,
        ..shape(&[(GPU, 1)])
    };
    world.add_request_with("first", &[(pod.clone(), 3)], |_| {});
    assert_eq!(bought(&mut world), [0, 1]);
    world.put_storage(StorageObject::Limits(
        "b.1".into(),
        vec![(DRIVER.into(), 2)],
    ));
    assert_eq!(bought(&mut world), [0, 2]);
    world.put_storage(StorageObject::Limits(
        "b.2".into(),
        vec![(DRIVER.into(), 2)],
    ));
    world.add_request_with("second", &[(pod, 5)], |_| {});
    assert_eq!(bought(&mut world), [0, 4]);
    assert_eq!(world.progress("second"), "CapacityIsProvisioned");
}

#[test]
fn a_booking_holds_a_free_volume_and_replaces_it_when_it_is_taken() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_node_group("none", 0);
    world.add_volume("u", at(HOST, "a1"), |_| {});
    world.add_volume_claim("c", "local", AccessModes::ONE_NODE);
    world.add_request_with("r", &[(mounting(1, &["c"]), 1)], |_| {});
    assert_eq!(world.progress("r"), "CapacityIsFound");
    world.add_gang_with_volumes("g", 1, "local");
    assert_eq!((world.bound("g"), world.store.writes), (0, 0));
    world.delete_pod("g-0");

    world.add_volume("v", at(HOST, "a2"), |_| {});
    let take = |world: &mut World, name: &str| {
        let mut volume = world.store.volumes[name].clone();
        volume.claim = Some((key("theirs"), None));
        world.put_storage(StorageObject::Volume(volume));
    };
    take(&mut world, "u");
    assert_eq!(world.ending("r"), None);
    assert_eq!(
        world.market.requests["r"].stored.booking.places[0].node,
        "a2"
    );
    take(&mut world, "v");
    assert_eq!(world.ending("r").unwrap().0, Ending::Failed);
}
