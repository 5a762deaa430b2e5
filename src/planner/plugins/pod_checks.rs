//! What keeps a pod from being considered at all.

use crate::model::{Blocker, Pod};
use crate::planner::extension_points::PreFilter;

pub struct SchedulingGates;

impl PreFilter for SchedulingGates {
    fn check(&self, pod: &Pod) -> Result<(), Blocker> {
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
    fn check(&self, pod: &Pod) -> Result<(), Blocker> {
        if let Some(problem) = &pod.invalid {
            Err(Blocker::Invalid(problem.clone()))
        } else if !pod.unsupported.is_empty() {
            Err(Blocker::Unsupported(pod.unsupported.clone()))
        } else {
            Ok(())
        }
    }
}
