//! What a profile consists of, once its plugins are loaded.

use std::fmt;
use std::sync::Arc;

use crate::model::{Class, Labels, Name, NodeSpec, NodeView, ObjectKey, Resources};
use crate::planner::{Placement, Scoring};

/// The highest score that a plugin may give.
pub const TOP_SCORE: u32 = 100;

/// The rules for the pods of one scheduler name.
#[derive(Clone, Debug)]
pub struct Profile {
    pub scheduler: Name,
    pub scoring: Scoring,
    pub plugins: Vec<Enabled>,
    pub extenders: Vec<ExtenderTerms>,
}

#[derive(Clone, Debug)]
pub struct Enabled {
    pub name: Name,
    /// With zero it only filters.
    pub weight: u32,
    pub extension: Arc<dyn Extension>,
}

/// What the planner must know of an extender. The driver does the asking.
#[derive(Clone, Debug)]
pub struct ExtenderTerms {
    /// The driver's index of it.
    pub id: usize,
    pub weight: u32,
    /// It is asked only about pods that request one of these, or about all if there are none.
    pub managed: Vec<Name>,
    /// Those of them that nodes need not have.
    pub ignored: Vec<Name>,
}

/// What a plugin may know of a pod. A template says as much, so both get the same class.
#[derive(Clone, Copy, Debug)]
pub struct PodFacts<'a> {
    pub key: &'a ObjectKey,
    pub labels: &'a Labels,
    pub requests: &'a Resources,
}

/// A plugin that is not built in. An error says how it failed.
pub trait Extension: Send + Sync {
    /// `None` if it has no interest in the pod.
    fn classify(&self, pod: PodFacts<'_>) -> Result<Option<Class>, String>;

    /// Announces the nodes that it is about to be asked about, so that it can take them in batches.
    fn prepare(
        &self,
        _class: &Class,
        _nodes: &mut dyn Iterator<Item = NodeView<'_>>,
        _will_score: bool,
    ) -> Result<(), String> {
        Ok(())
    }

    /// How much work it has done so far, in the planner's steps, if it can tell.
    fn steps_taken(&self) -> u64 {
        0
    }

    /// Why it refuses the node, if it does.
    fn filter(&self, class: &Class, node: &NodeSpec) -> Result<Option<Name>, String>;

    fn score(&self, class: &Class, node: NodeView<'_>) -> Result<u32, String>;

    /// `nodes` are those that the proposed members get, each with how many.
    fn score_placement(
        &self,
        class: &Class,
        placement: &Placement,
        nodes: &[(&NodeSpec, u32)],
    ) -> Result<u32, String>;
}

impl fmt::Debug for dyn Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Extension")
    }
}

/// Makes foreign text fit for a pod's condition.
pub fn tidy(text: &str) -> Name {
    const MAX_CHARS: usize = 300;
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(MAX_CHARS).map(printable).collect()
}
