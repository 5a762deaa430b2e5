//! Gangs derived from owners. Jobs and StatefulSets have their real controllers.

use super::*;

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
    assert_eq!(minimums(&cluster, "StatefulSet/ordered"), [1]);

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

#[test]
fn annotations_set_the_groups_fields_and_a_change_holds_from_the_next_start() {
    let cluster = Cluster::start();
    cluster.create(priority_class("batch", 0));
    let marks = |pairs: &[(&str, &str)]| {
        let pairs = pairs
            .iter()
            .map(|(key, value)| (format!("scheduling.muster.dev/{key}"), *value));
        json!({"annotations": Value::from_iter(pairs)})
    };
    let all = marks(&[
        ("topology", "zone, rack=Preferred"),
        ("disruption-mode", "all"),
        ("provisioning", "false"),
        ("preemption-policy", "Never"),
        ("priority-class-name", "batch"),
        ("min-count", "1"),
    ]);
    let spec = json!({"parallelism": 2, "template": plain_template(pod("").gpus(8))});
    cluster.create(with_metadata(Draft::<Job>::new("train").spec(spec), all));
    let group = || groups_of(&cluster, "Job/train").pop();
    assert_eq!(
        json!(eventually("the group", group).spec),
        json!({
            "schedulingPolicy": {"gang": {"minCount": 1}},
            "schedulingConstraints": {"topology": [{"key": "zone", "mode": "Required"}, {"key": "rack", "mode": "Preferred"}]},
            "disruptionMode": {"all": {}},
            "provisioning": {"enabled": false},
            "preemptionPolicy": "Never",
            "priorityClassName": "batch",
        })
    );
    cluster.create_all(gpu_nodes(2));
    cluster.settle();
    assert_eq!(running(&cluster, "train"), [""; 0], "no node has a zone");

    let changed = marks(&[("topology", "zone=Preferred"), ("provisioning", "true")]);
    cluster.patch::<Job>("train", json!({"metadata": changed}));
    await_running(&cluster, "train", 2);
    let spec = group().unwrap().spec;
    assert_eq!(
        (
            spec.scheduling_constraints.unwrap().topology.len(),
            spec.provisioning.unwrap().enabled
        ),
        (1, true)
    );
}

/// What a kubelet reports of a pod that exits with 0 as its node shuts down, whatever its `restartPolicy`.
fn shut_down(cluster: &Cluster, pod: &str) {
    eventually_eq(
        || json!(cluster.get::<Pod>(pod))["status"]["phase"].take(),
        "Running",
    );
    let status = json!({"status": {"phase": "Succeeded"}}).to_string();
    cluster.kubectl(&[
        "patch",
        "pod",
        pod,
        "--subresource=status",
        "--type=merge",
        "--patch",
        &status,
    ]);
}

#[test]
fn members_that_exit_with_0_as_their_nodes_shut_down_are_replaced_together() {
    let mut cluster = Cluster::start();
    cluster.create_all(gpu_nodes(4));
    let set = replicas::<StatefulSet>("set", 3, asking(pod("").gpus(8)));
    cluster.create(set.spec(json!({"podManagementPolicy": "Parallel"})));
    await_running(&cluster, "set", 3);
    let stopped = ["set-0", "set-1"].map(|name| cluster.get::<Pod>(name).unwrap());
    for pod in &stopped {
        cluster.kubectl(&["cordon", &cluster.await_bound(&pod.name_any())]);
    }
    cluster.settle();
    // The first replacement could take the spare node, so it must not come before the second has ended.

    cluster.muster().kill();
    ["set-0", "set-1"]
        .iter()
        .for_each(|pod| shut_down(&cluster, pod));
    for old in &stopped {
        eventually("the replacement", || {
            cluster
                .get::<Pod>(&old.name_any())
                .filter(|it| it.uid() != old.uid())
        });
    }
    cluster.start_muster(&[]);
    cluster.await_message("set-0", "Unschedulable", "needs room for 2 members");

    cluster.create_all(gpu_nodes(5).skip(4));
    await_running(&cluster, "set", 3);
    shut_down(&cluster, "set-2");
    let group = groups_of(&cluster, "StatefulSet/set").remove(0).name_any();
    cluster.settle();
    assert!(
        cluster
            .status_history(&group)
            .iter()
            .all(|it| it.pods.succeeded == 0)
    );
    cluster.delete::<StatefulSet>("set");
}
