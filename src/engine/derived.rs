//! Gangs derived from owners: gives each pod its group, and keeps a PodGroup for each group.
//!
//! Pods and owners arrive in any order, so a pod is kept as it was reported and is taken in again
//! when its owner changes. The rest of the engine sees only pods that name a group.

use std::time::Duration;

use super::members::State;
use super::pods::group_key;
use super::{Effect, Engine, Timer, backoff};
use crate::model::{
    Blocker, GangId, Group, GroupWrite, Map, Name, NewGroup, ObjectKey, ObservedPod, OrderedSet,
    Owner, OwnerKey, OwnerKind, Pod, Time, Uid, Wait,
};

/// A group that was made, and that the watch has not shown by then, is made again.
const CREATION_PATIENCE: Duration = Duration::from_secs(30);
/// A group that is owned by its pods goes when this many of the first have.
const MAX_POD_OWNERS: usize = 16;

#[derive(Default)]
pub struct Derived {
    owners: Map<Uid, Owner>,
    by_name: Map<OwnerKey, Uid>,
    /// Each with the group that it was given.
    pods: Map<Uid, ObservedPod>,
    families: Map<OwnerKey, OrderedSet<Uid>>,
    groups: Map<ObjectKey, Wanted>,
}

#[derive(Default)]
struct Wanted {
    min_count: u32,
    members: OrderedSet<Uid>,
    create_at: Time,
    failures: u32,
    refusal: Option<Name>,
}

impl Derived {
    pub fn owners(&self, kind: OwnerKind) -> impl Iterator<Item = &Uid> {
        let owners = self.owners.values();
        owners.filter_map(move |owner| (owner.key.kind == kind).then_some(&owner.uid))
    }

    pub fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    /// Why a gang has no PodGroup.
    pub fn absence(&self, key: &ObjectKey) -> Wait {
        let refusal = self.groups.get(key).and_then(|own| own.refusal.clone());
        refusal.map_or(Wait::GroupMissing, Wait::GroupRefused)
    }

    pub fn forget_pod(&mut self, uid: &Uid) {
        if let Some(old) = self.pods.remove(uid) {
            self.unfile(&old.pod, None);
        }
    }

    /// Takes a version of a pod out of what its `successor` is not in.
    fn unfile(&mut self, pod: &Pod, successor: Option<&Pod>) {
        let family = |pod: &Pod| Some(pod.lineage.as_ref()?.owner.clone());
        if let Some(key) =
            family(pod).filter(|key| successor.and_then(family).as_ref() != Some(key))
            && let Some(pods) = self.families.get_mut(&key)
            && pods.swap_remove(&pod.uid)
            && pods.is_empty()
        {
            self.families.remove(&key);
        }
        if let Some(key) = group_key(pod).filter(|_| successor.is_none_or(|s| s.group != pod.group))
            && let Some(wanted) = self.groups.get_mut(&key)
            && wanted.members.swap_remove(&pod.uid)
            && wanted.members.is_empty()
        {
            self.groups.remove(&key);
        }
    }

    fn owner(&self, key: &OwnerKey) -> Option<&Owner> {
        self.owners.get(self.by_name.get(key)?)
    }

    /// Makes the owner's size the group's minimum at once, since new pods can arrive before the
    /// stored group has changed.
    pub fn correct(&mut self, group: &mut Group) -> Option<Effect> {
        let wanted = self.groups.get_mut(&group.key)?;
        (wanted.create_at, wanted.failures, wanted.refusal) = Default::default();
        let stored = std::mem::replace(&mut group.min_count, wanted.min_count);
        (stored != group.min_count).then(|| {
            let write = GroupWrite::Resize(group.key.clone(), group.uid.clone(), group.min_count);
            Effect::WriteGroup(Box::new(write))
        })
    }

    fn new_group(&self, key: &ObjectKey) -> Option<NewGroup> {
        let wanted = self.groups.get(key)?;
        let pods = || (wanted.members.iter()).filter_map(|uid| Some(&self.pods.get(uid)?.pod));
        let lineage = pods().next()?.lineage.as_deref()?;
        let (owner_type, owners) = if lineage.size.is_some() {
            let pods = pods().filter(|pod| !pod.deleting).take(MAX_POD_OWNERS);
            let pods = pods.map(|pod| (pod.key.name.clone(), pod.uid.clone()));
            (("v1".into(), "Pod"), pods.collect())
        } else {
            let owner = self.owner(&lineage.owner)?;
            (
                (owner.api_version.clone(), owner.key.kind.name()),
                vec![(owner.key.key.name.clone(), owner.uid.clone())],
            )
        };
        Some(NewGroup {
            key: key.clone(),
            min_count: wanted.min_count,
            derived_from: lineage.owner.clone(),
            owner_type,
            owners,
        })
    }
}

