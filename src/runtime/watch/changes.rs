//! The changes of one resource, in its slim form.

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use serde::{Deserialize, Deserializer};
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::compact;
use super::discovery::Discovery;
use super::snapshot::Snapshot;
use super::standby::{Lag, Standby};
use super::wire::{Change, Watched, Wire};
use crate::api::{with_backoff, with_causes};
use crate::engine::ObjectId;

/// Where objects come from.
#[derive(Clone)]
pub enum Source {
    Cluster(Box<Cluster>),
    Snapshot(Snapshot),
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    config: watcher::Config,
    discovery: Discovery,
    standby: Arc<Standby>,
}

impl Source {
    pub fn cluster(
        client: Client,
        config: watcher::Config,
        standby: Arc<Standby>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (discovery, task) = Discovery::new(&client, &config);
        tasks.spawn(task);
        Self::Cluster(Box::new(Cluster {
            client,
            config,
            discovery,
            standby,
        }))
    }

    /// Of the objects with these labels only.
    pub(super) fn selecting(&self, labels: Option<String>) -> Self {
        let mut source = self.clone();
        if let Self::Cluster(cluster) = &mut source {
            cluster.config.label_selector = labels;
        }
        source
    }

    /// Of pods only, in the form that costs the server least.
    pub(super) fn compact(&self) -> Self {
        let mut source = self.clone();
        if let Self::Cluster(cluster) = &mut source {
            cluster.client = compact::client(cluster.client.clone());
        }
        source
    }

    /// For the object that was delivered last.
    pub(super) fn reject<W: Wire>(&self, id: &ObjectId) {
        match self {
            Self::Cluster(_) => warn!(?id, "cannot read the object, so it counts as absent"),
            Self::Snapshot(snapshot) => snapshot.reject::<W>(),
        }
    }
}

pub fn changes<W: Wire>(source: Source) -> impl Stream<Item = Change<W>> + Send {
    match source {
        Source::Cluster(cluster) => watch(*cluster).left_stream(),
        Source::Snapshot(snapshot) => snapshot.changes().right_stream(),
    }
}

/// Never ends: a watch that fails is logged and resumed.
fn watch<W: Wire>(cluster: Cluster) -> impl Stream<Item = Change<W>> + Send {
    let watched = W::watched();
    let ApiResource { plural, group, .. } = &watched.versions[0];
    let mut watch = Watch {
        resource: format!("{plural}.{group}").trim_end_matches('.').into(),
        cluster,
        watched,
        lag: None,
        version: 0,
        misses: 0,
        events: stream::empty().boxed(),
        absent: false,
        pending: None,
    };
    let changes = async move {
        if watch.watched.optional {
            watch.cluster.discovery.begun().await;
        }
        watch.list_again();
        stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))
    };
    changes.flatten_stream()
}

struct Watch<W> {
    cluster: Cluster,
    watched: Watched,
    /// For the log.
    resource: Arc<str>,
    /// Only while it is polled and served: no other watch may hold up a takeover.
    lag: Option<Lag>,
    /// An index into [`Watched::versions`].
    version: usize,
    /// How many versions in a row were not served.
    misses: usize,
    events: BoxStream<'static, watcher::Result<watcher::Event<Slim<W>>>>,
    absent: bool,
    pending: Option<Change<W>>,
}

impl<W: Wire> Watch<W> {
    fn api(&self) -> Api<Slim<W>> {
        Api::all_with(
            self.cluster.client.clone(),
            &self.watched.versions[self.version],
        )
    }

    fn list_again(&mut self) {
        self.events = with_backoff(watcher(self.api(), self.cluster.config.clone())).boxed();
    }

    async fn next(&mut self) -> Option<Change<W>> {
        if let Some(change) = self.pending.take() {
            return Some(change);
        }
        let (resource, versions) = (&*self.resource.clone(), self.watched.versions.len());
        loop {
            if self.absent && self.misses >= versions {
                self.cluster.discovery.next_look().await;
                self.misses = 0;
            }
            let change = match self.next_event().await? {
                // A listing pauses scheduling, so this one must first prove to be real.
                Ok(watcher::Event::Init) if self.absent => continue,
                Ok(watcher::Event::Init) => return Some(Change::Listing),
                Ok(watcher::Event::InitDone) => Change::Listed,
                Ok(watcher::Event::Delete(object)) => Change::Deleted(object.wire),
                Ok(watcher::Event::InitApply(mut object) | watcher::Event::Apply(mut object)) => {
                    object
                        .wire
                        .served_as(&self.watched.versions[self.version].api_version);
                    Change::Applied(object.wire)
                }
                Err(error) if self.watched.optional && is_not_served(&error) => {
                    self.version = (self.version + 1) % versions;
                    self.list_again();
                    self.misses += 1;
                    self.lag = None;
                    if !self.absent && self.misses == versions {
                        self.absent = true;
                        if !self.watched.rare {
                            info!(resource, "not served; going on without it until it is");
                        }
                        return Some(Change::Absent);
                    }
                    continue;
                }
                // kube lists again only if the 410 comes as an event, and would ask for ever.
                Err(watcher::Error::WatchStartFailed(kube::Error::Api(status)))
                    if status.code == 410 =>
                {
                    self.list_again();
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
                Err(error) => {
                    log_failure(resource, &error);
                    continue;
                }
            };
            self.misses = 0;
            if !std::mem::take(&mut self.absent) {
                return Some(change);
            }
            info!(resource, "now served");
            self.pending = Some(change);
            return Some(Change::Listing);
        }
    }

    /// By the time that this is called, the event before has been passed on.
    async fn next_event(&mut self) -> Option<watcher::Result<watcher::Event<Slim<W>>>> {
        if self.lag.is_none() {
            self.lag = self.cluster.standby.lag(|| self.api());
        }
        self.lag.take_if(|lag| lag.is_over());
        if let Some(lag) = &mut self.lag {
            tokio::select! {
                biased;
                caught_up = lag.has_caught_up() => if caught_up {
                    self.lag = None;
                } else {
                    self.list_again();
                },
                event = self.events.next() => {
                    if let Some(Ok(watcher::Event::Apply(seen) | watcher::Event::Delete(seen))) = &event {
                        lag.saw(&seen.wire.metadata().resource_version);
                    }
                    return event;
                }
            }
        }
        self.events.next().await
    }
}

fn is_not_served(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(
        error,
        InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
            if status.code == 404
    )
}

fn log_failure(resource: &str, error: &watcher::Error) {
    match error {
        watcher::Error::WatchError(status) if status.code == 410 => {
            debug!(resource, "watch expired; listing again")
        }
        _ if is_not_served(error) && resource.starts_with("provisioningrequests.") => warn!(
            resource,
            "not served; a leader installs this CRD as it starts, unless --provisioning is external"
        ),
        _ if is_not_served(error) => warn!(
            resource,
            "not served; install the CRDs with `muster crds | kubectl apply -f -`"
        ),
        _ => warn!(
            resource,
            error = with_causes(error),
            "watch failed; retrying"
        ),
    }
}

/// Lets kube's watcher carry a slim object. It reads nothing but the resource version.
#[derive(Clone, Debug)]
struct Slim<W> {
    meta: ObjectMeta,
    wire: W,
}

impl<'de, W: Wire> Deserialize<'de> for Slim<W> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let wire = W::deserialize(from)?;
        let meta = ObjectMeta {
            resource_version: Some(wire.metadata().resource_version.to_string()),
            ..ObjectMeta::default()
        };
        Ok(Self { meta, wire })
    }
}

impl<W: Wire> Resource for Slim<W> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
