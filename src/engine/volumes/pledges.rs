//! Carries out the plan for each claim: one write, to the version last seen.

use super::{StorageObject, VolumeEffect, VolumePlan, VolumeWrite, Volumes};
use crate::engine::devices::{CONFLICT_PAUSE, MAX_TRIES};
use crate::engine::{ClaimOutcome, Effect, Engine, Timer, backoff};
use crate::model::{Name, ObjectKey, Time, Uid, VolumeClaim};

/// For one claim, so many nodes on which provisioning failed are remembered.
const MAX_FAILED_NODES: usize = 16;

/// What held members count on for one claim. It lasts while it has holders or a write in flight.
#[derive(Default)]
pub struct Pledge {
    claim: Uid,
    /// `None` for a claim that was bound already.
    plan: Option<VolumePlan>,
    holders: u32,
    /// Whether a holder's launch waits for nothing but volumes, so that the write may go out.
    due: bool,
    /// Whether the API server has shown the plan.
    written: bool,
    in_flight: bool,
    /// No write until this time, unless a version later than this one shows first.
    pause: Option<(Time, u64)>,
    failures: u32,
    refusal: Option<Name>,
}

/// How far a plan has got.
pub enum Step {
    /// With the version to write to.
    Unwritten(u64),
    Written,
    /// Why it cannot come true. This completes "PersistentVolumeClaim NAME …".
    Broken(String),
}

impl Pledge {
    pub fn plan_for(&self, claim: &VolumeClaim) -> Option<&VolumePlan> {
        self.plan.as_ref().filter(|_| self.claim == claim.uid)
    }

    pub fn has_holders(&self) -> bool {
        self.holders > 0
    }
}

impl Volumes {
    /// Adds a holder. The `plan` is for a claim that has none yet.
    pub(super) fn pledge(&mut self, claim: &VolumeClaim, plan: Option<VolumePlan>) {
        let pledge = self.pledges.entry(claim.key.clone()).or_default();
        if pledge.plan_for(claim).is_none() {
            (pledge.claim, pledge.plan) = (claim.uid.clone(), plan);
            (pledge.due, pledge.written, pledge.refusal) = (false, false, None);
        }
        pledge.holders += 1;
        if pledge.holders == 1 {
            self.stale_claims.insert(claim.key.clone());
        }
    }

    pub(super) fn unpledge(&mut self, key: &ObjectKey) {
        let Some(pledge) = self.pledges.get_mut(key) else {
            return;
        };
        pledge.holders = pledge.holders.saturating_sub(1);
        if pledge.holders == 0 {
            pledge.due = false;
            self.stale_claims.insert(key.clone());
            if !pledge.in_flight {
                self.pledges.remove(key);
            }
        }
    }

    pub(super) fn make_due(&mut self, key: &ObjectKey) {
        let pledge = self
            .pledges
            .get_mut(key)
            .filter(|pledge| pledge.plan.is_some());
        if pledge.is_some_and(|pledge| !std::mem::replace(&mut pledge.due, true)) {
            self.stale_claims.insert(key.clone());
        }
    }

    /// For a claim that is not bound.
    pub(super) fn step(&self, claim: &VolumeClaim) -> Step {
        let pledge = self.pledges.get(&claim.key);
        let Some((pledge, plan)) =
            pledge.and_then(|pledge| Some((pledge, pledge.plan_for(claim)?)))
        else {
            return Step::Broken("is no longer bound".into());
        };
        let step = match (plan, &claim.selected_node) {
            (VolumePlan::Provision(node), Some(selected)) if selected == node => Step::Written,
            (VolumePlan::Provision(node), None) if pledge.written => Step::Broken(format!(
                "could not be provisioned for node {node}; its events say why"
            )),
            (VolumePlan::Provision(_), None) => Step::Unwritten(claim.resource_version),
            (_, Some(other)) => Step::Broken(format!("has been given to node {other}")),
            (VolumePlan::Take(planned), None) => match self.volumes.get(&planned.name) {
                Some(volume) if volume.is_for(claim) => Step::Written,
                Some(volume)
                    if volume.uid == planned.uid && volume.is_free() && !pledge.written =>
                {
                    Step::Unwritten(volume.resource_version)
                }
                _ => Step::Broken(format!(
                    "cannot have PersistentVolume {} any more",
                    planned.name
                )),
            },
        };
        match (step, &pledge.refusal) {
            (Step::Unwritten(_), Some(why)) => {
                Step::Broken(format!("cannot be given its volume: {why}"))
            }
            (step, _) => step,
        }
    }

