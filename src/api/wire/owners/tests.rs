//! The gangs that each owner's pods fall into.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::api::wire::{Admission, WireJob, WirePod};
use crate::model::{CPU, MEMORY, Name, Outline, Owner, Pod, Sequence};

struct DerivedGroup {
    name: Name,
    min_count: u32,
}

fn object(spec: Value) -> Value {
    json!({"metadata": {"name": "train", "uid": "u"}, "spec": spec})
}

fn read<S: OwnerSpec>(object: Value) -> Owner {
    let wire: WireOwner<S> = serde_json::from_value(object).unwrap();
    wire.to_model(&Admission::default()).unwrap()
}

fn pod(mut metadata: Value) -> Pod {
    let annotation = &mut metadata["annotations"]["scheduling.muster.dev/gang"];
    *annotation = annotation.as_str().unwrap_or("true").into();
    let wire: WirePod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    wire.into_model().pod
}

fn child(api_version: &str, kind: &str) -> Pod {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "train", "uid": "u", "controller": true});
    pod(json!({"ownerReferences": [owner]}))
}

fn gang(pod: &Pod, owner: &Owner) -> Option<DerivedGroup> {
    let lineage = pod.lineage.as_ref().unwrap();
    assert_eq!(lineage.owner, owner.key);
    Some(DerivedGroup {
        name: lineage.group_name(Some(owner))?,
        min_count: outline(pod, owner).min_count,
    })
}

fn outline(pod: &Pod, owner: &Owner) -> Outline {
    pod.lineage.as_ref().unwrap().outline(Some(owner))
}

fn template(cpus: u32) -> Value {
    json!({"spec": {"containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": cpus}}}]}})
}

/// Each with its task, its count, and the thousandths of a core that one pod takes.
fn stages(pod: &Pod, owner: &Owner) -> Vec<(String, u32, Option<i128>)> {
    let sets = outline(pod, owner)
        .stages
        .unwrap()
        .pod_sets
        .clone()
        .into_iter();
    sets.map(|it| {
        (
            it.task.into(),
            it.count,
            it.template.map(|it| it.template.shape.requests.cpu),
        )
    })
    .collect()
}

/// The sizes of the gangs, smallest first. Each must be exactly what its minimum asks for.
fn gangs(owner: &Owner, pods: impl IntoIterator<Item = Pod>) -> Vec<u32> {
    let mut members = BTreeMap::new();
    for DerivedGroup { name, min_count } in pods.into_iter().filter_map(|pod| gang(&pod, owner)) {
        *members.entry((min_count, name)).or_insert(0) += 1;
    }
    let exact = |((minimum, name), count): ((u32, Name), u32)| {
        assert_eq!(minimum, count, "{name}");
        count
    };
    members.into_iter().map(exact).collect()
}

#[test]
fn a_job_is_as_wide_as_it_runs() {
    let width = |spec, status| {
        let mut job = object(spec);
        job["status"] = status;
        let job = serde_json::from_value::<WireJob>(job).unwrap().into_model();
        gang(&child("batch/v1", "Job"), &job.owner.unwrap()).unwrap()
    };
    let wide = json!({"parallelism": 8, "completions": 4});
    assert_eq!(width(json!({"parallelism": 3}), json!({})).min_count, 3);
    assert_eq!(width(json!({"completions": 3}), json!({})).min_count, 1);
    assert_eq!(
        width(wide.clone(), json!({"failedIndexes": "1"})).min_count,
        3
    );
    let DerivedGroup { name, min_count } = width(wide, json!({}));
    assert_eq!((name.as_str(), min_count), ("train-47daeeb84f", 4));
}

