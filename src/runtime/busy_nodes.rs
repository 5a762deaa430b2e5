//! The last look for work on nodes that are about to be deleted.

use std::time::Duration;

use futures::future::try_join_all;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;

use crate::api::wire::{WireNode, WirePod};
use crate::api::with_causes;
use crate::model::{Instance, Name, NodeSpec, ObjectKey, PodPhase, Set, canonical_id};

const PARALLEL_READS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("node {node} has the pod {pod}")]
    Busy { node: Name, pod: ObjectKey },
    #[error("cannot list the pods of node {node}: {cause}")]
    List { node: Name, cause: String },
    #[error("cannot list the nodes: {0}")]
    Nodes(String),
    #[error("the API server did not list the nodes' pods in time")]
    Late,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

/// Asks the API server, since the watch on which the engine decided can lag by any amount. With a
/// `node_selector`, an instance may also have a node that the watch leaves out.
pub async fn ensure_idle(
    client: &Client,
    instances: &[Instance],
    node_selector: Option<&str>,
    timeout: Duration,
) -> Result<(), Error> {
    let mut nodes = Vec::from_iter(instances.iter().filter_map(|it| it.node.clone()));
    if node_selector.is_some() && nodes.len() < instances.len() {
        let found = tokio::time::timeout(timeout, nodes_of(client, instances)).await;
        nodes.extend(found.map_err(|_| Error::Late)??);
    }

    for batch in nodes.chunks(PARALLEL_READS) {
        let looks = Vec::from_iter(batch.iter().map(|node| look(client, node)));
        let answers = tokio::time::timeout(timeout, try_join_all(looks)).await;
        answers.map_err(|_| Error::Late)??;
    }
    Ok(())
}

async fn nodes_of(client: &Client, instances: &[Instance]) -> Result<Vec<Name>, Error> {
    let unlisted = |error: &dyn std::error::Error| Error::Nodes(with_causes(error));
    let ids = instances.iter().filter_map(|it| it.provider_id.as_deref());
    let ids = Set::from_iter(ids.map(canonical_id));
    let request = Request::new("/api/v1/nodes").list(&ListParams::default());
    let nodes = client.request(request.map_err(|error| unlisted(&error))?);
    let List::<WireNode> { items } = nodes.await.map_err(|error| unlisted(&error))?;
    let is_one = |node: &NodeSpec| {
        (node.provider_id.as_deref()).is_some_and(|id| ids.contains(&canonical_id(id)))
    };
    let nodes = items.into_iter().map(WireNode::into_model);
    Ok(nodes.filter(is_one).map(|node| node.name).collect())
}

async fn look(client: &Client, node: &Name) -> Result<(), Error> {
    let unlisted = |error: &dyn std::error::Error| Error::List {
        node: node.clone(),
        cause: with_causes(error),
    };
    // Without a resource version, a list reflects every binding that has been accepted.
    let params = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let request = Request::new("/api/v1/pods").list(&params);
    let pods = client.request(request.map_err(|error| unlisted(&error))?);
    let List::<WirePod> { items } = pods.await.map_err(|error| unlisted(&error))?;
    let mut pods = items.into_iter().map(|pod| pod.into_model().pod);
    match pods.find(|pod| !pod.ambient && !pod.deleting && pod.phase == PodPhase::Active) {
        None => Ok(()),
        Some(pod) => Err(Error::Busy {
            node: node.clone(),
            pod: pod.key,
        }),
    }
}
