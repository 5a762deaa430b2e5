//! The DRA devices that a few nodes agree on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Vote;
use crate::model::{Amount, Attribute, Device, DeviceFacts, Name, OrderedSet, Slice};

impl Vote<'_> {
    pub(super) fn slices(&self) -> Vec<Slice> {
        let priors = [&self.described.slices, &self.before.template.slices];
        let all = self.samples.iter().map(|it| &it.slices).chain(priors);
        let drivers = BTreeSet::from_iter(all.flatten().map(|it| &it.driver));
        let decide = |driver| self.slice(driver, priors.map(|it| of_driver(it, driver)));
        drivers.into_iter().filter_map(decide).collect()
    }

    /// Those of the node that is most like the others, unless the standing ones are as much so.
    fn slice(&self, driver: &Name, priors: [Option<&Slice>; 2]) -> Option<Slice> {
        let size = |slice: Option<&Slice>| slice.map_or(0, |it| it.devices.len() as Amount);
        let count = self.amount(
            priors.map(size),
            |sample| size(of_driver(&sample.slices, driver)),
            |shown| shown > 0 && priors[0].is_none(),
        );
        let has_count = |slice: &&Slice| size(Some(slice)) == count;
        let shown = self
            .samples
            .iter()
            .filter_map(|it| of_driver(&it.slices, driver));
        let shown = Vec::from_iter(shown.filter(has_count));
        let quorum = if self.is_confirmed() {
            2
        } else {
            shown.len().min(2)
        };
        let agreement = |slice: &&Slice| -> usize {
            let of_device = |(index, device): (usize, &Arc<Device>)| {
                let others = || shown.iter().map(|it| &it.devices[index].facts);
                let is_shared = |has: &dyn Fn(&DeviceFacts) -> bool| {
                    others().filter(|it| has(it)).count() >= quorum
                };
                let (attributes, capacity) = (device.facts.attributes(), device.facts.capacity());
                let attributes = attributes.iter().filter(|own| !is_identity(&own.0));
                attributes
                    .filter(|own| is_shared(&|it| it.attributes().contains(own)))
                    .count()
                    + capacity
                        .iter()
                        .filter(|own| is_shared(&|it| it.capacity().contains(own)))
                        .count()
            };
            slice.devices.iter().enumerate().map(of_device).sum()
        };
        let standing = [self.trusted(priors), self.standing(priors)]
            .into_iter()
            .flatten();
        let candidates = shown
            .iter()
            .copied()
            .rev()
            .chain(standing.filter(has_count));
        candidates
            .max_by_key(agreement)
            .filter(|_| count > 0)
            .map(anonymous)
    }
}

fn of_driver<'a>(slices: &'a [Slice], driver: &Name) -> Option<&'a Slice> {
    slices.iter().find(|it| it.driver == *driver)
}

/// Whether the attribute names one piece of hardware.
fn is_identity(attribute: &str) -> bool {
    let name = attribute.to_ascii_lowercase();
    name.ends_with("uuid") || name.contains("serial")
}

/// Without what belongs to one node. Identities that were equal stay so, for `matchAttribute`, and no
/// claim that names a particular device finds it on a new node.
fn anonymous(slice: &Slice) -> Slice {
    let mut identities = OrderedSet::default();
    let devices = slice.devices.iter().enumerate().map(|(index, device)| {
        let attributes = device
            .facts
            .attributes()
            .iter()
            .map(|(name, value)| match value {
                Attribute::Text(text) if is_identity(name) => {
                    let (number, _) = identities.insert_full(text);
                    (
                        name.clone(),
                        Attribute::Text(format!("unknown-{number}").into()),
                    )
                }
                _ => (name.clone(), value.clone()),
            });
        let (driver, is_shareable) = (slice.driver.clone(), device.facts.is_shareable());
        Arc::new(Device {
            name: format!("gpu-{index}").into(),
            facts: DeviceFacts::new(
                driver,
                attributes.collect(),
                &device.capacities,
                is_shareable,
            ),
            capacities: device.capacities.clone(),
            counters: device.counters.clone(),
            binding_conditions: device.binding_conditions.clone(),
            failure_conditions: device.failure_conditions.clone(),
            binds_to_node: device.binds_to_node,
            node_resources: device.node_resources.clone(),
            skipped_operations: device.skipped_operations.clone(),
            ..Device::default()
        })
    });
    Slice {
        driver: slice.driver.clone(),
        devices: devices.collect(),
        counters: slice.counters.clone(),
        ..Slice::default()
    }
}
