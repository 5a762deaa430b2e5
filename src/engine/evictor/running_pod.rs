//! A pod that could be evicted, and how far it is on its way out.

use std::time::Duration;

use crate::model::{JobPart, NodeId, ObjectKey, ShapeRef, Time};

/// A pod that is still there so long after its grace period is not waited for any longer.
const OVERDUE_AFTER: Duration = Duration::from_secs(300);

/// A bound pod that has not ended, other than a DaemonSet's or a mirror pod: those would be back at once.
pub struct RunningPod {
    pub key: ObjectKey,
    /// As the engine counts the pod. A preemptor looks at every pod, and would otherwise look each up.
    pub node: NodeId,
    pub shape: ShapeRef,
    pub names_group: bool,
    pub part: Option<Box<JobPart>>,
    pub reluctant: bool,
    pub priority: i32,
    pub created: Time,
    /// Whether it has `DisruptionTarget` for a preemption.
    pub marked: bool,
    pub(super) termination: Termination,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Termination {
    #[default]
    None,
    /// At this time, and the watch has yet to show it.
    Evicted(Time),
    /// Its grace period ends at this time.
    Deleting(Time),
    /// Its deletion is not tried again before this time.
    Refused(Time),
}

impl RunningPod {
    pub fn grace_ends(&self) -> Option<Time> {
        match self.termination {
            Termination::Evicted(at) | Termination::Deleting(at) => Some(at),
            Termination::None | Termination::Refused(_) => None,
        }
    }

    pub fn overdue_at(&self) -> Option<Time> {
        Some(self.grace_ends()? + OVERDUE_AFTER)
    }

    pub fn is_leaving(&self, now: Time) -> bool {
        self.overdue_at().is_some_and(|overdue| now < overdue)
    }

    /// Whether it is left alone for the time being, since its deletion was refused.
    pub fn is_protected(&self, now: Time) -> bool {
        matches!(self.termination, Termination::Refused(until) if now < until)
    }

    /// Whether nothing that Muster can do would make the pod go.
    pub fn is_stuck(&self, now: Time) -> bool {
        let is_deleting = matches!(self.termination, Termination::Deleting(_));
        self.is_protected(now) || (is_deleting && !self.is_leaving(now))
    }
}
