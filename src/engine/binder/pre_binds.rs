//! Runs the PreBind steps for members that must be bound together.

use super::{Binder, BinderScope};
use crate::engine::context::{Change, Timer};
use crate::engine::effect::{DeviceEffect, Effect, VolumeEffect};
use crate::engine::gangs::{Gang, Gangs};
use crate::engine::pre_bind::{Failure, PreBind, Progress};
use crate::model::{GangId, HoldKind, Name, OrderedSet, PodRef, PreBindId, Time, Uid, Wait};

pub struct Running {
    pre_bind: PreBind,
    gangs: Vec<GangId>,
    deadline: Option<Time>,
    /// Kept, since the members may be gone by the end.
    namespace: Option<Name>,
}

impl Binder {
    pub fn begin_pre_bind(&mut self, scope: &mut BinderScope<'_>, members: Vec<Uid>) {
        let BinderScope {
            ctx,
            cluster,
            gangs,
            steps,
            ..
        } = scope;
        self.pre_binds_begun += 1;
        let (id, mut own) = (PreBindId(self.pre_binds_begun), OrderedSet::default());
        for pod in &members {
            if let Some((assumed, member)) = self.assumed.get_mut(pod).zip(gangs.member(pod)) {
                for step in steps.iter_mut() {
                    assumed.is_costly_to_undo |=
                        step.reserve(ctx, cluster, id, (member, assumed.hold));
                }
                assumed.pre_bind = Some(id);
                own.insert(member.gang);
            }
        }
        (own.iter()).for_each(|gang| _ = gangs.set_pre_bind(*gang, id, None));
        (members.iter().take(1)).for_each(|pod| ctx.tell(Change::PreBindOutdated(pod.clone())));
        let namespace =
            (members.iter()).find_map(|pod| Some(gangs.member(pod)?.pod.key.namespace.clone()));
        let pre_bind = PreBind {
            id,
            members,
            began: ctx.now,
            waiting_since: None,
        };
        let gangs = Vec::from_iter(own);
        self.pre_binds.insert(
            id,
            Running {
                pre_bind,
                gangs,
                deadline: None,
                namespace,
            },
        );
    }

    /// The members that wait for a device or a volume. Their room can still be taken from them.
    pub fn waiting_members(&self) -> impl Iterator<Item = &Uid> {
        let waiting = self
            .pre_binds
            .values()
            .filter(|it| it.pre_bind.waiting_since.is_some());
        let members = waiting.flat_map(|it| &it.pre_bind.members);
        members.filter(|pod| self.assumed.get(*pod).is_some_and(|it| !it.is_displaced))
    }

    /// Fails the PreBind of a member that waits. Returns false if the pod is no such member.
    pub fn displace(&mut self, pod: &Uid) -> bool {
        let assumed = self.assumed.get_mut(pod).filter(|it| it.pre_bind.is_some());
        let pre_bind = assumed.and_then(|it| {
            it.is_displaced = true;
            it.pre_bind
        });
        self.dirty_pre_binds.extend(pre_bind);
        pre_bind.is_some()
    }

    pub fn pre_bind_of(&self, pod: &Uid) -> Option<PreBindId> {
        self.assumed.get(pod)?.pre_bind
    }

    fn is_displaced(&self, pod: &Uid) -> bool {
        self.assumed.get(pod).is_some_and(|it| it.is_displaced)
    }

    pub fn mark_dirty(&mut self, id: PreBindId) {
        self.dirty_pre_binds.insert(id);
    }

    pub fn mark_dirty_for(&mut self, pod: &Uid) {
        (self.dirty_pre_binds).extend(self.assumed.get(pod).and_then(|it| it.pre_bind));
    }

    pub fn mark_all_dirty(&mut self) {
        self.dirty_pre_binds.extend(self.pre_binds.keys().copied());
    }

    /// For a gang whose members have changed, so that those in PreBind may no longer be enough.
    pub fn mark_dirty_if_short(&mut self, gangs: &Gangs, gang: &Gang) {
        if !gang.pre_binds.is_empty() && gangs.starts_short(gang) {
            self.dirty_pre_binds.extend(gang.pre_binds.keys().copied());
        }
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty_pre_binds.is_empty()
    }

    pub fn take_dirty(&mut self) -> OrderedSet<PreBindId> {
        std::mem::take(&mut self.dirty_pre_binds)
    }

