//! The ways in which a pod joins a gang.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::Meta;
use crate::api::names::POD_GROUP_LABEL;
use crate::model::{Dialect, Lineage, Name, ObjectKey, OwnerKey, OwnerKind, Pod, Uid};

const VOLCANO_TASK: &str = "volcano.sh/task-spec";

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct PodAnnotations {
    #[serde(rename = "scheduling.muster.dev/start")]
    pub start: Option<String>,
    #[serde(rename = "scheduling.muster.dev/gang")]
    gang_of_owner: Option<Name>,
    #[serde(rename = "scheduling.k8s.io/group-name")]
    volcano_group: Option<Name>,
    #[serde(rename = "scheduling.volcano.sh/group-name")]
    volcano_own_group: Option<Name>,
    #[serde(rename = "volcano.sh/task-spec")]
    volcano_task: Option<Name>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/size")]
    replica_size: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/pod-group-name")]
    kueue_group: Option<Name>,
    #[serde(rename = "kueue.x-k8s.io/pod-group-total-count")]
    total_count: Option<Name>,
    #[serde(rename = "autoscaling.x-k8s.io/consume-provisioning-request")]
    pub request: Option<Name>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/consume-provisioning-request")]
    pub deprecated_request: Option<Name>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<IgnoredAny>,
}

type PodMeta = Meta<PodAnnotations>;

fn named(name: Option<&Name>) -> Option<&Name> {
    name.filter(|name| !name.is_empty())
}

/// Sets the pod's group or its lineage. `native` is its `spec.schedulingGroup.podGroupName`.
///
/// An error is for a pod that asks for a gang and cannot have one. Taking it for a lone pod would
/// start its job in part.
pub(super) fn join(pod: &mut Pod, meta: &PodMeta, native: Option<&Name>) -> Result<(), Name> {
    let (labels, annotations) = (&meta.labels, &meta.annotations);
    let volcano = named(annotations.volcano_group.as_ref());
    let foreign = [
        (Dialect::Native, native),
        (
            Dialect::Coscheduling,
            labels.get("scheduling.x-k8s.io/pod-group"),
        ),
        (
            Dialect::Volcano,
            volcano.or(annotations.volcano_own_group.as_ref()),
        ),
    ];
    let foreign = || {
        let mut names = foreign.into_iter();
        names.find_map(|(dialect, name)| Some(dialect.qualify(named(name)?)))
    };
    pod.group = named(labels.get(POD_GROUP_LABEL)).cloned().or_else(foreign);
    pod.task = named(
        annotations
            .volcano_task
            .as_ref()
            .or(labels.get(VOLCANO_TASK)),
    )
    .cloned();
    match annotations.gang_of_owner.as_deref() {
        _ if pod.group.is_some() => {}
        None | Some("false") => {}
        Some("true") => pod.lineage = Some(Box::new(lineage(meta)?)),
        Some(other) => {
            return Err(format!(
                "the annotation scheduling.muster.dev/gang must be \"true\" or \"false\", not {other:?}"
            )
            .into());
        }
    }
    Ok(())
}

/// Owners that work through a Job or a StatefulSet are known by their labels, and go first.
fn lineage(meta: &PodMeta) -> Result<Lineage, Name> {
    let label = |key: &str| named(meta.labels.get(key));
    let text = |key: &str| label(key).cloned().unwrap_or_default();
    let of = |kind, name: &Name| Lineage {
        owner: OwnerKey {
            kind,
            key: ObjectKey::new(meta.namespace.clone(), name.clone()),
        },
        owner_uid: None,
        role: Name::default(),
        leads: false,
        instance: Name::default(),
        size: None,
    };
    let annotations = &meta.annotations;

    if let Some(name) = label("leaderworkerset.sigs.k8s.io/name") {
        let instance = ["group-index", "template-revision-hash"]
            .map(|key| text(&format!("leaderworkerset.sigs.k8s.io/{key}")));
        return Ok(Lineage {
            leads: text("leaderworkerset.sigs.k8s.io/worker-index") == "0",
            instance: instance.join("/").into(),
            size: size(
                &annotations.replica_size,
                "leaderworkerset.sigs.k8s.io/size",
            )?,
            ..of(OwnerKind::LeaderWorkerSet, name)
        });
    }
    if let Some(name) = label("jobset.sigs.k8s.io/jobset-name") {
        return Ok(Lineage {
            owner_uid: label("jobset.sigs.k8s.io/jobset-uid").cloned().map(Uid),
            role: text("jobset.sigs.k8s.io/replicatedjob-name"),
            leads: text("batch.kubernetes.io/job-completion-index") == "0",
            instance: text("jobset.sigs.k8s.io/restart-attempt"),
            ..of(OwnerKind::JobSet, name)
        });
    }
    let is_launcher = ["job-role", "replica-type"]
        .iter()
        .any(|key| text(&format!("training.kubeflow.org/{key}")) == "launcher");
    if let Some(name) = label("training.kubeflow.org/job-name").filter(|_| is_launcher) {
        return Ok(Lineage {
            leads: true,
            ..of(OwnerKind::MpiJob, name)
        });
    }

    let controller = (meta.owner_references.iter()).find(|owner| owner.controller == Some(true));
    if let Some(owner) = controller
        && let Some(kind) = kind_of(&owner.api_version, &owner.kind)
    {
        return Ok(Lineage {
            owner_uid: Some(Uid(owner.uid.clone())),
            ..of(kind, &owner.name)
        });
    }
    let kueue_group = named(annotations.kueue_group.as_ref());
    if let Some(name) = kueue_group.or(label("kueue.x-k8s.io/pod-group-name")) {
        let total = "kueue.x-k8s.io/pod-group-total-count";
        return Ok(Lineage {
            size: size(&annotations.total_count, total)?,
            ..of(OwnerKind::PodGroupLabel, name)
        });
    }
    let owner = controller.map_or("a pod without an owner".into(), |o| format!("a {}", o.kind));
    Err(format!(
        "the annotation scheduling.muster.dev/gang asks for its owner's gang, and Muster cannot \
         derive one for {owner}; name a PodGroup in the label {POD_GROUP_LABEL}"
    )
    .into())
}

fn kind_of(api_version: &str, kind: &str) -> Option<OwnerKind> {
    Some(match (api_version.split_once('/')?.0, kind) {
        ("batch", "Job") => OwnerKind::Job,
        ("apps", "StatefulSet") => OwnerKind::StatefulSet,
        ("kubeflow.org", "PyTorchJob") => OwnerKind::PyTorchJob,
        ("kubeflow.org", "MPIJob") => OwnerKind::MpiJob,
        ("ray.io", "RayCluster") => OwnerKind::RayCluster,
        _ => return None,
    })
}

fn size(text: &Option<Name>, annotation: &str) -> Result<Option<u32>, Name> {
    match text.as_deref().map(str::parse) {
        Some(Ok(size @ 1..)) => Ok(Some(size)),
        _ => Err(format!("the annotation {annotation} must be a whole number above 0").into()),
    }
}
