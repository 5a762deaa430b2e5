//! What a driver may read of the engine.

use super::{Engine, pods};
use crate::model::{Name, Uid};

impl Engine {
    /// The PodGroup of one of our pods, also where it follows from the pod's owner.
    pub fn group_of(&self, pod: &Uid) -> Option<&Name> {
        pods::member(&self.pods, pod)?.pod.group.as_ref()
    }
}
