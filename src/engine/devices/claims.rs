//! Brings each claim to what its pods need: one write at a time, each to the version last seen.

use std::time::Duration;

use super::allocation::only_node;
use super::{AllocationChange, ClaimOutcome, ClaimWrite, DeviceEffect, ExtendedClaim};
use crate::engine::members::State;
use crate::engine::{Engine, Timer, backoff, pods};
use crate::model::{
    AllocatedDevice, Allocation, Claim, Name, ObjectKey, OrderedMap, OrderedSet, Time, Uid,
};

/// After a conflict the watch normally shows the newer version at once. This is in case it does not.
pub const CONFLICT_PAUSE: Duration = Duration::from_secs(1);

pub const MAX_TRIES: u32 = 5;

#[derive(Default)]
pub struct ClaimState {
    pub claim: Option<Claim>,
    /// For a claim that Muster must create first.
    pub creation: Option<ExtendedClaim>,

    /// The held members that rely on it, with their names.
    pub holders: OrderedMap<Uid, Name>,
    /// The allocation that they rely on.
    pub plan: Option<Allocation>,
    /// Whether the claim has shown that allocation.
    pub written: bool,
    /// Why their attempt must fail: the claim was taken, cleared or deleted, or cannot be written.
    pub trouble: Option<Trouble>,
    /// Whether this process allocated it.
    pub ours: bool,
    /// Whether someone else was seen to allocate it, so that Muster's annotation is out of date.
    pub theirs: bool,

    /// Pods to take out of `reservedFor`.
    dropping: OrderedSet<Uid>,
    /// An allocation to clear, unless others turn out to use it.
    clearing: Option<Allocation>,
    deleted: bool,

    in_flight: bool,
    /// Whether a write got no answer, and none has succeeded since. What it allocates may be taken.
    in_doubt: bool,
    /// No write until this time, unless a version later than this one shows first.
    pause: Option<(Time, u64)>,
    failures: u32,

    /// What the inventory has been told, and the node that it is tied to.
    counted: Vec<AllocatedDevice>,
    tied_to: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    Lost,
    Refused(Name),
}

fn same_devices(a: &Allocation, b: &Allocation) -> bool {
    a.devices
        .iter()
        .map(|device| &device.key)
        .eq(b.devices.iter().map(|device| &device.key))
}

impl ClaimState {
    /// What a plan must build on: the allocation that it has or is about to get.
    pub fn allocation(&self) -> Option<&Allocation> {
        self.plan
            .as_ref()
            .or(self.shown().filter(|_| self.clearing.is_none()))
    }

    /// Whether it is allocated for this pending pod, with no launch using it.
    pub fn is_kept_for(&self, pod: &Uid) -> bool {
        let Some(claim) = self
            .claim
            .as_ref()
            .filter(|_| self.holders.is_empty() && self.allocation().is_some())
        else {
            return false;
        };
        let is_for_pod = claim.reserved_for.contains(pod)
            || (claim.reserved_for.is_empty() && self.is_musters());
        is_for_pod && !self.dropping.contains(pod)
    }

    /// Whether it shows the planned allocation, reserved for all its holders.
    pub fn is_settled(&self) -> bool {
        let is_reserved = |pod| {
            !self.dropping.contains(pod)
                && self
                    .claim
                    .as_ref()
                    .is_some_and(|claim| claim.reserved_for.contains(pod))
        };
        self.written && self.holders.keys().all(is_reserved)
    }

    /// Whether its devices are about to be free.
    pub fn is_releasing(&self) -> bool {
        self.clearing.is_some() && self.failures == 0
    }

    /// Unreserves it for a pod. The devices go back too if Muster allocated them or they have `failed`,
    /// and nobody else has a use for them. Returns whether they may.
    pub fn release(&mut self, pod: &Uid, failed: bool) -> bool {
        self.dropping.insert(pod.clone());
        let clears = self.holders.is_empty() && (failed || self.is_musters());
        if clears {
            self.clearing = self
                .clearing
                .take()
                .or(self.plan.take())
                .or(self.shown().cloned());
        }
        clears && !self.is_used_by_others()
    }

