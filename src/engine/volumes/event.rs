//! What goes into the engine about storage, and what comes out.

use crate::model::{Name, PodRef, VolumeWrite};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeEffect {
    /// Each gets exactly one [`Event::VolumeDone`](crate::engine::Event::VolumeDone).
    Write(VolumeWrite),
    /// A pod has begun to wait for its gang's volumes, for its event: its node, and one such claim.
    Waiting(PodRef, Name, Name),
}
