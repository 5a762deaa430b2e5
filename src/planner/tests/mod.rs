//! Tests of the planner, and the builders that the engine's tests share.

pub mod affinity;
pub mod builders;
mod capacity;
pub mod checker;
mod devices;
mod images;
mod properties;
mod rules;
mod volumes;
mod work;
