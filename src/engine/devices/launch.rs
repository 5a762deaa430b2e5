//! The barrier: nobody of a launch is bound until every device is attached and every volume bound.

use std::time::Duration;

use super::claims::ClaimState;
use super::progress::{Failure, Progress};
use super::{DeviceEffect, DeviceWait, WaitEnd};
use crate::engine::members::Member;
use crate::engine::{Effect, Engine, PodRef, Timer, VolumeEffect, pods};
use crate::model::{Attachment, GangId, HoldId, Name, ObjectKey, OrderedSet, Set, Time, Uid, Wait};

/// Its driver should withdraw or taint a failed device. This covers the time until it has.
const AVOID_FAILED_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchId(u64);

pub struct Launch {
    pub gangs: Vec<GangId>,
    pub members: Vec<Uid>,
    pub claims: OrderedSet<ObjectKey>,
    pub began: Time,
    /// Members whose status has yet to say what their devices take.
    pub unprepared: Set<Uid>,
    pub refusal: Option<Name>,
    /// When it began to wait for binding conditions or volumes.
    waiting_since: Option<Time>,
    deadline: Option<Time>,
}

impl Engine {
    /// Puts members that have just been given their places behind one barrier.
    pub(in crate::engine) fn launch(&mut self, members: Vec<(Member, HoldId)>) {
        self.devices.launches_begun += 1;
        let id = LaunchId(self.devices.launches_begun);
        let (mut claims, mut unprepared) = (OrderedSet::default(), Set::default());
        for (member, hold) in &members {
            self.hold_volumes(member, *hold);
            let mut holding = self.hold_claims(member, *hold);
            if holding.prepared {
                unprepared.insert(member.pod.uid.clone());
            }
            claims.extend(holding.claims.iter().cloned());
            holding.launch = Some(id);
            self.devices
                .holdings
                .insert(member.pod.uid.clone(), holding);
        }
        let gangs: OrderedSet<_> = members.iter().map(|(member, _)| member.gang).collect();
        let gangs = Vec::from_iter(gangs);
        self.change_gangs(&gangs, |gang| _ = gang.launches.insert(id, None));
        let members = members
            .into_iter()
            .map(|(member, _)| member.pod.uid)
            .collect();
        let launch = Launch {
            gangs,
            members,
            claims,
            began: self.now,
            unprepared,
            refusal: None,
            waiting_since: None,
            deadline: None,
        };
        self.devices.launches.insert(id, launch);
        self.wake_launch(id);
    }

    pub(in crate::engine) fn wake_launch(&mut self, id: LaunchId) {
        self.devices.stale_launches.insert(id);
    }

    pub(in crate::engine) fn wake_launch_of(&mut self, pod: &Uid) {
        let launch = self.devices.launch_of(pod);
        self.devices.stale_launches.extend(launch);
    }

    /// For when nodes or slices have changed.
    pub(in crate::engine) fn wake_all_launches(&mut self) {
        self.devices
            .stale_launches
            .extend(self.devices.launches.keys().copied());
    }

    pub(in crate::engine) fn prepare_done(&mut self, pod: &Uid, failure: Option<Name>) {
        if !self.devices.preparing.remove(pod) {
            return;
        }
        let Some(id) = self.devices.launch_of(pod) else {
            return;
        };
        if let Some(launch) = self.devices.launches.get_mut(&id) {
            launch.unprepared.remove(pod);
            launch.refusal = launch
                .refusal
                .take()
                .or(failure.map(|why| format!("cannot write a pod's status: {why}").into()));
        }
        self.wake_launch(id);
    }

    pub(super) fn review_launches(&mut self) {
        for id in std::mem::take(&mut self.devices.stale_launches) {
            let Some(mut launch) = self.devices.launches.swap_remove(&id) else {
                continue;
            };
            let progress = self.progress(&launch);
            let deadline = if let Progress::Attaching(_, deadline)
            | Progress::BindingVolumes(_, deadline) = progress
            {
                Some(deadline)
            } else {
                None
            };
            if let Some(old) = std::mem::replace(&mut launch.deadline, deadline) {
                self.timers.remove(&(old, Timer::Launch(id)));
            }
            self.timers
                .extend(deadline.map(|at| (at, Timer::Launch(id))));
            match progress {
                Progress::Writing => {}
                Progress::Attaching(ref device, _) => {
                    self.keep_waiting(id, &mut launch, Wait::Attaching(device.to_string().into()))
                }
                Progress::BindingVolumes(ref claim, _) => {
                    self.bind_volumes(&launch.members);
                    self.keep_waiting(id, &mut launch, Wait::BindingVolume(claim.clone()));
                }
                Progress::Ready => self.open_barrier(&launch),
                Progress::Failed(ref failure) => self.fail_launch(&launch, failure),
            }
            if !matches!(progress, Progress::Ready | Progress::Failed(_)) {
                self.devices.launches.insert(id, launch);
            } else {
                self.change_gangs(&launch.gangs, |gang| _ = gang.launches.swap_remove(&id));
                self.stale.extend(&launch.gangs);
            }
        }
    }

