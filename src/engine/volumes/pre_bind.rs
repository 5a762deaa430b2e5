//! Volumes as a PreBind step: what each held member relies on, and whether it has it.

use super::assumed::Step;
use super::{Volumes, is_for_one_pod};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::Ctx;
use crate::engine::gangs::Member;
use crate::engine::pre_bind::{Failure, PreBind, PreBindStep, Progress};
use crate::model::{HoldId, NodeId, ObjectKey, PreBindId, Source, Time, Uid, VolumePlan, Wait};

pub struct HeldMember {
    node: NodeId,
    claims: Vec<HeldClaim>,
    /// When its PreBind began to wait for nothing but volumes.
    due_since: Option<Time>,
}

struct HeldClaim {
    key: ObjectKey,
    uid: Uid,
    /// Whether the member is among the holders of an assumed binding.
    assumed: bool,
}

impl PreBindStep for Volumes {
    fn reserve(
        &mut self,
        _: &mut Ctx,
        cluster: &mut ClusterState,
        _: PreBindId,
        (member, hold): (&Member, HoldId),
    ) -> bool {
        let used = member.resolved.as_ref().map(|resolved| &resolved.volumes);
        let Some((used, hold)) = used.filter(|it| !it.is_empty()).zip(cluster.hold(hold)) else {
            return false;
        };
        let mut claims = Vec::new();
        for used in used {
            let Some(claim) = self.claims.get(&used.claim).cloned() else {
                continue;
            };
            let pick = hold.volumes.iter().find(|it| Some(it.need) == used.need);
            let plan = match pick.and_then(|pick| pick.source.as_ref()) {
                Some(Source::Existing(volume)) => Some(VolumePlan::Take(volume.clone())),
                Some(Source::New(_)) => {
                    (cluster.name_of(hold.node).cloned()).map(VolumePlan::Provision)
                }
                None => self.plan_of(&claim).filter(|_| claim.bound_to().is_none()),
            };
            let assumed = plan.is_some() || is_for_one_pod(&claim);
            if assumed {
                self.assume(&claim, plan);
            }
            claims.push(HeldClaim {
                key: claim.key,
                uid: claim.uid,
                assumed,
            });
        }
        let held = HeldMember {
            node: hold.node,
            claims,
            due_since: None,
        };
        self.held.insert(member.pod.uid.clone(), held);
        false
    }

    fn check(
        &self,
        ctx: &Ctx,
        cluster: &ClusterState,
        pre_bind: &PreBind,
        failure: &mut Failure,
    ) -> Progress {
        let mut progress = Progress::Done;
        for held in pre_bind.members.iter().filter_map(|pod| self.held.get(pod)) {
            let deadline = held.due_since.unwrap_or(ctx.now) + ctx.settings.volume_binding_timeout;
            for claim in &held.claims {
                let name = &claim.key.name;
                let why = match self.is_usable(cluster, claim, held.node) {
                    Err(why) => why,
                    Ok(false) if deadline <= ctx.now => "was not bound in time".into(),
                    Ok(false) if progress == Progress::Done => {
                        progress = Progress::Waiting(Wait::BindingVolume(name.clone()), deadline);
                        continue;
                    }
                    Ok(_) => continue,
                };
                // A member that has lost its hold explains whatever is wrong with its volumes.
                if failure.members.is_empty() {
                    let why = format!("PersistentVolumeClaim {name} {why}");
                    failure.refusal.get_or_insert(why.into());
                }
                return progress;
            }
        }
        progress
    }

    /// Lets the writes go out, and starts their timeout.
    fn proceed(&mut self, ctx: &Ctx, pre_bind: &PreBind) {
        for pod in &pre_bind.members {
            if let Some(held) = self.held.get_mut(pod).filter(|it| it.due_since.is_none()) {
                held.due_since = Some(ctx.now);
                let claims = Vec::from_iter(held.claims.iter().map(|claim| claim.key.clone()));
                claims.iter().for_each(|claim| self.make_due(claim));
            }
        }
    }

    fn unreserve(&mut self, pod: &Uid, _: bool) {
        let claims = self.held.remove(pod).into_iter().flat_map(|it| it.claims);
        (claims.filter(|claim| claim.assumed)).for_each(|claim| self.forget(&claim.key));
    }
}

impl Volumes {
    /// The claims of a held member that need no write, and only wait for Kubernetes to bind them.
    pub fn under_way(&self, pod: &Uid) -> Vec<(ObjectKey, VolumePlan)> {
        let held = self.held.get(pod).into_iter().flat_map(|own| &own.claims);
        held.filter_map(|held| self.claims.get(&held.key))
            .filter(|claim| matches!(self.step(claim), Step::Written))
            .filter_map(|claim| Some((claim.key.clone(), self.plan_of(claim)?)))
            .collect()
    }

    /// Whether a pod on the node can use the claim yet, or why it never will.
    fn is_usable(
        &self,
        cluster: &ClusterState,
        held: &HeldClaim,
        node: NodeId,
    ) -> Result<bool, String> {
        let claim = self.claims.get(&held.key);
        let claim = claim.filter(|claim| claim.uid == held.uid && !claim.deleting);
        let claim = claim.ok_or("has been deleted")?;
        if claim.lost {
            return Err("has lost its volume".into());
        }
        if is_for_one_pod(claim) && cluster.storage().has_bound_user(&held.key) {
            return Err("is ReadWriteOncePod, and another pod has been bound with it".into());
        }
        let Some(name) = claim.bound_to() else {
            return match self.step(claim) {
                Step::Broken(why) => Err(why),
                Step::Unwritten(_) | Step::Written => Ok(false),
            };
        };
        // The watch of claims may be ahead of that of volumes.
        match self.volumes.get(name).zip(cluster.node(node)) {
            Some((volume, node)) if !volume.reaches(node.spec) => Err(format!(
                "is bound to PersistentVolume {name}, which does not reach node {}",
                node.spec.name
            )),
            known => Ok(known.is_some()),
        }
    }
}
