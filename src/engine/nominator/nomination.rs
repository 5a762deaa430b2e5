//! A complete plan, held on top of the pods that it waits for.

use crate::engine::cluster_state::ClusterState;
use crate::engine::gangs::QueueEntry;
use crate::engine::scheduling_queue::Urgency;
use crate::model::{GangId, HoldId, Map, Name, NodeId, NominationId, OrderedSet, Set, Time, Uid};
use crate::planner::QueuedGang;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The pods that it waits for are evicted.
    Preemption,
    /// They are left to finish.
    Reservation,
}

pub struct Nomination {
    pub id: NominationId,
    pub purpose: Purpose,
    pub gangs: Vec<GangId>,
    pub namespace: Name,
    pub since: Time,
    /// Whether another plan has taken room on one of its nodes, so that it must be planned anew.
    pub is_displaced: bool,
    /// That of the scheduling cycle that made it.
    pub entry: QueueEntry,
    /// The id of each shape that it was planned for, and how many.
    pub demands: Vec<(u64, u32)>,
    pub holds: Vec<HoldId>,
    /// What each member's `nominatedNodeName` is to say. A reservation's say nothing.
    pub nominated_nodes: Map<Uid, Name>,
    pub awaited: OrderedSet<Uid>,
    /// Awaited pods that have gone. Their devices are freed a moment later.
    pub departed: Set<Uid>,
    /// When a victim is overdue, or a reservation lapses.
    pub deadline: Time,
}

impl Nomination {
    pub fn is_preemption(&self) -> bool {
        self.purpose == Purpose::Preemption
    }

    pub fn holds(&self) -> impl Iterator<Item = HoldId> {
        self.holds.iter().copied()
    }

    pub fn nodes<'a>(&'a self, cluster: &'a ClusterState) -> impl Iterator<Item = NodeId> {
        self.holds().filter_map(|hold| cluster.held_node_id(hold))
    }

    pub fn yields_to(&self, urgency: Urgency, other: &QueuedGang) -> bool {
        let own = self.entry.queued.priority;
        let goes_first =
            urgency == Urgency::HalfBound || (other.replacing && other.priority == own);
        other.priority > own || (goes_first && !self.is_preemption())
    }

    pub fn release(&self, cluster: &mut ClusterState) {
        self.holds().for_each(|hold| cluster.release(hold, None));
    }
}
