//! Plugins that are compiled into the binary.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::with_causes;
use crate::model::{Class, Name, NodeSpec, NodeView};
use crate::planner::{Extension, Placement, PodFacts};
use crate::plugin::{self, Node, Plugin, Pod, Usage, Verdict};

type Factory = Box<dyn Fn(&Value) -> Result<Arc<dyn Extension>, plugin::Error>>;

#[derive(Default)]
pub struct Registry(BTreeMap<Name, Factory>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no `wasm` or `extender`, and this binary has no such plugin (it has {0:?})")]
    Unknown(Vec<Name>),
    #[error("it refuses its args")]
    Args(#[source] plugin::Error),
}

impl Registry {
    pub fn add<A: DeserializeOwned, P: Plugin>(
        &mut self,
        name: &str,
        make: impl Fn(A) -> Result<P, plugin::Error> + 'static,
    ) {
        let factory = move |args: &Value| {
            let args = match A::deserialize(args) {
                // A struct can then fill in its defaults, or name the field that it misses.
                Err(_) if args.is_null() => A::deserialize(&json!({}))?,
                args => args?,
            };
            Ok(Arc::new(Native(make(args)?)) as Arc<dyn Extension>)
        };
        self.0.insert(name.into(), Box::new(factory));
    }

    pub(super) fn make(&self, name: &str, args: &Value) -> Result<Arc<dyn Extension>, Error> {
        let unknown = || Error::Unknown(self.0.keys().cloned().collect());
        self.0.get(name).ok_or_else(unknown)?(args).map_err(Error::Args)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

struct Native<P>(P);

impl<P: Plugin> Extension for Native<P> {
    fn classify(&self, pod: PodFacts<'_>) -> Result<Option<Class>, String> {
        let class = guarded(|| self.0.classify(&Pod(pod)))?;
        Ok(class.map(|class| class.as_bytes().into()))
    }

    fn filter(&self, class: &Class, node: &NodeSpec) -> Result<Option<Name>, String> {
        Ok(
            match guarded(|| self.0.filter(str::from_utf8(class)?, &Node(node)))? {
                Verdict::Accept => None,
                Verdict::Refuse(why) => Some(why.into()),
            },
        )
    }

    fn score(&self, class: &Class, node: NodeView<'_>) -> Result<u32, String> {
        let (spec, usage) = (Node(node.spec), Usage(&node.usage.requested));
        guarded(|| self.0.score(str::from_utf8(class)?, &spec, &usage))
    }

    fn score_placement(
        &self,
        class: &Class,
        counts: &Placement,
        nodes: &[(&NodeSpec, u32)],
    ) -> Result<u32, String> {
        let placement = plugin::Placement { counts, nodes };
        guarded(|| self.0.score_placement(str::from_utf8(class)?, &placement))
    }
}

/// A plugin is given nothing that it can change, so a panic leaves nothing of Muster's half done.
fn guarded<T>(call: impl FnOnce() -> Result<T, plugin::Error>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| with_causes(&*error)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("it panicked: {}", text.unwrap_or("no message")))
        }
    }
}
