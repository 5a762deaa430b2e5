//! The Nodes of a server's instances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, Client};

use super::messages::ExternalNode;
use crate::model::{Instance, InstanceState, Name, ProviderError};
use crate::providers::errors::{api_error, within};
use crate::providers::is_object_name;

const FAKE_NODE_REASON: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

const PAGE: u32 = 250;

pub struct Nodes {
    api: Api<Node>,
    timeout: Duration,
    /// Whether each instance that is listed with an error had a Node when that was first seen.
    registered: BTreeMap<Name, bool>,
}

impl Nodes {
    pub fn new(client: Client, timeout: Duration) -> Self {
        Self {
            api: Api::all(client),
            timeout,
            registered: BTreeMap::new(),
        }
    }

    /// Some servers find an instance by its Node's name, labels or annotations.
    pub async fn of(&self, instance: &Instance) -> Result<ExternalNode, ProviderError> {
        let mut node = bare_node(instance);
        if let Some(name) = instance.node.as_ref().filter(|name| is_object_name(name)) {
            let failed = api_error(format!("reading Node {name}"));
            let read = async { self.api.get_metadata_opt(name).await.map_err(failed) };
            if let Some(found) = within(self.timeout, read).await? {
                node.labels = found.metadata.labels.unwrap_or_default();
                node.annotations = found.metadata.annotations.unwrap_or_default();
            }
        }
        Ok(node)
    }

    /// GCE reports an old instance that it is recreating, and Azure one whose extension failed, just
    /// as one that could not be created. Only its Node tells that it says nothing of a new order.
    pub async fn clear_registered(
        &mut self,
        instances: &mut [Instance],
    ) -> Result<(), ProviderError> {
        let failed =
            (instances.iter_mut()).filter(|it| matches!(it.state, InstanceState::Failed(_)));
        let failed = Vec::from_iter(failed);
        // No selector finds a Node by its provider ID, so the list is read only for a new error.
        let registered = match failed.iter().all(|it| self.registered.contains_key(&it.id)) {
            true => BTreeSet::new(),
            false => within(self.timeout, self.provider_ids()).await?,
        };
        let before = std::mem::take(&mut self.registered);
        for instance in failed {
            let id = &instance.id;
            let has_node = before.get(id) == Some(&true) || registered.contains(id.as_str());
            self.registered.insert(id.clone(), has_node);
            if has_node {
                instance.state = InstanceState::Creating;
            }
        }
        Ok(())
    }

    async fn provider_ids(&self) -> Result<BTreeSet<String>, ProviderError> {
        let (mut ids, mut params) = (BTreeSet::new(), ListParams::default().limit(PAGE));
        loop {
            let page = self.api.list(&params).await;
            let page = page.map_err(api_error("listing Nodes"))?;
            ids.extend((page.items.into_iter()).filter_map(|node| node.spec?.provider_id));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(ids);
            }
        }
    }
}

/// For an instance without a Node, servers expect the annotation with which Cluster Autoscaler
/// marks its fake Node. Some delete a failed instance only then.
pub fn bare_node(instance: &Instance) -> ExternalNode {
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
