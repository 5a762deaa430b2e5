//! Undoes a start that has stayed half bound for too long.

use std::time::Duration;

use super::gang::Gang;
use super::members::{Member, State};
use super::notices::condition;
use super::{Effect, Engine, Eviction, Timer, pods};
use crate::model::{GangId, Map, Name, Time, Uid, Wait};

const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// The gangs whose members are being deleted, or that rest after it.
#[derive(Default)]
pub struct Rollbacks(Map<GangId, Rollback>);

struct Rollback {
    group: Uid,
    /// Evicted, and perhaps not yet seen to be leaving.
    going: Vec<Uid>,
    /// The members whose records prove the start unfinished. They go last, so that a crash in the
    /// middle leaves the proof to the next process.
    witnesses: Vec<Uid>,
    until: Time,
    cause: Name,
}

impl Rollbacks {
    pub fn wait_of(&self, gang: GangId) -> Option<Wait> {
        Some(Wait::RolledBack(self.0.get(&gang)?.cause.clone()))
    }
}

impl Engine {
    pub(super) fn follow_rollback(&mut self, id: GangId) {
        if self.rollbacks.0.contains_key(&id) {
            self.continue_rollback(id);
        }
        let gang = self.gangs.get(id);
        let Some(gang) =
            gang.filter(|gang| gang.group.is_some() && !self.rollbacks.0.contains_key(&id))
        else {
            return;
        };
        if gang.run.is_whole() && self.is_cast_bound(gang) {
            self.change_gangs(&[id], |gang| gang.run.record.rollbacks = 0);
        } else if let Some(end) = self
            .precedence_ends(gang)
            .filter(|_| self.is_stranded(gang))
        {
            if self.now < end {
                self.timers.insert((end, Timer::Gang(id)));
            } else {
                self.roll_back(id);
            }
        }
    }

    /// The rollback goes on without a member that may not be deleted.
    pub(super) fn spare_from_rollback(&mut self, pod: &Uid) {
        if let Some(id) = pods::member(&self.pods, pod).map(|member| member.gang)
            && let Some(rollback) = self.rollbacks.0.get_mut(&id)
        {
            rollback.going.retain(|other| other != pod);
            self.stale.insert(id);
        }
    }

    fn is_cast_bound(&self, gang: &Gang) -> bool {
        let whole = self
            .gangs
            .roles_with(gang)
            .filter(|role| role.run.is_whole());
        whole.count() >= self.min_groups(gang) as usize
    }

    /// Whether a member that is bound names one that is pending, and nothing is under way to change that.
    fn is_stranded(&self, gang: &Gang) -> bool {
        let mut roles = self.gangs.roles_with(gang);
        gang.members.count(State::Bound) > 0
            && roles.all(|role| role.members.count(State::Held) == 0)
            && (gang.missing() > 0 || self.roles_missing(gang) > 0)
            && self
                .bound_by_latest_start(gang)
                .any(|member| self.is_witness(gang, member))
    }

    fn bound_by_latest_start<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Member> {
        let members = gang
            .members
            .all()
            .filter_map(|uid| pods::member(&self.pods, uid));
        members.filter(|member| {
            let record = member.pod.start.as_ref().zip(gang.group.as_deref());
            member.state == State::Bound
                && record.is_some_and(|(start, group)| gang.run.is_latest(group, start))
        })
    }

    fn is_witness(&self, gang: &Gang, member: &Member) -> bool {
        let Some(start) = &member.pod.start else {
            return false;
        };
        let named = |uid: &Option<Uid>| {
            let member = pods::member(&self.pods, uid.as_ref()?)?;
            self.gangs
                .get(member.gang)
                .filter(|_| member.state == State::Pending)
        };
        // A group that has been whole may have left a member pending, and one of another group says nothing.
        let is_unfinished = |role: &Gang| !role.run.is_whole() && role.missing() > 0;
        named(&start.next).is_some_and(|own| own.id == gang.id && is_unfinished(own))
            || named(&start.next_role)
                .is_some_and(|role| self.need_each_other(gang, role) && is_unfinished(role))
    }

    /// Where some roles are optional, nothing stored proves that the rest never started whole.
    fn need_each_other(&self, gang: &Gang, other: &Gang) -> bool {
        let mut roles = self.gangs.roles_with(gang);
        roles.clone().count() <= self.min_groups(gang) as usize
            && roles.any(|role| role.id == other.id)
    }

