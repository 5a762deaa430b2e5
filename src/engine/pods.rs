//! Follows each pod: what it takes of its node, and what it is to its gang.

use std::sync::Arc;

use super::affinity::Identity;
use super::capacity::Consumer;
use super::devices::Wanted;
use super::gang::Gang;
use super::members::{History, Member, State};
use super::volumes::Mounter;
use super::{Effect, Engine};
use crate::model::{
    AffinityInfo, Blocker, DisruptionBudget, GangId, Labels, Map, Name, NodeId, ObjectKey,
    ObservedPod, Pod, PodPhase, Shape, ShapeRef, Uid,
};

/// A pod that takes room or belongs to a gang. Others are not kept.
#[derive(Default)]
pub struct Tracked {
    footprint: Option<Footprint>,
    role: Role,
    identity: Identity,
    /// The request that it says it consumes, while it has not ended.
    consumes: Option<Box<ObjectKey>>,
}

#[derive(PartialEq)]
struct Footprint {
    node: NodeId,
    shape: ShapeRef,
    /// Whether it keeps its node from being idle.
    is_work: bool,
}

#[derive(Default)]
enum Role {
    #[default]
    None,
    /// It names a group but waits for another scheduler.
    Stray(GangId),
    Member(Box<Member>),
}

impl Role {
    fn unbound_pod(&self) -> Option<&Pod> {
        self.member()
            .filter(|member| matches!(member.state, State::Pending | State::Held))
            .map(|member| &member.pod)
    }

    fn member(&self) -> Option<&Member> {
        match self {
            Self::Member(member) => Some(member),
            _ => None,
        }
    }
}

pub fn group_key(pod: &Pod) -> Option<ObjectKey> {
    let name = pod.group.clone()?;
    Some(ObjectKey::new(pod.key.namespace.clone(), name))
}

pub fn member<'a>(pods: &'a Map<Uid, Tracked>, uid: &Uid) -> Option<&'a Member> {
    pods.get(uid)?.role.member()
}

/// Whether evicting the pod of this name, in the budget's namespace, would count against it.
pub fn is_covered(
    pods: &Map<Uid, Tracked>,
    uid: &Uid,
    name: &Name,
    budget: &DisruptionBudget,
) -> bool {
    pods.get(uid)
        .is_some_and(|pod| pod.identity.matches(&budget.selector))
        && !budget.disrupted.contains(name)
}

/// The caller must not change anything that the member is filed by.
pub fn member_mut<'a>(pods: &'a mut Map<Uid, Tracked>, uid: &Uid) -> Option<&'a mut Member> {
    match &mut pods.get_mut(uid)?.role {
        Role::Member(member) => Some(member),
        _ => None,
    }
}

/// The pods that are placed or wait for a place, each with its shape.
pub fn identities(pods: &Map<Uid, Tracked>) -> impl Iterator<Item = (&Uid, &Identity, &ShapeRef)> {
    pods.iter().filter_map(|(uid, pod)| {
        let shape = match &pod.footprint {
            Some(footprint) => &footprint.shape,
            None => &pod.role.unbound_pod().and(pod.role.member())?.shape,
        };
        Some((uid, &pod.identity, shape))
    })
}

impl Engine {
    pub(super) fn observe_pod(&mut self, ObservedPod { pod, mut shape }: ObservedPod) {
        // A binding cannot be undone, so this version is older than the reply to ours.
        if pod.node.is_none()
            && self
                .pods
                .get(&pod.uid)
                .is_some_and(|known| known.footprint.is_some())
        {
            return;
        }
        self.follow_nominee(&pod, &shape);
        let is_ours = self.settings.scheduler_names.contains(&pod.scheduler);
        self.affinities.describe(&pod, is_ours, &mut shape);
        if pod.node.is_none() {
            let profiles = self.planner.framework().profiles();
            profiles.set_plugin_state(&pod.scheduler, &pod.key, &pod.labels, &mut shape);
        }
        let shape = self.shapes.intern(shape);
        self.put_pod(pod, shape);
    }

