//! A cluster with Muster and either Kueue, and what the scenarios do to it.

use std::ops::{Deref, DerefMut};

use k8s_openapi::api::batch::v1::Job;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifests::*;
use crate::capacity::prelude::*;

pub const GROUP: &str = "h100";

/// Jobs and pod groups go by their own names, not by those of their Workloads.
pub trait Kueue {
    fn configure(&self, market: &Market, queues: &Queues);

    /// What its webhooks would change in a new Job or pod, unless the API server calls them.
    fn mutate(&self, object: &mut Value);

    fn status(&self, job: &str) -> Option<Status>;

    /// Passes the check [`APPROVAL`].
    fn approve(&self, market: &Market, job: &str);
}

/// What a Workload shows of itself and of the check [`CAPACITY`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub admitted: bool,
    pub deactivated: bool,
    pub check: Check,
    pub message: String,
    pub retries: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
pub enum Check {
    #[default]
    Pending,
    Ready,
    Retry,
    Rejected,
}

pub struct Rig {
    /// It stops before the cluster is wiped.
    kueue: Box<dyn Kueue>,
    market: Market,
}

impl Deref for Rig {
    type Target = Market;

    fn deref(&self) -> &Market {
        &self.market
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Market {
        &mut self.market
    }
}

impl Rig {
    /// Has the example's queues and NodeGroup.
    pub fn new(start: impl FnOnce(&mut Market) -> Box<dyn Kueue>) -> Self {
        let mut market = Market::with(example::<NodeGroup, 1>("node-group.yaml"));
        let kueue = start(&mut market);
        kueue.configure(&market, &Queues::example());
        Self { kueue, market }
    }

    pub fn configure(&self, queues: Queues) {
        self.kueue.configure(self, &queues);
    }

    pub fn approve(&self, job: &str) {
        self.kueue.approve(self, job);
    }

    pub fn submit_job(&self, job: Draft<Job>) {
        self.create(self.mutated(job));
    }

    pub fn submit_pod(&self, pod: Draft<Pod>) {
        self.create(self.mutated(pod));
    }

    fn mutated<K: serde::Serialize + DeserializeOwned>(&self, draft: Draft<K>) -> Draft<K> {
        let mut object = json!(draft.into_object());
        self.kueue.mutate(&mut object);
        Draft::new("").with(object)
    }

    pub fn set_cloud(&self, settings: Value) {
        self.change_group(GROUP, json!({"provider": {"simulated": settings}}));
        let generation = self.get::<NodeGroup>(GROUP).unwrap().metadata.generation;
        let seen = || {
            self.node_group_status(GROUP)
                .conditions
                .first()?
                .observed_generation
        };
        eventually_eq(seen, generation);
    }

    pub fn restart_muster_with(&mut self, flags: &[&str]) {
        self.muster().kill();
        self.start_muster(flags);
    }

    pub fn set_cordoned(&self, node: &str, cordoned: bool) {
        self.patch::<Node>(node, json!({"spec": {"unschedulable": cordoned}}));
    }

    pub fn status(&self, job: &str) -> Status {
        self.await_status(job, "to exist", |_| true)
    }

    #[track_caller]
    pub fn await_status(&self, job: &str, what: &str, is: impl Fn(&Status) -> bool) -> Status {
        eventually(&format!("the workload of {job} {what}"), || {
            self.kueue.status(job).filter(&is)
        })
    }

    /// Waits for Kueue's request with that number, and returns its name.
    #[track_caller]
    pub fn await_attempt(&self, job: &str, attempt: u64) -> String {
        let suffix = format!("-{CAPACITY}-{attempt}");
        eventually(&format!("attempt {attempt} of {job}"), || {
            let mut names = self.requests_ever().into_iter().map(|it| it.name_any());
            names.find(|name| (name.strip_suffix(&suffix)).is_some_and(|it| is_of(it, job)))
        })
    }

    /// The reasons with which the condition has been true, on requests that may be gone by now.
    pub fn reasons_ever(&self, request: &str, type_: &str) -> Vec<String> {
        let mut states = self.request_history();
        states.retain(|state| state.name_any() == request && holds(state, type_));
        let reasons = states.iter().filter_map(|state| condition(state, type_));
        let mut reasons = Vec::from_iter(reasons.map(|found| found.reason.clone()));
        reasons.dedup();
        reasons
    }

    /// The job's pods that are neither terminating nor over.
    pub fn pods_of(&self, job: &str) -> Vec<Pod> {
        let mut pods = self.list::<Pod>();
        pods.retain(|pod| pod.name_any().starts_with(&format!("{job}-")) && is_live(pod));
        pods
    }

    /// Waits until exactly two of the job's pods are bound, and returns their names and sorted nodes.
    #[track_caller]
    pub fn await_started(&self, job: &str) -> (Vec<String>, Vec<String>) {
        let placed = |pod: Pod| Some((pod.name_any(), pod.spec?.node_name?));
        let (pods, mut nodes): (Vec<_>, Vec<_>) = eventually(&format!("{job} to start"), || {
            let pods = Vec::from_iter(self.pods_of(job).into_iter().filter_map(placed));
            (pods.len() == 2).then(|| pods.into_iter().unzip())
        });
        nodes.sort();
        (pods, nodes)
    }

    /// Waits for the two pods of a job that has a gate of its own, and lifts it.
    pub fn ungate(&self, job: &str) {
        eventually_eq(|| self.pods_of(job).len(), 2);
        for pod in self.pods_of(job) {
            self.patch::<Pod>(&pod.name_any(), json!({"spec": {"schedulingGates": null}}));
        }
    }
}

/// A pod group's Workload has the group's name, and a Job's has a kind before it and a hash after.
pub fn is_of(workload: &str, job: &str) -> bool {
    let hash = workload.strip_prefix(&format!("job-{job}-"));
    workload == job || hash.is_some_and(|hash| hash.len() == 5)
}

pub fn phase(pod: &Pod) -> &str {
    let status = pod.status.as_ref();
    status.and_then(|it| it.phase.as_deref()).unwrap_or("")
}

pub fn is_live(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase(pod), "Succeeded" | "Failed")
}

/// The example's Job, of two pods that each take a node.
pub fn example_job(name: &str) -> Draft<Job> {
    let [job] = example("job.yaml");
    job.with(json!({"metadata": {"name": name}}))
}

/// A Job that preempts any other for the example's quota.
pub fn urgent_job() -> Draft<Job> {
    example_job("urgent").label(PRIORITY_LABEL, "urgent")
}
