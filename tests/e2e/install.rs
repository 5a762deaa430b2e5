//! The manifests, and the smoke suite.

mod empty_cluster;
mod upgrade;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Client;

use crate::support::*;

fn can(cluster: &Cluster, user: &str, request: &str) -> bool {
    let mut arguments = vec!["auth", "can-i", "--as", user];
    arguments.extend(request.split(' '));
    match cluster.try_kubectl(&arguments, "") {
        Ok(answer) => answer.trim() == "yes",
        Err(answer) if answer.starts_with("no\n") => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn muster_gets_the_priority_level_of_kube_scheduler() {
    let cluster = Cluster::without_muster();
    let classify = |user: &str| {
        let mut config = cluster.control_plane().config();
        config.auth_info.impersonate = Some(user.to_owned());
        block_on(async {
            let request = http::Request::get("/api/v1/nodes").body(Vec::new().into());
            let client = Client::try_from(config).unwrap();
            let response = client.send(request.unwrap()).await.unwrap();
            assert_eq!(response.status(), 200);
            ["flowschema", "prioritylevel"].map(|what| {
                let uid = &response.headers()[format!("x-kubernetes-pf-{what}-uid")];
                Some(uid.to_str().unwrap().to_owned())
            })
        })
    };
    let schema = cluster.get::<FlowSchema>("muster").unwrap().uid();
    let high = cluster.get::<PriorityLevelConfiguration>("workload-high");
    let high = high.unwrap().uid();
    assert_eq!(classify("system:kube-scheduler")[1], high);
    eventually_eq(|| classify(SERVICE_ACCOUNT), [schema, high]);
}

#[test]
fn muster_may_block_the_deletion_of_a_workload_but_not_make_pods_or_read_secrets() {
    let cluster = Cluster::without_muster();
    let can = |request| can(&cluster, SERVICE_ACCOUNT, request);
    assert!(can("update workloads --subresource=finalizers"));
    for request in [
        "create pods",
        "patch pods",
        "deletecollection pods",
        "create nodegroups -A",
        "patch queues.scheduling.muster.dev -A",
        "get secrets",
        "patch workloads",
    ] {
        assert!(!can(request), "Muster can {request}");
    }
}

#[test]
fn the_built_in_roles_cover_workloads_and_groups() {
    let cluster = Cluster::without_muster();
    for role in ["admin", "edit", "view"] {
        let (role_flag, user_flag) = (format!("--clusterrole={role}"), format!("--user={role}"));
        cluster.kubectl(&["create", "rolebinding", role, &role_flag, &user_flag]);
        eventually_eq(|| can(&cluster, role, "list workloads"), true);
        // On a new control plane, the roles may still be gathering their rules.
        eventually_eq(|| can(&cluster, role, "create workloads"), role != "view");
        assert_eq!(can(&cluster, role, "delete podgroups"), role != "view");
        for kind in ["provisioningrequests", "podtemplates"] {
            assert!(can(&cluster, role, &format!("list {kind}")));
            assert_eq!(
                can(&cluster, role, &format!("create {kind}")),
                role != "view"
            );
        }
        for kind in ["podgroups", "provisioningrequests"] {
            assert!(!can(
                &cluster,
                role,
                &format!("update {kind} --subresource=status")
            ));
        }
    }
}

#[test]
fn only_their_own_role_may_change_queues() {
    let cluster = Cluster::without_muster();
    for (role, may_change) in [("admin", false), ("muster-queue-admin", true)] {
        let user = format!("queues-{role}");
        let (role_flag, user_flag) = (format!("--clusterrole={role}"), format!("--user={user}"));
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            &user,
            &role_flag,
            &user_flag,
        ]);
        let can = |request| can(&cluster, &user, request);
        eventually_eq(|| can("list queues.scheduling.muster.dev -A"), true);
        assert_eq!(can("patch queues.scheduling.muster.dev -A"), may_change);
    }
}

#[test]
fn only_their_own_role_may_change_node_groups() {
    let cluster = Cluster::without_muster();
    for (role, may_change) in [("admin", false), ("muster-node-group-admin", true)] {
        let user = format!("cluster-wide-{role}");
        let (role_flag, user_flag) = (format!("--clusterrole={role}"), format!("--user={user}"));
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            &user,
            &role_flag,
            &user_flag,
        ]);
        eventually_eq(|| can(&cluster, &user, "list nodegroups -A"), true);
        assert_eq!(can(&cluster, &user, "patch nodegroups -A"), may_change);
        assert!(!can(
            &cluster,
            &user,
            "update nodegroups --subresource=status -A"
        ));
    }
}

#[test]
#[should_panic(expected = "RBAC refused requests of Muster's")]
fn a_missing_permission_fails_a_test_that_would_otherwise_pass() {
    let mut cluster = Cluster::without_muster();
    let mut rules = cluster.get::<ClusterRole>("muster").unwrap().rules.unwrap();
    rules.retain(|rule| rule.resources != Some(vec!["events".into()]));
    cluster.patch::<ClusterRole>("muster", json!({"rules": rules}));
    eventually_eq(
        || can(&cluster, SERVICE_ACCOUNT, "create events.events.k8s.io"),
        false,
    );
    cluster.start_muster(&[]);
    cluster.create(node("a"));
    cluster.create(pod("p"));
    cluster.await_bound("p");
    eventually("the event to be tried", || {
        let tried = cluster
            .muster()
            .metric("muster_writes_total", &[("lane", "event")]);
        tried.filter(|count| *count > 0.0)
    });
}

#[test]
fn the_smoke_suite_passes_and_cleans_up() {
    let cluster = Cluster::start();
    cluster.create_all([node("a"), node("b")]);
    let mut smoke = cluster.script("tests/smoke.sh");
    smoke.env("SMOKE_CLUSTER_WIDE", "true");
    let output = block_on(cluster.control_plane().spawn(smoke).unwrap().output()).unwrap();
    assert_contains(&output, "ok: a ProvisioningRequest gets all its nodes");
    assert_eq!(cluster.list::<Node>().len(), 2);
    assert_eq!(cluster.list::<ResourceSlice>(), []);

    let mut left = cluster.list::<Namespace>();
    left.retain(|n| {
        n.name_any().starts_with("muster-smoke") && n.metadata.deletion_timestamp.is_none()
    });
    assert_eq!(left, []);
}
