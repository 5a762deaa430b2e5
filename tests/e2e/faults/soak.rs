//! Churn for a long time, to show that nothing grows with it. `just soak` runs it.

use std::time::{Duration, Instant};

use crate::capacity::prelude::*;

/// Gangs, devices, pods that never fit, a booking and an order, all under names never used before.
fn churn(cluster: &Cluster, round: usize) {
    let name = |what: &str| format!("{what}{round}");
    cluster.create(workload(&name("w"), &[("t", 20)]));
    let group = format!("{}-t", name("w"));
    // Each round's shapes are new too.
    let members = members(&group, 20).map(|pod| pod.gpus(0).request("memory", round + 1));
    cluster.create_all(members);
    cluster.create(gang(&name("d"), 2));
    cluster.create_all([0, 1].map(|index| device_member(&name("d"), index)));
    cluster.create(pod(&name("huge")).cpu(1000 + round));
    cluster.submit_gang(&name("bought"), 2);
    cluster.create(request(&name("r"), 1));

    cluster.await_running(&group, 20);
    cluster.await_running(&name("d"), 2);
    cluster.await_running(&name("bought"), 2);
    cluster.await_reason(&name("huge"), "Unschedulable");
    let kinds = "workloads,podgroups,pods,provisioningrequests";
    cluster.kubectl(&["delete", kinds, "--all", "--wait=false"]);
    eventually_eq(|| cluster.list::<Pod>().len(), 0);
}

#[test]
#[ignore = "takes MUSTER_SOAK_MINUTES; run it with `just soak`"]
fn memory_and_metric_series_level_off() {
    let minutes = std::env::var("MUSTER_SOAK_MINUTES").map_or(30.0, |text| text.parse().unwrap());
    let length = Duration::from_secs_f64(minutes * 60.0);
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    cluster.offer_devices();
    cluster.create(template(pod("worker").gpus(8)));
    cluster.create(node("a"));
    cluster.create(FakeSlice::on_node("a").gpus(8).needing_attachment());
    cluster.create(gpu_group("g", 50).spec(json!({"scaleDownAfterSeconds": 1})));
    let _driver = cluster.start_device_driver();
    cluster.start_muster(&["--watch-timeout=1m", "--booking-duration=10s"]);

    // The most of each that any round of each third has left behind.
    let (started, mut rounds, mut peaks) = (Instant::now(), 0, [(0, 0); 3]);
    while let Some((memory, series)) =
        peaks.get_mut((started.elapsed() * 3).div_duration_f64(length) as usize)
    {
        churn(&cluster, rounds);
        rounds += 1;
        let metrics = cluster.muster().get("/metrics").1;
        *series = (metrics
            .lines()
            .filter(|line| !line.starts_with('#'))
            .count())
        .max(*series);
        *memory = cluster.muster().resident_kib().max(*memory);
    }
    println!("{rounds} rounds; peak (KiB, series) in each third: {peaks:?}");
    let [_, middle, last] = peaks;
    assert!(
        middle.0 > 0 && last.0 > 0,
        "too short for a round in each third"
    );
    assert!(last.0 <= middle.0 + middle.0 / 20, "memory still grows");
    // A rare outcome, such as a conflict, can add a histogram at any time.
    assert!(last.1 <= middle.1 + 30, "metric series still grow");
}
