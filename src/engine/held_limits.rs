//! Caps on the room that one namespace may keep empty.

use super::cluster_state::ClusterState;

use super::nominator::{Nomination, Nominator};
use super::provisioning_requests::ProvisioningRequests;
use super::settings::Settings;
use super::stages::Stages;
use crate::model::{Amount, Name, Shape};

/// The key of the limits for namespaces that have none of their own.
const OTHERS: &str = "*";

/// Each limit's name in the config, and its unit in the model's.
const LIMITS: [(&str, Amount); 4] = [
    ("pods", 1),
    ("cpu", 1000),
    ("memoryGiB", 1 << 30),
    ("gpus", 1),
];

/// What a namespace may still hold, in the order of [`LIMITS`].
pub struct Allowance<'a> {
    left: [Option<Amount>; 4],
    gpus: &'a [Name],
}

impl Allowance<'_> {
    fn cost(&self, Shape { requests, .. }: &Shape) -> [Amount; 4] {
        let gpus = self.gpus.iter().map(|gpu| requests.get(gpu)).sum();
        [1, requests.cpu, requests.memory, gpus]
    }

    /// Returns the first limit that is now exceeded.
    pub fn spend<'s>(
        &mut self,
        pods: impl IntoIterator<Item = (&'s Shape, u32)>,
    ) -> Option<&'static str> {
        for (shape, count) in pods {
            let cost = self.cost(shape);
            for (left, cost) in self.left.iter_mut().zip(cost) {
                *left = left.map(|left| left - cost * Amount::from(count));
            }
        }
        let exceeded = self
            .left
            .iter()
            .position(|left| left.is_some_and(|left| left < 0));
        exceeded.map(|index| LIMITS[index].0)
    }

    /// How many of `count` pods of the shape it is enough for.
    pub fn covers(&self, shape: &Shape, count: u32) -> u32 {
        let pairs = self.left.into_iter().zip(self.cost(shape));
        let most = pairs
            .filter_map(|(left, cost)| left?.max(0).checked_div(cost))
            .min();
        most.map_or(count, |most| most.min(count.into()) as u32)
    }
}

/// What holds room for namespaces.
pub struct HeldRoom<'a> {
    pub cluster: &'a ClusterState,

    pub nominator: &'a Nominator,
    pub requests: &'a ProvisioningRequests,
    pub stages: &'a Stages,
}

impl HeldRoom<'_> {
    /// `None` if the namespace has no limits. Otherwise this walks all that holds room.
    pub fn allowance<'s>(&self, settings: &'s Settings, namespace: &Name) -> Option<Allowance<'s>> {
        let limits = &settings.planner.held_per_namespace;
        let limits = limits.get(namespace).or_else(|| limits.get(OTHERS))?;
        let limits = [limits.pods, limits.cpu, limits.memory_gib, limits.gpus];
        let mut allowance = Allowance {
            left: std::array::from_fn(|index| Some(Amount::from(limits[index]?) * LIMITS[index].1)),
            gpus: &settings.planner.gpu_resources,
        };
        let own =
            (self.nominator.reservations()).filter(|it| it.turn.account.namespace == *namespace);
        let holds = own.flat_map(Nomination::holds);
        allowance.spend(self.requests.booked_in(namespace));
        allowance.spend(self.stages.held_in(namespace));
        allowance.spend(holds.filter_map(|hold| Some((&*self.cluster.hold(hold)?.shape, 1))));
        Some(allowance)
    }
}
