//! Checks the outcome from the stored objects alone, with none of Muster's own arithmetic.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::core::ObjectList;
use kube::{Client, ResourceExt};
use serde_json::Value;

use crate::error::Error;
use crate::wire;
use crate::workloads::{CLAIMS, NODES, PODS};

/// Thousandths of a unit, by resource name.
type Amounts = BTreeMap<String, i64>;

/// Fails unless `expected` pods are bound, each to a node that exists and has room for it.
pub async fn all_bound_and_fitting(client: &Client, expected: usize) -> Result<(), Error> {
    let nodes: ObjectList<Node> = wire::get(client, NODES).await?;
    let pods: ObjectList<Pod> = wire::get(client, PODS).await?;
    check(nodes.items, pods.items, expected).map_err(Error::Wrong)
}

/// Fails unless each pod's claim is reserved for it, with a device of its node that no other has.
pub async fn each_has_its_own_device(client: &Client) -> Result<(), Error> {
    let claims: ObjectList<Value> = wire::get(client, CLAIMS).await?;
    let pods: ObjectList<Pod> = wire::get(client, PODS).await?;
    let nodes: HashMap<_, _> = (pods.into_iter())
        .filter_map(|pod| Some((pod.metadata.name?, pod.spec?.node_name?)))
        .collect();
    let mut taken = HashSet::new();
    for claim in &claims.items {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        let status = &claim["status"];
        let result = &status["allocation"]["devices"]["results"][0];
        let sound = status["reservedFor"][0]["name"] == name
            && nodes.get(name).is_some_and(|node| result["pool"] == *node)
            && taken.insert((&result["pool"], &result["device"]));
        if !sound {
            return Err(Error::Wrong(format!(
                "claim {name} has the status {status}"
            )));
        }
    }
    Ok(())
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
