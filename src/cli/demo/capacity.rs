//! The steps in which Muster buys nodes.

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::Error;
use super::steps::{GANG, GET_PODS, WORKERS, list, wait_until_running};
use super::tour::{Tour, example, say};
use crate::api::node_group::{NodeGroup, NodeGroupStatus};

/// The NodeGroup of `examples/node-group.yaml`.
const GROUP: &str = "h100";

/// How many nodes the cloud has left for the second order.
const LEFT_IN_STOCK: usize = 2;

pub async fn an_empty_cluster_grows(tour: &mut Tour) -> Result<(), Error> {
    tour.clear().await?;
    say("The jobs, pods and nodes are deleted. A NodeGroup offers nodes from a simulated cloud.");
    tour.apply(example!("node-group.yaml")).await?;
    tour.apply(example!("workload.yaml")).await?;
    wait_until_running(tour, GANG, WORKERS).await?;
    wait_until_settled(tour, WORKERS).await?;
    tour.kubectl(GET_PODS).await?;
    say(format_args!(
        "Muster bought {WORKERS} nodes and no more, and the job runs on them."
    ));
    Ok(())
}

pub async fn a_stockout_is_given_back(tour: &mut Tour) -> Result<(), Error> {
    let stock = WORKERS + LEFT_IN_STOCK;
    say(format_args!(
        "The cloud has {LEFT_IN_STOCK} nodes left, and a ProvisioningRequest needs {WORKERS}."
    ));
    let cloud = format!(r#"{{"simulated":{{"stock":{stock}}}}}"#);
    tour.kubectl(&format!(
        r#"patch nodegroup {GROUP} --type=merge -p {{"spec":{{"provisionTimeoutSeconds":5,"provider":{cloud}}}}}"#
    ))
    .await?;
    tour.apply(example!("provisioning-request.yaml")).await?;
    let delivered = tour
        .wait_for("a part of the order to arrive", async |client| {
            Ok(Some(node_names(client).await?).filter(|nodes| nodes.len() == stock))
        })
        .await?;
    let backoff = tour
        .wait_for("the order to fail", async |client| {
            Ok(group_status(client).await?.backoff)
        })
        .await?;
    say(format_args!("The order failed: {}.", backoff.cause));

    let kept = wait_until_settled(tour, WORKERS).await?;
    wait_until_running(tour, GANG, WORKERS).await?;
    tour.kubectl("get nodegroups,provisioningrequests").await?;
    let mut given_back = delivered;
    given_back.retain(|node| !kept.contains(node));
    say(format_args!(
        "Muster gave back {}, which were of no use alone. The first job still runs.",
        given_back.join(" and ")
    ));
    Ok(())
}

/// Waits until the group has `size` nodes and nothing under way, and returns their names.
async fn wait_until_settled(tour: &mut Tour, size: usize) -> Result<Vec<String>, Error> {
    let expectation = format!("NodeGroup {GROUP} to settle at {size} nodes");
    tour.wait_for(&expectation, async |client| {
        let (status, nodes) = (group_status(client).await?, node_names(client).await?);
        let settled = status.target_size.is_none() && status.size == size.try_into().ok();
        Ok((settled && nodes.len() == size).then_some(nodes))
    })
    .await
}

async fn group_status(client: &Client) -> Result<NodeGroupStatus, Error> {
    let group = Api::<NodeGroup>::all(client.clone()).get(GROUP).await;
    let group = group.map_err(Error::reading(format!("NodeGroup {GROUP}")))?;
    Ok(group.status.unwrap_or_default())
}

async fn node_names(client: &Client) -> Result<Vec<String>, Error> {
    let nodes = list::<Node>(client, &ListParams::default()).await?;
    Ok(nodes.iter().map(ResourceExt::name_any).collect())
}
