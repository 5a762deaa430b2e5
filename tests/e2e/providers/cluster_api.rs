//! The `clusterApi` provider.

use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::Client;
use kube::client::Body;
use muster::unstable::model::InstanceState;
use muster::unstable::model::ProviderChange::{Grow, Shrink};

use super::fake_machines::{AWS_POOL, DELETE_MARK, DEPLOYMENT, FINALIZER, POOL};
use super::rig::{Rig, assert_refused, assert_unknown, remove};
use super::{FakeMachines, contract};
use crate::support::*;

fn start(cluster: &Cluster) -> (FakeMachines, Rig<'_>) {
    (
        FakeMachines::start(cluster),
        Rig::new(cluster, "clusterApi"),
    )
}

fn check_contract(kind: &'static str, start: impl FnOnce(&mut Cluster) -> FakeMachines) {
    let mut cluster = Cluster::without_muster();
    let machines = start(&mut cluster);
    let rig = Rig::new(&cluster, "clusterApi");
    contract::check(&rig, |name, stock| machines.add_group(kind, name, stock));
}

#[test]
fn a_deployment_keeps_the_contract() {
    check_contract(DEPLOYMENT, |cluster| FakeMachines::start(cluster));
}

#[test]
fn a_pool_keeps_the_contract() {
    check_contract(POOL, |cluster| FakeMachines::start(cluster));
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn an_upstream_deployment_keeps_the_contract() {
    check_contract(DEPLOYMENT, FakeMachines::start_upstream);
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn an_upstream_pool_keeps_the_contract() {
    check_contract(POOL, FakeMachines::start_upstream);
}

/// Runs `interference` once, just before the first write to a size goes out.
fn before_scaling(rig: &mut Rig, interference: impl Future<Output = ()> + Send + 'static) {
    let (client, once) = (rig.client.clone(), Mutex::new(Some(interference)));
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let scales = request.uri().path().ends_with("/scale");
        let (client, due) = (client.clone(), once.lock().unwrap().take_if(|_| scales));
        async move {
            if let Some(interference) = due {
                interference.await;
            }
            client.send(request).await
        }
    });
    rig.client = block_on(async { Client::new(service, "default") });
}

#[test]
fn a_size_that_changes_after_it_was_read_is_read_again() {
    let cluster = Cluster::without_muster();
    let (machines, mut rig) = start(&cluster);
    let provider = machines.add_group(DEPLOYMENT, "raced", 0);
    let mut kubectl = cluster.control_plane().kubectl();
    kubectl.args([
        "scale",
        "machinedeployment/raced",
        "--replicas=5",
        "-n",
        &cluster.namespace,
    ]);
    before_scaling(&mut rig, async {
        let scaled = tokio::process::Command::from(kubectl).output().await;
        assert!(scaled.unwrap().status.success());
    });
    let mut group = rig.group(|_| provider);
    group.change(Grow { to: 3 }).unwrap();
    assert_eq!(group.inspect().size, 5);
}

#[test]
fn a_write_that_hangs_ends_at_the_deadline() {
    let cluster = Cluster::without_muster();
    let (machines, mut rig) = start(&cluster);
    before_scaling(&mut rig, std::future::pending());
    rig.settings.api_timeout = Duration::from_secs(1);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 0));
    assert_unknown(group.change(Grow { to: 3 }), "no answer within 1s");
}

#[test]
fn the_mark_of_an_abandoned_removal_goes_before_the_size_drops() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 2));
    let all = group.grown(3, 2);
    let is_marked = || {
        machines
            .get("Machine", &all[1].id)
            .annotations()
            .contains_key(DELETE_MARK)
    };
    rig.fuse.set(2);
    group.change(remove(&all[1..])).unwrap_err();
    rig.fuse.set(i64::MAX);
    assert!(is_marked());

    group.change(Shrink { to: 2 }).unwrap();
    assert!(!is_marked());
    group.change(remove(&all[1..])).unwrap();
    assert_eq!(group.settled(1), all[..1]);
}