#[test]
fn a_job_set_is_one_gang_unless_it_starts_in_stages() {
    let pods = |attempt: &str| {
        let indexes = [("init", 0), ("driver", 0)].into_iter();
        let indexes = indexes.chain([0, 1, 2, 0, 1, 2].map(|index| ("workers", index)));
        Vec::from_iter(indexes.map(|(role, index)| {
            pod(json!({"labels": {
                "jobset.sigs.k8s.io/jobset-name": "train",
                "jobset.sigs.k8s.io/replicatedjob-name": role,
                "jobset.sigs.k8s.io/restart-attempt": attempt,
                "batch.kubernetes.io/job-completion-index": index.to_string(),
            }}))
        }))
    };
    let with = |edit: fn(&mut Value)| {
        let workers =
            json!({"name": "workers", "replicas": 2, "template": {"spec": {"parallelism": 3}}});
        let mut set =
            object(json!({"replicatedJobs": [{"name": "init"}, {"name": "driver"}, workers]}));
        edit(&mut set);
        read::<JobSetSpec>(set)
    };
    const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
    let sizes = |edit| gangs(&with(edit), pods("0"));
    assert_eq!(sizes(|_| {}), [8]);
    assert_eq!(
        gangs(&with(|_| {}), [pods("0"), pods("1")].concat()),
        [8, 8]
    );
    assert_eq!(
        sizes(|set| set["spec"]["startupPolicy"] = json!({"startupPolicyOrder": "InOrder"})),
        [1, 1, 6]
    );
    assert_eq!(
        sizes(|set| set["spec"]["replicatedJobs"][2]["dependsOn"] = json!([{"name": "init"}])),
        [2, 6]
    );
    assert_eq!(
        sizes(|set| set["metadata"]["annotations"][EXCLUSIVE] = "rack".into()),
        [4, 4]
    );
    assert_eq!(
        sizes(|set| {
            let workers = &mut set["spec"]["replicatedJobs"][2];
            workers["template"]["metadata"]["annotations"][EXCLUSIVE] = "rack".into();
        }),
        [2, 2, 4]
    );
    assert_eq!(
        sizes(|set| {
            set["metadata"]["annotations"] =
                json!({EXCLUSIVE: "rack", "alpha.jobset.sigs.k8s.io/node-selector": "true"});
            let workers = &mut set["spec"]["replicatedJobs"][2];
            workers["template"]["metadata"]["annotations"][EXCLUSIVE] = "rack".into();
        }),
        [8]
    );
}

#[test]
fn each_replica_and_revision_of_a_leader_worker_set_is_a_gang() {
    let replicas = [("0", "old"), ("0", "new"), ("1", "new")].into_iter();
    let pods = replicas.flat_map(|(replica, revision)| {
        ["0", "1", "2"].map(|index| {
            pod(json!({
                "annotations": {"leaderworkerset.sigs.k8s.io/size": "3"},
                "labels": {
                    "leaderworkerset.sigs.k8s.io/name": "train",
                    "leaderworkerset.sigs.k8s.io/group-index": replica,
                    "leaderworkerset.sigs.k8s.io/template-revision-hash": revision,
                    "leaderworkerset.sigs.k8s.io/worker-index": index,
                },
            }))
        })
    });
    let sizes = |set| gangs(&read::<LeaderWorkerSetSpec>(set), pods.clone());
    assert_eq!(sizes(object(json!({}))), [3, 3, 3]);
    let staged = [1, 1, 1, 2, 2, 2];
    assert_eq!(
        sizes(object(json!({"startupPolicy": "LeaderReady"}))),
        staged
    );
    let mut exclusive = object(json!({}));
    exclusive["metadata"]["annotations"] =
        json!({"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"});
    assert_eq!(sizes(exclusive), staged);
}

#[test]
fn an_mpi_jobs_launcher_is_apart_if_it_waits_for_the_workers() {
    let launcher = pod(json!({"labels": {
        "training.kubeflow.org/job-name": "train",
        "training.kubeflow.org/job-role": "launcher",
    }}));
    let sizes = |policy: &str| {
        let roles = json!({"Launcher": {}, "Worker": {"replicas": 3}});
        let job = object(json!({"mpiReplicaSpecs": roles, "launcherCreationPolicy": policy}));
        let mut pods = vec![child("kubeflow.org/v2beta1", "MPIJob"); 3];
        pods.push(launcher.clone());
        gangs(&read::<MpiJobSpec>(job), pods)
    };
    assert_eq!(sizes("AtStartup"), [4]);
    assert_eq!(sizes("WaitForWorkersReady"), [1, 3]);
    let no_workers = object(json!({"mpiReplicaSpecs": {"Launcher": {}, "Worker": {}}}));
    assert_eq!(gangs(&read::<MpiJobSpec>(no_workers), [launcher]), [1]);
}

