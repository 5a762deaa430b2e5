//! Checks the outcome from the stored objects alone, with none of Muster's own arithmetic.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::core::ObjectList;
use kube::{Client, ResourceExt};

use crate::error::Error;
use crate::wire;
use crate::workloads::{NODES, PODS};

/// Thousandths of a unit, by resource name.
type Amounts = BTreeMap<String, i64>;

/// Fails unless `expected` pods are bound, each to a node that exists and has room for it.
pub async fn all_bound_and_fitting(client: &Client, expected: usize) -> Result<(), Error> {
    let nodes: ObjectList<Node> = wire::get(client, NODES).await?;
    let pods: ObjectList<Pod> = wire::get(client, PODS).await?;
    check(nodes.items, pods.items, expected).map_err(Error::Wrong)
}

fn check(nodes: Vec<Node>, pods: Vec<Pod>, expected: usize) -> Result<(), String> {
    if pods.len() != expected {
        return Err(format!("{} pods exist, not {expected}", pods.len()));
    }
    let mut free = HashMap::new();
    for node in nodes {
        let name = node.name_any();
        free.insert(name, amounts(node.status.and_then(|s| s.allocatable))?);
    }
    for pod in pods {
        let name = pod.name_any();
        let spec = pod.spec.unwrap_or_default();
        let node = spec.node_name.ok_or(format!("{name} is not bound"))?;
        let room = free.get_mut(&node);
        let room = room.ok_or(format!("{name} is on {node}, which does not exist"))?;
        let mut requests = vec![("pods".to_owned(), 1000)];
        for container in spec.containers {
            requests.extend(amounts(container.resources.and_then(|r| r.requests))?);
        }
        for (resource, amount) in requests {
            let left = room.entry(resource.clone()).or_default();
            *left -= amount;
            if *left < 0 {
                return Err(format!("{node} has too little {resource} for its pods"));
            }
        }
    }
    Ok(())
}

fn amounts(quantities: Option<BTreeMap<String, Quantity>>) -> Result<Amounts, String> {
    let parse = |(resource, Quantity(text)): (String, Quantity)| match thousandths(&text) {
        Some(amount) => Ok((resource, amount)),
        None => Err(format!("cannot read {text:?} of {resource}")),
    };
    quantities.into_iter().flatten().map(parse).collect()
}

/// Knows only the spellings that the workloads use.
fn thousandths(text: &str) -> Option<i64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(scale)
}