    pub(super) fn put_pod(&mut self, mut pod: Pod, shape: ShapeRef) {
        let uid = pod.uid.clone();
        let old = self.pods.remove(&uid).unwrap_or_default();
        let identity = self.affinities.labels.identify(&pod, old.identity);
        if pod.node.is_some() {
            pod.labels = Labels::default();
        }
        let node = pod.node.as_ref().filter(|_| pod.phase == PodPhase::Active);
        let footprint = match (node, old.footprint) {
            (Some(_), Some(same)) if same.shape == shape => Some(same),
            (node, old) => {
                let new = node.map(|name| Footprint {
                    node: self.cluster.occupy(name, &shape),
                    shape: shape.clone(),
                    is_work: !pod.ambient,
                });
                self.replace_footprint(old, new.as_ref());
                new
            }
        };
        if (pod.node.is_some() || pod.deleting || pod.phase != PodPhase::Active)
            && let Some(member) = old.role.member()
        {
            self.end_binding(
                member,
                pod.node.as_ref(),
                footprint.as_ref().map(|footprint| &footprint.shape),
            );
        }
        self.follow_resident(&pod, footprint.as_ref().map(|own| (own.node, &own.shape)));
        let consumes = self.follow_consumer(&pod, &shape, footprint.as_ref(), old.consumes);
        let mounts = shape.volumes.clone();
        let mut role = self.role_of(pod, shape, old.role.member());
        self.follow_claim_users(&uid, old.role.unbound_pod(), role.unbound_pod());
        let uses_volumes = footprint.is_some() || role.unbound_pod().is_some();
        self.follow_volume_users(&uid, mounts.as_ref().filter(|_| uses_volumes));
        if let Role::Member(member) = &mut role {
            self.resolve_member(member, old.role.member());
        }
        let role = self.replace_role(old.role, role);
        if footprint.is_some() || consumes.is_some() || !matches!(role, Role::None) {
            self.pods.insert(
                uid,
                Tracked {
                    footprint,
                    role,
                    identity,
                    consumes,
                },
            );
        }
    }

    pub(super) fn forget_pod(&mut self, uid: &Uid) {
        self.forget_resident(uid);
        let Some(old) = self.pods.remove(uid) else {
            return;
        };
        if let Some(member) = old.role.member() {
            self.end_binding(member, None, None);
        }
        self.replace_footprint(old.footprint, None);
        self.follow_claim_users(uid, old.role.unbound_pod(), None);
        self.follow_volume_users(uid, None);
        self.replace_role(old.role, Role::None);
        if let Some(request) = old.consumes {
            self.set_consumer(&request, uid, None);
        }
    }

    /// Files an unbound member anew, after it was given a place or lost it, or its context changed.
    pub(super) fn refile(&mut self, uid: &Uid) {
        if let Some(Member { pod, base, .. }) = member(&self.pods, uid)
            .filter(|member| member.pod.node.is_none())
            .cloned()
        {
            self.put_pod(pod, base);
        }
    }

    pub(super) fn pending_members(&self) -> impl Iterator<Item = &Member> {
        self.pods
            .values()
            .filter_map(|pod| pod.role.member())
            .filter(|member| member.state == State::Pending)
    }

    /// Changes which labels a pod's shape shows, wherever the pod is counted.
    pub(super) fn set_peer(&mut self, uid: &Uid, affinity: Option<Arc<AffinityInfo>>) {
        let Some(tracked) = self.pods.get_mut(uid) else {
            return;
        };
        let mut with_affinity =
            |shape: &ShapeRef| self.shapes.intern(shape.with_affinity(affinity.clone()));
        if let Some(Footprint { node, shape, .. }) = &mut tracked.footprint {
            let new = with_affinity(shape);
            self.cluster.reshape(*node, shape, &new);
            self.stakes.reshape_resident(uid, &new);
            *shape = new;
        } else if let Role::Member(member) = &mut tracked.role {
            member.base = with_affinity(&member.base);
            if let Some(hold) = self.binder.hold_of(uid) {
                member.shape = with_affinity(&member.shape);
                self.cluster.reshape_hold(hold, with_affinity);
            }
            self.refile(uid);
        }
    }

