//! The back ends that make and remove nodes.

mod changes;
pub(crate) mod cluster_api;
mod errors;
mod external_grpc;
mod memo;
pub mod simulated;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use kube::{Client, ResourceExt};

use self::cluster_api::ClusterApi;
use self::errors::refused;
use self::external_grpc::ExternalGrpc;
use self::simulated::Simulated;
use crate::api::node_group::NodeGroup;
use crate::model::{ProviderChange, ProviderError, ProviderStatus};

/// One group's nodes, at whoever makes them.
///
/// Every call ends by a deadline of its own. The caller may die during any of them: a change reads
/// the present state first, so that repeating it completes it and never doubles it.
#[async_trait]
pub trait Provider: Send {
    /// The group, as fresh as its hazards say. The size reflects each change that has returned `Ok`.
    async fn inspect(&mut self) -> Result<ProviderStatus, ProviderError>;

    /// Returns once the back end has accepted the change, not once nodes have come or gone.
    ///
    /// `Grow` never lowers the size. `Shrink` never raises it, and is refused if it would cost a listed
    /// instance; whether it can cost another is among the status's hazards. `Remove` skips instances
    /// that are gone or going, and is refused as a whole if one belongs to another group, or if it
    /// could cost an instance that it does not name.
    async fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError>;
}

/// What the operator of Muster decides, rather than the author of a NodeGroup.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Holds one folder for each name that a NodeGroup may give as its `credentials`.
    pub credentials_directory: PathBuf,
    /// The deadline of a call to a provider that works through an API server.
    pub api_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            credentials_directory: "/etc/muster-credentials".into(),
            api_timeout: Duration::from_secs(30),
        }
    }
}

impl Settings {
    /// The folder of that name. A NodeGroup can reach no file outside the directory.
    fn credentials(&self, name: Option<&str>) -> Result<Option<PathBuf>, ProviderError> {
        match name {
            Some(name) if !is_object_name(name) => Err(refused(format_args!(
                "credentials {name:?} is not the name of a folder"
            ))),
            name => Ok(name.map(|name| self.credentials_directory.join(name))),
        }
    }
}

/// The provider that the group's spec names. It reaches its back end only when it is called.
///
/// This must run on a Tokio runtime, where the provider may keep a task until it is dropped.
pub fn connect(
    client: Client,
    group: &NodeGroup,
    settings: &Settings,
) -> Result<Box<dyn Provider>, ProviderError> {
    let (provider, name) = (&group.spec.provider, group.name_any());
    Ok(
        match (
            &provider.cluster_api,
            &provider.external_grpc,
            &provider.simulated,
        ) {
            (Some(target), None, None) => {
                Box::new(ClusterApi::new(client, name, target, settings)?)
            }
            (None, Some(target), None) => {
                Box::new(ExternalGrpc::new(client, name, target, settings)?)
            }
            (None, None, Some(_)) => Box::new(Simulated::start(client, group, settings)),
            _ => return Err(refused("the NodeGroup must name exactly one provider")),
        },
    )
}

/// Whether the text is safe as one segment of a path, in a URL or on disk.
fn is_object_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