    fn shown(&self) -> Option<&Allocation> {
        self.claim.as_ref()?.allocation.as_ref()
    }

    fn is_musters(&self) -> bool {
        !self.theirs && (self.ours || self.claim.as_ref().is_some_and(|claim| claim.marked))
    }

    fn is_used_by_others(&self) -> bool {
        self.claim
            .iter()
            .flat_map(|claim| &claim.reserved_for)
            .any(|pod| !self.dropping.contains(pod))
    }

    /// Draws the consequences of the latest version, once no write is in flight.
    fn catch_up(&mut self) {
        self.in_doubt &= self.claim.is_some() && self.shown().is_none();
        if self.in_doubt && self.holders.is_empty() {
            self.clearing = self.clearing.take().or(self.plan.take());
        }
        // Clearing what may never have landed is how to find out.
        let is_ours_to_clear = self.clearing.as_ref().is_some_and(|ours| {
            self.shown()
                .map_or(self.in_doubt, |shown| same_devices(ours, shown))
        });
        if !is_ours_to_clear || self.is_used_by_others() {
            self.clearing = None;
        }
        let reserved = self
            .claim
            .as_ref()
            .map_or(&[][..], |claim| &claim.reserved_for);
        let is_clearing = self.clearing.is_some();
        self.dropping.retain(|pod| {
            reserved.contains(pod) && (is_clearing || !self.holders.contains_key(pod))
        });

        if self.holders.is_empty() {
            (self.plan, self.written, self.trouble, self.creation) = (None, false, None, None);
            self.ours &= self.shown().is_some() || self.in_doubt;
        }
        let Some(plan) = self.plan.as_ref().filter(|_| !is_clearing) else {
            return;
        };
        match (&self.claim, self.shown()) {
            (_, Some(shown)) if same_devices(plan, shown) => self.written = true,
            (Some(claim), None) if !self.written && !claim.deleting => {}
            (None, _) if self.creation.is_some() => {}
            _ => {
                (self.plan, self.written, self.ours, self.trouble) =
                    (None, false, false, Some(Trouble::Lost))
            }
        }
    }

    fn next_write(&self) -> Option<ClaimWrite> {
        let claim = self
            .claim
            .as_ref()
            .filter(|_| self.trouble.is_none() || self.clearing.is_some())?;
        let allocation = match &self.plan {
            _ if self.clearing.is_some() => AllocationChange::Clear,
            Some(plan) if !self.written => AllocationChange::Set(plan.clone()),
            _ => AllocationChange::Keep,
        };
        let unreserved = self
            .holders
            .iter()
            .filter(|(pod, _)| self.clearing.is_none() && !claim.reserved_for.contains(pod));
        let write = ClaimWrite {
            key: claim.key.clone(),
            uid: claim.uid.clone(),
            resource_version: claim.resource_version,
            protect: matches!(allocation, AllocationChange::Set(_))
                && !(claim.has_finalizer && claim.marked),
            reserve: unreserved
                .map(|(pod, name)| (name.clone(), pod.clone()))
                .collect(),
            unreserve: self.dropping.iter().cloned().collect(),
            allocation,
        };
        (write.allocation != AllocationChange::Keep
            || !write.reserve.is_empty()
            || !write.unreserve.is_empty())
        .then_some(write)
    }

    /// The pods that it is reserved for and its devices, if it has both and no launch is using it.
    pub fn in_use(&self) -> Option<(&[Uid], &[AllocatedDevice])> {
        let users = self.claim.as_ref()?.reserved_for.as_slice();
        (self.holders.is_empty() && !users.is_empty() && !self.counted.is_empty())
            .then_some((users, &self.counted))
    }

