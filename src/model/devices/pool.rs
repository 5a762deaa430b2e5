//! A pool: the devices of its newest slices, and what is taken of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AllocatedDevice, Counter, Device, Reach, Slice};
use crate::model::collections::count_one;
use crate::model::{Amount, Map, Name, Resources, Set};

/// A driver, and its name for a pool.
pub type PoolKey = (Name, Name);

/// What is taken of one device. Admin access takes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceUse {
    /// More than one only if two schedulers have raced.
    pub whole: u32,
    pub shares: u32,
    /// By capacity.
    pub consumed: Resources,
}

impl DeviceUse {
    pub fn is_taken(&self) -> bool {
        self.whole + self.shares > 0
    }

    /// `share` is `None` for the whole device.
    pub fn change(&mut self, share: Option<&[(Name, Amount)]>, taken: bool) {
        let count = if share.is_some() {
            &mut self.shares
        } else {
            &mut self.whole
        };
        count_one(count, taken);
        for (name, amount) in share.into_iter().flatten() {
            self.consumed.set(
                name,
                self.consumed.get(name) + if taken { *amount } else { -amount },
            );
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    slices: BTreeMap<Name, Slice>,
    devices: Vec<Arc<Device>>,
    counters: Vec<Counter>,
    /// Whether all slices of the newest generation are there, and agree with each other.
    sound: bool,
    /// By device name. It outlives the slices, as allocations do.
    uses: Map<Name, DeviceUse>,
}

impl Pool {
    /// Those of the newest generation, by slice name and position.
    pub fn devices(&self) -> &[Arc<Device>] {
        &self.devices
    }

    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    pub fn device(&self, name: &str) -> Option<&Arc<Device>> {
        self.devices.iter().find(|device| device.name == name)
    }

    pub fn is_sound(&self) -> bool {
        self.sound
    }

    pub fn is_published(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn use_of(&self, device: &str) -> Option<&DeviceUse> {
        self.uses.get(device)
    }

    /// What the allocated devices leave of a counter.
    pub fn free_counter(&self, counter: &Counter) -> Amount {
        let amount = |counters: &[Counter]| -> Amount {
            counters
                .iter()
                .filter(|own| (&own.set, &own.name) == (&counter.set, &counter.name))
                .map(|own| own.amount)
                .sum()
        };
        let taken = self
            .devices
            .iter()
            .filter(|device| self.uses.contains_key(&device.name));
        amount(&self.counters) - taken.map(|device| amount(&device.counters)).sum::<Amount>()
    }

    /// The nodes that it has devices on, and whether it has any that several nodes can reach.
    pub(super) fn homes(&self) -> (Set<Name>, bool) {
        let (mut nodes, mut roams) = (Set::default(), false);
        for device in &self.devices {
            match &device.reach {
                Reach::Node(node) => drop(nodes.insert(node.clone())),
                Reach::Selector(_) | Reach::All => roams = true,
            }
        }
        nodes.extend(self.slices.values().filter_map(|slice| slice.node.clone()));
        (nodes, roams)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.slices.is_empty() && self.uses.is_empty()
    }

    pub(super) fn slice(&self, name: &Name) -> Option<&Slice> {
        self.slices.get(name)
    }

    pub(super) fn count(&mut self, allocated: &AllocatedDevice, taken: bool) {
        let name = &allocated.key.device;
        let device_use = self.uses.entry(name.clone()).or_default();
        device_use.change(allocated.share.as_deref(), taken);
        if !device_use.is_taken() {
            self.uses.remove(name);
        }
    }

    pub(super) fn set_slice(&mut self, name: &Name, slice: Option<Slice>) {
        match slice {
            Some(slice) => self.slices.insert(name.clone(), slice),
            None => self.slices.remove(name),
        };
        let newest = self.slices.values().map(|slice| slice.generation).max();
        let current: Vec<_> = self
            .slices
            .values()
            .filter(|slice| Some(slice.generation) == newest)
            .collect();
        (self.devices, self.counters) = Default::default();
        for slice in &current {
            // In Kubernetes 1.34 counters stand beside the devices that use them, and are the slice's own.
            let own = !slice.devices.is_empty() && !slice.counters.is_empty();
            let scoped = |counter: &Counter| Counter {
                set: format!("{}/{}", slice.name, counter.set).into(),
                ..counter.clone()
            };
            if own {
                self.counters.extend(slice.counters.iter().map(scoped));
                let rescope = |device: &Arc<Device>| Device {
                    counters: device.counters.iter().map(scoped).collect(),
                    ..Device::clone(device)
                };
                self.devices
                    .extend(slice.devices.iter().map(rescope).map(Arc::new));
            } else {
                self.counters.extend(slice.counters.iter().cloned());
                self.devices.extend(slice.devices.iter().cloned());
            }
        }
        let names: Set<_> = self.devices.iter().map(|device| &device.name).collect();
        let counters: Set<_> = self
            .counters
            .iter()
            .map(|counter| (&counter.set, &counter.name))
            .collect();
        let mut used_counters = self.devices.iter().flat_map(|device| &device.counters);
        self.sound = current
            .iter()
            .all(|slice| slice.pool_size == current.len() as i64)
            && (names.len(), counters.len()) == (self.devices.len(), self.counters.len())
            && used_counters.all(|counter| counters.contains(&(&counter.set, &counter.name)));
    }
}
