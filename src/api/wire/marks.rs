//! Reads Muster's labels and annotations on a pod or its owner, and catches the near misses.
//!
//! Each key is honoured as a label and as an annotation. One that cannot be understood keeps the pod
//! waiting, since ignoring it could start a job in part.

use super::annotations::Annotations;
use super::meta::Meta;
use super::provisioning::request_class;
use super::queue;
use crate::model::{
    Disruption, GangMarks, Level, Name, QUEUE_LABEL, RequestClass, RoleOf, Topology,
};

#[cfg(test)]
mod tests;

const PREFIX: &str = "scheduling.muster.dev";

const KEYS: [&str; 12] = [
    "gang",
    "pod-group",
    "min-count",
    "topology",
    "disruption-mode",
    "priority-class-name",
    "preemption-policy",
    "provisioning",
    "provisioning-class-name",
    "workload-name",
    "min-group-count",
    "queue",
];

/// Those that Muster writes, and the label of its nodes, which people copy to their pods.
const IGNORED: [&str; 2] = ["start", "node-group"];

/// From the metadata of one object, or of an owner and its templates.
pub fn read<'a>(all: impl IntoIterator<Item = &'a Meta<Annotations>>) -> GangMarks {
    let pairs = (all.into_iter()).flat_map(|it| it.labels.iter().chain(it.annotations.iter()));
    let mut marks = GangMarks::default();
    let (values, problem) = collect(pairs.filter(|(key, _)| key.contains("muster")));
    marks.problem = problem.or(values.fill(&mut marks).err()).map(Name::from);
    marks
}

/// Pods are charged by their own key, so one that only their owner has would be ignored.
pub fn stranded_queue(owner: &Meta<Annotations>, templates: &[&Meta<Annotations>]) -> Option<Name> {
    let is_stranded = queue::own_name(owner).is_some()
        && !templates.is_empty()
        && templates.iter().all(|it| queue::own_name(it).is_none());
    is_stranded.then(|| {
        format!("{QUEUE_LABEL} does not reach the pods from here; put it in the pod template")
            .into()
    })
}

/// By the index of their key.
#[derive(Default)]
struct Values<'a>([Option<&'a str>; KEYS.len()]);

fn collect<'a>(pairs: impl Iterator<Item = (&'a Name, &'a Name)>) -> (Values<'a>, Option<String>) {
    let (mut values, mut problem) = (Values::default(), None);
    for (key, value) in pairs {
        let (prefix, name) = key.split_once('/').unwrap_or(("", key));
        let (index, value) = (KEYS.iter().position(|it| *it == name), value.trim());
        let trouble = match index {
            Some(_) if prefix != PREFIX => misspelt(key, name),
            Some(_) if value.is_empty() && ["pod-group", "queue"].contains(&name) => None,
            Some(index) => match *values.0[index].get_or_insert(value) {
                first if first == value || name == "pod-group" => None,
                // One template may keep its own pods out of the gang.
                _ if name == "gang" => {
                    values.0[index].take_if(|first| first.eq_ignore_ascii_case("false"));
                    values.0[index].get_or_insert(value);
                    None
                }
                first => Some(format!(
                    "{key} is given as both {first:?} and {value:?}; keep one"
                )),
            },

            None if prefix == PREFIX && !IGNORED.contains(&name) => misspelt(key, name),
            None => None,
        };
        problem = problem.or(trouble);
    }
    (values, problem)
}

fn misspelt(key: &str, name: &str) -> Option<String> {
    let likeness = |known: &&str| strsim::jaro(&name.to_ascii_lowercase(), known);
    let nearest = (KEYS.into_iter()).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    Some(match nearest.filter(|it| likeness(it) > 0.7) {
        Some(nearest) => format!("Muster has no key {key}; write {PREFIX}/{nearest}"),
        None => format!("Muster has no key {key}; remove it, or give it another prefix"),
    })
}

impl<'a> Values<'a> {
    fn get(&self, name: &str) -> Option<&'a str> {
        self.0[KEYS.iter().position(|it| *it == name)?]
    }

    fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let invalid = |value| format!("{PREFIX}/{name} must be {expected}, not {value:?}");
        (self
            .get(name)
            .map(|value| parse(value).ok_or_else(|| invalid(value))))
        .transpose()
    }

    fn either<T: Clone>(&self, name: &str, choices: [(&str, T); 2]) -> Result<Option<T>, String> {
        let expected = format!("{:?} or {:?}", choices[0].0, choices[1].0);
        self.parse(name, &expected, |value| {
            let choice = choices.iter().find(|it| it.0.eq_ignore_ascii_case(value));
            choice.map(|it| it.1.clone())
        })
    }

    fn count(&self, name: &str) -> Result<Option<u32>, String> {
        self.parse(name, "a whole number above 0", |value| {
            value
                .parse::<i32>()
                .ok()
                .filter(|it| *it > 0)
                .map(i32::unsigned_abs)
        })
    }

    fn fill(&self, marks: &mut GangMarks) -> Result<(), String> {
        if self.0.iter().all(Option::is_none) {
            return Ok(());
        }
        let flag = |name| self.either(name, [("true", true), ("false", false)]);
        marks.group = self.get("pod-group").map(Name::from);
        marks.gang = flag("gang")?;
        let settings = &mut marks.settings;
        settings.min_count = self.count("min-count")?;
        settings.topology = self.parse(
            "topology",
            "up to four node labels, as in \"zone, rack=Preferred\"",
            topology,
        )?;
        settings.disruption = self.either(
            "disruption-mode",
            [("single", Disruption::Single), ("all", Disruption::All)],
        )?;
        settings.priority_class = self.get("priority-class-name").map(Name::from);
        settings.never_preempts = self.either(
            "preemption-policy",
            [("Never", true), ("PreemptLowerPriority", false)],
        )?;
        settings.provisioning = match (flag("provisioning")?, self.get("provisioning-class-name")) {
            (Some(false), Some(_)) => {
                return Err(format!(
                    "{PREFIX}/provisioning-class-name has no use when {PREFIX}/provisioning is false"
                ));
            }
            (_, Some(class)) => Some(Some(request_class(class))),
            (enabled, None) => enabled.map(|enabled| enabled.then(RequestClass::default)),
        };
        settings.role = match (self.get("workload-name"), self.count("min-group-count")?) {
            (Some(workload), Some(min_groups)) => Some(RoleOf {
                workload: workload.into(),
                min_groups,
            }),
            (None, None) => None,
            _ => {
                return Err(format!(
                    "give both {PREFIX}/workload-name and {PREFIX}/min-group-count, or neither"
                ));
            }
        };
        Ok(())
    }
}

/// The API server checks the keys' form when the PodGroup is made.
fn topology(text: &str) -> Option<Topology> {
    let level = |text: &str| {
        let (key, mode) = text.split_once(['=', ':']).unwrap_or((text, "Required"));
        let (key, mode) = (key.trim(), mode.trim().to_ascii_lowercase());
        let is_valid = !key.is_empty()
            && !key.contains(char::is_whitespace)
            && ["required", "preferred"].contains(&&*mode);
        is_valid.then(|| Level {
            key: key.into(),
            required: mode == "required",
        })
    };
    let levels = text.split([',', '\n']).filter(|it| !it.trim().is_empty());
    let levels: Vec<_> = levels.map(level).collect::<Option<_>>()?;
    (1..=4).contains(&levels.len()).then_some(Topology(levels))
}
