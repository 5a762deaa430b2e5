//! The parts of the benchmark suite that judge: its checks must be able to fail.

#![allow(dead_code, reason = "the suite uses the rest of its modules")]

#[path = "../../benches/suite/scene.rs"]
mod scene;
#[path = "../../benches/suite/statistics.rs"]
mod statistics;
#[path = "../../benches/suite/verify.rs"]
mod verify;
#[path = "../../benches/suite/workload.rs"]
mod workload;

use self::scene::{Scene, churn_name};
use self::statistics::{Change, Verdict};
use self::verify::Stored;
use crate::support::{assert_contains, json, project_file};

fn cases() -> Vec<workload::Case> {
    workload::load(&project_file("benches/workloads")).unwrap()
}

/// With every pod where a bare binding puts it.
fn drained(case: &workload::Case) -> (Scene, Stored) {
    let (scene, mut stored) = (Scene::of(case), Stored::new());
    for batch in &scene.batches {
        for index in 0..batch.pods.count {
            let node = scene.place(batch, index).0;
            stored.insert(batch.pod_name(index), node.name.clone());
        }
    }
    if let Some(workload::Fate::Victims(each)) = scene.churn.as_ref().map(|churn| churn.expect) {
        let (node, victims) = scene.victims(0).unwrap();
        stored.insert(churn_name(0), node.name.clone());
        for victim in victims.take(each.get()) {
            assert_eq!(stored.remove(&victim).as_ref(), Some(&node.name));
        }
    }
    (scene, stored)
}

fn judge(scene: &Scene, stored: &Stored) -> Result<(), String> {
    verify::placement(scene, stored, true).and_then(|()| verify::gangs(scene, stored))
}

#[test]
fn bare_bindings_keep_the_rules_of_every_workload() {
    for case in cases() {
        let (scene, stored) = drained(&case);
        assert_eq!(judge(&scene, &stored), Ok(()), "{}", case.name);
    }
}

#[test]
fn a_run_that_breaks_its_workloads_rule_is_refused() {
    let cases = cases();
    for (name, pod, node, complaint) in [
        ("lone", "pod-00007", "", "is not bound"),
        ("gangs-in-racks", "pod-00000", "node-00040", "several"),
        ("anti-affinity", "pod-00000", "node-00000", "share a"),
        ("spread-hosts", "pod-00000", "node-04000", "tainted"),
        ("spread-hosts", "pod-00000", "node-00001", "0 to 2 pods"),
        ("preemption", "running-00000", "node-00000", "overcommitted"),
        ("preemption", "churn-00000", "", "no preemptor"),
    ] {
        let (scene, mut stored) = drained(cases.iter().find(|case| case.name == name).unwrap());
        stored.insert(pod.into(), node.into());
        assert_contains(&judge(&scene, &stored).unwrap_err(), complaint);
    }

    let on = |node: &str| verify::digits(&Stored::from([("pod-17".into(), node.into())]));
    assert_eq!((on("node-07"), on("node-71").is_err()), (Ok(()), true));

    let result = json!({"pool": "node", "device": "gpu-0"});
    let claims = ["a", "b"].map(|name| {
        let allocation = json!({"devices": {"results": [result]}});
        let status = json!({"allocation": allocation, "reservedFor": [{"name": name}]});
        json!({"metadata": {"name": name}, "status": status})
    });
    let stored = Stored::from(["a", "b"].map(|pod| (pod.into(), "node".into())));
    assert_eq!(verify::devices(&claims[..1], &stored), Ok(()));
    assert_contains(&verify::devices(&claims, &stored).unwrap_err(), "claim b");
}

#[test]
fn a_mistake_in_a_workload_file_is_named() {
    let good = std::fs::read_to_string(project_file("benches/workloads/basic.yaml")).unwrap();
    for (from, to, complaint) in [
        ("$pods", "$pod", "no value for $pod"),
        ("count: 5000", "number: 5000", "unknown field `number`"),
        ("size: 8", "size: 0", "nonzero"),
        ("until: bound", "until: quiet", "waiting until bound"),
        ("name: lone", "name: <lone>", "lower-case"),
    ] {
        let error = workload::parse(&good.replace(from, to)).err().unwrap();
        assert_contains(&error, complaint);
    }
}

#[test]
fn a_ratio_counts_as_fallen_only_beyond_the_spread() {
    let (muster, bare) = ([900.0, 920.0, 880.0], [1000.0, 1020.0, 980.0]);
    let verdict = |ours: &[f64], theirs: &[f64]| {
        Change::between([&muster, &bare], [ours, theirs]).map(|change| change.verdict())
    };
    let times = |rates: [f64; 3], factor: f64| rates.map(|rate| rate * factor);
    let slower_machine = verdict(&times(muster, 0.5), &times(bare, 0.5));
    assert_eq!(slower_machine, Some(Verdict::Holds));
    assert_eq!(verdict(&times(muster, 0.97), &bare), Some(Verdict::Holds));
    assert_eq!(verdict(&times(muster, 0.85), &bare), Some(Verdict::Fell));
    let noisy = verdict(&[500.0, 900.0, 1300.0], &bare);
    assert_eq!(noisy, Some(Verdict::TooNoisy));
    assert_eq!(verdict(&muster[..2], &bare), None);
}
