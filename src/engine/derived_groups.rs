//! Gangs derived from owners: gives each pod its group, and keeps a PodGroup for each group.
//!
//! Pods and owners arrive in any order, so a pod is kept as it was reported and is taken in again
//! when its owner changes. The rest of the engine sees only pods that name a group.

use std::time::Duration;

use super::context::{Ctx, RETRY};
use super::effect::Effect;
use super::gangs::{Gangs, State};
use crate::model::{
    Blocker, GangId, Group, GroupWrite, Map, Name, NewGroup, ObjectKey, ObservedPod, OrderedSet,
    Owner, OwnerKey, OwnerKind, Pod, Time, Uid, Wait,
};

/// A group that was made, and that the watch has not shown by then, is made again.
const CREATION_PATIENCE: Duration = Duration::from_secs(30);
/// A group that is owned by its pods goes when this many of the first have.
const MAX_POD_OWNERS: usize = 16;

#[derive(Default)]
pub struct DerivedGroups {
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

impl DerivedGroups {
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
        if let Some(key) = pod
            .group_key()
            .filter(|_| successor.is_none_or(|s| s.group != pod.group))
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

    /// Returns the minimum that the group is to have, and has that written. It holds at once, since new
    /// pods can arrive before the stored group has changed.
    pub fn min_count_of(&mut self, ctx: &mut Ctx, group: &Group) -> u32 {
        let Some(wanted) = self.groups.get_mut(&group.key) else {
            return group.min_count;
        };
        (wanted.create_at, wanted.failures, wanted.refusal) = Default::default();
        if wanted.min_count != group.min_count {
            let write = GroupWrite::Resize(group.key.clone(), group.uid.clone(), wanted.min_count);
            ctx.emit(Effect::WriteGroup(Box::new(write)));
        }
        wanted.min_count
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

    /// Gives a pod the group that follows from its owner, if it asks for that.
    pub fn derive(&mut self, ctx: &mut Ctx, gangs: &mut Gangs, observed: &mut ObservedPod) {
        let pod = &mut observed.pod;
        let ours = ctx.settings.is_ours(&pod.scheduler);
        let Some(lineage) = pod.lineage.as_deref().filter(|_| ours) else {
            return self.forget_pod(&pod.uid);
        };
        let gang = lineage.gang(self.owner(&lineage.owner));
        let family = self.families.entry(lineage.owner.clone()).or_default();
        family.insert(pod.uid.clone());
        let is_alone = gang == Ok(None);
        let gang = gang.ok().flatten();
        pod.group = gang.as_ref().map(|gang| gang.name.clone());
        if let Some((key, gang)) = pod.group_key().zip(gang) {
            let wanted = self.groups.entry(key.clone()).or_default();
            wanted.members.insert(pod.uid.clone());
            if std::mem::replace(&mut wanted.min_count, gang.min_count) != gang.min_count {
                let id = gangs.named(ctx, &key);
                gangs.mark_dirty(id);
            }
        }
        if let Some(old) = self.pods.insert(pod.uid.clone(), observed.clone()) {
            self.unfile(&old.pod, Some(&observed.pod));
        }
        observed.pod.lineage.take_if(|_| is_alone);
    }

    /// Returns the pods that must be taken in again.
    pub fn set_owner(&mut self, uid: &Uid, owner: Option<Owner>) -> Vec<ObservedPod> {
        let old = self.owners.get(uid);
        let changed = owner.as_ref().or(old).filter(|_| old != owner.as_ref());
        let Some(key) = changed.map(|owner| owner.key.clone()) else {
            return Vec::new();
        };
        if let Some(owner) = owner {
            self.by_name.insert(key.clone(), uid.clone());
            self.owners.insert(uid.clone(), owner);
        } else {
            self.owners.remove(uid);
            if self.by_name.get(&key) == Some(uid) {
                self.by_name.remove(&key);
            }
        }
        let family = self.families.get(&key).into_iter().flatten();
        (family.filter_map(|pod| self.pods.get(pod).cloned())).collect()
    }

    /// Creates and resizes the groups of the dirty gangs.
    pub fn reconcile(&mut self, ctx: &mut Ctx, gangs: &mut Gangs) {
        if !self.groups.is_empty() {
            for id in gangs.dirty().clone() {
                self.reconcile_group(ctx, gangs, id);
            }
        }
    }

    fn reconcile_group(&mut self, ctx: &mut Ctx, gangs: &mut Gangs, id: GangId) {
        let Some(gang) = gangs.get(id) else { return };
        if let Some(group) = &gang.group {
            let min_count = self.min_count_of(ctx, group);
            gangs.set_min_count(id, min_count);
        } else if let Some(key) = gang.key.as_ref().filter(|_| gang.has(State::Pending))
            && let Some(wanted) = self.groups.get_mut(key)
            && wanted.create_at <= ctx.now
        {
            wanted.create_at = ctx.now + CREATION_PATIENCE;
            ctx.retry_at(wanted.create_at, id);
            if let Some(group) = self.new_group(key) {
                ctx.emit(Effect::WriteGroup(Box::new(GroupWrite::Create(group))));
            }
        }
    }

    pub fn group_refused(&mut self, ctx: &mut Ctx, gangs: &mut Gangs, key: &ObjectKey, why: Name) {
        if let Some(wanted) = self.groups.get_mut(key) {
            wanted.failures = wanted.failures.saturating_add(1);
            wanted.create_at = ctx.now + RETRY.after(wanted.failures);
            wanted.refusal = Some(why);
            let id = gangs.named(ctx, key);
            ctx.retry_at(wanted.create_at, id);
            gangs.mark_dirty(id);
        }
    }
}

/// For a pod that still has no group after [`DerivedGroups::derive`].
pub fn missing_owner(pod: &Pod) -> Option<Blocker> {
    let lineage = pod.lineage.as_ref().filter(|_| pod.group.is_none())?;
    Some(Blocker::OwnerMissing(lineage.owner.to_string().into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixture::{Fixture, key, pod, uid};
    use crate::model::{Lineage, Shape, Wave};

    #[test]
    fn a_pod_gets_its_group_when_its_owner_comes_and_the_group_is_made_once() {
        let (mut it, mut derived) = (Fixture::with_nodes(0), DerivedGroups::default());
        let owner = OwnerKey {
            kind: OwnerKind::Job,
            key: key("job"),
        };
        let lineage = Lineage {
            owner: owner.clone(),
            owner_uid: None,
            role: Name::default(),
            leads: false,
            instance: Name::default(),
            size: None,
        };
        let pod = Pod {
            lineage: Some(Box::new(lineage)),
            ..pod("p")
        };
        let mut observed = ObservedPod {
            pod,
            shape: Shape::default(),
        };
        derived.derive(&mut it.ctx, &mut it.gangs, &mut observed);
        assert!(missing_owner(&observed.pod).is_some());

        let waves = vec![Wave {
            size: 4,
            ..Wave::default()
        }];
        let job = Owner {
            key: owner,
            uid: uid("job"),
            api_version: "batch/v1".into(),
            waves,
        };
        let mut observed = derived.set_owner(&uid("job"), Some(job)).pop().unwrap();
        derived.derive(&mut it.ctx, &mut it.gangs, &mut observed);
        it.put_pod(observed.pod, None);
        (0..2).for_each(|_| derived.reconcile(&mut it.ctx, &mut it.gangs));
        let effects = it.ctx.take_effects();
        let [Effect::WriteGroup(write)] = effects.as_slice() else {
            panic!("{effects:?}")
        };
        assert!(matches!(
            **write,
            GroupWrite::Create(NewGroup { min_count: 4, .. })
        ));
    }
}
