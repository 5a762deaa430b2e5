//! The objects with pod templates, whose meaning changes with LimitRanges and RuntimeClasses.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};

use super::changes::{Source, changes};
use super::wire::{Change, Wire};
use super::{Sink, object_id};
use crate::api::wire::Admission;
use crate::engine::{Event, Kind, Object, ObjectId};
use crate::model::{Name, ObjectKey, OrderedMap, Uid};

/// Their watches, of whatever kind.
#[derive(Default)]
pub struct Templates(SelectAll<BoxStream<'static, (Kind, Change<Known>)>>);

/// An object that the engine has been told of.
struct Known {
    id: ObjectId,
    namespace: Name,
    spec_version: (Uid, i64),
    convert: Convert,
}

type Convert = Box<dyn Fn(&Admission) -> Option<Object> + Send + Sync>;

impl Known {
    fn event(&self, admission: &Admission) -> Event {
        (self.convert)(admission).map_or_else(|| Event::Deleted(self.id.clone()), Event::Applied)
    }
}

impl Templates {
    pub fn add<W: Wire>(
        &mut self,
        source: &Source,
        kind: Kind,
        convert: fn(&W, &Admission) -> Option<Object>,
    ) {
        let reporter = source.clone();
        let known = move |wire: W| {
            let metadata = wire.metadata();
            let (id, namespace) = (object_id(kind, metadata), metadata.namespace.clone());
            let spec_version = (metadata.uid(), metadata.generation);
            if matches!(kind, Kind::Owner(_)) && convert(&wire, &Admission::default()).is_none() {
                reporter.reject::<W>(&id);
            }
            let convert = Box::new(move |admission: &Admission| convert(&wire, admission));
            Known {
                id,
                namespace,
                spec_version,
                convert,
            }
        };
        let changes = changes::<W>(source.clone()).map(move |change| (kind, change.map(&known)));
        self.0.push(changes.boxed());
    }

    pub async fn follow(mut self, source: Source, sink: Sink) {
        let (mut admission, mut known) = (Admission::default(), OrderedMap::default());
        let (mut ranges, mut classes) = (Rules::new(), Rules::new());
        let mut range_changes = pin!(changes(source.clone()));
        let mut class_changes = pin!(changes(source));
        loop {
            let (mut events, mut reach) = (Vec::new(), None);
            tokio::select! {
                Some(change) = range_changes.next() => {
                    reach = ranges.apply(change, &mut admission.limit_ranges);
                }
                Some(change) = class_changes.next() => {
                    reach = classes.apply(change, &mut admission.runtime_classes);
                }
                Some((kind, change)) = self.0.next(), if ranges.synced && classes.synced => {
                    events.extend(apply(&mut known, kind, change, &admission));
                }
                else => return,
            }
            if let Some(Reach(namespace)) = reach {
                let reached = known
                    .values()
                    .filter(|it| namespace.is_empty() || it.namespace == namespace);
                events.extend(reached.map(|it| it.event(&admission)));
            }
            for event in events {
                sink.send(event).await;
            }
        }
    }
}

fn apply(
    known: &mut OrderedMap<ObjectId, Known>,
    kind: Kind,
    change: Change<Known>,
    admission: &Admission,
) -> Option<Event> {
    if matches!(change, Change::Listing | Change::Absent) {
        known.retain(|id, _| id.kind() != kind);
    }
    match change {
        Change::Listing => Some(Event::Listing(kind)),
        Change::Listed => Some(Event::Listed(kind)),
        Change::Absent => Some(Event::Absent(kind)),
        Change::Deleted(gone) => {
            known.swap_remove(&gone.id);
            Some(Event::Deleted(gone.id))
        }
        Change::Applied(new) => {
            // A DaemonSet's status changes with every node.
            let is_same = kind == Kind::DaemonSet
                && known
                    .get(&new.id)
                    .is_some_and(|old| old.spec_version == new.spec_version);
            let event = (!is_same).then(|| new.event(admission));
            known.insert(new.id.clone(), new);
            event
        }
    }
}

/// The namespace in which a rule has changed, or an empty name for all.
struct Reach(Name);

/// Keeps one kind of [`Admission`]'s objects up to date.
struct Rules<W> {
    /// A listing takes effect as a whole, so that no rule goes missing for a moment.
    listing: Option<BTreeMap<ObjectKey, W>>,
    synced: bool,
}

impl<W: Wire> Rules<W> {
    fn new() -> Self {
        Self {
            listing: None,
            synced: false,
        }
    }

    fn apply(&mut self, change: Change<W>, in_force: &mut BTreeMap<ObjectKey, W>) -> Option<Reach> {
        let (key, rule) = match change {
            Change::Listing => {
                self.listing = Some(BTreeMap::new());
                return None;
            }
            Change::Listed | Change::Absent => {
                *in_force = self.listing.take().unwrap_or_default();
                self.synced = true;
                return Some(Reach(Name::default()));
            }
            Change::Applied(rule) => (rule.metadata().key(), Some(rule.clone())),
            Change::Deleted(rule) => (rule.metadata().key(), None),
        };
        let reach = self.listing.is_none().then(|| Reach(key.namespace.clone()));
        let rules = self.listing.as_mut().unwrap_or(in_force);
        match rule {
            Some(rule) => rules.insert(key, rule),
            None => rules.remove(&key),
        };
        reach
    }
}
