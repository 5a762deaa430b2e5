//! From a request's arrival to its order, in units of one API write.

use std::time::{Duration, Instant};

use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::api::provisioning_request::class::ATOMIC_SCALE_UP;

use crate::error::Error;
use crate::market::{Market, PODS_PER_NODE, States, ordered};

const SAMPLES: u32 = 21;
const TARGET: f64 = 10.0;
/// Longer than any status lingers, so that each sample meets an idle Muster.
const QUIET: Duration = Duration::from_millis(400);

/// Each request needs one new node. The clock starts before the request is sent, and stops when a
/// watch shows the order in the cloud's state, so it includes the provider's own read and write.
pub async fn measure(market: &Market) -> Result<(), Error> {
    market.add_group("group", SAMPLES).await?;
    let mut groups = market.watch();
    let (mut writes, mut delays) = (Vec::new(), Vec::new());
    for size in 1..=SAMPLES {
        until_quiet(&mut groups).await?;
        let (foreign, own) = (format!("foreign-{size}"), format!("own-{size}"));
        let began = Instant::now();
        market.request(&foreign, "example.com", 1).await?;
        writes.push(began.elapsed());

        until_quiet(&mut groups).await?;
        let began = Instant::now();
        market.request(&own, ATOMIC_SCALE_UP, PODS_PER_NODE).await?;
        while ordered(&groups.next().await?)? < size {}
        delays.push(began.elapsed());
    }

    println!("\nMedians of {SAMPLES} samples, with the least and the most:");
    let write = summarize("one API write (a request of a foreign class)", writes);
    let delay = summarize("from sending a request to its order", delays);
    let ratio = delay.div_duration_f64(write);
    let verdict = if ratio <= TARGET { "met" } else { "MISSED" };
    println!("  {verdict:<7} the order follows after {ratio:.1} writes, target at most {TARGET}");
    Ok(())
}

async fn until_quiet(groups: &mut States<NodeGroup>) -> Result<(), Error> {
    while let Ok(state) = tokio::time::timeout(QUIET, groups.next()).await {
        state?;
    }
    Ok(())
}

/// Prints the samples' spread, and returns their median.
fn summarize(what: &str, mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    let [least, median, most] = [0, samples.len() / 2, samples.len() - 1].map(|at| samples[at]);
    println!("  {what:<46}{median:>7.1?}   {least:.1?} to {most:.1?}");
    median
}
