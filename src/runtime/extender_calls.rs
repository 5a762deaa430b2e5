//! Answers the engine's calls to extenders. Extenders take whole objects, which Muster otherwise never keeps.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{GetParams, ListParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::api::{with_backoff, with_causes};
use crate::engine::{Event, ExtenderCall, ExtenderOutcome};
use crate::extensions::{ExtenderClients, RawObject};
use crate::model::{Map, Name, ObjectKey};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ExtenderCalls {
    extender_clients: ExtenderClients,
    client: Client,
    /// Empty unless some extender takes whole nodes.
    nodes: Mutex<Map<Name, RawObject>>,
    listed: CancellationToken,
}

impl ExtenderCalls {
    pub fn new(extender_clients: ExtenderClients, client: Client) -> Self {
        Self {
            extender_clients,
            client,
            nodes: Mutex::default(),
            listed: CancellationToken::new(),
        }
    }

    /// Never ends. The engine bounds how many calls are open.
    pub async fn serve(
        self,
        nodes: watcher::Config,
        mut calls: mpsc::UnboundedReceiver<ExtenderCall>,
        engine: mpsc::UnboundedSender<Event>,
    ) {
        let (mut mirror, mut open) = (pin!(self.mirror_nodes(nodes)), FuturesUnordered::new());
        let answer = async |call: ExtenderCall| Event::ExtenderDone {
            answer: self.answer(&call).await,
            pod: call.pod.uid,
        };
        loop {
            tokio::select! {
                Some(call) = calls.recv() => open.push(answer(call)),
                // If the engine has gone, the process is on its way out.
                Some(event) = open.next() => drop(engine.send(event)),
                () = &mut mirror => return,
            }
        }
    }

    async fn answer(&self, call: &ExtenderCall) -> ExtenderOutcome {
        let objects = tokio::time::timeout(READ_TIMEOUT, self.objects(call)).await;
        let objects = match objects {
            Ok(read) => read.map_err(|error| with_causes(&error)),
            Err(late) => Err(late.to_string()),
        };
        let (pod, nodes) =
            objects.map_err(|why| format!("cannot read the objects for the extenders: {why}"))?;
        (self
            .extender_clients
            .call_extenders(&call.extenders, &pod, call.nodes.clone(), &nodes))
        .await
    }

    /// The pod, and the nodes if they are wanted whole. Reads go to the API server's cache.
    async fn objects(&self, call: &ExtenderCall) -> kube::Result<(Box<RawValue>, Vec<RawObject>)> {
        let ObjectKey { namespace, name } = &call.pod.key;
        let pods = kube::core::Request::new(Pod::url_path(&(), Some(namespace)));
        let get = pods
            .get(name, &GetParams::any())
            .map_err(kube::Error::BuildRequest)?;
        let (pod, mut nodes) = (self.client.request(get).await?, Vec::new());
        if self
            .extender_clients
            .takes_whole_nodes(Some(&call.extenders))
        {
            self.listed.cancelled().await;
            for name in call.nodes.iter() {
                let known = self.nodes().get(name).cloned();
                nodes.push(match known {
                    Some(node) => node,
                    None => self.unmirrored(name).await?,
                });
            }
        }
        Ok((pod, nodes))
    }

    /// The engine's watch can be ahead of the mirror's, or behind. A node that has gone keeps its name.
    async fn unmirrored(&self, name: &str) -> kube::Result<RawObject> {
        let only = ListParams::default()
            .match_any()
            .fields(&format!("metadata.name={name}"));
        let found = Api::<Node>::all(self.client.clone()).list(&only).await?;
        let mut node = found.into_iter().next().unwrap_or_default();
        node.metadata.name = Some(name.into());
        to_raw_value(&node)
            .map(Arc::from)
            .map_err(kube::Error::SerdeError)
    }

    async fn mirror_nodes(&self, config: watcher::Config) {
        if !self.extender_clients.takes_whole_nodes(None) {
            return pending().await;
        }
        let events = watcher(Api::<Node>::all(self.client.clone()), config);
        let (mut events, mut listed) = (pin!(with_backoff(events)), Map::default());
        let entry = |node: Node| {
            let whole = Arc::from(to_raw_value(&node).ok()?);
            Some((Name::from(node.name_any()), whole))
        };
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(node)) => listed.extend(entry(node)),
                Ok(watcher::Event::InitDone) => {
                    *self.nodes() = std::mem::take(&mut listed);
                    self.listed.cancel();
                }
                Ok(watcher::Event::Apply(node)) => self.nodes().extend(entry(node)),
                Ok(watcher::Event::Delete(node)) => drop(self.nodes().remove(&*node.name_any())),
                Err(error) => warn!(
                    error = with_causes(&error),
                    "the extenders' watch of nodes failed; retrying"
                ),
            }
        }
    }

    fn nodes(&self) -> MutexGuard<'_, Map<Name, RawObject>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
