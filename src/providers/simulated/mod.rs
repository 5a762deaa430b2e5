//! A cloud that makes Node objects with no machine behind them.
//!
//! Its state is an annotation on the NodeGroup, so it outlives Muster as a real cloud's would.
//! Calls only write that. A task makes the Nodes match it.

mod converge;
mod nodes;
mod slices;
mod state;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::nodes::NodeObjects;
pub use self::state::{CloudState, STATE_ANNOTATION};
use super::errors::{self, refused, went_through, within};
use super::{Provider, Settings};
use crate::api::node_group::NodeGroup;
use crate::model::{ProviderChange, ProviderError, ProviderStatus, Time};

pub(super) struct Simulated {
    cloud: Arc<Cloud>,
    /// Aborts the task when it is dropped.
    _task: JoinSet<()>,
}

struct Cloud {
    client: Client,
    name: String,
    uid: Option<String>,
    timeout: Duration,
    changed: Notify,
}

impl Simulated {
    pub fn start(client: Client, group: &NodeGroup, settings: &Settings) -> Self {
        let cloud = Arc::new(Cloud {
            client,
            name: group.name_any(),
            uid: group.uid(),
            timeout: settings.api_timeout,
            changed: Notify::new(),
        });
        let _task = JoinSet::from_iter([converge::run(cloud.clone())]);
        Self { cloud, _task }
    }
}

#[async_trait]
impl Provider for Simulated {
    async fn inspect(&mut self) -> Result<ProviderStatus, ProviderError> {
        let group = within(self.cloud.timeout, self.cloud.group()).await?;
        Ok(CloudState::of(&group)?.provider_status(&NodeObjects::of(&group), now()))
    }

    async fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        let cloud = &self.cloud;
        let write = cloud.update(|state, objects| state.apply(&change, objects, now()));
        let written = within(cloud.timeout, write).await;
        cloud.changed.notify_one();
        written.map(drop)
    }
}

impl Cloud {
    async fn group(&self) -> Result<NodeGroup, ProviderError> {
        let group = Api::<NodeGroup>::all(self.client.clone())
            .get(&self.name)
            .await;
        let group = group.map_err(api_error("reading the NodeGroup"))?;
        if group.uid() != self.uid {
            return Err(refused("the NodeGroup has been replaced"));
        }
        Ok(group)
    }

    /// Edits the latest state, and writes it if that has changed it.
    async fn update(
        &self,
        edit: impl Fn(&mut CloudState, &NodeObjects) -> Result<(), ProviderError>,
    ) -> Result<(CloudState, NodeObjects), ProviderError> {
        let (groups, params) = (
            Api::<NodeGroup>::all(self.client.clone()),
            PatchParams::default(),
        );
        loop {
            let group = self.group().await?;
            let (before, objects) = (CloudState::of(&group)?, NodeObjects::of(&group));
            let mut state = before.clone();
            edit(&mut state, &objects)?;
            if state == before {
                return Ok((state, objects));
            }
            let patch = Patch::Merge(json!({"metadata": {
                "resourceVersion": group.resource_version(),
                "annotations": {STATE_ANNOTATION: json!(state).to_string()},
            }}));
            let write = groups.patch_metadata(&self.name, &params, &patch).await;
            if went_through(write).map_err(api_error("annotating the NodeGroup"))? {
                return Ok((state, objects));
            }
        }
    }
}

/// The default install leaves out this provider's role, so a lack of rights comes with the remedy.
fn api_error(step: impl Display) -> impl FnOnce(kube::Error) -> ProviderError {
    move |error| match error {
        // Admission answers 403 too, but only the authorizer's refusal names the user.
        kube::Error::Api(status) if status.code == 403 && status.message.contains(": User \"") => {
            refused(format_args!(
                "Muster lacks the right to simulate nodes; run `kubectl apply -k manifests/simulated`, \
                 or set the Helm value providers.simulated=true ({step}: {})",
                status.message
            ))
        }
        error => errors::api_error(step)(error),
    }
}

fn now() -> Time {
    Time(jiff::Timestamp::now().as_millisecond())
}
