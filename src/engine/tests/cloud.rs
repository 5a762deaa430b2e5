//! A cloud that starts machines for one node group, with faults on demand.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{
    Instance, InstanceState, NodeSpec, ProviderChange, ProviderError, ProviderStatus, Time,
};

/// The cloud behind one group.
#[derive(Default)]
pub struct Cloud {
    pub absent: bool,
    pub size: u32,
    /// Each by its node's name, with when it was started.
    pub machines: Vec<(String, Time)>,
    pub stock: Option<u32>,
    /// Between one machine's start and the next.
    pub stagger: Duration,
    /// From Ready to its GPUs.
    pub gpus_after: Duration,
    /// Whether its nodes come without the node-group label.
    pub unlabelled: bool,
    /// What its nodes really have, where that is not the template.
    pub delivers: Option<NodeSpec>,
    /// The answers to the next changes, and whether each takes effect all the same.
    pub faults: VecDeque<(ProviderError, bool)>,
    /// Whether it fails to say what it has.
    pub unreachable: bool,
    /// Machines that never get a node.
    pub failed: Vec<String>,
    /// All increases together, and the largest size so far.
    pub bought: u32,
    pub peak: u32,
    /// How many machines it has ever started.
    pub started: u32,
}

impl Cloud {
    pub fn change(&mut self, change: &ProviderChange) {
        match change {
            ProviderChange::Create => self.absent = false,
            ProviderChange::Destroy => self.absent = true,
            ProviderChange::Grow { to } => {
                assert!(!self.absent);
                self.bought += to.saturating_sub(self.size);
                self.size = self.size.max(*to);
                self.peak = self.peak.max(self.size);
            }
            ProviderChange::Shrink { to } => {
                self.size = self.size.min(*to).max(self.machines.len() as u32)
            }
            ProviderChange::Remove { instances } => {
                let before = self.machines.len();
                self.machines
                    .retain(|(name, _)| !instances.iter().any(|instance| instance.id == name));
                self.size -= (before - self.machines.len()) as u32;
            }
        }
    }

    pub fn start_machines(&mut self, group: &str, now: Time) {
        while (self.machines.len() as u32) < self.size.min(self.stock.unwrap_or(u32::MAX)) {
            let at = self
                .machines
                .last()
                .map_or(now, |(_, last)| now.max(*last + self.stagger));
            self.started += 1;
            self.machines
                .push((format!("{group}.{}", self.started), at));
        }
    }

    pub fn provider_status(&self) -> Result<ProviderStatus, ProviderError> {
        if self.unreachable {
            return Err(ProviderError::Unknown("no route".into()));
        }
        let instance = |(name, _): &(String, Time)| Instance {
            id: name.into(),
            provider_id: Some(name.into()),
            node: None,
            state: match self.failed.contains(name) {
                true => InstanceState::Failed("no capacity".into()),
                false => InstanceState::Running,
            },
        };
        Ok(ProviderStatus {
            absent: self.absent,
            size: self.size,
            instances: self.machines.iter().map(instance).collect(),
            ..ProviderStatus::default()
        })
    }
}
