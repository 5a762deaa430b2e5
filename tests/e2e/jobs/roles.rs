//! The roles of Ray and Spark jobs. The tests play the operators.

use super::*;
use crate::capacity::prelude::{Market, gpu_group};

fn ray_pods(
    owner: &Value,
    group: &str,
    indexes: std::ops::Range<u32>,
    gpus: u32,
) -> Vec<Draft<Pod>> {
    let kind = if group == "headgroup" {
        "head"
    } else {
        "worker"
    };
    let labels = json!({"ray.io/cluster": "ray", "ray.io/node-type": kind, "ray.io/group": group});
    let member = |index| asking(pod(&format!("ray-{group}-{index}")).gpus(gpus));
    let metadata = json!({"labels": labels, "ownerReferences": [owner]});
    indexes
        .map(|index| with_metadata(member(index), metadata.clone()))
        .collect()
}

#[test]
fn a_ray_cluster_starts_with_each_groups_minimum_and_buys_nodes_to_grow_by_whole_replicas() {
    let market = Market::with([gpu_group("g", 0)]);
    market.create(node("cpu"));
    let clusters = Installed::new(&market, stand_in("ray.io", "v1", "RayCluster"));
    let groups = json!([
        {"groupName": "cpu", "replicas": 5, "minReplicas": 1},
        {"groupName": "gpu", "replicas": 1, "minReplicas": 1, "numOfHosts": 2},
    ]);
    let owner = clusters.create(
        "ray",
        json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": groups}),
    );
    market.create_all(
        ray_pods(&owner, "headgroup", 0..1, 0)
            .into_iter()
            .chain(ray_pods(&owner, "cpu", 0..5, 0)),
    );
    market.await_message(
        "ray-cpu-0",
        "WaitingForMembers",
        "2 members of the task gpu",
    );
    market.create_all(ray_pods(&owner, "gpu", 0..2, 8));
    market.await_reason("ray-gpu-1", "WaitingForCapacity");
    assert_eq!(running(&market, "ray"), [""; 0]);

    market.change_group("g", json!({"maxSize": 5}));
    await_running(&market, "ray", 8);
    market.create_all(ray_pods(&owner, "gpu", 2..6, 8));
    await_running(&market, "ray", 10);
    market.settle();
    assert_eq!(market.sizes("g"), [0, 2, 4]);
}

#[test]
fn a_spark_driver_starts_with_room_for_its_executors_and_they_are_preempted_before_it() {
    let cluster = Cluster::start();
    let applications = Installed::new(
        &cluster,
        stand_in("sparkoperator.k8s.io", "v1beta2", "SparkApplication"),
    );
    let asks = json!({"annotations": {"scheduling.muster.dev/gang": "true"}});
    applications.create(
        "pi",
        json!({"driver": asks, "executor": {"instances": 2, "cores": 2, "memory": "512m"}}),
    );
    let member = |name: &str, role: &str, cpus: u32| {
        let pod = pod(name).cpu(cpus).request("memory", "896Mi");
        pod.label("sparkoperator.k8s.io/app-name", "pi")
            .label("spark-role", role)
    };
    cluster.create(node("small").cpu(4));
    cluster.create(asking(member("pi-driver", "driver", 4)));
    cluster.await_message(
        "pi-driver",
        "Unschedulable",
        "2 of them for pods that its job makes later",
    );
    cluster.delete::<Node>("small");
    cluster.create(node("large").cpu(8));
    assert_eq!(cluster.await_bound("pi-driver"), "large");
    cluster.create(pod("stranger").cpu(2));
    cluster.await_reason("stranger", "Unschedulable");
    for name in ["pi-exec-1", "pi-exec-2"] {
        cluster.create(member(name, "executor", 2));
        cluster.await_bound(name);
    }
    assert_eq!(minimums(&cluster, "SparkApplication/pi"), [1]);

    cluster.create(priority_class("urgent", 10));
    cluster.create(pod("urgent").cpu(4).priority_class("urgent"));
    cluster.await_bound("urgent");
    assert_eq!(await_running(&cluster, "pi", 1), ["pi-driver"]);
}
