//! The writes that a scheduler leaves for after the bindings.

use std::time::{Duration, Instant};

use kube::Client;
use kube::core::ObjectList;
use serde_json::Value;

use crate::error::Error;
use crate::metrics::Metrics;
use crate::wire;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const QUIET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Deferred {
    /// When a write was last seen to be outstanding, to within the polling interval.
    pub last_write: Instant,
    /// As the API server counts them.
    pub events_written: f64,
    /// As the scheduler counts them, if it does.
    pub events_dropped: Option<f64>,
}

/// Waits until events have stopped arriving and Muster, if it is the scheduler, has nothing
/// queued. This starts after the clock has stopped, so its polling costs the rate nothing.
pub async fn wait(api: &Client, muster: Option<&Client>) -> Result<Deferred, Error> {
    let started = Instant::now();
    let mut seen = Deferred {
        last_write: started,
        events_written: count_events(api).await?,
        events_dropped: None,
    };
    while seen.last_write.elapsed() < QUIET {
        if started.elapsed() > TIMEOUT {
            return Err(Error::Restless("the scheduler"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let events = count_events(api).await?;
        let mut busy = events != seen.events_written;
        seen.events_written = events;
        if let Some(muster) = muster {
            let metrics = Metrics::of(muster).await?;
            busy |= metrics.total("muster_writes_pending")? > 0.0;
            seen.events_dropped = Some(metrics.total("muster_events_dropped_total")?);
        }
        if busy {
            seen.last_write = Instant::now();
        }
    }
    Ok(seen)
}

async fn count_events(api: &Client) -> Result<f64, Error> {
    let page: ObjectList<Value> =
        wire::get_json(api, "/api/v1/namespaces/default/events?limit=1").await?;
    let remaining = page.metadata.remaining_item_count.unwrap_or(0);
    Ok(page.items.len() as f64 + remaining as f64)
}
