//! A MachineDeployment or MachinePool of Cluster API.

mod link;
mod objects;
mod pause;
mod removal;
pub mod template;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use kube::Client;

use self::link::Link;
use self::objects::{InfrastructureRef, View};
use self::template::Infrastructure;
use super::changes::{cannot_create_groups, must_grow, must_shrink};
use super::errors::{refused, within};
use super::memo::Memo;
use super::{Provider, Settings};
use crate::api::node_group::ClusterApi as Target;
use crate::model::{ProviderChange, ProviderError, ProviderStatus};

pub(super) struct ClusterApi {
    group: String,
    target: Target,
    own_cluster: Client,
    credentials: Option<PathBuf>,
    timeout: Duration,
    /// Dropped by a call that fails, so that the next one finds new credentials and API versions.
    link: Option<Link>,
    infrastructure: (InfrastructureRef, Memo<Infrastructure>),
}

impl ClusterApi {
    pub fn new(
        client: Client,
        group: String,
        target: &Target,
        settings: &Settings,
    ) -> Result<Self, ProviderError> {
        Ok(Self {
            group,
            target: target.clone(),
            own_cluster: client,
            credentials: settings.credentials(target.credentials.as_deref())?,
            timeout: settings.api_timeout,
            link: None,
            infrastructure: Default::default(),
        })
    }

    async fn take_link(&mut self) -> Result<Link, ProviderError> {
        match (self.link.take(), &self.credentials) {
            (Some(link), _) => Ok(link),
            (None, Some(folder)) => Link::discover(link::client(folder).await?, &self.target).await,
            (None, None) => Link::discover(self.own_cluster.clone(), &self.target).await,
        }
    }

    async fn provider_status(&mut self) -> Result<ProviderStatus, ProviderError> {
        let link = self.take_link().await?;
        let view = link.view().await?;
        let reference = &view.owner.spec.template.spec.infrastructure_ref;
        if self.infrastructure.0 != *reference {
            self.infrastructure = (reference.clone(), Memo::default());
        }
        let infrastructure = within(self.timeout / 2, link.describe(reference));
        let infrastructure = self.infrastructure.1.get(&self.group, infrastructure).await;
        let paused = pause::reason(&link, &view.owner).await?;
        self.link = Some(link);
        let (min_size, max_size) = view.bounds()?;
        Ok(ProviderStatus {
            size: view.size(),
            instances: view.instances(),
            paused,
            hazards: view.hazards(),
            machine: Some(view.owner.machine()),
            template: template::of(&view.owner, infrastructure.unwrap_or_default())?,
            min_size,
            max_size,
            ..ProviderStatus::default()
        })
    }

    async fn apply(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        let link = self.take_link().await?;
        while !attempt(&link, &link.view().await?, &change).await? {}
        self.link = Some(link);
        Ok(())
    }
}

#[async_trait]
impl Provider for ClusterApi {
    async fn inspect(&mut self) -> Result<ProviderStatus, ProviderError> {
        within(self.timeout, self.provider_status()).await
    }

    async fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        within(self.timeout, self.apply(change)).await
    }
}

/// False if the object has changed since `view`, so that the change must be worked out again.
async fn attempt(link: &Link, view: &View, change: &ProviderChange) -> Result<bool, ProviderError> {
    if let Some(annotation) = view.owner.scaled_by_another() {
        return Err(refused(format_args!(
            "the annotation {annotation} leaves the size to another autoscaler"
        )));
    }
    if let Some(why) = pause::reason(link, &view.owner).await? {
        return Err(refused(format_args!("the group is paused: {why}")));
    }
    let filled = view.live_instances().len();
    match change {
        ProviderChange::Create | ProviderChange::Destroy => Err(cannot_create_groups()),
        ProviderChange::Grow { to } if must_grow(view.size(), *to, view.bounds()?.1)? => {
            link.scale(view, *to).await
        }
        ProviderChange::Shrink { to } if must_shrink(view.size(), *to, filled)? => {
            removal::unmark_abandoned(link, view, &[]).await?;
            link.scale(view, *to).await
        }
        ProviderChange::Grow { .. } | ProviderChange::Shrink { .. } => Ok(true),
        ProviderChange::Remove { instances } => removal::attempt(link, view, instances).await,
    }
}
