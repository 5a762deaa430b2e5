//! One group of the fake cloud, and the caches of the server in front of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::DeleteParams;
use muster::unstable::sandbox::FakeNode;
use serde_json::Value;
use tonic::Status;

use crate::providers::fake_node::{delivered_node, provider_id, register};
use crate::support::*;

/// `Refresh` does nothing this soon after the last that did. Real servers wait a minute or more.
const THROTTLE: Duration = Duration::from_millis(400);

/// Whose server of Cluster Autoscaler's the group behaves like.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Vendor {
    /// Lowers a size without any check, as DigitalOcean's does.
    #[default]
    Plain,
    /// Lists placeholders. Deleting one sets the size to the number of instances.
    Aws,
    /// Lists placeholders in a stockout. Deleting one lowers the size by one, and its cache by two.
    Oci,
    /// Accepts a decrease, and does nothing.
    Azure,
}

pub struct CloudGroup {
    pub vendor: Vendor,
    pub size: i64,
    /// No more instances than this exist at a time.
    pub stock: usize,
    pub zero_or_max: bool,
    /// By node name, each with its `InstanceStatus`.
    pub instances: BTreeMap<String, Value>,
    pub machine: fn(&str) -> FakeNode,
    /// `Refresh` does nothing at all.
    pub stale: bool,
    /// The instances that the cloud chose to end, because the size was lowered. It takes the oldest.
    pub ended_by_a_decrease: Vec<String>,
    made: usize,
    /// By provider ID.
    listed: BTreeMap<String, Value>,
    listed_at: Option<Instant>,
    /// How far the server's idea of the size is below the cloud's.
    size_error: i64,
}

impl CloudGroup {
    pub fn new(stock: usize) -> Self {
        Self {
            vendor: Vendor::default(),
            size: 0,
            stock,
            zero_or_max: false,
            instances: BTreeMap::new(),
            machine: delivered_node,
            stale: false,
            ended_by_a_decrease: Vec::new(),
            made: 0,
            listed: BTreeMap::new(),
            listed_at: None,
            size_error: 0,
        }
    }

    pub(super) fn refresh(&mut self, id: &str) {
        if self.stale || self.listed_at.is_some_and(|at| at.elapsed() < THROTTLE) {
            return;
        }
        (self.listed_at, self.size_error) = (Some(Instant::now()), 0);
        let has_states = self.vendor != Vendor::Aws;
        let entry = |(name, status): (&String, &Value)| {
            (provider_id(name), json!(has_states.then_some(status)))
        };
        self.listed = self.instances.iter().map(entry).collect();

        let error = json!({"errorCode": "OutOfResources", "errorMessage": "the zone is full"});
        let failure = (self.instances.len() >= self.stock)
            .then(|| json!({"instanceState": "instanceCreating", "errorInfo": error}));
        for index in self.instances.len()..self.size.max(0) as usize {
            let placeholder = match self.vendor {
                Vendor::Aws => format!("aws:///zone/i-placeholder-{id}-{index}"),
                Vendor::Oci if failure.is_some() => format!("instance_placeholder{id}-{index}"),
                _ => break,
            };
            self.listed.insert(placeholder, json!(failure));
        }
    }

    pub(super) fn target_size(&self) -> i64 {
        self.size - self.size_error
    }

    pub(super) fn listing(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.listed.iter()
    }

    pub(super) fn resize(&mut self, delta: i64) -> Result<(), Status> {
        let size = self.target_size() + delta;
        match self.vendor {
            Vendor::Azure if delta < 0 => {}
            Vendor::Aws | Vendor::Oci if delta < 0 && size < self.listed.len() as i64 => {
                return Err(Status::unknown("that would delete existing nodes"));
            }
            _ => (self.size, self.size_error) = (size, 0),
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, id: &str) {
        match self.vendor {
            Vendor::Oci if id.contains("placeholder") => {
                (self.size, self.size_error) = (self.target_size() - 1, 1);
                self.listed.remove(id);
                return;
            }
            Vendor::Aws if id.contains("placeholder") => self.size = self.instances.len() as i64,
            _ => self.size -= 1,
        }
        let mut instances = self.instances.iter_mut();
        if let Some((_, status)) = instances.find(|(name, _)| provider_id(name) == id) {
            *status = json!({"instanceState": "instanceDeleting"});
        }
        self.listed_at = None;
    }

    /// Starts and ends instances until they match the size.
    pub(super) async fn converge(&mut self, id: &str, nodes: &Api<Node>) {
        let size = self.size.max(0) as usize;
        let is_deleting = |_: &String, it: &mut Value| it["instanceState"] == "instanceDeleting";
        let mut going = Vec::from_iter(self.instances.extract_if(.., is_deleting).map(|it| it.0));
        while self.instances.len() > size {
            let (oldest, _) = self.instances.pop_first().unwrap();
            self.ended_by_a_decrease.push(oldest.clone());
            going.push(oldest);
        }
        for name in going {
            // A test may have deleted the Node already.
            let _ = nodes.delete(&name, &DeleteParams::default()).await;
        }
        if self.instances.len() < size.min(self.stock) {
            self.made += 1;
            let name = format!("{id}-{:03}", self.made);
            register(nodes, (self.machine)(&name)).await.unwrap();
            let running = json!({"instanceState": "instanceRunning"});
            self.instances.insert(name, running);
        }
    }
}
