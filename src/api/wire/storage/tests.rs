//! What becomes of storage objects, and of the volumes and images of pods and nodes.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::api::wire::{WireNode, WirePod};
use crate::model::{AccessModes, Disk, ImageId, Mounts, ObservedPod};

fn wire<W: DeserializeOwned>(object: Value) -> W {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn pod(spec: Value) -> ObservedPod {
    wire::<WirePod>(json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": spec}))
        .into_model()
}

fn disk(source: Value) -> Disk {
    pod(json!({"volumes": [source]}))
        .shape
        .volumes
        .unwrap()
        .disks[0]
        .clone()
}

#[test]
fn a_pod_names_each_claim_once_whether_or_not_it_is_bound() {
    let volumes = json!([
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "data", "readOnly": true}},
        {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}},
        {"name": "c", "emptyDir": {}},
    ]);
    let [data, tmp] = ["data", "p-tmp"].map(|name| ObjectKey::new("ns", name));
    let expected = Mounts {
        claims: vec![data, tmp.clone()],
        ephemeral: vec![tmp],
        ..Mounts::default()
    };
    for node in ["", "n"] {
        let observed = pod(json!({"nodeName": node, "volumes": volumes}));
        assert_eq!(observed.shape.volumes.as_deref(), Some(&expected));
    }
    let plain = json!([{"projected": {}}, {"nfs": {}}, {"csi": {"driver": "d"}}, {"image": {"reference": "r"}}]);
    assert_eq!(pod(json!({"volumes": plain})).shape.volumes, None);
}

#[test]
fn inline_disks_conflict_as_in_kube_scheduler() {
    let gce = |read_only| json!({"gcePersistentDisk": {"pdName": "d", "readOnly": read_only}});
    let ebs = |id| json!({"awsElasticBlockStore": {"volumeID": id, "readOnly": true}});
    let iscsi =
        |read_only| json!({"iscsi": {"iqn": "d", "targetPortal": "t", "readOnly": read_only}});
    let rbd = |pool, monitors: &[&str]| json!({"rbd": {"image": "d", "pool": pool, "monitors": monitors}});
    let azure = json!({"azureDisk": {"diskName": "n", "diskURI": "d"}});
    for (a, b, conflict) in [
        (gce(false), gce(true), true),
        (gce(true), gce(true), false),
        (ebs("vol-1"), ebs("aws://zone/vol-1"), true),
        (ebs("vol-1"), ebs("vol-2"), false),
        (iscsi(true), iscsi(false), true),
        (iscsi(true), iscsi(true), false),
        (iscsi(false), gce(false), false),
        (rbd("p", &["a", "b"]), rbd("p", &["b"]), true),
        (rbd("p", &["a"]), rbd("p", &["b"]), false),
        (rbd("p", &["a"]), rbd("q", &["a"]), false),
        (azure.clone(), azure, false),
    ] {
        assert_eq!(
            disk(a.clone()).conflicts_with(&disk(b.clone())),
            conflict,
            "{a} {b}"
        );
    }
}

#[test]
fn in_tree_volumes_and_classes_count_for_the_csi_driver_that_took_over() {
    let source = json!({"awsElasticBlockStore": {"volumeID": "aws://zone/vol-1"}});
    let StorageObject::Volume(volume) = wire::<WireVolume>(json!({"spec": source})).into_model()
    else {
        panic!("not a volume");
    };
    let (driver, id) = ("ebs.csi.aws.com".into(), "vol-1".into());
    assert_eq!(volume.handle, Some(Handle { driver, id }));
    assert_eq!(disk(source).handle(), volume.handle);
    for (provisioner, driver) in [
        ("kubernetes.io/gce-pd", Some("pd.csi.storage.gke.io")),
        ("kubernetes.io/no-provisioner", None),
        ("example.com/disk", Some("example.com/disk")),
    ] {
        let class = wire::<WireStorageClass>(json!({"provisioner": provisioner})).into_model();
        assert!(
            matches!(class, StorageObject::Class(class) if class.provisioner.as_deref() == driver)
        );
    }
}

#[test]
fn a_claim_is_bound_once_the_controller_says_so_and_the_old_annotation_names_its_class() {
    let claim = |annotations: Value| {
        let spec = json!({
            "storageClassName": "new",
            "volumeName": "pv",
            "accessModes": ["ReadWriteOncePod"],
            "resources": {"requests": {"storage": "1Gi"}},
        });
        match wire::<WireVolumeClaim>(
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )
        .into_model()
        {
            StorageObject::Claim(claim) => claim,
            other => panic!("{other:?}"),
        }
    };
    let early = claim(json!({"volume.beta.kubernetes.io/storage-class": "old"}));
    assert_eq!(
        (early.bound_to(), early.request.class.as_deref()),
        (None, Some("old"))
    );
    assert_eq!(
        (early.request.size, early.request.modes),
        (1 << 30, AccessModes::ONE_POD)
    );
    let bound = claim(json!({"pv.kubernetes.io/bind-completed": "yes"}));
    assert_eq!(bound.bound_to().unwrap(), "pv");
}

#[test]
fn a_capacity_without_a_topology_is_for_no_node_and_with_an_empty_one_for_all() {
    let capacity = |object| wire::<WireStorageCapacity>(object).into_model();
    assert!(capacity(json!({"capacity": "1Gi"})).is_none());
    let everywhere = capacity(json!({"capacity": "1Gi", "nodeTopology": {}}));
    assert!(matches!(everywhere, Some(StorageObject::Capacity(own)) if own.nodes.is_none()));
}

#[test]
fn a_csi_node_may_have_no_drivers_and_a_driver_no_limit() {
    let limits = |drivers: Value| match wire::<WireCsiNode>(json!({"spec": {"drivers": drivers}}))
        .into_model()
    {
        StorageObject::Limits(_, limits) => limits,
        other => panic!("{other:?}"),
    };
    assert_eq!(limits(Value::Null), []);
    let drivers = json!([{"name": "a"}, {"name": "b", "allocatable": {"count": 0}}]);
    assert_eq!(limits(drivers), [("b".into(), 0)]);
}

#[test]
fn a_pods_images_are_found_under_the_names_that_a_runtime_reports() {
    let names = [
        "docker.io/library/nginx:latest",
        "example.com/a@sha256:12",
        "example.com:5000/b:v1",
    ];
    let images = json!([{"names": names, "sizeBytes": 5 << 20}, {"names": null}]);
    let node = wire::<WireNode>(json!({"status": {"images": images}})).into_model();
    for (name, found) in [
        ("nginx", true),
        ("example.com/a:v3@sha256:12", true),
        ("example.com:5000/b:v1", true),
        ("example.com:5000/b", false),
        ("nginx:1", false),
    ] {
        let shape = pod(json!({"initContainers": [{"image": name}]})).shape;
        assert_eq!(shape.images, [ImageId::of(name)]);
        assert_eq!(
            node.images.mebibytes(shape.images[0]),
            found.then_some(5),
            "{name}"
        );
    }
}
