//! The minimum of each task of a gang: spare members of one never stand in for another's.

use super::{Gang, Gangs, Member, State};
use crate::model::{Name, OrderedMap};

/// How many more members of one task must be placed.
#[derive(Clone, Copy, Debug)]
pub struct TaskNeed<'a> {
    pub name: &'a Name,
    pub missing: u32,
    pub unit: u32,
}

impl Gang {
    /// For each of the group's tasks, and for a leader that waits, whether or not the group lists it.
    pub fn task_needs(&self) -> impl Iterator<Item = TaskNeed<'_>> {
        self.task_needs_with(true)
    }

    /// `counts_held` is whether members that are about to be bound are as good as bound.
    pub(super) fn task_needs_with(&self, counts_held: bool) -> impl Iterator<Item = TaskNeed<'_>> {
        let group = self.group.as_deref().filter(|it| !it.basic);
        let tasks = group.map_or(&[][..], |group| &group.tasks);
        // A run with a minimum of its own is one that so many members are known to sit out.
        let sitting_out = self
            .min_count()
            .saturating_sub(self.run.minimum(self.min_count()));
        let mut unattributed = self
            .run
            .unattributed_successes()
            .saturating_add(sitting_out);

        let listed = tasks.iter().map(move |task| {
            let counts = self.members.of_task(&task.name);
            let has = counts.bound + self.run.successes_of(&task.name);
            let absent = task
                .minimum
                .saturating_sub(has + counts.held + counts.pending)
                .min(unattributed);
            unattributed -= absent;
            TaskNeed {
                name: &task.name,
                missing: (task.minimum)
                    .saturating_sub(has + absent + counts.held * u32::from(counts_held)),
                unit: task.unit,
            }
        });
        let leading = (self.members.tasks().take_while(move |_| group.is_some())).filter(
            move |(name, it)| {
                let is_listed = || {
                    tasks
                        .iter()
                        .any(|task| task.name == **name && task.minimum > 0)
                };
                it.leading > 0 && it.bound + it.held == 0 && !is_listed()
            },
        );
        listed.chain(leading.map(|(name, _)| TaskNeed {
            name,
            missing: 1,
            unit: 1,
        }))
    }

    /// The tasks whose replicas have several members, and that have some to place.
    pub fn tasks_with_units(&self) -> impl Iterator<Item = TaskNeed<'_>> {
        (self.task_needs()).filter(|it| it.unit > 1 && self.members.of_task(it.name).ready > 0)
    }
}

impl Gangs {
    /// The task's ready members that would make a replica whole, replica by replica and the best first.
    /// Where pods do not say which is theirs, any will do.
    pub fn whole_replicas<'a>(
        &'a self,
        gang: &'a Gang,
        task: TaskNeed<'_>,
    ) -> Vec<Vec<&'a Member>> {
        let mut by_name = OrderedMap::<Option<&Name>, (u32, Vec<&Member>)>::default();
        for member in self
            .members_of(gang)
            .filter(|it| it.pod.task.as_ref() == Some(task.name))
        {
            let (placed, ready) = by_name
                .entry(member.pod.part.as_ref().map(|it| &it.replica))
                .or_default();
            *placed += u32::from(matches!(member.state, State::Bound | State::Held));
            ready.extend(member.is_ready().then_some(member));
        }
        let mut replicas = Vec::new();
        for (placed, mut ready) in by_name.into_values() {
            ready.sort_unstable_by_key(|it| it.rank());
            if let Some((first, rest)) =
                ready.split_at_checked((task.unit - placed % task.unit) as usize)
            {
                replicas.push(first.to_vec());
                replicas.extend(rest.chunks_exact(task.unit as usize).map(<[_]>::to_vec));
            }
        }
        replicas.sort_unstable_by_key(|it| (it.len(), it[0].rank()));
        replicas
    }
}
