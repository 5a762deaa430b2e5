//! Judges where the pods ended up, with none of Muster's own arithmetic.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::scene::{Batch, NODE_MEBIBYTES, NODE_MILLICPUS, NODE_PODS, Node, Scene, is_churn};
use super::workload::{Fate, Template};

/// The node of each pod that exists. It is empty if the pod is not bound.
pub type Stored = HashMap<String, String>;

type Placed<'a> = Vec<(&'a Template, &'a Node)>;

/// `drained` is false for a run that was cut short, in which only safety can be judged.
pub fn placement(scene: &Scene, stored: &Stored, drained: bool) -> Result<(), String> {
    let nodes = HashMap::<_, _>::from_iter(scene.nodes.iter().map(|node| (&node.name, node)));
    let node_of = |pod: &str| match stored.get(pod).filter(|node| !node.is_empty()) {
        None => Ok(None),
        Some(name) => match nodes.get(name) {
            Some(node) if !node.tainted => Ok(Some(*node)),
            _ => Err(format!("{pod} is on {name}, which is tainted or absent")),
        },
    };
    let (mut placed, mut gone) = (Placed::new(), 0);
    for batch in &scene.batches {
        for pod in (0..batch.pods.count).map(|index| batch.pod_name(index)) {
            match node_of(&pod)? {
                Some(node) => placed.push((&batch.pods.pod, node)),
                None if !stored.contains_key(&pod) => gone += 1,
                None if drained => return Err(format!("{pod} is not bound")),
                None => {}
            }
        }
    }
    let mut preemptors = 0;
    for pod in stored.keys().filter(|pod| is_churn(pod)) {
        if let Some((churn, node)) = scene.churn.as_ref().zip(node_of(pod)?) {
            placed.push((&churn.pod, node));
            preemptors += 1;
        }
    }
    room(&placed)?;
    if drained {
        victims(scene, preemptors, gone)?;
    }
    (scene.batches.iter()).try_for_each(|batch| rules(scene, &batch.pods.pod, &placed, drained))
}

fn room(placed: &Placed) -> Result<(), String> {
    let mut used = HashMap::<_, (u64, u64, u32)>::new();
    for (pod, node) in placed {
        let (cpu, memory, pods) = used.entry(&node.name).or_default();
        (*cpu, *memory, *pods) = (*cpu + pod.millicpus, *memory + pod.mebibytes, *pods + 1);
        if *cpu > NODE_MILLICPUS || *memory > NODE_MEBIBYTES || *pods > NODE_PODS {
            return Err(format!("{} is overcommitted", node.name));
        }
    }
    Ok(())
}

/// Each preemptor has evicted what it needs, and at most as many again.
fn victims(scene: &Scene, preemptors: usize, gone: usize) -> Result<(), String> {
    let needed = match scene.churn.as_ref().map(|churn| churn.expect) {
        Some(Fate::Victims(_)) if preemptors == 0 => return Err("no preemptor is bound".into()),
        Some(Fate::Victims(each)) => preemptors * each.get(),
        Some(Fate::Unschedulable) | None => 0,
    };
    if !(needed..=2 * needed).contains(&gone) {
        return Err(format!("{gone} pods are gone for {preemptors} preemptors"));
    }
    Ok(())
}

fn rules(scene: &Scene, pod: &Template, placed: &Placed, drained: bool) -> Result<(), String> {
    // The fewest and the most pods of the app in one domain.
    let extremes = |key: &str| {
        let domains = scene.open_nodes().map(|node| (node.labels.get(key), 0));
        let mut counts = HashMap::<_, usize>::from_iter(domains);
        for (_, node) in placed.iter().filter(|(other, _)| other.app == pod.app) {
            *counts.entry(node.labels.get(key)).or_default() += 1;
        }
        let counts = counts.into_values();
        counts.fold((usize::MAX, 0), |(min, max), n| (min.min(n), max.max(n)))
    };
    if let Some(key) = &pod.anti_affinity
        && let (_, most @ 2..) = extremes(key)
    {
        return Err(format!("{most} pods of {} share a {key}", pod.app));
    }
    if let Some(spread) = pod.spread.as_ref().filter(|_| drained)
        && let (fewest, most) = extremes(&spread.key)
        && most - fewest > spread.max_skew
    {
        return Err(format!("a {} has {fewest} to {most} pods", spread.key));
    }
    Ok(())
}

/// Fails unless each gang is bound whole or not at all, and within one domain if it asks for that.
pub fn gangs(scene: &Scene, stored: &Stored) -> Result<(), String> {
    let nodes = HashMap::<_, _>::from_iter(scene.nodes.iter().map(|node| (&node.name, node)));
    let judge = |batch: &Batch, topology: Option<&String>| {
        for members in batch.gangs() {
            let name = batch.pod_name(members.start);
            let domains = BTreeSet::from_iter(members.map(|index| {
                let node = nodes.get(stored.get(&batch.pod_name(index))?)?;
                Some(topology.map(|key| node.labels.get(key)))
            }));
            if domains.len() > 1 {
                return Err(format!("gang {name} is half bound, or in several domains"));
            }
        }
        Ok(())
    };
    (scene.measured()).try_for_each(|batch| match &batch.pods.gangs {
        Some(gangs) => judge(batch, gangs.topology.as_ref()),
        None => Ok(()),
    })
}

/// Fails unless each pod's claim is reserved for it, with a device of its node that no other has.
pub fn devices(claims: &[Value], stored: &Stored) -> Result<(), String> {
    let mut taken = HashSet::new();
    for claim in claims {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        let status = &claim["status"];
        let result = &status["allocation"]["devices"]["results"][0];
        let sound = status["reservedFor"][0]["name"] == name
            && stored.get(name).is_some_and(|node| result["pool"] == *node)
            && taken.insert((&result["pool"], &result["device"]));
        if !sound {
            return Err(format!("claim {name} has the status {status}"));
        }
    }
    Ok(())
}

/// Fails unless the example rule was followed: each pod is on a node that ends in the same digit.
pub fn digits(stored: &Stored) -> Result<(), String> {
    let mut bound = stored.iter().filter(|(_, node)| !node.is_empty());
    match bound.find(|(pod, node)| pod.chars().last() != node.chars().last()) {
        Some((pod, node)) => Err(format!("{pod} is on {node}, against the example rule")),
        None => Ok(()),
    }
}
