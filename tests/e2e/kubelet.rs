//! What becomes of bound pods. The fake kubelet here, and a real one in `real_nodes`, must agree.

use std::collections::BTreeMap;

use kube::Api;
use kube::api::{DeleteParams, PostParams};
use muster::unstable::sandbox::{RUN_SECONDS_ANNOTATION, SHUTDOWN_SECONDS_ANNOTATION};
use serde_json::Value;

use crate::support::*;

const RUNNING: &str = "Running: container running, has sandbox, Ready=True";
const SUCCEEDED: &str =
    "Succeeded: container exited 0 Completed, no sandbox, Ready=False PodCompleted";
const TERMINATED: &str = "Failed: container exited 143 Error, no sandbox, Ready=False PodFailed";
const KILLED: &str = "Failed: container exited 137 Error, no sandbox, Ready=False PodFailed";

/// A node with two GPUs and nothing on it, in a namespace without pods.
pub struct Bench<'a> {
    pub pods: Api<Pod>,
    pub node: &'a str,
    pub image: &'a str,
    /// Polls until the probe holds.
    pub until: fn(&str, &mut dyn FnMut() -> bool),
}

impl Bench<'_> {
    /// A real kubelet goes by a pod's script, and the fake by its annotations, which say the same.
    fn pod(&self, name: &str, script: &str, annotations: Value) -> Draft<Pod> {
        let command = json!({"image": self.image, "command": ["sh", "-c", script]});
        let metadata = json!({"metadata": {"annotations": annotations}});
        let pod = pod(name).on_node(self.node);
        pod.container(command).with(metadata)
    }

    fn server(&self, name: &str) -> Draft<Pod> {
        self.pod(name, "trap 'exit 143' TERM; sleep 3600 & wait", json!({}))
    }

    fn brief(&self, name: &str) -> Draft<Pod> {
        self.pod(name, "true", json!({RUN_SECONDS_ANNOTATION: "0"}))
    }

    fn deaf(&self, name: &str, grace: u32) -> Draft<Pod> {
        let annotations = json!({SHUTDOWN_SECONDS_ANNOTATION: "3600"});
        let pod = self.pod(name, "sleep 3600", annotations);
        pod.spec(json!({"terminationGracePeriodSeconds": grace}))
    }

    fn create(&self, pod: Draft<Pod>) -> String {
        let pod = pod.into_object();
        block_on(self.pods.create(&PostParams::default(), &pod)).unwrap();
        pod.name_any()
    }

    fn delete(&self, name: &str) {
        block_on(self.pods.delete(name, &DeleteParams::default())).unwrap();
    }

    fn outcome(&self, name: &str) -> String {
        outcome(&block_on(self.pods.get(name)).unwrap())
    }

    /// Creates the pods, and waits until each has its outcome.
    fn expect<const N: usize>(&self, cases: [(Draft<Pod>, &str); N]) {
        for (name, expected) in cases.map(|(pod, expected)| (self.create(pod), expected)) {
            let mut last = String::new();
            (self.until)(&format!("{name} to be {expected:?}"), &mut || {
                let now = self.outcome(&name);
                if now != last {
                    eprintln!("{name} is {now:?}");
                }
                last = now;
                last == expected
            });
        }
    }

    pub fn run(&self) {
        let recorder = Recorder::start(self.pods.clone());
        let port = json!({"ports": [{"containerPort": 80, "hostPort": 8080}]});
        let policy = |policy| json!({"restartPolicy": policy});
        let claim = json!({"resourceClaims": [{"name": "it", "resourceClaimName": "unreserved"}]});
        let unprepared =
            "Pending: container ContainerCreating, no sandbox, Ready=False ContainersNotReady";
        self.expect([
            (self.server("claimant").spec(claim), unprepared),
            (self.server("obedient").container(port.clone()), RUNNING),
            (self.deaf("stubborn", 2), RUNNING),
            (self.deaf("holder", 600).gpus(2), RUNNING),
            (
                self.server("exotic").request("example.com/unknown", 1),
                RUNNING,
            ),
            (self.brief("once"), SUCCEEDED),
            (
                self.brief("until-it-works").spec(policy("OnFailure")),
                SUCCEEDED,
            ),
        ]);
        self.create(self.brief("forever").spec(policy("Always")));

        self.delete("holder");
        let elsewhere = json!({"nodeSelector": {"zone": "elsewhere"}});
        let deadline = json!({"activeDeadlineSeconds": 1, "terminationGracePeriodSeconds": 1});
        self.create(self.server("overdue").spec(deadline));
        self.expect([
            (self.server("huge").cpu(1000), "Failed OutOfcpu"),
            (
                self.server("vast").request("memory", "1Pi"),
                "Failed OutOfmemory",
            ),
            (self.server("lost").spec(elsewhere), "Failed NodeAffinity"),
            (
                self.server("rival").container(port.clone()),
                "Failed NodePorts",
            ),
            (
                self.server("early").gpus(1),
                "Failed UnexpectedAdmissionError",
            ),
        ]);
        assert_eq!(self.outcome("holder"), RUNNING);

        for name in ["obedient", "stubborn"] {
            self.delete(name);
        }
        (self.until)("the deleted pods to go", &mut || {
            let is_gone = |name| block_on(self.pods.get_opt(name)).unwrap().is_none();
            is_gone("obedient") && is_gone("stubborn")
        });
        self.expect([(self.server("heir").container(port), RUNNING)]);
        (self.until)("a restart, and a missed deadline", &mut || {
            let forever = json!(block_on(self.pods.get("forever")).unwrap());
            let container = &forever["status"]["containerStatuses"][0];
            container["restartCount"].as_i64() > Some(0)
                && self
                    .outcome("overdue")
                    .starts_with("Failed DeadlineExceeded")
        });

        let history = recorder.states();
        let last = BTreeMap::from_iter(history.iter().map(|pod| (pod.name_any(), outcome(pod))));
        assert_eq!(last["obedient"], TERMINATED);
        assert_eq!(last["stubborn"], KILLED);
        assert_eq!(last["claimant"], unprepared);
        assert!(last["forever"].starts_with("Running"), "{last:?}");
    }
}

