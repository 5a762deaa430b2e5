//! Asks the real extenders about the simulation's objects.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::store::Store;
use super::{Error, json::text};
use crate::engine::{Engine, Event, ExtenderCall, ExtenderOutcome};
use crate::extensions::{ExtenderClients, Extenders, RawObject};
use crate::model::{Map, Name};

pub struct ExtenderCalls {
    extender_clients: ExtenderClients,
    /// By UID.
    pods: Map<Name, RawObject>,
    nodes: Map<Name, RawObject>,
}

impl ExtenderCalls {
    pub fn new(extenders: Extenders, store: &Store) -> Result<Self, Error> {
        let extender_clients = extenders.connect().map_err(Error::Extender)?;
        let filed = |kind, by: &str| -> Result<_, Error> {
            let mut filed = Map::default();
            for entry in store
                .entries("", kind)
                .take_while(|_| !extender_clients.is_empty())
            {
                let object: Value = entry.decode()?;
                let key = Name::from(text(&object["metadata"][by]));
                filed.extend(whole(&object).map(|whole| (key, whole)));
            }
            Ok(filed)
        };
        let (pods, nodes) = (filed("Pod", "uid")?, filed("Node", "name")?);
        Ok(Self {
            extender_clients,
            pods,
            nodes,
        })
    }

    /// Returns whether the engine had any calls.
    pub async fn answer_all(&self, engine: &mut Engine) -> bool {
        let calls = engine.take_extender_calls();
        let answers = join_all(calls.iter().map(|own| self.answer(own, engine))).await;
        for (call, answer) in calls.iter().zip(answers) {
            let pod = call.pod.uid.clone();
            engine.handle(Event::ExtenderDone { pod, answer });
        }
        !calls.is_empty()
    }

    async fn answer(&self, call: &ExtenderCall, engine: &Engine) -> ExtenderOutcome {
        let missing = || Name::new_static("the extenders' objects are not in the input");
        let pod = self.pods.get(&call.pod.uid.0).ok_or_else(missing)?;
        let bought = |name: &Name| {
            let labels = serde_json::Map::from_iter(
                (engine.labels_of(name)?.iter())
                    .map(|(key, value)| (key.to_string(), json!(value))),
            );
            whole(&json!({"metadata": {"name": name, "labels": labels}}))
        };
        let takes_nodes = self
            .extender_clients
            .takes_whole_nodes(Some(&call.extenders));
        let nodes = (call.nodes.iter().take_while(|_| takes_nodes))
            .map(|name| self.nodes.get(name).cloned().or_else(|| bought(name)));
        let nodes = Option::<Vec<_>>::from_iter(nodes).ok_or_else(missing)?;
        (self
            .extender_clients
            .call_extenders(&call.extenders, pod, call.nodes.clone(), &nodes))
        .await
    }
}

fn whole(object: &Value) -> Option<RawObject> {
    to_raw_value(object).ok().map(Arc::from)
}