    fn keep_waiting(&mut self, id: LaunchId, launch: &mut Launch, wait: Wait) {
        let wait = Some(wait);
        let mut is_news = false;
        self.change_gangs(&launch.gangs, |gang| {
            is_news |= gang.launches.insert(id, wait.clone()).as_ref() != Some(&wait)
        });
        self.stale.extend(launch.gangs.iter().filter(|_| is_news));
        if launch.waiting_since.is_some() {
            return;
        }
        launch.waiting_since = Some(self.now);
        for uid in &launch.members {
            let Some((member, node)) = pods::member(&self.pods, uid).zip(self.planned_node(uid))
            else {
                continue;
            };
            let (pod, is_new) = (
                PodRef::from(&member.pod),
                member.pod.nominated.as_ref() != Some(&node),
            );
            // Also if the pod shows it: a failed launch may just have asked for it to be cleared.
            self.effects
                .push(Effect::Nominate(pod.clone(), Some(node.clone())));
            match &wait {
                _ if !is_new => {}
                Some(Wait::BindingVolume(claim)) => {
                    let waiting = VolumeEffect::Waiting(pod, node, claim.clone());
                    self.effects.push(Effect::Volumes(Box::new(waiting)));
                }
                _ => self.emit(DeviceEffect::Waiting(pod, node)),
            }
        }
    }

    fn open_barrier(&mut self, launch: &Launch) {
        self.report_wait(launch, WaitEnd::Success);
        for member in &launch.members {
            self.devices
                .holdings
                .get_mut(member)
                .into_iter()
                .for_each(|holding| holding.launch = None);
            // A nomination from before a restart is not one that the writer knows to clear.
            let nominee = pods::member(&self.pods, member)
                .filter(|member| member.pod.nominated.is_some() && launch.waiting_since.is_none());
            if let Some(pod) = nominee.map(|member| PodRef::from(&member.pod)) {
                self.effects.push(Effect::Nominate(pod, None));
            }
            self.binder.send(member.clone());
        }
    }

    fn fail_launch(&mut self, launch: &Launch, failure: &Failure) {
        let end = match failure.cause {
            _ if failure.timed_out => WaitEnd::Timeout,
            Some(_) => WaitEnd::Failure,
            None => WaitEnd::Error,
        };
        self.report_wait(launch, end);
        for device in &failure.devices {
            self.cluster.set_avoided(device, true);
            self.timers
                .insert((self.now + AVOID_FAILED_FOR, Timer::Forgive(device.clone())));
        }

        // A claim that running pods share cannot be cleared, and would fail the next attempt as well.
        let mut stuck = failure.claims.clone();
        for uid in &launch.members {
            let Some(holding) = self.devices.holdings.remove(uid) else {
                continue;
            };
            for key in &holding.claims {
                let failed = failure.claims.contains(key);
                let may_stay =
                    failure.refusal.is_none() && !failed && !failure.members.contains(uid);
                let cleared = self.change_claim(key, |state| {
                    let stays = may_stay && has_attached(state);
                    state.holders.swap_remove(uid);
                    !stays && state.release(uid, failed)
                });
                stuck.retain(|other| other != key || cleared != Some(true));
            }
            let Some(member) = pods::member(&self.pods, uid) else {
                continue;
            };
            let pod = PodRef::from(&member.pod);
            if launch.waiting_since.is_some() || member.pod.nominated.is_some() {
                self.effects.push(Effect::Nominate(pod.clone(), None));
            }
            if holding.prepared {
                self.emit(DeviceEffect::Unprepare(pod));
            }
        }
        if let Some(why) = failure
            .refusal
            .clone()
            .or(failure.cause.clone().filter(|_| !stuck.is_empty()))
        {
            launch
                .gangs
                .iter()
                .for_each(|gang| self.back_off_gang(*gang, why.clone()));
        }
        launch
            .members
            .iter()
            .for_each(|member| self.give_up_place(member));
    }

    fn report_wait(&mut self, launch: &Launch, end: WaitEnd) {
        let took = self.now.since(launch.waiting_since.unwrap_or(self.now));
        for uid in &launch.members {
            let Some((holding, member)) = self
                .devices
                .holdings
                .get(uid)
                .zip(pods::member(&self.pods, uid))
            else {
                continue;
            };
            let plans = holding
                .claims
                .iter()
                .filter_map(|key| self.devices.claims.get(key)?.plan.as_ref());
            let devices = plans.flat_map(|plan| &plan.devices).map(|device| {
                (
                    device.key.driver.clone(),
                    !device.binding_conditions.is_empty(),
                )
            });
            let wait = DeviceWait {
                scheduler: member.pod.scheduler.clone(),
                devices: devices.collect(),
                end,
                took,
            };
            if wait
                .devices
                .iter()
                .any(|(_, has_conditions)| *has_conditions)
            {
                self.emit(DeviceEffect::Waited(wait));
            }
        }
    }
}

/// Whether the claim has devices that needed attaching, and all have.
fn has_attached(state: &ClaimState) -> bool {
    let needed_to = state
        .plan
        .iter()
        .flat_map(|plan| &plan.devices)
        .any(|device| !device.binding_conditions.is_empty());
    needed_to
        && state.written
        && state
            .claim
            .as_ref()
            .is_some_and(|claim| claim.attachment == Attachment::Ready)
}
