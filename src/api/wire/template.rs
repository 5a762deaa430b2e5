//! PodTemplates and DaemonSets: pods that do not exist yet.

use std::sync::Arc;

use serde::Deserialize;

use super::admission::{Admission, NOT_READY, UNREACHABLE};
use super::affinity::TermReader;
use super::annotations::Annotations;
use super::constraints::Toleration;
use super::meta::Meta;
use super::pod_spec::{PodSpec, PodStatus};
use super::requests::Reader;
use super::volumes::mounts;
use crate::model::{
    AffinityInfo, Blocker, Copied, Name, NodeTerm, ObjectKey, Operator, Shape, Template,
};

#[cfg(test)]
mod tests;

/// What the DaemonSet controller lets each of its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    (NOT_READY, "NoExecute"),
    (UNREACHABLE, "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

/// Labels that name a pod's job and that Kueue's templates lack, each with the job's kind as Kueue
/// spells it in a template's name. A group of plain pods has none.
const JOB_LABELS: [(&str, Option<&str>); 6] = [
    ("kueue.x-k8s.io/pod-group-name", None),
    ("job-name", Some("job")),
    ("jobset.sigs.k8s.io/jobset-name", Some("jobset")),
    ("training.kubeflow.org/job-name", Some("pytorchjob")),
    ("training.kubeflow.org/job-name", Some("mpijob")),
    ("ray.io/cluster", Some("raycluster")),
];

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireTemplate {
    pub metadata: Meta<TemplateAnnotations>,
    template: PodTemplateSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct TemplateAnnotations {
    #[serde(rename = "scheduling.muster.dev/request")]
    request: Option<Name>,
    #[serde(rename = "scheduling.muster.dev/pod-priority")]
    priority: Name,
    #[serde(rename = "scheduling.muster.dev/later-pods")]
    later: Option<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub(super) struct PodTemplateSpec {
    pub metadata: Meta<Annotations>,
    pub spec: PodSpec,
}

impl PodTemplateSpec {
    /// Its pods as terms see them, with all their labels; and what could not be read of their own.
    fn affinity(
        &self,
        namespace: &Name,
        admitted: bool,
        is_placed: bool,
    ) -> (Arc<AffinityInfo>, Option<Name>) {
        let labels = &self.metadata.labels;
        let mut reader = TermReader::new(namespace, labels, admitted);
        let affinity = AffinityInfo {
            namespace: namespace.clone(),
            labels: labels.clone().into_iter().collect(),
            terms: self.spec.affinity_terms(&mut reader, is_placed),
            ..AffinityInfo::default()
        };
        (Arc::new(affinity), reader.problem)
    }
}

impl PodTemplateSpec {
    /// `admission` is `None` for the copy of a pod, which has been through it under the rules of its day.
    pub fn to_model(&self, key: ObjectKey, admission: Option<&Admission>) -> Template {
        let (namespace, mut spec) = (&key.namespace, self.spec.clone());
        let admitted = admission.map_or(Ok(()), |it| it.admit(namespace, &mut spec));
        let unsupported = Some(spec.unsupported()).filter(|fields| !fields.is_empty());
        let scheduler = spec.scheduler_name.clone();
        let priority_class = spec.priority_class_name.take();
        let (claims, extended) = (spec.claims(&PodStatus::default()), spec.extended_requests());
        let volumes = mounts(&spec.volumes, namespace, None);
        let (affinity, bad_term) = self.affinity(namespace, admission.is_none(), false);
        let (shape, problem) = shape(spec, affinity);
        let invalid = admitted
            .err()
            .or(problem)
            .or(bad_term)
            .map(Blocker::Invalid);
        Template {
            key,
            scheduler,
            pod_name: self.metadata.name.clone(),
            pod_labels: self.metadata.labels.clone().into_iter().collect(),
            shape: Shape { volumes, ..shape },
            priority_class: priority_class.filter(|name| !name.is_empty()),
            blocker: invalid.or(unsupported.map(Blocker::Unsupported)),
            claims,
            extended,
            ..Template::default()
        }
    }
}

impl WireTemplate {
    pub fn to_model(&self, admission: &Admission) -> Template {
        let (metadata, annotations) = (&self.metadata, &self.metadata.annotations);
        let copied = annotations.request.clone().map(|request| Copied {
            request,
            priority: annotations.priority.parse().unwrap_or_default(),
        });
        let is_of_a_pod = copied.is_some() && annotations.later.is_none();
        let mut template =
            (self.template).to_model(metadata.key(), (!is_of_a_pod).then_some(admission));
        if metadata.labels.contains_key("kueue.x-k8s.io/managed")
            && let Some(affinity) = &mut template.shape.affinity
        {
            restore_job_labels(Arc::make_mut(affinity), &metadata.name);
        }
        Template {
            uid: metadata.uid(),
            copied,
            ..template
        }
    }
}

/// Gives the pods of Kueue's `template` the labels by which their terms select their own job. Without
/// them, pods that must be apart would be booked together, and pods that must be together nowhere.
fn restore_job_labels(affinity: &mut AffinityInfo, template: &str) {
    let selectors = affinity
        .terms()
        .all()
        .filter_map(|term| term.labels.as_ref());
    let selected = selectors.flatten().flat_map(|requirement| {
        let values = match &requirement.operator {
            Operator::In(values) => values.as_slice(),
            _ => &[],
        };
        values.iter().map(|job| (&requirement.key, job))
    });
    let own = selected.filter(|(key, job)| {
        (JOB_LABELS.iter()).any(|(label, kind)| key == label && is_made_for(template, *kind, job))
    });
    let own = own.map(|(key, job)| (key.clone(), job.clone()));
    affinity.labels = affinity.labels.iter().cloned().chain(own).collect();
}

/// Kueue's templates are `ppt-<workload>-…`, and a workload is a pod group or `<kind>-<job>-<hash>`.
fn is_made_for(template: &str, kind: Option<&str>, job: &str) -> bool {
    let Some(kind) = kind else {
        return template.starts_with(&format!("ppt-{job}-"));
    };
    let rest = template.strip_prefix(&format!("ppt-{kind}-{job}-"));
    let hash = rest.and_then(|rest| rest.split('-').next());
    hash.is_some_and(|hash| hash.len() == 5 && hash.bytes().all(|b| b.is_ascii_hexdigit()))
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireDaemonSet {
    pub metadata: Meta,
    spec: DaemonSetSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct DaemonSetSpec {
    template: PodTemplateSpec,
}

impl WireDaemonSet {
    /// `None` if the server would refuse its pods.
    pub fn pod_shape(&self, admission: &Admission) -> Option<Shape> {
        let mut spec = self.spec.template.spec.clone();
        let own_network =
            (spec.host_network).then_some(("node.kubernetes.io/network-unavailable", "NoSchedule"));
        for (taint, effect) in DAEMON_TOLERATIONS.into_iter().chain(own_network) {
            spec.tolerations.push(Toleration::of(taint, effect));
        }
        admission.admit(&self.metadata.namespace, &mut spec).ok()?;
        let (affinity, _) = (self.spec.template).affinity(&self.metadata.namespace, false, true);
        Some(shape(spec, affinity).0)
    }
}

/// Also gives the first thing in the spec that could not be read.
fn shape(mut spec: PodSpec, affinity: Arc<AffinityInfo>) -> (Shape, Option<Name>) {
    let mut reader = Reader::default();
    let mut shape = spec.footprint(&PodStatus::default(), &mut reader);
    shape.affinity = Some(affinity);
    let node = spec.node_name.take().filter(|name| !name.is_empty());
    let problem = spec.constrain(&mut shape).err().or(reader.problem);
    if let Some(node) = node {
        let any_node = || vec![NodeTerm::default()];
        for term in shape.required_nodes.get_or_insert_with(any_node) {
            term.name.push(Operator::In(vec![node.clone()]));
        }
    }
    (shape, problem)
}