/// The parts of a status on which a scheduler or a controller acts.
fn outcome(pod: &Pod) -> String {
    let status = json!(pod.status);
    let words = |values: &[&Value]| {
        let known = values.iter().filter(|value| !value.is_null());
        Vec::from_iter(known.map(|value| value.to_string().replace('"', ""))).join(" ")
    };
    let phase = words(&[&status["phase"], &status["reason"]]);
    let state = &status["containerStatuses"][0]["state"];
    let container = match (&state["waiting"], &state["terminated"]) {
        _ if state.is_null() => return phase,
        (Value::Null, Value::Null) => "running".to_owned(),
        (Value::Null, exit) => format!("exited {}", words(&[&exit["exitCode"], &exit["reason"]])),
        (waiting, _) => words(&[&waiting["reason"]]),
    };
    let condition = |kind: &str| {
        let mut conditions = status["conditions"].as_array().unwrap().iter();
        let found = conditions.find(|found| found["type"] == kind).unwrap();
        words(&[&found["status"], &found["reason"]])
    };
    assert_eq!(condition("PodScheduled"), "True");
    let sandbox = match &*condition("PodReadyToStartContainers") {
        "True" => "has sandbox",
        _ => "no sandbox",
    };
    let ready = condition("Ready");
    format!("{phase}: container {container}, {sandbox}, Ready={ready}")
}

/// A claim `unreserved`, which [`Bench::run`] needs.
pub const CLAIM: &str = "
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: unreserved}
spec: {devices: {requests: [{name: it, exactly: {deviceClassName: none}}]}}";

fn bench(cluster: &Cluster) -> Bench<'static> {
    Bench {
        pods: cluster.api(),
        node: "a",
        image: "busybox",
        until: |what, probe| eventually(what, || probe().then_some(())),
    }
}

#[test]
fn the_fake_kubelet_gives_pods_the_outcomes_that_a_real_one_does() {
    let cluster = Cluster::without_muster();
    cluster.create(node("a").gpus(2));
    cluster.apply(CLAIM).unwrap();
    bench(&cluster).run();
}

#[test]
fn pods_that_come_at_once_do_not_share_room() {
    let cluster = Cluster::without_muster();
    let bench = bench(&cluster);
    cluster.create_all((0..6).map(|i| bench.server(&format!("p-{i}"))));
    cluster.create(node("a").pods(2));
    let outcomes = || {
        let mut outcomes = Vec::from_iter(cluster.list().iter().map(outcome));
        outcomes.sort();
        outcomes
    };
    eventually_eq(
        outcomes,
        [&["Failed OutOfpods"; 4][..], &[RUNNING; 2]].concat(),
    );
}

#[test]
fn a_dead_node_neither_starts_a_pod_nor_lets_one_go() {
    let cluster = Cluster::without_muster();
    let bench = bench(&cluster);
    cluster.create_all([node("a"), node("b").taint("team", "ml", "NoExecute")]);
    bench.expect([(bench.server("old"), RUNNING)]);
    let set_ready = |status| {
        let ready = json!({"conditions": [{"type": "Ready", "status": status}]});
        cluster.patch_status::<Node>("a", ready);
    };

    set_ready("Unknown");
    bench.delete("old");
    bench.create(bench.server("new"));
    bench.expect([(bench.server("later").on_node("b"), "Failed TaintToleration")]);
    assert_eq!(
        [bench.outcome("old"), bench.outcome("new")],
        [RUNNING, "Pending"]
    );

    set_ready("True");
    eventually_eq(|| bench.outcome("new"), RUNNING);
    eventually_eq(|| cluster.get::<Pod>("old"), None);
}
