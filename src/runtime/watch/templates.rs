//! PodTemplates and DaemonSets, whose meaning changes with LimitRanges and RuntimeClasses.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::StreamExt;

use super::Sink;
use super::changes::{Source, changes};
use super::wire::{Change, Wire};
use crate::api::wire::{Admission, WireDaemonSet, WireTemplate};
use crate::engine::{Event, Kind, Object, ObjectId};
use crate::model::{Name, ObjectKey};

pub async fn follow(source: Source, sink: Sink, with_daemon_sets: bool) {
    let mut admission = Admission::default();
    let (mut ranges, mut classes) = (Rules::new(), Rules::new());
    let mut templates = Known::new(Kind::Template, template_event);
    let mut daemon_sets = Known::new(Kind::DaemonSet, daemon_set_event);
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

fn template_event(template: &WireTemplate, admission: &Admission) -> Event {
    Event::Applied(Object::Template(template.to_model(admission).into()))
}

fn daemon_set_event(set: &WireDaemonSet, admission: &Admission) -> Event {
    match set.pod_shape(admission) {
        Some(shape) => Event::Applied(Object::DaemonSet(set.metadata.uid(), shape.into())),
        None => Event::Deleted(ObjectId::DaemonSet(set.metadata.uid())),
    }
}

/// The objects of one kind that the engine has been told of.
struct Known<W> {
    kind: Kind,
    event: fn(&W, &Admission) -> Event,
    objects: BTreeMap<ObjectKey, W>,
}

impl<W: Wire> Known<W> {
    fn new(kind: Kind, event: fn(&W, &Admission) -> Event) -> Self {
        let objects = BTreeMap::new();
        Self {
            kind,
            event,
            objects,
        }
    }

    fn apply(&mut self, change: Change<W>, admission: &Admission) -> Option<Event> {
        match &change {
            Change::Listing | Change::Absent => self.objects.clear(),
            Change::Listed => {}
            Change::Deleted(wire) => drop(self.objects.remove(&wire.metadata().key())),
            Change::Applied(wire) => {
                let old = self.objects.insert(wire.metadata().key(), wire.clone());
                // A DaemonSet's status changes with every node.
                if self.kind == Kind::DaemonSet && old.is_some_and(|old| same_spec(&old, wire)) {
                    return None;
                }
            }
        }
        Some(change.into_event(self.kind, |wire| (self.event)(&wire, admission)))
    }

    fn again(&self, reach: &Reach, admission: &Admission) -> impl Iterator<Item = Event> {
        (self.objects.iter())
            .filter(move |(key, _)| reach.0.is_empty() || key.namespace == reach.0)
            .map(move |(_, wire)| (self.event)(wire, admission))
    }
}

fn same_spec<W: Wire>(a: &W, b: &W) -> bool {
    let (a, b) = (a.metadata(), b.metadata());
    a.uid == b.uid && a.generation == b.generation
}