    /// One of the gang's members that are ready to be planned.
    pub(super) fn first_ready_pod(&self, gang: &Gang) -> Option<&Pod> {
        let (_, alike) = gang.members.ready().first()?;
        Some(&member(&self.pods, alike.first()?)?.pod)
    }

    /// The namespace of a gang that has a member ready to be planned.
    pub(super) fn namespace_of(&self, gang: &Gang) -> Option<Name> {
        Some(self.first_ready_pod(gang)?.key.namespace.clone())
    }

    /// Returns the request that the pod now consumes.
    fn follow_consumer(
        &mut self,
        pod: &Pod,
        shape: &ShapeRef,
        footprint: Option<&Footprint>,
        before: Option<Box<ObjectKey>>,
    ) -> Option<Box<ObjectKey>> {
        // Kueue names a preempted job's next request as the last, which its terminating pods name.
        let request = pod
            .request
            .clone()
            .filter(|_| pod.phase == PodPhase::Active && !pod.deleting);
        let request = request.map(|name| Box::new(ObjectKey::new(pod.key.namespace.clone(), name)));
        if let Some(before) = before.filter(|before| Some(before) != request.as_ref()) {
            self.set_consumer(&before, &pod.uid, None);
        }
        let foreign = !self.settings.scheduler_names.contains(&pod.scheduler);
        let consumer = Consumer {
            shape: shape.clone(),
            node: footprint.map(|footprint| footprint.node),
            foreign,
        };
        request.inspect(|request| self.set_consumer(request, &pod.uid, Some(consumer)))
    }

    /// The new footprint is counted on its node already, so that the node's slot is never empty.
    fn replace_footprint(&mut self, old: Option<Footprint>, new: Option<&Footprint>) {
        for (footprint, arrives) in [(new, true), (old.as_ref(), false)] {
            if let Some(footprint) = footprint.filter(|footprint| footprint.is_work) {
                self.count_work(footprint.node, arrives);
            }
        }
        if let Some(old) = old {
            self.cluster
                .vacate(old.node, &old.shape, new.map(|new| &*new.shape));
        }
    }

    fn role_of(&mut self, pod: Pod, shape: ShapeRef, old: Option<&Member>) -> Role {
        let state = self.state_of(&pod, old.map(|old| old.state));
        let key = group_key(&pod);
        let ours = self.settings.scheduler_names.contains(&pod.scheduler);
        let gang = match (key, state) {
            (Some(key), _) if ours => self.gangs.named(&key),
            (Some(key), State::Pending) => return Role::Stray(self.gangs.named(&key)),
            (None, State::Pending | State::Held) if ours => {
                let own = old.filter(|old| old.pod.group.is_none());
                own.map_or_else(|| self.gangs.lone(), |old| old.gang)
            }
            _ => return Role::None,
        };
        let history = match old.filter(|old| old.gang == gang && old.pod.gates.is_empty()) {
            Some(old) => old.history,
            None => {
                let attempts_before = self.gangs.get(gang).map_or(0, |gang| gang.attempts);
                History {
                    waiting_since: self.now,
                    attempts_before,
                    ..History::default()
                }
            }
        };
        let blocker = (state == State::Pending)
            .then(|| self.blocker_of(&pod))
            .flatten();
        Role::Member(Box::new(Member {
            pod,
            gang,
            state,
            base: shape.clone(),
            shape,
            resolved: None,
            blocker,
            history,
        }))
    }

