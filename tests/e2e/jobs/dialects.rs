//! Other projects' PodGroups.

use kube::api::Patch;
use muster::unstable::api::provisioning_request::ProvisioningRequest;

use super::*;
use crate::providers::upstream_crd;

fn gpu_pod(name: &str) -> Draft<Pod> {
    pod(name).gpus(8)
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_coscheduling_groups_start_whole_and_only_musters_get_a_status() {
    const LABEL: &str = "scheduling.x-k8s.io/pod-group";
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(1));
    cluster.create(gang("g", 1));
    cluster.create(gpu_pod("g-0").label(LABEL, "g"));
    let missing = cluster.await_reason("g-0", "PodGroupNotFound");
    assert_contains(&missing, "scheduling.x-k8s.io/g");

    let groups = Installed::new(&cluster, upstream_crd("scheduling.x-k8s.io_podgroups.yaml"));
    groups.create("theirs", json!({"minMember": 1}));
    let theirs = pod("theirs").label(LABEL, "theirs");
    cluster.create(theirs.spec(json!({"schedulerName": "default-scheduler"})));
    groups.create("g", json!({"minMember": 2}));
    groups.await_phase("g", "Pending");
    cluster.create(gpu_pod("g-1").label(LABEL, "g"));
    groups.await_phase("g", "Scheduling");
    assert_eq!(running(&cluster, "g-"), [""; 0]);

    cluster.create_all(gpu_nodes(2).skip(1));
    assert_eq!(groups.await_phase("g", "Running")["running"], 2);
    // As coscheduling's controller says until the containers run. Answering it would never end.
    cluster.settle();
    let other_words = Patch::Merge(json!({"status": {"phase": "Scheduling", "occupiedBy": "x"}}));
    block_on(
        groups
            .api()
            .patch_status("g", &Default::default(), &other_words),
    )
    .unwrap();
    cluster.settle();
    assert_eq!(groups.status("g")["phase"], "Scheduling");

    cluster.end_pods(["g-0", "g-1"], PodEnd::Succeeded);
    let status = groups.await_phase("g", "Finished");
    assert_eq!(
        (&status["succeeded"], &status["occupiedBy"]),
        (&json!(2), &json!("x"))
    );
    assert_eq!(groups.status("theirs"), Value::Null);
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn upstream_volcano_groups_are_admitted_before_they_have_pods_and_buy_their_nodes() {
    let mut cluster = Cluster::start();
    cluster.never_reuse();
    let crd = upstream_crd("scheduling.volcano.sh_podgroups.yaml");
    let groups = Installed::new(&cluster, crd.clone());
    groups.create(
        "g",
        json!({"minMember": 2, "minTaskMember": {"ps": 1, "worker": 1}}),
    );
    groups.create(
        "near",
        json!({"minMember": 1, "networkTopology": {"highestTierAllowed": 1}}),
    );
    let member = |name: &str, group: &str, task: &str| {
        let pod = annotated(gpu_pod(name), "scheduling.k8s.io/group-name", group);
        annotated(pod, "volcano.sh/task-spec", task)
    };
    cluster.create(member("near", "near", "worker"));
    let refused = cluster.await_reason("near", "UnsupportedConstraint");
    assert_contains(&refused, "a hard spec.networkTopology");
    groups.await_phase("near", "Inqueue");
    assert_eq!(groups.status("g"), Value::Null, "it may be Volcano's own");
    std::mem::forget(groups);

    cluster.muster().kill();
    cluster.start_muster(&["--scheduler-name=volcano", "--provisioning=external"]);
    let groups = Installed::new(&cluster, crd);
    groups.await_phase("g", "Inqueue");
    for (name, task) in [("g-0", "ps"), ("g-1", "worker")] {
        cluster.create(member(name, "g", task).spec(json!({"schedulerName": "volcano"})));
    }
    let request = eventually("the request", || {
        cluster.list::<ProvisioningRequest>().pop()
    });
    let owner = &request.owner_references()[0];
    assert_eq!(
        (&*owner.api_version, &*owner.name),
        ("scheduling.volcano.sh/v1beta1", "g")
    );
    let condition = || groups.status("g")["conditions"][0].take();
    eventually_eq(|| condition()["reason"].take(), "NotEnoughResources");

    cluster.create_all(gpu_nodes(2));
    assert_eq!(groups.await_phase("g", "Running")["running"], 2);
    assert_eq!(condition()["type"], "Scheduled");
    cluster.end_pods(["g-0", "g-1"], PodEnd::Succeeded);
    groups.await_phase("g", "Completed");
    let version = || block_on(groups.api().get("g")).unwrap().resource_version();
    let before = version();
    cluster.create(gang("tick", 1));
    eventually("a later status", || cluster.get::<PodGroup>("tick")?.status);
    assert_eq!(version(), before);
}