    /// The gang, and the roles whose starts lead to it.
    fn started_with<'a>(&'a self, gang: &'a Gang) -> Vec<&'a Gang> {
        let mut gang_set = vec![gang];
        loop {
            let is_in = |id: GangId| gang_set.iter().any(|role| role.id == id);
            let leads_in = |role: &&Gang| {
                let next = role
                    .run
                    .next_role()
                    .and_then(|uid| pods::member(&self.pods, uid));
                let next = next.filter(|next| matches!(next.state, State::Pending | State::Bound));
                !is_in(role.id)
                    && self.need_each_other(gang, role)
                    && next.is_some_and(|next| is_in(next.gang))
            };
            let mut roles = self.gangs.roles_with(gang);
            match roles.find(leads_in) {
                Some(role) => gang_set.push(role),
                None => return gang_set,
            }
        }
    }

    fn roll_back(&mut self, id: GangId) {
        let Some(gang) = self.gangs.get(id) else {
            return;
        };
        let timeout = self.settings.partial_gang_timeout;
        let doublings = gang.run.record.rollbacks.min(10);
        let until = self.now + LONGEST_REST.min(FIRST_REST.min(timeout) * (1 << doublings));
        let why = match self.refusal_in_cast(gang) {
            Some(refusal) => format!("binding failed: {refusal}"),
            None => "its other members could not be placed".into(),
        };
        let cause = Name::from(format!(
            "the start was half bound for {}s, and was rolled back; {why}",
            timeout.as_secs_f64()
        ));
        let plan = |role: &Gang| {
            let members = self.bound_by_latest_start(role);
            let (witnesses, others): (Vec<_>, Vec<_>) =
                members.partition(|member| self.is_witness(role, member));
            let uids = |members: Vec<&Member>| {
                members
                    .iter()
                    .map(|member| member.pod.uid.clone())
                    .collect()
            };
            let rollback = Rollback {
                group: role.group.as_ref()?.uid.clone(),
                going: uids(others),
                witnesses: uids(witnesses),
                until,
                cause: cause.clone(),
            };
            (!self.rollbacks.0.contains_key(&role.id)).then_some((role.id, rollback))
        };
        for (id, rollback) in Vec::from_iter(self.started_with(gang).into_iter().filter_map(plan)) {
            self.change_gangs(&[id], |gang| gang.run.note_rollback(until));
            self.evict_members(&rollback.going, &rollback.cause);
            self.rollbacks.0.insert(id, rollback);
            self.timers.insert((until, Timer::Gang(id)));
            self.continue_rollback(id);
        }
    }

    /// Why a binding of the gang's, or of another role's, last failed.
    pub(super) fn refusal_in_cast(&self, gang: &Gang) -> Option<Name> {
        self.gangs
            .roles_with(gang)
            .find_map(|role| match &role.wait {
                Some(Wait::BindingFailed(why)) => Some(why.clone()),
                _ => None,
            })
    }

    fn continue_rollback(&mut self, id: GangId) {
        let Some(mut rollback) = self.rollbacks.0.remove(&id) else {
            return;
        };
        let group = self.gangs.get(id).and_then(|gang| gang.group.as_deref());
        if group.is_none_or(|group| group.uid != rollback.group) {
            return;
        }
        let is_bound = |uid: &Uid| {
            pods::member(&self.pods, uid)
                .is_some_and(|member| member.gang == id && member.state == State::Bound)
        };
        while rollback.going.pop_if(|uid| !is_bound(uid)).is_some() {}
        if rollback.going.is_empty() {
            rollback.going = rollback.witnesses.drain(..).filter(is_bound).collect();
            self.evict_members(&rollback.going, &rollback.cause);
        }
        if !rollback.going.is_empty() || self.now < rollback.until {
            self.rollbacks.0.insert(id, rollback);
        }
    }

    fn evict_members(&mut self, members: &[Uid], cause: &Name) {
        let staying = (members.iter()).filter(|uid| !self.stakes.is_leaving(uid, self.now));
        for member in staying.filter_map(|uid| pods::member(&self.pods, uid)) {
            self.effects.push(Effect::Evict(Box::new(Eviction {
                pod: (&member.pod).into(),
                condition: condition("PartialGangTimeout", cause.clone()),
                event: condition("StartRolledBack", cause.clone()),
            })));
        }
    }
}
