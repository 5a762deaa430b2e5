//! Muster and the real kube-scheduler agree on whether a pod's claims can be allocated.
//!
//! A seed gives a case: a few nodes, their devices, earlier allocations and one pod. Each scheduler
//! gets its own copy of each case, and no copy can reach another's devices.
//! What is left out on purpose is listed in docs/differences.md.

mod pod;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;

use self::world::World;
use super::{BATCH, PARALLEL_CASES, create, seeds};
use crate::support::*;

const SCHEDULERS: [&str; 2] = ["muster", "default-scheduler"];

#[test]
fn muster_and_kube_scheduler_agree() {
    let seeds = seeds(BATCH);
    let verdicts = Vec::from_iter(seeds.chunks(BATCH).flat_map(judge));

    let placed = verdicts.iter().filter(|(_, [own, _])| own.is_ok()).count();
    eprintln!("Muster placed {placed} of {} pods", seeds.len());
    let differing = verdicts.iter().filter(|(_, [a, b])| a.is_ok() != b.is_ok());
    let differing = Vec::from_iter(differing.map(|(seed, [muster, upstream])| {
        eprintln!("--- seed {seed}\nMuster: {muster:?}\nkube-scheduler: {upstream:?}");
        for object in World::generate(*seed, SCHEDULERS[0]) {
            eprintln!("{object}");
        }
        seed
    }));
    assert!(differing.is_empty(), "they differ on seeds {differing:?}");

    let rarer = placed.min(seeds.len() - placed);
    assert!(
        seeds.len() < BATCH || rarer * 5 >= seeds.len(),
        "{placed} of {} pods were placed, which tests one verdict too little",
        seeds.len()
    );
}

/// A pod is bound, or its scheduler says why not.
type Verdict = Result<(), String>;

/// Everything exists before the schedulers start, so that their first verdicts are final.
fn judge(seeds: &[u64]) -> Vec<(u64, [Verdict; 2])> {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    cluster.stop_kubelet();
    let admin = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    cluster.patch::<Namespace>(&cluster.namespace, admin);

    let client = cluster.api::<Pod>().into_client();
    let copies = (seeds.iter()).flat_map(|seed| SCHEDULERS.map(|own| World::generate(*seed, own)));
    block_on(
        stream::iter(copies).for_each_concurrent(PARALLEL_CASES, async |objects| {
            for object in objects {
                create(&client, &cluster.namespace, object).await;
            }
        }),
    );
    let mut upstream = cluster.control_plane().start_kube_scheduler(1000).unwrap();
    cluster.start_muster(&["--provisioning=off"]);

    let mut verdicts = BTreeMap::new();
    while verdicts.len() < seeds.len() * SCHEDULERS.len() {
        verdicts = eventually("more verdicts", || {
            // Listing this many pods any more often would starve the schedulers.
            std::thread::sleep(Duration::from_secs(2));
            upstream.check_running().unwrap();
            let pods = cluster.list::<Pod>().into_iter();
            let now = pods.filter_map(|pod| Some((pod.name_any(), verdict(pod)?)));
            Some(BTreeMap::from_iter(now)).filter(|now| now.len() > verdicts.len())
        });
    }
    let mut take = |seed, own| verdicts.remove(&World::name(seed, own)).unwrap();
    let pairs = (seeds.iter()).map(|seed| (*seed, SCHEDULERS.map(|own| take(*seed, own))));
    pairs.collect()
}

fn verdict(pod: Pod) -> Option<Verdict> {
    let mut conditions = pod.status?.conditions?.into_iter();
    let scheduled = conditions.find(|condition| condition.type_ == "PodScheduled")?;
    match (scheduled.status.as_str(), scheduled.reason.as_deref()) {
        ("True", _) => Some(Ok(())),
        (_, Some("Planning")) => None,
        _ => Some(Err(scheduled.message.unwrap_or_default())),
    }
}
