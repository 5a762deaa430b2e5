//! Whether a gang would fit an empty cluster. Nothing here looks at a running pod.

use super::{Demand, GangSet, Planner, Role, volumes};
use crate::model::{Cluster, Map, ShapeRef, Version};

const MAX_SHAPES: usize = 1024;

/// How many pods of each shape the nodes could take together, while nodes, devices and storage stay the same.
#[derive(Default)]
pub struct Ceilings {
    valid_for: (Version, u64, u64),
    by_shape: Map<ShapeRef, u64>,
}

impl Planner {
    /// A "no" is certain: neither evicting nor waiting can make room on the nodes that exist.
    pub fn could_ever_fit(&mut self, cluster: &Cluster, gang_set: &GangSet) -> bool {
        let could_fit = |role: &&Role| {
            let mut asks =
                std::iter::once(&role.ask).chain(role.afterwards.iter().map(|it| &it.ask));
            asks.all(|ask| {
                let ceiling = |it: &Demand| {
                    self.ceiling(cluster, &it.shape)
                        .try_into()
                        .unwrap_or(u32::MAX)
                };
                ask.at_most(ceiling) >= ask.needed
            })
        };

        gang_set.roles.iter().filter(could_fit).count() >= gang_set.needed
    }

    fn ceiling(&mut self, cluster: &Cluster, shape: &ShapeRef) -> u64 {
        let Ceilings {
            valid_for,
            by_shape,
        } = &mut self.ceilings;
        let now = (
            cluster.spec_version(),
            cluster.devices_revision(),
            cluster.storage().revision(),
        );
        if std::mem::replace(valid_for, now) != now || by_shape.len() >= MAX_SHAPES {
            by_shape.clear();
        }
        if let Some(known) = by_shape.get(shape) {
            return *known;
        }
        let meter = &self.framework.meter;
        let ceiling = (cluster.nodes().take_while(|_| !meter.is_exhausted()))
            .map(|(_, node)| u64::from(self.framework.room_when_empty(shape, node)))
            .sum::<u64>()
            .min(volumes::total_when_empty(shape, cluster.storage()));
        by_shape.extend((!meter.is_exhausted()).then(|| (shape.clone(), ceiling)));
        ceiling
    }
}
