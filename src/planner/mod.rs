//! Pure decisions: where a gang's members go, or why they cannot.

mod config;
mod framework;
mod gang;
mod plugins;
mod ranking;
mod rankings;
mod search;
#[cfg(test)]
pub mod tests;

pub use config::{ConfigError, PlannerConfig};
pub use framework::{Framework, PodContext, QueueKey, QueuedGang};
pub use gang::{Ask, Demand, Planner};
