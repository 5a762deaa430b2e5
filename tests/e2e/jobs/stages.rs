//! Jobs that make their pods in stages. StatefulSets have their real controller.

use super::*;
use crate::capacity::prelude::{Market, gpu_group};

#[test]
fn an_ordered_stateful_set_buys_once_for_all_its_replicas() {
    let market = Market::with([gpu_group("g", 2)]);
    market.create(replicas::<StatefulSet>("set", 3, asking(pod("").gpus(8))));
    market.await_reason("set-0", "WaitingForCapacity");
    market.change_group("g", json!({"maxSize": 9}));
    await_running(&market, "set", 3);
    assert_eq!(
        (market.sizes("g"), market.requests_ever().len()),
        (vec![0, 3], 1)
    );
    market.delete::<StatefulSet>("set");
}

#[test]
fn a_leaders_workers_find_their_room_after_a_restart_unless_they_come_too_late() {
    let mut cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    let crd = stand_in("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet");
    let sets = Installed::new(&cluster, crd.clone());
    let templates = json!({"size": 3, "workerTemplate": template(pod("").gpus(8))});
    sets.create(
        "serve",
        json!({"startupPolicy": "LeaderReady", "leaderWorkerTemplate": templates}),
    );
    std::mem::forget(sets);
    let member = |replica: u32, index: u32| {
        let label = |key: &str| format!("leaderworkerset.sigs.k8s.io/{key}");
        let labels = json!({label("name"): "serve", label("group-index"): replica.to_string(), label("worker-index"): index.to_string()});
        let metadata = json!({"labels": labels, "annotations": {label("size"): "3"}});
        with_metadata(
            asking(pod(&format!("serve-{replica}-{index}")).gpus(8)),
            metadata,
        )
    };
    cluster.create_all([member(0, 0)]);
    cluster.await_bound("serve-0-0");
    cluster.create(member(1, 0));
    cluster.await_reason("serve-1-0", "Unschedulable");

    cluster.muster().kill();
    cluster.create(pod("stranger").gpus(8));
    cluster.start_muster(&["--stage-timeout=1s"]);
    cluster.await_reason("stranger", "Unschedulable");
    eventually_eq(
        || {
            cluster
                .muster()
                .metric("muster_held_idle_gpus", &[("held_for", "stage")])
        },
        Some(16.0),
    );
    cluster.create_all([member(0, 1), member(0, 2)]);
    await_running(&cluster, "serve-0", 3);

    cluster.kubectl(&[
        "delete",
        "pods",
        "-l=leaderworkerset.sigs.k8s.io/group-index=0",
        "--force",
    ]);
    cluster.delete::<Pod>("stranger");
    cluster.await_bound("serve-1-0");
    eventually("the event", || {
        cluster
            .event_reasons("serve-1-0")
            .contains(&"StageRoomReleased".into())
            .then_some(())
    });
    cluster.create(pod("late").gpus(8));
    cluster.await_bound("late");
    drop(Installed::new(&cluster, crd));
}

#[test]
fn a_job_sets_first_pods_claim_only_domains_that_hold_their_followers() {
    let cluster = Cluster::start();
    let racks = ["small", "a", "a", "b", "b"];
    let rack_of = |pod: &str| racks[cluster.await_bound(pod)[4..].parse::<usize>().unwrap()];
    cluster.create_all(
        gpu_nodes(4)
            .zip(racks)
            .map(|(node, rack)| node.label("rack", rack)),
    );
    let sets = Installed::new(&cluster, stand_in("jobset.x-k8s.io", "v1alpha2", "JobSet"));
    let job = json!({
        "metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
        "spec": {"parallelism": 2, "template": template(pod("").gpus(8))},
    });
    sets.create(
        "set",
        json!({"replicatedJobs": [{"name": "w", "replicas": 2, "template": job}]}),
    );
    const KEY: &str = "jobset.sigs.k8s.io/job-key";
    let member = |job: &str, index: &str| {
        let pod = asking(pod(&format!("set-{job}-{index}")).gpus(8)).label(KEY, job);
        (pod.label("jobset.sigs.k8s.io/jobset-name", "set")
            .label("jobset.sigs.k8s.io/replicatedjob-name", "w"))
        .label("batch.kubernetes.io/job-completion-index", index)
    };
    // As JobSet's webhook has it.
    cluster.create_all(["x", "y"].map(|job| {
        let terms = |tests| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack", "labelSelector": {"matchExpressions": tests}}]});
        member(job, "0").spec(json!({"affinity": {
            "podAffinity": terms(json!([{"key": KEY, "operator": "In", "values": [job]}])),
            "podAntiAffinity": terms(json!([{"key": KEY, "operator": "Exists"}, {"key": KEY, "operator": "NotIn", "values": [job]}])),
        }}))
    }));
    cluster.await_reason("set-x-0", "Unschedulable");
    cluster.create_all(gpu_nodes(5).skip(4).map(|node| node.label("rack", "b")));
    cluster.create_all(["x", "y"].map(|job| {
        member(job, "1").spec(json!({"nodeSelector": {"rack": rack_of(&format!("set-{job}-0"))}}))
    }));
    await_running(&cluster, "set", 4);
}
