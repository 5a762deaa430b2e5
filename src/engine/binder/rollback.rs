//! Undoes a start that has stayed half bound for too long.

use std::time::Duration;

use super::{Binder, BinderScope};
use crate::engine::gangs::{Gang, Gangs, Member, State};
use crate::model::{Backoff, GangId, Name, Time, Uid, Wait};

const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Bounds the rest where the timeout is tiny.
const MAX_DOUBLINGS: u32 = 10;

pub struct Rollback {
    group: Uid,
    /// Evicted, and perhaps not yet seen to be leaving.
    going: Vec<Uid>,
    /// The members whose records prove the start unfinished. They go last, so that a crash in the
    /// middle leaves the proof to the next process.
    witnesses: Vec<Uid>,
    until: Time,
    cause: Name,
}

impl Binder {
    pub fn rollback_wait(&self, gang: GangId) -> Option<Wait> {
        Some(Wait::RolledBack(self.rollbacks.get(&gang)?.cause.clone()))
    }

    pub fn follow_rollback(&mut self, scope: &mut BinderScope<'_>, id: GangId) {
        self.continue_rollback(scope, id);
        let BinderScope { ctx, gangs, .. } = scope;
        let gang = gangs.get(id).filter(|gang| gang.group.is_some());
        let Some(gang) = gang.filter(|_| !self.rollbacks.contains_key(&id)) else {
            return;
        };
        let whole_roles = || {
            gangs
                .roles_with(gang)
                .filter(|it| it.run.is_whole())
                .count()
        };
        if gang.run.is_whole() && whole_roles() >= gangs.min_groups(gang) as usize {
            gangs.forget_rollbacks(id);
        } else if let Some(end) = gangs.rollback_deadline(ctx, gang)
            && is_stranded(gangs, gang)
        {
            match ctx.now < end {
                true => ctx.retry_at(end, id),
                false => self.roll_back(scope, id),
            }
        }
    }

    /// The rollback goes on without a member that may not be deleted.
    pub fn eviction_refused(&mut self, gangs: &mut Gangs, pod: &Uid) {
        if let Some(id) = gangs.member(pod).map(|member| member.gang)
            && let Some(rollback) = self.rollbacks.get_mut(&id)
        {
            rollback.going.retain(|other| other != pod);
            gangs.mark_dirty(id);
        }
    }

    fn roll_back(&mut self, scope: &mut BinderScope<'_>, id: GangId) {
        let (gangs, timeout) = (&*scope.gangs, scope.ctx.settings.partial_gang_timeout);
        let Some(gang) = gangs.get(id) else { return };
        let rest = Backoff::new(FIRST_REST.min(timeout), LONGEST_REST);
        let until = scope.ctx.now + rest.after(gang.run.record.rollbacks.min(MAX_DOUBLINGS) + 1);
        let why = match gangs.binding_failure(gang) {
            Some(refusal) => format!("binding failed: {refusal}"),
            None => "its other members could not be placed".into(),
        };
        let seconds = timeout.as_secs_f64();
        let cause = format!("the start was half bound for {seconds}s, and was rolled back; {why}");
        let plan = |role: &Gang| {
            let (group, cause) = (role.group.as_ref()?.uid.clone(), Name::from(&cause));
            let (mut going, mut witnesses) = (Vec::new(), Vec::new());
            for member in bound_by_latest_start(gangs, role) {
                match is_witness(gangs, role, member) {
                    true => witnesses.push(member.pod.uid.clone()),
                    false => going.push(member.pod.uid.clone()),
                }
            }
            let rollback = Rollback {
                group,
                going,
                witnesses,
                until,
                cause,
            };
            (!self.rollbacks.contains_key(&role.id)).then_some((role.id, rollback))
        };
        for (id, rollback) in Vec::from_iter(started_with(gangs, gang).into_iter().filter_map(plan))
        {
            scope.gangs.note_rollback(id, until);
            evict(scope, &rollback);
            self.rollbacks.insert(id, rollback);
            scope.ctx.retry_at(until, id);
            self.continue_rollback(scope, id);
        }
    }

