//! A node group of a server that speaks Cluster Autoscaler's externalgrpc protocol.
//!
//! The protocol has only relative changes and no preconditions, so each change is worked out from
//! a new reading, and none is ever sent twice. The reading itself can be minutes old.

mod decrease;
mod description;
mod listing;
mod messages;
mod nodes;
mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use kube::Client;

use self::description::Description;
use self::listing::{Deleted, Listing};
use self::messages::{DeleteNodesRequest, ResizeRequest};
use self::nodes::Nodes;
use self::server::Server;
use super::changes::{cannot_create_groups, must_grow, not_of_this_group};
use super::errors::refused;
use super::{Provider, Settings};
use crate::api::node_group::ExternalGrpc as Target;
use crate::model::{
    Instance, InstanceState, ProviderChange, ProviderError, ProviderHazards, ProviderStatus,
};

const PARALLEL_READS: usize = 16;

/// No call names the cloud, so this is the worst of the major ones: Azure's and OCI's caches.
const LISTING_LAG: Duration = Duration::from_secs(300);

/// Servers go on with a call after its deadline. They are given so many timeouts to finish it.
const TIMEOUTS_BEFORE_A_REPEAT: u32 = 3;

pub(super) struct ExternalGrpc {
    group: String,
    address: String,
    server_name: Option<String>,
    id: String,
    credentials: Option<PathBuf>,
    timeout: Duration,
    nodes: Nodes,
    /// Dropped by a call that fails, so that the next one dials again with new credentials.
    server: Option<Server>,
    description: Description,
    /// Instances that the server agreed to delete and still lists. Not every server tells states.
    deleted: Deleted,
}

#[async_trait]
impl Provider for ExternalGrpc {
    async fn inspect(&mut self) -> Result<ProviderStatus, ProviderError> {
        let server = self.take_refreshed_server().await?;
        let (listing, described) = tokio::join!(
            Listing::read(&server, &self.id, &mut self.deleted),
            self.description.get(&server, &self.group, &self.id),
        );
        let mut status = listing?.status;
        self.server = Some(server);
        self.nodes.clear_registered(&mut status.instances).await?;
        Ok(ProviderStatus {
            hazards: ProviderHazards {
                listing_lag: LISTING_LAG,
                decrease_may_end_instance: true,
                removes_only_all: false,
                repeat_after: self.timeout * TIMEOUTS_BEFORE_A_REPEAT,
            },
            template: described.template,
            price: described.price,
            zero_or_max: described.zero_or_max,
            ..status
        })
    }

    async fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        let server = self.take_refreshed_server().await?;
        let listing = Listing::read(&server, &self.id, &mut self.deleted).await?;
        let status = &listing.status;
        match change {
            ProviderChange::Create | ProviderChange::Destroy => return Err(cannot_create_groups()),
            ProviderChange::Grow { to } if must_grow(status.size, to, status.max_size)? => {
                let request = ResizeRequest::new(&self.id, status.size, to);
                server.call("NodeGroupIncreaseSize", request).await?
            }
            ProviderChange::Grow { .. } => {}
            ProviderChange::Shrink { to } => {
                decrease::shrink(&server, &self.id, &mut self.deleted, listing, to).await?
            }
            ProviderChange::Remove { instances } => {
                self.remove(&server, status, &instances).await?
            }
        }
        self.server = Some(server);
        Ok(())
    }
}

impl ExternalGrpc {
    pub fn new(
        client: Client,
        group: String,
        target: &Target,
        settings: &Settings,
    ) -> Result<Self, ProviderError> {
        if target.credentials.is_some() == target.plaintext {
            return Err(refused("set either credentials or plaintext"));
        }
        Ok(Self {
            group,
            address: target.address.clone(),
            server_name: target.server_name.clone(),
            id: target.node_group.clone(),
            credentials: settings.credentials(target.credentials.as_deref())?,
            timeout: Duration::from_secs(target.timeout_seconds.max(1).unsigned_abs().into()),
            nodes: Nodes::new(client, settings.api_timeout),
            server: None,
            description: Description::default(),
            deleted: Deleted::new(),
        })
    }

    async fn take_refreshed_server(&mut self) -> Result<Server, ProviderError> {
        let server = match self.server.take() {
            Some(server) => server,
            None => {
                let (name, folder) = (self.server_name.as_deref(), self.credentials.as_deref());
                Server::dial(&self.address, name, folder, self.timeout).await?
            }
        };
        server.refresh().await?;
        Ok(server)
    }

    async fn remove(
        &mut self,
        server: &Server,
        provider_status: &ProviderStatus,
        instances: &[Instance],
    ) -> Result<(), ProviderError> {
        let states: BTreeMap<_, _> = provider_status
            .instances
            .iter()
            .map(|i| (&i.id, &i.state))
            .collect();
        let mut going = BTreeMap::new();
        for instance in instances {
            match states.get(&instance.id) {
                Some(InstanceState::Deleting) => {}
                Some(_) => drop(going.insert(instance.id.clone(), instance)),
                None => self.ensure_not_foreign(server, instance).await?,
            }
        }
        if going.is_empty() {
            return Ok(());
        }
        let mut nodes = Vec::new();
        for batch in Vec::from_iter(going.values()).chunks(PARALLEL_READS) {
            let reads: Vec<_> = batch.iter().map(|it| self.nodes.of(it)).collect();
            nodes.extend(try_join_all(reads).await?);
        }
        let id = self.id.clone();
        (server.call::<()>("NodeGroupDeleteNodes", DeleteNodesRequest { nodes, id })).await?;
        (self.deleted).extend(
            going
                .into_keys()
                .map(|id| (id, tokio::time::Instant::now())),
        );
        Ok(())
    }

    async fn ensure_not_foreign(
        &self,
        server: &Server,
        instance: &Instance,
    ) -> Result<(), ProviderError> {
        let node = self.nodes.of(instance).await?;
        let request = messages::NodeGroupForNodeRequest { node };
        let answer = server.call("NodeGroupForNode", request).await;
        // A server may answer with an error for an instance that is gone. It is skipped either way.
        match answer.map(|answer: messages::NodeGroupForNodeResponse| answer.node_group.id) {
            Ok(id) if !id.is_empty() && id != self.id => Err(not_of_this_group(instance)),
            _ => Ok(()),
        }
    }
}
