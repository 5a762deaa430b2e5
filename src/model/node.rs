//! What a node offers, and where it is in its life.

use super::{Images, Labels, Name, NodeFeatures, NodeTerm, Resources, Taint, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub missing_features: NodeFeatures,
    /// The engine's verdict. The watch leaves it at its default.
    pub lifecycle: Lifecycle,

    pub ready: bool,
    /// When its `Ready` condition last changed, if it says.
    pub ready_changed: Option<Time>,
    pub created: Time,
    pub provider_id: Option<Name>,
    /// Whether it is annotated to be exempt from scale-down.
    pub exempt: bool,
    pub marks: NodeMarks,
    /// How many volumes each driver can attach, by its CSINode. The node watch leaves it empty.
    pub attach_limits: Vec<(Name, u32)>,
    pub images: Images,
}

impl NodeSpec {
    /// Whether it is known not to be Ready, as opposed to saying nothing.
    pub fn is_unready(&self) -> bool {
        let says_so = |taint: &Taint| {
            [
                "node.kubernetes.io/not-ready",
                "node.kubernetes.io/unreachable",
            ]
            .contains(&taint.key.as_str())
        };
        !self.ready && (self.ready_changed.is_some() || self.taints.iter().any(says_so))
    }

    /// Whether one of the terms matches it. `None` is every node.
    pub fn is_among(&self, terms: Option<&[NodeTerm]>) -> bool {
        terms.is_none_or(|terms| {
            terms
                .iter()
                .any(|term| term.matches(&self.name, &self.labels))
        })
    }
}

/// Where a node is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    /// It could be bought, and exists only in a trial.
    Hypothetical,
    /// It takes the place of a node that is on its way, until that is usable.
    Upcoming,
    /// It has registered, and is not usable yet.
    Starting,
    #[default]
    Usable,
    /// It is about to be removed.
    Leaving,
}

impl Lifecycle {
    /// Whether a Node object exists for it.
    pub fn is_real(self) -> bool {
        !matches!(self, Self::Hypothetical | Self::Upcoming)
    }
}

/// What Muster itself writes to a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMarks {
    /// The node-group label.
    pub group: Option<Name>,
    /// The taint that keeps other schedulers off a booked node. It is not among the node's `taints`:
    /// Muster has its holds to go by.
    pub booked: bool,
    /// The taint that precedes removal. It is among the node's `taints` too.
    pub removing: bool,
}
