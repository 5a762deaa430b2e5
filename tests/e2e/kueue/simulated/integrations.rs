//! Kueue's webhooks and controllers for Jobs and for groups of plain pods.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::Value;

use super::super::manifests::*;
use super::super::rig::{Status, is_live, phase};
use super::{Apis, PodSet, Workload};
use crate::capacity::prelude::*;

const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
const GATES: [&str; 2] = ["kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"];

/// A Job is suspended, and a pod is gated and held by a finalizer.
pub fn mutate(object: &mut Value) {
    if object["kind"] == "Job" {
        object["spec"]["suspend"] = true.into();
        return;
    }
    let role = digest(&object["spec"]["containers"][0]["resources"].to_string(), 8);
    object["metadata"]["annotations"][ROLE_HASH] = role.into();
    object["metadata"]["labels"][MANAGED] = "true".into();
    object["metadata"]["finalizers"] = json!([MANAGED]);
    object["spec"]["schedulingGates"] = json!(GATES.map(|name| json!({"name": name})));
}

fn digest(text: &str, digits: usize) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())[..digits].into()
}

/// What a Workload stands for.
pub enum Subject {
    Job(Box<Job>),
    Group(String, Vec<Pod>),
}

impl Subject {
    pub fn list(apis: &Apis) -> Vec<Self> {
        let queued = ListParams::default().labels(QUEUE_LABEL);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in block_on(apis.pods.list(&queued)).unwrap() {
            let group = pod.labels()[GROUP_LABEL].clone();
            groups.entry(group).or_default().push(pod);
        }
        let jobs = block_on(apis.jobs.list(&queued)).unwrap().into_iter();
        let groups = groups.into_iter();
        (jobs.map(|job| Self::Job(Box::new(job))))
            .chain(groups.map(|(name, pods)| Self::Group(name, pods)))
            .collect()
    }

    pub fn workload_name(&self) -> String {
        match self {
            Self::Job(job) => format!("job-{}-{}", job.name_any(), digest(&job.uid().unwrap(), 5)),
            Self::Group(name, _) => name.clone(),
        }
    }

    /// `None` for a group that lacks some of its pods.
    pub fn new_workload(&self, queues: &Queues) -> Option<Workload> {
        let (labels, pod_sets) = match self {
            Self::Job(job) => (job.labels(), vec![pod_set_of(job)]),
            Self::Group(_, pods) if pods.len() < size_of(pods) => return None,
            Self::Group(_, pods) => (pods[0].labels(), pod_sets_of(pods)),
        };
        let class = queues.get("WorkloadPriorityClass");
        let has_class = json!(labels.get(PRIORITY_LABEL)) == class["metadata"]["name"];
        Some(Workload {
            name: self.workload_name(),
            priority: class["value"].as_i64().filter(|_| has_class).unwrap_or(0),
            pod_sets,
            status: Status::default(),
            has_quota: false,
            evicted: false,
            finished: false,
            approved: false,
            requeue_at: None,
            request: None,
        })
    }

    pub fn reconcile(&self, workload: &mut Workload, queues: &Queues, apis: &Apis) {
        let is_stopped = match self {
            Self::Job(job) => reconcile_job(job, workload, queues, &apis.jobs),
            Self::Group(_, pods) => reconcile_group(pods, workload, queues, &apis.pods),
        };
        if workload.finished || (workload.evicted && is_stopped) {
            (workload.has_quota, workload.status.admitted) = (false, false);
        }
    }
}

/// Of the labels that the API server gives a Job's template, one is kept.
fn pod_set_of(job: &Job) -> PodSet {
    let spec = job.spec.as_ref().unwrap();
    let mut template = json!(spec.template);
    let labels = template["metadata"]["labels"].as_object_mut().unwrap();
    labels.retain(|key, _| key != "job-name" && !key.ends_with("controller-uid"));
    PodSet {
        name: "main".into(),
        count: spec.parallelism.unwrap() as u64,
        template,
    }
}