    fn avoid(&mut self, key: &ObjectKey, node: Name) {
        let nodes = self.failed_on.entry(key.clone()).or_default();
        nodes.retain(|other| *other != node);
        nodes.drain(..nodes.len().saturating_sub(MAX_FAILED_NODES - 1));
        nodes.push(node);
    }
}

impl Engine {
    pub(super) fn review_pledge(&mut self, key: &ObjectKey) {
        let state = &mut self.volumes;
        let claim = state
            .claims
            .get(key)
            .filter(|claim| !claim.deleting && claim.bound_to().is_none());
        let Some((claim, step)) = claim.map(|claim| (claim, state.step(claim))) else {
            return;
        };
        let Some(pledge) = state.pledges.get_mut(key) else {
            return;
        };
        match (step, pledge.plan_for(claim).cloned()) {
            (Step::Written, _) => pledge.written = true,
            (Step::Broken(_), Some(VolumePlan::Provision(node))) if pledge.written => {
                state.avoid(key, node)
            }
            (Step::Unwritten(version), Some(plan)) if pledge.due && !pledge.in_flight => {
                if (pledge.pause).is_some_and(|(until, tried)| self.now < until && version <= tried)
                {
                    return;
                }
                (pledge.in_flight, pledge.pause) = (true, Some((self.now, version)));
                state.writes_in_flight += 1;
                let write = VolumeWrite {
                    claim: key.clone(),
                    uid: claim.uid.clone(),
                    plan,
                    resource_version: version,
                };
                self.effects
                    .push(Effect::Volumes(Box::new(VolumeEffect::Write(write))));
            }
            _ => {}
        }
    }

    pub(in crate::engine) fn volume_done(
        &mut self,
        key: ObjectKey,
        outcome: ClaimOutcome<StorageObject>,
    ) {
        let state = &mut self.volumes;
        state.writes_in_flight = state.writes_in_flight.saturating_sub(1);
        state.stale_claims.insert(key.clone());
        let Some(pledge) = state.pledges.get_mut(&key) else {
            return;
        };
        pledge.in_flight = false;
        let version = pledge.pause.take().map_or(0, |(_, version)| version);
        let (mut pause, mut written) = (None, None);
        match outcome {
            ClaimOutcome::Written(object) => (pledge.written, written) = (true, Some(*object)),
            ClaimOutcome::Outdated => pause = Some(CONFLICT_PAUSE),
            ClaimOutcome::Unknown(_) if pledge.failures + 1 < MAX_TRIES => {
                pledge.failures += 1;
                pause = Some(backoff(pledge.failures) / 4);
            }
            ClaimOutcome::Refused(why) | ClaimOutcome::Unknown(why) => pledge.refusal = Some(why),
        }
        if let Some(until) = pause.map(|pause| self.now + pause) {
            pledge.pause = Some((until, version));
            self.timers.insert((until, Timer::VolumeClaim(key.clone())));
        }
        if !pledge.has_holders() {
            state.pledges.remove(&key);
        }
        // What the watch has shown to be gone or replaced stays so.
        let is_current = |object: &StorageObject| match object {
            StorageObject::Claim(new) => {
                (state.claims.get(&new.key)).is_some_and(|old| old.uid == new.uid)
            }
            StorageObject::Volume(new) => {
                (state.volumes.get(&new.name)).is_some_and(|old| old.uid == new.uid)
            }
            _ => false,
        };
        if let Some(object) = written.filter(is_current) {
            self.apply_storage(object);
        }
    }
}
