//! Asks HTTP extenders about a pod, as kube-scheduler does.

mod config;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tracing::warn;

pub use self::config::{Config, ConfigError};
use self::wire::{Args, FilterResult, HostPriority, List};
use crate::api::with_causes;
use crate::model::{ExtenderResult, Name};
use crate::planner::{ExtenderTerms, tidy};

/// An answer may repeat the question, and be this much longer.
const SPARE_BYTES: usize = 16 << 20;

/// An object as the API server has it, in JSON.
pub type RawObject = Arc<RawValue>;

/// Those of all profiles.
#[derive(Default)]
pub struct Extenders(Vec<(Extender, kube::Config)>);

/// The extenders, each with its connections.
pub struct ExtenderClients(Vec<(Extender, Client)>);

struct Extender {
    name: Name,
    weight: u32,
    timeout: Duration,
    config: Config,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot make a client for the extender {0}")]
pub struct ConnectError(Name, #[source] Box<kube::Error>);

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error(transparent)]
    Transport(Box<dyn std::error::Error + Send + Sync>),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer cannot be read")]
    Json(#[source] serde_json::Error),
    #[error("it says: {0}")]
    Said(String),
    #[error("it accepted the node {0}, which it was not offered")]
    UnknownNode(Name),
}

impl Extenders {
    pub(super) fn add(
        &mut self,
        name: Name,
        weight: u32,
        config: Config,
        directory: &Path,
    ) -> Result<ExtenderTerms, ConfigError> {
        config.validate()?;
        let (endpoint, timeout) = (config.endpoint(directory)?, config.timeout()?);
        let weight = if config.prioritize_verb.is_empty() {
            0
        } else {
            weight
        };
        let managed = config.managed_resources.iter();
        let ignored = managed.clone().filter(|own| own.ignored_by_scheduler);
        let terms = ExtenderTerms {
            id: self.0.len(),
            weight,
            managed: managed.map(|own| own.name.clone()).collect(),
            ignored: ignored.map(|own| own.name.clone()).collect(),
        };
        let extender = Extender {
            name,
            weight,
            timeout,
            config,
        };
        self.0.push((extender, endpoint));
        Ok(terms)
    }

    /// It sends nothing yet, and needs a runtime.
    pub fn connect(self) -> Result<ExtenderClients, ConnectError> {
        let connect = |(extender, endpoint): (Extender, _)| match Client::try_from(endpoint) {
            Ok(client) => Ok((extender, client)),
            Err(error) => Err(ConnectError(extender.name, Box::new(error))),
        };
        self.0
            .into_iter()
            .map(connect)
            .collect::<Result<_, _>>()
            .map(ExtenderClients)
    }
}

/// One pod's way through the extenders.
struct PodCall<'a> {
    pod: &'a RawValue,
    whole_nodes: &'a [RawObject],
    extender_result: ExtenderResult,
}

impl ExtenderClients {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any extender takes Node objects, or any of these.
    pub fn takes_whole_nodes(&self, among: Option<&[usize]>) -> bool {
        self.0.iter().enumerate().any(|(id, (extender, _))| {
            !extender.config.node_cache_capable && among.is_none_or(|ids| ids.contains(&id))
        })
    }

    /// Each filter sees the nodes that those before it left, and all scores those that are left in the
    /// end. `whole_nodes` match `nodes`, if one of the extenders takes them.
    pub async fn call_extenders(
        &self,
        ids: &[usize],
        pod: &RawValue,
        nodes: Arc<[Name]>,
        whole_nodes: &[RawObject],
    ) -> Result<Arc<ExtenderResult>, Name> {
        let verdicts = vec![Ok(0); nodes.len()];
        let mut call = PodCall {
            pod,
            whole_nodes,
            extender_result: ExtenderResult { nodes, verdicts },
        };
        let chosen = || ids.iter().filter_map(|id| self.0.get(*id));
        for (extender, client) in chosen().filter(|(own, _)| !own.config.filter_verb.is_empty()) {
            if let Err(error) = call.filter(extender, client).await {
                let (name, error) = (&extender.name, tidy(&with_causes(&error)));
                if !extender.config.ignorable {
                    return Err(format!("extender {name} failed: {error}").into());
                }
                warn!(extender = %name, %error, "going on without an ignorable extender's filter");
            }
        }
        for (extender, client) in chosen().filter(|(own, _)| own.weight > 0) {
            if let Err(error) = call.prioritize(extender, client).await {
                let (name, error) = (&extender.name, tidy(&with_causes(&error)));
                warn!(extender = %name, %error, "going on without an extender's scores");
            }
        }
        Ok(Arc::new(call.extender_result))
    }
}

