//! Grants a placed pod its devices, choosing anew for the gang's earlier members if they are in its way.

use super::Devices;
use super::problem::Task;
use super::solver::Failure;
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

        if trial.prescribed_picks.is_some() {
            return false;
        }
        let involved = self.involved(trial, node, first);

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
    /// The grants that may be in the way of those from `first` on, and these themselves.
    fn involved(&self, trial: &Trial<'_>, node: NodeId, first: usize) -> Vec<usize> {
        let (grants, here) = (trial.grants(), trial.grants_on(node));
        let is_shared =
            |(grant, shape): &(Grant, ShapeRef)| shape.needs[grant.need].shared.is_some();
        // Members on other nodes are in the way only through roaming devices or a shared claim.
        if !trial.devices().has_roaming() && !here.iter().any(|index| is_shared(&grants[*index])) {
            return here.to_vec();
        }
        self.selectors().meter.spend(grants.len());
        let reaches_out =
            |it: &&(Grant, ShapeRef)| it.0.picks.iter().any(Pick::is_roaming) || is_shared(it);
        let nodes = grants[..first]
            .iter()
            .filter(reaches_out)
            .map(|it| it.0.node);
        let nodes: Set<_> = nodes.chain([node]).collect();
        (0..grants.len())
            .filter(|index| nodes.contains(&grants[*index].0.node))
            .collect()
    }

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
                prescribed: (trial.prescribed_picks.as_ref()).map(|all| {
                    let own = all.iter().find(|(need, _)| *need == grant.need);
                    own.map_or(&[][..], |(_, picks)| picks)
                }),
            })
        };
        let Some(tasks) = claims.values().map(task).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let solution = self.solve(&tasks);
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
        pick.device.is_usable_on(node.spec)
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
