//! Muster schedules gangs of pods on Kubernetes: a job starts whole or not at all.
//!
//! The stable items are [`main`], and [`Scheduler`] with [`plugin`] for a binary with rules of your own.
//! `docs/architecture.md` describes the layers behind them.

mod api;
mod cli;
mod controllers;
#[allow(missing_docs, reason = "public only through `unstable`")]
mod engine;
mod extensions;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[allow(missing_docs, reason = "public only through `unstable`")]
mod model;
#[allow(missing_docs, reason = "public only through `unstable`")]
mod planner;
pub mod plugin;
mod providers;
#[allow(missing_docs, reason = "public only through `unstable`")]
mod runtime;
mod sandbox;
mod scheduler;
#[allow(missing_docs, reason = "public only through `unstable`")]
mod simulate;

pub use scheduler::Scheduler;

/// Runs the `muster` command with the process's arguments.
pub fn main() -> std::process::ExitCode {
    Scheduler::new().main()
}

/// What the project's own tests and benchmarks need. Not an API: it changes without notice.
#[doc(hidden)]
pub mod unstable {
    pub mod api {
        pub use crate::api::*;
    }
    pub mod engine {
        pub use crate::engine::{
            CapacityGauges, Effect, Engine, Event, Kind, Object, ObjectId, PlanningResult, Settings,
        };
    }
    pub mod model {
        pub use crate::model::*;
    }
    pub mod planner {
        pub use crate::planner::{Ask, Demand, ExpansionOption, Planner, PlannerConfig};
    }
    pub mod providers {
        pub use crate::providers::*;
    }
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
    pub mod simulate {
        pub use crate::cli::default_settings;
        pub use crate::runtime::{Decision, DryRun};
        pub use crate::simulate::Simulation;
    }
}
