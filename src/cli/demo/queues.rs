//! The step in which a queue lends its quota, and takes it back.

use kube::api::ListParams;

use super::Error;
use super::steps::{list, wait_until_running};
use super::tour::{Tour, example, say};
use crate::api::queue::Queue;

const GPU: &str = "nvidia.com/gpu";

pub async fn quota_is_lent_and_reclaimed(tour: &mut Tour) -> Result<(), Error> {
    tour.delete_all("jobs,workloads,podgroups,pods").await?;
    say("The jobs are deleted. Two teams are each promised half of the 32 GPUs.");
    tour.kubectl("label namespace default example.com/team=speech")
        .await?;
    tour.apply(example!("queues.yaml")).await?;
    show_use(tour, [0, 0]).await?;
    tour.apply(example!("queue-borrower.yaml")).await?;
    wait_until_running(tour, "detect", 4).await?;
    show_use(tour, [0, 32]).await?;
    say("Speech is idle, so vision borrows its GPUs.");
    tour.apply(example!("queue-lender.yaml")).await?;
    wait_until_running(tour, "transcribe", 2).await?;
    show_use(tour, [16, 16]).await?;
    say(
        "Speech has its quota back. Vision's job lost only the two workers that it can do without.",
    );
    tour.delete_all("jobs,podgroups,pods,queues.scheduling.muster.dev")
        .await
}

/// Once the queues `speech` and `vision` use that many GPUs.
async fn show_use(tour: &mut Tour, gpus: [i128; 2]) -> Result<(), Error> {
    tour.wait_for("the queues to show their use", async |client| {
        let queues: Vec<Queue> = list(client, &ListParams::default()).await?;
        let used = queues
            .iter()
            .map(|it| Some(it.status.as_ref()?.to_model().used.get(GPU)));
        // Their parent comes first by name.
        let expected = [gpus[0] + gpus[1], gpus[0], gpus[1]];
        Ok(used.eq(expected.map(Some)).then_some(()))
    })
    .await?;
    tour.kubectl("get queues").await
}
