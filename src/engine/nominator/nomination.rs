//! A complete plan, held on top of the pods that it waits for.

use crate::engine::cluster_state::ClusterState;
use crate::engine::gangs::QueueEntry;

use crate::engine::scheduling_queue::{Position, Turn, Urgency};
use crate::model::{
    GangId, HoldId, Map, Name, NodeId, NominationId, OrderedSet, SYSTEM_CRITICAL, Set, Time, Uid,
};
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
    pub turn: Turn,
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

/// Work that would like a nomination's room.
pub struct Rival<'a> {
    pub urgency: Urgency,
    pub queued: QueuedGang,
    pub turn: &'a Turn,
}

impl<'a> Rival<'a> {
    pub fn new(Position { urgency, .. }: Position, queued: QueuedGang, turn: &'a Turn) -> Self {
        Self {
            urgency,
            queued,
            turn,
        }
    }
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

    /// Priority counts only in one queue. A reservation beyond its quota also gives way to another's quota.
    pub fn yields_to(&self, other: &Rival<'_>) -> bool {
        let (own, queued) = (self.entry.queued.priority, other.queued);
        let is_same_queue = self.turn.account.queue == other.turn.account.queue;
        let is_higher =
            queued.priority > own && (is_same_queue || queued.priority >= SYSTEM_CRITICAL);
        if is_higher || self.is_preemption() {
            return is_higher;
        }
        let is_equal = is_same_queue && queued.priority == own;
        let has_a_right = !is_same_queue
            && own < SYSTEM_CRITICAL
            && other.turn.is_within_quota
            && !self.turn.is_within_quota;
        other.urgency == Urgency::HalfBound || (is_equal && queued.replacing) || has_a_right
    }

    /// Whose turn it is decides who reserves. Once it is made, a reservation gives way to no mere turn, or
    /// ever new namespaces could starve it.
    pub fn stays_ahead_of(&self, other: &Rival<'_>, position: Position) -> bool {
        let (own, account) = (self.entry.position, &self.turn.account);
        if *account == other.turn.account {
            return own < position;
        }
        let is_first = match account.queue == other.turn.account.queue {
            true => (own.urgency, &own.key[..2]) <= (position.urgency, &position.key[..2]),
            false => true,
        };
        is_first && !self.yields_to(other)
    }

    pub fn release(&self, cluster: &mut ClusterState) {
        self.holds().for_each(|hold| cluster.release(hold, None));
    }
}
