//! ResourceQuotas.

use super::{Amount, Name, ObjectKey, Operator, Resources};

/// Begins the name of a resource's limits. Its requests go by its bare name.
pub const LIMITS_PREFIX: &str = "limits.";

/// Ends the name of a DeviceClass's devices, after the class.
pub const DEVICES_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";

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
    /// Whether it counts only pods whose affinity looks at other namespaces.
    pub is_of_cross_namespace_affinity: bool,
}
