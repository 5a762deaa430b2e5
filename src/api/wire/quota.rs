//! ResourceQuotas, and resource lists that are spelt as theirs are.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::Meta;
use super::resource_list::clamped_millis;
use crate::api::quantity::in_model_units;
use crate::model::{Amount, DEVICES_SUFFIX, LIMITS_PREFIX, Name, Operator, PODS, Quota};

/// A custom resource's quantity may be a number.
#[derive(Deserialize, Clone, Debug, Hash)]
#[serde(untagged)]
enum Quantity {
    Text(Name),
    Number(serde_json::Number),
}

#[derive(Deserialize, Clone, Debug, Default, Hash)]
pub struct QuotaList(BTreeMap<Name, Quantity>);

/// Whether a pod can request it.
pub fn is_of_pods(resource: &str) -> bool {
    ["cpu", "memory", "ephemeral-storage", PODS].contains(&resource)
        || resource.starts_with("hugepages-")
        || resource.ends_with(DEVICES_SUFFIX)
        || resource
            .split_once('/')
            .is_some_and(|(domain, _)| domain != "count" && !domain.ends_with(".k8s.io"))
}

impl QuotaList {
    /// Those that pods take, by the model's names. One may come twice, as `cpu` and as `requests.cpu`.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, Amount)> {
        self.0.iter().filter_map(|(name, quantity)| {
            let name = match name.strip_prefix("requests.").unwrap_or(name) {
                "count/pods" => PODS,
                name => name,
            };
            let resource = name.strip_prefix(LIMITS_PREFIX).unwrap_or(name);
            let millis = match quantity {
                Quantity::Text(text) => clamped_millis(text),
                Quantity::Number(number) => clamped_millis(&number.to_string()),
            };
            is_of_pods(resource).then(|| (name, in_model_units(resource, millis)))
        })
    }
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct WireQuota {
    pub metadata: Meta,
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: QuotaList,
    scopes: Vec<Name>,
    scope_selector: ScopeSelector,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct QuotaStatus {
    used: QuotaList,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
struct Scope {
    scope_name: Name,
    operator: Name,
    values: Vec<Name>,
}

impl WireQuota {
    /// `None` if it counts only pods of a kind that a PodGroup does not say it has.
    pub fn into_model(self) -> Option<Quota> {
        let listed = self.spec.scopes.into_iter().map(|scope_name| Scope {
            scope_name,
            ..Scope::default()
        });
        let scopes = Vec::from_iter(listed.chain(self.spec.scope_selector.match_expressions));
        let mut quota = Quota {
            key: self.metadata.key(),
            hard: self
                .spec
                .hard
                .amounts()
                .map(|(name, amount)| (name.into(), amount))
                .collect(),
            used: self.status.used.amounts().collect(),
            is_scoped: !scopes.is_empty(),
            priority_classes: Vec::new(),
            is_of_cross_namespace_affinity: false,
        };
        for Scope {
            scope_name,
            operator,
            values,
        } in scopes
        {
            quota
                .priority_classes
                .push(match (scope_name.as_str(), operator.as_str()) {
                    ("NotBestEffort" | "NotTerminating", _) => continue,
                    ("CrossNamespacePodAffinity", _) => {
                        quota.is_of_cross_namespace_affinity = true;
                        continue;
                    }
                    ("PriorityClass", "In") => Operator::In(values),
                    ("PriorityClass", "NotIn") => Operator::NotIn(values),
                    ("PriorityClass", "DoesNotExist") => Operator::DoesNotExist,
                    ("PriorityClass", _) => Operator::Exists,
                    _ => return None,
                });
        }
        Some(quota)
    }
}
