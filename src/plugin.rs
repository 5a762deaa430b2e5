//! Rules of your own, in Rust.
//!
//! A [`Plugin`] is registered with a [`Scheduler`](crate::Scheduler), and a profile in the `--config`
//! file turns it on. `docs/plugins.md` is the guide.

use crate::model::{Amount, NodeSpec, Resources};
use crate::planner::{self, PodFacts};

/// Fails the attempt. The pod stays pending, and shows the error.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The highest score. The lowest is 0.
pub const MAX_SCORE: u32 = planner::TOP_SCORE;

/// Filters and scores nodes.
///
/// Answers are cached and reused for all pods of a class, so each must follow from the method's
/// arguments alone. The methods run on the threads that plan, and must not block. A panic, or a score
/// above [`MAX_SCORE`], counts as an error.
pub trait Plugin: Send + Sync + 'static {
    /// Says all that the other methods need to know of the pod, or `None` to have no say about it.
    ///
    /// The fewer classes, the less work: nodes are ranked once for each.
    fn classify(&self, pod: &Pod<'_>) -> Result<Option<String>, Error>;

    /// Decides whether pods of the class may run on the node, which may be one that is yet to be bought.
    fn filter(&self, _class: &str, _node: &Node<'_>) -> Result<Verdict, Error> {
        Ok(Verdict::Accept)
    }

    /// Rates a node that has room for the pod. It is asked again whenever the node's usage changes.
    fn score(&self, _class: &str, _node: &Node<'_>, _usage: &Usage<'_>) -> Result<u32, Error> {
        Ok(0)
    }

    /// Rates one way of placing a gang that has a topology, to choose among the domains that hold it.
    /// `class` is that of one of the members.
    fn score_placement(&self, _class: &str, _placement: &Placement<'_>) -> Result<u32, Error> {
        Ok(0)
    }
}

/// A filter's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The node suits.
    Accept,
    /// It does not. The text follows a number of nodes, as in "3 node(s) had no fast disk".
    Refuse(String),
}

/// A pod that waits for a node, or the template of pods for which room is booked.
#[derive(Debug)]
pub struct Pod<'a>(pub(crate) PodFacts<'a>);

impl Pod<'_> {
    /// Empty for a template that gives none.
    pub fn name(&self) -> &str {
        &self.0.key.name
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        &self.0.key.namespace
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.0.labels.get(key).map(|value| value.as_str())
    }

    /// What the whole pod requests: thousandths of a core for `cpu`, whole units for all else.
    pub fn request(&self, resource: &str) -> u64 {
        whole(self.0.requests.get(resource))
    }
}

/// A node, apart from what runs on it.
#[derive(Debug)]
pub struct Node<'a>(pub(crate) &'a NodeSpec);

impl Node<'_> {
    /// A placeholder for a node that is yet to be bought.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.0.labels.get(key).map(|value| value.as_str())
    }

    /// In the units of [`Pod::request`].
    pub fn allocatable(&self, resource: &str) -> u64 {
        whole(self.0.allocatable.get(resource))
    }
}

/// What is taken of a node, by pods that are bound or planned and by room that is held.
#[derive(Debug)]
pub struct Usage<'a>(pub(crate) &'a Resources);

impl Usage<'_> {
    /// In the units of [`Pod::request`], and without the pod that is being placed.
    pub fn requested(&self, resource: &str) -> u64 {
        whole(self.0.get(resource))
    }
}

/// One way of placing a gang inside a topology domain.
#[derive(Debug)]
pub struct Placement<'a> {
    pub(crate) counts: &'a planner::Placement,
    pub(crate) nodes: &'a [(&'a NodeSpec, u32)],
}

impl Placement<'_> {
    /// The nodes that the pending members get, each with how many.
    pub fn nodes(&self) -> impl Iterator<Item = (Node<'_>, u32)> {
        self.nodes
            .iter()
            .map(|(node, members)| (Node(node), *members))
    }

    /// Members that have a node already.
    pub fn scheduled(&self) -> u32 {
        self.counts.scheduled
    }

    /// Pending members that get one.
    pub fn proposed(&self) -> u32 {
        self.counts.proposed
    }

    /// Pending members that get none.
    pub fn left_out(&self) -> u32 {
        self.counts.left_out
    }

    /// How many more pods of the gang's scarcest kind the domain could take afterwards.
    pub fn room_left(&self) -> u32 {
        self.counts.room_left
    }
}

pub(crate) fn whole(amount: Amount) -> u64 {
    amount.max(0).try_into().unwrap_or(u64::MAX)
}
