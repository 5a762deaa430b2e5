//! A group's current run: who has succeeded, and how far its latest start got.

use super::members::{Member, Members, State};
use crate::model::{
    Group, HeldRecord, Name, PodPhase, RunRecord, Set, StartRecord, Tally, Time, Uid,
};

#[derive(Default)]
pub struct Run {
    pub record: RunRecord,
    /// Differs for each run of each incarnation of the group, so that credit never carries over.
    epoch: u32,
    latest_start: u32,
    /// Members that the latest start is known to have meant to bind. Empty once the gang is whole.
    intended: Set<Uid>,
    /// A member of another group that the latest start meant to bind too.
    next_role: Option<Uid>,
    /// Whether Muster has bound a member in the latest start. A tenant can bind pods itself, by `nodeName`.
    has_bound: bool,
    /// The latest binding of Muster's, or when the run was taken up.
    progress_at: Time,
    /// Of the successes that this process has seen, by task.
    successes: Tally<Option<Name>>,
    /// Members that were stopped, and that their Job takes to be complete.
    written_off: u32,
    /// What the latest start holds for the later pods of its job.
    pub held: Option<HeldRecord>,
}

impl Run {
    /// Takes up a group from its stored status and from the records on its members. Either may be
    /// behind: status is written after the fact, and pods can be deleted.
    pub fn resume(&mut self, group: &Group, latest_on_pods: u32, now: Time) {
        self.begin(latest_on_pods.max(group.stored_run.number).max(1), now);
        if self.record.number == group.stored_run.number {
            self.record = RunRecord {
                succeeded: group.stored_run.succeeded_deleted,
                ..group.stored_run
            };
            self.latest_start = self.record.whole_start.unwrap_or(0);
        }
    }

    /// Ends a [`resume`](Self::resume), once every member has been seen.
    pub fn count_unseen_successes(&mut self, group: &Group) {
        if self.record.number == group.stored_run.number {
            let unseen = group
                .stored_run
                .succeeded
                .saturating_sub(self.record.succeeded);
            self.record.succeeded += unseen;
            self.record.succeeded_deleted += unseen;
        }
    }

    /// Forgets everything, as for a group that has gone.
    pub fn reset(&mut self) {
        self.begin(0, self.progress_at);
    }

    pub fn is_resumed(&self) -> bool {
        self.record.number > 0
    }

    /// Learns from a member that is new, or that was in the state `before`.
    pub fn observe(
        &mut self,
        group: &Group,
        member: &mut Member,
        before: Option<State>,
        now: Time,
    ) {
        let record = member.pod.start.as_ref();
        let ours =
            record.filter(|start| start.group == group.uid && start.run == self.record.number);
        if let Some(start) = ours {
            self.note_start(start);
        }
        // A pod that Muster did not bind says nothing of its run, so only the first can claim it.
        let unrecorded =
            record.is_none() && self.record.number == 1 && member.pod.created >= group.created;
        let is_of_this_run = before.is_some() || ours.is_some() || unrecorded;
        let is_our_binding = member.state == State::Bound
            && (before == Some(State::Held)
                || ours.is_some_and(|it| it.start == self.latest_start));
        self.has_bound |= is_our_binding;
        match (before, member.state) {
            (Some(before), after) if before == after => {}
            (_, State::Bound) if is_our_binding => self.progress_at = now,
            (_, State::Succeeded) if is_of_this_run => {
                member.history.credited_in = Some(self.epoch);
                self.record.succeeded = self.record.succeeded.saturating_add(1);
                self.successes.add(member.pod.task.clone());
            }
            // A Job goes by the phase alone. It makes no replacement, so none must be waited for.
            (_, State::Failed)
                if is_of_this_run
                    && member.pod.phase == PodPhase::Stopped
                    && member.pod.job.is_some() =>
            {
                self.written_off += 1;
                let minimum = self.minimum(group.min_count);
                // One that is only now seen may be in the stored minimum already.
                let left = match before {
                    Some(_) => minimum.saturating_sub(1),
                    None => minimum.min(group.min_count.saturating_sub(self.written_off)),
                };
                self.record.minimum = Some(left.max(1));
            }
            _ => {}
        }
    }

    pub fn successes_of(&self, task: &Name) -> u32 {
        self.successes.count(&Some(task.clone()))
    }

    /// Those whose pods were gone before a restart, so that their task is not known.
    pub fn unattributed_successes(&self) -> u32 {
        (self.record.succeeded)
            .saturating_sub(self.successes.counts().map(|(_, count)| count).sum())
    }

    /// A success still counts once its pod has gone.
    pub fn note_departure(&mut self, member: &Member) {
        if member.history.credited_in == Some(self.epoch) {
            self.record.succeeded_deleted = self.record.succeeded_deleted.saturating_add(1);
        }
    }

