//! A group's current run: who has succeeded, and how far its latest start got.

use super::members::{Member, Members, State};
use crate::model::{Group, RunRecord, Set, StartRecord, Time, Uid};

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
    /// The latest binding, or when the run was taken up.
    progress_at: Time,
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
        match (before, member.state) {
            (Some(before), after) if before == after => {}
            (_, State::Bound) => self.progress_at = now,
            (_, State::Succeeded) => {
                // A pod that Muster did not bind says nothing of its run, so only the first can claim it.
                let unrecorded = record.is_none()
                    && self.record.number == 1
                    && member.pod.created >= group.created;
                if before.is_some() || ours.is_some() || unrecorded {
                    member.history.credited_in = Some(self.epoch);
                    self.record.succeeded = self.record.succeeded.saturating_add(1);
                }
            }
            _ => {}
        }
    }

    /// A success still counts once its pod has gone.
    pub fn note_departure(&mut self, member: &Member) {
        if member.history.credited_in == Some(self.epoch) {
            self.record.succeeded_deleted = self.record.succeeded_deleted.saturating_add(1);
        }
    }

    /// Moves on to the next run, to wholeness or back from it, as the counts now demand.
    pub fn advance(&mut self, min_count: u32, members: &Members, now: Time) {
        if self.is_over(min_count, members) && members.count(State::Pending) > 0 {
            self.begin(self.record.number.saturating_add(1), now);
        }
        if self.is_met(min_count, members.count(State::Bound)) {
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
        };
        (0..chosen.len()).map(record).collect()
    }

    pub fn minimum(&self, min_count: u32) -> u32 {
        self.record
            .minimum
            .map_or(min_count, |minimum| minimum.clamp(1, min_count))
    }

    /// How many more members must be placed together.
    pub fn missing(&self, min_count: u32, members: &Members) -> u32 {
        self.minimum(min_count)
            .saturating_sub(members.placed())
            .saturating_sub(self.record.succeeded)
    }

    /// Whether `placed` members and the successes make up the minimum.
    pub fn is_met(&self, min_count: u32, placed: u32) -> bool {
        placed.saturating_add(self.record.succeeded) >= self.minimum(min_count)
    }

    pub fn is_over(&self, min_count: u32, members: &Members) -> bool {
        members.placed() == 0 && self.is_met(min_count, 0)
    }

    /// Whether nothing of the run is placed or has succeeded.
    pub fn is_fresh(&self, members: &Members) -> bool {
        members.placed() == 0 && self.record.succeeded == 0
    }

    pub fn is_whole(&self) -> bool {
        self.record.whole_start.is_some()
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
        if start.start > self.latest_start {
            self.latest_start = start.start;
            self.record.whole_start = None;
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
