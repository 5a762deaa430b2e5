//! The promises about tasks and stages.

use super::super::cluster::is_running;
use super::Judge;
use crate::engine::tests::world::World;
use crate::engine::{Binding, Object};
use crate::model::{Group, Name, NodeSpec, Pod, PodPhase, Shape, StagePods, Uid};
use crate::planner::tests::checker::most_that_fit;

impl Judge {
    pub fn task_successes(&self, group: &Name, task: &Name) -> usize {
        (self
            .task_successes
            .get(&(group.clone(), Some(task.clone()))))
        .map_or(0, |it| it.len())
    }

    /// Promise 1, for each task. A success may count for any, since a restart forgets whose it was.
    pub(super) fn check_tasks(&self, group: &Group) {
        let name = &group.key.name;
        let missing = group
            .tasks
            .iter()
            .map(|task| (task.minimum as usize).saturating_sub(self.placed_in(name, &task.name)));
        assert!(
            missing.sum::<usize>() <= self.successes(name),
            "{name} is started without a task's minimum"
        );
    }

    /// Promises 2 and 6: a first stage starts only with room for the rest, and no equal takes that room.
    pub(super) fn check_stages(&self, world: &World, binding: &Binding) {
        let process = &self.process;
        let new = process.pod(&binding.pod.uid);
        for group in process.groups() {
            let Some([first, later]) = group.stages.as_ref().map(|it| it.pod_sets.as_slice())
            else {
                continue;
            };
            let due = self.due(later);
            if first.group != group.key.name || due.is_empty() {
                continue;
            }
            let fits = |new| self.fit_beside(&due, &binding.pod.uid, new);
            if new.pod.task.as_ref() == Some(&first.task) {
                let is_a_start = process.placed(group) == 0;
                assert!(
                    !is_a_start || fits(Some((&binding.node, &new.shape))),
                    "{} starts without room for the rest",
                    group.key
                );
                continue;
            }
            let holds_against = |pod: &Pod| {
                let held = pod
                    .start
                    .as_ref()
                    .filter(|it| it.group == group.uid)
                    .and_then(|it| it.held.as_ref());
                is_running(pod) && !pod.deleting && held.is_some_and(|it| world.now < it.until)
            };
            let mut pods = process.pods().map(|it| &it.pod);
            let holder = pods.find(|it| it.task.as_ref() == Some(&first.task) && holds_against(it));
            // Higher priority may take the room, and what is found again may be another's by then.
            let is_unrivalled =
                |holder: &Pod| process.pods().all(|it| it.pod.priority <= holder.priority);
            let has_come = world
                .pods
                .values()
                .any(|it| it.pod.task.as_ref() == Some(&later.task));
            if holder.is_some_and(is_unrivalled) && self.upsets == 0 && !has_come && fits(None) {
                assert!(
                    fits(Some((&binding.node, &new.shape))),
                    "{} takes the room held for {}",
                    new.pod.key,
                    group.key
                );
            }
        }
    }

    fn placed_in(&self, group: &Name, task: &Name) -> usize {
        let process = &self.process;
        let own = process
            .pods()
            .map(|it| &it.pod)
            .filter(|it| (it.group.as_ref(), it.task.as_ref()) == (Some(group), Some(task)));
        own.filter(|it| (is_running(it) && !it.deleting) || process.intents.contains_key(&it.uid))
            .count()
    }

    /// The later pods that need room, if none of them has ever been seen.
    fn due<'a>(&self, later: &'a StagePods) -> Vec<&'a Shape> {
        let is_seen = self.process.pods().any(|it| {
            it.pod.task.as_ref() == Some(&later.task) && it.pod.phase == PodPhase::Active
        });
        let is_due = !is_seen && self.task_successes(&later.group, &later.task) == 0;
        vec![
            &later.template.as_ref().unwrap().template.shape;
            later.count as usize * usize::from(is_due)
        ]
    }

    fn fit_beside(&self, pods: &[&Shape], but: &Uid, new: Option<(&Name, &Shape)>) -> bool {
        let nodes = self
            .process
            .objects
            .values()
            .filter_map(|object| match object {
                Object::Node(node) => Some(NodeSpec::clone(node)),
                _ => None,
            });
        let nodes = Vec::from_iter(nodes);
        let mut on = Vec::from_iter(nodes.iter().map(|node| {
            let mut shapes = self.process.occupants(&node.name, but);
            shapes.extend(new.filter(|it| *it.0 == node.name).map(|it| it.1));
            shapes
        }));
        most_that_fit(&nodes, &mut on, pods) == pods.len()
    }
}
