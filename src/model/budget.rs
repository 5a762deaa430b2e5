//! PodDisruptionBudgets.

use super::{Name, ObjectKey, Requirement};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DisruptionBudget {
    pub key: ObjectKey,
    /// Not empty: as for kube-scheduler, a budget that selects everything counts for nothing.
    pub selector: Vec<Requirement>,
    /// How many of its pods may be disrupted now.
    pub allowed: u32,
    /// The pods that `allowed` takes into account already.
    pub disrupted: Vec<Name>,
}
