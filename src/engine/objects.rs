//! Takes in what the watches report, and finds what a listing left out.

use std::time::Duration;

use super::{Effect, Engine, Kind, Object, ObjectId, Timer};
use crate::model::{Group, Job, Map, Name, ObjectKey, Set, Uid};

/// Nodes tend to change in waves, and each wave is worth one fresh look at the waiting gangs.
const REDIAGNOSE_AFTER: Duration = Duration::from_secs(2);

pub struct Objects {
    /// For each kind that is being listed, the known objects that the listing has not shown yet.
    unconfirmed: Map<Kind, Set<ObjectId>>,
    /// Only the Jobs that have had a success.
    pub remaining_completions: Map<Uid, u32>,
    pub priority_classes: Map<Name, i32>,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            unconfirmed: Kind::ALL
                .into_iter()
                .map(|kind| (kind, Set::default()))
                .collect(),
            remaining_completions: Map::default(),
            priority_classes: Map::default(),
        }
    }
}

impl Objects {
    pub fn is_synced(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}

impl Engine {
    pub(super) fn begin_listing(&mut self, kind: Kind) {
        let objects = &self.objects;
        let known = match kind {
            Kind::NodeGroup | Kind::Request | Kind::Template | Kind::DaemonSet => Set::default(),
            Kind::Pod => self.pods.keys().cloned().map(ObjectId::Pod).collect(),
            Kind::Node => self
                .cluster
                .nodes()
                .map(|(_, node)| ObjectId::Node(node.spec.name.clone()))
                .collect(),
            Kind::Group => self
                .gangs
                .group_keys()
                .cloned()
                .map(ObjectId::Group)
                .collect(),
            Kind::Job => objects
                .remaining_completions
                .keys()
                .cloned()
                .map(ObjectId::Job)
                .collect(),
            Kind::PriorityClass => objects
                .priority_classes
                .keys()
                .cloned()
                .map(ObjectId::PriorityClass)
                .collect(),
        };
        self.objects.unconfirmed.insert(kind, known);
    }

    pub(super) fn end_listing(&mut self, kind: Kind) {
        for id in self.objects.unconfirmed.remove(&kind).unwrap_or_default() {
            self.delete(id);
        }
    }

    pub(super) fn apply(&mut self, object: Object) {
        if !self.is_synced() {
            let id = object.id();
            if let Some(unconfirmed) = self.objects.unconfirmed.get_mut(&id.kind()) {
                unconfirmed.remove(&id);
            }
        }
        match object {
            Object::Pod(observed) => self.observe_pod(*observed),
            Object::Node(node) => {
                if self.cluster.put_node(*node) {
                    self.nodes_changed();
                }
            }
            Object::Group(group) => self.set_group(&group.key.clone(), Some(group)),
            Object::Job(job) => self.set_job(job),
            Object::NodeGroup(_)
            | Object::Request(_)
            | Object::Template(_)
            | Object::DaemonSet(..) => {}
            Object::PriorityClass { name, value, .. } => self.set_priority_class(name, Some(value)),
        }
    }

    pub(super) fn delete(&mut self, id: ObjectId) {
        match id {
            ObjectId::NodeGroup(_)
            | ObjectId::Request(_)
            | ObjectId::Template(_)
            | ObjectId::DaemonSet(_) => {}
            ObjectId::Pod(uid) => self.forget_pod(&uid),
            ObjectId::Node(name) => {
                self.cluster.remove_node(&name);
                self.nodes_changed();
            }
            ObjectId::Group(key) => self.set_group(&key, None),
            ObjectId::Job(uid) => self.set_job(Job {
                uid,
                remaining: None,
            }),
            ObjectId::PriorityClass(name) => self.set_priority_class(name, None),
        }
    }

    fn nodes_changed(&mut self) {
        if self.queue.has_parked() && !std::mem::replace(&mut self.rediagnosis_due, true) {
            self.timers
                .insert((self.now + REDIAGNOSE_AFTER, Timer::Rediagnose));
        }
    }

    fn set_group(&mut self, key: &ObjectKey, group: Option<Box<Group>>) {
        let id = self.gangs.named(key);
        let Some(gang) = self.gangs.get_mut(id) else {
            return;
        };
        let gone = gang
            .group
            .as_ref()
            .filter(|old| group.as_ref().is_none_or(|new| new.uid != old.uid));
        self.effects
            .extend(gone.map(|old| Effect::Forget(old.uid.clone())));
        if gang.set_group(group) {
            self.stale.insert(id);
        }
    }

    fn set_job(&mut self, Job { uid, remaining }: Job) {
        if replace_entry(&mut self.objects.remaining_completions, uid, remaining) {
            self.stale.extend(self.following_jobs.iter().copied());
        }
    }

    fn set_priority_class(&mut self, name: Name, value: Option<i32>) {
        if replace_entry(&mut self.objects.priority_classes, name.clone(), value) {
            let users = self
                .gangs
                .iter()
                .filter(|gang| gang.priority_class() == Some(&name));
            self.stale.extend(users.map(|gang| gang.id));
        }
    }
}

/// Sets or removes an entry, and returns whether that changed it.
fn replace_entry<K: Eq + std::hash::Hash, V: Copy + Eq>(
    map: &mut Map<K, V>,
    key: K,
    value: Option<V>,
) -> bool {
    let old = match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    old != value
}
