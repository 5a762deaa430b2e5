//! Follows the pods that a stake could wait for, and those that other schedulers have nominated.

use std::time::Duration;

use super::Purpose;
use crate::engine::{Engine, Timer};
use crate::model::{Holder, NodeId, ObjectKey, Pod, PodPhase, Shape, ShapeRef, Time, Uid};

/// A pod that is still there so long after its grace period is not waited for any longer.
const OVERDUE_AFTER: Duration = Duration::from_secs(300);
/// How long Kubernetes may take to free the devices of a pod that has gone.
const DEVICES_FREED_WITHIN: Duration = Duration::from_secs(60);

/// A bound pod that has not ended, other than a DaemonSet's or a mirror pod: those would be back at once.
pub struct Resident {
    pub key: ObjectKey,
    /// As the engine counts the pod. A preemptor looks at every resident, and would otherwise look each up.
    pub node: NodeId,
    pub shape: ShapeRef,
    pub names_group: bool,
    pub priority: i32,
    pub created: Time,
    /// Whether it has `DisruptionTarget` for a preemption.
    pub marked: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Stays,
    /// At this time, and the watch has yet to show it.
    Evicted(Time),
    /// It is being deleted, and its grace period ends at this time.
    Terminating(Time),
    /// Its deletion was refused, and is not tried again before this time.
    Protected(Time),
}

impl Fate {
    pub fn overdue_at(self) -> Option<Time> {
        match self {
            Self::Evicted(at) | Self::Terminating(at) => Some(at + OVERDUE_AFTER),
            Self::Stays | Self::Protected(_) => None,
        }
    }

    pub fn is_leaving(self, now: Time) -> bool {
        self.overdue_at().is_some_and(|overdue| now < overdue)
    }

    /// Whether nothing that Muster can do would make the pod go.
    pub fn is_stuck(self, now: Time) -> bool {
        match self {
            Self::Terminating(_) => !self.is_leaving(now),
            Self::Protected(until) => now < until,
            Self::Stays | Self::Evicted(_) => false,
        }
    }
}

impl Engine {
    /// `footprint` is `None` unless the pod is bound and has not ended.
    pub(in crate::engine) fn follow_resident(
        &mut self,
        pod: &Pod,
        footprint: Option<(NodeId, &ShapeRef)>,
    ) {
        let Some((node, shape)) = footprint.filter(|_| !pod.ambient) else {
            return self.end_residence(&pod.uid);
        };
        let stakes = &mut self.stakes;
        let known = stakes
            .residents
            .get(&pod.uid)
            .map(|known| (known.priority, known.fate));
        let fate = match known {
            Some((_, fate @ Fate::Terminating(_))) if pod.grace_ends.is_none() => fate,
            _ if pod.deleting => Fate::Terminating(pod.grace_ends.unwrap_or(self.now)),
            _ => known.map(|(_, fate)| fate).unwrap_or_default(),
        };
        if let Some((priority, _)) = known {
            stakes.priorities.remove(&priority);
        } else if pod.preempted && !pod.deleting {
            stakes.marked.push(pod.uid.clone());
        }
        stakes.priorities.add(pod.priority);
        let resident = Resident {
            key: pod.key.clone(),
            node,
            shape: shape.clone(),
            names_group: pod.group.is_some(),
            priority: pod.priority,
            created: pod.created,
            marked: pod.preempted,
            fate,
        };
        if stakes.residents.insert(pod.uid.clone(), resident).is_none() {
            self.look_again_soon();
        }
    }

    pub(in crate::engine) fn forget_resident(&mut self, uid: &Uid) {
        self.end_nomination(uid, None);
        self.end_residence(uid);
    }

    fn end_residence(&mut self, uid: &Uid) {
        let Some(resident) = self.stakes.residents.swap_remove(uid) else {
            return;
        };
        self.stakes.priorities.remove(&resident.priority);
        let mut cleared = Vec::new();
        for (id, stake) in &mut self.stakes.by_id {
            if !stake.awaited.swap_remove(uid) {
                continue;
            }
            stake.departed.insert(uid.clone());
            let deadline = match stake.purpose {
                Purpose::Reservation => self.now + self.settings.reserve_timeout,
                Purpose::Preemption if stake.awaited.is_empty() => self.now + DEVICES_FREED_WITHIN,
                Purpose::Preemption => stake.deadline,
            };
            self.timers.remove(&(
                std::mem::replace(&mut stake.deadline, deadline),
                Timer::Stake(*id),
            ));
            self.timers.insert((deadline, Timer::Stake(*id)));
            cleared.extend(stake.awaited.is_empty().then_some(*id));
        }
        cleared.into_iter().for_each(|id| self.wake_stake(id));
    }

    /// `shape` is as it was observed.
    pub(in crate::engine) fn follow_nominee(&mut self, pod: &Pod, shape: &Shape) {
        let waits = pod.node.is_none() && pod.phase == PodPhase::Active && !pod.deleting;
        let node = pod
            .nominated
            .as_ref()
            .filter(|_| waits && !self.settings.scheduler_names.contains(&pod.scheduler));
        if node.is_none() && self.stakes.nominees.is_empty() {
            return;
        }
        let place = node.map(|node| {
            (
                node,
                self.shapes.intern(self.affinities.place_of(pod, shape)),
            )
        });
        let held =
            (self.stakes.nominees.get(&pod.uid)).and_then(|(_, hold)| self.cluster.hold(*hold));
        let held = held.map(|hold| (self.cluster.name_of(hold.node), &hold.shape));
        if held == place.as_ref().map(|(node, shape)| (Some(*node), shape)) {
            return;
        }
        let stays = held.is_some_and(|(node, _)| node == pod.node.as_ref());
        self.end_nomination(&pod.uid, stays.then_some(shape));
        let holder = Holder::Nominee(pod.priority);
        let hold = place.and_then(|(node, shape)| self.cluster.hold_on(node, &shape, &holder));
        (self.stakes.nominees).extend(hold.map(|hold| (pod.uid.clone(), (pod.priority, hold))));
    }

    fn end_nomination(&mut self, uid: &Uid, successor: Option<&Shape>) {
        if let Some((_, hold)) = self.stakes.nominees.swap_remove(uid) {
            self.cluster.release(hold, successor);
        }
    }
}
