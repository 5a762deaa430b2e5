//! What the simulated cloud knows of one group, and how each change alters that.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::nodes::{NodeObjects, Serial, Stage};
use crate::api::node_group::NodeGroup;
use crate::model::{Instance, InstanceState, ProviderChange, ProviderError, ProviderStatus, Time};
use crate::providers::changes::{cannot_create_groups, must_grow, must_shrink, not_of_this_group};
use crate::providers::errors::refused;

/// The NodeGroup annotation that holds its [`CloudState`], as JSON.
pub const STATE_ANNOTATION: &str = "scheduling.muster.dev/simulated";

/// Keeps the state within the 256 KiB that an object's annotations may take.
const MAX_SIZE: u32 = 5000;

/// The simulated cloud's record of one group.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase", default)]
pub struct CloudState {
    /// Matters only under `createOnDemand`.
    pub exists: bool,
    /// How many instances the cloud is trying to run.
    pub size: u32,
    /// How often the size has been raised.
    pub increases: u64,
    /// How often the group has been created.
    pub creations: u64,
    last_serial: Serial,
    /// The instances up to this one have had a Node, so one that lacks it now has been lost.
    pub(super) registered: Serial,
    /// Those that are part of the size.
    pub(super) instances: BTreeSet<Serial>,
    /// Those of them that are not fully up, and when each registers, in Unix milliseconds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) booting: BTreeMap<Serial, i64>,
    /// Those of them whose Node the API server refused.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) failed: BTreeSet<Serial>,
    /// The latest such refusal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) failure: String,
    /// Former instances whose Node may remain.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) deleting: BTreeSet<Serial>,
}

impl CloudState {
    /// Reads the state from the group's annotation.
    pub fn of(group: &NodeGroup) -> Result<Self, ProviderError> {
        let Some(text) = group.annotations().get(STATE_ANNOTATION) else {
            return Ok(Self::default());
        };
        serde_json::from_str(text).map_err(|error| {
            refused(format_args!(
                "reading the annotation {STATE_ANNOTATION}: {error}"
            ))
        })
    }

    pub(super) fn provider_status(&self, objects: &NodeObjects, now: Time) -> ProviderStatus {
        let state = |serial| match self.booting.get(serial) {
            _ if self.deleting.contains(serial) => InstanceState::Deleting,
            _ if self.failed.contains(serial) => {
                InstanceState::Failed(self.failure.as_str().into())
            }
            Some(start) if objects.stage(Time(*start), now).0 < Stage::Ready => {
                InstanceState::Creating
            }
            _ => InstanceState::Running,
        };
        let instances = self.instances.union(&self.deleting).map(|serial| Instance {
            id: objects.node_name(*serial).into(),
            provider_id: Some(objects.provider_id(*serial).into()),
            node: Some(objects.node_name(*serial).into()),
            state: state(serial),
        });
        ProviderStatus {
            absent: self.is_absent(objects),
            size: self.size,
            instances: instances.collect(),
            template: objects.template.to_model().ok(),
            max_size: Some(MAX_SIZE),
            ..ProviderStatus::default()
        }
    }

    fn is_absent(&self, objects: &NodeObjects) -> bool {
        objects.settings.create_on_demand && !self.exists
    }

    pub(super) fn apply(
        &mut self,
        change: &ProviderChange,
        objects: &NodeObjects,
        now: Time,
    ) -> Result<(), ProviderError> {
        match change {
            ProviderChange::Create | ProviderChange::Destroy
                if !objects.settings.create_on_demand =>
            {
                return Err(cannot_create_groups());
            }
            ProviderChange::Create => {
                self.creations = self.creations.saturating_add(u64::from(!self.exists));
                self.exists = true;
            }
            ProviderChange::Destroy if self.size > 0 => {
                return Err(refused("the group is not empty"));
            }
            ProviderChange::Destroy => self.exists = false,
            ProviderChange::Grow { to } => self.grow(*to, objects)?,
            ProviderChange::Shrink { to } => {
                if must_shrink(self.size, *to, self.instances.len())? {
                    self.size = *to;
                }
            }
            ProviderChange::Remove { instances } => {
                for instance in instances {
                    let serial = objects.serial(&instance.id);
                    if self.retire(serial.ok_or_else(|| not_of_this_group(instance))?) {
                        self.size = self.size.saturating_sub(1);
                    }
                }
            }
        }
        self.start_instances(objects, now);
        Ok(())
    }

    fn grow(&mut self, to: u32, objects: &NodeObjects) -> Result<(), ProviderError> {
        if !must_grow(self.size, to, Some(MAX_SIZE))? {
            return Ok(());
        }
        if self.is_absent(objects) {
            return Err(refused("the group has not been created"));
        }
        let stock = objects.stock();
        if objects.settings.atomic && to > stock {
            return Err(refused(format_args!(
                "out of stock: a size of {to} exceeds the stock of {stock}"
            )));
        }
        self.exists = true;
        self.size = to;
        self.increases = self.increases.saturating_add(1);
        Ok(())
    }

    /// Fills as much of the size as the stock allows.
    pub(super) fn start_instances(&mut self, objects: &NodeObjects, now: Time) {
        let stock = (objects.stock() as usize).saturating_sub(self.deleting.len());
        for _ in self.instances.len()..stock.min(self.size.min(MAX_SIZE) as usize) {
            let previous = self.booting.last_key_value();
            let start = previous.map_or(now, |(_, at)| now.max(Time(*at) + objects.stagger()));
            self.last_serial = self.last_serial.saturating_add(1);
            self.instances.insert(self.last_serial);
            self.booting.insert(self.last_serial, start.0);
        }
    }

    /// Ends an instance without lowering the size. False if it had ended already.
    pub(super) fn retire(&mut self, serial: Serial) -> bool {
        let was_there = self.instances.remove(&serial);
        if was_there {
            self.booting.remove(&serial);
            self.failed.remove(&serial);
            self.deleting.insert(serial);
        }
        was_there
    }
}
