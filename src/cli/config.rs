//! Reads the `--config` file.

mod reload;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::reload::Reload;
use crate::extensions::{self, Extenders, Loader, ProfileConfig, Registry};
use crate::model::Name;
use crate::planner::{ConfigError, PlannerConfig, Profile};

#[derive(Debug, thiserror::Error)]
#[error("cannot use the config file {}", path.display())]
pub struct Error {
    path: PathBuf,
    source: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Read(std::io::Error),
    #[error(transparent)]
    Parse(Box<serde_saphyr::Error>),
    #[error(transparent)]
    Invalid(ConfigError),
    #[error(transparent)]
    Profile(extensions::Error),
}

#[derive(Default)]
pub struct Config {
    pub planner: PlannerConfig,
    pub profiles: Vec<Profile>,
    pub extenders: Extenders,
}

/// The part of the file that the planner's own leaves unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Extensions {
    profiles: Vec<ProfileConfig>,
}

pub fn load(path: &Path, scheduler_names: &[Name], registry: &Registry) -> Result<Config, Error> {
    let load = || {
        let text = std::fs::read(path).map_err(Cause::Read)?;
        let planner = parse(&text)?;
        let loader = Loader {
            registry,
            directory: path.parent().unwrap_or(path),
            scheduler_names,
            scoring: &planner.scoring,
        };
        let loaded = loader.load(decode::<Extensions>(&text)?.profiles);
        let (profiles, extenders) = loaded.map_err(Cause::Profile)?;
        Ok(Config {
            planner,
            profiles,
            extenders,
        })
    };
    load().map_err(|source| Error {
        path: path.into(),
        source,
    })
}

fn parse(text: &[u8]) -> Result<PlannerConfig, Cause> {
    let config: PlannerConfig = decode(text)?;
    config.scoring.validate().map_err(Cause::Invalid)?;
    Ok(config)
}

/// A file with nothing but comments asks for the defaults.
fn decode<T: DeserializeOwned + Default>(text: &[u8]) -> Result<T, Cause> {
    let decoded = serde_saphyr::from_reader(text).map_err(|error| Cause::Parse(Box::new(error)));
    decoded.map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(text: &str) -> String {
        parse(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn the_example_spells_out_the_defaults() {
        let example = include_str!("../../examples/config.yaml");
        let windows = format!("\u{feff}{}", example.replace('\n', "\r\n"));
        for text in [example, &windows, "", "# nothing\n", "{}"] {
            assert_eq!(
                parse(text.as_bytes()).unwrap(),
                PlannerConfig::default(),
                "{text}"
            );
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let misspelt = error_of("scoring:\n  packGPUs: true\n");
        assert!(
            misspelt.contains("packGPUs") && misspelt.contains("line 2"),
            "{misspelt}"
        );
        assert!(error_of("scoring: {strategy: Fullest}").contains("MostAllocated"));
        assert!(error_of("scoring: {resources: {cpu: 0}}").contains("above 0"));
        assert!(
            error_of("scoring: {strategy: Balanced, resources: {cpu: 1}}").contains("two or more")
        );
    }
}