    /// All devices that it has, or that a write may give it.
    fn devices(&self) -> Vec<AllocatedDevice> {
        let landing = self.clearing.as_ref().filter(|_| self.shown().is_none());
        let is_shown = |plan: &&Allocation| {
            self.clearing.is_none() && self.shown().is_some_and(|shown| same_devices(plan, shown))
        };
        let planned = self.plan.as_ref().filter(|plan| !is_shown(plan));
        [self.shown(), landing, planned]
            .into_iter()
            .flatten()
            .flat_map(|allocation| &allocation.devices)
            .cloned()
            .collect()
    }
}

impl Engine {
    pub(in crate::engine) fn set_claim(&mut self, key: &ObjectKey, claim: Option<Claim>) {
        let state = self.devices.claims.entry(key.clone()).or_default();
        match (&state.claim, &claim) {
            (Some(old), Some(new))
                if old.uid == new.uid && new.resource_version <= old.resource_version =>
            {
                return;
            }
            (Some(old), new) if new.as_ref().is_none_or(|new| new.uid != old.uid) => {
                (
                    state.plan,
                    state.clearing,
                    state.creation,
                    state.ours,
                    state.deleted,
                ) = (None, None, None, false, false);
                (state.trouble, state.in_doubt) = (Some(Trouble::Lost), false);
            }
            (
                Some(old),
                Some(Claim {
                    allocation: Some(new),
                    ..
                }),
            ) => {
                let mut known = [&old.allocation, &state.plan, &state.clearing]
                    .into_iter()
                    .flatten();
                state.theirs |= !known.any(|known| same_devices(known, new));
            }
            _ => {}
        }
        if state.claim.is_some() != claim.is_some() {
            self.claim_came_or_went(key);
        }
        if let Some(state) = self.devices.claims.get_mut(key) {
            state.creation.take_if(|_| claim.is_some());
            state.claim = claim;
        }
        self.devices.stale_claims.insert(key.clone());
    }

    pub(in crate::engine) fn claim_done(&mut self, key: &ObjectKey, outcome: ClaimOutcome) {
        self.devices.writes_in_flight = self.devices.writes_in_flight.saturating_sub(1);
        let Some(state) = self.devices.claims.get_mut(key) else {
            return;
        };
        state.in_flight = false;
        self.devices.stale_claims.insert(key.clone());
        let version = state.pause.take().map_or(0, |(_, version)| version);
        state.in_doubt |= matches!(outcome, ClaimOutcome::Unknown(_));
        let pause = match outcome {
            ClaimOutcome::Written(claim) => {
                (state.failures, state.in_doubt) = (0, false);
                // A claim that the watch has shown to be gone or replaced stays so.
                let is_current = state
                    .claim
                    .as_ref()
                    .map_or(state.creation.is_some(), |known| known.uid == claim.uid);
                return if is_current {
                    self.set_claim(key, Some(*claim))
                };
            }
            ClaimOutcome::Outdated => CONFLICT_PAUSE,
            ClaimOutcome::Unknown(_) if state.failures + 1 < MAX_TRIES => {
                state.failures += 1;
                backoff(state.failures) / 4
            }
            ClaimOutcome::Refused(why) | ClaimOutcome::Unknown(why) => {
                state.failures = state.failures.saturating_add(1);
                state.trouble = Some(Trouble::Refused(
                    format!("cannot write ResourceClaim {}: {why}", key.name).into(),
                ));
                backoff(state.failures)
            }
        };
        state.pause = Some((self.now + pause, version));
        self.timers
            .insert((self.now + pause, Timer::Claim(key.clone())));
    }

    pub(in crate::engine) fn wake_claim(&mut self, key: ObjectKey) {
        self.devices.stale_claims.insert(key);
    }

