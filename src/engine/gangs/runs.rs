//! Moves each gang's run on, as its members, its Jobs and its starts demand.

use super::{Gang, Gangs, State};
use crate::engine::context::Ctx;
use crate::model::{GangId, HeldRecord, StartRecord, Time, Uid};

impl Gangs {
    pub fn jobs(&self) -> impl Iterator<Item = &Uid> {
        self.remaining_completions.keys()
    }

    pub fn set_remaining_completions(&mut self, job: Uid, remaining: Option<u32>) {
        let old = match remaining {
            Some(remaining) => self.remaining_completions.insert(job, remaining),
            None => self.remaining_completions.remove(&job),
        };
        if old != remaining {
            self.dirty.extend(self.following_jobs.iter().copied());
        }
    }

    pub fn advance_run(&mut self, ctx: &Ctx, id: GangId) {
        self.following_jobs.swap_remove(&id);
        let gang = self.by_id.get_mut(&id).map(Box::as_mut);
        let Some(Gang {
            group: Some(group),
            members,
            run,
            ..
        }) = gang
        else {
            return;
        };
        if !run.is_resumed() {
            let starts =
                (members.all()).filter_map(|pod| self.members.get(pod)?.pod.start.as_ref());
            let own = starts.filter(|start| start.group == group.uid);
            run.resume(group, own.map(|it| it.run).max().unwrap_or(0), ctx.now);
            for pod in members.all() {
                if let Some(member) = self.members.get_mut(pod) {
                    run.observe(group, member, None, ctx.now);
                }
            }
            run.count_unseen_successes(group);
        }
        run.advance(group.min_count, members, ctx.now);
        // A Job's last wave can be smaller than the gang. A Job without a success is no last wave
        // but a new job, whose other roles may be yet to come.
        if run.record.number > 1 && run.is_fresh(members) && members.count(State::Pending) > 0 {
            self.following_jobs.insert(id);
            let remaining = members.pending_jobs().try_fold(0u32, |sum, job| {
                Some(sum.saturating_add(*self.remaining_completions.get(job?)?))
            });
            run.record.minimum = remaining.filter(|left| (1..group.min_count).contains(left));
        }
        self.change(id, |gang| {
            gang.run.follow_wholeness(gang.is_met(), &gang.members)
        });
    }

    /// For the next [`record_start`](Self::record_start).
    pub fn record_held(&mut self, id: GangId, held: HeldRecord) {
        self.change(id, |gang| gang.run.held = Some(held));
    }

    /// Returns what the Binding of each `chosen` member should say; nothing for a lone pod.
    pub fn record_start(
        &mut self,
        ctx: &Ctx,
        id: GangId,
        chosen: &[Uid],
        needed: u32,
        next_role: Option<&Uid>,
    ) -> Vec<StartRecord> {
        let Some(Gang {
            group: Some(group),
            members,
            run,
            ..
        }) = self.get_mut(id)
        else {
            return Vec::new();
        };
        run.record_start(group, members, chosen, needed as usize, next_role, ctx.now)
    }

    pub fn note_rollback(&mut self, id: GangId, rests_until: Time) {
        self.change(id, |gang| gang.run.note_rollback(rests_until));
    }

    pub fn forget_rollbacks(&mut self, id: GangId) {
        self.change(id, |gang| gang.run.record.rollbacks = 0);
    }
}
