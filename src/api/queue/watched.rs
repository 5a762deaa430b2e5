//! A Queue as the watch reads it.

use serde::Deserialize;
use serde_json::Value;

use super::{Queue, QueueSpec, QueueStatus};
use crate::api::wire::{Meta, or_none};
use crate::model;

/// It decodes even if its spec or its status is malformed, so that its list does.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireQueue {
    /// What Muster reads of its metadata.
    pub metadata: Meta,
    #[serde(deserialize_with = "or_none")]
    spec: Option<QueueSpec>,
    /// As it is stored.
    pub status: Value,
}

impl WireQueue {
    /// `None` if the spec cannot be read, which the CRD's schema rules out.
    pub fn to_model(&self) -> Option<model::Queue> {
        let mut queue = Queue::new(&self.metadata.name, self.spec.clone()?);
        queue.status = QueueStatus::deserialize(&self.status).ok();
        Some(model::Queue {
            uid: self.metadata.uid(),
            generation: self.metadata.generation,
            ..queue.to_model()
        })
    }
}
