//! One test's share of the cluster.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::PodCondition;
use kube::Api;
use kube::api::{ListParams, LogParams};
use serde::Serialize;
use serde_json::Value;

use super::node::SCENARIO_KEY;
use super::{CLUSTER, IMAGE, RealNode, until};
use crate::support::*;

/// A namespace, whose pods run only on the nodes that it boots.
///
/// When it is dropped, the test fails if Muster has restarted or been refused by RBAC. A test that
/// fails prints the namespace's state and Muster's log.
pub struct Scenario {
    pub name: &'static str,
    recorder: Recorder<Pod>,
}

impl Scenario {
    /// Returns once Muster runs and the nodes, from `<name>-0`, are ready.
    pub fn start<const NODES: usize>(name: &'static str) -> (Self, [RealNode; NODES]) {
        let scenario = Self {
            name,
            recorder: Recorder::start(Api::namespaced(CLUSTER.client.clone(), name)),
        };
        let nodes = std::array::from_fn(|i| RealNode::boot_for(name, &format!("{name}-{i}")));
        scenario.kubectl(&["create", "namespace", name]);
        CLUSTER.install_muster();
        nodes.iter().for_each(RealNode::await_ready);
        scenario.kubectl(&["wait", "--for=create", "--timeout=150s", "sa/default"]);
        (scenario, nodes)
    }

    /// Starts the node `<scenario>-<name>`, and waits until it is ready.
    pub fn add_node(&self, name: &str) -> RealNode {
        let node = RealNode::boot_for(self.name, &format!("{}-{name}", self.name));
        node.await_ready();
        node
    }

    /// A pod for Muster that runs a shell script.
    pub fn pod(&self, name: &str, script: &str) -> Draft<Pod> {
        let command = json!({"image": IMAGE, "command": ["sh", "-c", script]});
        pod(name).container(command).spec(json!({
            "nodeSelector": {SCENARIO_KEY: self.name},
            "tolerations": [{"key": SCENARIO_KEY, "value": self.name}],
        }))
    }

    /// An Indexed Job, named after `pod`, whose `ranks` copies of it are a gang.
    pub fn job(&self, ranks: usize, pod: Draft<Pod>) -> Draft<Job> {
        let pod = pod.into_object();
        let annotations = json!({"scheduling.muster.dev/gang": "true"});
        Draft::new(&pod.name_any()).spec(json!({
            "completionMode": "Indexed",
            "completions": ranks,
            "parallelism": ranks,
            "template": {"metadata": {"annotations": annotations}, "spec": pod.spec},
        }))
    }

    /// The label and the taint of this scenario's nodes, for a NodeGroup's template.
    pub fn node_template(&self) -> Value {
        json!({
            "labels": {SCENARIO_KEY: self.name},
            "taints": [{"key": SCENARIO_KEY, "value": self.name, "effect": "NoSchedule"}],
        })
    }

    #[track_caller]
    pub fn create<B: Build<Object: Serialize>>(&self, object: B) {
        self.apply(&json!(object.into_object()).to_string());
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        let mut kubectl = CLUSTER.kubectl();
        kubectl.args(["apply", "--namespace", self.name, "--filename=-"]);
        CLUSTER.run(kubectl, yaml);
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = CLUSTER.kubectl();
        kubectl.args(["--namespace", self.name]).args(arguments);
        CLUSTER.run(kubectl, "")
    }

    /// The pods whose names start with `prefix`, by name.
    pub fn pods(&self, prefix: &str) -> Vec<Pod> {
        let api = Api::<Pod>::namespaced(CLUSTER.client.clone(), self.name);
        let mut pods = block_on(api.list(&ListParams::default())).unwrap().items;
        pods.retain(|pod| pod.name_any().starts_with(prefix));
        pods
    }

    /// Waits until `count` of those pods pass `test`, and returns them.
    #[track_caller]
    pub fn await_pods(&self, prefix: &str, count: usize, test: impl Fn(&Pod) -> bool) -> Vec<Pod> {
        until(&format!("{count} of the pods {prefix}*"), || {
            let pods = Vec::from_iter(self.pods(prefix).into_iter().filter(&test));
            (pods.len() == count).then_some(pods)
        })
    }

    #[track_caller]
    pub fn await_phase(&self, prefix: &str, count: usize, expected: &str) -> Vec<Pod> {
        self.await_pods(prefix, count, |pod| phase(pod) == expected)
    }

    /// Waits until Muster has found no room for `count` of those pods.
    #[track_caller]
    pub fn await_no_room(&self, prefix: &str, count: usize) {
        self.await_pods(prefix, count, |pod| {
            let reason = condition(pod, "PodScheduled").and_then(|c| c.reason.as_deref());
            // The second once any scenario has made a NodeGroup.
            matches!(reason, Some("Unschedulable" | "WaitingForCapacity"))
        });
    }

    /// Waits until `count` of those pods have a node picked for them, and are not bound.
    #[track_caller]
    pub fn await_nominated(&self, prefix: &str, count: usize) {
        self.await_pods(prefix, count, |pod| {
            let mut statuses = pod.status.iter();
            node_of(pod).is_none() && statuses.any(|status| status.nominated_node_name.is_some())
        });
    }

    /// Returns once Muster has acted on everything so far: it has judged a later pod.
    pub fn settle(&self) {
        let nowhere = json!({"nodeSelector": {SCENARIO_KEY: "nowhere"}});
        self.create(self.pod("sentinel", "true").spec(nowhere));
        self.await_no_room("sentinel", 1);
        self.kubectl(&["delete", "pod", "sentinel"]);
    }

    /// Every state that any pod has been in, oldest first.
    pub fn history(&self) -> Vec<Pod> {
        self.recorder.states()
    }

    /// What the pod's container has printed.
    #[track_caller]
    pub fn log(&self, pod: &Pod) -> String {
        let api = Api::<Pod>::namespaced(CLUSTER.client.clone(), self.name);
        block_on(api.logs(&pod.name_any(), &LogParams::default())).unwrap()
    }

    fn report(&self) {
        let kinds = "nodes,nodegroups,provreq,podgroups,jobs,pods,resourceclaims,events";
        let arguments = ["get", kinds, "--output=wide", "--namespace", self.name];
        if let Ok(state) = CLUSTER.kubectl().args(arguments).output() {
            eprintln!("--- state\n{}", String::from_utf8_lossy(&state.stdout));
        }
        for (pod, log) in CLUSTER.muster_pods() {
            eprintln!("--- log of {}\n{log}", pod.name_any());
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.report();
        }
        for (pod, log) in CLUSTER.muster_pods() {
            let container = &pod.status.unwrap().container_statuses.unwrap()[0];
            assert_eq!(container.restart_count, 0, "{container:?}");
            assert_contains(&log, "starting");
            assert!(!log.contains("is forbidden: User"), "{log}");
        }
    }
}

pub fn phase(pod: &Pod) -> &str {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    phase.unwrap_or_default()
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// Of the pod's first container.
pub fn exit_code(pod: &Pod) -> Option<i32> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}
