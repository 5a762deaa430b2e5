//! The objects that make pods, and what a pod says of its own.

use std::fmt;
use std::sync::Arc;

use super::{GangMarks, Name, ObjectKey, OwnerTemplate, Requirement, Sequence, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnerKind {
    Job,
    JobSet,
    LeaderWorkerSet,
    StatefulSet,
    PyTorchJob,
    MpiJob,
    RayCluster,
    SparkApplication,
    // No gang follows from the next five. They are read for their marks and selectors.
    ReplicaSet,
    Deployment,
    CronJob,
    RayJob,
    TrainJob,
    /// Kueue's group of plain pods, which has no object: the pods say all there is to know.
    PodGroupLabel,
}

impl OwnerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::JobSet => "JobSet",
            Self::LeaderWorkerSet => "LeaderWorkerSet",
            Self::StatefulSet => "StatefulSet",
            Self::PyTorchJob => "PyTorchJob",
            Self::MpiJob => "MPIJob",
            Self::RayCluster => "RayCluster",
            Self::SparkApplication => "SparkApplication",
            Self::ReplicaSet => "ReplicaSet",
            Self::Deployment => "Deployment",
            Self::CronJob => "CronJob",
            Self::RayJob => "RayJob",
            Self::TrainJob => "TrainJob",
            Self::PodGroupLabel => "Pods",
        }
    }

    pub fn has_gangs(self) -> bool {
        !matches!(
            self,
            Self::ReplicaSet | Self::Deployment | Self::CronJob | Self::RayJob | Self::TrainJob
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerKey {
    pub kind: OwnerKind,
    pub key: ObjectKey,
}

impl fmt::Display for OwnerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key.name)
    }
}

/// An object that makes pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub key: OwnerKey,
    pub uid: Uid,
    pub api_version: Name,
    pub pod_sets: Vec<OwnedPods>,
    /// Its own, and those of its pod templates.
    pub marks: GangMarks,
    /// Its own controller.
    pub parent: Option<Uid>,
    /// Selects its pods, if they are the replicas of a service.
    pub selector: Vec<Requirement>,
}

/// Like pods that an owner makes at the same time.
///
/// Those with the same `wave` and `firsts` are one gang. A gang that had a member which is made only
/// after another has started would wait for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedPods {
    /// Empty if the owner has only one.
    pub role: Name,
    /// Empty for the first.
    pub wave: Name,
    /// If set, only the pods that are, or are not, [the first](Lineage::is_first).
    pub firsts: Option<bool>,
    /// `None` is all but one of the size that the pods tell.
    pub minimum: Option<u32>,
    /// How many more than the minimum must have room before the job starts.
    pub expected: u32,
    /// How many make one replica. 0 is as 1.
    pub unit: u32,
    pub sequence: Sequence,
    /// Kept only if the owner starts in stages.
    pub template: Option<Arc<OwnerTemplate>>,
}

/// A Job, for the size of its last wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub uid: Uid,
    /// Its remaining completions, once it has had a success.
    pub remaining: Option<u32>,
    /// What its pods derive their gang from.
    pub owner: Option<Box<Owner>>,
}

/// What a pod says of its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub owner: OwnerKey,
    /// Where the pod tells it, so that a namesake of the owner is not mistaken for it.
    pub owner_uid: Option<Uid>,
    /// Empty if the pod does not say.
    pub role: Name,
    /// Whether it is one that the owner may make apart from the rest: a leader, a launcher, a Job's first.
    pub is_first: bool,
    /// Tells apart an owner's replicas, revisions and restarts, which are each a gang of their own.
    pub instance: Name,
    /// The size of its replica, where the pod tells it. Such a gang lives and dies with its pods.
    pub size: Option<u32>,
    /// The pod's own.
    pub marks: GangMarks,
    /// Why no gang can follow from it.
    pub flaw: Option<Name>,
}
