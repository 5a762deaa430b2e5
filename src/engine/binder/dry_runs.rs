//! After a rollback, asks the API server about every Binding before it sends any.

use super::{Binder, BinderScope, DryRun};
use crate::engine::context::Change;
use crate::engine::gangs::{Gang, Gangs};
use crate::model::{GangId, Uid};

impl Binder {
    pub(super) fn dry_run_passed(&mut self, gangs: &mut Gangs, pod: &Uid) {
        if let Some(assumed) = self.assumed.get_mut(pod)
            && let Some(gang) = gangs.member(pod).map(|member| member.gang)
            && assumed.dry_run == DryRun::Undecided
        {
            (assumed.dry_run, assumed.tries) = (DryRun::Passed, 0);
            self.in_dry_run.insert(gang);
            gangs.mark_dirty(gang);
        }
    }

    /// Once the dry runs of a gang and its other roles are all answered, binds those that passed if
    /// they are enough.
    pub fn follow_dry_runs(&mut self, scope: &mut BinderScope<'_>, id: GangId) {
        let gangs = &*scope.gangs;
        let Some(gang) = self.in_dry_run.get(&id).and_then(|id| gangs.get(*id)) else {
            return;
        };
        let at = |role: &Gang, state| {
            let is_at = |pod: &&Uid| self.assumed.get(*pod).is_some_and(|it| it.dry_run == state);
            Vec::from_iter(role.members.all().filter(is_at).cloned())
        };
        if (gangs.roles_with(gang)).any(|role| !at(role, DryRun::Undecided).is_empty()) {
            return;
        }
        // A role that runs already waits for no other.
        let is_ready = |role: &Gang| {
            role.missing() == 0 && (role.run.is_whole() || gangs.roles_missing(gang) == 0)
        };
        let roles = gangs.roles_with(gang);
        let passed = Vec::from_iter(roles.map(|it| (it.id, is_ready(it), at(it, DryRun::Passed))));
        let failure = gangs.binding_failure(gang);
        let mut all = passed.iter().flat_map(|(.., members)| members);
        let all_fit = all.all(|pod| self.still_fits(scope, pod));
        for (id, is_ready, members) in passed {
            let starts = all_fit && is_ready;
            self.in_dry_run.remove(&id);
            if let Some(why) = failure.clone().filter(|_| !starts && !members.is_empty()) {
                scope.gangs.back_off(scope.ctx, id, why);
            }
            for pod in members {
                match self.assumed.get_mut(&pod).filter(|_| starts) {
                    Some(assumed) => {
                        assumed.dry_run = DryRun::Over;
                        self.outbox.push_back(pod);
                    }
                    None => scope.ctx.tell(Change::HoldLost(pod)),
                }
            }
        }
    }
}
