//! Takes in what the watches report, and finds what a listing left out.

use std::time::Duration;

use super::{Effect, Engine, Kind, Object, ObjectId, Timer};
use crate::model::{Group, Job, Map, Name, ObjectKey, OwnerKind, Set, Uid};

/// Nodes tend to change in waves, and each wave is worth one fresh look at the waiting gangs.
const REDIAGNOSE_AFTER: Duration = Duration::from_secs(2);

pub struct Objects {
    /// For each kind that is being listed, the known objects that the listing has not shown yet.
    unconfirmed: Map<Kind, Set<ObjectId>>,
    /// Only the Jobs that have had a success.
    pub remaining_completions: Map<Uid, u32>,
    pub priority_classes: Map<Name, i32>,
    /// The classes whose preemption policy is `Never`.
    pub patient_classes: Set<Name>,
    default_class: Option<Name>,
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
            patient_classes: Set::default(),
            default_class: None,
        }
    }
}

impl Objects {
    pub fn is_synced(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// Admission keeps users from the system classes only for pods, so a template's count for nothing.
    pub fn priority_of_template(&self, class: Option<&Name>) -> i32 {
        let class = class
            .or(self.default_class.as_ref())
            .filter(|class| !class.starts_with("system-"));
        class
            .and_then(|class| self.priority_classes.get(class))
            .copied()
            .unwrap_or(0)
    }
}

impl Engine {
    pub(super) fn begin_listing(&mut self, kind: Kind) {
        let objects = &self.objects;
        let mut known: Set<_> = match kind {
            Kind::Slice => self
                .cluster
                .devices()
                .slice_names()
                .cloned()
                .map(ObjectId::Slice)
                .collect(),
            Kind::DeviceClass | Kind::Claim | Kind::ClaimTemplate | Kind::TaintRule => self
                .devices
                .known()
                .filter(|id| id.kind() == kind)
                .collect(),
            Kind::NodeGroup | Kind::Request | Kind::Template | Kind::DaemonSet => self
                .capacity
                .known()
                .filter(|id| id.kind() == kind)
                .collect(),
            Kind::Storage(kind) => self.known_storage(kind),
            Kind::Pod => self
                .pods
                .keys()
                .chain(self.derived.pods())
                .cloned()
                .map(ObjectId::Pod)
                .collect(),
            Kind::Node => self
                .cluster
                .real_nodes()
                .map(|(_, node)| ObjectId::Node(node.spec.name.clone()))
                .collect(),
            Kind::Namespace => (self.cluster.namespaces().names().cloned())
                .map(ObjectId::Namespace)
                .collect(),
            Kind::Owner(kind) => (self.derived.owners(kind))
                .map(|uid| ObjectId::Owner(kind, uid.clone()))
                .collect(),
            Kind::Group | Kind::ForeignGroup(_) => self
                .gangs
                .group_keys()
                .cloned()
                .map(ObjectId::Group)
                .filter(|id| id.kind() == kind)
                .collect(),
            Kind::Job => objects
                .remaining_completions
                .keys()
                .chain(self.derived.owners(OwnerKind::Job))
                .cloned()
                .map(ObjectId::Job)
                .collect(),
            Kind::Budget => Set::default(),
            Kind::PriorityClass => objects
                .priority_classes
                .keys()
                .cloned()
                .map(ObjectId::PriorityClass)
                .collect(),
        };
        known.extend(self.stakes.known().filter(|id| id.kind() == kind));
        self.objects.unconfirmed.insert(kind, known);
    }

