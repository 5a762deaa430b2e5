//! Grants a placed pod its devices, choosing anew for the gang's earlier members if they are in its way.

use super::Devices;
use super::solver::{self, Failure, Task};
use crate::model::{
    Grant, NodeId, OrderedMap, Pick, Resources, Set, ShapeRef, Trial, node_footprint,
};
use crate::planner::extension_points::Reserve;

/// What failed searches may cost one trial in all. Beyond it each pod is tried only on its own.
pub const MAX_WASTED_STEPS: u64 = 2_000_000;

impl Reserve for Devices {
    fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, node: NodeId) -> bool {
        let Some(view) = trial.node(node).filter(|_| !shape.needs.is_empty()) else {
            return true;
        };
        let needs: Vec<_> = (0..shape.needs.len())
            .filter(|need| shape.needs[*need].applies_on(view.spec))
            .collect();
        let first = trial.grants().len();
        for need in needs {
            trial.grant(need);
        }
        let own: Vec<usize> = (first..trial.grants().len()).collect();
        if self.follow_or_choose(trial, &own) {
            return true;
        }

        // Members on other nodes are in the way only through roaming devices or a shared claim.
        let reaches_out = |index: &usize| {
            let (grant, shape) = &trial.grants()[*index];
            grant.picks.iter().any(Pick::is_roaming) || shape.needs[grant.need].shared.is_some()
        };
        let nodes: Set<_> = (0..first)
            .filter(reaches_out)
            .map(|index| trial.grants()[index].0.node)
            .chain([node])
            .collect();
        let involved: Vec<_> = (0..trial.grants().len())
            .filter(|index| nodes.contains(&trial.grants()[*index].0.node))
            .collect();
        if involved.len() == own.len() {
            return false;
        }
        if trial.wasted_steps > MAX_WASTED_STEPS {
            trial.gave_up = true;
            return false;
        }
        involved
            .iter()
            .for_each(|index| trial.regrant(*index, Vec::new(), Resources::default()));
        self.choose(trial, &involved)
    }
}

impl Devices {
    /// Uses the devices that a shared claim has been granted already, and chooses for the other needs.
    fn follow_or_choose(&self, trial: &mut Trial<'_>, grants: &[usize]) -> bool {
        let mut open = Vec::new();
        for &index in grants {
            match leader_of(trial, index) {
                Some(leader) if !follow(trial, index, leader) => return false,
                Some(_) => {}
                None => open.push(index),
            }
        }
        self.choose(trial, &open)
    }

    /// Fills these empty grants together. Of those for one shared claim, the first gets the devices.
    fn choose(&self, trial: &mut Trial<'_>, grants: &[usize]) -> bool {
        let mut claims: OrderedMap<_, Vec<usize>> = OrderedMap::default();
        for &index in grants {
            let (grant, shape) = &trial.grants()[index];
            claims
                .entry(shape.needs[grant.need].shared.clone().ok_or(index))
                .or_default()
                .push(index);
        }
        let task = |users: &Vec<usize>| {
            let (grant, shape) = &trial.grants()[users[0]];
            let nodes = users
                .iter()
                .map(|user| trial.node(trial.grants()[*user].0.node))
                .collect::<Option<_>>()?;
            Some(Task {
                need: &shape.needs[grant.need],
                nodes,
                pod: grant.placement,
                shape,
            })
        };
        let Some(tasks) = claims.values().map(task).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let solution = solver::solve(&mut self.selectors(), &tasks);
        match solution.result {
            Ok(chosen) => claims.values().zip(chosen).all(|(users, (picks, extra))| {
                trial.regrant(users[0], picks, extra);
                users[1..].iter().all(|user| follow(trial, *user, users[0]))
            }),
            Err(failure) => {
                trial.wasted_steps += solution.steps;
                trial.gave_up |= failure == Failure::GaveUp;
                false
            }
        }
    }
}

/// The earlier grant that has the devices of the same shared claim.
fn leader_of(trial: &Trial<'_>, index: usize) -> Option<usize> {
    let claim = |(grant, shape): &(Grant, ShapeRef)| shape.needs[grant.need].shared.clone();
    let own = claim(&trial.grants()[index])?;
    trial.grants()[..index]
        .iter()
        .position(|other| !other.0.picks.is_empty() && claim(other).as_ref() == Some(&own))
}

/// Lets a pod use its leader's devices, if its node can reach them and pay their overhead.
fn follow(trial: &mut Trial<'_>, index: usize, leader: usize) -> bool {
    let ((grant, shape), (leader, _)) = (&trial.grants()[index], &trial.grants()[leader]);
    let Some(node) = trial.node(grant.node) else {
        return false;
    };
    let reaches = |pick: &Pick| {
        pick.device.reach.includes(node.spec)
            && (!pick.device.binds_to_node || leader.node == grant.node)
    };
    let devices = leader
        .picks
        .iter()
        .map(|pick| (&*pick.device, pick.allocated.share.as_deref()));
    let extra = node_footprint(devices, shape.needs[grant.need].containers);
    let fits = leader.picks.iter().all(reaches)
        && extra
            .iter()
            .all(|(resource, amount)| amount <= node.free(resource));
    trial.regrant(index, Vec::new(), extra);
    fits
}
