//! Node back ends.
