//! Asks the real extenders about the simulation's objects.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::store::Store;
use super::{Error, json::text};
use crate::engine::{Engine, Event, ExtenderCall, ExtenderOutcome};
use crate::extensions::{Extenders, Panel, Whole};
use crate::model::{Map, Name};

pub struct ExtenderCalls {
    panel: Panel,
    /// By UID.
    pods: Map<Name, Whole>,
    nodes: Map<Name, Whole>,
}

impl ExtenderCalls {
    pub fn new(extenders: Extenders, store: &Store) -> Result<Self, Error> {
        let panel = extenders.connect().map_err(Error::Extender)?;
        let filed = |kind, by: &str| -> Result<_, Error> {
            let mut filed = Map::default();
            for entry in store.entries("", kind).take_while(|_| !panel.is_empty()) {
                let object: Value = entry.decode()?;
                let key = Name::from(text(&object["metadata"][by]));
                filed.extend(whole(&object).map(|whole| (key, whole)));
            }
            Ok(filed)
        };
        let (pods, nodes) = (filed("Pod", "uid")?, filed("Node", "name")?);
        Ok(Self { panel, pods, nodes })
    }

    /// Returns whether the engine had any questions.
    pub async fn answer_all(&self, engine: &mut Engine) -> bool {
        let questions = engine.take_extender_calls();
        let answers = join_all(questions.iter().map(|own| self.answer(own, engine))).await;
        for (question, answer) in questions.iter().zip(answers) {
            let pod = question.pod.uid.clone();
            engine.handle(Event::ExtenderDone { pod, answer });
        }
        !questions.is_empty()
    }

    async fn answer(&self, question: &ExtenderCall, engine: &Engine) -> ExtenderOutcome {
        let missing = || Name::new_static("the extenders' objects are not in the input");
        let pod = self.pods.get(&question.pod.uid.0).ok_or_else(missing)?;
        let bought = |name: &Name| {
            let labels = serde_json::Map::from_iter(
                (engine.labels_of(name)?.iter())
                    .map(|(key, value)| (key.to_string(), json!(value))),
            );
            whole(&json!({"metadata": {"name": name, "labels": labels}}))
        };
        let takes_nodes = self.panel.takes_whole_nodes(Some(&question.extenders));
        let nodes = (question.nodes.iter().take_while(|_| takes_nodes))
            .map(|name| self.nodes.get(name).cloned().or_else(|| bought(name)));
        let nodes = Option::<Vec<_>>::from_iter(nodes).ok_or_else(missing)?;
        (self
            .panel
            .call_extenders(&question.extenders, pod, question.nodes.clone(), &nodes))
        .await
    }
}

fn whole(object: &Value) -> Option<Whole> {
    to_raw_value(object).ok().map(Arc::from)
}
