//! Tests of the planner, and the builders that the engine's tests share.

pub mod builders;
mod capacity;
pub mod checker;
mod devices;
mod images;
pub mod peers;
mod properties;
mod rules;
mod volumes;
