//! Which volumes a gang gets, on nodes that exist and on those that are bought.

use std::sync::Arc;

use super::builders::{
    HOST, Scene, ZONE, among, host, mounting, naming, need, needing, provisioned, shared, volume,
};
use crate::model::{
    GangId, Holder, Labels, Mounts, NodeSpec, Rejection, Shape, StorageCapacity, Uid, Volume,
};
use crate::planner::tests::builders::labels;
use crate::planner::{GangSet, Role};

#[test]
fn a_bound_volume_keeps_its_pod_to_its_nodes_and_zones() {
    let bare = NodeSpec {
        labels: Labels::default(),
        ..host("none", 1)
    };
    let mut scene = Scene::of([host("a1", 1), host("b1", 1), host("c1", 1), bare], []);
    let affine = mounting(Mounts {
        nodes: Vec::from_iter(among(ZONE, &["b"])),
        ..Mounts::default()
    });
    assert_eq!(scene.plan(&[(affine.clone(), 1)]).unwrap(), ["b1"]);
    scene.assert_refused(affine, 2, Rejection::VolumeAffinity);

    let old_label = labels(&[("failure-domain.beta.kubernetes.io/zone", "a__c")]);
    let zones = Volume {
        labels: old_label,
        ..Volume::default()
    }
    .zones()
    .collect();
    let zonal = mounting(Mounts {
        zones,
        ..Mounts::default()
    });
    assert_eq!(
        scene.plan(&[(zonal.clone(), 3)]).unwrap(),
        ["a1", "c1", "none"]
    );
    scene.assert_refused(zonal, 4, Rejection::VolumeZone);
}

#[test]
fn each_claim_gets_the_smallest_free_volume_that_suits_it() {
    let local = |name, size| volume(name, size, among(HOST, &["a1"]));
    let block = Volume {
        block: true,
        ..local("block", 5)
    };
    let other_class = Volume {
        class: "d".into(),
        ..local("other", 5)
    };
    let volumes = [
        local("small", 4),
        local("large", 9),
        volume("medium", 6, None),
        block,
        other_class,
    ];
    let mut scene = Scene::of([host("a1", 9)], volumes);
    assert_eq!(
        scene.plan(&[(needing([need(5)]), 1)]).unwrap(),
        ["a1 medium"]
    );
    assert_eq!(
        scene.plan(&[(needing([need(5), need(5)]), 1)]).unwrap(),
        ["a1 medium large"]
    );
    scene.assert_refused(needing([need(5)]), 3, Rejection::NoVolume);
    scene.assert_refused(needing([need(7), need(7)]), 1, Rejection::NoVolume);
}

#[test]
fn an_earlier_member_makes_way_for_one_that_can_use_no_other_volume() {
    let volumes = [
        volume("both", 1, among(ZONE, &["a"])),
        volume("local", 2, among(HOST, &["a1"])),
    ];
    let mut scene = Scene::of([host("a1", 1), host("a2", 1)], volumes);
    assert_eq!(
        scene.plan(&[(needing([need(1)]), 2)]).unwrap(),
        ["a1 local", "a2 both"]
    );

    let mut scene = Scene::of([host("a1", 1), host("b1", 1)], [volume("only", 1, None)]);
    let made_in_a = needing([provisioned(1, among(ZONE, &["a"]), false)]);
    assert_eq!(
        scene.plan(&[(made_in_a.clone(), 2)]).unwrap(),
        ["a1", "b1 only"]
    );
}

#[test]
fn a_large_gang_that_is_one_volume_short_is_proved_not_to_fit() {
    let nodes = (0..300).map(|index| host(&format!("a{index}"), 1));
    let volumes = (0..150).map(|index| volume(&index.to_string(), 1, among(ZONE, &["a"])));
    let mut scene = Scene::of(nodes, volumes);
    scene.assert_refused(needing([need(1)]), 151, Rejection::NoVolume);
}

#[test]
fn a_held_volume_is_nobody_elses_until_the_hold_ends() {
    let mut scene = Scene::of(
        [host("a1", 9), host("a2", 9)],
        [volume("v", 1, among(ZONE, &["a"]))],
    );
    let ask = scene.ask(&[(needing([need(1)]), 1)]);
    let mut trial = scene.cluster.trial();
    scene.planner.plan(&mut trial, &ask).unwrap();
    let holds = trial.keep(&Holder::Gang(GangId(1)));
    scene.assert_refused(needing([need(1)]), 1, Rejection::NoVolume);

    let mut trial = scene.cluster.trial();
    trial.release(holds[0]);
    scene.planner.plan(&mut trial, &ask).unwrap();
    drop(trial);
    scene.assert_refused(needing([need(1)]), 1, Rejection::NoVolume);

    scene.cluster.take_opened();
    scene.cluster.release(holds[0], None);
    assert_eq!(scene.cluster.take_opened().len(), 2);
    assert!(scene.plan(&[(needing([need(1)]), 1)]).is_ok());
}

