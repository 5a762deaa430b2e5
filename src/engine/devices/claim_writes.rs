//! Writes each ResourceClaim until it is what its pods need.

use super::Devices;
use super::allocation::only_node;
use super::claim_state::{ClaimState, Trouble};
use crate::engine::cluster_state::{ClusterState, TiedClaim};
use crate::engine::context::{Change, Ctx, RETRY, Timer};
use crate::engine::effect::DeviceEffect;
use crate::engine::event::ClaimOutcome;
use crate::engine::gangs::Gangs;
use crate::model::{AllocatedDevice, Claim, ObjectKey};

impl Devices {
    pub fn set_claim(&mut self, ctx: &mut Ctx, key: &ObjectKey, claim: Option<Claim>) {
        let state = self.claims.entry(key.clone()).or_default();
        let came_or_went = state.claim.is_some() != claim.is_some();
        if state.observe(claim) {
            self.dirty_claims.insert(key.clone());
        }
        if came_or_went {
            ctx.tell(Change::ResourceClaimCameOrWent(key.clone()));
        }
    }

    pub fn write_done(&mut self, ctx: &mut Ctx, key: &ObjectKey, outcome: ClaimOutcome) {
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        let Some(state) = self.claims.get_mut(key) else {
            return;
        };
        self.dirty_claims.insert(key.clone());
        state.in_doubt |= matches!(outcome, ClaimOutcome::Unknown(_));
        let again = state
            .writes
            .answered(ctx.now, &outcome)
            .unwrap_or_else(|why| {
                let why = format!("cannot write ResourceClaim {}: {why}", key.name);
                state.trouble = Some(Trouble::Refused(why.into()));
                state.writes.failures = state.writes.failures.saturating_add(1);
                Some((state.writes).pause(ctx.now + RETRY.after(state.writes.failures)))
            });
        if let Some(at) = again {
            ctx.set_timer(at, Timer::ResourceClaim(key.clone()));
        }
        if let ClaimOutcome::Written(claim) = outcome {
            (state.writes.failures, state.in_doubt) = (0, false);
            // A claim that the watch has shown to be gone or replaced stays so.
            let known = state.claim.as_ref();
            if known.map_or(state.creation.is_some(), |known| known.uid == claim.uid) {
                self.set_claim(ctx, key, Some(*claim));
            }
        }
    }

    pub fn mark_dirty(&mut self, key: ObjectKey) {
        self.dirty_claims.insert(key);
    }

    pub fn reconcile_claims(&mut self, ctx: &mut Ctx, cluster: &mut ClusterState, gangs: &Gangs) {
        for key in std::mem::take(&mut self.dirty_claims) {
            let Some(mut state) = self.claims.remove(&key) else {
                continue;
            };
            if !state.writes.is_in_flight() {
                state.catch_up();
                self.emit_claim_write(ctx, gangs, &mut state);
            }
            count_claim(ctx, cluster, &mut state);
            for holder in state.holders.keys() {
                ctx.tell(Change::PreBindOutdated(holder.clone()));
            }
            let users = self.users.get(&key).into_iter().flatten();
            let pending = users.filter(|user| !state.holders.contains_key(*user));
            self.outdated_members.extend(pending.cloned());
            if state.claim.is_some() || state.writes.is_in_flight() || !state.holders.is_empty() {
                self.claims.insert(key, state);
            }
        }
    }

    fn emit_claim_write(&mut self, ctx: &mut Ctx, gangs: &Gangs, state: &mut ClaimState) {
        let version = state.claim.as_ref().map_or(0, |it| it.resource_version);
        if state.deleted || !state.writes.may_write(ctx.now, version) {
            return;
        }
        // A claim for extended resources is made for one attempt, and goes with it.
        if let Some(claim) = state.claim.as_ref().filter(|it| it.for_extended_resources)
            && state.holders.is_empty()
            && let Some(owner) = claim.pod.as_ref().and_then(|pod| gangs.pending_member(pod))
        {
            // Its status must not name a claim that has gone, or the kubelet would not start it.
            ctx.emit(DeviceEffect::Unprepare((&owner.pod).into()));
            ctx.emit(DeviceEffect::Delete(claim.key.clone(), claim.uid.clone()));
            state.deleted = true;
            return;
        }
        let creation = state.creation.clone().filter(|_| state.trouble.is_none());
        let write = || state.next_write().map(DeviceEffect::Write);
        if let Some(effect) = creation.map(DeviceEffect::Create).or_else(write) {
            state.writes.sent(version);
            self.writes_in_flight += 1;
            ctx.emit(effect);
        }
    }
}

/// Tells the cluster what the claim has now.
pub fn count_claim(ctx: &mut Ctx, cluster: &mut ClusterState, state: &mut ClaimState) {
    let same = |a: &AllocatedDevice, b: &AllocatedDevice| {
        (&a.key, a.admin, &a.share) == (&b.key, b.admin, &b.share)
    };
    let mut gone = std::mem::take(&mut state.counted);
    for device in state.devices() {
        match gone.iter().position(|old| same(old, &device)) {
            Some(kept) => drop(gone.swap_remove(kept)),
            None => cluster.count_device(&device, true),
        }
        state.counted.push(device);
    }
    (gone.iter()).for_each(|device| cluster.count_device(device, false));
    if (state.counted.iter()).any(|device| cluster.devices().is_contested(&device.key)) {
        ctx.tell(Change::DeviceContested);
    }
    let allocation = state.shown().or(state.plan.as_ref());
    let tie = allocation.and_then(only_node).map(|node| TiedClaim {
        node: node.clone(),
        reserved_for: (state.claim.iter())
            .flat_map(|it| it.reserved_for.clone())
            .collect(),
    });
    if tie != state.tie {
        let before = std::mem::replace(&mut state.tie, tie.clone());
        for (tie, arrives) in [(before, false), (tie, true)] {
            let Some(tie) = tie else { continue };
            cluster.count_tied_claim(&tie, arrives);
            if let Some(node) = cluster.node_id(&tie.node) {
                ctx.tell(Change::NodeOutdated(node));
            }
        }
    }
}
