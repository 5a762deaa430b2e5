//! Volumes and images, with Kubernetes' own volume and ephemeral-volume controllers.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment};

use crate::support::*;

const HOST: &str = "kubernetes.io/hostname";

/// Nodes of 8 GPUs, each in the zone of its first letter, and the classes `disk` and `local`.
fn cluster_with(nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::without_muster();
    // These come first, since the volume controller binds a claim at once if it has not seen its class.
    let local = storage_class("local").with(json!({"provisioner": "kubernetes.io/no-provisioner"}));
    cluster.create_all([storage_class("disk"), local]);
    cluster.create_all((nodes.iter()).map(|name| node(name).gpus(8).label(ZONE_LABEL, &name[..1])));
    cluster.start_muster(&[]);
    cluster
}

/// The watches are independent, so a pod may pass through other reasons first.
#[track_caller]
fn await_saying(cluster: &Cluster, pod: &str, part: &str) {
    eventually(&format!("pod {pod} to say {part:?}"), || {
        let condition = cluster.scheduled_condition(pod)?;
        assert_eq!(condition.status, "False", "pod {pod} was bound");
        condition.message?.find(part)
    });
}

#[test]
fn a_gang_with_ephemeral_volumes_outlasts_a_failed_provisioning_and_a_restart_and_starts_whole() {
    let mut cluster = cluster_with(&["a1", "b1"]);
    cluster.create(gang("g", 3));
    cluster.create_all(members("g", 3).map(|pod| pod.with_ephemeral_volume("disk")));
    cluster.await_phase("g", Phase::Unschedulable);
    let claims = ["g-0-tmp", "g-1-tmp", "g-2-tmp"];
    assert_eq!(
        claims.map(|claim| cluster.selected_node(claim)),
        [None, None, None]
    );

    cluster.create_all(["b2", "b3"].map(|name| node(name).gpus(8).label(ZONE_LABEL, "b")));
    let [.., failed] = claims.map(|claim| cluster.await_selected_node(claim));
    eventually("the event", || {
        cluster
            .event_reasons("g-2")
            .contains(&"BindingVolumes".into())
            .then_some(())
    });
    cluster.fail_provisioning("g-2-tmp");
    assert_ne!(cluster.await_selected_node("g-2-tmp"), failed);
    let nodes = claims.map(|claim| cluster.await_selected_node(claim));
    for (pod, node) in ["g-0", "g-1", "g-2"].into_iter().zip(&nodes) {
        eventually_eq(|| cluster.nomination(pod), Some(node.clone()));
    }

    cluster.muster().kill();
    cluster.provision("g-0-tmp");
    cluster.provision("g-1-tmp");
    cluster.create(patient_class("high", 1000));
    cluster.create(
        pod("rival")
            .gpus(8)
            .priority_class("high")
            .spec(json!({"nodeSelector": {HOST: nodes[2]}})),
    );
    cluster.start_muster(&[]);
    eventually_eq(
        || (cluster.group_status("g").waiting).map(|waiting| waiting.message),
        Some(
            "waiting for its volumes to be bound, such as PersistentVolumeClaim g-2-tmp".to_owned(),
        ),
    );
    assert_eq!(cluster.ever_bound("g"), 0);
    cluster.provision("g-2-tmp");
    cluster.await_running("g", 3);
    assert_eq!(cluster.await_bound("g-2"), nodes[2]);
    await_saying(&cluster, "rival", "Insufficient nvidia.com/gpu");
}

#[test]
fn a_gang_takes_free_volumes_only_once_there_is_one_for_each_member() {
    let cluster = cluster_with(&["a1", "a2", "b1"]);
    cluster.create(volume("zonal", "local", (ZONE_LABEL, "a")));
    cluster.create(gang("g", 2));
    cluster.create_all(["c0", "c1"].map(|name| volume_claim(name, "local")));
    cluster.create_all([member("g", 0).mounting("c0"), member("g", 1).mounting("c1")]);
    await_saying(
        &cluster,
        "g-0",
        "didn't find available persistent volumes to bind",
    );
    let claim_of = |name| {
        cluster
            .get::<PersistentVolume>(name)
            .unwrap()
            .spec
            .unwrap()
            .claim_ref
    };
    assert_eq!(claim_of("zonal"), None);

    // It is the larger, so that the first member would rather have the one that the second needs.
    cluster.create(
        volume("local", "local", (HOST, "a1")).spec(json!({"capacity": {"storage": "2Gi"}})),
    );
    for (pod, claim) in [("g-0", "c0"), ("g-1", "c1")] {
        let volume = if cluster.await_bound(pod) == "a1" {
            "local"
        } else {
            "zonal"
        };
        assert_eq!(claim_of(volume).unwrap().name.unwrap(), claim);
    }
}

