//! The barrier: nobody of a launch is bound until every claim is written and every device attached.

use std::hash::BuildHasher;
use std::time::Duration;

use super::allocation::{allocation, claim_resources};
use super::claims::{ClaimState, Trouble};
use super::{DeviceEffect, DeviceWait, ExtendedClaim, PodDevices, WaitEnd};
use crate::engine::members::Member;
use crate::engine::{Engine, PodRef, Timer, pods};
use crate::model::{
    Attachment, ClaimSpec, DeviceKey, GangId, Grant, HoldId, Name, ObjectKey, OrderedSet, Pick,
    Set, Time, Uid,
};

/// Its driver should withdraw or taint a failed device. This covers the time until it has.
const AVOID_FAILED_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchId(u64);

pub struct Launch {
    gang: GangId,
    members: Vec<Uid>,
    claims: OrderedSet<ObjectKey>,
    began: Time,
    /// Members whose status has yet to say what their devices take.
    unprepared: Set<Uid>,
    refusal: Option<Name>,
    /// When it began to wait for binding conditions.
    waiting_since: Option<Time>,
    deadline: Option<Time>,
}

/// What a held member relies on.
#[derive(Default)]
pub struct Holding {
    /// `None` once it has passed the barrier.
    pub launch: Option<LaunchId>,
    claims: Vec<ObjectKey>,
    prepared: bool,
}

enum Progress {
    Writing,
    /// For this device among others, until this time.
    Attaching(DeviceKey, Time),
    Ready,
    Failed(Failure),
}

#[derive(Default)]
struct Failure {
    timed_out: bool,
    /// The claims that cannot stay as they are, and the devices to blame.
    claims: Set<ObjectKey>,
    devices: Vec<DeviceKey>,
    /// Members that have gone, or lost their place.
    members: Set<Uid>,
    /// For a device that failed, in words.
    cause: Option<Name>,
    refusal: Option<Name>,
}

