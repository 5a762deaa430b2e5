//! Turns the `profiles` of the config file into plugins: Rust, WebAssembly and HTTP extenders.

mod extender;
mod native;
#[cfg(test)]
mod tests;
mod wasm;

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

pub use self::extender::{ConnectError, ExtenderClients, Extenders, RawObject};
pub use self::native::Registry;
use crate::model::{Name, Set};
use crate::planner::{ConfigError, Enabled, Profile, Scoring, ScoringChanges};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProfileConfig {
    scheduler_name: Name,
    #[serde(default)]
    scoring: ScoringChanges,
    #[serde(default)]
    plugins: Vec<PluginConfig>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginConfig {
    name: Name,
    weight: Option<u32>,
    #[serde(default)]
    args: Value,
    wasm: Option<wasm::Config>,
    extender: Option<extender::Config>,
}

#[derive(Debug, thiserror::Error)]
#[error("profile {profile}")]
pub struct Error {
    profile: Name,
    source: Box<ProfileError>,
}

#[derive(Debug, thiserror::Error)]
enum ProfileError {
    #[error("no pod would get it; add --scheduler-name={0}")]
    NotServed(Name),
    #[error("it is there twice")]
    Twice,
    #[error(transparent)]
    Scoring(ConfigError),
    #[error("plugin {0}")]
    Plugin(Name, #[source] PluginError),
}

#[derive(Debug, thiserror::Error)]
enum PluginError {
    #[error("it is there twice")]
    Twice,
    #[error("give either `wasm` or `extender`, not both")]
    TwoKinds,
    #[error("an extender takes no args")]
    ExtenderArgs,
    #[error(transparent)]
    Native(native::Error),
    #[error(transparent)]
    Wasm(wasm::LoadError),
    #[error(transparent)]
    Extender(extender::ConfigError),
}

pub struct Loader<'a> {
    pub registry: &'a Registry,
    /// What paths are relative to.
    pub directory: &'a Path,
    pub scheduler_names: &'a [Name],
    /// What each profile's `scoring` changes.
    pub scoring: &'a Scoring,
}

impl Loader<'_> {
    pub fn load(&self, configs: Vec<ProfileConfig>) -> Result<(Vec<Profile>, Extenders), Error> {
        let (mut profiles, mut extenders) = (Vec::<Profile>::new(), Extenders::default());
        for config in configs {
            let profile = config.scheduler_name.clone();
            let loaded = match profiles.iter().any(|other| other.scheduler == profile) {
                true => Err(ProfileError::Twice),
                false => self.profile(config, &mut extenders),
            };
            let loaded = loaded.map_err(Box::new);
            profiles.push(loaded.map_err(|source| Error { profile, source })?);
        }
        Ok((profiles, extenders))
    }

    fn profile(
        &self,
        config: ProfileConfig,
        extenders: &mut Extenders,
    ) -> Result<Profile, ProfileError> {
        if !self.scheduler_names.contains(&config.scheduler_name) {
            return Err(ProfileError::NotServed(config.scheduler_name));
        }
        let mut profile = Profile {
            scheduler: config.scheduler_name,
            scoring: config.scoring.applied_to(self.scoring),
            plugins: Vec::new(),
            extenders: Vec::new(),
        };
        profile.scoring.validate().map_err(ProfileError::Scoring)?;
        let mut names = Set::default();
        for plugin in config.plugins {
            let name = plugin.name.clone();
            let added = match names.insert(name.clone()) {
                true => self.add(plugin, &mut profile, extenders),
                false => Err(PluginError::Twice),
            };
            added.map_err(|error| ProfileError::Plugin(name, error))?;
        }
        Ok(profile)
    }

    fn add(
        &self,
        config: PluginConfig,
        profile: &mut Profile,
        extenders: &mut Extenders,
    ) -> Result<(), PluginError> {
        let (name, args, weight) = (config.name, &config.args, config.weight.unwrap_or(1));
        let extension = match (config.wasm, config.extender) {
            (Some(_), Some(_)) => return Err(PluginError::TwoKinds),
            (None, Some(_)) if !args.is_null() => return Err(PluginError::ExtenderArgs),
            (None, Some(extender)) => {
                let terms = extenders.add(name, weight, extender, self.directory);
                profile
                    .extenders
                    .push(terms.map_err(PluginError::Extender)?);
                return Ok(());
            }
            (Some(wasm), None) => {
                Arc::new(wasm::Wasm::load(&wasm, args, self.directory).map_err(PluginError::Wasm)?)
            }
            (None, None) => (self.registry.make(&name, args)).map_err(PluginError::Native)?,
        };
        profile.plugins.push(Enabled {
            name,
            weight,
            extension,
        });
        Ok(())
    }
}