/// A role's template is the spec of one of its pods, with its gates and without its labels.
fn pod_sets_of(pods: &[Pod]) -> Vec<PodSet> {
    let mut roles = BTreeMap::new();
    for pod in pods {
        let name = pod.annotations()[ROLE_HASH].clone();
        let role = roles.entry(name.clone()).or_insert(PodSet {
            name,
            count: 0,
            template: json!({"spec": pod.spec}),
        });
        role.count += 1;
    }
    roles.into_values().collect()
}

fn size_of(group: &[Pod]) -> usize {
    group[0].annotations()[GROUP_SIZE].parse().unwrap()
}

/// What the pods of an admitted workload get.
fn additions(workload: &Workload, pod_set: &str, queues: &Queues) -> Value {
    json!({
        "metadata": {
            "annotations": {
                CONSUMES: workload.request,
                "autoscaling.x-k8s.io/provisioning-class-name": queues.config()["provisioningClassName"],
                "kueue.x-k8s.io/workload": workload.name,
            },
            "labels": {
                "kueue.x-k8s.io/podset": pod_set,
                "kueue.x-k8s.io/cluster-queue-name": queues.get("ClusterQueue")["metadata"]["name"],
                "kueue.x-k8s.io/local-queue-name": queues.get("LocalQueue")["metadata"]["name"],
            },
        },
        "spec": {"nodeSelector": queues.get("ResourceFlavor")["spec"]["nodeLabels"]},
    })
}

/// The merge patch that takes back what `fields` added.
fn removal(fields: Value) -> Value {
    match fields {
        Value::Object(fields) => (fields.into_iter())
            .map(|(key, value)| (key, removal(value)))
            .collect(),
        _ => Value::Null,
    }
}

/// Returns whether it has stopped, which it has as soon as its pods are terminating.
fn reconcile_job(job: &Job, workload: &mut Workload, queues: &Queues, jobs: &Api<Job>) -> bool {
    let (name, params) = (job.name_any(), PatchParams::default());
    let change = |spec: Value| {
        block_on(jobs.patch(&name, &params, &Patch::Merge(json!({"spec": spec})))).unwrap();
    };
    let status = job.status.clone().unwrap_or_default();
    let is_suspended = job.spec.as_ref().unwrap().suspend == Some(true);
    let additions = additions(workload, "main", queues);
    if status.completion_time.is_some() {
        workload.finished = true;
    } else if workload.evicted && !is_suspended {
        change(json!({"suspend": true}));
        // The template of a Job that has started cannot be changed.
        let unstarted = Patch::Merge(json!({"status": {"startTime": null}}));
        block_on(jobs.patch_status(&name, &params, &unstarted)).unwrap();
        change(json!({"template": removal(additions)}));
    } else if !workload.evicted && workload.status.admitted && is_suspended {
        change(json!({"suspend": false, "template": additions}));
    }
    status.active.unwrap_or(0) == 0
}

/// Returns whether it has stopped, which it has once no pod is running.
fn reconcile_group(
    group: &[Pod],
    workload: &mut Workload,
    queues: &Queues,
    pods: &Api<Pod>,
) -> bool {
    let change = |pod: &Pod, patch: Value| {
        let (name, params) = (pod.name_any(), PatchParams::default());
        block_on(pods.patch(&name, &params, &Patch::Merge(patch))).unwrap();
    };
    let count = |is: fn(&Pod) -> bool| group.iter().filter(|pod| is(pod)).count();
    workload.finished |= count(|pod| phase(pod) == "Succeeded") == size_of(group);
    let is_replaced = count(is_live) == size_of(group);
    for pod in group {
        let is_gated = pod.spec.as_ref().unwrap().scheduling_gates.is_some();
        if !is_live(pod) {
            if (workload.finished || is_replaced) && !pod.finalizers().is_empty() {
                change(pod, json!({"metadata": {"finalizers": null}}));
            }
        } else if workload.evicted && !is_gated {
            block_on(pods.delete(&pod.name_any(), &DeleteParams::default())).unwrap();
        } else if !workload.evicted && workload.status.admitted && is_gated {
            let mut patch = additions(workload, &pod.annotations()[ROLE_HASH], queues);
            patch["spec"]["schedulingGates"] = Value::Null;
            change(pod, patch);
        }
    }
    count(|pod| phase(pod) == "Running") == 0
}
