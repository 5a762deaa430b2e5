//! PodTemplates and DaemonSets, whose meaning changes with LimitRanges and RuntimeClasses.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::StreamExt;

use super::changes::{Change, Wire, changes};
use super::{Sink, Source};
use crate::api::wire::{Admission, WireDaemonSet, WireTemplate};
use crate::engine::{Event, Kind, Object, ObjectId};
use crate::model::{Name, ObjectKey};

pub async fn follow(source: Source, sink: Sink, with_daemon_sets: bool) {
    let mut admission = Admission::default();
    let (mut ranges, mut classes) = (Rules::new(), Rules::new());
    let (mut templates, mut daemon_sets) = (Known::new(), Known::new());
    let mut range_changes = pin!(changes(source.clone()));
    let mut class_changes = pin!(changes(source.clone()));
    let mut template_changes = pin!(changes::<WireTemplate>(source.clone()));
    let mut daemon_set_changes = pin!(changes::<WireDaemonSet>(source));
    loop {
        let ready = ranges.synced && classes.synced;
        let (mut events, mut reach) = (Vec::new(), None);
        tokio::select! {
            Some(change) = range_changes.next() => {
                reach = ranges.apply(change, &mut admission.limit_ranges);
            }
            Some(change) = class_changes.next() => {
                reach = classes.apply(change, &mut admission.runtime_classes);
            }
            Some(change) = template_changes.next(), if ready => {
                events.extend(templates.apply(change, &admission));
            }
            Some(change) = daemon_set_changes.next(), if ready && with_daemon_sets => {
                events.extend(daemon_sets.apply(change, &admission));
            }
            else => return,
        }
        if let Some(reach) = reach {
            events.extend(templates.again(&reach, &admission));
            events.extend(daemon_sets.again(&reach, &admission));
        }
        for event in events {
            sink.send(event).await;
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

/// A resource that describes pods.
trait Describes: Wire {
    const KIND: Kind;

    fn id(&self) -> ObjectId;
    fn event(&self, admission: &Admission) -> Event;
}

impl Describes for WireTemplate {
    const KIND: Kind = Kind::Template;

    fn id(&self) -> ObjectId {
        ObjectId::Template(self.metadata.key())
    }

    fn event(&self, admission: &Admission) -> Event {
        Event::Applied(Object::Template(Box::new(self.to_model(admission))))
    }
}

impl Describes for WireDaemonSet {
    const KIND: Kind = Kind::DaemonSet;

    fn id(&self) -> ObjectId {
        ObjectId::DaemonSet(self.metadata.uid())
    }

    fn event(&self, admission: &Admission) -> Event {
        match self.pod_shape(admission) {
            Some(shape) => Event::Applied(Object::DaemonSet(self.metadata.uid(), Box::new(shape))),
            None => Event::Deleted(self.id()),
        }
    }
}

/// The objects that the engine has been told of.
struct Known<W>(BTreeMap<ObjectKey, W>);

impl<W: Describes> Known<W> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn apply(&mut self, change: Change<W>, admission: &Admission) -> Option<Event> {
        match &change {
            Change::Listing | Change::Absent => self.0.clear(),
            Change::Listed => {}
            Change::Deleted(wire) => drop(self.0.remove(&wire.metadata().key())),
            Change::Applied(wire) => {
                let old = self.0.insert(wire.metadata().key(), wire.clone());
                // A DaemonSet's status changes with every node.
                if W::KIND == Kind::DaemonSet && old.is_some_and(|old| same_spec(&old, wire)) {
                    return None;
                }
            }
        }
        Some(change.into_event(W::KIND, |wire| wire.id(), |wire| wire.event(admission)))
    }

    fn again(
        &self,
        Reach(namespace): &Reach,
        admission: &Admission,
    ) -> impl Iterator<Item = Event> {
        (self.0.iter())
            .filter(move |(key, _)| namespace.is_empty() || key.namespace == *namespace)
            .map(move |(_, wire)| wire.event(admission))
    }
}

fn same_spec<W: Wire>(a: &W, b: &W) -> bool {
    let (a, b) = (a.metadata(), b.metadata());
    a.uid == b.uid && a.generation == b.generation
}