    pub(super) fn review_claims(&mut self) {
        for key in std::mem::take(&mut self.devices.stale_claims) {
            let Some(mut state) = self.devices.claims.remove(&key) else {
                continue;
            };
            if !state.in_flight {
                state.catch_up();
                self.write_claim(&mut state);
            }
            self.count_claim(&mut state);
            let devices = &mut self.devices;
            devices.stale_launches.extend(
                state
                    .holders
                    .keys()
                    .filter_map(|pod| devices.holdings.get(pod)?.launch),
            );
            let users = devices.users.get(&key).into_iter().flatten();
            devices.stale_members.extend(
                users
                    .filter(|user| !state.holders.contains_key(*user))
                    .cloned(),
            );
            if state.claim.is_some() || state.in_flight || !state.holders.is_empty() {
                devices.claims.insert(key, state);
            }
        }
    }

    fn write_claim(&mut self, state: &mut ClaimState) {
        let version = state
            .claim
            .as_ref()
            .map_or(0, |claim| claim.resource_version);
        if state.deleted
            || state
                .pause
                .is_some_and(|(until, tried)| self.now < until && version <= tried)
        {
            return;
        }
        // A claim for extended resources is made for one attempt, and goes with it.
        let is_pending = |pod: &Uid| {
            pods::member(&self.pods, pod).is_some_and(|member| member.state == State::Pending)
        };
        let is_leftover = |claim: &&Claim| {
            claim.for_extended_resources
                && state.holders.is_empty()
                && claim.pod.as_ref().is_some_and(is_pending)
        };
        if let Some(claim) = state.claim.as_ref().filter(is_leftover) {
            let owner = claim
                .pod
                .as_ref()
                .and_then(|pod| pods::member(&self.pods, pod));
            // Its status must not name a claim that has gone, or the kubelet would not start it.
            if let Some(pod) = owner.map(|member| (&member.pod).into()) {
                self.emit(DeviceEffect::Unprepare(pod));
            }
            self.emit(DeviceEffect::Delete(claim.key.clone(), claim.uid.clone()));
            state.deleted = true;
            return;
        }
        let creation = state.creation.clone().filter(|_| state.trouble.is_none());
        if let Some(effect) = creation
            .map(DeviceEffect::Create)
            .or_else(|| state.next_write().map(DeviceEffect::Write))
        {
            (state.in_flight, state.pause) = (true, Some((self.now, version)));
            self.devices.writes_in_flight += 1;
            self.emit(effect);
        }
    }

    /// Tells the inventory what the claim has now.
    pub(super) fn count_claim(&mut self, state: &mut ClaimState) {
        let same = |a: &AllocatedDevice, b: &AllocatedDevice| {
            (&a.key, a.admin, &a.share) == (&b.key, b.admin, &b.share)
        };
        let mut gone = std::mem::take(&mut state.counted);
        for device in state.devices() {
            match gone.iter().position(|old| same(old, &device)) {
                Some(kept) => drop(gone.swap_remove(kept)),
                None => self.cluster.count_device(&device, true),
            }
            state.counted.push(device);
        }
        gone.iter()
            .for_each(|device| self.cluster.count_device(device, false));
        if state
            .counted
            .iter()
            .any(|device| self.cluster.devices().is_contested(&device.key))
        {
            self.wake_all_launches();
        }

        let tied_to = state
            .shown()
            .or(state.plan.as_ref())
            .and_then(only_node)
            .cloned();
        if tied_to != state.tied_to {
            let before = std::mem::replace(&mut state.tied_to, tied_to.clone());
            before
                .iter()
                .for_each(|node| _ = self.devices.tied_nodes.remove(node));
            tied_to
                .iter()
                .for_each(|node| _ = self.devices.tied_nodes.add(node.clone()));
            for node in before
                .into_iter()
                .chain(tied_to)
                .filter_map(|name| Some(self.cluster.find(&name)?.0))
                .collect::<Vec<_>>()
            {
                self.wake_node(node);
            }
        }
    }
}
