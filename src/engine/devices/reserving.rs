//! Ties held members to their claims, and unties them.

use super::Devices;
use super::allocation::{allocation, claim_resources};
use super::claim_state::ClaimState;
use super::claim_writes::count_claim;
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::Ctx;
use crate::engine::effect::DeviceEffect;
use crate::engine::gangs::{Gang, Gangs, Member, UsedClaim};
use crate::model::{
    Allocation, ClaimSpec, ExtendedClaim, ExtendedRequest, HoldId, Name, ObjectKey, Pick,
    PodDevices, PodRef, PreBindId, generate_name,
};

/// What a held member relies on.
pub struct AssumedClaims {
    pub pre_bind: PreBindId,
    pub claims: Vec<ObjectKey>,
    /// Whether its pod's status has been asked to say what its devices take.
    pub prepared: bool,
}

impl Devices {
    /// Moves a member's devices from its hold to its claims, which count them from now on.
    pub(super) fn assume_claims(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        pre_bind: PreBindId,
        (member, hold): (&Member, HoldId),
    ) -> Option<AssumedClaims> {
        let grants = cluster.take_picks(hold);
        let (resolved, node) = member.resolved.as_ref().zip(cluster.held_node_name(hold))?;
        let picks_for = |is_wanted: &dyn Fn(usize) -> bool| -> Vec<Pick> {
            let wanted = grants.iter().filter(|grant| is_wanted(grant.need));
            wanted.flat_map(|grant| grant.picks.clone()).collect()
        };
        let (pod, mut claims) = (PodRef::from(&member.pod), resolved.claims.clone());
        for used in &claims {
            let picks = picks_for(&|need| Some(need) == used.need);
            let claim = self.claims.get(&used.key).and_then(|it| it.claim.as_ref());
            // Without picks, another member's grant has the devices of this shared claim.
            let new = claim
                .filter(|it| {
                    used.need.is_some() && (!picks.is_empty() || it.spec.requests.is_empty())
                })
                .map(|claim| allocation(&picks, &claim.spec, &self.classes, &node, ctx.now));
            self.rely_on(ctx, cluster, (&used.key, &pod), new);
        }

        // One claim is made for all the extended resources that devices serve on this node.
        let picks = picks_for(&|need| member.shape.needs[need].instead_of.is_some());
        let mut extended = None;
        if !picks.is_empty() {
            let is_served = |(wanted, _): &&(ExtendedRequest, Name)| {
                (picks.iter()).any(|pick| pick.allocated.request == wanted.request)
            };
            let requests = Vec::from_iter(resolved.extended.iter().filter(is_served).cloned());
            let needs = member
                .shape
                .needs
                .iter()
                .filter(|it| it.instead_of.is_some());
            let spec = ClaimSpec {
                requests: needs.flat_map(|need| need.spec.requests.clone()).collect(),
                ..ClaimSpec::default()
            };
            // Named as upstream names it, with a suffix that differs for each attempt.
            let seed = (&pod.uid, ctx.now, pre_bind.0);
            let name = generate_name(&pod.key.name, 200, "-extended-resources", seed);
            let key = ObjectKey::new(pod.key.namespace.clone(), name);
            let new = allocation(&picks, &spec, &self.classes, &node, ctx.now);
            self.rely_on(ctx, cluster, (&key, &pod), Some(new));
            let served = || requests.iter().map(|(request, _)| request);
            extended = Some((key.name.clone(), served().cloned().collect()));
            let containers = served().map(|it| it.container.clone()).collect();
            claims.push(UsedClaim {
                key: key.clone(),
                containers,
                need: None,
            });
            if let Some(state) = self.claims.get_mut(&key) {
                state.creation = Some(ExtendedClaim {
                    key,
                    pod: pod.clone(),
                    requests,
                });
            }
        }

        let resources = |UsedClaim {
                             key, containers, ..
                         }: &UsedClaim| {
            let plan = self.claims.get(key)?.plan.as_ref()?;
            claim_resources(cluster.devices(), plan, &key.name, containers)
        };
        let node_resources = Vec::from_iter(claims.iter().filter_map(resources));
        let prepared = extended.is_some() || !node_resources.is_empty();
        if prepared {
            self.preparing.add(pod.uid.clone());
            ctx.emit(DeviceEffect::Prepare(PodDevices {
                pod,
                extended,
                node_resources,
            }));
        }
        let claims = claims.into_iter().map(|used| used.key).collect();
        Some(AssumedClaims {
            pre_bind,
            claims,
            prepared,
        })
    }

    /// Gives up the devices that a gang's pending members kept for a plan that does not exist.
    pub fn release_kept(&mut self, ctx: &mut Ctx, gangs: &Gangs, gang: &Gang) {
        for member in (gang.members.keeping_devices()).filter_map(|pod| gangs.member(pod)) {
            for used in member.resolved.iter().flat_map(|resolved| &resolved.claims) {
                if let Some(state) = self.claim_mut(&used.key).filter(|it| it.holders.is_empty()) {
                    state.release(&member.pod.uid, false);
                }
            }
            if member.shape.requests != member.base.requests {
                ctx.emit(DeviceEffect::Unprepare((&member.pod).into()));
            }
        }
    }

    /// The claim is reconciled afterwards.
    pub(super) fn claim_mut(&mut self, key: &ObjectKey) -> Option<&mut ClaimState> {
        self.dirty_claims.insert(key.clone());
        self.claims.get_mut(key)
    }

    /// Makes the pod a holder of the claim, with a `new` allocation or the one that it has.
    fn rely_on(
        &mut self,
        ctx: &mut Ctx,
        cluster: &mut ClusterState,
        (key, pod): (&ObjectKey, &PodRef),
        new: Option<Allocation>,
    ) {
        let mut state = self.claims.remove(key).unwrap_or_default();
        state.add_holder(pod, new);
        // At once, or the next gang would find the devices free.
        count_claim(ctx, cluster, &mut state);
        self.claims.insert(key.clone(), state);
        self.dirty_claims.insert(key.clone());
    }
}