    /// Moves on to the next run, if this one is over and there are new members.
    pub fn advance(&mut self, min_count: u32, members: &Members, now: Time) {
        // Only a write-off lowers the minimum of a first run. The next run asks the Job what is left.
        let is_lowered =
            self.written_off > 0 || (self.record.number == 1 && self.record.minimum.is_some());
        let has_ended = self.is_over(min_count, members) || (is_lowered && self.is_fresh(members));
        if has_ended && members.count(State::Pending) > 0 {
            self.begin(self.record.number.saturating_add(1), now);
        }
    }

    /// Moves on to wholeness, or back from it.
    pub fn follow_wholeness(&mut self, is_met: bool, members: &Members) {
        if is_met {
            self.record.whole_start = Some(self.latest_start);
            self.intended = Set::default();
        } else if self.is_fresh(members) {
            self.record.whole_start = None;
        }
    }

    /// Records that these members are about to be bound, the first `needed` of them essential, and
    /// returns what each one's Binding should say.
    pub fn record_start(
        &mut self,
        group: &Group,
        members: &Members,
        chosen: &[Uid],
        needed: usize,
        next_role: Option<&Uid>,
        now: Time,
    ) -> Vec<StartRecord> {
        let essential = if self.is_whole() {
            &[]
        } else {
            &chosen[..needed.min(chosen.len())]
        };
        if !self.is_whole() && (members.placed() == 0 || self.latest_start == 0) {
            self.latest_start = self.latest_start.saturating_add(1);
            self.intended.clear();
            self.next_role = None;
            self.has_bound = false;
            self.progress_at = now;
        }
        self.intended.extend(essential.iter().cloned());
        if next_role.is_some() {
            self.next_role = next_role.cloned();
        }
        let record = |index: usize| StartRecord {
            group: group.uid.clone(),
            run: self.record.number,
            minimum: self.record.minimum,
            start: self.latest_start,
            next: essential.get(index + 1).or(essential.first()).cloned(),
            next_role: next_role.cloned(),
            held: (self.held.as_ref().filter(|it| now < it.until)).map(|held| match index {
                0 => held.clone(),
                _ => HeldRecord {
                    until: held.until,
                    ..HeldRecord::default()
                },
            }),
        };
        (0..chosen.len()).map(record).collect()
    }

    pub fn minimum(&self, min_count: u32) -> u32 {
        self.record
            .minimum
            .map_or(min_count, |minimum| minimum.clamp(1, min_count))
    }

    /// How many members the minimum lacks beside `placed` ones and the successes, whatever their tasks.
    pub fn missing(&self, min_count: u32, placed: u32) -> u32 {
        (self.minimum(min_count).saturating_sub(placed)).saturating_sub(self.record.succeeded)
    }

    pub fn is_over(&self, min_count: u32, members: &Members) -> bool {
        members.placed() == 0 && self.missing(min_count, 0) == 0
    }

    /// Whether nothing of the run is placed or has succeeded.
    pub fn is_fresh(&self, members: &Members) -> bool {
        members.placed() == 0 && self.record.succeeded == 0
    }

    pub fn is_whole(&self) -> bool {
        self.record.whole_start.is_some()
    }

    pub fn has_bound(&self) -> bool {
        self.has_bound
    }

    pub fn intended(&self) -> impl Iterator<Item = &Uid> {
        self.intended.iter()
    }

    pub fn next_role(&self) -> Option<&Uid> {
        self.next_role.as_ref()
    }

    /// Whether the record is of the latest start.
    pub fn is_latest(&self, group: &Group, start: &StartRecord) -> bool {
        (&start.group, start.run, start.start)
            == (&group.uid, self.record.number, self.latest_start)
    }

    /// If members survive it, their start gets its time anew once the gang has rested.
    pub fn note_rollback(&mut self, rests_until: Time) {
        self.record.rollbacks = self.record.rollbacks.saturating_add(1);
        self.progress_at = rests_until;
    }

    pub fn progress_at(&self) -> Time {
        self.progress_at
    }

    fn begin(&mut self, number: u32, now: Time) {
        let record = RunRecord {
            number,
            ..RunRecord::default()
        };
        *self = Self {
            record,
            epoch: self.epoch.wrapping_add(1),
            progress_at: now,
            ..Self::default()
        };
    }

    fn note_start(&mut self, start: &StartRecord) {
        let recency =
            |held: &Option<HeldRecord>| held.as_ref().map(|it| (it.until, it.nodes.len()));
        if recency(&start.held) > recency(&self.held) {
            self.held.clone_from(&start.held);
        }
        if start.start > self.latest_start {
            self.latest_start = start.start;
            self.record.whole_start = None;
            self.has_bound = false;
            self.intended.clear();
            self.next_role = None;
        }
        if start.start == self.latest_start && start.next_role.is_some() {
            self.next_role.clone_from(&start.next_role);
        }
        if start.start == self.latest_start && !self.is_whole() {
            self.record.minimum = start.minimum;
            self.intended.extend(start.next.clone());
        }
    }
}
