//! Pure decisions: where a gang's members go, or why they cannot.

mod affinity;
mod afterwards;
mod ask;
mod capacity;
mod ceiling;
mod clause;
mod config;
mod devices;
mod diagnosis;
mod extension_points;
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
mod role;
mod search;
#[cfg(test)]
pub mod tests;
mod timing;
mod topology;
mod volumes;

pub use ask::{Ask, Demand, Minimum, Missing};
pub use capacity::{ExpansionOption, Purchase, Unmet};
#[cfg(test)]
pub use config::HeldLimits;
pub use config::{ConfigError, Limits, PlannerConfig, Scoring, ScoringChanges};
#[cfg(any(test, fuzzing))]
pub use devices::cel;
pub use extension_points::{Placement, QueueKey, QueuedGang};
pub use framework::Framework;
pub use gang_set::GangSet;
pub use preemption::{CandidateClaim, CandidateGang, Victim, VictimCandidates};
pub use profiles::{Enabled, ExtenderTerms, Extension, PodFacts, Profile, TOP_SCORE, tidy};
pub use role::{Afterwards, Role};
pub use timing::{Point, Stopwatch, Timing};

/// Makes plans in trials, and keeps the caches that last from one to the next.
pub struct Planner {
    framework: Framework,
    config: PlannerConfig,
    rankings: rankings::Rankings,
    ceilings: ceiling::Ceilings,
    layouts: layouts::Layouts,
}

impl Planner {
    pub fn new(config: &PlannerConfig) -> Self {
        Self::with_profiles(config, &[])
    }

    pub fn with_profiles(config: &PlannerConfig, profiles: &[Profile]) -> Self {
        Self {
            framework: Framework::built_in(config, profiles),
            rankings: Default::default(),
            ceilings: Default::default(),
            layouts: Default::default(),
            config: config.clone(),
        }
    }

    pub fn set_timing(&mut self, timing: Timing) {
        self.framework.timing = timing;
    }

    pub fn framework(&self) -> &Framework {
        &self.framework
    }
}
