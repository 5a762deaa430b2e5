//! Gangs: the members of a PodGroup, or a lone pod.

use super::capacity::AskerKey;
use super::devices::LaunchId;
use super::members::Members;
use super::publish::Published;
use super::review::Terms;
use super::run::Run;
use crate::model::{GangId, Group, HoldId, Map, Name, ObjectKey, OrderedMap, Time, Wait};

pub struct Gang {
    pub id: GangId,
    /// The PodGroup that its members name. `None` for a lone pod.
    pub key: Option<ObjectKey>,
    /// That PodGroup, if it exists.
    pub group: Option<Box<Group>>,
    pub members: Members,
    /// Unbound pods that name the group but another scheduler.
    pub strays: u32,
    pub run: Run,

    /// What it is queued or parked for.
    pub terms: Option<Terms>,
    pub attempts: u32,
    /// Rounds of failed bindings since it last had nothing left to bind.
    pub failures: u32,
    pub backoff_until: Time,
    /// Room that a half-bound start has gathered for the members it still needs.
    pub reserved: Vec<HoldId>,
    /// Who asks for capacity on its behalf.
    pub asker: Option<AskerKey>,
    /// Its launches under way, each with what it waits for, if it does.
    pub launches: OrderedMap<LaunchId, Option<Wait>>,

    pub wait: Option<Wait>,
    pub published: Published,
}

impl Gang {
    /// Returns whether anything that the engine reads has changed.
    pub fn set_group(&mut self, group: Option<Box<Group>>) -> bool {
        let same_object =
            self.group.as_ref().map(|old| &old.uid) == group.as_ref().map(|new| &new.uid);
        let same_spec = matches!((&self.group, &group), (Some(old), Some(new)) if old.generation == new.generation);
        if !same_object {
            self.run.reset();
            self.failures = 0;
            self.backoff_until = Time::default();
        }
        self.group = group;
        !(same_object && same_spec)
    }

    pub fn min_count(&self) -> u32 {
        self.group.as_ref().map_or(1, |group| group.min_count)
    }

    pub fn priority_class(&self) -> Option<&Name> {
        self.group.as_ref()?.priority_class.as_ref()
    }

    /// How many more members must be placed together.
    pub fn missing(&self) -> u32 {
        self.run.missing(self.min_count(), &self.members)
    }

    /// Keeps the figures of a shortfall whose cause is the same, so that a gang that cannot fit
    /// causes no writes while the cluster moves around it.
    pub fn set_wait(&mut self, wait: Option<Wait>) {
        let same_cause = matches!(
            (&self.wait, &wait),
            (Some(Wait::NoRoom(old)), Some(Wait::NoRoom(new))) if old.has_same_cause(new)
        );
        if !same_cause {
            self.wait = wait;
        }
    }

    /// A device or a volume that its held members wait for.
    pub fn barrier_wait(&self) -> Option<&Wait> {
        self.launches.values().flatten().next()
    }

    pub fn is_abandoned(&self) -> bool {
        self.group.is_none() && self.members.is_empty() && self.strays == 0
    }
}

#[derive(Default)]
pub struct Gangs {
    by_id: Map<GangId, Box<Gang>>,
    by_key: Map<ObjectKey, GangId>,
    next_id: u64,
}

impl Gangs {
    /// The gang of that PodGroup, whether or not the PodGroup exists.
    pub fn named(&mut self, key: &ObjectKey) -> GangId {
        self.by_key
            .get(key)
            .copied()
            .unwrap_or_else(|| self.create(Some(key.clone())))
    }

    pub fn lone(&mut self) -> GangId {
        self.create(None)
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&Gang> {
        self.get(*self.by_key.get(key)?)
    }

    pub fn get(&self, id: GangId) -> Option<&Gang> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: GangId) -> Option<&mut Gang> {
        self.by_id.get_mut(&id).map(Box::as_mut)
    }

    pub fn remove(&mut self, id: GangId) {
        if let Some(key) = self.by_id.remove(&id).and_then(|gang| gang.key) {
            self.by_key.remove(&key);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Gang> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn group_keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.by_key.keys()
    }

    pub fn new_id(&mut self) -> GangId {
        self.next_id += 1;
        GangId(self.next_id)
    }

    fn create(&mut self, key: Option<ObjectKey>) -> GangId {
        let id = self.new_id();
        self.by_key.extend(key.clone().map(|key| (key, id)));
        let gang = Gang {
            id,
            key,
            group: None,
            members: Members::default(),
            strays: 0,
            run: Run::default(),
            terms: None,
            attempts: 0,
            failures: 0,
            backoff_until: Time::default(),
            reserved: Vec::new(),
            asker: None,
            launches: OrderedMap::default(),
            wait: None,
            published: Published::default(),
        };
        self.by_id.insert(id, Box::new(gang));
        id
    }
}