#[test]
fn the_other_owners_say_their_minimum() {
    fn minimum<S: OwnerSpec>(api_version: &str, spec: Value) -> Option<u32> {
        let pod = child(api_version, S::KIND.name());
        Some(gang(&pod, &read::<S>(object(spec)))?.min_count)
    }
    let set = |spec| minimum::<StatefulSetSpec>("apps/v1", spec);
    assert_eq!(
        set(json!({"replicas": 3, "podManagementPolicy": "Parallel"})),
        Some(3)
    );
    assert_eq!(set(json!({"replicas": 3})), Some(1));

    let torch = |mut spec: Value| {
        spec["pytorchReplicaSpecs"] = json!({"Master": {}, "Worker": {"replicas": 7}});
        minimum::<PyTorchJobSpec>("kubeflow.org/v1", spec).unwrap()
    };
    let available = |count| json!({"runPolicy": {"schedulingPolicy": {"minAvailable": count}}});
    assert_eq!(
        [json!({}), available(5), available(50)].map(torch),
        [8, 5, 8]
    );
    assert_eq!(torch(json!({"elasticPolicy": {"minReplicas": 2}})), 3);

    let ray = |autoscaling: bool| {
        let groups = json!([
            {"replicas": 3, "minReplicas": 1, "numOfHosts": 2},
            {"replicas": 9, "maxReplicas": 4},
            {"replicas": 5, "minReplicas": 5, "suspend": true},
        ]);
        let spec = json!({"workerGroupSpecs": groups, "enableInTreeAutoscaling": autoscaling});
        minimum::<RayClusterSpec>("ray.io/v1", spec).unwrap()
    };
    assert_eq!([false, true].map(ray), [11, 3]);
}

#[test]
fn kueues_pods_need_no_owner_and_any_name_gives_a_valid_one() {
    let member = |name: &str, total: &str| {
        pod(json!({
            "labels": {"kueue.x-k8s.io/pod-group-name": name},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": total},
        }))
    };
    let group = |name: &str| {
        let lineage = member(name, "4").lineage.unwrap();
        DerivedGroup {
            name: lineage.group_name(None).unwrap(),
            min_count: lineage.outline(None).min_count,
        }
    };
    assert_eq!(group("g").min_count, 4);
    let annotated = pod(json!({
        "labels": {"kueue.x-k8s.io/pod-group-name": "other"},
        "annotations": {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "4"},
    }));
    assert_eq!(
        annotated.lineage.unwrap().group_name(None),
        Some(group("g").name)
    );
    assert_ne!(group("A_b").name, group("a.b").name);
    let long = group(&"A_b.".repeat(15)).name;
    assert!(long.len() <= 63 && long.starts_with("a-b-a-b") && !long.contains("--"));
    assert!(
        member("g", "four")
            .lineage
            .unwrap()
            .flaw
            .unwrap()
            .contains("total-count")
    );
}

#[test]
fn a_pod_that_cannot_have_the_gang_it_asks_for_is_not_taken_for_a_lone_one() {
    let orphan = child("batch/v1", "Job").lineage.unwrap();
    assert_eq!(orphan.group_name(None), None);
    assert!(
        child("example.com/v1", "Pipeline")
            .invalid
            .unwrap()
            .contains("a Pipeline")
    );
    let misspelt = pod(json!({"annotations": {"scheduling.muster.dev/gang": "yes"}}));
    assert!(misspelt.invalid.unwrap().contains("\"yes\""));

    let named = pod(json!({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}));
    assert_eq!(named.group.unwrap(), "scheduling.x-k8s.io/g");
    assert_eq!((named.lineage, named.invalid), (None, None));
}

