//! The fewest writes that schedule a pod, when its place has been decided beforehand.

use futures::{StreamExt, TryStreamExt, future, stream};
use http::Method;
use kube::Client;
use muster::unstable::api::names::CLAIM_FINALIZER;
use muster::unstable::sandbox::FAKE_DRIVER;
use serde_json::{Value, json};

use crate::error::Error;
use crate::scene::{Batch, Scene, churn_name};
use crate::wire::{self, CLAIMS, JSON, PODS};

/// How many pods are bound at once.
pub const CONCURRENCY: usize = 64;

pub async fn schedule(
    client: &Client,
    scene: &Scene,
    batch: &Batch,
    members: std::ops::Range<usize>,
) -> Result<(), Error> {
    let binding = stream::iter(members).map(|index| async move {
        let (pod, (node, earlier)) = (batch.pod_name(index), scene.place(batch, index));
        if batch.pods.pod.claim {
            allocate(client, &pod, &node.name, earlier).await?;
        }
        bind(client, &pod, &node.name).await
    });
    binding.buffer_unordered(CONCURRENCY).try_collect().await
}

/// Deletes the victims without marking them, and binds the preemptor without nominating it.
pub async fn preempt(
    client: &Client,
    scene: &Scene,
    preemptor: usize,
    victims: usize,
) -> Result<(), Error> {
    let running = scene.victims(preemptor);
    let (node, pods) = running.ok_or(Error::Workload("more preemptors than nodes".into()))?;
    let deleting = Vec::from_iter(pods.take(victims).map(|pod| async move {
        let path = format!("{PODS}/{pod}");
        wire::write(client, Method::DELETE, &path, JSON, &json!({})).await
    }));
    future::try_join_all(deleting).await?;
    bind(client, &churn_name(preemptor), &node.name).await
}

async fn bind(client: &Client, pod: &str, node: &str) -> Result<(), Error> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod},
        "target": {"kind": "Node", "name": node},
    });
    let path = format!("{PODS}/{pod}/binding");
    (wire::write(client, Method::POST, &path, JSON, &binding).await).map(drop)
}

/// The two writes that an allocation needs. The first answers with the whole claim, which allows
/// the second to be an update: that costs the server less than a patch.
async fn allocate(client: &Client, pod: &str, node: &str, device: usize) -> Result<(), Error> {
    let path = format!("{CLAIMS}/{pod}");
    let patch = json!({"metadata": {"finalizers": [CLAIM_FINALIZER]}});
    let merge = "application/merge-patch+json";
    let answer = wire::write(client, Method::PATCH, &path, merge, &patch).await?;
    let mut claim: Value = serde_json::from_slice(&answer).map_err(Error::decoding(&path))?;

    let device = format!("gpu-{device}");
    let result = json!({"request": "gpu", "driver": FAKE_DRIVER, "pool": node, "device": device});
    let on_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    claim["metadata"]["managedFields"].take();
    claim["status"] = json!({
        "allocation": {
            "devices": {"results": [result]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
            "allocationTimestamp": format!("{:.0}", jiff::Timestamp::now()),
        },
        // The server does not look the UID up, so any will do.
        "reservedFor": [{"resource": "pods", "name": pod, "uid": claim["metadata"]["uid"]}],
    });
    let path = format!("{path}/status");
    (wire::write(client, Method::PUT, &path, JSON, &claim).await).map(drop)
}
