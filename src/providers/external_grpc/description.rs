//! What a server can tell of a group's new nodes, if it will.

use super::messages::{self, ExternalNode, GroupRequest, OptionsRequest, PriceRequest, Timestamp};
use super::server::Server;
use crate::api::node_group::{Quantity, Taint, Template};
use crate::model::{NodeTemplate, Price, ProviderError, ProviderStatus};
use crate::providers::errors::refused;
use crate::providers::memo::Memo;

#[derive(Default)]
pub struct Description {
    node: Memo<Option<(NodeTemplate, ExternalNode)>>,
    price: Memo<Option<Price>>,
    zero_or_max: Memo<bool>,
}

impl Description {
    /// A status with nothing but its description.
    pub async fn get(&mut self, server: &Server, group: &str, id: &str) -> ProviderStatus {
        let (zero_or_max, node) = tokio::join!(
            self.zero_or_max.get(group, zero_or_max(server, id)),
            self.node.get(group, template_node(server, id)),
        );
        let (template, node) = node.flatten().unzip();
        let price = match node {
            Some(node) => self.price.get(group, price(server, node)).await.flatten(),
            None => None,
        };
        ProviderStatus {
            template,
            price,
            zero_or_max: zero_or_max.unwrap_or_default(),
            ..ProviderStatus::default()
        }
    }
}

async fn zero_or_max(server: &Server, id: &str) -> Result<bool, ProviderError> {
    let request = OptionsRequest {
        id: id.into(),
        ..OptionsRequest::default()
    };
    let answer: Option<messages::OptionsResponse> =
        server.call_optional("NodeGroupGetOptions", request).await?;
    Ok(answer.is_some_and(|answer| answer.options.zero_or_max))
}

async fn template_node(
    server: &Server,
    id: &str,
) -> Result<Option<(NodeTemplate, ExternalNode)>, ProviderError> {
    let request = GroupRequest { id: id.into() };
    let answer: Option<messages::TemplateResponse> = server
        .call_optional("NodeGroupTemplateNodeInfo", request)
        .await?;
    let Some(node) = answer.and_then(|answer| answer.node_bytes.or(answer.node_info)) else {
        return Ok(None);
    };
    let amounts = node
        .status
        .capacity
        .into_iter()
        .chain(node.status.allocatable);
    let taint = |messages::Taint { key, value, effect }| Taint { key, value, effect };
    let mut template = Template {
        allocatable: amounts
            .map(|(name, amount)| (name, Quantity::Text(amount.text)))
            .collect(),
        labels: node.metadata.labels.clone(),
        taints: node.spec.taints.into_iter().map(taint).collect(),
        devices: Vec::new(),
    };
    // It names the template, and no node will have it.
    template.labels.remove("kubernetes.io/hostname");
    let unusable = |error| refused(format_args!("reading the template node: {error}"));
    let node = ExternalNode {
        name: node.metadata.name,
        labels: node.metadata.labels,
        annotations: node.metadata.annotations,
        ..ExternalNode::default()
    };
    Ok(Some((template.to_model().map_err(unusable)?, node)))
}

async fn price(server: &Server, node: ExternalNode) -> Result<Option<Price>, ProviderError> {
    let now = jiff::Timestamp::now().as_second();
    let [start, end] = [now, now + 3600].map(|seconds| Timestamp { seconds });
    let request = PriceRequest {
        node,
        start_time: start,
        end_time: end,
        start_timestamp: start,
        end_timestamp: end,
    };
    let answer: Option<messages::PriceResponse> =
        server.call_optional("PricingNodePrice", request).await?;
    let price = answer
        .map(|answer| answer.price)
        .filter(|p| p.is_finite() && *p >= 0.0);
    Ok(price.map(|price| (price * 1e6).round() as Price))
}
