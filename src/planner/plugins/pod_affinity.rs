//! Inter-pod affinity and anti-affinity: the pod's own, and that of the pods which select it.

use std::sync::Arc;

use crate::model::{AffinityInfo, Name, Namespaces, NodeView, PodTerm, Presence, Rejection, Shape};
use crate::planner::Framework;
use crate::planner::clause::{Clause, Selected, Test};
use crate::planner::extension_points::AffinityRule;
use crate::planner::framework::HoldCheck;

pub struct InterPodAffinity {
    /// What a placed pod's required affinity adds to the score of the pods that it selects.
    pub hard_weight: u32,
}

impl AffinityRule for InterPodAffinity {
    fn clauses(&self, _: &Shape, pod: &Arc<AffinityInfo>, selected: &Selected) -> Vec<Clause> {
        let terms = pod.terms();
        let required = terms.affinity.iter();
        let near = required
            .filter(|_| pod.presence != Presence::Unschedulable)
            .map(|term| {
                let pod = pod.clone();
                clause(&term.key, Test::Near, move |other, namespaces| {
                    pod.is_drawn_to(other, namespaces).into()
                })
            });
        let apart = terms.anti_affinity.iter();
        let apart = apart.map(|term| own(term, Test::Apart(Rejection::PodAntiAffinity), 1));
        let preferred = terms.preferred.iter();
        let preferred = preferred.map(|(weight, term)| own(term, Test::Attract, *weight));
        let repelled = selected.repelled.iter().map(|key| repelled(pod, key));
        let attracted = selected
            .attracted
            .iter()
            .map(|key| self.attracted(pod, key));
        (near
            .chain(apart)
            .chain(repelled)
            .chain(preferred)
            .chain(attracted))
        .collect()
    }
}

impl InterPodAffinity {
    fn attracted(&self, pod: &Arc<AffinityInfo>, key: &Name) -> Clause {
        let (pod, own_key, hard_weight) = (pod.clone(), key.clone(), self.hard_weight);
        clause(key, Test::Attract, move |other, namespaces| {
            let terms = other.terms();
            let required = (terms.affinity.iter()).map(|term| (i64::from(hard_weight), term));
            let preferred = (terms.preferred.iter()).map(|(weight, term)| ((*weight).into(), term));
            (required.chain(preferred))
                .filter(|(_, term)| term.key == own_key && term.selects(&pod, namespaces))
                .map(|(weight, _)| weight)
                .sum()
        })
    }
}

fn repelled(pod: &Arc<AffinityInfo>, key: &Name) -> Clause {
    let (pod, own_key) = (pod.clone(), key.clone());
    let test = Test::Apart(Rejection::ExistingAntiAffinity);
    clause(key, test, move |other, namespaces| {
        let mut terms = other.terms().anti_affinity.iter();
        (terms.any(|term| term.key == own_key && term.selects(&pod, namespaces))).into()
    })
}

fn own(term: &PodTerm, test: Test, weight: i32) -> Clause {
    let own = term.clone();
    clause(&term.key, test, move |other, namespaces| {
        i64::from(weight) * i64::from(own.selects(other, namespaces))
    })
}

fn clause(
    key: &Name,
    test: Test,
    weigh: impl Fn(&AffinityInfo, &Namespaces) -> i64 + Send + 'static,
) -> Clause {
    Clause {
        key: key.clone(),
        test,
        weigh: Box::new(weigh),
        covers: None,
    }
}

/// Other schedulers' pods can come, and any pod can go, while a place is held.
pub struct AffinityStillHolds;

impl HoldCheck for AffinityStillHolds {
    fn allows(&self, framework: &Framework, shape: &Shape, node: Option<NodeView<'_>>) -> bool {
        let site = node.and_then(|node| node.site);
        site.and_then(|site| {
            framework.domain_counts(site.cluster, shape, |all| all.upholds(site.id))
        })
        .unwrap_or(true)
    }
}
