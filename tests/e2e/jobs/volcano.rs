//! Muster in the place of Volcano's scheduler. The tests play its controller.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::*;
use crate::capacity::prelude::{Market, gpu_group};
use crate::providers::upstream_crd;

const GROUP: &str = "scheduling.k8s.io/group-name";

fn standing_in() -> Cluster {
    let mut cluster = Cluster::without_muster();
    cluster.start_muster(&["--scheduler-name=volcano", "--scheduler-name=muster"]);
    cluster
}

fn groups(cluster: &Cluster) -> Installed<'_> {
    Installed::new(
        cluster,
        upstream_crd("scheduling.volcano.sh_podgroups.yaml"),
    )
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_groups_start_only_with_room_for_their_min_resources() {
    let cluster = standing_in();
    let groups = groups(&cluster);
    cluster.create(node("a").cpu(6));
    for name in ["one", "two"] {
        groups.create(name, json!({"minMember": 1, "minResources": {"cpu": 6}}));
    }
    let member = |group: &str, role: &str, cpus: u32| {
        annotated(pod(&format!("{group}-{role}")).cpu(cpus), GROUP, group)
    };
    cluster.create(member("one", "driver", 2));
    cluster.await_bound("one-driver");
    cluster.create(member("two", "driver", 2));
    cluster.await_message("two-driver", "Unschedulable", "minResources");
    cluster.create(member("one", "executor", 4));
    cluster.await_bound("one-executor");

    cluster.end_pods(["one-driver", "one-executor"], PodEnd::Succeeded);
    cluster.await_bound("two-driver");
    let run = || {
        block_on(groups.api().get("one"))
            .unwrap()
            .annotations()
            .get("scheduling.muster.dev/run")
            .cloned()
    };
    eventually("the run", || {
        run().filter(|it| it.contains(r#""succeeded":2"#))
    });
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_coscheduling_groups_buy_for_their_min_resources() {
    let market = Market::with([gpu_group("g", 9)]);
    let groups = Installed::new(&market, upstream_crd("scheduling.x-k8s.io_podgroups.yaml"));
    groups.create(
        "g",
        json!({"minMember": 1, "minResources": {"nvidia.com/gpu": "24"}}),
    );
    let member = |index: u32| {
        pod(&format!("g-{index}"))
            .gpus(8)
            .label("scheduling.x-k8s.io/pod-group", "g")
    };
    market.create(member(0));
    market.await_bound("g-0");
    market.create_all([member(1), member(2)]);
    await_running(&market, "g-", 3);
    assert_eq!(
        (market.sizes("g"), market.requests_ever().len()),
        (vec![0, 3], 1)
    );
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_groups_are_admitted_only_as_the_quota_holds_them() {
    let cluster = standing_in();
    let groups = groups(&cluster);
    cluster.create_all(gpu_nodes(4));
    cluster.create(
        Draft::<ResourceQuota>::new("gpus")
            .spec(json!({"hard": {"requests.nvidia.com/gpu": "16"}})),
    );
    eventually("the quota's status", || {
        cluster.get::<ResourceQuota>("gpus")?.status?.used
    });
    cluster.settle();
    for name in ["one", "two"] {
        groups.create(
            name,
            json!({"minMember": 2, "minResources": {"nvidia.com/gpu": "16"}}),
        );
    }
    groups.await_phase("one", "Inqueue");
    let message = groups.await_phase("two", "Pending")["conditions"][0]["message"].to_string();
    assert_contains(&message, "ResourceQuota gpus has too little nvidia.com/gpu");

    cluster.create_all(["one-0", "one-1"].map(|name| annotated(pod(name).gpus(8), GROUP, "one")));
    groups.await_phase("one", "Running");
    assert_eq!(groups.status("two")["phase"], "Pending");
    cluster.end_pods(["one-0", "one-1"], PodEnd::Succeeded);
    groups.await_phase("two", "Inqueue");
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_plain_workloads_wait_for_the_group_that_the_controller_gives_them() {
    let cluster = standing_in();
    let groups = groups(&cluster);
    cluster.create_all(gpu_nodes(1));
    let deployment = replicas::<Deployment>(
        "serve",
        2,
        pod("").gpus(8).spec(json!({"schedulerName": "volcano"})),
    );
    cluster.create(with_metadata(
        deployment,
        json!({"annotations": {"scheduling.volcano.sh/group-min-member": "2"}}),
    ));
    let pods = eventually("the pods", || {
        Some(cluster.list::<Pod>()).filter(|it| it.len() == 2)
    });
    pods.iter().for_each(|it| {
        cluster.await_message(&it.name_any(), "PodGroupNotFound", "Volcano's controller")
    });

    groups.create("g", json!({"minMember": 2}));
    for pod in &pods {
        cluster.patch::<Pod>(
            &pod.name_any(),
            json!({"metadata": {"annotations": {GROUP: "g"}}}),
        );
    }
    cluster.await_reason(&pods[0].name_any(), "Unschedulable");
    cluster.create_all(gpu_nodes(2).skip(1));
    await_running(&cluster, "serve", 2);
    cluster.delete::<Deployment>("serve");
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_group_whose_minimum_counts_a_later_stage_starts_stage_by_stage() {
    let cluster = standing_in();
    let groups = groups(&cluster);
    let jobs = Installed::new(&cluster, stand_in("kubeflow.org", "v2beta1", "MPIJob"));
    cluster.create_all(gpu_nodes(2));
    let role =
        |replicas: u32| json!({"replicas": replicas, "template": plain_template(pod("").gpus(8))});
    let roles = json!({"Launcher": role(1), "Worker": role(2)});
    let job = jobs.create(
        "mpi",
        json!({"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles}),
    );
    let member = |name: &str, role: &str| {
        let labels = json!({
            "training.kubeflow.org/operator-name": "mpi-operator",
            "training.kubeflow.org/job-name": "mpi",
            "training.kubeflow.org/job-role": role,
        });
        with_metadata(
            annotated(pod(name).gpus(8), GROUP, "mpi"),
            json!({"labels": labels, "ownerReferences": [job]}),
        )
    };
    cluster.create_all([member("w0", "worker"), member("w1", "worker")]);
    cluster.await_message("w0", "PodGroupNotFound", "scheduling.volcano.sh/mpi");
    groups.create("mpi", json!({"minMember": 3}));
    cluster.await_message("w0", "Unschedulable", "needs room for 3 members");

    cluster.create_all(gpu_nodes(3).skip(2));
    await_running(&cluster, "w", 2);
    cluster.create(pod("stranger").gpus(8));
    cluster.await_reason("stranger", "Unschedulable");
    cluster.create(member("launcher", "launcher"));
    cluster.await_bound("launcher");
}

#[test]
fn volcanos_queues_are_enforced_under_its_scheduler_name() {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    let mut crd = stand_in("scheduling.volcano.sh", "v1beta1", "Queue");
    crd.spec.scope = "Cluster".into();
    cluster.apply(&json!(crd).to_string()).unwrap();
    let queue = |cpus: u32| {
        let (metadata, spec) = (json!({"name": "v"}), json!({"capability": {"cpu": cpus}}));
        json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": metadata, "spec": spec}).to_string()
    };
    cluster.apply(&queue(1)).unwrap();
    cluster.start_muster(&["--scheduler-name=volcano", "--scheduler-name=muster"]);
    cluster.create(node("a").cpu(4));
    cluster.create(annotated(
        pod("p").cpu(2),
        "scheduling.volcano.sh/queue-name",
        "v",
    ));
    cluster.await_reason("p", "QueueLimitExceeded");
    cluster.apply(&queue(2)).unwrap();
    cluster.await_bound("p");
}
