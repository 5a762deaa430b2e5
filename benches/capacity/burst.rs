//! Many requests at once, against capacity for about half of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::api::provisioning_request::{ProvisioningRequest, class, condition, reason};

use crate::error::Error;
use crate::market::{Market, PODS_PER_NODE, States, ordered};

const REQUESTS: usize = 200;
/// A node and a half, so that requests have to share nodes.
const PODS_PER_REQUEST: u32 = 3;
const GROUPS: u32 = 4;
const MAX_SIZE: u32 = 40;
const ROOM_FOR: u32 = GROUPS * MAX_SIZE * PODS_PER_NODE / PODS_PER_REQUEST;
const CONCURRENCY: usize = 32;
const PLACES: &str = "scheduling.muster.dev/places";

/// For each request that has its answer, the node of each of its pods. Empty if it was turned down.
type Answers = BTreeMap<String, Vec<String>>;

pub async fn measure(market: &Market) -> Result<(), Error> {
    for index in 0..GROUPS {
        let name = format!("group-{index}");
        market.add_group(&name, MAX_SIZE).await?;
    }
    let began = Instant::now();
    let send = async |index| {
        let name = format!("request-{index:03}");
        let class = class::ATOMIC_SCALE_UP;
        market.request(&name, class, PODS_PER_REQUEST).await
    };
    let sending = stream::iter(0..REQUESTS).map(send);
    let sent = sending.buffer_unordered(CONCURRENCY).try_collect();
    let ((), answers) = tokio::select! {
        done = futures::future::try_join(sent, answers(market.watch())) => done?,
        Err(error) = guard_maxima(market.watch()) => return Err(error),
    };
    let took = began.elapsed();

    let nodes = Api::<Node>::all(market.client.clone());
    let nodes = nodes.list_metadata(&ListParams::default()).await;
    let nodes = nodes.map_err(|error| Error::ListNodes(error.into()))?;
    let nodes = BTreeSet::from_iter(nodes.iter().map(ResourceExt::name_any));
    check(&answers, &nodes).map_err(Error::Wrong)?;
    println!(
        "\nA burst of {REQUESTS} requests was answered in {took:.1?}: {ROOM_FOR} provisioned on {} \
         new nodes, the rest turned down.\n  \
         met     no node is overbooked, and no group was ever asked for more than its maximum",
        nodes.len()
    );
    Ok(())
}

async fn answers(mut requests: States<ProvisioningRequest>) -> Result<Answers, Error> {
    let mut answers = Answers::new();
    while answers.len() < REQUESTS {
        let request = requests.next().await?;
        match answer(&request) {
            Some(places) => answers.insert(request.name_any(), places),
            None => answers.remove(&request.name_any()),
        };
    }
    Ok(answers)
}

/// Reads places such as `0:a,b*2` with none of Muster's own code.
fn answer(request: &ProvisioningRequest) -> Option<Vec<String>> {
    let status = request.status.as_ref()?;
    let provisioned = (status.conditions.iter()).find(|c| c.type_ == condition::PROVISIONED)?;
    if provisioned.status != "True" {
        return (provisioned.reason == reason::CAPACITY_IS_NOT_FOUND).then(Vec::new);
    }
    let places = status.provisioning_class_details.get(PLACES)?;
    let mut nodes = Vec::new();
    for place in places.strip_prefix("0:")?.split(',') {
        let (node, count) = place.split_once('*').unwrap_or((place, "1"));
        nodes.extend(vec![node.to_owned(); count.parse().ok()?]);
    }
    Some(nodes)
}

/// Ends only in error.
async fn guard_maxima(mut groups: States<NodeGroup>) -> Result<(), Error> {
    loop {
        let group = groups.next().await?;
        let (name, size) = (group.name_any(), ordered(&group)?);
        if size > MAX_SIZE {
            return Err(Error::Wrong(format!("{name} was raised to {size} nodes")));
        }
    }
}

fn check(answers: &Answers, nodes: &BTreeSet<String>) -> Result<(), String> {
    let mut free = BTreeMap::from_iter(nodes.iter().map(|node| (node, PODS_PER_NODE)));
    let mut provisioned = 0;
    for (request, places) in answers.iter().filter(|(_, places)| !places.is_empty()) {
        provisioned += 1;
        if places.len() != PODS_PER_REQUEST as usize {
            return Err(format!("{request} has {} places", places.len()));
        }
        for node in places {
            let room = free.get_mut(node);
            let room = room.ok_or(format!("{request} is on {node}, which does not exist"))?;
            *room = room.checked_sub(1).ok_or(format!("{node} is overbooked"))?;
        }
    }
    if provisioned != ROOM_FOR {
        return Err(format!("{provisioned} are provisioned, not {ROOM_FOR}"));
    }
    Ok(())
}
