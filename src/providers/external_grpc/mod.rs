//! A node group of a server that speaks Cluster Autoscaler's externalgrpc protocol.
//!
//! The protocol has only relative changes and no preconditions, so each change is worked out from
//! a fresh reading, and none is ever sent twice.

mod description;
mod messages;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};

use self::description::Description;
use self::messages::{DeleteNodesRequest, ExternalNode, GroupRequest, ResizeRequest};
use self::server::Server;
use super::changes::{cannot_create_groups, must_grow, must_shrink, not_of_this_group};
use super::errors::{api_error, refused, within};
use super::{Provider, Settings, is_object_name};
use crate::api::node_group::ExternalGrpc as Target;
use crate::model::{Instance, InstanceState, Name, ProviderChange, ProviderError, ProviderStatus};

const PARALLEL_READS: usize = 16;

const FAKE_NODE_REASON: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

pub(super) struct ExternalGrpc {
    group: String,
    address: String,
    id: String,
    credentials: Option<PathBuf>,
    timeout: Duration,
    nodes: Api<Node>,
    api_timeout: Duration,
    /// Dropped by a call that fails, so that the next one dials again with new credentials.
    server: Option<Server>,
    description: Description,
    /// Instances that the server agreed to delete and still lists. Not every server tells states.
    deleted: BTreeSet<Name>,
}

#[async_trait]
impl Provider for ExternalGrpc {
    async fn inspect(&mut self) -> Result<ProviderStatus, ProviderError> {
        let server = self.take_refreshed_server().await?;
        let (provider_status, described) = tokio::join!(
            read(&server, &self.id, &mut self.deleted),
            self.description.get(&server, &self.group, &self.id),
        );
        let provider_status = ProviderStatus {
            template: described.template,
            price: described.price,
            zero_or_max: described.zero_or_max,
            ..provider_status?
        };
        self.server = Some(server);
        Ok(provider_status)
    }

    async fn change(&mut self, change: ProviderChange) -> Result<(), ProviderError> {
        let server = self.take_refreshed_server().await?;
        let provider_status = read(&server, &self.id, &mut self.deleted).await?;
        let is_filled = |instance: &&Instance| instance.state != InstanceState::Deleting;
        let filled = provider_status.instances.iter().filter(is_filled).count();
        let resize = |to: u32| ResizeRequest {
            delta: (i64::from(to) - i64::from(provider_status.size))
                .try_into()
                .unwrap_or_default(),
            id: self.id.clone(),
        };
        match change {
            ProviderChange::Create | ProviderChange::Destroy => return Err(cannot_create_groups()),
            ProviderChange::Grow { to }
                if must_grow(provider_status.size, to, provider_status.max_size)? =>
            {
                server.call("NodeGroupIncreaseSize", resize(to)).await?
            }
            ProviderChange::Shrink { to } if must_shrink(provider_status.size, to, filled)? => {
                server
                    .call("NodeGroupDecreaseTargetSize", resize(to))
                    .await?
            }
            ProviderChange::Grow { .. } | ProviderChange::Shrink { .. } => {}
            ProviderChange::Remove { instances } => {
                self.remove(&server, &provider_status, &instances).await?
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
            id: target.node_group.clone(),
            credentials: settings.credentials(target.credentials.as_deref())?,
            timeout: Duration::from_secs(target.timeout_seconds.max(1).unsigned_abs().into()),
            nodes: Api::all(client),
            api_timeout: settings.api_timeout,
            server: None,
            description: Description::default(),
            deleted: BTreeSet::new(),
        })
    }

