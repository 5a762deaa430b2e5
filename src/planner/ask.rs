//! What a gang asks of the planner.

use crate::model::ShapeRef;

/// Pending members of one shape.
#[derive(Clone, Debug)]
pub struct Demand {
    pub shape: ShapeRef,
    pub count: u32,
}

#[derive(Clone, Debug)]
pub struct Ask {
    /// Each of a different shape.
    pub demands: Vec<Demand>,
    /// How many members must be placed together. Others are placed as room allows.
    pub needed: u32,
}