/// For a pod that still has no group after [`Engine::derive`].
pub fn blocker(pod: &Pod) -> Option<Blocker> {
    let lineage = pod.lineage.as_ref().filter(|_| pod.group.is_none())?;
    Some(Blocker::OwnerMissing(lineage.owner.to_string().into()))
}

impl Engine {
    /// Gives a pod the group that follows from its owner, if it asks for that.
    pub(super) fn derive(&mut self, mut observed: ObservedPod) -> ObservedPod {
        let derived = &mut self.derived;
        let pod = &mut observed.pod;
        let ours = self.settings.scheduler_names.contains(&pod.scheduler);
        let Some(lineage) = pod.lineage.as_deref().filter(|_| ours) else {
            derived.forget_pod(&pod.uid);
            return observed;
        };
        let gang = lineage.gang(derived.owner(&lineage.owner));
        let family = derived.families.entry(lineage.owner.clone()).or_default();
        family.insert(pod.uid.clone());
        let is_alone = gang == Ok(None);
        let gang = gang.ok().flatten();
        pod.group = gang.as_ref().map(|gang| gang.name.clone());
        if let Some((key, gang)) = group_key(pod).zip(gang) {
            let wanted = derived.groups.entry(key.clone()).or_default();
            wanted.members.insert(pod.uid.clone());
            if std::mem::replace(&mut wanted.min_count, gang.min_count) != gang.min_count {
                self.stale.insert(self.gangs.named(&key));
            }
        }
        if let Some(old) = derived.pods.insert(pod.uid.clone(), observed.clone()) {
            derived.unfile(&old.pod, Some(&observed.pod));
        }
        observed.pod.lineage.take_if(|_| is_alone);
        observed
    }

    pub(super) fn set_owner(&mut self, uid: &Uid, owner: Option<Owner>) {
        let derived = &mut self.derived;
        if derived.owners.get(uid) == owner.as_ref() {
            return;
        }
        let key = match owner {
            Some(owner) => {
                let key = owner.key.clone();
                derived.by_name.insert(key.clone(), uid.clone());
                derived.owners.insert(uid.clone(), owner);
                key
            }
            None => {
                let Some(old) = derived.owners.remove(uid) else {
                    return;
                };
                if derived.by_name.get(&old.key) == Some(uid) {
                    derived.by_name.remove(&old.key);
                }
                old.key
            }
        };
        for uid in derived.families.get(&key).cloned().unwrap_or_default() {
            if let Some(observed) = self.derived.pods.get(&uid).cloned() {
                let observed = self.derive(observed);
                self.observe_pod(observed);
            }
        }
    }

    /// Creates and resizes the groups of the gangs that are about to be reviewed.
    pub(super) fn review_derived(&mut self) {
        if self.derived.groups.is_empty() {
            return;
        }
        for id in self.stale.iter().copied().collect::<Vec<_>>() {
            self.keep_group(id);
        }
    }

    fn keep_group(&mut self, id: GangId) -> Option<()> {
        let gang = self.gangs.get_mut(id)?;
        if let Some(group) = &mut gang.group {
            self.effects.extend(self.derived.correct(group));
            return None;
        }
        let key = gang.key.as_ref()?;
        let wanted = self.derived.groups.get_mut(key)?;
        if gang.members.count(State::Pending) > 0 && wanted.create_at <= self.now {
            wanted.create_at = self.now + CREATION_PATIENCE;
            self.timers.insert((wanted.create_at, Timer::Gang(id)));
            let write = GroupWrite::Create(self.derived.new_group(key)?);
            self.effects.push(Effect::WriteGroup(Box::new(write)));
        }
        Some(())
    }

    pub(super) fn group_refused(&mut self, key: &ObjectKey, why: Name) {
        if let Some(wanted) = self.derived.groups.get_mut(key) {
            wanted.failures = wanted.failures.saturating_add(1);
            wanted.create_at = self.now + backoff(wanted.failures);
            wanted.refusal = Some(why);
            let id = self.gangs.named(key);
            self.timers.insert((wanted.create_at, Timer::Gang(id)));
            self.stale.insert(id);
        }
    }
}