    pub(super) fn end_listing(&mut self, kind: Kind, served: bool) {
        if kind == Kind::Request {
            self.set_requests_absent(!served);
        }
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
            Object::Slice(slice) => self.set_slice(&slice.name.clone(), Some(*slice)),
            Object::DeviceClass(class) => self.set_device_class(class.name.clone(), Some(*class)),
            Object::Claim(claim) => self.set_claim(&claim.key.clone(), Some(*claim)),
            Object::ClaimTemplate(key, spec) => self.set_claim_template(key, Some(*spec)),
            Object::TaintRule(rule) => self.set_taint_rule(rule.name.clone(), Some(*rule)),
            Object::Storage(object) => self.apply_storage(*object),
            Object::Pod(observed) => {
                let observed = self.derive(*observed);
                self.observe_pod(observed);
            }
            Object::Node(node) => {
                let name = node.name.clone();
                if self.cluster.put_node(*node) {
                    self.node_changed(&name);
                    self.nodes_changed();
                }
            }
            Object::Namespace(name, labels) => self.set_namespace(name, Some(labels)),
            Object::Group(mut group) => {
                self.effects.extend(self.derived.correct(&mut group));
                self.set_group(&group.key.clone(), Some(group));
            }
            Object::Owner(owner) => self.set_owner(&owner.uid.clone(), Some(*owner)),
            Object::Job(job) => self.set_job(job),
            Object::PriorityClass {
                name,
                value,
                default,
                never_preempts,
            } => {
                self.set_priority_class(name.clone(), Some(value), default);
                self.objects
                    .patient_classes
                    .extend(never_preempts.then_some(name));
            }
            Object::Budget(budget) => self.stakes.set_budget(&budget.key.clone(), Some(*budget)),
            Object::NodeGroup(group) => self.set_node_group(&group.name.clone(), Some(*group)),
            Object::Request(request) => self.set_request(&request.key.clone(), Some(*request)),
            Object::Template(template) => self.set_template(&template.key.clone(), Some(*template)),
            Object::DaemonSet(uid, shape) => self.set_daemon_set(uid, Some(*shape)),
        }
    }

    pub(super) fn delete(&mut self, id: ObjectId) {
        match id {
            ObjectId::Slice(name) => self.set_slice(&name, None),
            ObjectId::DeviceClass(name) => self.set_device_class(name, None),
            ObjectId::Claim(key) => self.set_claim(&key, None),
            ObjectId::ClaimTemplate(key) => self.set_claim_template(key, None),
            ObjectId::TaintRule(name) => self.set_taint_rule(name, None),
            ObjectId::Storage(id) => self.delete_storage(id),
            ObjectId::Pod(uid) => {
                self.derived.forget_pod(&uid);
                self.forget_pod(&uid);
            }
            ObjectId::Owner(_, uid) => self.set_owner(&uid, None),
            ObjectId::Node(name) => {
                self.cluster.remove_node(&name);
                self.node_removed(&name);
                self.nodes_changed();
            }
            ObjectId::Namespace(name) => self.set_namespace(name, None),
            ObjectId::Group(key) => self.set_group(&key, None),
            ObjectId::Job(uid) => self.set_job(Job {
                uid,
                remaining: None,
                owner: None,
            }),
            ObjectId::PriorityClass(name) => self.set_priority_class(name, None, false),
            ObjectId::Budget(key) => self.stakes.set_budget(&key, None),
            ObjectId::NodeGroup(name) => self.set_node_group(&name, None),
            ObjectId::Request(key) => self.set_request(&key, None),
            ObjectId::Template(key) => self.set_template(&key, None),
            ObjectId::DaemonSet(uid) => self.set_daemon_set(uid, None),
        }
    }

    pub(super) fn nodes_changed(&mut self) {
        self.wake_all_launches();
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
        self.stale.extend(self.gangs.set_group(id, group));
    }

    fn set_job(
        &mut self,
        Job {
            uid,
            remaining,
            owner,
        }: Job,
    ) {
        self.set_owner(&uid, owner.map(|owner| *owner));
        if replace_entry(&mut self.objects.remaining_completions, uid, remaining) {
            self.stale.extend(self.following_jobs.iter().copied());
        }
    }

    fn set_priority_class(&mut self, name: Name, value: Option<i32>, default: bool) {
        self.objects.patient_classes.remove(&name);
        self.objects.default_class.take_if(|class| *class == name);
        if default {
            self.objects.default_class = Some(name.clone());
        }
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