#[test]
fn refuses_what_could_cost_the_wrong_machine() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 10));
    let all = group.grown(2, 2);
    for (machine, set) in all.iter().zip(["old", "new"]) {
        let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineSet", "name": set, "uid": set});
        machines.patch(
            "Machine",
            &machine.id,
            json!({"metadata": {"ownerReferences": [owner]}}),
        );
    }
    assert_refused(group.change(remove(&all[..1])), "a rollout is under way");

    let managed = json!({"annotations": {"cluster.x-k8s.io/replicas-managed-by": ""}});
    machines.patch(DEPLOYMENT, &group.name, json!({"metadata": managed}));
    assert_refused(group.change(Grow { to: 3 }), "another autoscaler");
    assert_eq!(group.inspect().size, 2);
}

#[test]
fn a_pool_without_machines_is_emptied_whole_or_not_at_all() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(POOL, name, 0));
    group.change(Grow { to: 2 }).unwrap();
    let listed = json!({"providerIDList": ["fake://a", "fake://b"]});
    machines.patch(POOL, &group.name, json!({"spec": listed}));
    let all = group.inspect().instances;
    assert_refused(group.change(Shrink { to: 1 }), "would cost");
    assert_refused(
        group.change(remove(&all[..1])),
        "only be removed all at once",
    );
    group.change(remove(&all)).unwrap();
    let status = group.inspect();
    let states: Vec<_> = status.instances.into_iter().map(|i| i.state).collect();
    assert_eq!((status.size, states), (0, vec![InstanceState::Deleting; 2]));
}

#[test]
fn a_pool_whose_provider_ignores_the_mark_is_emptied_whole_or_not_at_all() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group_on(AWS_POOL, POOL, name, 10));
    let all = group.grown(2, 2);
    let hazards = group.inspect().hazards;
    assert!(hazards.decrease_may_end_instance && !hazards.listing_lag.is_zero());
    assert_refused(group.change(remove(&all[1..])), "the cloud picks");
    assert_eq!(group.settled(2), all);
    group.change(remove(&all)).unwrap();
    group.settled(0);
}

#[test]
fn a_mark_that_is_not_musters_stops_the_removal_of_other_machines() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 10));
    let all = group.grown(3, 3);
    let mark = json!({"metadata": {"annotations": {DELETE_MARK: "yes"}}});
    machines.patch("Machine", &all[0].id, mark);
    assert_refused(group.change(remove(&all[2..])), &all[0].id);
    group.change(remove(&all[..2])).unwrap();
    assert_eq!(group.settled(1), all[2..]);
}

#[test]
fn a_machine_that_absorbs_a_decrease_costs_no_other_and_leaves_no_mark_behind() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 10));
    let all = group.grown(4, 4);
    let finalizers = |list: &[&str]| {
        machines.patch(
            "Machine",
            &all[3].id,
            json!({"metadata": {"finalizers": list}}),
        )
    };
    finalizers(&[FINALIZER, "example.com/drain"]);
    machines.delete(&all[3].id);

    // It is cut short after the size has dropped, and the first Machine then finds work.
    rig.fuse.set(3);
    group.change(remove(&all[..1])).unwrap_err();
    rig.fuse.set(i64::MAX);
    finalizers(&[FINALIZER]);
    assert_eq!(group.settled(3), all[..3]);

    group.change(remove(&all[2..3])).unwrap();
    assert_eq!(group.settled(2), all[..2]);
}

#[test]
fn a_machine_is_not_deleted_while_its_set_would_replace_it() {
    let cluster = Cluster::without_muster();
    let (machines, mut rig) = start(&cluster);
    rig.settings.api_timeout = Duration::from_secs(3);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 10));
    let all = group.grown(2, 2);
    let standstill = machines.groups();
    assert_unknown(group.change(remove(&all[1..])), "no answer");
    let status = group.inspect();
    assert_eq!((status.size, &status.instances), (1, &all));
    drop(standstill);
    group.change(remove(&all[1..])).unwrap();
    assert_eq!(group.settled(1), all[..1]);
}

