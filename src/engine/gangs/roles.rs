//! Groups that start together. Each stays a gang of its own, and they share their scheduling cycles.

use super::{Gang, Gangs, State};
use crate::engine::context::Ctx;
use crate::model::{Name, Time, Uid, Wait};

impl Gangs {
    /// The gang, and those that it starts together with.
    pub fn roles_with<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Gang> + Clone {
        let roles = gang.workload().and_then(|key| self.roles.get(&key));
        let all = roles.into_iter().flatten().filter_map(|id| self.get(*id));
        all.chain(roles.is_none().then_some(gang))
    }

    /// How many more of the gang's workload's groups must start together.
    pub fn roles_missing(&self, gang: &Gang) -> u32 {
        (self.min_groups(gang)).saturating_sub(self.roles_started(gang))
    }

    pub fn roles_started(&self, gang: &Gang) -> u32 {
        let started = self.roles_with(gang).filter(|role| self.has_started(role));
        started.count() as u32
    }

    /// The groups disagree only while a change is being passed on to them.
    pub fn min_groups(&self, gang: &Gang) -> u32 {
        let roles = self.roles_with(gang).filter_map(Gang::role);
        roles.map(|role| role.min_groups).max().unwrap_or(0)
    }

    /// A role whose run is over counts until another role begins a later one.
    pub fn has_started(&self, role: &Gang) -> bool {
        let is_later = |other: &Gang| other.run.record.number > role.run.record.number;
        role.missing() == 0 && (role.members.placed() > 0 || !self.roles_with(role).any(is_later))
    }

    /// Whether Muster began a start of this gang, or of its roles together, and a member that it meant
    /// to bind is still unbound.
    pub fn is_half_bound(&self, ctx: &Ctx, gang: &Gang) -> bool {
        let is_pending = |pod: &Uid| self.pending_member(pod).is_some();
        let is_stranded = |role: &Gang| {
            let own = role.run.intended().filter(|_| role.missing() > 0);
            let others = (role.run.next_role()).filter(|_| self.roles_missing(role) > 0);
            let has_begun = match role.has(State::Bound) {
                true => role.run.has_bound(),
                false => role.members.placed() > 0,
            };
            has_begun && own.chain(others).any(is_pending)
        };
        gang.missing() > 0
            && self.roles_with(gang).any(is_stranded)
            && (self.rollback_deadline(ctx, gang)).is_none_or(|end| ctx.now < end)
    }

    /// Until when a half-bound start goes before all other work.
    pub fn rollback_deadline(&self, ctx: &Ctx, gang: &Gang) -> Option<Time> {
        let timeout = ctx.settings.partial_gang_timeout;
        // A role of which nothing is bound begins a start with each try, and that is no progress.
        let progress = |role: &Gang| (role.has(State::Bound), role.run.progress_at());
        let (_, latest) = self.roles_with(gang).map(progress).max()?;
        (!timeout.is_zero()).then(|| latest + timeout)
    }

    /// Whether none of the gang runs as a whole, and passing one PreBind would not make it so.
    pub fn starts_short(&self, gang: &Gang) -> bool {
        let has_ended = !gang.has(State::Bound) && gang.run.record.succeeded == 0;
        let is_split = has_ended && gang.pre_binds.len() > 1 && gang.min_count() > 1;
        let is_short = gang.group.is_none() || gang.missing() > 0 || self.roles_missing(gang) > 0;
        gang.key.is_some() && (has_ended || !gang.run.is_whole()) && (is_split || is_short)
    }

    /// Why a binding of the gang's, or of another role's, last failed.
    pub fn binding_failure(&self, gang: &Gang) -> Option<Name> {
        self.roles_with(gang).find_map(|role| match &role.wait {
            Some(Wait::BindingFailed(why)) => Some(why.clone()),
            _ => None,
        })
    }
}
