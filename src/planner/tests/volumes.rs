//! Volumes and images, by example and against trying everything.

use std::sync::Arc;

use proptest::prelude::*;

use super::builders::{labels, node, seeded, shape};
use crate::model::{
    Amount, Blueprint, CPU, Cluster, Disk, DiskKind, GangId, Handle, Holder, ImageId, Labels,
    Mounts, NodeSpec, NodeTerm, ObjectKey, Occupant, Operator, Provisioner, Rejection, Requirement,
    Shape, Shapes, SharedClaim, Shortfall, Source, StorageCapacity, Uid, Volume, VolumeNeed,
    VolumeRequest,
};
use crate::planner::{Ask, Cast, Demand, Offer, Planner, PlannerConfig, Role};

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn among(key: &str, values: &[&str]) -> Option<Vec<NodeTerm>> {
    let operator = Operator::In(values.iter().copied().map(Into::into).collect());
    let labels = vec![Requirement {
        key: key.into(),
        operator,
    }];
    Some(vec![NodeTerm {
        labels,
        ..NodeTerm::default()
    }])
}

/// Its zone is the first letter of its name.
fn host(name: &str, cpu: Amount) -> NodeSpec {
    NodeSpec {
        labels: labels(&[(HOST, name), (ZONE, &name[..1])]),
        ..node(name, &[(CPU, cpu)])
    }
}

fn volume(name: &str, size: Amount, nodes: Option<Vec<NodeTerm>>) -> Volume {
    Volume {
        name: name.into(),
        class: "c".into(),
        available: true,
        size,
        nodes,
        ..Volume::default()
    }
}

fn need(size: Amount) -> VolumeNeed {
    let request = VolumeRequest {
        class: Some("c".into()),
        size,
        ..VolumeRequest::default()
    };
    VolumeNeed {
        request,
        ..VolumeNeed::default()
    }
}

fn provisioned(size: Amount, nodes: Option<Vec<NodeTerm>>, tracks_capacity: bool) -> VolumeNeed {
    VolumeNeed {
        provisioner: Some(Provisioner {
            nodes,
            tracks_capacity,
        }),
        ..need(size)
    }
}

fn shared(need: VolumeNeed, one_node: bool) -> Shape {
    let shared = Some(SharedClaim {
        key: claim("shared"),
        one_node,
    });
    mounting(Mounts {
        claims: vec![claim("shared")],
        needs: vec![VolumeNeed { shared, ..need }],
        ..Mounts::default()
    })
}

fn claim(name: &str) -> ObjectKey {
    ObjectKey::new("ns", name)
}

fn handle(id: &str) -> Handle {
    Handle {
        driver: "csi".into(),
        id: id.into(),
    }
}

/// A pod of one CPU.
fn mounting(mounts: Mounts) -> Shape {
    Shape {
        volumes: Some(Arc::new(mounts)),
        ..shape(&[(CPU, 1)])
    }
}

fn needing(needs: impl IntoIterator<Item = VolumeNeed>) -> Shape {
    mounting(Mounts {
        needs: needs.into_iter().collect(),
        ..Mounts::default()
    })
}

fn naming(claims: &[&str], own: usize) -> Shape {
    let claims = claims.iter().copied().map(claim).collect();
    mounting(Mounts {
        claims,
        own: vec!["csi".into(); own],
        ..Mounts::default()
    })
}

/// The planner lasts, so that what it caches is tested too.
struct Scene {
    cluster: Cluster,
    planner: Planner,
    shapes: Shapes,
}

impl Scene {
    fn of(
        nodes: impl IntoIterator<Item = NodeSpec>,
        volumes: impl IntoIterator<Item = Volume>,
    ) -> Self {
        let mut cluster = Cluster::default();
        nodes
            .into_iter()
            .for_each(|node| _ = cluster.put_node(node));
        for volume in volumes {
            cluster.count_free_volume(&Arc::new(volume), true);
        }
        cluster.announce_storage();
        let planner = Planner::new(&PlannerConfig::default());
        Self {
            cluster,
            planner,
            shapes: Shapes::default(),
        }
    }

