//! What occupies a node.

use std::sync::Arc;

use crate::model::{AffinityInfo, Attached, HostPort, Resources, Shape, Tally};

/// What bound pods and holds take of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub requested: Resources,
    /// The part of `requested` that holds wait for. It never displaces what is on the node already.
    pub awaited: Resources,
    /// Sorted, with repeats: other schedulers may have bound pods that conflict.
    pub host_ports: Vec<HostPort>,
    pub pods_without_cpu: u32,
    pub pods_without_memory: u32,
    /// Whether a trial has granted devices here, which it may yet choose anew.
    pub has_open_grants: bool,
    pub volumes: Attached,
    pub affinities: Tally<Arc<AffinityInfo>>,
}

impl Usage {
    pub fn of(shape: &Shape) -> Self {
        let mut usage = Self::default();
        usage.add(shape);
        usage
    }

    pub fn add(&mut self, shape: &Shape) {
        self.requested += &shape.requests;
        if let Some(affinity) = &shape.affinity {
            self.affinities.add(affinity.clone());
        }
        self.pods_without_cpu += u32::from(shape.requests.cpu == 0);
        self.pods_without_memory += u32::from(shape.requests.memory == 0);
        for port in &shape.host_ports {
            let at = self.host_ports.partition_point(|other| other < port);
            self.host_ports.insert(at, port.clone());
        }
    }

    pub(super) fn remove(&mut self, shape: &Shape) {
        self.requested -= &shape.requests;
        if let Some(affinity) = &shape.affinity {
            self.affinities.remove(affinity);
        }
        self.pods_without_cpu -= u32::from(shape.requests.cpu == 0);
        self.pods_without_memory -= u32::from(shape.requests.memory == 0);
        for port in &shape.host_ports {
            if let Ok(at) = self.host_ports.binary_search(port) {
                self.host_ports.remove(at);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
