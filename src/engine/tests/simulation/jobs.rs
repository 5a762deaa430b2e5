//! Jobs whose members play different parts, and the operators that make pods in stages.

use super::History;
use super::cluster::is_running;
use crate::engine::tests::jobs::{stage, task};
use crate::model::StagePods;

/// Its first pod, and those that follow.
pub type StagedJob = [StagePods; 2];

impl History {
    pub(super) fn submit_job(&mut self) {
        match self.dice.below(4) {
            0 => self.add_gang_with_tasks(),
            1 => drop(self.operate()),
            _ => self.add_staged_job(),
        }
    }

    fn add_gang_with_tasks(&mut self) {
        let name = self.name("t");
        let tasks = [
            task("head", 1),
            task("a", self.dice.below(2) as u32),
            task("b", 1),
        ];
        self.note(format_args!("gang {name}: {tasks:?}"));
        self.world.priority = self.any_traits().0;
        self.world.add_group_of(&name, &tasks);
        for task in tasks.iter().rev() {
            let (count, shape) = (
                task.minimum + u32::from(task.name != "head" && self.dice.one_in(2)),
                self.any_shape(),
            );
            self.world.add_members(&name, &task.name, count, &shape);
        }
    }

    /// The later pods are a gang of their own, as a leader's workers, or join the first, as a driver's executors.
    fn add_staged_job(&mut self) {
        let (first, later, count) = (
            self.name("s"),
            self.name("s"),
            1 + self.dice.below(2) as u32,
        );
        let mut job = [
            stage(&first, 0, 1, self.any_shape()),
            stage(&later, 1, count, self.any_shape()),
        ];
        if self.dice.one_in(2) {
            job[1].group = first.as_str().into();
        }
        self.note(format_args!(
            "job {first}, and later {count} in {}",
            job[1].group
        ));
        self.world.priority = self.any_traits().0;
        self.world.add_stage(&job, 0);

        self.staged.push(job);
    }

    /// An operator makes the later pods of a job whose first runs. Returns whether one did.
    pub(super) fn operate(&mut self) -> bool {
        let first_of = |job: &StagedJob| {
            let mut pods = self.world.pods.values().map(|it| &it.pod);
            pods.find(|it| it.task.as_ref() == Some(&job[0].task) && is_running(it))
                .map(|it| it.priority)
        };
        let Some((index, priority)) = self
            .staged
            .iter()
            .enumerate()
            .find_map(|(at, job)| Some((at, first_of(job)?)))
        else {
            return false;
        };
        let job = self.staged.remove(index);
        let StagePods {
            group,
            task,
            count,
            template,
            ..
        } = &job[1];
        self.note(format_args!("{count} later pods come in {group}"));
        self.world.priority = priority;
        if *group == job[0].group {
            self.world.add_members(
                group,
                task,
                *count,
                &template.as_ref().unwrap().template.shape,
            );
        } else {
            self.world.add_stage(&job, 1);
        }

        true
    }
}