    fn ask(&mut self, members: &[(Shape, u32)]) -> Ask {
        let demand = |(shape, count): &(Shape, u32)| Demand {
            shape: self.shapes.intern(shape.clone()),
            count: *count,
        };
        Ask {
            demands: members.iter().map(demand).collect(),
            needed: members.iter().map(|(_, count)| count).sum(),
        }
    }

    /// Each member as its node and the existing volumes that it gets, in alphabetical order.
    fn plan(&mut self, members: &[(Shape, u32)]) -> Result<Vec<String>, Shortfall> {
        let ask = self.ask(members);
        let mut trial = self.cluster.trial();
        self.planner.plan(&mut trial, &ask)?;
        let mut places = Vec::from_iter(
            trial
                .placements()
                .map(|(node, _)| trial.name_of(node).unwrap().to_string()),
        );
        for pick in trial.volume_picks() {
            if let Some(Source::Existing(volume)) = &pick.source {
                places[pick.placement] += &format!(" {}", volume.name);
            }
        }
        places.sort();
        Ok(places)
    }

    #[track_caller]
    fn assert_refused(&mut self, pod: Shape, count: u32, why: Rejection) {
        let shortfall = self.plan(&[(pod, count)]).unwrap_err();
        let rejections = &shortfall.diagnosis.rejections;
        assert!(
            shortfall.proved && rejections.iter().any(|(own, _)| *own == why),
            "{shortfall:?}"
        );
    }

