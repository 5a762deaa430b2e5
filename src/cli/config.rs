//! Reads the `--config` file.

use std::path::{Path, PathBuf};

use crate::planner::{ConfigError, PlannerConfig};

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
}

pub fn load(path: &Path) -> Result<PlannerConfig, Error> {
    let file = std::fs::File::open(path).map_err(Cause::Read);
    file.and_then(parse).map_err(|source| Error {
        path: path.into(),
        source,
    })
}

/// A file with nothing but comments asks for the defaults.
fn parse(text: impl std::io::Read) -> Result<PlannerConfig, Cause> {
    let config: Option<PlannerConfig> =
        serde_saphyr::from_reader(text).map_err(|error| Cause::Parse(Box::new(error)))?;
    let config = config.unwrap_or_default();
    config.validate().map_err(Cause::Invalid)?;
    Ok(config)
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
