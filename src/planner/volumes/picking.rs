//! Picks a volume for each need of a placed pod, and picks anew for earlier members that are in its way.
//!
//! That is a bipartite matching, grown by one augmenting path at a time. So if the members can all
//! have volumes on the nodes that they have been given, they get them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::VolumeAvailability;
use crate::model::{
    Amount, Map, NodeId, NodeSpec, ShapeRef, Source, StorageCapacity, Taker, Trial, Volume,
    VolumeNeed,
};
use crate::planner::devices::MAX_WASTED_STEPS;
use crate::planner::extension_points::Reserve;

impl Reserve for VolumeAvailability {
    fn reserve(&self, trial: &mut Trial<'_>, shape: &ShapeRef, _: NodeId) -> bool {
        (0..shape.volume_needs().len()).all(|need| {
            let Some(own) = trial.add_volume_pick(need) else {
                return false;
            };
            let Some(claim) = UnboundClaim::at(trial, own) else {
                return false;
            };
            let (first, source) = (
                claim.first,
                trial.volume_picks()[claim.first].source.as_ref(),
            );
            if claim.is_split {
                return false;
            }
            // The node of the last pod to name the claim is the only one that can be a problem.
            if source
                .zip(claim.nodes.last())
                .is_some_and(|(source, node)| claim.can_use(source, node))
            {
                return true;
            }
            trial.set_volume_source(first, None);
            seat(trial, first)
        })
    }
}

/// A need, with all the trial's pods that share it.
struct UnboundClaim<'a> {
    trial: &'a Trial<'a>,
    need: &'a VolumeNeed,
    /// The pick that has its volume.
    first: usize,
    nodes: Vec<&'a NodeSpec>,
    /// Whether its pods must be on one node, and are not.
    is_split: bool,
}

impl<'a> UnboundClaim<'a> {
    fn at(trial: &'a Trial<'a>, pick: usize) -> Option<Self> {
        let (node, need) = trial.volume_need(pick);
        let shares_it = |other: &usize| trial.volume_need(*other).1.shared == need.shared;
        let picks: Vec<_> = match need.shared {
            Some(_) => (0..trial.volume_picks().len()).filter(shares_it).collect(),
            None => vec![pick],
        };
        let mut nodes = picks.iter().map(|pick| trial.volume_need(*pick).0);
        Some(Self {
            trial,
            need,
            first: *picks.first()?,
            nodes: (nodes.clone().map(|id| Some(trial.node(id)?.spec))).collect::<Option<_>>()?,
            is_split: need.shared.as_ref().is_some_and(|shared| shared.one_node)
                && nodes.any(|other| other != node),
        })
    }

    /// Where a new volume will reach is not known until it has been made. HoldCheck checks that.
    fn can_use(&self, source: &Source, node: &NodeSpec) -> bool {
        match (source, &self.need.provisioner) {
            (Source::Existing(volume), _) => volume.reaches(node),
            (Source::New(_), None) => false,
            (Source::New(drawn), Some(provisioner)) => {
                node.is_among(provisioner.nodes.as_deref())
                    && drawn
                        .iter()
                        .all(|(from, _)| node.is_among(from.nodes.as_deref()))
            }
        }
    }

    /// The volumes that it could use, picked or not, in runs that each begin with the smallest.
    fn volumes(&self) -> impl Iterator<Item = impl Iterator<Item = &'a Arc<Volume>>> {
        let runs = self
            .trial
            .storage()
            .free_for(&self.need.request, self.nodes[0]);
        runs.map(|run| run.filter(|volume| self.nodes[1..].iter().all(|node| volume.reaches(node))))
    }

    /// The smallest volume that nobody has picked, or else a new one.
    fn unclaimed_source(&self) -> Option<Source> {
        let storage = self.trial.storage();
        let free = (self.volumes())
            .filter_map(|mut run| run.find(|volume| storage.taker(volume).is_none()));
        if let Some(volume) = free.min_by_key(|volume| (volume.size, &volume.name)) {
            return Some(Source::Existing(volume.clone()));
        }
        let serves_all = |source: &Source| self.nodes.iter().all(|node| self.can_use(source, node));
        if !self.need.provisioner.as_ref()?.tracks_capacity {
            return Some(Source::New(None)).filter(serves_all);
        }
        let size = self.need.request.size;
        (storage.capacities_for(&self.need.request, self.nodes[0]))
            .filter(|capacity| capacity.room(size, self.promised_to_others(capacity)) > 0)
            .map(|capacity| Source::New(Some((capacity.clone(), size))))
            .find(serves_all)
    }

    /// As in kube-scheduler, one pod's claims are each checked on their own.
    fn promised_to_others(&self, capacity: &StorageCapacity) -> Amount {
        let picks = self.trial.volume_picks();
        let first = &picks[self.first];
        let of_pod = picks[self.first - first.need..].iter();
        let own = of_pod
            .take_while(|pick| pick.placement == first.placement)
            .filter_map(|pick| match &pick.source {
                Some(Source::New(Some((from, size)))) if from.uid == capacity.uid => Some(*size),
                _ => None,
            });
        let all = self.trial.storage().promised(capacity);
        all.iter().sum::<Amount>() - own.sum::<Amount>()
    }
}

/// Finds a source for an empty pick: one that is free, or one whose taker can do with another.
fn seat(trial: &mut Trial<'_>, start: usize) -> bool {
    // Each pick that has been asked to make way, and the pick that wants its volume.
    let mut wanted_by: Map<usize, usize> = Map::default();
    let (mut queue, mut steps) = (VecDeque::from([start]), 0);
    while let Some(pick) = queue.pop_front() {
        let Some(claim) = UnboundClaim::at(trial, pick) else {
            continue;
        };
        if let Some(source) = claim.unclaimed_source() {
            let (mut next, mut source) = (Some(pick), Some(source));
            while let Some(pick) = next {
                source = trial.set_volume_source(pick, source);
                next = wanted_by.get(&pick).copied();
            }
            return true;
        }
        let mut gave_up = false;
        for volume in claim.volumes().flatten() {
            steps += 1;
            gave_up = trial.wasted_steps + steps > MAX_WASTED_STEPS;
            if gave_up {
                break;
            }
            if let Some(Taker::Trial(rival)) = trial.storage().taker(volume) {
                wanted_by.entry(rival).or_insert_with(|| {
                    queue.push_back(rival);
                    pick
                });
            }
        }
        if gave_up {
            trial.gave_up = true;
            break;
        }
    }
    trial.wasted_steps += steps;
    false
}
