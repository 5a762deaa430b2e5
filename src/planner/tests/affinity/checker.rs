//! A slow, obvious judge of the rules between pods. It counts from scratch for every question.

use std::collections::{BTreeMap, BTreeSet};

use super::builders::TEAM;
use crate::model::{AffinityInfo, NodeSpec, PodTerm, Presence, Shape, Spread};
use crate::planner::tests::checker::objection;

/// Nodes, and the pods on them by the node's index. Each shape shows all its labels.
#[derive(Clone, Debug, Default)]
pub struct Floor {
    pub nodes: Vec<NodeSpec>,
    pub pods: Vec<(usize, Shape)>,
}

fn affinity(shape: &Shape) -> &AffinityInfo {
    shape.affinity.as_ref().unwrap()
}

fn selects(term: &PodTerm, pod: &Shape) -> bool {
    let pod = affinity(pod);
    (term.namespaces.contains(&pod.namespace)
        || (term.namespace_labels.is_some() && pod.namespace == TEAM))
        && (term.labels.iter().flatten()).all(|one| one.matches(&pod.labels))
}

impl Floor {
    pub fn allows(&self, node: usize, pod: &Shape) -> bool {
        let here = self.pods.iter().filter(|(at, _)| *at == node);
        let here: Vec<_> = here.map(|(_, other)| other).collect();
        let mut spread = affinity(pod)
            .terms()
            .spread
            .iter()
            .filter(|one| one.required);
        objection(&self.nodes[node], &here, pod).is_none()
            && self.keeps_apart(node, pod)
            && self.keeps_near(node, pod)
            && spread.all(|spread| self.keeps_even(node, pod, spread))
    }

    /// The most of `waiting` that can be added, by trying every node in every order.
    pub fn most_that_fit(&mut self, waiting: &[Shape]) -> usize {
        self.most_from(
            waiting,
            &mut vec![None; waiting.len()],
            &mut BTreeSet::new(),
        )
    }

    fn most_from(
        &mut self,
        waiting: &[Shape],
        places: &mut Vec<Option<usize>>,
        seen: &mut BTreeSet<Vec<Option<usize>>>,
    ) -> usize {
        let mut most = places.iter().flatten().count();
        if !seen.insert(places.clone()) {
            return most;
        }
        for (index, pod) in waiting.iter().enumerate() {
            for node in 0..self.nodes.len() {
                if most < waiting.len() && places[index].is_none() && self.allows(node, pod) {
                    places[index] = Some(node);
                    self.pods.push((node, pod.clone()));
                    most = most.max(self.most_from(waiting, places, seen));
                    self.pods.pop();
                    places[index] = None;
                }
            }
        }
        most
    }

    fn are_together(&self, a: usize, b: usize, term: &PodTerm) -> bool {
        let [a, b] = [a, b].map(|node| self.nodes[node].labels.get(&term.key));
        a.is_some() && a == b
    }

    fn keeps_apart(&self, node: usize, pod: &Shape) -> bool {
        self.pods.iter().all(|(at, other)| {
            [(pod, other), (other, pod)].iter().all(|(one, other)| {
                let mut terms = affinity(one).terms().anti_affinity.iter();
                !terms.any(|term| selects(term, other) && self.are_together(node, *at, term))
            })
        })
    }

    fn keeps_near(&self, node: usize, pod: &Shape) -> bool {
        let terms = &affinity(pod).terms().affinity;
        let suits = |other: &Shape| terms.iter().all(|term| selects(term, other));
        let hosts = || self.pods.iter().filter(|(_, other)| suits(other));
        let has_label = |node: usize, term: &PodTerm| self.are_together(node, node, term);
        let is_first = !hosts().any(|(at, _)| terms.iter().any(|term| has_label(*at, term)));
        terms.iter().all(|term| {
            hosts().any(|(at, _)| self.are_together(node, *at, term))
                || (is_first && suits(pod) && has_label(node, term))
        })
    }

    fn keeps_even(&self, node: usize, pod: &Shape, spread: &Spread) -> bool {
        let mut counts = BTreeMap::new();
        for (index, spec) in self.nodes.iter().enumerate() {
            let mut all = affinity(pod)
                .terms()
                .spread
                .iter()
                .filter(|one| one.required);
            let mut wanted = pod.node_selector.iter();
            let is_selected = wanted.all(|(key, value)| spec.labels.get(key) == Some(value));
            let is_tolerated = spec.taints.is_empty() || !pod.tolerations.is_empty();
            if all.all(|one| spec.labels.get(&one.term.key).is_some())
                && (is_selected || !spread.honors_affinity)
                && (is_tolerated || !spread.honors_taints)
            {
                let counted = self.pods.iter().filter(|(at, other)| {
                    *at == index
                        && affinity(other).presence != Presence::Terminating
                        && selects(&spread.term, other)
                });
                *counts.entry(spec.labels.get(&spread.term.key)).or_insert(0) += counted.count();
            }
        }
        let lowest = counts.values().min();
        let lowest = lowest.filter(|_| counts.len() >= spread.min_domains as usize);
        let own = counts.get(&self.nodes[node].labels.get(&spread.term.key));
        own.is_some_and(|own| {
            own + usize::from(selects(&spread.term, pod))
                <= lowest.unwrap_or(&0) + spread.max_skew as usize
        })
    }
}