#[test]
fn each_role_has_a_minimum_of_its_own() {
    fn tasks<S: OwnerSpec>(api_version: &str, spec: Value) -> Vec<String> {
        let tasks = outline(
            &child(api_version, S::KIND.name()),
            &read::<S>(object(spec)),
        )
        .tasks;
        Vec::from_iter(
            tasks
                .iter()
                .map(|it| format!("{} {}/{}", it.name, it.minimum, it.unit)),
        )
    }
    let groups = json!([
        {"groupName": "cpu", "replicas": 5, "minReplicas": 1},
        {"groupName": "tpu", "replicas": 3, "minReplicas": 2, "numOfHosts": 4},
    ]);
    assert_eq!(
        tasks::<RayClusterSpec>(
            "ray.io/v1",
            json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": groups})
        ),
        ["cpu 1/1", "tpu 8/4", "headgroup 1/1"]
    );
    let policy = json!({"schedulingPolicy": {"minAvailable": 3}});
    let roles = |leader: &str| json!({leader: {}, "Worker": {"replicas": 7}});
    assert_eq!(
        tasks::<PyTorchJobSpec>(
            "kubeflow.org/v1",
            json!({"runPolicy": policy, "pytorchReplicaSpecs": roles("Master")})
        ),
        ["worker 2/1", "master 1/1"]
    );
    assert_eq!(
        tasks::<MpiJobSpec>(
            "kubeflow.org/v2beta1",
            json!({"runPolicy": policy, "mpiReplicaSpecs": roles("Launcher")})
        ),
        ["worker 2/1", "launcher 1/1"]
    );
}

#[test]
fn each_operators_labels_tell_a_pods_task_and_whether_it_leads() {
    for (labels, task, leads) in [
        (
            json!({"ray.io/node-type": "head", "ray.io/group": "headgroup"}),
            "headgroup",
            true,
        ),
        (
            json!({"ray.io/node-type": "worker", "ray.io/group": "gpu"}),
            "gpu",
            false,
        ),
        (json!({"spark-role": "driver"}), "spark-driver", true),
        (json!({"spark-role": "executor"}), "spark-executor", false),
        (
            json!({"training.kubeflow.org/replica-type": "master"}),
            "master",
            true,
        ),
        (
            json!({"training.kubeflow.org/replica-type": "worker", "training.kubeflow.org/job-role": "master"}),
            "worker",
            true,
        ),
        (
            json!({"training.kubeflow.org/job-role": "launcher"}),
            "launcher",
            true,
        ),
        (
            json!({"training.kubeflow.org/job-role": "worker"}),
            "worker",
            false,
        ),
        (
            json!({"leaderworkerset.sigs.k8s.io/worker-index": "0"}),
            "leader",
            true,
        ),
        (
            json!({"leaderworkerset.sigs.k8s.io/worker-index": "1"}),
            "worker",
            false,
        ),
        (
            json!({"jobset.sigs.k8s.io/replicatedjob-name": "driver"}),
            "driver",
            true,
        ),
        (
            json!({"volcano.sh/task-spec": "mpimaster"}),
            "mpimaster",
            true,
        ),
    ] {
        let pod = pod(json!({"labels": labels}));
        assert_eq!(
            (pod.task.as_deref(), pod.leads()),
            (Some(task), leads),
            "{labels}"
        );
    }
}

