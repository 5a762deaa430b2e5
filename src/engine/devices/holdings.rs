//! Ties held members to their claims, and unties them.

use std::hash::BuildHasher;

use super::allocation::{allocation, claim_resources};
use super::claims::ClaimState;
use super::resolve::UsedClaim;
use super::{DeviceEffect, ExtendedClaim, LaunchId, PodDevices};
use crate::engine::members::Member;
use crate::engine::{Engine, PodRef, pods};
use crate::model::{
    Allocation, ClaimSpec, ExtendedRequest, GangId, Grant, HoldId, Name, ObjectKey, Pick, Shape,
    Time, Uid,
};

/// What a held member relies on.
#[derive(Default)]
pub struct Holding {
    /// `None` once it has passed the barrier.
    pub launch: Option<LaunchId>,
    pub claims: Vec<ObjectKey>,
    /// Whether its pod's status has been asked to say what its devices take.
    pub prepared: bool,
}

impl Engine {
    /// Moves a member's devices from its hold to its claims, which count them from now on.
    pub(super) fn hold_claims(&mut self, member: &Member, hold: HoldId) -> Holding {
        let grants = self.cluster.take_picks(hold);
        let Some((resolved, node)) = member
            .resolved
            .as_ref()
            .zip(self.planned_node(&member.pod.uid))
        else {
            return Holding::default();
        };
        let mut status = PodDevices {
            pod: (&member.pod).into(),
            extended: None,
            node_resources: Vec::new(),
        };
        let mut claims = resolved.claims.clone();
        for used in &claims {
            let picks = picks_of(&grants, |need| Some(need) == used.need);
            let claim = self
                .devices
                .claims
                .get(&used.key)
                .and_then(|state| state.claim.as_ref());
            // Without picks, another member's grant has the devices of this shared claim.
            let unallocated = claim.filter(|claim| {
                used.need.is_some() && (!picks.is_empty() || claim.spec.requests.is_empty())
            });
            let new = unallocated.map(|claim| {
                allocation(&picks, &claim.spec, &self.devices.classes, &node, self.now)
            });
            self.rely_on(&used.key, &status.pod, new);
        }
        let picks = picks_of(&grants, |need| {
            member.shape.needs[need].instead_of.is_some()
        });
        if !picks.is_empty() {
            claims.push(self.claim_extended(
                &mut status,
                &member.shape,
                &resolved.extended,
                &picks,
                &node,
            ));
        }

        for UsedClaim {
            key, containers, ..
        } in &claims
        {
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
            self.devices.preparing.add(member.pod.uid.clone());
            self.emit(DeviceEffect::Prepare(status));
        }
        Holding {
            launch: None,
            claims: claims.into_iter().map(|used| used.key).collect(),
            prepared,
        }
    }

    /// A member is no longer held. If it has `gone` its claims are released; otherwise they stay as
    /// they are, for the pod that is now bound or for its next plan.
    pub(in crate::engine) fn end_holding(&mut self, pod: &Uid, gone: bool) {
        self.release_volumes(pod);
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
        for Member {
            pod,
            resolved,
            base,
            shape,
            ..
        } in keepers
            .filter_map(|uid| pods::member(&self.pods, uid))
            .cloned()
            .collect::<Vec<_>>()
        {
            for used in resolved.iter().flat_map(|resolved| &resolved.claims) {
                self.change_claim(&used.key, |state| {
                    state.holders.is_empty() && state.release(&pod.uid, false)
                });
            }
            if shape.requests != base.requests {
                self.emit(DeviceEffect::Unprepare((&pod).into()));
            }
        }
    }

    /// Makes one claim for all the extended resources that devices serve on this node.
    fn claim_extended(
        &mut self,
        status: &mut PodDevices,
        shape: &Shape,
        wanted: &[(ExtendedRequest, Name)],
        picks: &[Pick],
        node: &Name,
    ) -> UsedClaim {
        let is_served = |(request, _): &&(ExtendedRequest, Name)| {
            picks
                .iter()
                .any(|pick| pick.allocated.request == request.request)
        };
        let requests: Vec<_> = wanted.iter().filter(is_served).cloned().collect();
        let needs = shape.needs.iter().filter(|need| need.instead_of.is_some());
        let spec = ClaimSpec {
            requests: needs.flat_map(|need| need.spec.requests.clone()).collect(),
            ..ClaimSpec::default()
        };
        let key = extended_claim_key(&status.pod, self.now, self.devices.launches_begun);
        self.rely_on(
            &key,
            &status.pod,
            Some(allocation(
                picks,
                &spec,
                &self.devices.classes,
                node,
                self.now,
            )),
        );

        let served = || requests.iter().map(|(request, _)| request);
        status.extended = Some((key.name.clone(), served().cloned().collect()));
        let containers = served().map(|request| request.container.clone()).collect();
        let creation = ExtendedClaim {
            key: key.clone(),
            pod: status.pod.clone(),
            requests,
        };
        self.change_claim(&key, |state| state.creation = Some(creation));
        UsedClaim {
            key,
            containers,
            need: None,
        }
    }

    /// Makes the pod a holder of the claim, with a `new` allocation or the one that it has.
    fn rely_on(&mut self, key: &ObjectKey, pod: &PodRef, new: Option<Allocation>) {
        let mut state = self.devices.claims.remove(key).unwrap_or_default();
        if new.is_some() {
            (state.plan, state.written, state.ours, state.theirs) = (new, false, true, false);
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

    pub(super) fn change_claim<T>(
        &mut self,
        key: &ObjectKey,
        change: impl FnOnce(&mut ClaimState) -> T,
    ) -> Option<T> {
        self.devices.stale_claims.insert(key.clone());
        self.devices.claims.get_mut(key).map(change)
    }
}

fn picks_of(grants: &[Grant], is_wanted: impl Fn(usize) -> bool) -> Vec<Pick> {
    grants
        .iter()
        .filter(|grant| is_wanted(grant.need))
        .flat_map(|grant| grant.picks.clone())
        .collect()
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
