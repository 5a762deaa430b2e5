//! Terms about other pods: affinity, anti-affinity and spread.

use serde_json::{Value, json};

use super::case::{Case, HOSTNAME_LABEL, NAMESPACES, requirement};

pub const APPS: [&str; 3] = ["web", "web", "db"];
pub const REVISIONS: [&str; 2] = ["1", "2"];
const LEVELS: [&str; 3] = ["zone", "host", "rack"];

/// For a pending pod's own terms, kube-scheduler takes a namespace selector that no label is needed
/// for to select every namespace. This makes each such selector need one.
pub fn require_a_label(affinity: &mut Value) {
    if let Some(all) =
        (affinity.pointer_mut("/namespaceSelector/matchExpressions")).and_then(Value::as_array_mut)
    {
        all.push(requirement("kubernetes.io/metadata.name", "Exists", &[]));
    }
    match affinity {
        Value::Object(fields) => fields.values_mut().for_each(require_a_label),
        Value::Array(items) => items.iter_mut().for_each(require_a_label),
        _ => {}
    }
}

impl Case {
    /// Only a term that `repels` may go by the hostname: affinity asks whether any node has a match.
    pub fn pod_term(&mut self, repels: bool) -> Value {
        let level = self.dice.pick(&LEVELS);
        let key = if repels && level == "host" {
            HOSTNAME_LABEL.into()
        } else {
            self.key(level)
        };
        let mut term = json!({
            "topologyKey": key,
            "labelSelector": self.pod_selector(),
            "namespaces": self.maybe(20, |case| case.some(2, |case| case.dice.pick(&NAMESPACES).into())),
            "namespaceSelector": self.maybe(30, Self::namespace_selector),
        });
        if !term["labelSelector"].is_null() && self.dice.chance(30) {
            term[self.dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
        }
        term
    }

    /// A pod may have each key once.
    pub fn spread(&mut self) -> Value {
        let first = self.dice.roll(0..=2);
        let levels = LEVELS
            .iter()
            .cycle()
            .skip(first)
            .take(self.dice.pick(&[1, 1, 2]));
        levels.map(|level| self.constraint(level)).collect()
    }

    fn constraint(&mut self, level: &str) -> Value {
        let policy = |case: &mut Self| case.dice.pick(&["Honor", "Ignore"]).into();
        let mut constraint = json!({
            "topologyKey": self.key(level),
            "labelSelector": self.pod_selector(),
            "maxSkew": self.dice.pick(&[1, 1, 1, 2]),
            "whenUnsatisfiable": "ScheduleAnyway",
            "nodeAffinityPolicy": self.maybe(60, policy),
            "nodeTaintsPolicy": self.maybe(60, policy),
        });
        if self.dice.chance(90) {
            constraint["whenUnsatisfiable"] = "DoNotSchedule".into();
            constraint["minDomains"] = self.maybe(40, |case| case.dice.roll(2..=7).into());
        }
        if level == "host" && constraint["nodeAffinityPolicy"] != "Ignore" {
            constraint["topologyKey"] = HOSTNAME_LABEL.into();
        }
        if !constraint["labelSelector"].is_null() && self.dice.chance(25) {
            constraint["matchLabelKeys"] = json!(["revision"]);
        }
        constraint
    }

    fn pod_selector(&mut self) -> Value {
        let app = self.dice.pick(&APPS);
        let by = |operator, values: &[&str]| json!({"matchExpressions": [requirement("app", operator, values)]});
        match self.dice.roll(1..=20) {
            1 => Value::Null,
            2 => json!({}),
            3 => by("DoesNotExist", &[]),
            4 | 5 => by("NotIn", &[app]),
            6..=9 => by("Exists", &[]),
            10 | 11 => by("In", &["db", "web"]),
            _ => json!({"matchLabels": {"app": app}}),
        }
    }

    fn namespace_selector(&mut self) -> Value {
        self.dice.pick(&[
            json!({}),
            json!({"matchLabels": {"team": "x"}}),
            json!({"matchLabels": {"kubernetes.io/metadata.name": "blue"}}),
            json!({"matchExpressions": [requirement("team", "Exists", &[])]}),
            json!({"matchExpressions": [requirement("team", "NotIn", &["x"])]}),
        ])
    }
}
