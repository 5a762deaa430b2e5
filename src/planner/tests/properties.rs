//! What must hold of every plan.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::builders::{any_nodes, any_shape, ask, node, seeded};
use super::checker::{most_that_fit, objection};
use crate::model::{Cluster, GangId, Holder, Name, NodeId, NodeSpec, Shape, Shapes, Taint};
use crate::planner::diagnosis::{Verdicts, diagnose};
use crate::planner::{Ask, Planner, PlannerConfig};

const HOLDER: Holder = Holder::Gang(GangId(0));

#[derive(Clone, Debug)]
struct Case {
    nodes: Vec<NodeSpec>,
    /// Bound by another scheduler, which may have overcommitted a node.
    running: Vec<(prop::sample::Index, Shape)>,
    members: Vec<(Shape, u32)>,
}

fn any_case() -> impl Strategy<Value = Case> {
    let running = prop::collection::vec((any::<prop::sample::Index>(), any_shape()), 0..3);
    let members = prop::collection::vec((any_shape(), 1..3u32), 2..5);
    (any_nodes(1..5), running, members).prop_map(|(nodes, running, members)| Case {
        nodes,
        running,
        members,
    })
}

impl Case {
    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::default();
        for node in &self.nodes {
            cluster.put_node(node.clone());
        }
        for (node, shape) in &self.running {
            cluster.occupy(&node.get(&self.nodes).name, shape);
        }
        cluster
    }

    fn occupants(&self) -> Vec<Vec<&Shape>> {
        let mut on = vec![Vec::new(); self.nodes.len()];
        for (node, shape) in &self.running {
            on[node.index(self.nodes.len())].push(shape);
        }
        on
    }

    fn pods(&self) -> Vec<&Shape> {
        self.members
            .iter()
            .flat_map(|(shape, count)| std::iter::repeat_n(shape, *count as usize))
            .collect()
    }

    fn ask(&self, shapes: &mut Shapes, needed: usize) -> Ask {
        ask(shapes, &self.members, needed as u32)
    }
}

