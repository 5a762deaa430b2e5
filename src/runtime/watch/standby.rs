//! What the watches have shown to an instance that does not lead.
//!
//! The engine and the writer hear nothing until the takeover, and then all of it as one listing. To
//! them a failover is a fast restart, so it has no recovery code of its own.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Sink;
use crate::engine::{Event, Kind, Object, ObjectId};
use crate::model::{Map, OrderedMap};
use crate::runtime::writer::WriterInput;

/// So few objects are listed sooner than a watch is likely to show that it is up to date.
const QUICKLY_LISTED: i64 = 500;

/// How long a watch has to show that, before its resource is listed after all.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Standby {
    /// `None` once the engine has been told.
    listings: Mutex<Option<Map<Kind, Listing>>>,
    /// Cancelled once every kind has been listed.
    warm: CancellationToken,
    elected: CancellationToken,
    /// Each watch that may not have shown all of the last leader's writes holds a receiver.
    behind: watch::Sender<()>,
}

#[derive(Default)]
struct Listing {
    objects: OrderedMap<ObjectId, (Option<WriterInput>, Object)>,
    /// The event that ended its listing.
    end: Option<Event>,
}

impl Standby {
    /// An instance that `leads` before its watches start has nothing to keep or to catch up with.
    pub fn new(leads: bool, warm: CancellationToken) -> Self {
        let elected = CancellationToken::new();
        if leads {
            elected.cancel();
        }
        Self {
            listings: Mutex::new((!leads).then(Map::default)),
            warm,
            elected,
            behind: watch::Sender::new(()),
        }
    }

    /// Gives the news back if it is the engine's.
    pub(super) async fn keep(
        &self,
        for_writer: Option<WriterInput>,
        event: Event,
    ) -> Option<(Option<WriterInput>, Event)> {
        let mut listings = self.listings.lock().await;
        let Some(listings) = listings.as_mut() else {
            return Some((for_writer, event));
        };
        match event {
            Event::Applied(object) => {
                let id = object.id();
                let listing = listings.entry(id.kind()).or_default();
                listing.objects.insert(id, (for_writer, object));
            }
            Event::Deleted(id) => {
                let listing = listings.entry(id.kind()).or_default();
                listing.objects.swap_remove(&id);
            }
            Event::Listing(kind) => drop(listings.remove(&kind)),
            Event::Listed(kind) | Event::Absent(kind) => {
                let listing = listings.entry(kind).or_default();
                if matches!(event, Event::Absent(_)) {
                    listing.objects.clear();
                }
                listing.end = Some(event);
                let is_listed = |kind| {
                    listings
                        .get(kind)
                        .is_some_and(|listing| listing.end.is_some())
                };
                if Kind::ALL.iter().all(is_listed) {
                    self.warm.cancel();
                }
            }
            reply => return Some((for_writer, reply)),
        }
        None
    }

    /// Waits until every watch has caught up or begun to list again, then tells the engine.
    pub(super) async fn take_over(&self, sink: &Sink) {
        self.elected.cancel();
        self.behind.closed().await;
        // The lock keeps later news behind this.
        let mut lock = self.listings.lock().await;
        let mut listings = lock.take().unwrap_or_default();
        for Listing { objects, end } in Kind::ALL.iter().filter_map(|kind| listings.remove(kind)) {
            for (for_writer, object) in objects.into_values() {
                sink.pass_on(for_writer, Event::Applied(object)).await;
            }
            if let Some(end) = end {
                sink.pass_on(None, end).await;
            }
        }
    }

    /// For a watch that is about to begin a listing. `None` if that listing is late enough.
    pub(super) fn lag<K>(&self, api: impl FnOnce() -> Api<K>) -> Option<Lag>
    where
        K: Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static,
    {
        if self.elected.is_cancelled() {
            return None;
        }
        let (elected, api) = (self.elected.clone(), api());
        Some(Lag {
            _behind: self.behind.subscribe(),
            seen: 0,
            stage: Stage::Asking(Box::pin(async move {
                elected.cancelled().await;
                timeout(CATCH_UP_TIMEOUT, present_version(api)).await.ok()?
            })),
        })
    }
}

/// `None` if listing again is the better way to catch up.
async fn present_version<K>(api: Api<K>) -> Option<u64>
where
    K: Clone + std::fmt::Debug + DeserializeOwned,
{
    // Without a resource version, a list reflects every write that has been accepted.
    let first = ListParams::default().limit(1);
    let list = api.list_metadata(&first).await.ok()?.metadata;
    let version = list.resource_version?.parse().ok()?;
    (list.remaining_item_count? >= QUICKLY_LISTED).then_some(version)
}

/// How far one watch is from the state at the election. The takeover waits until it is dropped.
pub(super) struct Lag {
    _behind: watch::Receiver<()>,
    /// The version of the latest change since the listing.
    seen: u64,
    stage: Stage,
}

enum Stage {
    Asking(BoxFuture<'static, Option<u64>>),
    Chasing(u64, Instant),
    Over,
}

impl Lag {
    /// To be called for a change that is passed on before the next [`Self::has_caught_up`].
    pub fn saw(&mut self, version: &str) {
        self.seen = version.parse().unwrap_or(0);
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// False if the watch must list again. It may be cancelled and called again, until it returns.
    pub async fn has_caught_up(&mut self) -> bool {
        let caught_up = loop {
            match &mut self.stage {
                Stage::Asking(version) => match version.await {
                    Some(version) => {
                        self.stage = Stage::Chasing(version, Instant::now() + CATCH_UP_TIMEOUT)
                    }
                    None => break false,
                },
                Stage::Chasing(version, _) if self.seen >= *version => break true,
                Stage::Chasing(_, until) => break sleep_until(*until).map(|()| false).await,
                Stage::Over => break false,
            }
        };
        self.stage = Stage::Over;
        caught_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_watch_has_caught_up_once_it_has_passed_the_version_at_the_election() {
        let mut lag = Lag {
            _behind: watch::channel(()).1,
            seen: 0,
            stage: Stage::Chasing(100, Instant::now() + Duration::from_secs(3600)),
        };
        for behind in ["99", "opaque"] {
            lag.saw(behind);
            assert_eq!(lag.has_caught_up().now_or_never(), None);
        }
        lag.saw("100");
        assert_eq!(lag.has_caught_up().now_or_never(), Some(true));
    }
}