#[test]
fn a_gangs_new_volumes_together_fit_the_published_capacity() {
    let mut scene = Scene::of([host("a1", 9), host("a2", 9), host("a3", 9)], []);
    for (node, total, largest_volume) in [("a1", 25, None), ("a2", 100, Some(9))] {
        let capacity = StorageCapacity {
            uid: Uid(node.into()),
            class: "c".into(),
            nodes: among(HOST, &[node]),
            total: Some(total),
            largest_volume,
        };
        scene.cluster.count_capacity(&Arc::new(capacity), true);
    }
    scene.cluster.announce_storage();
    let new = |size| provisioned(size, None, true);
    assert_eq!(
        scene.plan(&[(needing([new(10)]), 2)]).unwrap(),
        ["a1", "a1"]
    );
    scene.assert_refused(needing([new(10)]), 3, Rejection::NoStorage);
    assert_eq!(
        scene.plan(&[(needing([new(20), new(20)]), 1)]).unwrap(),
        ["a1"]
    );
    assert!(
        scene
            .plan(&[(needing([provisioned(999, None, false)]), 27)])
            .is_ok()
    );
}

#[test]
fn members_that_share_a_claim_get_one_volume_that_reaches_them_all() {
    let nodes = || [host("a1", 1), host("b1", 1), host("b2", 2)];
    let volumes = [
        volume("in-a", 1, among(ZONE, &["a"])),
        volume("in-b", 2, among(ZONE, &["b"])),
    ];
    let mut scene = Scene::of(nodes(), volumes);
    let places = scene
        .plan(&[(shared(need(1), false), 3)])
        .unwrap()
        .join(",");
    assert_eq!(
        (places.matches("in-b").count(), places.contains('a')),
        (1, false),
        "{places}"
    );

    let mut scene = Scene::of(nodes(), []);
    let new = |one_node| shared(provisioned(1, None, false), one_node);
    assert!(scene.plan(&[(new(false), 4)]).is_ok());
    assert_eq!(scene.plan(&[(new(true), 2)]).unwrap(), ["b2", "b2"]);
    scene.assert_refused(new(true), 3, Rejection::VolumeOnOneNode);
}

#[test]
fn a_gang_that_lacks_volumes_could_not_fit_even_an_empty_cluster() {
    let mut scene = Scene::of([host("a1", 9), host("a2", 9)], [volume("u", 1, None)]);
    let could_ever_fit = |scene: &mut Scene, pod: Shape, count| {
        let gang_set = GangSet::of(Role::of(scene.ask(&[(pod, count)])));
        scene.planner.could_ever_fit(&scene.cluster, &gang_set)
    };
    assert!(!could_ever_fit(&mut scene, needing([need(1)]), 2));
    scene
        .cluster
        .count_free_volume(&Arc::new(volume("v", 1, None)), true);
    assert!(could_ever_fit(&mut scene, needing([need(1)]), 2));

    for node in ["a1", "a2"] {
        scene.cluster.occupy(&node.into(), &naming(&[], 1));
        scene
            .cluster
            .set_attach_limits(&node.into(), vec![("csi".into(), 1)]);
    }
    assert!(could_ever_fit(&mut scene, naming(&[], 1), 2));
    assert!(!could_ever_fit(&mut scene, naming(&[], 1), 3));
}

#[test]
fn nodes_are_bought_where_the_volumes_are_and_no_more_than_have_one() {
    let zonal = |name, zone| volume(name, 1, among(ZONE, &[zone]));
    let mut scene = Scene::of([], [zonal("u", "a"), zonal("v", "b"), zonal("w", "b")]);
    let bound = mounting(Mounts {
        nodes: Vec::from_iter(among(ZONE, &["b"])),
        ..Mounts::default()
    });
    assert_eq!(scene.buy(bound, 3).unwrap(), ["b", "b"]);
    assert_eq!(scene.buy(needing([need(1)]), 3).unwrap(), ["a", "b"]);
    assert_eq!(scene.buy(needing([need(1)]), 4), None);
    assert_eq!(
        scene
            .buy(needing([provisioned(2, among(ZONE, &["b"]), false)]), 1)
            .unwrap(),
        ["b"]
    );
    assert_eq!(scene.buy(needing([provisioned(2, None, true)]), 1), None);

    scene.cluster.put_node(host("a1", 1));
    let on_one_node = shared(provisioned(2, None, false), true);
    assert_eq!(scene.buy(on_one_node.clone(), 2).unwrap().len(), 1);
    assert_eq!(scene.buy(on_one_node, 3), None);
}