    /// Judges a PreBind from its members, holds and claims as they are now.
    pub fn reconcile_pre_bind(&mut self, scope: &mut BinderScope<'_>, id: PreBindId) {
        let Some(mut running) = self.pre_binds.swap_remove(&id) else {
            return;
        };
        let Running {
            pre_bind,
            gangs,
            deadline,
            ..
        } = &mut running;
        let is_void = (scope.gangs.of(gangs)).any(|gang| scope.gangs.starts_short(gang));
        let lost = (pre_bind.members.iter())
            .filter(|pod| self.is_displaced(pod) || !self.still_fits(scope, pod));
        let mut failure = Failure {
            is_void,
            members: lost.cloned().collect(),
            ..Failure::default()
        };
        let mut undone = None;
        for (index, step) in scope.steps.iter().enumerate() {
            let progress = step.check(scope.ctx, scope.cluster, pre_bind, &mut failure);
            undone = undone.or((progress != Progress::Done).then_some((index, progress)));
        }
        let undone = undone.filter(|_| !failure.is_any());
        let until = match undone {
            Some((_, Progress::Waiting(_, until))) => Some(until),
            _ => None,
        };
        scope.ctx.move_timer(deadline, until, Timer::PreBind(id));
        let Some((step, progress)) = undone else {
            return self.end_pre_bind(scope, running, failure);
        };
        if let Progress::Waiting(wait, _) = progress {
            scope.steps[step].proceed(scope.ctx, pre_bind);
            self.keep_waiting(scope, &mut running, &wait);
        }
        self.pre_binds.insert(id, running);
    }

    fn keep_waiting(&self, scope: &mut BinderScope<'_>, running: &mut Running, wait: &Wait) {
        let (
            BinderScope {
                ctx,
                cluster,
                gangs,
                ..
            },
            pre_bind,
        ) = (scope, &mut running.pre_bind);
        let mut is_news = false;
        for gang in &running.gangs {
            is_news |= gangs.set_pre_bind(*gang, pre_bind.id, Some(wait));
        }
        (running.gangs.iter().filter(|_| is_news)).for_each(|gang| gangs.mark_dirty(*gang));
        if pre_bind.waiting_since.is_some() {
            return;
        }
        pre_bind.waiting_since = Some(ctx.now);
        ctx.tell(Change::HoldsMayYield);
        for member in pre_bind.members.iter().filter_map(|pod| gangs.member(pod)) {
            let Some(node) = member.hold.and_then(|hold| cluster.held_node_name(hold)) else {
                continue;
            };
            let pod = PodRef::from(&member.pod);
            // Also if the pod shows it: a failed PreBind may just have asked for it to be cleared.
            ctx.emit(Effect::Nominate(pod.clone(), Some(node.clone())));
            match wait {
                _ if member.pod.nominated.as_ref() == Some(&node) => {}
                Wait::BindingVolume(claim) => {
                    ctx.emit(VolumeEffect::Waiting(pod, node, claim.clone()))
                }
                _ => ctx.emit(DeviceEffect::Waiting(pod, node)),
            }
        }
    }

    fn end_pre_bind(
        &mut self,
        scope: &mut BinderScope<'_>,
        running: Running,
        mut failure: Failure,
    ) {
        let BinderScope {
            ctx,
            cluster,
            gangs,
            steps,
            ..
        } = scope;
        let (pre_bind, failed) = (&running.pre_bind, failure.is_any());
        for step in steps.iter_mut() {
            step.finish(ctx, cluster, gangs, (pre_bind, failed.then_some(&failure)));
        }
        let is_displaced = pre_bind.members.iter().any(|pod| self.is_displaced(pod));
        for pod in &pre_bind.members {
            let Some((assumed, member)) = self.assumed.get_mut(pod).zip(gangs.member(pod)) else {
                continue;
            };
            assumed.pre_bind = None;
            let (is_shown, has_waited) = (
                member.pod.nominated.is_some(),
                pre_bind.waiting_since.is_some(),
            );
            // A Binding clears the nominated node that this process wrote, but not one from before a restart.
            if (failed && has_waited) || (is_shown && !has_waited) {
                ctx.emit(Effect::Nominate((&member.pod).into(), None));
            }
            if failed {
                (steps.iter_mut()).for_each(|step| step.undo(ctx, member, &mut failure));
                ctx.tell(Change::HoldLost(pod.clone()));
            } else {
                self.outbox.push_back(pod.clone());
            }
        }
        let unused_since = pre_bind.waiting_since.filter(|_| failed && !is_displaced);
        for gang in &running.gangs {
            match unused_since {
                Some(since) => gangs.waited_in_vain(ctx, *gang, since),
                None if !failed => gangs.pre_bind_passed(*gang),
                None => {}
            }
        }
        if let Some((since, namespace)) = unused_since.zip(running.namespace) {
            ctx.tell(Change::HoldUnused(namespace, HoldKind::PreBind, since));
        }
        if let Some(why) = failure.lasting_cause() {
            (running.gangs.iter()).for_each(|gang| gangs.back_off(ctx, *gang, why.clone()));
        }
        ctx.tell(Change::PreBindEnded(pre_bind.id, running.gangs));
    }
}