#[test]
fn later_stages_have_the_size_of_their_templates() {
    let set = read::<StatefulSetSpec>(object(json!({"replicas": 3, "template": template(2)})));
    assert_eq!(
        stages(&child("apps/v1", "StatefulSet"), &set),
        [("".into(), 3, Some(2000))]
    );

    let roles = json!({"Launcher": {"template": template(1)}, "Worker": {"replicas": 3}});
    let job = read::<MpiJobSpec>(object(
        json!({"mpiReplicaSpecs": roles, "launcherCreationPolicy": "WaitForWorkersReady"}),
    ));
    assert_eq!(
        stages(&child("kubeflow.org/v2beta1", "MPIJob"), &job),
        [
            ("worker".into(), 3, None),
            ("launcher".into(), 1, Some(1000))
        ]
    );

    let leader = pod(json!({
        "annotations": {"leaderworkerset.sigs.k8s.io/size": "4"},
        "labels": {"leaderworkerset.sigs.k8s.io/name": "train", "leaderworkerset.sigs.k8s.io/worker-index": "0"},
    }));
    let spec = json!({"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"workerTemplate": template(8)}});
    assert_eq!(
        stages(&leader, &read::<LeaderWorkerSetSpec>(object(spec))),
        [("leader".into(), 1, None), ("worker".into(), 3, Some(8000))]
    );
}

#[test]
fn a_job_sets_dependencies_say_which_jobs_run_at_once() {
    let job = |name: &str, on: &[(&str, &str)]| {
        let on = on
            .iter()
            .map(|(name, status)| json!({"name": name, "status": status}));
        json!({"name": name, "dependsOn": Vec::from_iter(on)})
    };
    let jobs = [
        job("data", &[]),
        job("server", &[]),
        job("node", &[("data", "Complete"), ("server", "Ready")]),
        job("launcher", &[("node", "Ready")]),
        job("report", &[("launcher", "Complete")]),
    ];
    let set = read::<JobSetSpec>(object(json!({"replicatedJobs": jobs})));
    let sequence = |(stage, round, ends_before)| Sequence {
        stage,
        round,
        ends_before,
    };
    assert_eq!(
        Vec::from_iter(set.pod_sets.iter().map(|it| it.sequence)),
        [
            (0, 0, Some(1)),
            (0, 0, None),
            (2, 1, None),
            (4, 1, Some(2)),
            (6, 2, None)
        ]
        .map(sequence)
    );
}

#[test]
fn a_spark_executor_is_as_large_as_spark_makes_it() {
    let executors = |spec: Value| {
        let set = read::<SparkApplicationSpec>(object(spec))
            .pod_sets
            .remove(0);
        let requests = &set.template?.template.shape.requests;
        Some((
            set.expected,
            requests.get(CPU),
            requests.get(MEMORY) >> 20,
            requests.get("nvidia.com/gpu"),
        ))
    };
    let of = |language: &str, executor| executors(json!({"type": language, "executor": executor}));
    assert_eq!(of("Scala", json!({})), Some((1, 1000, 1408, 0)));
    assert_eq!(
        of(
            "Scala",
            json!({"instances": 3, "cores": 2, "memory": "512m"})
        ),
        Some((3, 2000, 896, 0))
    );
    assert_eq!(
        of(
            "Java",
            json!({"cores": 2, "coreRequest": "500m", "memory": "4G"})
        ),
        Some((1, 500, 4505, 0))
    );
    assert_eq!(
        of("Python", json!({"memory": "4g"})),
        Some((1, 1000, 5734, 0))
    );
    let sidecar = json!({"name": "s", "resources": {"requests": {"cpu": "100m"}}});
    assert_eq!(
        of(
            "Python",
            json!({"memoryOverhead": "100", "sidecars": [sidecar], "gpu": {"name": "nvidia.com/gpu", "quantity": 2}})
        ),
        Some((1, 1100, 1124, 2))
    );
    assert_eq!(
        of("Scala", json!({"memory": "4Gi"})),
        None,
        "Spark refuses that unit"
    );
    let settings = json!({
        "spark.executor.cores": "4",
        "spark.memory.offHeap.enabled": "true",
        "spark.memory.offHeap.size": "1gb",
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.minExecutors": "5",
    });
    assert_eq!(
        executors(json!({"sparkConf": settings})),
        Some((5, 4000, 2432, 0))
    );
    assert_eq!(
        executors(json!({"dynamicAllocation": {"enabled": true}})),
        Some((0, 1000, 1408, 0))
    );
}

#[test]
fn an_owner_asks_for_a_gang_by_its_own_marks_or_by_any_templates() {
    let asks = json!({"annotations": {"scheduling.muster.dev/gang": "true"}});
    let roles = json!({"Master": {"template": {"metadata": asks}}, "Worker": {}});
    assert!(
        read::<PyTorchJobSpec>(object(json!({"pytorchReplicaSpecs": roles})))
            .marks
            .asks_for_gang()
    );
    assert!(
        read::<SparkApplicationSpec>(object(json!({"driver": asks})))
            .marks
            .asks_for_gang()
    );
    assert!(
        read::<RayClusterSpec>(json!({"metadata": asks, "spec": {}}))
            .marks
            .asks_for_gang()
    );
    assert!(
        !read::<RayClusterSpec>(object(json!({})))
            .marks
            .asks_for_gang()
    );
}

#[test]
fn a_role_that_keeps_out_of_the_gang_is_not_waited_for() {
    for (key, value) in [("gang", "false"), ("pod-group", "other")] {
        let apart =
            json!({"metadata": {"annotations": {format!("scheduling.muster.dev/{key}"): value}}});
        let roles = json!({"Master": {"template": apart}, "Worker": {"replicas": 3}});
        let owner = read::<PyTorchJobSpec>(object(json!({"pytorchReplicaSpecs": roles})));
        assert_eq!(
            outline(&child("kubeflow.org/v1", "PyTorchJob"), &owner).min_count,
            3
        );
    }
}
