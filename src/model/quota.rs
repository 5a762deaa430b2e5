//! ResourceQuotas.

use super::{Amount, Name, ObjectKey, Operator, Resources};

/// Begins the name of a resource's limits. Its requests go by its bare name.
pub const LIMITS_PREFIX: &str = "limits.";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub key: ObjectKey,
    /// A limit of zero is one too.
    pub hard: Vec<(Name, Amount)>,
    pub used: Resources,
    /// Whether it counts only some pods.
    pub is_scoped: bool,
    /// What the name of a counted pod's PriorityClass must pass.
    pub priority_classes: Vec<Operator>,
}