#[test]
fn lone_pods_obey_each_rule_and_go_on_when_its_cause_has_gone() {
    let cluster = cluster_with(&["a1", "b1"]);
    let on = |node: &str| json!({"nodeSelector": {HOST: node}});

    cluster.create(storage_class("now").with(json!({"volumeBindingMode": "Immediate"})));
    cluster.create(pod("first").mounting("once"));
    await_saying(
        &cluster,
        "first",
        "PersistentVolumeClaim once does not exist",
    );
    cluster.create(volume_claim("once", "now").spec(json!({"accessModes": ["ReadWriteOncePod"]})));
    await_saying(
        &cluster,
        "first",
        "its StorageClass now binds without waiting",
    );
    cluster.provision_in("once", "b");
    assert_eq!(cluster.await_bound("first"), "b1");
    cluster.create(pod("second").mounting("once"));
    await_saying(
        &cluster,
        "second",
        "ReadWriteOncePod access mode already in-use",
    );

    let driver = json!({"name": CSI_DRIVER, "nodeID": "b1", "allocatable": {"count": 1}});
    cluster.create(Draft::<CSINode>::new("b1").spec(json!({"drivers": [driver]})));
    let source = json!({"persistentVolumeName": "for-once"});
    cluster.create(
        Draft::<VolumeAttachment>::new("once")
            .spec(json!({"attacher": CSI_DRIVER, "nodeName": "b1", "source": source})),
    );
    cluster.create(volume_claim("stranger-tmp", "disk"));
    cluster.create(pod("stranger").with_ephemeral_volume("disk"));
    await_saying(&cluster, "stranger", "was not made for this pod");
    cluster.create(pod("third").with_ephemeral_volume("disk").spec(on("b1")));
    await_saying(&cluster, "third", "exceed max volume count");
    cluster.delete::<Pod>("first");
    await_saying(&cluster, "second", "exceed max volume count");
    cluster.delete::<Pod>("third");
    cluster.delete::<VolumeAttachment>("once");
    assert_eq!(cluster.await_bound("second"), "b1");

    let disk = json!({"volumes": [{"name": "d", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2026-01.com.example:d", "lun": 0}}]});
    cluster.create(pod("writer").spec(disk.clone()).on_node("a1"));
    cluster.create(pod("rival").spec(disk).spec(on("a1")));
    await_saying(&cluster, "rival", "had no available disk");
    cluster.delete::<Pod>("writer");
    cluster.await_bound("rival");
}

#[test]
fn a_new_volume_goes_where_its_class_allows_and_its_driver_has_capacity() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all(["a1", "b1", "b2"].map(|name| node(name).label(ZONE_LABEL, &name[..1])));
    let zone_b = json!({"matchLabelExpressions": [{"key": ZONE_LABEL, "values": ["b"]}]});
    cluster.create(storage_class("disk").with(json!({"allowedTopologies": [zone_b]})));
    cluster.create(Draft::<CSIDriver>::new(CSI_DRIVER).spec(json!({"storageCapacity": true})));
    let capacity = |node: &str, size: &str| {
        let topology = json!({"matchLabels": {HOST: node}});
        Draft::<CSIStorageCapacity>::new(node)
            .with(json!({"storageClassName": "disk", "nodeTopology": topology, "capacity": size}))
    };
    cluster.create_all([capacity("a1", "1Ti"), capacity("b1", "1023Mi")]);
    cluster.start_muster(&["--volume-binding-timeout=1s"]);
    cluster.create(pod("p").with_ephemeral_volume("disk"));
    await_saying(&cluster, "p", "2 node(s) did not have enough free storage");
    cluster.create(capacity("b2", "1Gi"));
    await_saying(
        &cluster,
        "p",
        "PersistentVolumeClaim p-tmp was not bound in time",
    );
    assert_eq!(cluster.provision("p-tmp"), "b2");
    assert_contains(&cluster.await_bound("p"), "b");
    let claim = cluster.get::<PersistentVolumeClaim>("p-tmp").unwrap();
    assert_eq!(claim.spec.unwrap().volume_name.unwrap(), "for-p-tmp");
}

#[test]
fn a_pod_goes_to_the_node_that_has_its_image() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all([node("a"), node("b"), node("c")]);
    let image = json!({"names": ["docker.io/library/model:v1"], "sizeBytes": 1 << 30});
    cluster.patch_status::<Node>("b", json!({"images": [image]}));
    cluster.start_muster(&[]);
    cluster.create(pod("p").container(json!({"image": "model:v1"})));
    assert_eq!(cluster.await_bound("p"), "b");
}
