//! Loading profiles, and each kind of plugin by itself.

mod config;
mod extender;
mod wasm;

use super::*;
use crate::api::with_causes;
use crate::planner::PlannerConfig;

/// `files` are beside the config file.
fn load(
    profiles: &str,
    files: &[(&str, &str)],
    registry: &Registry,
) -> Result<(Vec<Profile>, Extenders), String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    load_in(directory.path(), profiles, registry)
}

fn load_in(
    directory: &Path,
    profiles: &str,
    registry: &Registry,
) -> Result<(Vec<Profile>, Extenders), String> {
    let loader = Loader {
        registry,
        directory,
        scheduler_names: &["muster".into()],
        scoring: &PlannerConfig::default().scoring,
    };
    let configs = serde_saphyr::from_str(profiles).map_err(|error| error.to_string())?;
    loader.load(configs).map_err(|error| with_causes(&error))
}

fn profile_with(plugins: &str) -> String {
    format!("- {{schedulerName: muster, plugins: [{plugins}]}}")
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl AsRef<str>>, part: &str) {
    let error = result.err().unwrap_or_else(|| panic!("expected {part:?}"));
    assert!(
        error.as_ref().contains(part),
        "expected {part:?} in {:?}",
        error.as_ref()
    );
}
