//! Carries out the engine's calls to providers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use kube::{Client, ResourceExt};
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::busy_nodes;
use super::gate::Gate;
use super::metrics::Metrics;
use crate::api::node_group::NodeGroup;
use crate::engine::{Call, CallOutcome, Event};
use crate::model::{Map, ProviderChange, ProviderError, ProviderStatus, Uid};
use crate::providers::{self, Provider};

/// What all calls share.
pub struct Context {
    pub client: Client,
    pub settings: providers::Settings,
    pub engine: mpsc::UnboundedSender<Event>,
    pub metrics: Arc<Metrics>,
    pub stopping: CancellationToken,
    pub gate: Gate,
    pub node_selector: Option<String>,
}

/// The provider for one generation of a group.
struct Connection {
    generation: Option<i64>,
    provider: Box<dyn Provider>,
}

struct Entry {
    /// As the watch last saw it.
    group: NodeGroup,
    connection: Arc<Mutex<Option<Connection>>>,
}

pub struct ProviderCalls {
    context: Arc<Context>,
    entries: Map<Uid, Entry>,
}

type Answers = (
    Result<(), ProviderError>,
    Result<ProviderStatus, ProviderError>,
);

fn failure(error: ProviderError) -> Answers {
    (Err(error.clone()), Err(error))
}

impl ProviderCalls {
    pub fn new(context: Context) -> Self {
        Self {
            context: Arc::new(context),
            entries: Map::default(),
        }
    }

    pub fn configure(&mut self, group: NodeGroup) {
        let uid = Uid(group.uid().unwrap_or_default().into());
        let old = self.entries.remove(&uid);
        let connection = old.map(|entry| entry.connection).unwrap_or_default();
        self.entries.insert(uid, Entry { group, connection });
    }

    /// The group's provider is dropped once any call to it has ended.
    pub fn forget(&mut self, uid: &Uid) {
        self.entries.remove(uid);
    }

    /// Answers exactly once, unless shutdown begins first. The engine would take any answer for the
    /// provider's, whereas the next start finds the change in the NodeGroup's status and makes it.
    pub fn start(&self, call: Call) {
        let context = self.context.clone();
        let entry = (self.entries.get(&call.uid))
            .map(|entry| (entry.group.clone(), entry.connection.clone()));
        tokio::spawn(async move {
            let Call {
                group: name,
                uid,
                change,
            } = call;
            let only_looks = change.is_none();
            let (changed, provider_status) = match entry {
                None => failure(ProviderError::Refused("the NodeGroup has gone".into())),
                Some((group, connection)) => {
                    let mut connection = connection.lock().await;
                    if context.stopping.is_cancelled() {
                        return;
                    }
                    let call = context.call(group, &mut connection, change);
                    AssertUnwindSafe(context.gate.while_open(call))
                        .catch_unwind()
                        .await
                        .unwrap_or_else(|_| {
                            failure(ProviderError::Unknown("the provider has a bug".into()))
                        })
                }
            };
            let changed = if only_looks { Ok(()) } else { changed };
            let outcome = CallOutcome {
                group: name,
                uid,
                changed,
                provider_status,
            };
            let _ = context.engine.send(Event::CallDone(Box::new(outcome)));
        });
    }
}

impl Context {
    async fn call(
        &self,
        group: NodeGroup,
        current: &mut Option<Connection>,
        change: Option<ProviderChange>,
    ) -> Answers {
        let name = group.name_any();
        let generation = group.metadata.generation;
        let kept = current.take().filter(|old| old.generation == generation);
        let connection = match kept {
            Some(connection) => Ok(connection),
            None => {
                let connect =
                    async { providers::connect(self.client.clone(), &group, &self.settings) };
                let provider = self.measure(&name, "connect", connect).await;
                provider.map(|provider| Connection {
                    generation,
                    provider,
                })
            }
        };
        let provider = match connection {
            Ok(connection) => &mut current.insert(connection).provider,
            Err(error) => return failure(error),
        };
        let mut changed = Ok(());
        if let Some(change) = change {
            let (method, size, instances) = describe(&change);
            info!(
                group = name,
                method, size, instances, "calling the provider"
            );
            let call = async {
                if let ProviderChange::Remove { instances } = &change {
                    let (selector, timeout) =
                        (self.node_selector.as_deref(), self.settings.api_timeout);
                    (busy_nodes::ensure_idle(&self.client, instances, selector, timeout).await)
                        .map_err(|error| ProviderError::Refused(error.to_string().into()))?;
                }
                provider.change(change).await
            };
            changed = self.measure(&name, method, call).await;
        }
        (
            changed,
            self.measure(&name, "inspect", provider.inspect()).await,
        )
    }

    async fn measure<T>(
        &self,
        group: &str,
        method: &'static str,
        call: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, ProviderError> {
        let began = Instant::now();
        let answer = call.await;
        let result = match &answer {
            Ok(_) => "ok",
            Err(ProviderError::Refused(_)) => "refused",
            Err(ProviderError::Unknown(_)) => "unknown",
        };
        self.metrics
            .capacity
            .called(method, result, began.elapsed());
        if let Err(error) = &answer {
            warn!(group, method, %error, "the provider failed");
        }
        answer
    }
}

/// The `method` label, and the new size or the number of instances to remove.
fn describe(change: &ProviderChange) -> (&'static str, Option<u32>, Option<usize>) {
    match change {
        ProviderChange::Create => ("create", None, None),
        ProviderChange::Destroy => ("destroy", None, None),
        ProviderChange::Grow { to } => ("grow", Some(*to), None),
        ProviderChange::Shrink { to } => ("shrink", Some(*to), None),
        ProviderChange::Remove { instances } => ("remove", None, Some(instances.len())),
    }
}
