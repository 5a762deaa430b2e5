//! What a profile's plugins and extenders have made of a pod.

use std::sync::Arc;

use crate::model::Name;

/// All that a plugin needs to know of a pod, in the plugin's own terms.
pub type Class = Arc<[u8]>;

/// Part of a shape, so that pods which are treated alike share their rankings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginState {
    /// An index into the profiles.
    pub profile: usize,
    /// One for each of the profile's plugins. `None` if the plugin has no interest in the pod.
    pub classes: Vec<Option<Class>>,
    /// Indexes of the extenders that must be asked about the pod.
    pub extenders: Vec<usize>,
    pub extender_result: Option<Arc<ExtenderResult>>,

    /// Why a plugin could not classify the pod, or an extender not be asked.
    pub fault: Option<Name>,
}

impl PluginState {
    pub fn lacks_extender_result(&self) -> bool {
        !self.extenders.is_empty() && self.extender_result.is_none() && self.fault.is_none()
    }
}

/// What the extenders say of one pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtenderResult {
    /// The nodes that they were asked about, sorted.
    pub nodes: Arc<[Name]>,
    /// For each, the sum of its scores times their weights, or why it is refused.
    pub verdicts: Vec<Result<u64, Name>>,
}

impl ExtenderResult {
    /// The highest score that an extender can give.
    pub const TOP_SCORE: u64 = 10;

    pub fn on(&self, node: &Name) -> Option<&Result<u64, Name>> {
        self.verdicts.get(self.nodes.binary_search(node).ok()?)
    }
}
