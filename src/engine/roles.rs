//! Groups that start together. Each stays a gang of its own, and they share their turns.

use super::Engine;
use super::gang::Gang;
use super::review::{Readiness, Terms};
use crate::model::Wait;

impl Engine {
    /// What the other roles make of a gang that is ready on its own `terms`.
    pub(super) fn readiness_in_cast(&self, gang: &Gang, terms: Terms) -> Readiness {
        let roles = || self.gangs.roles_with(gang);
        if let Some(launching) = roles().find(|role| role.is_launching()) {
            return Readiness::NotReady(launching.barrier_wait().cloned());
        }
        let roles_needed = self.roles_missing(gang);
        if gang.missing() == 0 || roles_needed == 0 {
            return Readiness::Ready(terms);
        }
        let (mut ready, mut lagging) = (Vec::new(), None);
        for role in roles().filter(|role| !self.has_started(role)) {
            match self.own_readiness(role) {
                Readiness::Ready(terms) if role.missing() > 0 => ready.push(terms),
                _ => lagging = lagging.or(role.key.as_ref()),
            }
        }
        if ready.len() < roles_needed as usize {
            return Readiness::NotReady(Some(Wait::Roles {
                needed: roles_needed,
                lagging: lagging.map(|key| key.name.clone()),
            }));
        }
        Readiness::Ready(self.joint_terms(terms, &ready, roles_needed))
    }

    /// How many more of the gang's workload's groups must start together.
    pub(super) fn roles_missing(&self, gang: &Gang) -> u32 {
        self.min_groups(gang)
            .saturating_sub(self.roles_started(gang))
    }

    pub(super) fn roles_started(&self, gang: &Gang) -> u32 {
        self.gangs
            .roles_with(gang)
            .filter(|role| self.has_started(role))
            .count() as u32
    }

    /// The groups disagree only while a change is being passed on to them.
    pub(super) fn min_groups(&self, gang: &Gang) -> u32 {
        let roles = self.gangs.roles_with(gang).filter_map(Gang::role);
        roles.map(|role| role.min_groups).max().unwrap_or(0)
    }

    /// A role whose run is over counts until another role begins a later one.
    fn has_started(&self, role: &Gang) -> bool {
        let is_superseded = |other: &Gang| other.run.record.number > role.run.record.number;
        role.missing() == 0
            && (role.members.placed() > 0 || !self.gangs.roles_with(role).any(is_superseded))
    }
}
