//! What scheduling at full speed costs the API server's other clients. `just bench-flow` runs it.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use muster::unstable::sandbox::Process;

use crate::support::*;

const NODES: usize = 100;
const PODS: usize = 1500;
const BETWEEN_PROBES: Duration = Duration::from_millis(20);

/// Under its own name, since an administrator is exempt from flow control.
fn start_kube_scheduler(cluster: &Cluster, qps: u32) -> Process {
    let plane = cluster.control_plane();
    let mut config = json!(Kubeconfig::read_from(plane.kubeconfig()).unwrap());
    let token = plane.config().auth_info.token;
    config["users"][0]["user"] = json!(kube::config::AuthInfo {
        token,
        ..Default::default()
    });
    config["users"][0]["user"]["as"] = "system:kube-scheduler".into();
    let file = plane.directory().join("kube-scheduler-kubeconfig");
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = Command::new(plane.binaries().kube_scheduler());
    command.arg("--kubeconfig").arg(file).args([
        "--leader-elect=false".to_owned(),
        "--secure-port=0".to_owned(),
        format!("--kube-api-qps={qps}"),
        format!("--kube-api-burst={}", qps.max(100)),
    ]);
    plane.spawn(command).unwrap()
}

/// Prints one row. `qps` is kube-scheduler's, or `None` for Muster.
fn measure(qps: Option<u32>) {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    cluster.stop_kubelet();
    cluster.create_all((0..NODES).map(|index| node(&format!("n{index}"))));
    let (pods, params) = (cluster.api::<Pod>(), PostParams::default());
    let scheduler = json!({"schedulerName": qps.map_or("muster", |_| "default-scheduler")});
    block_on(
        stream::iter(0..PODS).for_each_concurrent(16, async |index| {
            let pod = pod(&format!("p{index}"))
                .cpu("100m")
                .spec(scheduler.clone());
            pods.create(&params, &pod.into_object()).await.unwrap();
        }),
    );
    cluster.create(Draft::<ConfigMap>::new("probe"));
    let account = format!("{}:default", cluster.namespace);
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "probe",
        "--clusterrole=edit",
        "--serviceaccount",
        &account,
    ]);
    let mut config = cluster.control_plane().config();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{account}"));
    config.default_retry = false;
    let neighbour = block_on(async { Client::try_from(config).unwrap() });
    let maps = Api::<ConfigMap>::namespaced(neighbour, &cluster.namespace);

    let _process = qps.map(|qps| start_kube_scheduler(&cluster, qps));
    if qps.is_none() {
        cluster.spawn_muster(&[]);
    }
    let any = |selector: &str| {
        let one = kube::api::ListParams::default().fields(selector).limit(1);
        !block_on(pods.list_metadata(&one)).unwrap().items.is_empty()
    };
    eventually("the first binding", || any("spec.nodeName!=").then_some(()));
    let (began, mut latencies, mut failures) = (Instant::now(), Vec::new(), 0);
    while latencies.len() % 10 != 0 || any("spec.nodeName=") {
        assert!(
            began.elapsed() < Duration::from_secs(300),
            "the pods are not being bound"
        );
        let change = Patch::Merge(json!({"data": {"count": latencies.len().to_string()}}));
        let sent = Instant::now();
        failures +=
            usize::from(block_on(maps.patch("probe", &PatchParams::default(), &change)).is_err());
        latencies.push(sent.elapsed());
        std::thread::sleep(BETWEEN_PROBES);
    }
    let seconds = began.elapsed().as_secs_f64();
    latencies.sort();
    let [median, worst] =
        [50, 99].map(|percent| latencies[(latencies.len() - 1) * percent / 100].as_millis());
    let refused = cluster.server_metric("apiserver_flowcontrol_rejected_requests_total", &[]);
    let name = qps.map_or("muster".into(), |qps| {
        format!("kube-scheduler at {qps} QPS")
    });
    println!(
        "{name:26} {seconds:7.1} {refused:6} {median:7} {worst:7} {failures:7} {:7}",
        latencies.len()
    );
    // kube-scheduler's own role lacks some of what it asks for with the sandbox's feature gates.
    cluster.ignore_refusals();
}

#[test]
#[ignore = "a benchmark; run it with `just bench-flow`"]
fn another_clients_writes_beside_each_scheduler() {
    println!("\n{PODS} pods on {NODES} nodes, and the writes of another ServiceAccount meanwhile");
    println!("{:26} seconds   429s  p50 ms  p99 ms  failed  writes", "");
    [None, Some(50), Some(5000)].into_iter().for_each(measure);
}