impl PodCall<'_> {
    async fn filter(&mut self, extender: &Extender, client: &Client) -> Result<(), CallError> {
        let verb = &extender.config.filter_verb;
        let Some(result) = self.call::<FilterResult>(extender, client, verb).await? else {
            return Ok(());
        };
        if let Some(error) = result.error.filter(|error| !error.is_empty()) {
            return Err(CallError::Said(error));
        }
        let names = result
            .node_names
            .filter(|_| extender.config.node_cache_capable);
        let names = names.unwrap_or_else(|| {
            let nodes = result.nodes.and_then(|list| list.items).unwrap_or_default();
            nodes.into_iter().map(|node| node.metadata.name).collect()
        });
        let ExtenderResult { nodes, verdicts } = &mut self.extender_result;
        let mut accepted = vec![false; nodes.len()];
        for name in names {
            let at = nodes.binary_search(&name);
            accepted[at.map_err(|_| CallError::UnknownNode(name))?] = true;
        }
        let reasons = [result.failed_and_unresolvable_nodes, result.failed_nodes];
        for ((node, verdict), accepted) in nodes.iter().zip(verdicts).zip(accepted) {
            if verdict.is_ok() && !accepted {
                let why = reasons
                    .iter()
                    .flatten()
                    .find_map(|reasons| reasons.get(node));
                let why = why.map_or("node(s) were refused", Name::as_str);
                *verdict = Err(format!("{} ({})", tidy(why), extender.name).into());
            }
        }
        Ok(())
    }

    async fn prioritize(&mut self, extender: &Extender, client: &Client) -> Result<(), CallError> {
        let verb = &extender.config.prioritize_verb;
        let list = self.call::<Option<Vec<HostPriority>>>(extender, client, verb);
        let list = list.await?.flatten().unwrap_or_default();
        let ExtenderResult { nodes, verdicts } = &mut self.extender_result;
        let mut scores = vec![0; nodes.len()];
        for HostPriority { host, score } in list {
            if let Ok(at) = nodes.binary_search(&host) {
                scores[at] = score.max(0).unsigned_abs().min(ExtenderResult::TOP_SCORE);
            }
        }
        for (verdict, score) in verdicts.iter_mut().zip(scores) {
            if let Ok(points) = verdict {
                *points += score * u64::from(extender.weight);
            }
        }
        Ok(())
    }

    /// `None` if no node is left to ask about.
    async fn call<T: DeserializeOwned>(
        &self,
        extender: &Extender,
        client: &Client,
        verb: &str,
    ) -> Result<Option<T>, CallError> {
        let ExtenderResult { nodes, verdicts } = &self.extender_result;
        if !verdicts.iter().any(Result::is_ok) {
            return Ok(None);
        }
        let by_name = extender.config.node_cache_capable;
        let args = Args {
            pod: self.pod,
            node_names: by_name.then(|| left(nodes, verdicts).collect()),
            nodes: (!by_name).then(|| List {
                items: Some(
                    left(self.whole_nodes, verdicts)
                        .map(|node| &**node)
                        .collect(),
                ),
            }),
        };
        let body = serde_json::to_vec(&args).map_err(CallError::Json)?;
        let answer = tokio::time::timeout(extender.timeout, post(client, verb, body)).await;
        let answer = answer.map_err(|_| CallError::Timeout(extender.timeout))??;
        serde_json::from_slice(&answer)
            .map(Some)
            .map_err(CallError::Json)
    }
}

/// Those that no filter has refused.
fn left<'a, T>(all: &'a [T], verdicts: &'a [Result<u64, Name>]) -> impl Iterator<Item = &'a T> {
    (all.iter().zip(verdicts)).filter_map(|(one, verdict)| verdict.is_ok().then_some(one))
}

async fn post(client: &Client, verb: &str, body: Vec<u8>) -> Result<bytes::Bytes, CallError> {
    let limit = 2 * body.len() + SPARE_BYTES;
    let request = Request::post(format!("/{verb}")).header(CONTENT_TYPE, "application/json");
    let request =
        (request.body(body.into())).map_err(|error| CallError::Transport(error.into()))?;
    let response =
        (client.send(request).await).map_err(|error| CallError::Transport(error.into()))?;
    if response.status() != StatusCode::OK {
        return Err(CallError::Status(response.status()));
    }
    let body = Limited::new(response.into_body(), limit).collect().await;
    Ok(body.map_err(CallError::Transport)?.to_bytes())
}
