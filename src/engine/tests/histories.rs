//! Random histories, judged after every step by the planner's independent checker.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::world::World;
use crate::model::{NodeSpec, ObservedPod, PodPhase, Shape};
use crate::planner::tests::builders::{any_nodes, any_shape, seeded};
use crate::planner::tests::checker::{most_that_fit, objection};

const GROUPS: [(&str, usize); 3] = [("a", 2), ("b", 3), ("c", 4)];

#[derive(Clone, Debug)]
enum Step {
    /// Into the group of that index, or alone.
    Add(usize, Box<Shape>, i32),
    Fail(Index),
    Delete(Index),
    AnswerBinding,
    Restart,
    Relist,
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..4usize, any_shape(), 0..2).prop_map(|(group, shape, priority)| Step::Add(group, Box::new(shape), priority)),
        1 => any::<Index>().prop_map(Step::Fail),
        2 => any::<Index>().prop_map(Step::Delete),
        5 => Just(Step::AnswerBinding),
        1 => Just(Step::Restart),
        1 => Just(Step::Relist),
    ]
}

fn take(world: &mut World, serial: usize, step: Step) {
    let names: Vec<_> = world.pods.keys().cloned().collect();
    match step {
        Step::Add(group, shape, priority) => {
            let name = GROUPS
                .get(group)
                .map_or(format!("lone{serial}"), |(group, _)| {
                    format!("{group}-{serial}")
                });
            world.add_pod_with(&name, *shape, |pod| pod.priority = priority);
        }
        Step::Fail(pod) if !names.is_empty() => {
            world.end(pod.get::<String>(&names), PodPhase::Failed)
        }
        Step::Delete(pod) if !names.is_empty() => world.delete_pod(pod.get::<String>(&names)),
        Step::AnswerBinding if !world.in_flight.is_empty() => world.answer_binding(),
        Step::Restart => world.restart(),
        Step::Relist => world.relist(),
        _ => {}
    }
}

/// The active pods, each with the node that it is bound to or being bound to.
fn places(world: &World) -> Vec<(&ObservedPod, Option<&str>)> {
    let place = |observed: &ObservedPod| {
        world
            .in_flight
            .iter()
            .find(|binding| binding.pod.uid == observed.pod.uid)
    };
    let active = world
        .pods
        .values()
        .filter(|observed| observed.pod.phase == PodPhase::Active);
    active
        .map(|observed| {
            (
                observed,
                observed
                    .pod
                    .node
                    .as_deref()
                    .or(place(observed).map(|binding| &*binding.node)),
            )
        })
        .collect()
}

fn occupants<'a>(world: &'a World, nodes: &[NodeSpec]) -> Vec<Vec<&'a Shape>> {
    let on = |node: &NodeSpec| {
        places(world)
            .into_iter()
            .filter(|(_, place)| *place == Some(&node.name))
            .map(|(pod, _)| &pod.shape)
            .collect()
    };
    nodes.iter().map(on).collect()
}

/// How many members of the group have a place, and the shapes of those that have none.
fn members<'a>(world: &'a World, group: &str) -> (usize, Vec<&'a Shape>) {
    let members = places(world)
        .into_iter()
        .filter(|(observed, _)| observed.pod.group.as_deref() == Some(group));
    let (placed, waiting): (Vec<_>, Vec<_>) = members.partition(|(_, place)| place.is_some());
    (
        placed.len(),
        waiting
            .into_iter()
            .map(|(observed, _)| &observed.shape)
            .collect(),
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn promises_hold_through_any_history(nodes in any_nodes(2..5), steps in prop::collection::vec(any_step(), 10..50)) {
        let mut world = World::with_nodes(0);
        nodes.iter().for_each(|node| world.put_node(node.clone()));
        GROUPS.iter().for_each(|(name, minimum)| world.add_group(name, *minimum as u32));

        for (serial, step) in steps.into_iter().enumerate() {
            take(&mut world, serial, step);
            let sent: BTreeSet<_> = world.in_flight.iter().map(|binding| binding.pod.uid.clone()).collect();
            world.decide();
            for (node, on) in nodes.iter().zip(occupants(&world, &nodes)) {
                for (index, pod) in on.iter().enumerate() {
                    prop_assert_eq!(objection(node, &on[..index], pod), None);
                }
            }
            for (group, minimum) in GROUPS {
                let mut new = world.in_flight.iter().filter(|binding| !sent.contains(&binding.pod.uid));
                let started = new.any(|binding| binding.pod.key.name.starts_with(&format!("{group}-")));
                prop_assert!(!started || members(&world, group).0 >= minimum, "{group} was started in part");
            }
        }

        world.wait(Duration::from_secs(3600));
        prop_assert_eq!(world.engine.cluster.hold_count(), 0);
        for (observed, _) in places(&world).into_iter().filter(|(_, place)| place.is_none()) {
            prop_assert!(observed.pod.notice.is_some(), "{} waits without a reason", observed.pod.key);
            let (needed, waiting) = match GROUPS.iter().find(|(group, _)| observed.pod.group.as_deref() == Some(group)) {
                Some((group, minimum)) => {
                    let (placed, waiting) = members(&world, group);
                    prop_assert_eq!(world.reports[*group].counts.pending as usize, waiting.len());
                    (minimum.saturating_sub(placed).max(1), waiting)
                }
                None => (1, vec![&observed.shape]),
            };
            let room = most_that_fit(&nodes, &mut occupants(&world, &nodes), &waiting);
            prop_assert!(room < needed, "{} could run", observed.pod.key);
        }

        let names: Vec<_> = world.pods.keys().cloned().collect();
        names.iter().for_each(|name| world.delete_pod(name));
        GROUPS.iter().for_each(|(name, _)| world.delete_group(name));
        world.run();
        prop_assert_eq!((world.engine.pods.len(), world.engine.gangs.iter().count()), (0, 0));
        prop_assert!(world.engine.cluster.nodes().all(|(_, node)| node.usage.is_empty()));
    }
}
