//! Answers the engine's consultations. Extenders take whole objects, which Muster otherwise never keeps.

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
use crate::extensions::{Panel, Whole};
use crate::model::{Map, Name, ObjectKey};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ExtenderCalls {
    panel: Panel,
    client: Client,
    /// Empty unless some extender takes whole nodes.
    nodes: Mutex<Map<Name, Whole>>,
    listed: CancellationToken,
}

impl ExtenderCalls {
    pub fn new(panel: Panel, client: Client) -> Self {
        Self {
            panel,
            client,
            nodes: Mutex::default(),
            listed: CancellationToken::new(),
        }
    }

    /// Never ends. The engine bounds how many questions are open.
    pub async fn serve(
        self,
        nodes: watcher::Config,
        mut questions: mpsc::UnboundedReceiver<ExtenderCall>,
        engine: mpsc::UnboundedSender<Event>,
    ) {
        let (mut mirror, mut open) = (pin!(self.mirror_nodes(nodes)), FuturesUnordered::new());
        let answer = async |question: ExtenderCall| Event::ExtenderDone {
            answer: self.answer(&question).await,
            pod: question.pod.uid,
        };
        loop {
            tokio::select! {
                Some(question) = questions.recv() => open.push(answer(question)),
                // If the engine has gone, the process is on its way out.
                Some(event) = open.next() => drop(engine.send(event)),
                () = &mut mirror => return,
            }
        }
    }

    async fn answer(&self, question: &ExtenderCall) -> ExtenderOutcome {
        let objects = tokio::time::timeout(READ_TIMEOUT, self.objects(question)).await;
        let objects = match objects {
            Ok(read) => read.map_err(|error| with_causes(&error)),
            Err(late) => Err(late.to_string()),
        };
        let (pod, nodes) =
            objects.map_err(|why| format!("cannot read the objects for the extenders: {why}"))?;
        (self
            .panel
            .call_extenders(&question.extenders, &pod, question.nodes.clone(), &nodes))
        .await
    }

    /// The pod, and the nodes if they are wanted whole. Reads go to the API server's cache.
    async fn objects(&self, question: &ExtenderCall) -> kube::Result<(Box<RawValue>, Vec<Whole>)> {
        let ObjectKey { namespace, name } = &question.pod.key;
        let pods = kube::core::Request::new(Pod::url_path(&(), Some(namespace)));
        let get = pods
            .get(name, &GetParams::any())
            .map_err(kube::Error::BuildRequest)?;
        let (pod, mut nodes) = (self.client.request(get).await?, Vec::new());
        if self.panel.takes_whole_nodes(Some(&question.extenders)) {
            self.listed.cancelled().await;
            for name in question.nodes.iter() {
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
    async fn unmirrored(&self, name: &str) -> kube::Result<Whole> {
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
        if !self.panel.takes_whole_nodes(None) {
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

    fn nodes(&self) -> MutexGuard<'_, Map<Name, Whole>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
