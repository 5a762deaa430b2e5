//! Inter-pod affinity, topology spread, and the namespaces that affinity can select.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::meta::{Meta, count};
use super::selectors::LabelSelector;
use crate::model::{AffinityTerms, Labels, Name, Operator, PodTerm, Requirement, Spread};

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireNamespace {
    pub metadata: Meta,
}

impl WireNamespace {
    pub fn into_model(self) -> (Name, Labels) {
        let Meta {
            name, mut labels, ..
        } = self.metadata;
        // The API server sets it, and a file for `simulate` need not.
        labels.insert("kubernetes.io/metadata.name".into(), name.clone());
        (name, labels.into_iter().collect())
    }
}

/// Affinity or anti-affinity.
#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<AffinityTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTerm>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct WeightedTerm {
    weight: i32,
    pod_affinity_term: AffinityTerm,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct AffinityTerm {
    topology_key: Name,
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Name>,
    namespace_selector: Option<LabelSelector>,
    match_label_keys: Vec<Name>,
    mismatch_label_keys: Vec<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    topology_key: Name,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<Name>,
    max_skew: i32,
    min_domains: Option<i32>,
    when_unsatisfiable: Name,
    node_affinity_policy: Name,
    node_taints_policy: Name,
}

/// Reads the terms of one pod.
pub struct TermReader<'a> {
    namespace: &'a Name,
    labels: &'a BTreeMap<Name, Name>,
    /// The API server merges an affinity term's label keys into its selector when it creates a pod,
    /// and never again. It does not for a template.
    merges_affinity_keys: bool,
    pub problem: Option<Name>,
}

impl<'a> TermReader<'a> {
    pub fn new(namespace: &'a Name, labels: &'a BTreeMap<Name, Name>, admitted: bool) -> Self {
        Self {
            namespace,
            labels,
            merges_affinity_keys: !admitted,
            problem: None,
        }
    }

    /// `None` if there are none.
    pub fn terms(
        &mut self,
        near: &PodAffinity,
        apart: &PodAffinity,
        spread: &[SpreadConstraint],
    ) -> Option<Arc<AffinityTerms>> {
        let preferred = [(1, near), (-1, apart)].into_iter().flat_map(|(sign, of)| {
            (of.preferred.iter()).map(move |one| (sign * one.weight.max(0), &one.pod_affinity_term))
        });
        let terms = AffinityTerms {
            affinity: near.required.iter().map(|one| self.term(one)).collect(),
            anti_affinity: apart.required.iter().map(|one| self.term(one)).collect(),
            preferred: preferred
                .map(|(weight, one)| (weight, self.term(one)))
                .collect(),
            spread: spread.iter().map(|one| self.spread(one)).collect(),
        };
        (terms != AffinityTerms::default()).then(|| Arc::new(terms))
    }

    fn term(&mut self, term: &AffinityTerm) -> PodTerm {
        let (same, other): (&[Name], &[Name]) = if self.merges_affinity_keys {
            (&term.match_label_keys, &term.mismatch_label_keys)
        } else {
            (&[], &[])
        };
        let is_local = term.namespaces.is_empty() && term.namespace_selector.is_none();
        PodTerm {
            key: term.topology_key.clone(),
            labels: self.selector(&term.label_selector, same, other),
            namespaces: if is_local {
                vec![self.namespace.clone()]
            } else {
                term.namespaces.clone()
            },
            namespace_labels: self.selector(&term.namespace_selector, &[], &[]),
        }
    }

    /// Label keys are merged as kube-scheduler does, which changes nothing where the API server has.
    fn spread(&mut self, spread: &SpreadConstraint) -> Spread {
        let labels = self.selector(&spread.label_selector, &spread.match_label_keys, &[]);
        Spread {
            term: PodTerm {
                key: spread.topology_key.clone(),
                // Unlike affinity, spread counts no pod for an empty selector.
                labels: labels.filter(|all| !all.is_empty()),
                namespaces: vec![self.namespace.clone()],
                namespace_labels: None,
            },
            max_skew: count(spread.max_skew).max(1),
            min_domains: spread.min_domains.map_or(1, count),
            required: spread.when_unsatisfiable != "ScheduleAnyway",
            is_default: false,
            honors_affinity: spread.node_affinity_policy != "Ignore",
            honors_taints: spread.node_taints_policy == "Honor",
        }
    }

    /// Adds that pods have this one's value for the keys in `same`, and not for those in `other`.
    fn selector(
        &mut self,
        selector: &Option<LabelSelector>,
        same: &[Name],
        other: &[Name],
    ) -> Option<Vec<Requirement>> {
        let Some(mut all) = selector.as_ref()?.requirements() else {
            self.problem = Some(Name::new_static(
                "a selector in its pod affinity or topology spread has an unknown operator",
            ));
            return None;
        };
        let merged: [(_, fn(_) -> _); 2] = [(same, Operator::In), (other, Operator::NotIn)];
        for (keys, operator) in merged {
            let own = keys.iter().filter_map(|key| self.labels.get_key_value(key));
            all.extend(own.map(|(key, value)| Requirement {
                key: key.clone(),
                operator: operator(vec![value.clone()]),
            }));
        }
        all.sort();
        all.dedup();
        Some(all)
    }
}
