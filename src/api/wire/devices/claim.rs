//! ResourceClaims.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::request::Spec;
use super::{Millis, amounts};
use crate::api::names::CLAIM_FINALIZER;
use crate::api::wire::meta::{Condition, Meta, or_default};
use crate::api::wire::selectors::NodeSelector;
use crate::model::{AllocatedDevice, Allocation, Attachment, Claim, DeviceKey, Name, Time, Uid};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireClaim {
    pub metadata: Meta<ClaimAnnotations>,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct ClaimAnnotations {
    #[serde(rename = "scheduling.muster.dev/allocated-by")]
    allocated_by: Option<IgnoredAny>,
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    extended: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<WireAllocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceStatus>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Consumer {
    uid: Name,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct WireAllocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
    allocation_timestamp: Option<jiff::Timestamp>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Results {
    results: Vec<DeviceResult>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct DeviceResult {
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<Name>,
    consumed_capacity: BTreeMap<Name, Millis>,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
}

/// What a driver says of an allocated device.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct DeviceStatus {
    driver: Name,
    pool: Name,
    device: Name,
    #[serde(rename = "shareID")]
    share_id: Option<Name>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
}

impl DeviceStatus {
    /// An entry without a share speaks for all of its device's.
    fn is_about(&self, result: &DeviceResult) -> bool {
        (&self.driver, &self.pool, &self.device) == (&result.driver, &result.pool, &result.device)
            && (self.share_id.is_none() || self.share_id == result.share_id)
    }
}

impl DeviceResult {
    fn key(&self) -> DeviceKey {
        DeviceKey {
            driver: self.driver.clone(),
            pool: self.pool.clone(),
            device: self.device.clone(),
        }
    }

    fn into_model(self) -> AllocatedDevice {
        AllocatedDevice {
            key: self.key(),
            request: self.request,
            admin: self.admin_access == Some(true),
            share: self.share_id.map(|_| amounts(self.consumed_capacity)),
            raw_tolerations: Name::default(),
            binding_conditions: self.binding_conditions,
            failure_conditions: self.binding_failure_conditions,
        }
    }
}

impl Status {
    fn attachment(&self) -> Attachment {
        let (mut pending, mut failed) = (Vec::new(), Vec::new());
        for result in self.allocation.iter().flat_map(|a| &a.devices.results) {
            let if_true = |kind: &Name| {
                let entries = self.devices.iter().filter(|entry| entry.is_about(result));
                (entries.flat_map(|entry| &entry.conditions))
                    .find(|condition| condition.kind == *kind && condition.status == "True")
            };
            if let Some(failure) = result.binding_failure_conditions.iter().find_map(if_true) {
                failed.push((result.key(), in_words(failure)));
            } else if (result.binding_conditions.iter()).any(|kind| if_true(kind).is_none()) {
                pending.push(result.key());
            }
        }
        if !failed.is_empty() {
            Attachment::Failed(failed)
        } else if !pending.is_empty() {
            Attachment::Pending(pending)
        } else {
            Attachment::Ready
        }
    }
}

/// A driver's message may be 32 KiB long, and ends up in conditions and events.
fn in_words(failure: &Condition) -> Name {
    let detail = match failure.message.as_str() {
        "" => failure.reason.as_str(),
        message => message,
    };
    format!("{}: {detail:.200}", failure.kind).into()
}

impl WireClaim {
    pub fn into_model(self) -> Claim {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        Claim {
            key: metadata.key(),
            uid: metadata.uid(),
            resource_version: metadata.resource_version.parse().unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            pod: metadata.controller("v1", "Pod"),
            for_extended_resources: metadata.annotations.extended == "true",
            has_finalizer: metadata.finalizers.iter().any(|f| f == CLAIM_FINALIZER),
            marked: metadata.annotations.allocated_by.is_some(),
            spec: spec.into_model(),
            attachment: status.attachment(),
            reserved_for: (status.reserved_for.into_iter())
                .map(|consumer| Uid(consumer.uid))
                .collect(),
            allocation: status.allocation.map(|allocation| Allocation {
                devices: (allocation.devices.results.into_iter())
                    .map(DeviceResult::into_model)
                    .collect(),
                config: Vec::new(),
                skipped_operations: Vec::new(),
                nodes: (allocation.node_selector).map(|nodes| nodes.terms().unwrap_or_default()),
                at: (allocation.allocation_timestamp).map(|at| Time(at.as_millisecond())),
            }),
        }
    }
}
