//! The gangs that each owner's pods fall into.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::api::wire::{WireJob, WirePod};
use crate::model::{DerivedGroup, OwnerUnknown, Pod};

fn object(spec: Value) -> Value {
    json!({"metadata": {"name": "train", "uid": "u"}, "spec": spec})
}

fn read<S: OwnerSpec>(object: Value) -> Owner {
    let wire: WireOwner<S> = serde_json::from_value(object).unwrap();
    wire.to_model().unwrap()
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
    lineage.gang(Some(owner)).unwrap()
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
    assert_eq!(set(json!({"replicas": 3})), None);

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
        member(name, "4")
            .lineage
            .unwrap()
            .gang(None)
            .unwrap()
            .unwrap()
    };
    assert_eq!(group("g").min_count, 4);
    let annotated = pod(json!({
        "labels": {"kueue.x-k8s.io/pod-group-name": "other"},
        "annotations": {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "4"},
    }));
    let derived = annotated.lineage.unwrap().gang(None).unwrap().unwrap();
    assert_eq!(derived.name, group("g").name);
    assert_ne!(group("A_b").name, group("a.b").name);
    let long = group(&"A_b.".repeat(15)).name;
    assert!(long.len() <= 63 && long.starts_with("a-b-a-b") && !long.contains("--"));
    assert!(member("g", "four").invalid.unwrap().contains("total-count"));
}

#[test]
fn a_pod_that_cannot_have_the_gang_it_asks_for_is_not_taken_for_a_lone_one() {
    let orphan = child("batch/v1", "Job").lineage.unwrap();
    assert_eq!(orphan.gang(None), Err(OwnerUnknown));
    assert!(
        child("apps/v1", "ReplicaSet")
            .invalid
            .unwrap()
            .contains("a ReplicaSet")
    );
    let misspelt = pod(json!({"annotations": {"scheduling.muster.dev/gang": "yes"}}));
    assert!(misspelt.invalid.unwrap().contains("\"yes\""));

    let named = pod(json!({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}));
    assert_eq!(named.group.unwrap(), "scheduling.x-k8s.io/g");
    assert_eq!((named.lineage, named.invalid), (None, None));
}
