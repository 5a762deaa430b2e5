//! Pure decisions: where a gang's members go, or why they cannot.

mod affinity;
mod capacity;
mod ceiling;
mod config;
mod devices;
mod diagnosis;
mod framework;
mod gang;
mod gang_set;
mod handover;
mod layouts;
mod plugins;
mod preemption;
mod profiles;
mod ranking;
mod rankings;
mod search;
#[cfg(test)]
pub mod tests;
mod timing;
mod topology;
mod volumes;

pub use capacity::{ExpansionOption, Purchase, Unmet};
#[cfg(test)]
pub use config::HeldLimits;
pub use config::{ConfigError, PlannerConfig, Scoring, ScoringChanges};
#[cfg(any(test, fuzzing))]
pub use devices::cel;
pub use framework::{Framework, Placement, QueueKey, QueuedGang};
pub use gang::{Ask, Demand, Planner};
pub use gang_set::{GangSet, Role};
pub use preemption::{CandidateClaim, CandidateGang, Victim, VictimCandidates};
pub use profiles::{Enabled, ExtenderTerms, Extension, PodFacts, Profile, TOP_SCORE, tidy};
pub use timing::{Point, Stopwatch, Timing};
