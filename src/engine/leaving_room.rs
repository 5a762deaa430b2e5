//! Room that terminating pods are about to free, and that is waited for rather than bought.

use std::sync::Arc;
use std::time::Duration;

use super::cluster_state::ClusterState;
use super::devices::Devices;
use super::evictor::Evictor;
use super::planning::{Planning, Question};
use crate::model::{Occupant, OrderedMap, Set, Time, Trial, Uid};
use crate::planner::{Ask, ExpansionOption, Planner};

/// For so long any pod is waited for: most exit well before their grace period ends.
const SHORT_PATIENCE: Duration = Duration::from_secs(120);
/// A pod that must end within this time is waited for to its end. A new node would take as long.
const LONG_PATIENCE: Duration = Duration::from_secs(600);
/// What the kubelet needs after a grace period to remove a pod, and a controller to free its claims.
const CLEAN_UP: Duration = Duration::from_secs(15);
/// Pods that begin to terminate later than this are not waited for. In a busy cluster some always do.
const GATHERING: Duration = Duration::from_secs(10);
/// Nothing wakes a waiter when others take the room, or a pod becomes overdue.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// The pods that one shortfall waits for.
#[derive(Clone)]
pub struct LeavingRoom {
    /// When the shortfall arose.
    since: Time,
    gathers_until: Time,
    /// Until when each counts as leaving. One that has gone stays here, for the sake of its claims.
    pods: OrderedMap<Uid, Time>,
}

impl LeavingRoom {
    pub fn new(since: Time, now: Time) -> Self {
        Self {
            since,
            gathers_until: now + GATHERING,
            pods: OrderedMap::default(),
        }
    }

    /// If the pods would need fewer new nodes once the room is free, when to look again. `None` also if
    /// the cycle yields.
    pub fn is_worth_waiting_for(
        &mut self,
        now: Time,
        (cluster, evictor, devices): (&mut ClusterState, &Evictor, &Devices),
        planning: &mut Planning,
        ask: &Ask,
        options: &[ExpansionOption],
    ) -> Option<Time> {
        self.follow_pods(now, evictor);
        let mut leaving = Vec::from_iter(self.pods.keys().filter_map(|uid| {
            let pod = evictor.running().get(uid)?;
            Some(Occupant::Pod(pod.node, pod.shape.clone()))
        }));
        if ask.demands.iter().any(|it| !it.shape.needs.is_empty()) {
            let has_just_gone = |user| now < self.since + CLEAN_UP && !cluster.is_active(user);
            let leaves = |user| self.pods.contains_key(user) || has_just_gone(user);
            let claims = (devices.reserved_claims()).filter(|(users, _)| users.iter().all(leaves));
            let freed = claims.flat_map(|(_, devices)| devices.iter().cloned());
            leaving.extend(freed.map(|device| Occupant::Device(Arc::new(device))));
        }
        if leaving.is_empty() {
            return None;
        }
        let (planner, mut trial) = cluster.plan();
        let saves_nodes = planning.ask(
            (planner, &mut trial),
            |planner, trial| saves_nodes(planner, trial, &leaving, ask, options),
            || SavesNodes {
                pods: self.pods.keys().cloned().collect(),
                leaving: leaving.clone(),
                ask: ask.clone(),
                options: options.to_vec(),
            },
        )?;
        let next = (now + LOOK_AGAIN_AFTER).whole_seconds();
        saves_nodes.then(|| self.pods.values().copied().fold(next, Time::min))
    }

    fn follow_pods(&mut self, now: Time, evictor: &Evictor) {
        for (pod, grace_ends) in evictor.terminating() {
            if now < self.gathers_until || self.pods.contains_key(pod) {
                let until = match grace_ends <= self.since + LONG_PATIENCE {
                    true => grace_ends + CLEAN_UP,
                    false => self.since + SHORT_PATIENCE,
                };
                self.pods.insert(pod.clone(), until);
            }
        }
        self.pods.retain(|_, until| now < *until);
    }
}

struct SavesNodes {
    pods: Set<Uid>,
    leaving: Vec<Occupant>,
    ask: Ask,
    options: Vec<ExpansionOption>,
}

impl Question for SavesNodes {
    type Answer = bool;

    fn answer(&self, planner: &mut Planner, trial: &mut Trial<'_>) -> bool {
        saves_nodes(planner, trial, &self.leaving, &self.ask, &self.options)
    }

    fn is_same(&self, earlier: &Self) -> bool {
        self.ask == earlier.ask && self.pods.is_subset(&earlier.pods)
    }
}

/// The trial stays as it was.
fn saves_nodes(
    planner: &mut Planner,
    trial: &mut Trial<'_>,
    leaving: &[Occupant],
    ask: &Ask,
    options: &[ExpansionOption],
) -> bool {
    let start = trial.checkpoint();
    let mut nodes_without = |gone: &[Occupant]| {
        gone.iter().for_each(|it| trial.suppose(it.clone(), false));
        let plan = planner.provision(trial, ask, options);
        trial.roll_back(start);
        plan.map_or(usize::MAX, |purchases| purchases.len())
    };
    nodes_without(leaving) < nodes_without(&[])
}
