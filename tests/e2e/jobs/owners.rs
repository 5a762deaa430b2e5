//! Gangs derived from owners. Jobs and StatefulSets have their real controllers.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;

use super::*;

fn asking(pod: Draft<Pod>) -> Draft<Pod> {
    annotated(pod, "scheduling.muster.dev/gang", "true")
}

fn template(pod: Draft<Pod>) -> Value {
    let mut template = json!(asking(pod).label("app", "a").into_object());
    json!({"metadata": {"labels": template["metadata"]["labels"].take(), "annotations": template["metadata"]["annotations"].take()}, "spec": template["spec"].take()})
}

/// The groups of an owner, such as `Job/train`.
fn groups_of(cluster: &Cluster, owner: &str) -> Vec<PodGroup> {
    let mut groups = cluster.list::<PodGroup>();
    groups.retain(|group| group.annotations()["scheduling.muster.dev/derived-from"] == owner);
    groups
}

fn minimums(cluster: &Cluster, owner: &str) -> Vec<i32> {
    let groups = groups_of(cluster, owner).into_iter();
    let mut all = Vec::from_iter(groups.map(|g| g.spec.scheduling_policy.gang.unwrap().min_count));
    all.sort();
    all
}

#[test]
fn a_job_starts_whole_and_its_smaller_last_wave_too() {
    let mut cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    let spec = json!({"parallelism": 3, "completions": 5, "template": template(pod("").gpus(8))});
    cluster.create(Draft::<Job>::new("train").spec(spec));
    let group = eventually("the group", || groups_of(&cluster, "Job/train").pop()).name_any();
    cluster.await_phase(&group, Phase::Unschedulable);
    assert_eq!(running(&cluster, "train"), [""; 0]);

    cluster.create_all(gpu_nodes(3).skip(2));
    let first_wave = await_running(&cluster, "train", 3);
    cluster.await_phase(&group, Phase::Scheduled);
    cluster.muster().kill();
    cluster.end_pods(first_wave, PodEnd::Succeeded);
    cluster.start_muster(&[]);
    cluster.end_pods(await_running(&cluster, "train", 2), PodEnd::Succeeded);
    cluster.kubectl(&["wait", "--for=condition=Complete", "job/train"]);
    cluster.await_phase(&group, Phase::Finished);

    cluster.delete::<Job>("train");
    eventually_eq(|| cluster.list::<PodGroup>().len(), 0);
}

#[test]
fn a_parallel_stateful_set_grows_whole_and_an_ordered_one_does_not_deadlock() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(2));
    for (name, policy, gpus) in [("ordered", "OrderedReady", 0), ("wide", "Parallel", 8)] {
        let member = pod("").gpus(gpus).spec(json!({"restartPolicy": "Always"}));
        cluster.create(Draft::<StatefulSet>::new(name).spec(json!({
            "replicas": 2,
            "podManagementPolicy": policy,
            "selector": {"matchLabels": {"app": "a"}},
            "template": template(member),
        })));
        await_running(&cluster, name, 2);
    }
    assert_eq!(groups_of(&cluster, "StatefulSet/ordered"), []);

    cluster.patch::<StatefulSet>("wide", json!({"spec": {"replicas": 4}}));
    eventually_eq(|| minimums(&cluster, "StatefulSet/wide"), [4]);
    cluster.await_reason("wide-3", "Unschedulable");
    // Muster may hear of a new pod before the new size, so there is no room until it knows both.
    cluster.create_all(gpu_nodes(3).skip(2));
    cluster.settle();
    assert_eq!(running(&cluster, "wide").len(), 2);
    cluster.create_all(gpu_nodes(4).skip(3));
    await_running(&cluster, "wide", 4);
    for name in ["ordered", "wide"] {
        cluster.delete::<StatefulSet>(name);
    }
}

/// The test plays the operators, whose pods the unit tests of `api::wire::owners` describe in full.
#[test]
fn operators_jobs_are_gangs_though_their_definitions_come_after_muster() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let roles = json!({"Launcher": {}, "Worker": {"replicas": 1}});
    let kinds = [
        (
            "jobset.x-k8s.io",
            "v1alpha2",
            "JobSet",
            json!({"replicatedJobs": [{"name": "w", "replicas": 2}]}),
        ),
        (
            "leaderworkerset.x-k8s.io",
            "v1",
            "LeaderWorkerSet",
            json!({}),
        ),
        (
            "kubeflow.org",
            "v1",
            "PyTorchJob",
            json!({"pytorchReplicaSpecs": roles}),
        ),
        (
            "kubeflow.org",
            "v2beta1",
            "MPIJob",
            json!({"mpiReplicaSpecs": roles}),
        ),
        (
            "ray.io",
            "v1",
            "RayCluster",
            json!({"workerGroupSpecs": [{"replicas": 1}]}),
        ),
    ];
    let installed = (kinds.each_ref())
        .map(|(group, version, kind, _)| Installed::new(&cluster, stand_in(group, version, kind)));
    let mut families = Vec::new();
    for ((_, _, kind, spec), crd) in kinds.iter().zip(&installed) {
        let owner = crd.create("job", spec.clone());
        let metadata = match *kind {
            "JobSet" => json!({"labels": {
                "jobset.sigs.k8s.io/jobset-name": "job",
                "jobset.sigs.k8s.io/replicatedjob-name": "w",
            }}),
            "LeaderWorkerSet" => json!({
                "labels": {"leaderworkerset.sigs.k8s.io/name": "job"},
                "annotations": {"leaderworkerset.sigs.k8s.io/size": "2"},
            }),
            _ => json!({"ownerReferences": [owner]}),
        };
        families.push((*kind, metadata));
    }
    let of_kueue = json!({
        "labels": {"kueue.x-k8s.io/pod-group-name": "job"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    });
    families.push(("Pods", of_kueue));

    let add = |index: usize| {
        for (kind, metadata) in &families {
            let name = format!("member-{index}-{}", kind.to_lowercase());
            cluster.create(asking(pod(&name)).with(json!({"metadata": metadata})));
        }
    };
    add(0);
    for (kind, _) in &families {
        cluster.await_reason(
            &format!("member-0-{}", kind.to_lowercase()),
            "WaitingForMembers",
        );
        assert_eq!(minimums(&cluster, &format!("{kind}/job")), [2]);
    }
    add(1);
    await_running(&cluster, "member", 2 * families.len());

    let refusal = cluster.refuse_muster("podgroups", "true");
    let mut late = families.pop().unwrap().1;
    late["labels"]["kueue.x-k8s.io/pod-group-name"] = "late".into();
    cluster.create(asking(pod("late")).with(json!({"metadata": late})));
    cluster.await_message("late", "PodGroupNotFound", Refusal::MESSAGE);
    refusal.lift(&cluster);
    cluster.await_reason("late", "WaitingForMembers");
}
