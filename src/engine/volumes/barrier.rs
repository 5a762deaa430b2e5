//! The part that volumes have in a launch: what each held member relies on, and whether it has it.

use super::pledges::Step;
use super::{VolumePlan, is_for_one_pod};
use crate::engine::Engine;
use crate::engine::members::Member;
use crate::model::{HoldId, Name, NodeId, ObjectKey, Source, Time, Uid};

pub struct Holding {
    node: NodeId,
    claims: Vec<HeldClaim>,
    /// When its launch began to wait for nothing but volumes.
    due_since: Option<Time>,
}

struct HeldClaim {
    key: ObjectKey,
    uid: Uid,
    /// Whether the member is among the holders of a pledge.
    pledged: bool,
}

/// How the volumes of some held members stand.
pub enum Standing {
    Bound,
    /// For this claim among others, until this time.
    Waiting(Name, Time),
    Failed(Name),
}

impl Engine {
    /// Pledges to a member that has just been given its place the volumes that were picked for it.
    pub(in crate::engine) fn hold_volumes(&mut self, member: &Member, hold: HoldId) {
        let used = member.resolved.as_ref().map(|resolved| &resolved.volumes);
        let Some((used, hold)) = used
            .filter(|used| !used.is_empty())
            .zip(self.cluster.hold(hold))
        else {
            return;
        };
        let (state, mut claims) = (&mut self.volumes, Vec::new());
        for used in used {
            let Some(claim) = state.claims.get(&used.claim).cloned() else {
                continue;
            };
            let pick = hold
                .volumes
                .iter()
                .find(|pick| Some(pick.need) == used.need);
            let plan = match pick.and_then(|pick| pick.source.as_ref()) {
                Some(Source::Existing(volume)) => Some(VolumePlan::Take(volume.clone())),
                Some(Source::New(_)) => {
                    (self.cluster.name_of(hold.node).cloned()).map(VolumePlan::Provision)
                }
                None => state.plan_of(&claim).filter(|_| claim.bound_to().is_none()),
            };
            let pledged = plan.is_some() || is_for_one_pod(&claim);
            if pledged {
                state.pledge(&claim, plan);
            }
            claims.push(HeldClaim {
                key: claim.key,
                uid: claim.uid,
                pledged,
            });
        }
        let holding = Holding {
            node: hold.node,
            claims,
            due_since: None,
        };
        state.holdings.insert(member.pod.uid.clone(), holding);
    }

    /// A member is no longer held. What has been written for it stays.
    pub(in crate::engine) fn release_volumes(&mut self, pod: &Uid) {
        let holding = self.volumes.holdings.remove(pod);
        for claim in holding.iter().flat_map(|holding| &holding.claims) {
            if claim.pledged {
                self.volumes.unpledge(&claim.key);
            }
        }
    }

    /// Lets the writes for these members go out, and starts their timeout.
    pub(in crate::engine) fn bind_volumes(&mut self, members: &[Uid]) {
        for pod in members {
            let Some(mut holding) = self.volumes.holdings.remove(pod) else {
                continue;
            };
            if holding.due_since.is_none() {
                holding.due_since = Some(self.now);
                (holding.claims.iter()).for_each(|claim| self.volumes.make_due(&claim.key));
            }
            self.volumes.holdings.insert(pod.clone(), holding);
        }
    }

    /// The claims of a held member that need no write, and only wait for Kubernetes to bind them.
    pub fn volumes_under_way(&self, pod: &Uid) -> Vec<(ObjectKey, VolumePlan)> {
        let state = &self.volumes;
        let held = state
            .holdings
            .get(pod)
            .into_iter()
            .flat_map(|own| &own.claims);
        held.filter_map(|held| state.claims.get(&held.key))
            .filter(|claim| matches!(state.step(claim), Step::Written))
            .filter_map(|claim| Some((claim.key.clone(), state.plan_of(claim)?)))
            .collect()
    }

    pub(in crate::engine) fn standing_of_volumes(&self, members: &[Uid]) -> Standing {
        let mut standing = Standing::Bound;
        for holding in members
            .iter()
            .filter_map(|pod| self.volumes.holdings.get(pod))
        {
            let deadline =
                holding.due_since.unwrap_or(self.now) + self.settings.volume_binding_timeout;
            for claim in &holding.claims {
                let name = &claim.key.name;
                let failed = |why: &str| {
                    Standing::Failed(format!("PersistentVolumeClaim {name} {why}").into())
                };
                match self.is_usable(claim, holding.node) {
                    Err(why) => return failed(&why),
                    Ok(false) if deadline <= self.now => return failed("was not bound in time"),
                    Ok(false) if matches!(standing, Standing::Bound) => {
                        standing = Standing::Waiting(name.clone(), deadline);
                    }
                    Ok(_) => {}
                }
            }
        }
        standing
    }

    /// Whether a pod on the node can use the claim yet, or why it never will.
    fn is_usable(&self, held: &HeldClaim, node: NodeId) -> Result<bool, String> {
        let state = &self.volumes;
        let claim = state.claims.get(&held.key);
        let claim = claim.filter(|claim| claim.uid == held.uid && !claim.deleting);
        let claim = claim.ok_or("has been deleted")?;
        if claim.lost {
            return Err("has lost its volume".into());
        }
        if is_for_one_pod(claim) && self.cluster.storage().has_bound_user(&held.key) {
            return Err("is ReadWriteOncePod, and another pod has been bound with it".into());
        }
        let Some(name) = claim.bound_to() else {
            return match state.step(claim) {
                Step::Broken(why) => Err(why),
                Step::Unwritten(_) | Step::Written => Ok(false),
            };
        };
        // The watch of claims may be ahead of that of volumes.
        match state.volumes.get(name).zip(self.cluster.node(node)) {
            Some((volume, node)) if !volume.reaches(node.spec) => Err(format!(
                "is bound to PersistentVolume {name}, which does not reach node {}",
                node.spec.name
            )),
            known => Ok(known.is_some()),
        }
    }
}
