//! Counts the GPUs that are held for someone and used by nobody.

use crate::engine::Engine;
use crate::model::{Amount, Holder, Resources, Stage};

/// GPUs and DRA devices on usable nodes, by what they are held for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdleGpus {
    /// Gangs that are attaching devices, being bound, or half bound.
    pub start: u64,
    pub booking: u64,
    pub preemption: u64,
    pub reservation: u64,
}

impl Engine {
    /// Walks every hold, so it is not for the hot path.
    pub fn idle_gpus(&self) -> IdleGpus {
        let gpus = |resources: &Resources| -> Amount {
            self.settings
                .planner
                .gpu_resources
                .iter()
                .map(|gpu| resources.get(gpu))
                .sum()
        };
        let mut idle = IdleGpus {
            start: self.devices.attaching_count(),
            ..IdleGpus::default()
        };
        for (id, node) in self
            .cluster
            .held_nodes()
            .filter(|(_, node)| node.spec.stage == Stage::Usable)
        {
            let holds = || self.cluster.holds_on(id).map(|(_, hold)| hold);
            let held: Amount = holds().map(|hold| gpus(&hold.shape.requests)).sum();
            let mut unused =
                (gpus(&node.spec.allocatable) - gpus(&node.usage.requested) + held).max(0);
            for hold in holds() {
                let own = gpus(&hold.shape.requests).min(unused);
                unused -= own;
                let picks = hold.grants.iter().flat_map(|grant| &grant.picks);
                let devices = picks
                    .filter(|pick| !node.devices.is_contested(&pick.allocated.key))
                    .count();
                let count = match hold.holder {
                    Holder::Gang(_) => &mut idle.start,
                    Holder::Booking(_) => &mut idle.booking,
                    Holder::Preemptor(_) => &mut idle.preemption,
                    Holder::Reservation(_) => &mut idle.reservation,
                    Holder::Nominee(_) => continue,
                };
                *count = count
                    .saturating_add(u64::try_from(own).unwrap_or(u64::MAX))
                    .saturating_add(devices as u64);
            }
        }
        idle
    }
}
