//! Promise 11, through histories in which every victim is made again at once.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;

use super::queues::{HOUR, gpus, label};
use super::world::World;
use crate::model::ObservedPod;
use crate::planner::tests::builders::{GPU, seeded, shape};

const NODES: usize = 8;
const SECOND: Duration = Duration::from_secs(1);
/// `a` and `b` are the children of `p`.
const LEAVES: [&str; 4] = ["a", "b", "c", "d"];

/// In nodes.
#[derive(Clone, Debug)]
struct Team {
    quota: usize,
    limit: Option<usize>,
    weight: u32,
}

#[derive(Clone, Debug)]
enum Step {
    Submit {
        team: usize,
        minimum: u32,
        spare: u32,
        priority: i32,
    },
    Finish(usize),
    Wait(u32),
    Restart,
}

fn any_team() -> impl Strategy<Value = Team> {
    (0..3_usize, prop::option::of(0..4_usize), 1..4_u32).prop_map(|(quota, more, weight)| Team {
        quota,
        limit: more.map(|it| quota + it),
        weight,
    })
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..4_usize, 1..4_u32, 0..3_u32, 0..3).prop_map(|(team, minimum, spare, priority)| {
            Step::Submit { team, minimum, spare, priority }
        }),
        1 => any::<usize>().prop_map(Step::Finish),
        2 => (1..90_u32).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ]
}

struct History {
    world: World,
    teams: Vec<Team>,
    /// Each pod as its owner makes it, with its team.
    wanted: BTreeMap<String, (usize, i32)>,
    judged: usize,
}

impl History {
    fn running(&self, team: usize) -> impl Iterator<Item = (&String, &ObservedPod)> {
        let pods = self.world.pods.iter().filter(|it| it.1.pod.node.is_some());
        pods.filter(move |it| it.0.starts_with(LEAVES[team]))
    }

    fn staying(&self, team: usize) -> usize {
        self.running(team).filter(|it| !it.1.pod.deleting).count()
    }

    /// Judges the world after each step of the engine.
    fn wait(&mut self, duration: Duration) {
        let end = self.world.now + duration;
        for _ in 0..20_000 {
            for (name, (_, priority)) in &self.wanted {
                if !self.world.pods.contains_key(name) {
                    self.world
                        .add_pod_with(name, shape(&[(GPU, 8)]), |pod| pod.priority = *priority);
                }
            }
            let before = [0, 1, 2, 3].map(|team| self.staying(team));
            let has_moved = self.world.step();
            self.judge(before);
            let victims = self.world.pods.iter().filter(|it| it.1.pod.deleting);
            let victims = Vec::from_iter(victims.map(|it| it.0.clone()));
            victims.iter().for_each(|it| self.world.delete_pod(it));
            if !(has_moved || !victims.is_empty() || self.world.tick(end)) {
                self.world.now = self.world.now.max(end);
                return;
            }
        }
        panic!("the history does not settle: {:?}", self.world.evicted);
    }

    fn judge(&mut self, before: [usize; 4]) {
        for (team, Team { limit, .. }) in self.teams.iter().enumerate() {
            assert!(
                limit.is_none_or(|it| self.running(team).count() <= it),
                "{team} is past its limit"
            );
        }
        for victim in &self.world.evicted[self.judged..] {
            let (team, priority) = self.wanted[victim];
            let is_outranked = (self.wanted.iter()).any(|(name, (own, other))| {
                *own == team
                    && *other > priority
                    && self
                        .world
                        .pods
                        .get(name)
                        .is_some_and(|it| it.pod.node.is_none())
            });
            assert!(
                before[team] > self.teams[team].quota || is_outranked,
                "{victim} was within its quota"
            );
        }
        self.judged = self.world.evicted.len();
    }

    fn take(&mut self, serial: usize, step: Step) {
        match step {
            Step::Submit {
                team,
                minimum,
                spare,
                priority,
            } => {
                let name = format!("{}{serial}", LEAVES[team]);
                (self.world).add_group_with(&name, minimum, |it| it.queue = label(LEAVES[team]));
                (self.wanted).extend(
                    (0..minimum + spare).map(|at| (format!("{name}-{at}"), (team, priority))),
                );
            }
            Step::Finish(choice) => {
                let groups = Vec::from_iter(self.world.groups.keys().cloned());
                if let Some(name) = groups.get(choice % groups.len().max(1)) {
                    let prefix = format!("{name}-");
                    for (pod, _) in
                        Vec::from_iter(self.wanted.extract_if(.., |it, _| it.starts_with(&prefix)))
                    {
                        self.world.delete_pod(&pod);
                    }
                    self.world.delete_group(name);
                }
            }
            Step::Wait(minutes) => self.wait(minutes * 60 * SECOND),
            Step::Restart => self.world.restart(),
        }
        self.wait(3 * SECOND);
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn limits_hold_quotas_are_had_and_reclaiming_settles(
        teams in prop::collection::vec(any_team(), 4),
        steps in prop::collection::vec(any_step(), 1..16),
        reserves: bool,
    ) {
        let mut world = World::with_nodes(NODES);
        (world.market.reserve_after, world.exits_are_slow) = (reserves.then_some(300 * SECOND), true);
        world.restart();
        let in_gpus = |nodes: usize| 8 * nodes as i128;
        world.put_queue("p", gpus(in_gpus(teams[0].quota + teams[1].quota), None), |_| {});
        for (at, team) in teams.iter().enumerate() {
            world.put_queue(LEAVES[at], gpus(in_gpus(team.quota), team.limit.map(in_gpus)), |it| {
                (it.weight, it.parent) = (team.weight, (at < 2).then(|| "p".into()))
            });
        }
        let mut history = History { world, teams, wanted: BTreeMap::new(), judged: 0 };
        steps.into_iter().enumerate().for_each(|(serial, step)| history.take(serial, step));
        history.wait(6 * HOUR);
        let evicted = history.world.evicted.len();
        history.wait(6 * HOUR);
        prop_assert_eq!(&history.world.evicted[evicted..], [""; 0]);

        for (name, group) in &history.world.groups {
            let team = LEAVES.iter().position(|it| name.starts_with(it)).unwrap();
            let prefix = format!("{name}-");
            let bound = history.running(team).filter(|it| it.0.starts_with(&prefix)).count();
            let wanted = history.wanted.keys().filter(|it| it.starts_with(&prefix)).count();
            let next = (group.min_count as usize).saturating_sub(bound).max(1);
            let Team { quota, limit, .. } = history.teams[team];
            // Room under a limit may be kept for an older gang.
            let is_kept = reserves && limit.is_some();
            prop_assert!(
                bound == wanted || history.staying(team) + next > quota || is_kept,
                "{} is within its quota, and waits", name
            );
        }
    }
}
