//! The planner against the checker.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::builders::{HOST, TEAM, any_hosts, any_pod, team_labels};
use super::checker::Floor;
use crate::model::{Cluster, NodeId, NodeSpec, Presence, Shape, Shapes};
use crate::planner::tests::builders::{ask, seeded};
use crate::planner::{Planner, PlannerConfig};

/// Its pods were bound by another scheduler, under no rule at all. Some are terminating.
pub fn any_floor(nodes: std::ops::Range<usize>, pods: usize) -> impl Strategy<Value = Floor> {
    let running = prop::collection::vec((any::<Index>(), any_pod(), 0..6), 0..pods);
    (any_hosts(nodes), running).prop_map(|(nodes, running)| {
        let place = |(node, mut pod, age): (Index, Shape, i32)| {
            if age == 0 {
                pod.affinity = pod
                    .affinity
                    .map(|own| own.with_presence(Presence::Terminating));
            }
            (node.index(nodes.len()), pod)
        };
        Floor {
            pods: running.into_iter().map(place).collect(),
            nodes,
        }
    })
}

/// A node's id is its index.
pub fn cluster_of(floor: &Floor) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.set_namespace(TEAM.into(), Some(team_labels()));
    for node in &floor.nodes {
        cluster.put_node(node.clone());
    }
    for (node, shape) in &floor.pods {
        cluster.occupy(&floor.nodes[*node].name, shape);
    }
    cluster
}

pub fn each_of(members: &[(Shape, u32)]) -> Vec<Shape> {
    let alike = |(shape, count): &(Shape, u32)| vec![shape.clone(); *count as usize];
    members.iter().flat_map(alike).collect()
}

#[test]
fn a_gang_is_placed_exactly_when_some_order_of_its_members_passes_every_rule() {
    let members = prop::collection::vec((any_pod(), 1..3u32), 1..4);
    let (searched, refused) = (Cell::new(0), Cell::new(0));
    let cases = (any_floor(2..5, 3), members);
    let outcome = TestRunner::new(seeded(3000)).run(&cases, |(mut floor, members)| {
        let (mut cluster, mut shapes) = (cluster_of(&floor), Shapes::default());
        let mut planner = Planner::new(&PlannerConfig::default());
        let pods = each_of(&members);
        let most = floor.most_that_fit(&pods) as u32;

        if (most as usize) < pods.len() {
            let mut trial = cluster.trial();
            let refusal = planner.plan(&mut trial, &ask(&mut shapes, &members, most + 1));
            prop_assert!(refusal.is_err_and(|shortfall| shortfall.proved));
            prop_assert_eq!(trial.placements().count(), 0);
            refused.set(refused.get() + u32::from(most > 0));
        }

        let ask = ask(&mut shapes, &members, most);
        searched.set(searched.get() + u32::from(planner.fill(&mut cluster.trial(), &ask) < most));
        let mut trial = cluster.trial();
        prop_assert_eq!(planner.plan(&mut trial, &ask), Ok(()));
        prop_assert_eq!(trial.placements().count(), most as usize);
        for (NodeId(node), shape) in trial.placements() {
            prop_assert!(floor.allows(node, shape));
            floor.pods.push((node, Shape::clone(shape)));
        }
        Ok(())
    });
    outcome.unwrap();
    let (searched, refused) = (searched.get(), refused.get());
    assert!(
        searched > 100 && refused > 500,
        "{searched} searched, {refused} refused"
    );
}

#[derive(Clone, Debug)]
enum Change {
    Bind(Index, Box<Shape>),
    End(Index),
    /// A node takes another's zone and taints.
    Copy(Index, Index),
    /// A node is deleted and comes back.
    Flap(Index),
}

fn any_change() -> impl Strategy<Value = Change> {
    let index = any::<Index>;
    prop_oneof![
        (index(), any_pod()).prop_map(|(node, pod)| Change::Bind(node, pod.into())),
        index().prop_map(Change::End),
        (index(), index()).prop_map(|(to, from)| Change::Copy(to, from)),
        index().prop_map(Change::Flap),
    ]
}

/// Compares a planner that has seen every change with the checker, and with a fresh one that looks at
/// each node.
fn follow(
    mut floor: Floor,
    pod: Shape,
    changes: Vec<Change>,
    checked: usize,
) -> Result<(), TestCaseError> {
    let (mut cluster, pod) = (cluster_of(&floor), Shapes::default().intern(pod));
    let mut warm = Planner::new(&PlannerConfig::default());
    let id = |cluster: &Cluster, node: &NodeSpec| cluster.find(&node.name).unwrap().0;
    for change in changes {
        match change {
            Change::Bind(node, other) => {
                cluster.occupy(&node.get(&floor.nodes).name, &other);
                floor.pods.push((node.index(floor.nodes.len()), *other));
            }
            Change::End(_) if floor.pods.is_empty() => {}
            Change::End(index) => {
                let (node, other) = floor.pods.swap_remove(index.index(floor.pods.len()));
                cluster.vacate(id(&cluster, &floor.nodes[node]), &other, None);
            }
            Change::Copy(to, from) => {
                let (from, to) = (from.get(&floor.nodes).clone(), to.get_mut(&mut floor.nodes));
                to.labels = from.labels.with(HOST, to.name.clone());
                to.taints = from.taints;
                cluster.put_node(to.clone());
            }
            Change::Flap(node) => {
                cluster.remove_node(&node.get(&floor.nodes).name);
                warm.best_node(&cluster.trial(), &pod);
                cluster.put_node(node.get(&floor.nodes).clone());
            }
        }
        for (index, node) in floor.nodes.iter().enumerate().take(checked) {
            let view = cluster.find(&node.name).unwrap().1;
            prop_assert_eq!(warm.framework().fits(&pod, view), floor.allows(index, &pod));
        }
        let mut trial = cluster.trial();
        let best = warm.best_node(&trial, &pod);
        trial.scope = Some(trial.nodes().map(|(id, _)| id).collect());
        prop_assert_eq!(
            best,
            Planner::new(&PlannerConfig::default()).best_node(&trial, &pod)
        );
        drop(trial);
        if let Some(node) = best.and_then(|best| cluster.name_of(best)).cloned() {
            cluster.occupy(&node, &pod);
            let index = floor.nodes.iter().position(|spec| spec.name == node);
            floor.pods.push((index.unwrap(), Shape::clone(&pod)));
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn counts_follow_pods_and_nodes(floor in any_floor(2..7, 5), pod in any_pod(), changes in prop::collection::vec(any_change(), 8)) {
        follow(floor, pod, changes, usize::MAX)?;
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_shortlist_finds_the_best_node_as_domains_grow_large(floor in any_floor(75..110, 4), pod in any_pod(), changes in prop::collection::vec(any_change(), 12)) {
        follow(floor, pod, changes, 2)?;
    }
}
