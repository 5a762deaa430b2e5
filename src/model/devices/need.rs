//! What a pod still needs in devices, and what a trial grants it.

use std::sync::Arc;

use super::{AllocatedDevice, ClaimSpec, Device, Reach};
use crate::model::{Amount, Name, NodeId, NodeSpec, Resources, Uid, quantity};

/// A claim that has no devices yet. Pods whose own claims ask for the same have equal needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Need {
    /// Each option's selectors begin with its class's.
    pub spec: Arc<ClaimSpec>,
    /// The claim, if several pods name it and must be given the same devices.
    pub shared: Option<Uid>,
    /// How many of the pod's containers use it.
    pub containers: u32,
    /// The extended resource that it stands in for, on nodes that do not offer that themselves.
    pub instead_of: Option<Name>,
}

impl Need {
    pub fn applies_on(&self, node: &NodeSpec) -> bool {
        self.instead_of
            .as_ref()
            .is_none_or(|resource| node.allocatable.get(resource) == 0)
    }
}

/// One device for one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    pub allocated: AllocatedDevice,
    pub device: Arc<Device>,
}

impl Pick {
    pub fn is_roaming(&self) -> bool {
        !matches!(self.device.reach, Reach::Node(_))
    }
}

/// The devices for one need of one placed pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub node: NodeId,
    /// Which of its trial's placements it belongs to.
    pub placement: usize,
    /// Which of its shape's needs it meets.
    pub need: usize,
    /// Empty if an earlier pod's grant for the same shared claim has them.
    pub picks: Vec<Pick>,
    /// What they take of the node's own resources.
    pub extra: Resources,
}

impl Device {
    /// What the device takes of its node's resources, in thousandths: by mapping, and as overhead per
    /// pod and per container. `share` is what is consumed of it, if it is shared.
    pub fn node_cost(
        &self,
        share: Option<&[(Name, Amount)]>,
    ) -> impl Iterator<Item = (&Name, [Amount; 3])> {
        let consumed = move |name: &Name| {
            let of_share = share.and_then(|share| {
                share
                    .iter()
                    .find(|(own, _)| self.facts.is_same_name(own, name))
            });
            let whole = || {
                self.capacities
                    .iter()
                    .find(|own| self.facts.is_same_name(&own.name, name))
                    .map(|own| own.amount)
            };
            of_share
                .map(|(_, amount)| *amount)
                .or_else(whole)
                .unwrap_or(0)
        };
        self.node_resources.iter().map(move |cost| {
            let units = cost.capacity.as_ref().map_or(1000, consumed);
            let mapped = (units.saturating_mul(cost.multiplier) / 1000).min(quantity::MAX_MILLIS);
            (&cost.resource, [mapped, cost.per_pod, cost.per_container])
        })
    }
}

/// What a claim's devices add to the requests of a pod that uses it in so many containers.
pub fn node_footprint<'a>(
    devices: impl Iterator<Item = (&'a Device, Option<&'a [(Name, Amount)]>)>,
    containers: u32,
) -> Resources {
    let mut millis = Resources::default();
    for (device, share) in devices {
        for (resource, [mapped, per_pod, per_container]) in device.node_cost(share) {
            millis.set(
                resource,
                millis.get(resource) + mapped + per_pod + per_container * Amount::from(containers),
            );
        }
    }
    millis
        .iter()
        .map(|(name, millis)| (name, quantity::in_model_units(name, millis)))
        .collect()
}
