//! The first steps. A step tells only what it has seen on the API server, and fails if it sees otherwise.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::Error;
use super::tour::{Tour, example, say};
use crate::api::names::POD_GROUP_LABEL;
use crate::api::pod_group::{Phase, PodGroup, PodGroupStatus};
use crate::sandbox::FakeNode;

/// The PodGroup of `examples/workload.yaml`, and its size.
pub const GANG: &str = "train-workers";
pub const WORKERS: usize = 4;

pub async fn a_gang_waits(tour: &mut Tour) -> Result<(), Error> {
    for number in 1..WORKERS {
        add_gpu_node(tour, number).await?;
    }
    tour.apply(example!("workload.yaml")).await?;
    let waiting = tour
        .wait_for("the gang to be found unschedulable", async |client| {
            let status = status_in(client, GANG, Phase::Unschedulable).await?;
            Ok(status.and_then(|status| status.waiting))
        })
        .await?;
    tour.kubectl("get podgroups").await?;
    say(format_args!("The PodGroup says why: {}", waiting.message));
    check_none_is_bound(tour, GANG, WORKERS).await?;
    say("No worker is bound, so no GPU is wasted on a job that cannot run.");
    Ok(())
}

pub async fn others_pass(tour: &mut Tour) -> Result<(), Error> {
    tour.apply(example!("pod-group.yaml")).await?;
    tour.apply(example!("lone-pod.yaml")).await?;
    wait_until_running(tour, "pair", 2).await?;
    tour.wait_for("the lone pod to run", async |client| {
        let lone = ListParams::default().fields("metadata.name=lone");
        Ok(list(client, &lone).await?.into_iter().find(is_running))
    })
    .await?;
    tour.kubectl(GET_PODS).await?;
    check_none_is_bound(tour, GANG, WORKERS).await?;
    say("A small gang and a lone pod came later, and are running.");
    Ok(())
}

pub async fn the_gang_starts(tour: &mut Tour) -> Result<(), Error> {
    add_gpu_node(tour, WORKERS).await?;
    wait_until_running(tour, GANG, WORKERS).await?;
    tour.kubectl("wait --for=condition=PodGroupScheduled podgroup/train-workers")
        .await?;
    tour.kubectl(GET_PODS).await?;
    say(format_args!("All {WORKERS} workers are running."));
    Ok(())
}

pub const GET_PODS: &str =
    "get pods -o custom-columns=NAME:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName";

async fn add_gpu_node(tour: &Tour, number: usize) -> Result<(), Error> {
    let name = format!("gpu-{number}");
    let rack = format!("r{}", number % 2 + 1);
    let node = FakeNode::new(&name)
        .label("example.com/rack", &rack)
        .cpu(96)
        .memory("1Ti")
        .gpus(8);
    node.create(&tour.client).await.map_err(Error::Sandbox)?;
    say(format_args!("Node {name} joins rack {rack}, with 8 GPUs."));
    Ok(())
}

pub async fn wait_until_running(tour: &mut Tour, group: &str, size: usize) -> Result<(), Error> {
    tour.wait_for(&format!("PodGroup {group} to run"), async |client| {
        let status = status_in(client, group, Phase::Scheduled).await?;
        let members = members(client, group).await?;
        let running = members.iter().filter(|pod| is_running(pod)).count();
        Ok((status.is_some() && running == size).then_some(()))
    })
    .await
}

pub async fn check_none_is_bound(tour: &Tour, group: &str, size: usize) -> Result<(), Error> {
    let workers = members(&tour.client, group).await?;
    let specs = workers.iter().filter_map(|pod| pod.spec.as_ref());
    let bound = specs.filter(|spec| spec.node_name.is_some()).count();
    match (bound, workers.len()) {
        (0, total) if total == size => Ok(()),
        (_, total) => Err(tour.went_wrong(format!(
            "{size} workers should wait, but there are {total}, and {bound} of them are bound"
        ))),
    }
}

/// The group's status, if the group exists and is in `phase`.
pub async fn status_in(
    client: &Client,
    group: &str,
    phase: Phase,
) -> Result<Option<PodGroupStatus>, Error> {
    let groups = Api::<PodGroup>::default_namespaced(client.clone());
    let found = groups.get_opt(group).await;
    let found = found.map_err(Error::reading(format!("PodGroup {group}")))?;
    let status = found.and_then(|group| group.status);
    Ok(status.filter(|status| status.phase == Some(phase)))
}

pub async fn members(client: &Client, group: &str) -> Result<Vec<Pod>, Error> {
    let selector = format!("{POD_GROUP_LABEL}={group}");
    list(client, &ListParams::default().labels(&selector)).await
}

pub async fn list<K>(client: &Client, selection: &ListParams) -> Result<Vec<K>, Error>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let list = Api::all(client.clone()).list(selection).await;
    Ok(list.map_err(Error::reading(K::plural(&())))?.items)
}

fn is_running(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    phase == Some("Running")
}