    /// The groups that nodes are bought from: `a` and `b`, each in its zone, with 2 CPUs a node.
    fn buy(&mut self, pod: Shape, count: u32) -> Option<Vec<String>> {
        let offers = ["a", "b"].map(|zone| Offer {
            group: zone.into(),
            blueprint: Ok(Blueprint {
                node: host(zone, 2),
                ..Blueprint::default()
            }),
            size: 0,
            max_size: 10,
            zero_or_max: false,
            priority: i32::from(zone == "a"),
            price: None,
        });
        let ask = self.ask(&[(
            Shape {
                can_wait: true,
                ..pod
            },
            count,
        )]);
        let bought = self
            .planner
            .provision(&mut self.cluster.trial(), &ask, &offers)
            .ok()?;
        Some(
            bought
                .iter()
                .map(|one| offers[one.offer].group.to_string())
                .collect(),
        )
    }
}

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
fn a_gang_that_lacks_volumes_could_not_fit_even_an_empty_cluster() {
    let mut scene = Scene::of([host("a1", 9), host("a2", 9)], [volume("u", 1, None)]);
    let could_ever_fit = |scene: &mut Scene, pod: Shape, count| {
        let role = Role {
            name: "".into(),
            ask: scene.ask(&[(pod, count)]),
            placed_on: Vec::new(),
            topology: Default::default(),
        };
        let cast = Cast {
            roles: vec![role],
            needed: 1,
        };
        scene.planner.could_ever_fit(&scene.cluster, &cast)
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

fn with_image(name: &str, mebibytes: u32) -> NodeSpec {
    NodeSpec {
        images: [(ImageId::of("model"), mebibytes)].into_iter().collect(),
        ..host(name, 99)
    }
}

fn using_image() -> Shape {
    Shape {
        images: vec![ImageId::of("model")],
        ..shape(&[(CPU, 1)])
    }
}

#[test]
fn a_node_with_the_image_is_preferred_and_a_change_of_images_wakes_nobody() {
    let mut scene = Scene::of([host("a1", 99), host("a2", 99)], []);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a1"]);
    scene.cluster.take_opened();
    assert!(!scene.cluster.put_node(with_image("a2", 800)));
    assert_eq!(scene.cluster.take_opened(), []);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a2"]);

    let version = scene.cluster.version();
    scene.cluster.put_node(with_image("a2", 800));
    assert_eq!(scene.cluster.version(), version);

    let mut config = PlannerConfig::default();
    config.scoring.weights.image_locality = 0;
    scene.planner = Planner::new(&config);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a1"]);
}

#[test]
fn an_image_that_few_nodes_have_does_not_draw_all_its_pods_there() {
    let mut scene = Scene::of((0..200).map(|index| host(&format!("a{index}"), 99)), []);
    scene.cluster.put_node(with_image("a199", 2000));
    assert_eq!(scene.plan(&[(using_image(), 2)]).unwrap(), ["a0", "a1"]);
    (150..199).for_each(|index| {
        _ = scene
            .cluster
            .put_node(with_image(&format!("a{index}"), 1000))
    });
    // Its own images have not changed since it was scored.
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a199"]);
}

/// A volume's size, and a bit for each node that it reaches.
type Free = (Amount, u8);

/// Tries every node for each pod, and every volume for each of its claims. A node has CPUs and slots left.
fn can_place(pods: &[&Vec<Amount>], nodes: &mut [(Amount, u32)], free: &mut Vec<Free>) -> bool {
    fn bind(
        claims: &[Amount],
        node: usize,
        free: &mut Vec<Free>,
        then: &mut dyn FnMut(&mut Vec<Free>) -> bool,
    ) -> bool {
        let Some((size, rest)) = claims.split_first() else {
            return then(free);
        };
        (0..free.len()).any(|at| {
            let volume = free.remove(at);
            let works =
                volume.0 >= *size && volume.1 >> node & 1 == 1 && bind(rest, node, free, then);
            free.insert(at, volume);
            works
        })
    }
    let Some((claims, rest)) = pods.split_first() else {
        return true;
    };
    (0..nodes.len()).any(|node| {
        let (cpu, slots) = nodes[node];
        let Some(left) = slots.checked_sub(claims.len() as u32).filter(|_| cpu > 0) else {
            return false;
        };
        nodes[node] = (cpu - 1, left);
        let works = bind(claims, node, free, &mut |free| can_place(rest, nodes, free));
        nodes[node] = (cpu, slots);
        works
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_gang_gets_volumes_exactly_if_some_choice_gives_it_them(
        mut nodes in prop::collection::vec((1..4i128, 1..5u32), 3),
        mut free in prop::collection::vec((1..4i128, 1..8u8), 2..7),
        members in prop::collection::btree_map(prop::collection::vec(1..4i128, 1..3), 1..3u32, 1..4),
    ) {
        let names = ["a0", "a1", "a2"];
        let volumes = free.iter().enumerate().map(|(index, (size, reach))| {
            let reached = Vec::from_iter((0..3).filter(|node| reach >> node & 1 == 1).map(|node| names[node]));
            volume(&index.to_string(), *size, among(HOST, &reached))
        });
        let mut scene = Scene::of(names.iter().zip(&nodes).map(|(name, (cpu, _))| host(name, *cpu)), volumes);
        for (name, (_, slots)) in names.iter().zip(&nodes) {
            scene.cluster.set_attach_limits(&(*name).into(), vec![("csi".into(), *slots)]);
        }
        let gang = Vec::from_iter(members.iter().map(|(sizes, count)| {
            let (needs, own) = (sizes.iter().copied().map(need).collect(), vec!["csi".into(); sizes.len()]);
            (mounting(Mounts { needs, own, ..Mounts::default() }), *count)
        }));
        let pods = Vec::from_iter(members.iter().flat_map(|(sizes, count)| vec![sizes; *count as usize]));
        let fits = can_place(&pods, &mut nodes, &mut free);

        let (ask, before) = (scene.ask(&gang), scene.cluster.snapshot());
        let mut trial = scene.cluster.trial();
        let outcome = scene.planner.plan(&mut trial, &ask);
        prop_assert_eq!(outcome.is_ok(), fits);
        prop_assert!(outcome.err().is_none_or(|shortfall| shortfall.proved));
        let mut taken = Vec::new();
        for (index, pick) in trial.volume_picks().iter().enumerate() {
            let ((node, need), Some(Source::Existing(volume))) = (trial.volume_need(index), &pick.source) else {
                panic!("{pick:?}");
            };
            let (size, reach) = free[volume.name.parse::<usize>().unwrap()];
            prop_assert!(size >= need.request.size && reach >> node.0 & 1 == 1 && !taken.contains(&volume));
            taken.push(volume);
        }
        prop_assert_eq!(taken.len(), if fits { pods.iter().map(|sizes| sizes.len()).sum() } else { 0 });
        drop(trial);
        prop_assert!(scene.cluster.snapshot() == before);
    }
}
