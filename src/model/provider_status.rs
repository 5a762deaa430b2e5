//! A node group as its provider sees it, and the changes that a provider can be asked for.

use std::time::Duration;

use super::{Labels, Name, Resources, Slice, Taint};

/// Millionths of the user's currency, per node and hour.
pub type Price = u64;

/// What a new node of a group will look like once it is usable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeTemplate {
    pub allocatable: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// One for each driver. Their names, pools and reach are filled in for each node.
    pub slices: Vec<Slice>,
    /// Keys of taints that the provider puts on a node only while it starts.
    pub startup_taints: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProviderStatus {
    /// The group does not exist yet, and the provider can create it.
    pub absent: bool,
    /// How many nodes the provider is trying to run.
    pub size: u32,
    /// Oldest first, where the provider can tell. Part of `size` may have no instance yet.
    pub instances: Vec<Instance>,
    /// Why part of `size` will get no instance, where the provider says so without naming one.
    pub stockout: Option<Name>,
    /// Why the group must be left alone for now.
    pub paused: Option<Name>,
    pub hazards: ProviderHazards,

    // What the provider knows of the group. The NodeGroup's own spec goes first.
    pub template: Option<NodeTemplate>,
    /// Names the kind of machine, where that can change while `template` does not.
    pub machine: Option<Name>,
    pub price: Option<Price>,
    pub zero_or_max: bool,
    /// The provider's own bounds, which hold beside the NodeGroup's.
    pub min_size: u32,
    pub max_size: Option<u32>,
}

/// What a provider cannot promise. The default is a provider that is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProviderHazards {
    /// How old its list of instances can be.
    pub listing_lag: Duration,
    /// Whether a lower size lets the cloud end an instance of its own choice.
    pub decrease_may_end_instance: bool,
    /// Whether it can remove named instances only if they are all that it has.
    pub removes_only_all: bool,
    /// For how long a change that got no answer may yet land, if a repeat would then add to it.
    pub repeat_after: Duration,
}

/// A machine, which may not have registered as a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The provider's own name for it.
    pub id: Name,
    /// Its node's `spec.providerID`, if known.
    pub provider_id: Option<Name>,
    /// Its node's name, if known.
    pub node: Option<Name>,
    pub state: InstanceState,
}

/// A provider and a kubelet may spell one provider ID with other capitals, or another prefix. A short
/// last segment is only an index within a group.
pub fn canonical_id(provider_id: &str) -> String {
    let last = provider_id.rsplit('/').next().filter(|it| it.len() >= 8);
    last.unwrap_or(provider_id).to_lowercase()
}

impl Instance {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, InstanceState::Failed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Creating,
    Running,
    /// On its way out, and no longer part of the group's size.
    Deleting,
    /// It will never run, for this reason. It is part of the size until it is removed.
    Failed(Name),
}

/// Sizes are absolute, so that a change which is repeated takes effect once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProviderChange {
    /// Creates an absent group, at size 0.
    Create,
    /// Deletes an empty group that `Create` made.
    Destroy,
    /// Raises the size, atomically if the provider can.
    Grow { to: u32 },
    /// Lowers the size by a part for which no instance is listed.
    Shrink { to: u32 },
    /// Deletes exactly these instances, and lowers the size by those that were part of it.
    Remove { instances: Vec<Instance> },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProviderError {
    /// Nothing changed, and asking again now would get the same answer.
    #[error("{0}")]
    Refused(Name),
    /// The change may have taken effect, or may yet.
    #[error("{0}")]
    Unknown(Name),
}