    fn continue_rollback(&mut self, scope: &mut BinderScope<'_>, id: GangId) {
        let Some(mut rollback) = self.rollbacks.remove(&id) else {
            return;
        };
        let group = scope.gangs.get(id).and_then(|gang| gang.group.as_deref());
        if group.is_none_or(|group| group.uid != rollback.group) {
            return;
        }
        let is_bound = |pod: &Uid| {
            (scope.gangs.member(pod)).is_some_and(|it| it.gang == id && it.state == State::Bound)
        };
        while rollback.going.pop_if(|pod| !is_bound(pod)).is_some() {}
        if rollback.going.is_empty() {
            rollback.going = rollback.witnesses.drain(..).filter(is_bound).collect();
            evict(scope, &rollback);
        }
        if !rollback.going.is_empty() || scope.ctx.now < rollback.until {
            self.rollbacks.insert(id, rollback);
        }
    }
}

fn evict(scope: &mut BinderScope<'_>, rollback: &Rollback) {
    for member in (rollback.going.iter()).filter_map(|pod| scope.gangs.member(pod)) {
        (scope.evictor).roll_back(scope.ctx, &member.pod, &rollback.cause);
    }
    scope.evictor.send(scope.ctx);
}

/// Whether a member that is bound names one that is pending, and nothing is under way to change that.
fn is_stranded(gangs: &Gangs, gang: &Gang) -> bool {
    gang.has(State::Bound)
        && gangs.roles_with(gang).all(|role| !role.has(State::Held))
        && (gang.missing() > 0 || gangs.roles_missing(gang) > 0)
        && bound_by_latest_start(gangs, gang).any(|member| is_witness(gangs, gang, member))
}

fn bound_by_latest_start<'a>(gangs: &'a Gangs, gang: &'a Gang) -> impl Iterator<Item = &'a Member> {
    gangs.members_of(gang).filter(|member| {
        let record = member.pod.start.as_ref().zip(gang.group.as_deref());
        member.state == State::Bound
            && record.is_some_and(|(start, group)| gang.run.is_latest(group, start))
    })
}

fn is_witness(gangs: &Gangs, gang: &Gang, member: &Member) -> bool {
    // A group that has been whole may have left a member pending, and one of another group says nothing.
    let unfinished = |pod: &Option<Uid>| {
        let named = gangs.get(gangs.pending_member(pod.as_ref()?)?.gang);
        named.filter(|role| !role.run.is_whole() && role.missing() > 0)
    };
    member.pod.start.as_ref().is_some_and(|start| {
        unfinished(&start.next).is_some_and(|own| own.id == gang.id)
            || unfinished(&start.next_role).is_some_and(|role| need_each_other(gangs, gang, role))
    })
}

/// Where some roles are optional, nothing stored proves that the rest never started whole.
fn need_each_other(gangs: &Gangs, gang: &Gang, other: &Gang) -> bool {
    gangs.roles_with(gang).count() <= gangs.min_groups(gang) as usize
        && gangs.roles_with(gang).any(|role| role.id == other.id)
}

/// The gang, and the roles whose starts lead to it.
fn started_with<'a>(gangs: &'a Gangs, gang: &'a Gang) -> Vec<&'a Gang> {
    let mut found = vec![gang];
    loop {
        let is_in = |id: GangId| found.iter().any(|role| role.id == id);
        let leads_in = |role: &&Gang| {
            let next = role.run.next_role().and_then(|pod| gangs.member(pod));
            let next = next.filter(|next| matches!(next.state, State::Pending | State::Bound));
            !is_in(role.id)
                && need_each_other(gangs, gang, role)
                && next.is_some_and(|next| is_in(next.gang))
        };
        let next = gangs.roles_with(gang).find(leads_in);
        match next {
            Some(role) => found.push(role),
            None => return found,
        }
    }
}
