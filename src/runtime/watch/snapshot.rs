//! Objects that were read beforehand, in place of a cluster.
//!
//! They take the same path to the engine as what is watched, so whatever Muster watches it can simulate.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{Stream, stream};

use super::wire::{Change, GroupKind, Watched, Wire};
use crate::model::Name;

#[derive(Debug)]
pub struct Entry {
    /// Begins a message about it: `job.yaml:3: Job train`.
    pub origin: String,
    pub api_version: Name,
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

impl Snapshot {
    pub fn new(entries: BTreeMap<GroupKind, Vec<Entry>>) -> Self {
        Self(Arc::new(Mutex::new(State {
            entries,
            ..State::default()
        })))
    }

    /// The resources that have been asked for.
    pub(super) fn take_watched(&self) -> Vec<Watched> {
        std::mem::take(&mut self.state().watched)
    }

    /// The first object that could not be read.
    pub(super) fn take_problem(&self) -> Option<Unreadable> {
        self.state().problem.take()
    }

    pub(super) fn changes<W: Wire>(self) -> impl Stream<Item = Change<W>> + Send {
        let group_kind = W::watched().group_kind();
        self.state().watched.push(W::watched());
        let entries = self.state().entries.remove(&group_kind);
        let objects = entries.into_iter().flatten().filter_map(move |entry| {
            let decoded = entry.decode::<W>();
            let mut state = self.state();
            state.origins.insert(group_kind.clone(), entry.origin);
            let mut wire = decoded
                .map_err(|problem| state.problem.get_or_insert(problem))
                .ok()?;
            wire.served_as(&entry.api_version);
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
        let origin = state
            .origins
            .remove(&W::watched().group_kind())
            .unwrap_or_default();
        let problem = format!("{origin}: its spec is missing, or has a value of the wrong type");
        state.problem.get_or_insert(Unreadable(problem));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
