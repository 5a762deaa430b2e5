//! Carries out the engine's effects, in lanes of falling importance.
//!
//! There is no rate limit, only a bound on what is in flight. Lower lanes coalesce while they wait,
//! and only events are ever dropped.

mod allocations;
mod delayed;
mod device_errands;
mod errands;
mod evictions;
mod flow;
mod lanes;
mod send;
mod statuses;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::Client;
use tokio::sync::mpsc;
use tokio::time::Instant;

pub use lanes::Lane;
pub use statuses::Stored;

use super::calls::Calls;
use super::metrics::Metrics;
use crate::api::node_group::NodeGroup;
use crate::api::wire::Spelling;
use crate::engine::{Effect, Event, PodRef};
use crate::model::Name;
use flow::Flow;
use lanes::Lanes;
use send::Reply;

pub enum Order {
    Effects(Vec<Effect>),
    /// The watch has seen this version of an object whose status Muster writes.
    Stored(Box<Stored>),
    /// Likewise for a NodeGroup, whose provider needs the rest of it.
    NodeGroup(Box<(Stored, NodeGroup)>),
    /// A slice has shown which spelling the server uses.
    Spelling(Spelling),
    /// A pod of any scheduler is bound, and still nominated.
    OutlivedNomination(PodRef),
}

pub struct Writer {
    client: Client,
    metrics: Arc<Metrics>,
    lanes: Lanes,
    flow: Flow,
    in_flight: [usize; Lane::ALL.len()],
    /// When each lane last started a write.
    last_started: [Instant; Lane::ALL.len()],
    /// Set once no more orders can come: nothing lingers any longer.
    flushing: bool,
}

impl Writer {
    pub fn new(
        client: Client,
        calls: Calls,
        engine: mpsc::UnboundedSender<Event>,
        metrics: Arc<Metrics>,
        scheduler_names: Vec<Name>,
    ) -> Self {
        let now = Instant::now();
        Self {
            client,
            lanes: Lanes::new(calls, engine, metrics.clone(), scheduler_names),
            metrics,
            flow: Flow::new(now),
            in_flight: Default::default(),
            last_started: [now; Lane::ALL.len()],
            flushing: false,
        }
    }

    /// Ends once `orders` is closed and all is written.
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let client = self.client.clone();
        let client = &client;
        let mut writes = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            while let Some(lane) = Lane::ALL
                .into_iter()
                .find(|lane| self.next_start(*lane).is_some_and(|at| at <= now))
            {
                if let Some((job, write)) = self.lanes.pop(lane) {
                    self.in_flight[lane as usize] += 1;
                    self.last_started[lane as usize] = now;
                    let is_read = write
                        .as_ref()
                        .is_ok_and(|request| request.method().is_safe());
                    writes
                        .push(async move { (lane, is_read, job, send::send(client, write).await) });
                }
            }
            self.update_gauges();

            let wake = Lane::ALL
                .into_iter()
                .filter_map(|lane| self.next_start(lane))
                .min();
            tokio::select! {
                order = orders.recv(), if !self.flushing => match order {
                    Some(order) => self.lanes.accept(order, Instant::now()),
                    None => self.flushing = true,
                },
                Some((lane, is_read, job, reply)) = writes.next() => {
                    if !is_read {
                        self.metrics.wrote(lane, reply.name());
                    }
                    self.account(lane, &reply);
                    self.lanes.finish(job, reply, Instant::now());
                }
                () = tokio::time::sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
                else => return,
            }
        }
    }

    /// When the lane may start a write. `None` if it has none, or must wait for a reply first.
    fn next_start(&self, lane: Lane) -> Option<Instant> {
        let due = self.lanes.next_due(lane)?;
        let mut at = self.flow.paused_until();
        if !self.flushing {
            at = at.max(due);
        }
        let (limit, in_flight) = (self.flow.limit(), self.in_flight.iter().sum::<usize>());
        let share = limit.div_ceil(LOWER_LANES_SHARE);
        let Some(trickle) = lane.trickle() else {
            let own_limit = if lane == Lane::Binding { limit } else { share };
            return (self.in_flight[lane as usize] < own_limit).then_some(at);
        };
        let busy_above = Lane::ALL[..lane as usize]
            .iter()
            .any(|higher| self.in_flight[*higher as usize] > 0);
        if busy_above {
            let trickle = self.last_started[lane as usize] + trickle;
            // A busy server is slow to answer, and a preemptor must not wait for lesser pods' bindings.
            let own_limit = if lane == Lane::Errand { share } else { 1 };
            (self.in_flight[lane as usize] < own_limit).then_some(at.max(trickle))
        } else {
            (in_flight < share).then_some(at)
        }
    }

    fn account(&mut self, lane: Lane, reply: &Reply) {
        self.in_flight[lane as usize] -= 1;
        match reply {
            Reply::Throttled(retry_after) => self.flow.back_off(Instant::now(), *retry_after),
            Reply::Lost(_) => self.flow.back_off(Instant::now(), None),
            _ => self.flow.answered(),
        }
    }

    fn update_gauges(&self) {
        for lane in Lane::ALL {
            self.metrics
                .set_writes_pending(lane, self.lanes.len(lane) + self.in_flight[lane as usize]);
        }
        self.metrics.write_concurrency.set(self.flow.limit() as i64);
    }
}

/// Lower lanes use this fraction of the limit at most, so that a new binding finds the server free.
const LOWER_LANES_SHARE: usize = 4;

/// A quarter of a second, doubling up to half a minute.
fn retry_delay(failures: u32) -> Duration {
    Duration::from_millis(125 << failures.min(8)).min(Duration::from_secs(30))
}
