//! Room that is taken although no pod is bound to it.

use super::{GangId, Grant, NodeId, Pick, ShapeRef, VolumePick};

/// Identifies a hold. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HoldId(pub(super) u64);

/// Whom room is held for. The holder's timers set the deadline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Gang(GangId),
    /// A request's booking. A request takes its turn among gangs, so it has a gang's kind of id.
    Booking(GangId),
    /// The room that a gang's victims are leaving, by the id of its stake.
    Preemptor(GangId),
    /// The room that a starving gang gets when running work ends, likewise.
    Reservation(GangId),
    /// Another scheduler's nominated pod, of this priority.
    Nominee(i32),
}

impl Holder {
    pub fn booking(&self) -> Option<GangId> {
        match self {
            Self::Booking(id) => Some(*id),
            _ => None,
        }
    }

    pub fn stake(&self) -> Option<GangId> {
        match self {
            Self::Preemptor(id) | Self::Reservation(id) => Some(*id),
            _ => None,
        }
    }

    /// A nominee's priority.
    pub fn nominee(&self) -> Option<i32> {
        match self {
            Self::Nominee(priority) => Some(*priority),
            _ => None,
        }
    }

    /// Whether its room may still be occupied, so that the node is counted as more than full.
    pub fn waits_for_room(&self) -> bool {
        !matches!(self, Self::Gang(_) | Self::Booking(_))
    }
}

/// Room for one pod on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub holder: Holder,
    pub node: NodeId,
    pub shape: ShapeRef,
    pub grants: Vec<Grant>,
    pub volumes: Vec<VolumePick>,
}

impl Hold {
    /// Whether it has a device or a volume that other nodes could use.
    pub fn roams(&self) -> bool {
        self.grants
            .iter()
            .flat_map(|grant| &grant.picks)
            .any(Pick::is_roaming)
            || self.volumes.iter().any(VolumePick::is_scarce)
            || (self.shape.volumes.as_ref()).is_some_and(|mounts| !mounts.exclusive.is_empty())
    }
}