#[test]
fn each_way_of_pausing_is_reported_and_stops_every_change() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 1));
    let (all, name) = (group.grown(2, 1), group.name.clone());
    machines.add_cluster();
    let ways = [
        (
            "spec.paused",
            "/spec/paused",
            json!({"spec": {"paused": true}}),
        ),
        (
            "the annotation",
            "/metadata/annotations/cluster.x-k8s.io~1paused",
            json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}),
        ),
    ];
    for (kind, name) in [(DEPLOYMENT, name.as_str()), ("Cluster", "test")] {
        for (cause, field, mut patch) in ways.clone() {
            machines.patch(kind, name, patch.clone());
            let why = group.inspect().paused.unwrap();
            assert!(why.starts_with(kind) && why.contains(cause), "{why}");
            for change in [Grow { to: 3 }, Shrink { to: 1 }, remove(&all)] {
                assert_refused(group.change(change), &why);
            }
            patch.pointer_mut(field).unwrap().take();
            machines.patch(kind, name, patch);
            let status = group.inspect();
            assert_eq!((status.paused, status.size), (None, 2));
        }
    }
}

#[test]
fn a_role_that_may_not_read_clusters_goes_by_the_paused_condition() {
    Cluster::without_muster().with_refusals(|cluster| {
        let (machines, rig) = start(cluster);
        machines.add_cluster();
        machines.patch("Cluster", "test", json!({"spec": {"paused": true}}));
        let mut rules = json!(
            cluster
                .get::<ClusterRole>(&cluster.namespace)
                .unwrap()
                .rules
        );
        let readable = rules[0]["resources"].as_array_mut().unwrap();
        readable.retain(|resource| resource != "clusters");
        cluster.patch::<ClusterRole>(&cluster.namespace, json!({"rules": rules}));
        let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 1));
        eventually_eq(|| group.inspect().paused, None);
        group.grown(1, 1);

        let conditions = json!({"conditions": [{"type": "Paused", "status": "True"}]});
        machines.patch(
            DEPLOYMENT,
            &group.name,
            json!({"status": {"v1beta2": conditions}}),
        );
        assert_refused(group.change(Grow { to: 2 }), "the condition Paused");
    });
}

#[test]
fn another_bootstrap_template_is_another_kind_of_machine() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let mut group = rig.group(|name| machines.add_group(DEPLOYMENT, name, 1));
    let before = group.inspect();
    let spec =
        json!({"bootstrap": {"configRef": {"kind": "KubeadmConfigTemplate", "name": "new"}}});
    machines.patch(
        DEPLOYMENT,
        &group.name,
        json!({"spec": {"template": {"spec": spec}}}),
    );
    let after = group.inspect();
    assert_eq!(before.template, after.template);
    assert_ne!(before.machine, after.machine);
    assert_contains(&after.machine.unwrap(), &group.name);
}

#[test]
fn reaches_a_management_cluster_through_a_mounted_kubeconfig() {
    let cluster = Cluster::without_muster();
    let (machines, rig) = start(&cluster);
    let (plane, namespace) = (cluster.control_plane(), &cluster.namespace);
    let account = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "manager"});
    cluster.patch::<ClusterRoleBinding>(namespace, json!({"subjects": [account]}));
    cluster.kubectl(&["create", "serviceaccount", "manager"]);
    let kubeconfig = block_on(plane.kubeconfig_for_service_account(namespace, "manager")).unwrap();

    // The provider's own client has just lost its rights.
    let mut group = rig.group(|name| {
        let mut provider = machines.add_group(DEPLOYMENT, name, 10);
        provider["clusterApi"]["credentials"] = json!(namespace);
        provider
    });
    assert_refused(group.try_inspect(), "kubeconfig\": No such file");
    let folder = rig.settings.credentials_directory.join(namespace);
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("kubeconfig"), "users: a-secret").unwrap();
    let error = group.try_inspect().unwrap_err().to_string();
    assert!(
        error.contains("is not a kubeconfig") && !error.contains("a-secret"),
        "{error}"
    );
    std::fs::copy(kubeconfig, folder.join("kubeconfig")).unwrap();
    group.grown(1, 1);
}

#[test]
fn names_an_object_that_is_missing() {
    let cluster = Cluster::without_muster();
    let (_machines, rig) = start(&cluster);
    let target = json!({"namespace": cluster.namespace, "name": "typo"});
    let mut group = rig.group(|_| json!({"clusterApi": target}));
    assert_refused(group.try_inspect(), "\"typo\" not found");
}
