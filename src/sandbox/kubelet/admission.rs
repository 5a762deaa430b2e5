//! A kubelet's last word on whether a pod fits its node.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{has_ended, node_name, start_time};
use crate::api::wire::{WireNode, WirePod};
use crate::model::{Amount, Shape, TaintEffect};

/// Why a kubelet fails a pod without starting it.
pub struct Refusal {
    pub reason: String,
    pub message: String,
}

pub struct Admission {
    pods: Store<Pod>,
    /// By node and UID. The watch shows an admission late, and two pods must not get the same room.
    admitted: Mutex<HashMap<String, HashMap<Option<String>, Admitted>>>,
}

struct Admitted {
    generation: Option<i64>,
    shape: Shape,
}

impl Admission {
    pub fn new(pods: Store<Pod>) -> Self {
        let admitted = Mutex::default();
        Self { pods, admitted }
    }

    /// A pod that is admitted has its room until it has ended, so also while it terminates.
    pub fn admit(&self, pod: &Pod, node: &Node) -> Result<(), Refusal> {
        let mut admitted = self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        let known = admitted.entry(node.name_any()).or_default();
        let mut before = std::mem::take(known);
        let pods = self.pods.state();
        let neighbours = pods.iter().filter(|p| node_name(p) == node_name(pod));
        for neighbour in neighbours.filter(|neighbour| !has_ended(neighbour)) {
            let entry = match before.remove(&neighbour.metadata.uid) {
                Some(entry) if entry.generation == neighbour.metadata.generation => entry,
                None if start_time(neighbour).is_none() => continue,
                _ => Admitted::new(neighbour),
            };
            known.insert(neighbour.uid(), entry);
        }

        if !known.contains_key(&pod.metadata.uid) {
            let new = Admitted::new(pod);
            let others = Vec::from_iter(known.values().map(|other| &other.shape));
            check(pod, &new.shape, node, &others)?;
            known.insert(pod.uid(), new);
        }
        Ok(())
    }
}

impl Admitted {
    fn new(pod: &Pod) -> Self {
        let mut unbound = json!(pod);
        // The model keeps the constraints only of a pod without a node.
        unbound["spec"]["nodeName"].take();
        Self {
            generation: pod.metadata.generation,
            shape: read::<WirePod>(unbound).into_model().shape,
        }
    }
}

/// What Muster cannot read asks for nothing, and offers nothing.
fn read<T: DeserializeOwned + Default>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap_or_default()
}

/// In the kubelet's order, since it names only the first reason.
fn check(pod: &Pod, shape: &Shape, node: &Node, others: &[&Shape]) -> Result<(), Refusal> {
    let refuse = |reason: &str, message: String| {
        let reason = reason.to_owned();
        Err(Refusal { reason, message })
    };
    let spec = read::<WireNode>(json!(node)).into_model();

    let mut requests = Vec::from_iter(shape.requests.iter());
    requests.retain(|(resource, _)| is_checked(resource, pod, node));
    requests.sort_by_key(|&(resource, _)| (!is_extended(resource), resource != "pods"));
    for (resource, requested) in requests {
        let used: Amount = others.iter().map(|o| o.requests.get(resource)).sum();
        let capacity = spec.allocatable.get(resource);
        if used + requested > capacity {
            let message = format!("{resource}: {requested} asked for, {used} of {capacity} in use");
            // The manager of device plugins is asked before anything else is checked.
            return match is_extended(resource) {
                true => refuse("UnexpectedAdmissionError", message),
                false => refuse(&format!("OutOf{resource}"), message),
            };
        }
    }

    let is_selected =
        (shape.node_selector.iter()).all(|(key, value)| spec.labels.get(key) == Some(value));
    if !is_selected || !spec.is_among(shape.required_nodes.as_deref()) {
        return refuse("NodeAffinity", "the pod does not select the node".into());
    }
    let mut taken = others.iter().flat_map(|other| &other.host_ports);
    if taken.any(|taken| shape.host_ports.iter().any(|own| own.conflicts_with(taken))) {
        return refuse("NodePorts", "one of its host ports is taken".into());
    }
    let mut evicting = (spec.taints.iter()).filter(|taint| taint.effect == TaintEffect::NoExecute);
    match evicting.find(|taint| !shape.tolerates(taint)) {
        Some(taint) => refuse("TaintToleration", format!("the node has {}", taint.key)),
        None => Ok(()),
    }
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

/// A kubelet ignores an extended resource that its node has never had, or that a claim provides.
fn is_checked(resource: &str, pod: &Pod, node: &Node) -> bool {
    let mut allocatable = node.status.iter().flat_map(|status| &status.allocatable);
    let claim = (pod.status.iter()).flat_map(|status| &status.extended_resource_claim_status);
    let mut provided = claim.flat_map(|claim| &claim.request_mappings);
    !is_extended(resource)
        || allocatable.any(|amounts| amounts.contains_key(resource))
            && !provided.any(|mapping| mapping.resource_name == resource)
}