    fn resolve_member(&mut self, member: &mut Member, old: Option<&Member>) {
        let pod = &member.pod;
        if let Some(old) = old.filter(|_| member.state == State::Held) {
            member.shape = old.shape.clone();
        } else if member.state == State::Pending
            && (member.base.volumes.is_some() || self.wants_devices(&pod.claims, &pod.extended))
        {
            let wanted = Wanted {
                namespace: &pod.key.namespace,
                claims: &pod.claims,
                extended: &pod.extended,
                pod: Some(pod),
                several: false,
            };
            let mut shape = Shape::clone(&member.base);
            let (mut resolved, mut blocker) = self.resolve_devices(&wanted, &mut shape);
            match self.volumes.resolve(&mut shape, Mounter::Pod(&pod.uid)) {
                Ok(volumes) => resolved.volumes = volumes,
                Err(problem) => blocker = blocker.or(Some(problem)),
            }
            (member.shape, member.resolved) = (self.shapes.intern(shape), Some(Box::new(resolved)));
            member.blocker = member.blocker.take().or(blocker);
        }
        if member.state == State::Pending
            && let Some(extender_score) = self
                .extender_calls
                .extender_score(&member.pod.uid, &member.shape)
        {
            member.shape = self.shapes.intern(extender_score);
        }
    }

    fn state_of(&self, pod: &Pod, before: Option<State>) -> State {
        match pod.phase {
            // A pod that exits cleanly because it is being deleted has not done its work.
            PodPhase::Succeeded if !pod.deleting || before == Some(State::Succeeded) => {
                State::Succeeded
            }
            PodPhase::Failed => State::Failed,
            _ if pod.deleting => State::Terminating,
            _ if pod.node.is_some() => State::Bound,
            _ if self.binder.has(&pod.uid) => State::Held,
            _ => State::Pending,
        }
    }

    fn blocker_of(&self, pod: &Pod) -> Option<Blocker> {
        let refusal = self.planner.framework().pre_filter(pod).err();
        refusal.or_else(|| super::derived::blocker(pod))
    }

    fn replace_role(&mut self, old: Role, mut new: Role) -> Role {
        let unchanged = old
            .member()
            .zip(new.member())
            .is_some_and(|(old, new)| old.files_like(new));
        let before = old
            .member()
            .zip(new.member())
            .filter(|(old, new)| old.gang == new.gang)
            .map(|(old, _)| old.state);
        let still_pending = new.member().is_some_and(|new| new.state == State::Pending);
        let notified = old
            .member()
            .filter(|old| old.state == State::Pending && old.history.notified && !still_pending);
        self.effects
            .extend(notified.map(|old| Effect::Forget(old.pod.uid.clone())));
        match &old {
            Role::Stray(id) => self.change_and_mark_stale(*id, |gang| gang.strays -= 1),
            Role::Member(member) if !unchanged => self.change_and_mark_stale(member.gang, |gang| {
                gang.members.remove(member);
                if before.is_none() {
                    gang.run.note_departure(member);
                }
            }),
            _ => {}
        }
        let now = self.now;
        match &mut new {
            Role::Stray(id) => self.change_and_mark_stale(*id, |gang| gang.strays += 1),
            Role::Member(member) if !unchanged || member.state == State::Pending => {
                self.change_and_mark_stale(member.gang, |gang| {
                    if !unchanged {
                        gang.members.insert(member);
                    }
                    if member.state == State::Pending {
                        gang.published.look_at(member.pod.uid.clone());
                    }
                    if let Some(group) = gang.group.as_deref().filter(|_| gang.run.is_resumed()) {
                        gang.run.observe(group, member, before, now);
                    }
                });
            }
            _ => {}
        }
        new
    }

    fn change_and_mark_stale(&mut self, id: GangId, change: impl FnOnce(&mut Gang)) {
        if let Some(gang) = self.gangs.get_mut(id) {
            change(gang);
            self.stale.insert(id);
        }
    }
}
