//! What a rule between pods counts in the domains of one node label, and what the count must be.

use std::collections::BTreeSet;

use crate::model::{AffinityInfo, Name, Namespaces, NodeSpec, Rejection};

/// What one pod adds to the count of its domain.
pub type Weigh = Box<dyn Fn(&AffinityInfo, &Namespaces) -> i64 + Send>;

/// Whether a node makes a domain, and its pods count.
pub type Covers = Box<dyn Fn(&NodeSpec) -> bool + Send>;

pub struct Clause {
    /// The node label whose values are the domains.
    pub key: Name,
    pub test: Test,
    pub weigh: Weigh,
    /// `None` is every node that has the label. Only tests that compare domains have one.
    pub covers: Option<Covers>,
}

/// What a clause asks of the count in a node's domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// Above zero, unless it is zero everywhere and the pod itself would count.
    Near,
    /// Zero. A node without the label passes.
    Apart(Rejection),
    /// With the pod, at most `max_skew` above the lowest, which is zero while domains are too few.
    Even { max_skew: u32, min_domains: u32 },
    /// The higher the better.
    Attract,
    /// The lower the better, and less so with a greater `max_skew`.
    Scatter {
        max_skew: u32,
        /// Whether a node without the label gets no score at all.
        needs_label: bool,
    },
}

impl Test {
    pub fn is_required(&self) -> bool {
        !matches!(self, Self::Attract | Self::Scatter { .. })
    }
}

/// The topology keys of other pods' terms that select a pod.
#[derive(Default)]
pub struct Selected {
    /// By required anti-affinity.
    pub repelled: BTreeSet<Name>,
    /// By any other affinity or anti-affinity.
    pub attracted: BTreeSet<Name>,
}

impl Selected {
    /// Adds the terms of `other` that select `pod`, and returns whether any key is new.
    pub fn learn(
        &mut self,
        other: &AffinityInfo,
        pod: &AffinityInfo,
        namespaces: &Namespaces,
    ) -> bool {
        let (terms, mut is_new) = (other.terms(), false);
        let preferred = terms.preferred.iter().map(|(_, term)| term);
        let attracting = preferred.chain(&terms.affinity).map(|term| (term, false));
        for (term, repels) in attracting.chain(terms.anti_affinity.iter().map(|term| (term, true)))
        {
            let keys = if repels {
                &mut self.repelled
            } else {
                &mut self.attracted
            };
            if !keys.contains(&term.key) && term.selects(pod, namespaces) {
                is_new = keys.insert(term.key.clone());
            }
        }
        is_new
    }
}
