//! The rules for volumes: where they reach, how many a node takes, and which one a claim gets.

mod availability;
mod limits;
mod picking;

pub use availability::VolumeAvailability;
pub use limits::VolumeLimits;

use self::availability::Gone;
use super::extension_points::NodeFilter;
use crate::model::{Cluster, NodeSpec, NodeTerm, Rejection, Shape, Storage};

/// Whether the shape's volumes make a node's room depend on more than its free resources and ports.
pub fn limit_room(shape: &Shape, cluster: &Cluster) -> bool {
    shape.volumes.as_ref().is_some_and(|mounts| {
        !mounts.needs.is_empty() || VolumeLimits::apply_to(mounts, cluster.storage())
    })
}

/// For how many pods the whole cluster would have volumes, if no pod had or held any that is free.
pub fn total_when_empty(shape: &Shape, storage: &Storage) -> u64 {
    match &shape.volumes {
        None => u64::MAX,
        Some(mounts) if mounts.exclusive.is_empty() => {
            availability::total(shape, storage, Gone::Nothing)
        }
        Some(_) => availability::total(shape, storage, Gone::Nothing).min(1),
    }
}

/// A pod runs where its volumes are, or are about to be.
pub struct VolumeReach;

impl NodeFilter for VolumeReach {
    fn check(&self, shape: &Shape, node: &NodeSpec) -> Result<(), Rejection> {
        let Some(mounts) = &shape.volumes else {
            return Ok(());
        };
        let reach = |all: &[Vec<NodeTerm>]| all.iter().all(|terms| node.is_among(Some(terms)));
        if !reach(&mounts.nodes) {
            Err(Rejection::VolumeAffinity)
        } else if !reach(&mounts.promised_nodes) {
            Err(Rejection::NoVolume)
        } else if !mounts.zones.iter().all(|zone| zone.includes(node)) {
            Err(Rejection::VolumeZone)
        } else {
            Ok(())
        }
    }
}
