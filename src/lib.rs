//! Muster schedules gangs of pods on Kubernetes: a job starts whole or not at all.
//!
//! The only stable item is [`main`]. `docs/architecture.md` describes the layers behind it.

mod api;
mod cli;
mod controllers;
mod sandbox;

pub use cli::main;

/// What the project's own tests and benchmarks need. Not an API: it changes without notice.
#[doc(hidden)]
pub mod unstable {
    pub mod api {
        pub use crate::api::*;
    }
    pub mod sandbox {
        pub use crate::sandbox::*;
    }
}
