//! Objects that were read beforehand, in place of a cluster.
//!
//! They take the same path to the engine as what is watched, so whatever Muster watches it can simulate.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{Stream, stream};
use k8s_openapi::ClusterResourceScope;
use kube::Resource;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::changes::{Change, Source, Wire};
use super::{Sink, Standby, spawn_all};
use crate::engine::{Event, Provisioning};

/// An API group and a kind.
pub type GroupKind = (String, String);

/// A resource that Muster watches.
#[derive(Clone, Debug)]
pub struct Watched {
    pub group_kind: GroupKind,
    pub plural: String,
    /// Best first.
    pub versions: Vec<String>,
    pub namespaced: bool,
}

#[derive(Debug)]
pub struct Entry {
    /// Begins a message about it: `job.yaml:3: Job train`.
    pub origin: String,
    pub version: String,
    pub json: Box<str>,
}

impl Entry {
    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, Unreadable> {
        serde_json::from_str(&self.json).map_err(|error| {
            // The position is in text that the user has never seen, but it tells the field.
            let before = &self.json[..self.json.floor_char_boundary(error.column())];
            let field = (before.rsplit_once("\":")).and_then(|(head, _)| head.rsplit('"').next());
            let cause = error.to_string();
            let cause = cause
                .rsplit_once(" at line ")
                .map_or(&*cause, |(own, _)| own);
            let (origin, field) = (&self.origin, field.unwrap_or_default());
            Unreadable(format!("{origin}: at {field:?}: {cause}"))
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

#[derive(Default)]
struct State {
    entries: BTreeMap<GroupKind, Vec<Entry>>,
    watched: Vec<Watched>,
    /// Of the entry of each kind that was handed out last.
    origins: BTreeMap<GroupKind, String>,
    problem: Option<Unreadable>,
}

#[derive(Clone, Default)]
pub struct Snapshot(Arc<Mutex<State>>);

fn group_kind<W: Wire>() -> GroupKind {
    (W::Of::group(&()).into(), W::Of::kind(&()).into())
}

impl Snapshot {
    pub fn new(entries: BTreeMap<GroupKind, Vec<Entry>>) -> Self {
        Self(Arc::new(Mutex::new(State {
            entries,
            ..State::default()
        })))
    }

    /// Every resource that a watch asks for.
    pub async fn watched() -> Vec<Watched> {
        let empty = Self::default();
        let _ = empty.replay(Provisioning::Auto, drop).await;
        std::mem::take(&mut empty.state().watched)
    }

    /// Gives `each` the events of a start on a cluster that holds these objects.
    pub async fn replay(
        &self,
        mode: Provisioning,
        mut each: impl FnMut(Event),
    ) -> Result<(), Unreadable> {
        let (engine, mut events) = mpsc::channel(crate::runtime::EVENT_BUFFER);
        let mut tasks = JoinSet::new();
        let source = Source::Snapshot(self.clone());
        let sink = Sink {
            engine,
            writer: mpsc::unbounded_channel().0,
            standby: Arc::new(Standby::new(true, Default::default())),
        };
        spawn_all(&mut tasks, &source, &sink, mode, None).await;
        drop(sink);
        while let Some(event) = events.recv().await {
            each(event);
        }
        self.state().problem.take().map_or(Ok(()), Err)
    }

    pub(super) fn changes<W: Wire>(self) -> impl Stream<Item = Change<W>> + Send {
        let versions = W::NEWER_VERSIONS.iter().map(ToString::to_string);
        let scope = TypeId::of::<<W::Of as Resource>::Scope>();
        self.state().watched.push(Watched {
            group_kind: group_kind::<W>(),
            plural: W::Of::plural(&()).into(),
            versions: versions.chain([W::Of::version(&()).into()]).collect(),
            namespaced: scope != TypeId::of::<ClusterResourceScope>(),
        });
        let entries = self.state().entries.remove(&group_kind::<W>());
        let objects = entries.into_iter().flatten().filter_map(move |entry| {
            let decoded = entry.decode::<W>();
            let mut state = self.state();
            state.origins.insert(group_kind::<W>(), entry.origin);
            let mut wire = decoded
                .map_err(|problem| state.problem.get_or_insert(problem))
                .ok()?;
            wire.served_as(&entry.version);
            Some(Change::Applied(wire))
        });
        stream::iter(
            [Change::Listing]
                .into_iter()
                .chain(objects)
                .chain([Change::Listed]),
        )
    }

    /// The object that was handed out last has turned out to make no sense.
    pub(super) fn reject<W: Wire>(&self) {
        let mut state = self.state();
        let origin = state.origins.remove(&group_kind::<W>()).unwrap_or_default();
        let problem = format!("{origin}: its spec is missing, or has a value of the wrong type");
        state.problem.get_or_insert(Unreadable(problem));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
