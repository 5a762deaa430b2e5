//! Carries out the plan for each claim: one write, to the version last seen.

use super::Volumes;
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::{Ctx, Timer};
use crate::engine::effect::VolumeEffect;
use crate::engine::event::ClaimOutcome;
use crate::engine::pre_bind::WritePacing;
use crate::model::{Name, ObjectKey, StorageObject, Uid, VolumeClaim, VolumePlan, VolumeWrite};

/// For one claim, so many nodes on which provisioning failed are remembered.
const MAX_FAILED_NODES: usize = 16;

/// What held members count on for one claim. It lasts while it has holders or a write in flight.
#[derive(Default)]
pub struct AssumedBinding {
    claim: Uid,
    /// `None` for a claim that was bound already.
    plan: Option<VolumePlan>,
    holders: u32,
    /// Whether a holder's PreBind waits for nothing but volumes, so that the write may go out.
    due: bool,
    /// Whether the API server has shown the plan.
    written: bool,
    writes: WritePacing,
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

impl AssumedBinding {
    pub fn plan_for(&self, claim: &VolumeClaim) -> Option<&VolumePlan> {
        self.plan.as_ref().filter(|_| self.claim == claim.uid)
    }

    pub fn has_holders(&self) -> bool {
        self.holders > 0
    }
}

impl Volumes {
    /// Adds a holder. The `plan` is for a claim that has none yet.
    pub(super) fn assume(&mut self, claim: &VolumeClaim, plan: Option<VolumePlan>) {
        let binding = self.assumed.entry(claim.key.clone()).or_default();
        if binding.plan_for(claim).is_none() {
            (binding.claim, binding.plan) = (claim.uid.clone(), plan);
            (binding.due, binding.written, binding.refusal) = (false, false, None);
        }
        binding.holders += 1;
        if binding.holders == 1 {
            self.dirty_claims.insert(claim.key.clone());
        }
    }

    pub(super) fn forget(&mut self, key: &ObjectKey) {
        let Some(binding) = self.assumed.get_mut(key) else {
            return;
        };
        binding.holders = binding.holders.saturating_sub(1);
        if binding.holders == 0 {
            binding.due = false;
            self.dirty_claims.insert(key.clone());
            if !binding.writes.is_in_flight() {
                self.assumed.remove(key);
            }
        }
    }

    pub(super) fn make_due(&mut self, key: &ObjectKey) {
        let binding = self
            .assumed
            .get_mut(key)
            .filter(|binding| binding.plan.is_some());
        if binding.is_some_and(|binding| !std::mem::replace(&mut binding.due, true)) {
            self.dirty_claims.insert(key.clone());
        }
    }

    /// For a claim that is not bound.
    pub(super) fn step(&self, claim: &VolumeClaim) -> Step {
        let binding = self.assumed.get(&claim.key);
        let Some((binding, plan)) =
            binding.and_then(|binding| Some((binding, binding.plan_for(claim)?)))
        else {
            return Step::Broken("is no longer bound".into());
        };
        let step = match (plan, &claim.selected_node) {
            (VolumePlan::Provision(node), Some(selected)) if selected == node => Step::Written,
            (VolumePlan::Provision(node), None) if binding.written => Step::Broken(format!(
                "could not be provisioned for node {node}; its events say why"
            )),
            (VolumePlan::Provision(_), None) => Step::Unwritten(claim.resource_version),
            (_, Some(other)) => Step::Broken(format!("has been given to node {other}")),
            (VolumePlan::Take(planned), None) => match self.volumes.get(&planned.name) {
                Some(volume) if volume.is_for(claim) => Step::Written,
                Some(volume)
                    if volume.uid == planned.uid && volume.is_free() && !binding.written =>
                {
                    Step::Unwritten(volume.resource_version)
                }
                _ => Step::Broken(format!(
                    "cannot have PersistentVolume {} any more",
                    planned.name
                )),
            },
        };
        match (step, &binding.refusal) {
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

    pub(super) fn write_binding(&mut self, ctx: &mut Ctx, key: &ObjectKey) {
        let claim = (self.claims.get(key)).filter(|it| !it.deleting && it.bound_to().is_none());
        let step = claim.map(|claim| (claim, self.step(claim)));
        let Some(((claim, step), binding)) = step.zip(self.assumed.get_mut(key)) else {
            return;
        };
        match (step, binding.plan_for(claim).cloned()) {
            (Step::Written, _) => binding.written = true,
            (Step::Broken(_), Some(VolumePlan::Provision(node))) if binding.written => {
                self.avoid(key, node)
            }
            (Step::Unwritten(resource_version), Some(plan))
                if binding.due && binding.writes.may_write(ctx.now, resource_version) =>
            {
                binding.writes.sent(resource_version);
                self.writes_in_flight += 1;
                let (claim, uid) = (key.clone(), claim.uid.clone());
                ctx.emit(VolumeEffect::Write(VolumeWrite {
                    claim,
                    uid,
                    plan,
                    resource_version,
                }));
            }
            _ => {}
        }
    }

    pub fn write_done(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        key: ObjectKey,
        outcome: ClaimOutcome<StorageObject>,
    ) {
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        self.dirty_claims.insert(key.clone());
        let Some(binding) = self.assumed.get_mut(&key) else {
            return;
        };
        match binding.writes.answered(ctx.now, &outcome) {
            Ok(None) => binding.written = true,
            Ok(Some(again)) => ctx.set_timer(again, Timer::VolumeClaim(key.clone())),
            Err(why) => binding.refusal = Some(why),
        }
        if !binding.has_holders() {
            self.assumed.remove(&key);
        }
        let ClaimOutcome::Written(object) = outcome else {
            return;
        };
        // What the watch has shown to be gone or replaced stays so.
        let is_current = match &*object {
            StorageObject::Claim(new) => self
                .claims
                .get(&new.key)
                .is_some_and(|it| it.uid == new.uid),
            StorageObject::Volume(new) => self
                .volumes
                .get(&new.name)
                .is_some_and(|it| it.uid == new.uid),
            _ => false,
        };
        if is_current {
            self.apply(ctx, cluster, *object);
        }
    }
}
