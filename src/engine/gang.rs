//! Gangs: the members of a PodGroup, or a lone pod.

use std::collections::BTreeSet;

use super::capacity::AskerKey;
use super::devices::LaunchId;
use super::members::Members;
use super::publish::Published;
use super::review::Terms;
use super::run::Run;
use crate::model::{
    GangId, Group, HoldId, Map, Name, ObjectKey, OrderedMap, RoleOf, Tally, Time, Topology, Wait,
};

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
    fn set_group(&mut self, group: Option<Box<Group>>) -> bool {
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

    pub fn is_basic(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.basic)
    }

    pub fn topology(&self) -> Option<&Topology> {
        Some(&self.group.as_ref()?.topology).filter(|topology| topology.depth() > 0)
    }

    pub fn role(&self) -> Option<&RoleOf> {
        self.group.as_ref()?.role.as_ref()
    }

    /// Whether it is queued or parked for a turn that it shares with its workload's other groups.
    pub fn awaits_roles(&self) -> bool {
        self.terms.is_some_and(|terms| terms.roles_needed > 0)
    }

    /// Whether its start is behind a barrier, so that no late member or role may go ahead of it.
    pub fn is_launching(&self) -> bool {
        !self.launches.is_empty()
            && !self.run.is_whole()
            && (self.min_count() > 1 || self.role().is_some())
    }

    fn workload(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(
            self.key.as_ref()?.namespace.clone(),
            self.role()?.workload.clone(),
        ))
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
    /// The roles of each workload, in order of arrival.
    roles: Map<ObjectKey, BTreeSet<GangId>>,
    /// The priority classes that groups name.
    classes: Tally<Name>,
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

    pub fn of<'a>(&'a self, ids: &'a [GangId]) -> impl Iterator<Item = &'a Gang> + Clone {
        ids.iter().filter_map(|id| self.get(*id))
    }

    /// The gang, and those that it starts together with.
    pub fn roles_with<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Gang> + Clone {
        let roles = gang
            .workload()
            .and_then(|workload| self.roles.get(&workload));
        let all = roles.into_iter().flatten().filter_map(|id| self.get(*id));
        all.chain(roles.is_none().then_some(gang))
    }

    /// Returns the gangs for which something has changed: this one, and the roles that it leaves.
    pub fn set_group(&mut self, id: GangId, group: Option<Box<Group>>) -> Vec<GangId> {
        let Some(gang) = self.by_id.get_mut(&id) else {
            return Vec::new();
        };
        let before = gang.workload();
        gang.priority_class()
            .into_iter()
            .for_each(|class| _ = self.classes.remove(class));
        let mut changed = Vec::from_iter(gang.set_group(group).then_some(id));
        let after = gang.workload();
        gang.priority_class()
            .into_iter()
            .for_each(|class| _ = self.classes.add(class.clone()));
        if let Some(workload) = before.filter(|before| Some(before) != after.as_ref())
            && let Some(roles) = self.roles.get_mut(&workload)
        {
            roles.remove(&id);
            changed.extend(roles.iter());
            if roles.is_empty() {
                self.roles.remove(&workload);
            }
        }
        if let Some(workload) = after {
            self.roles.entry(workload).or_default().insert(id);
        }
        changed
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

    pub fn priority_classes(&self) -> impl Iterator<Item = &Name> {
        self.classes.values()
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
