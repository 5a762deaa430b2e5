//! Names that users' programs rely on. None may change.

/// The default scheduler name, and the field manager of Muster's writes.
pub const MUSTER: &str = "muster";

/// The pod label that names its PodGroup.
pub const POD_GROUP_LABEL: &str = "scheduling.muster.dev/pod-group";

/// The annotation that each Binding of a group member leaves on the pod.
pub const START_ANNOTATION: &str = "scheduling.muster.dev/start";

/// The condition that turns true when a gang has started whole.
pub const POD_GROUP_SCHEDULED: &str = "PodGroupScheduled";

/// The node label that names its NodeGroup.
pub const NODE_GROUP_LABEL: &str = "scheduling.muster.dev/node-group";
