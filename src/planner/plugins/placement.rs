//! Which of the domains that can hold a gang is best.

use crate::planner::extension_points::{Placement, PlacementScore};

/// The share of the gang's members that have a node afterwards.
pub struct MembersPlaced;

impl PlacementScore for MembersPlaced {
    fn score(&self, placement: &Placement) -> f64 {
        share(
            placement.scheduled.saturating_add(placement.proposed),
            placement.left_out,
        )
    }
}

/// The share of the domain's room that the gang uses, which keeps large domains for large gangs.
pub struct TightestFit;

impl PlacementScore for TightestFit {
    fn score(&self, placement: &Placement) -> f64 {
        share(placement.proposed, placement.room_left)
    }
}

fn share(part: u32, rest: u32) -> f64 {
    f64::from(part) / (f64::from(part) + f64::from(rest)).max(1.0)
}
