//! Allocates a gang's devices, and holds the gang until all of them are attached.
//!
//! A pending member's claims are *resolved* into its shape: needs for those without devices, and node
//! constraints for those that have them. A plan for members with claims becomes a *launch*: their
//! places stay held while the claims are written and their devices attach, and then all go to the
//! binder at once.
//!
//! A launch that fails, like a restart, leaves pending members whose claims may be allocated. Those
//! pin the next plan; if there is none, they are released. That is all the recovery there is.

mod allocation;
mod claims;
mod effects;
mod holdings;
mod launch;
mod progress;
mod resolve;

use std::collections::BTreeMap;

use crate::model::{AllocationChange, ClaimResources, ClaimWrite, ExtendedClaim, PodDevices};
pub(super) use claims::{CONFLICT_PAUSE, MAX_TRIES};
pub use effects::{ClaimOutcome, DeviceEffect, DeviceWait, WaitEnd};
pub use launch::LaunchId;
pub use resolve::{Resolved, Wanted};

use super::{Effect, Engine, ObjectId};
use crate::model::{
    AllocatedDevice, ClaimSpec, DeviceClass, DeviceKey, Map, Name, ObjectKey, OrderedMap,
    OrderedSet, Slice, TaintRule, Tally, Uid,
};

#[derive(Default)]
pub struct Devices {
    classes: BTreeMap<Name, DeviceClass>,
    templates: Map<ObjectKey, ClaimSpec>,
    rules: BTreeMap<Name, TaintRule>,
    /// Whether classes or templates have changed since claims were resolved against them.
    definitions_changed: bool,

    claims: Map<ObjectKey, claims::ClaimState>,
    stale_claims: OrderedSet<ObjectKey>,
    /// The unbound members that name each claim, whether or not it exists.
    users: Map<ObjectKey, OrderedSet<Uid>>,
    /// Members whose claims must be resolved again.
    stale_members: OrderedSet<Uid>,
    /// The nodes that allocated claims are tied to, by name.
    tied_nodes: Tally<Name>,
    writes_in_flight: usize,

    launches: OrderedMap<LaunchId, launch::Launch>,
    stale_launches: OrderedSet<LaunchId>,
    launches_begun: u64,
    /// The status writes that await their reply, by pod. Only the last one speaks for its present launch.
    preparing: Tally<Uid>,
    /// What each held member that has claims relies on.
    holdings: Map<Uid, holdings::Holding>,
}

impl Devices {
    /// Every object that it has been told of, slices apart.
    pub(super) fn known(&self) -> impl Iterator<Item = ObjectId> {
        let claims = self
            .claims
            .iter()
            .filter(|(_, state)| state.claim.is_some());
        (self.classes.keys().cloned().map(ObjectId::DeviceClass))
            .chain(self.templates.keys().cloned().map(ObjectId::ClaimTemplate))
            .chain(self.rules.keys().cloned().map(ObjectId::TaintRule))
            .chain(claims.map(|(key, _)| ObjectId::Claim(key.clone())))
    }

    pub(super) fn is_stale(&self) -> bool {
        !(self.stale_claims.is_empty()
            && self.stale_members.is_empty()
            && self.stale_launches.is_empty())
    }

    /// Whether a held member relies on any claim.
    pub(super) fn has_claims(&self, pod: &Uid) -> bool {
        self.holdings
            .get(pod)
            .is_some_and(|holding| !holding.claims.is_empty())
    }

    pub(super) fn is_behind_barrier(&self, pod: &Uid) -> bool {
        self.launch_of(pod).is_some()
    }

    /// The launch whose barrier a held member is behind.
    fn launch_of(&self, pod: &Uid) -> Option<LaunchId> {
        self.holdings.get(pod)?.launch
    }

    /// For each claim that running pods have, those pods and its devices.
    pub(super) fn reserved_claims(&self) -> impl Iterator<Item = (&[Uid], &[AllocatedDevice])> {
        self.claims.values().filter_map(claims::ClaimState::in_use)
    }

    /// How many devices are allocated to members that are behind a barrier.
    pub(super) fn attaching_count(&self) -> u64 {
        let claims = self.launches.values().flat_map(|launch| &launch.claims);
        let plans = claims.filter_map(|key| self.claims.get(key)?.plan.as_ref());
        plans.map(|plan| plan.devices.len() as u64).sum()
    }

    pub(super) fn writes_in_flight(&self) -> usize {
        self.writes_in_flight
    }

    /// Whether an allocated claim can be used on this node only.
    pub(super) fn is_tied(&self, node: &Name) -> bool {
        self.tied_nodes.count(node) > 0
    }
}

impl Engine {
    pub(super) fn set_slice(&mut self, name: &Name, slice: Option<Slice>) {
        let Some(nodes) = self.cluster.set_slice(name, slice) else {
            return;
        };
        for name in nodes
            .into_iter()
            .filter_map(|node| self.cluster.name_of(node).cloned())
            .collect::<Vec<_>>()
        {
            self.node_changed(&name);
        }
        self.nodes_changed();
    }

    pub(super) fn set_device_class(&mut self, name: Name, class: Option<DeviceClass>) {
        let devices = &mut self.devices;
        devices.definitions_changed |= devices.classes.get(&name) != class.as_ref();
        match class {
            Some(class) => devices.classes.insert(name, class),
            None => devices.classes.remove(&name),
        };
    }

    pub(super) fn set_claim_template(&mut self, key: ObjectKey, spec: Option<ClaimSpec>) {
        let devices = &mut self.devices;
        devices.definitions_changed |= devices.templates.get(&key) != spec.as_ref();
        match spec {
            Some(spec) => devices.templates.insert(key, spec),
            None => devices.templates.remove(&key),
        };
    }

    pub(super) fn set_taint_rule(&mut self, name: Name, rule: Option<TaintRule>) {
        self.cluster
            .set_taint_rule(&name, rule.as_ref().and_then(|rule| self.with_class(rule)));
        match rule {
            Some(rule) => self.devices.rules.insert(name, rule),
            None => self.devices.rules.remove(&name),
        };
        self.nodes_changed();
    }

    pub(super) fn forgive_device(&mut self, device: &DeviceKey) {
        self.cluster.set_avoided(device, false);
        // Even where it frees no room, it may be what a preemptor lacked.
        self.nodes_changed();
    }

    pub(super) fn review_devices(&mut self) {
        if std::mem::take(&mut self.devices.definitions_changed) {
            for (name, rule) in &self.devices.rules {
                self.cluster.set_taint_rule(name, self.with_class(rule));
            }
            let members = self
                .pending_members()
                .filter(|member| !(member.pod.claims.is_empty() && member.pod.extended.is_empty()));
            let members: Vec<_> = members.map(|member| member.pod.uid.clone()).collect();
            self.devices.stale_members.extend(members);
            self.device_definitions_changed();
        }
        while self.devices.is_stale() {
            self.review_claims();
            self.review_launches();
            for member in std::mem::take(&mut self.devices.stale_members) {
                self.refile(&member);
            }
        }
    }

    /// `None` if it names a class that does not exist, and so selects nothing.
    fn with_class(&self, rule: &TaintRule) -> Option<TaintRule> {
        let mut rule = rule.clone();
        if let Some(class) = rule.class.take() {
            rule.selectors.splice(
                ..0,
                self.devices.classes.get(&class)?.selectors.iter().cloned(),
            );
        }
        Some(rule)
    }

    fn emit(&mut self, effect: DeviceEffect) {
        self.effects.push(Effect::Devices(Box::new(effect)));
    }
}
