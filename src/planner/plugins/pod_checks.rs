//! What keeps a pod from being considered at all.

use crate::model::Blocker;
use crate::planner::PodContext;
use crate::planner::framework::PreFilter;

pub struct SchedulingGates;

impl PreFilter for SchedulingGates {
    fn check(&self, PodContext { pod, .. }: PodContext<'_>) -> Result<(), Blocker> {
        if pod.gates.is_empty() {
            Ok(())
        } else {
            Err(Blocker::Gates(pod.gates.clone()))
        }
    }
}

/// A pod stays pending rather than be placed against a rule that Muster cannot evaluate.
pub struct KnownConstraints;

impl PreFilter for KnownConstraints {
    fn check(&self, PodContext { pod, repellers }: PodContext<'_>) -> Result<(), Blocker> {
        if let Some(problem) = &pod.invalid {
            Err(Blocker::Invalid(problem.clone()))
        } else if !pod.unsupported.is_empty() {
            Err(Blocker::Unsupported(pod.unsupported.clone()))
        } else if repellers
            .values()
            .any(|term| term.matches(&pod.key.namespace, &pod.labels))
        {
            Err(Blocker::Repelled)
        } else {
            Ok(())
        }
    }
}