    async fn take_refreshed_server(&mut self) -> Result<Server, ProviderError> {
        let server = match self.server.take() {
            Some(server) => server,
            None => Server::dial(&self.address, self.credentials.as_deref(), self.timeout).await?,
        };
        server.call::<()>("Refresh", ()).await?;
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
            let reads: Vec<_> = batch.iter().map(|instance| self.node(instance)).collect();
            nodes.extend(try_join_all(reads).await?);
        }
        let id = self.id.clone();
        (server.call::<()>("NodeGroupDeleteNodes", DeleteNodesRequest { nodes, id })).await?;
        self.deleted.extend(going.into_keys());
        Ok(())
    }

    async fn ensure_not_foreign(
        &self,
        server: &Server,
        instance: &Instance,
    ) -> Result<(), ProviderError> {
        let node = self.node(instance).await?;
        let request = messages::NodeGroupForNodeRequest { node };
        let answer = server.call("NodeGroupForNode", request).await;
        // A server may answer with an error for an instance that is gone. It is skipped either way.
        match answer.map(|answer: messages::NodeGroupForNodeResponse| answer.node_group.id) {
            Ok(id) if !id.is_empty() && id != self.id => Err(not_of_this_group(instance)),
            _ => Ok(()),
        }
    }

    /// Some servers find an instance by its Node's name, labels or annotations.
    async fn node(&self, instance: &Instance) -> Result<ExternalNode, ProviderError> {
        let mut node = bare_node(instance);
        if let Some(name) = instance.node.as_ref().filter(|name| is_object_name(name)) {
            let failed = api_error(format!("reading Node {name}"));
            let read = async { self.nodes.get_metadata_opt(name).await.map_err(failed) };
            if let Some(found) = within(self.api_timeout, read).await? {
                node.labels = found.metadata.labels.unwrap_or_default();
                node.annotations = found.metadata.annotations.unwrap_or_default();
            }
        }
        Ok(node)
    }
}

/// The size, bounds and instances of a group.
async fn read(
    server: &Server,
    id: &str,
    deleted: &mut BTreeSet<Name>,
) -> Result<ProviderStatus, ProviderError> {
    let request = || GroupRequest { id: id.into() };
    let (groups, size, nodes) = tokio::join!(
        server.call::<messages::NodeGroupsResponse>("NodeGroups", ()),
        server.call::<messages::TargetSizeResponse>("NodeGroupTargetSize", request()),
        server.call::<messages::NodesResponse>("NodeGroupNodes", request()),
    );
    let group = (groups?.node_groups.into_iter().find(|group| group.id == id))
        .ok_or_else(|| refused(format_args!("the server has no node group {id:?}")))?;
    let mut instances: Vec<_> = nodes?.instances.into_iter().map(instance).collect();
    let was_deleted = std::mem::take(deleted);
    for instance in instances.iter_mut().filter(|i| was_deleted.contains(&i.id)) {
        instance.state = InstanceState::Deleting;
        deleted.insert(instance.id.clone());
    }
    let count = |count: i32| {
        u32::try_from(count).map_err(|_| refused(format_args!("the server gave a size of {count}")))
    };
    Ok(ProviderStatus {
        size: count(size?.target_size)?,
        instances,
        min_size: count(group.min_size)?,
        max_size: Some(count(group.max_size)?),
        ..ProviderStatus::default()
    })
}

fn instance(instance: messages::Instance) -> Instance {
    let messages::InstanceError { code, message } = instance.status.error;
    let state = match instance.status.state {
        messages::INSTANCE_DELETING => InstanceState::Deleting,
        messages::INSTANCE_CREATING if code.is_empty() => InstanceState::Creating,
        messages::INSTANCE_CREATING => {
            InstanceState::Failed(format!("{code:.100}: {message:.400}").into())
        }
        _ => InstanceState::Running,
    };
    Instance {
        id: Name::new(&instance.id),
        provider_id: Some(instance.id.into()),
        node: None,
        state,
    }
}

/// For an instance without a Node, servers expect the annotation with which Cluster Autoscaler
/// marks its fake Node. Some delete a failed instance only then.
fn bare_node(instance: &Instance) -> ExternalNode {
    let reason = match (&instance.node, &instance.state) {
        (Some(_), _) => None,
        (None, InstanceState::Failed(_)) => Some("create-error"),
        (None, _) => Some("unregistered"),
    };
    let mark = reason.map(|reason| (FAKE_NODE_REASON.into(), reason.into()));
    ExternalNode {
        provider_id: instance.id.to_string(),
        name: instance.node.as_ref().unwrap_or(&instance.id).to_string(),
        annotations: mark.into_iter().collect(),
        ..ExternalNode::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_without_a_node_says_why_it_has_none() {
        let reason = |node: Option<&str>, state| {
            let mut node = bare_node(&Instance {
                id: "i".into(),
                provider_id: None,
                node: node.map(Into::into),
                state,
            });
            (node.annotations).remove("k8s.io/cluster-autoscaler/fake-node-reason")
        };
        let failed = InstanceState::Failed("no stock".into());
        assert_eq!(reason(None, failed).unwrap(), "create-error");
        assert_eq!(
            reason(None, InstanceState::Creating).unwrap(),
            "unregistered"
        );
        assert_eq!(reason(Some("n"), InstanceState::Running), None);
    }
}