#[test]
fn a_gang_is_placed_exactly_when_brute_force_can_place_it() {
    let beyond_greedy = Cell::new(0);
    let outcome = TestRunner::new(seeded(4000)).run(&any_case(), |case| {
        let (mut cluster, mut shapes) = (case.cluster(), Shapes::default());
        let mut planner = Planner::new(&PlannerConfig::default());
        let most = most_that_fit(&case.nodes, &mut case.occupants(), &case.pods());

        if most < case.pods().len() {
            let mut trial = cluster.trial();
            let refusal = planner.plan(&mut trial, &case.ask(&mut shapes, most + 1));
            prop_assert!(refusal.is_err_and(|shortfall| shortfall.proved));
            prop_assert_eq!(trial.placements().count(), 0);
        }

        let ask = case.ask(&mut shapes, most);
        let greedy = planner.fill(&mut cluster.trial(), &ask);
        beyond_greedy.set(beyond_greedy.get() + u32::from(greedy < ask.needed));

        let mut trial = cluster.trial();
        prop_assert_eq!(planner.plan(&mut trial, &ask), Ok(()));
        let (mut on, mut unplaced) = (case.occupants(), case.pods());
        for (NodeId(node), shape) in trial.placements() {
            prop_assert_eq!(objection(&case.nodes[node], &on[node], shape), None);
            let member = unplaced
                .iter()
                .position(|pod| *pod == &**shape)
                .expect("only members are placed");
            on[node].push(unplaced.swap_remove(member));
        }
        prop_assert_eq!(trial.placements().count(), most);
        Ok(())
    });
    outcome.unwrap();
    assert!(
        beyond_greedy.get() > 200,
        "only {} cases needed the search",
        beyond_greedy.get()
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_diagnosis_that_is_kept_up_to_date_equals_a_fresh_one(
        case in any_case(),
        replacements in any_nodes(1..5),
        shape in any_shape(),
        distinct_taints in prop::sample::select(vec![0, 40]),
    ) {
        let (mut cluster, planner) = (case.cluster(), Planner::new(&PlannerConfig::default()));
        let (framework, mut verdicts) = (planner.framework(), Verdicts::default());
        let mut check = |cluster: &Cluster| {
            let fresh = diagnose(framework, &shape, cluster.nodes().map(|(_, node)| node));
            assert_eq!(verdicts.diagnose(framework, cluster, &shape), fresh);
        };
        check(&cluster);
        for (node, (pod, _)) in replacements.into_iter().zip(&case.members) {
            cluster.occupy(&case.nodes[0].name, pod);
            check(&cluster);
            cluster.put_node(node);
            check(&cluster);
        }
        for index in 0..distinct_taints {
            let key = Name::from(format!("tainted-{index}"));
            let mut node = node(&key, &[]);
            node.taints = vec![Taint { key, ..Taint::no_schedule("") }];
            cluster.put_node(node);
        }
        check(&cluster);
        cluster.remove_node(&case.nodes[0].name);
        check(&cluster);
    }

    #[test]
    fn dropping_a_trial_restores_the_cluster(case in any_case(), released in any::<u8>()) {
        let (mut cluster, mut shapes) = (case.cluster(), Shapes::default());
        let mut planner = Planner::new(&PlannerConfig::default());
        let mut trial = cluster.trial();
        planner.fill(&mut trial, &case.ask(&mut shapes, 3));
        let holds = trial.keep(&HOLDER);
        let before = cluster.snapshot();

        let mut trial = cluster.trial();
        for (bit, hold) in holds.into_iter().enumerate() {
            let checkpoint = trial.checkpoint();
            trial.release(hold);
            planner.fill(&mut trial, &case.ask(&mut shapes, 2));
            if released & (1 << bit) == 0 {
                trial.roll_back(checkpoint);
            }
        }
        let _ = planner.plan(&mut trial, &case.ask(&mut shapes, 4));
        drop(trial);
        prop_assert_eq!(cluster.snapshot(), before);
    }

    #[test]
    fn cached_rankings_decide_as_fresh_ones_do(case in any_case(), later in any_nodes(0..12), gone in 0..4usize) {
        let (mut cluster, mut shapes) = (case.cluster(), Shapes::default());
        let ask = case.ask(&mut shapes, 1);
        let mut warm = Planner::new(&PlannerConfig::default());
        let mut trial = cluster.trial();
        let _ = warm.plan(&mut trial, &ask);
        let holds = trial.keep(&HOLDER);

        holds.into_iter().step_by(2).for_each(|hold| cluster.release(hold, None));
        cluster.remove_node(&format!("n{gone}"));
        for node in later.into_iter().skip(2) {
            cluster.put_node(node);
        }

        let mut decide = |planner: &mut Planner| {
            let mut trial = cluster.trial();
            let outcome = planner.plan(&mut trial, &ask);
            (outcome, trial.placements().map(|(node, shape)| (node, shape.id())).collect::<Vec<_>>())
        };
        prop_assert_eq!(decide(&mut warm), decide(&mut Planner::new(&PlannerConfig::default())));
    }
}

#[test]
fn minimums_are_met_exactly_when_brute_force_can_meet_them() {
    use crate::planner::Minimum;
    let members = proptest::collection::vec((any_shape(), 1..4u32, 0..3usize), 2..4);
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    };
    proptest!(config, |(nodes in any_nodes(1..4), members in members, cuts in [0..3u32, 0..3u32, 0..3u32])| {
        let (mut cluster, mut shapes) = (Cluster::default(), Shapes::default());
        nodes.iter().for_each(|node| _ = cluster.put_node(node.clone()));
        let mut ask = Ask::all(members.iter().map(|it| (shapes.intern(it.0.clone()), it.1)));
        // Minimum 2 stands for none.
        let minimum_of = |shape: &Shape| members.iter().find(|it| it.0 == *shape).unwrap().2;
        for (index, cut) in cuts.into_iter().enumerate().take(2) {
            let own = || ask.demands.iter().filter(|it| minimum_of(&it.shape) == index);
            let needed = own().map(|it| it.count).sum::<u32>().saturating_sub(cut);
            let shapes = own().map(|it| it.shape.clone()).collect();
            ask.minimums.push(Minimum { shapes, needed });
        }
        let of_minimums: u32 = ask.minimums.iter().map(|it| it.needed).sum();
        ask.needed = (of_minimums + cuts[2]).clamp(1, ask.pending());
        let is_enough = |chosen: &[&Shape]| {
            let of = |index| chosen.iter().filter(|it| minimum_of(it) == index).count() as u32;
            chosen.len() as u32 >= ask.needed && (0..2).all(|index| of(index) >= ask.minimums[index].needed)
        };
        let all = Vec::from_iter(ask.demands.iter().flat_map(|it| std::iter::repeat_n(&*it.shape, it.count as usize)));
        let is_possible = (0..1u32 << all.len()).filter(|set| set.count_ones() == ask.needed).any(|set| {
            let chosen = Vec::from_iter((0..all.len()).filter(|at| set >> at & 1 == 1).map(|at| all[at]));
            is_enough(&chosen) && most_that_fit(&nodes, &mut vec![Vec::new(); nodes.len()], &chosen) == chosen.len()
        });

        let mut trial = cluster.trial();
        let outcome = Planner::new(&Default::default()).plan(&mut trial, &ask);
        prop_assert_eq!(outcome.as_ref().map_err(|it| it.proved).copied(), if is_possible { Ok(()) } else { Err(true) });
        prop_assert!(!is_possible || is_enough(&Vec::from_iter(trial.placements().map(|it| &**it.1))));
    });
}
