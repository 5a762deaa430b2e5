//! What the volumes of other pods forbid.

use super::builders::{Scene, claim, host, mounting, naming};
use crate::model::{CPU, Disk, DiskKind, Handle, Mounts, Occupant, Rejection, Shape};
use crate::planner::tests::builders::shape;

fn handle(id: &str) -> Handle {
    Handle {
        driver: "csi".into(),
        id: id.into(),
    }
}

#[test]
fn a_node_takes_so_many_distinct_volumes_of_a_driver() {
    let mut scene = Scene::of([host("a1", 99)], []);
    let node = "a1".into();
    scene
        .cluster
        .set_attach_limits(&node, vec![("csi".into(), 5), ("other".into(), 0)]);
    for _ in 0..2 {
        scene.cluster.occupy(&node, &naming(&["x"], 0));
    }
    // The claims come after the pods that use them, as watches may have it.
    for name in ["x", "y"] {
        scene
            .cluster
            .set_volume_claim(&claim(name), Some(handle(name)), false);
    }
    for (pod, most) in [
        (naming(&[], 2), 2),
        (naming(&["x"], 1), 4),
        (naming(&["y"], 1), 3),
    ] {
        assert!(scene.plan(&[(pod.clone(), most)]).is_ok());
        scene.assert_refused(pod, most + 1, Rejection::TooManyVolumes);
    }
}

#[test]
fn an_attachment_counts_once_and_until_it_has_gone() {
    let mut scene = Scene::of([host("a1", 99)], []);
    let (name, user) = ("a1".into(), naming(&["x"], 0));
    scene
        .cluster
        .set_attach_limits(&name, vec![("csi".into(), 2)]);
    scene
        .cluster
        .set_volume_claim(&claim("x"), Some(handle("x")), false);
    scene.cluster.count_attachment(&name, &handle("x"), true);
    let node = scene.cluster.occupy(&name, &user);
    assert!(scene.plan(&[(naming(&[], 1), 1)]).is_ok());
    scene.cluster.vacate(node, &user, None);
    scene.assert_refused(naming(&[], 1), 2, Rejection::TooManyVolumes);
    scene.cluster.count_attachment(&name, &handle("x"), false);
    assert!(scene.plan(&[(naming(&[], 1), 2)]).is_ok());
    assert!(scene.cluster.node(node).unwrap().usage.is_empty());
}

#[test]
fn a_read_write_once_pod_claim_has_one_user_in_the_whole_cluster() {
    let mut scene = Scene::of([host("a1", 0), host("a2", 9), host("a3", 9)], []);
    scene.cluster.set_volume_claim(&claim("x"), None, true);
    let rival = mounting(Mounts {
        claims: vec![claim("x")],
        exclusive: vec![claim("x")],
        ..Mounts::default()
    });
    scene.assert_refused(rival.clone(), 2, Rejection::VolumeInUse);
    let node = scene.cluster.occupy(&"a1".into(), &naming(&["x"], 0));
    scene.assert_refused(rival.clone(), 1, Rejection::VolumeInUse);
    scene.cluster.vacate(node, &naming(&["x"], 0), None);
    assert_eq!(scene.plan(&[(rival, 1)]).unwrap(), ["a2"]);
}

#[test]
fn a_pod_that_is_supposed_gone_frees_its_claim_and_its_attachment() {
    let mut scene = Scene::of([host("a1", 9)], []);
    let (name, user) = ("a1".into(), scene.shapes.intern(naming(&["x"], 0)));
    scene
        .cluster
        .set_attach_limits(&name, vec![("csi".into(), 1)]);
    scene
        .cluster
        .set_volume_claim(&claim("x"), Some(handle("x")), true);
    scene.cluster.count_attachment(&name, &handle("x"), true);
    let node = scene.cluster.occupy(&name, &user);
    let rival = mounting(Mounts {
        claims: vec![claim("x")],
        exclusive: vec![claim("x")],
        ..Mounts::default()
    });
    for pod in [rival, naming(&[], 1)] {
        let (ask, mut trial) = (scene.ask(&[(pod, 1)]), scene.cluster.trial());
        for present in [false, true] {
            trial.suppose(Occupant::Pod(node, user.clone()), present);
            let start = trial.checkpoint();
            assert_eq!(scene.planner.plan(&mut trial, &ask).is_ok(), !present);
            trial.roll_back(start);
        }
    }
}

#[test]
fn pods_that_write_one_inline_disk_keep_apart_also_in_a_mixed_gang() {
    let mounter = |read_only, cpu| {
        let disks = vec![Disk {
            kind: DiskKind::Gce,
            id: "d".into(),
            read_only,
        }];
        Shape {
            requests: shape(&[(CPU, cpu)]).requests,
            ..mounting(Mounts {
                disks,
                ..Mounts::default()
            })
        }
    };
    let mut scene = Scene::of([host("a1", 9), host("a2", 9)], []);
    assert_eq!(scene.plan(&[(mounter(false, 1), 2)]).unwrap(), ["a1", "a2"]);
    scene.assert_refused(mounter(false, 1), 3, Rejection::DiskConflict);
    let places = scene.plan(&[
        (mounter(true, 9), 1),
        (mounter(true, 0), 1),
        (mounter(false, 1), 1),
    ]);
    assert!(places.is_ok(), "{places:?}");
    assert!(
        scene
            .plan(&[(mounter(true, 5), 2), (mounter(false, 1), 1)])
            .is_err()
    );
}
