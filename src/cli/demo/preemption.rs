//! The step in which a gang preempts another.

use std::collections::BTreeSet;

use super::Error;
use super::steps::{GANG, members, status_in, wait_until_running};
use super::tour::{Tour, example, say};
use crate::api::pod_group::Phase;

/// The PodGroup of `examples/preemption.yaml`, and its size.
const URGENT: &str = "hotfix";
const URGENT_WORKERS: usize = 2;

pub async fn an_urgent_gang_preempts(tour: &mut Tour) -> Result<(), Error> {
    tour.apply(example!("preemption.yaml")).await?;
    wait_until_running(tour, URGENT, URGENT_WORKERS).await?;
    // Its Job makes new ones only after a back-off of 80 s, which the tour does not sit out.
    tour.wait_for("the first job's workers to go", async |client| {
        let status = status_in(client, GANG, Phase::Waiting).await?;
        let all_are_gone = members(client, GANG).await?.is_empty();
        Ok(status.filter(|_| all_are_gone))
    })
    .await?;
    tour.kubectl("get podgroups").await?;
    let urgent = members(&tour.client, URGENT).await?;
    let nodes = BTreeSet::from_iter(urgent.into_iter().filter_map(|pod| pod.spec?.node_name));
    say(format_args!(
        "The urgent job runs on {}. The first job went whole, since a part of it is of no use.",
        Vec::from_iter(nodes).join(" and ")
    ));
    Ok(())
}