impl Engine {
    /// Puts members that have just been given their places behind one barrier.
    pub(in crate::engine) fn launch(&mut self, gang: GangId, members: Vec<(Member, HoldId)>) {
        self.devices.launches_begun += 1;
        let id = LaunchId(self.devices.launches_begun);
        let (mut claims, mut unprepared) = (OrderedSet::default(), Set::default());
        for (member, hold) in &members {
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
        let members = members
            .into_iter()
            .map(|(member, _)| member.pod.uid)
            .collect();
        let launch = Launch {
            gang,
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
        self.gangs
            .get_mut(gang)
            .into_iter()
            .for_each(|gang| _ = gang.launches.insert(id, None));
    }

    pub(in crate::engine) fn wake_launch(&mut self, id: LaunchId) {
        self.devices.stale_launches.insert(id);
    }

    /// For when nodes or slices have changed.
    pub(in crate::engine) fn wake_all_launches(&mut self) {
        self.devices
            .stale_launches
            .extend(self.devices.launches.keys().copied());
    }

    pub(in crate::engine) fn prepare_done(&mut self, pod: &Uid, failure: Option<Name>) {
        let Some(id) = self
            .devices
            .holdings
            .get(pod)
            .and_then(|holding| holding.launch)
        else {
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

    /// A member is no longer held. If it has `gone` its claims are released; otherwise they stay as
    /// they are, for the pod that is now bound or for its next plan.
    pub(in crate::engine) fn end_holding(&mut self, pod: &Uid, gone: bool) {
        let Some(holding) = self.devices.holdings.remove(pod) else {
            return;
        };
        self.devices.stale_launches.extend(holding.launch);
        for key in holding.claims {
            self.change_claim(&key, |state| {
                state.holders.swap_remove(pod);
                if gone {
                    state.release(pod, false);
                }
            });
        }
    }

    /// Gives up the devices that a gang's pending members kept for a plan that does not exist.
    pub(in crate::engine) fn release_kept_devices(&mut self, gang: GangId) {
        let keepers = self
            .gangs
            .get(gang)
            .into_iter()
            .flat_map(|gang| gang.members.keeping_devices());
        for Member { pod, resolved, .. } in keepers
            .filter_map(|uid| pods::member(&self.pods, uid))
            .cloned()
            .collect::<Vec<_>>()
        {
            for used in resolved.iter().flat_map(|resolved| &resolved.claims) {
                self.change_claim(&used.key, |state| {
                    state.holders.is_empty() && state.release(&pod.uid, false)
                });
            }
            if pod.nominated.is_some() {
                self.emit(DeviceEffect::Nominate((&pod).into(), None));
            }
        }
    }

    pub(super) fn review_launches(&mut self) {
        for id in std::mem::take(&mut self.devices.stale_launches) {
            let Some(mut launch) = self.devices.launches.swap_remove(&id) else {
                continue;
            };
            let progress = self.progress(&launch);
            let deadline = if let Progress::Attaching(_, deadline) = progress {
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
                Progress::Attaching(ref device, _) => self.begin_waiting(id, &mut launch, device),
                Progress::Ready => self.open_barrier(&launch),
                Progress::Failed(ref failure) => self.fail_launch(&launch, failure),
            }
            if matches!(progress, Progress::Writing | Progress::Attaching(..)) {
                self.devices.launches.insert(id, launch);
            } else if let Some(gang) = self.gangs.get_mut(launch.gang) {
                gang.launches.swap_remove(&id);
                self.stale.insert(launch.gang);
            }
        }
    }

    /// Moves a member's devices from its hold to its claims, which count them from now on.
    fn hold_claims(
        &mut self,
        Member {
            pod,
            resolved,
            shape,
            ..
        }: &Member,
        hold: HoldId,
    ) -> Holding {
        let grants = self.cluster.take_picks(hold);
        let node = self
            .cluster
            .hold(hold)
            .and_then(|hold| self.cluster.name_of(hold.node))
            .cloned()
            .unwrap_or_default();
        let Some(resolved) = resolved else {
            return Holding::default();
        };
        let picks_for = |wanted: &dyn Fn(&Grant) -> bool| -> Vec<Pick> {
            grants
                .iter()
                .filter(|grant| wanted(grant))
                .flat_map(|grant| grant.picks.clone())
                .collect()
        };
        let mut status = PodDevices {
            pod: pod.into(),
            extended: None,
            node_resources: Vec::new(),
        };
        let mut claims = Vec::new();

        for used in &resolved.claims {
            let picks = picks_for(&|grant| Some(grant.need) == used.need);
            let spec = self
                .devices
                .claims
                .get(&used.key)
                .and_then(|state| state.claim.as_ref())
                .map(|claim| &claim.spec);
            let is_new = used.need.is_some()
                && spec.is_some_and(|spec| !picks.is_empty() || spec.requests.is_empty());
            let new = spec
                .filter(|_| is_new)
                .map(|spec| allocation(&picks, spec, &self.devices.classes, &node, self.now));
            self.rely_on(&used.key, &status.pod, new);
            claims.push((used.key.clone(), used.containers.clone()));
        }

        let picks = picks_for(&|grant| shape.needs[grant.need].instead_of.is_some());
        if !picks.is_empty() {
            let is_served = |(request, _): &&(crate::model::ExtendedRequest, Name)| {
                picks
                    .iter()
                    .any(|pick| pick.allocated.request == request.request)
            };
            let requests: Vec<_> = resolved
                .extended
                .iter()
                .filter(is_served)
                .cloned()
                .collect();
            let spec = ClaimSpec {
                requests: shape
                    .needs
                    .iter()
                    .filter(|need| need.instead_of.is_some())
                    .flat_map(|need| need.spec.requests.clone())
                    .collect(),
                ..ClaimSpec::default()
            };
            let key = extended_claim_key(&status.pod, self.now, self.devices.launches_begun);
            self.rely_on(
                &key,
                &status.pod,
                Some(allocation(
                    &picks,
                    &spec,
                    &self.devices.classes,
                    &node,
                    self.now,
                )),
            );
            claims.push((
                key.clone(),
                requests
                    .iter()
                    .map(|(request, _)| request.container.clone())
                    .collect(),
            ));
            status.extended = Some((
                key.name.clone(),
                requests
                    .iter()
                    .map(|(request, _)| request.clone())
                    .collect(),
            ));
            let creation = ExtendedClaim {
                key: key.clone(),
                pod: status.pod.clone(),
                requests,
            };
            self.change_claim(&key, |state| state.creation = Some(creation));
        }

        for (key, containers) in &claims {
            let plan = self
                .devices
                .claims
                .get(key)
                .and_then(|state| state.plan.as_ref());
            status.node_resources.extend(plan.and_then(|plan| {
                claim_resources(self.cluster.devices(), plan, &key.name, containers)
            }));
        }
        let prepared = status.extended.is_some() || !status.node_resources.is_empty();
        if prepared {
            self.emit(DeviceEffect::Prepare(status));
        }
        Holding {
            launch: None,
            claims: claims.into_iter().map(|(key, _)| key).collect(),
            prepared,
        }
    }

    /// Makes the pod a holder of the claim, with a `new` allocation or the one that it has.
    fn rely_on(&mut self, key: &ObjectKey, pod: &PodRef, new: Option<crate::model::Allocation>) {
        let mut state = self.devices.claims.remove(key).unwrap_or_default();
        if new.is_some() {
            (state.plan, state.written, state.ours) = (new, false, true);
        } else if state.plan.is_none() {
            (state.plan, state.written) = (state.allocation().cloned(), true);
        }
        state.trouble.take_if(|_| state.holders.is_empty());
        state.holders.insert(pod.uid.clone(), pod.key.name.clone());
        // At once, or the next gang would find the devices free.
        self.count_claim(&mut state);
        self.devices.claims.insert(key.clone(), state);
        self.devices.stale_claims.insert(key.clone());
    }

    fn change_claim<T>(
        &mut self,
        key: &ObjectKey,
        change: impl FnOnce(&mut ClaimState) -> T,
    ) -> Option<T> {
        self.devices.stale_claims.insert(key.clone());
        self.devices.claims.get_mut(key).map(change)
    }

    fn progress(&self, launch: &Launch) -> Progress {
        let mut failure = Failure {
            refusal: launch.refusal.clone(),
            ..Failure::default()
        };
        failure.members.extend(
            launch
                .members
                .iter()
                .filter(|member| !self.still_has_place(member))
                .cloned(),
        );
        let (mut writing, mut attaching) =
            (!launch.unprepared.is_empty(), None::<(Time, &DeviceKey)>);
        for key in &launch.claims {
            let Some(state) = self.devices.claims.get(key) else {
                continue;
            };
            let attachment = state
                .claim
                .as_ref()
                .filter(|_| state.written)
                .map(|claim| &claim.attachment);
            let pending = match (&state.trouble, attachment) {
                (Some(Trouble::Refused(why)), _) => {
                    failure.refusal = Some(why.clone());
                    continue;
                }
                (None, Some(Attachment::Failed(devices))) => {
                    failure.cause = devices
                        .first()
                        .map(|(device, why)| format!("device {device} failed: {why}").into());
                    failure
                        .devices
                        .extend(devices.iter().map(|(device, _)| device.clone()));
                    None
                }
                (None, Some(Attachment::Pending(devices))) => Some(devices.as_slice()),
                (None, _) => Some(&[][..]),
                (Some(Trouble::Lost), _) => None,
            };
            let Some(pending) = pending.filter(|pending| self.devices_stand(state, pending)) else {
                failure.claims.insert(key.clone());
                continue;
            };
            writing |= !state.is_settled();
            let Some(device) = pending.first() else {
                continue;
            };
            let allocated_at = state
                .claim
                .as_ref()
                .and_then(|claim| claim.allocation.as_ref()?.at);
            let deadline =
                allocated_at.unwrap_or(launch.began) + self.settings.device_binding_timeout;
            if deadline <= self.now {
                (failure.timed_out, failure.cause) = (
                    true,
                    Some(format!("device {device} did not attach in time").into()),
                );
                failure.devices.extend(pending.iter().cloned());
                failure.claims.insert(key.clone());
            }
            attaching =
                Some(attaching.map_or((deadline, device), |first| first.min((deadline, device))));
        }
        match attaching {
            _ if failure.refusal.is_some()
                || !(failure.members.is_empty() && failure.claims.is_empty()) =>
            {
                Progress::Failed(failure)
            }
            Some((deadline, device)) => Progress::Attaching(device.clone(), deadline),
            None if writing => Progress::Writing,
            None => Progress::Ready,
        }
    }

    /// Whether the claim's devices still exist, and no other scheduler has allocated one too. A device
    /// that has attached may leave its pool for the node's, so its absence says nothing.
    fn devices_stand(&self, state: &ClaimState, pending: &[DeviceKey]) -> bool {
        let inventory = self.cluster.devices();
        let mut devices = state
            .plan
            .iter()
            .filter(|_| state.ours || !pending.is_empty())
            .flat_map(|plan| &plan.devices);
        devices.all(|device| {
            let has_attached = state.written
                && !device.binding_conditions.is_empty()
                && !pending.contains(&device.key);
            let is_doubled = state.written && !device.admin && inventory.is_contested(&device.key);
            !is_doubled && (has_attached || !inventory.has_vanished(&device.key))
        })
    }

    fn begin_waiting(&mut self, id: LaunchId, launch: &mut Launch, device: &DeviceKey) {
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
            if is_new {
                self.emit(DeviceEffect::Nominate(pod.clone(), Some(node.clone())));
                self.emit(DeviceEffect::Waiting(pod, node));
            }
        }
        if let Some(gang) = self.gangs.get_mut(launch.gang) {
            gang.launches.insert(id, Some(device.to_string().into()));
            self.stale.insert(launch.gang);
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
                    !stays && state.release(uid, failed && failure.cause.is_some())
                });
                stuck.retain(|other| other != key || cleared != Some(true));
            }
            let Some(member) = pods::member(&self.pods, uid) else {
                continue;
            };
            let pod = PodRef::from(&member.pod);
            if launch.waiting_since.is_some() || member.pod.nominated.is_some() {
                self.emit(DeviceEffect::Nominate(pod.clone(), None));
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
            self.back_off_gang(launch.gang, why);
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

/// Named as upstream names it, with a suffix that differs for each attempt.
fn extended_claim_key(pod: &PodRef, now: Time, serial: u64) -> ObjectKey {
    let suffix = foldhash::quality::FixedState::default().hash_one((&pod.uid, now, serial)) as u32;
    let name = pod.key.name[..pod.key.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    ObjectKey::new(
        pod.key.namespace.clone(),
        format!("{name}-extended-resources-{suffix:08x}"),
    )
}
