//! Muster and the real kube-scheduler agree on which nodes a pod can go to.
//!
//! A seed gives a case: a few nodes with running pods and storage, and some pending pods, the *probes*.
//! Both sides are asked about each probe alone, on the objects as the API server has stored them. A
//! twin of the first probe then goes to `muster run`, which must choose among the same nodes. What is
//! left out on purpose is listed in docs/differences.md.

mod case;
mod own;
mod pods;
mod storage;
mod terms;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::ListParams;
use kube::{Api, Client};
use muster::unstable::api::crds;
use muster::unstable::sandbox::{ControlPlane, Options, Process};
use serde_json::Value;

use self::case::{Case, HOME};
use super::{BATCH, PARALLEL_CASES, create, seeds};
use crate::support::*;

const QUICK_SET: usize = 80;

/// Each rule must refuse some node, in kube-scheduler's words.
const RULES: [&str; 16] = [
    "Insufficient cpu",
    "Insufficient memory",
    "Too many pods",
    "untolerated taint",
    "node affinity/selector",
    "free ports",
    "match pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
    "topology spread constraints",
    "PersistentVolume's node affinity",
    "no available volume zone",
    "persistent volumes to bind",
    "enough free storage",
    "max volume count",
    "ReadWriteOncePod",
];

type Nodes = BTreeSet<String>;

/// What both sides say of one probe.
struct Verdicts {
    seed: u64,
    probe: String,
    nodes: usize,
    upstream: upstream::Verdict,
    own: Nodes,
    /// For a probe with a twin, the node that `muster run` gave that, if any.
    chosen: Option<Option<String>>,
}

impl Verdicts {
    fn agree(&self) -> bool {
        self.own == self.upstream.nodes
            && self.chosen.as_ref().is_none_or(|chosen| match chosen {
                Some(node) => self.own.contains(node),
                None => self.own.is_empty(),
            })
    }
}

#[test]
fn muster_and_kube_scheduler_agree() {
    let (seeds, mut all) = (seeds(QUICK_SET), Vec::new());
    for batch in seeds.chunks(BATCH) {
        let verdicts = judge(batch);
        verdicts.iter().filter(|one| !one.agree()).for_each(show);
        all.extend(verdicts);
    }
    let differing = BTreeSet::from_iter(all.iter().filter(|one| !one.agree()).map(|one| one.seed));
    assert!(differing.is_empty(), "they differ on seeds {differing:?}");

    let pairs: usize = all.iter().map(|one| one.nodes).sum();
    let fits: usize = all.iter().map(|one| one.own.len()).sum();
    eprintln!("{} pods on {pairs} nodes, of which {fits} suit", all.len());
    if seeds.len() >= QUICK_SET {
        assert!(
            fits.min(pairs - fits) * 5 >= pairs,
            "one verdict is tested too little"
        );
        for rule in RULES {
            let refused = all.iter().any(|one| one.upstream.message.contains(rule));
            assert!(refused, "no node was refused for {rule:?}");
        }
    }
}

fn show(one: &Verdicts) {
    eprintln!("--- seed {}, pod {}", one.seed, one.probe);
    eprintln!("kube-scheduler: {:?}", one.upstream);
    eprintln!("Muster: {:?}, and its twin got {:?}", one.own, one.chosen);
    let case = Case::generate(one.seed);
    let probe = (case.probes.iter()).filter(|probe| name_of(probe) == one.probe);
    for object in case.objects.iter().chain(probe) {
        eprintln!("{object}");
    }
}

/// No controller runs and everything exists before the schedulers start, so first verdicts are final.
fn judge(seeds: &[u64]) -> Vec<Verdicts> {
    let options = Options {
        crds: crds::all(),
        thrifty: true,
        ..Options::default()
    };
    let (plane, client) = block_on(async {
        let plane = ControlPlane::start(options).await.unwrap();
        let client = plane.client();
        (plane, client)
    });
    let common = block_on(store(&client, case::common_objects()));
    let cases = stream::iter(seeds).map(|seed| store_case(&client, Case::generate(*seed)));
    let cases: Vec<_> = block_on(cases.buffered(PARALLEL_CASES).collect());
    let probes =
        || (cases.iter()).flat_map(|case| case.probes.iter().map(move |probe| (case, probe)));

    let mut scheduler = upstream::Scheduler::start(&plane);
    let own = Vec::from_iter(probes().map(|(case, probe)| own::nodes_for(probe, case, &common)));
    let mut upstream = scheduler.verdicts(&client, own.len());
    drop(scheduler);
    let mut chosen = own::choices(&plane, &client, cases.len());

    let verdicts = probes().zip(own).map(|((case, probe), own)| Verdicts {
        seed: case.seed,
        nodes: case.nodes.len(),
        upstream: upstream.remove(name_of(probe)).unwrap(),
        chosen: chosen.remove(&pods::twin_name(name_of(probe))),
        probe: name_of(probe).into(),
        own,
    });
    verdicts.collect()
}

async fn store(client: &Client, objects: Vec<Value>) -> Vec<Value> {
    let mut stored = Vec::new();
    for object in objects {
        stored.push(create(client, HOME, object).await);
    }
    stored
}

/// Returns the case with its objects as the API server has defaulted and admitted them.
async fn store_case(client: &Client, case: Case) -> Case {
    let twin = create(client, HOME, pods::twin_of(&case.probes[0])).await;
    let probes = store(client, case.probes).await;
    let ephemeral = probes
        .iter()
        .chain([&twin])
        .flat_map(storage::ephemeral_claims);
    let objects = store(client, case.objects.into_iter().chain(ephemeral).collect()).await;
    Case {
        objects,
        probes,
        ..case
    }
}

/// Waits until `read` finds a verdict on `count` of a scheduler's pending pods.
fn await_verdicts<T>(
    client: &Client,
    (scheduler, process): (&str, &mut Process),
    count: usize,
    read: impl Fn(&Pod) -> Option<T>,
) -> BTreeMap<String, T> {
    let api = Api::<Pod>::all(client.clone());
    let own = ListParams::default().fields(&format!("spec.schedulerName={scheduler}"));
    let mut verdicts = BTreeMap::new();
    while verdicts.len() < count {
        verdicts = eventually("more verdicts", || {
            // Listing this many pods any more often would starve the scheduler.
            std::thread::sleep(Duration::from_secs(1));
            process.check_running().unwrap();
            let pods = block_on(api.list(&own)).unwrap().into_iter();
            let now = pods.filter_map(|pod| Some((pod.name_any(), read(&pod)?)));
            Some(BTreeMap::from_iter(now)).filter(|now| now.len() > verdicts.len())
        });
    }
    verdicts
}

/// The reason and the message of `PodScheduled=False`.
fn refusal(pod: &Pod) -> Option<(&str, &str)> {
    let mut conditions = pod.status.as_ref()?.conditions.as_ref()?.iter();
    let own = conditions.find(|own| own.type_ == "PodScheduled" && own.status == "False")?;
    own.reason.as_deref().zip(own.message.as_deref())
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
