//! How a pod has ended.

use super::meta::{Meta, condition};
use super::pod_spec::PodStatus;
use crate::model::{KubeletRefusal, PodPhase};

/// The controllers that make a pod anew however it ends.
const RESTARTERS: [&str; 5] = [
    "DaemonSet",
    "RayCluster",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

/// The reasons that a kubelet gives a pod that it has stopped.
const STOPPED: [&str; 5] = [
    "Evicted",
    "NodeShutdown",
    "Preempting",
    "Shutdown",
    "Terminated",
];

/// Refusals that a pod's own spec brings about, on a node that others can use.
const REFUSALS_OF_THE_POD: [&str; 9] = [
    "AppArmor",
    "PodFeatureUnsupported",
    "PodLevelResourcesNotSupported",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
    "SMTAlignmentError",
    "SupplementalGroupsPolicyNotSupported",
    "SysctlForbidden",
    "TopologyAffinityError",
];

impl PodStatus {
    /// A kubelet takes the phase from the exit codes alone, also of containers that it has stopped.
    pub(super) fn phase<A>(&self, metadata: &Meta<A>) -> PodPhase {
        let is_stopped = || {
            condition(&self.conditions, "DisruptionTarget").is_some_and(|it| it.status == "True")
                || STOPPED.contains(&self.reason.as_str())
                || (metadata.controller_reference())
                    .is_some_and(|it| RESTARTERS.contains(&it.kind.as_str()))
        };
        match self.phase.as_str() {
            "Succeeded" if is_stopped() => PodPhase::Stopped,
            "Succeeded" => PodPhase::Succeeded,
            "Failed" => PodPhase::Failed,
            _ => PodPhase::Active,
        }
    }

    pub(super) fn refusal(&self) -> Option<KubeletRefusal> {
        let reason = Some(self.reason.as_str()).filter(|_| self.phase == "Failed")?;
        let is_rejected = self.message.starts_with("Pod was rejected");
        let blames_node = reason == "UnexpectedAdmissionError"
            || reason.starts_with("OutOf")
            || (is_rejected && STOPPED.contains(&reason));
        (blames_node || is_rejected || REFUSALS_OF_THE_POD.contains(&reason)).then(|| {
            KubeletRefusal {
                reason: self.reason.clone(),
                blames_node,
            }
        })
    }
}
