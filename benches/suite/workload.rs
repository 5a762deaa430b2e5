//! The files in `benches/workloads`: operations, and the cases that fill in their parameters.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cases: Vec<Case>,
    ops: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    pub about: String,
    /// Each replaces the text `$name` in the operations.
    #[serde(default)]
    params: Map<String, Value>,
    #[serde(default)]
    pub targets: Targets,
    /// A contender that takes longer is rated on what it has bound by then.
    pub limit_seconds: Option<u64>,
    /// Whether it runs only when it is asked for by its name.
    #[serde(default)]
    pub on_request: bool,
    /// The ways in which the example rule is on. With a list, Muster is the example's binary.
    pub plugins: Option<Vec<Plugin>>,
    #[serde(skip)]
    pub ops: Vec<Op>,
}

/// As multiples of another contender's figure: the least rates, and the most CPU and memory.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Targets {
    pub kube_scheduler_rate: Option<f64>,
    pub bare_rate: Option<f64>,
    pub kube_scheduler_cpu: Option<f64>,
    pub kube_scheduler_memory: Option<f64>,
    pub rate_of: Option<RateOf>,
}

/// Muster's own rate in another case, and the least share of it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateOf {
    pub case: String,
    pub share: Option<f64>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Plugin {
    Rust,
    Wasm,
    Extender,
}

/// What comes before `startScheduler` is done once, and every contender finds it done.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(tag = "op", deny_unknown_fields, rename_all = "camelCase")]
pub enum Op {
    CreateNodes(Nodes),
    CreatePods(Pods),
    StartScheduler {},
    Churn(Churn),
    Wait { until: Until },
}

/// Each has 4 CPUs, 32Gi and room for 110 pods.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Nodes {
    pub count: usize,
    #[serde(default)]
    pub labels: BTreeMap<String, Domains>,
    /// With a taint that no pod tolerates.
    #[serde(default)]
    pub tainted: bool,
    #[serde(default)]
    pub devices: usize,
}

/// How a label's values are dealt out.
#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Domains {
    /// So many values, in turn.
    Cycle(NonZeroUsize),
    /// Each value to so many nodes in a row.
    RunsOf(NonZeroUsize),
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pods {
    pub name: String,
    pub count: usize,
    /// Created on the nodes in turn. All other pods are measured.
    #[serde(default)]
    pub running: bool,
    #[serde(default)]
    pub pod: Template,
    pub gangs: Option<Gangs>,
    /// Pods a second, after `startScheduler`. A gang's members arrive together.
    pub per_second: Option<NonZeroU32>,
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Gangs {
    pub size: NonZeroUsize,
    /// The node label that all members must share.
    pub topology: Option<String>,
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Template {
    pub millicpus: u64,
    pub mebibytes: u64,
    pub priority: i32,
    /// The label `app`, by which the two rules select.
    pub app: String,
    pub spread: Option<Spread>,
    /// A node label: no two pods of the app may share its value.
    pub anti_affinity: Option<String>,
    /// Whether it has a ResourceClaim for one device.
    pub claim: bool,
}

impl Default for Template {
    fn default() -> Self {
        Self {
            millicpus: 100,
            mebibytes: 500,
            priority: 0,
            app: String::new(),
            spread: None,
            anti_affinity: None,
            claim: false,
        }
    }
}

/// Over the nodes without a taint.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spread {
    pub key: String,
    pub max_skew: usize,
}

/// Pods that arrive until the clock stops, and are not measured.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Churn {
    pub per_second: NonZeroU32,
    pub pod: Template,
    pub expect: Fate,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Unschedulable,
    /// Each is bound in place of so many running pods.
    Victims(NonZeroUsize),
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Until {
    /// Every measured pod is. This stops the clock and the churn.
    Bound,
    /// The scheduler has written its last event and status.
    Quiet,
}

impl Case {
    /// The operations before `startScheduler`, and those after it.
    pub fn phases(&self) -> (&[Op], &[Op]) {
        let mut phases = self.ops.splitn(2, |op| *op == Op::StartScheduler {});
        let mut next = || phases.next().unwrap_or_default();
        (next(), next())
    }

    pub fn plugins(&self) -> &[Plugin] {
        self.plugins.as_deref().unwrap_or_default()
    }

    /// Multiplies the numbers of nodes and pods.
    pub fn scale(&mut self, factor: f64) {
        for op in &mut self.ops {
            if let Op::CreateNodes(Nodes { count, .. }) | Op::CreatePods(Pods { count, .. }) = op {
                *count = (*count as f64 * factor).ceil() as usize;
            }
        }
    }

    fn validate(&self) -> Result<(), String> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if self.name.is_empty() || !self.name.chars().all(plain) {
            return Err("a name has only lower-case letters, digits and '-'".into());
        }
        let (before, after) = self.phases();
        let prepares = |op: &Op| match op {
            Op::CreatePods(pods) => pods.per_second.is_none(),
            op => matches!(op, Op::CreateNodes(_)),
        };
        let gives_room = |op: &Op| matches!(op, Op::CreateNodes(n) if n.count > 0 && !n.tainted);
        if !before.iter().all(prepares) || !before.iter().any(gives_room) {
            return Err("before startScheduler come untainted nodes, and pods at no rate".into());
        }
        let wait = |until| Op::Wait { until };
        let after = after.strip_suffix(&[wait(Until::Quiet)]).unwrap_or(after);
        let Some(arrivals) = after.strip_suffix(&[wait(Until::Bound)]) else {
            return Err("after startScheduler, end by waiting until bound".into());
        };
        let others = Vec::from_iter(arrivals.iter().filter(
            |op| !matches!(op, Op::CreatePods(pods) if !pods.running && pods.per_second.is_some()),
        ));
        if !matches!(others[..], [] | [Op::Churn(_)]) {
            return Err("after startScheduler come pods at a rate, and at most one churn".into());
        }
        let is_measured = |op: &Op| matches!(op, Op::CreatePods(p) if !p.running && p.count > 1);
        if !self.ops.iter().any(is_measured) {
            return Err("a rate needs at least two measured pods".into());
        }
        Ok(())
    }
}

/// The cases of every file in the directory, by the files' names.
pub fn load(directory: &Path) -> Result<Vec<Case>, String> {
    let failed = |path: &Path, why: String| format!("{}: {why}", path.display());
    let paths = std::fs::read_dir(directory).and_then(|entries| {
        (entries.map(|entry| Ok(entry?.path()))).collect::<Result<Vec<_>, _>>()
    });
    let mut paths = paths.map_err(|error| failed(directory, error.to_string()))?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    paths.sort();
    let mut cases = Vec::<Case>::new();
    for path in paths {
        let text = std::fs::read_to_string(&path).map_err(|error| error.to_string());
        let parsed = text.and_then(|text| parse(&text));
        for case in parsed.map_err(|why| failed(&path, why))? {
            if cases.iter().any(|other| other.name == case.name) {
                return Err(failed(&path, format!("{} is there twice", case.name)));
            }
            cases.push(case);
        }
    }
    Ok(cases)
}

pub fn parse(text: &str) -> Result<Vec<Case>, String> {
    let File { mut cases, ops } =
        serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
    for case in &mut cases {
        let mut ops = ops.clone();
        let filled = fill(&mut ops, &case.params).and_then(|()| {
            case.ops = serde_json::from_value(ops).map_err(|error| error.to_string())?;
            case.validate()
        });
        filled.map_err(|why| format!("case {:?}: {why}", case.name))?;
    }
    Ok(cases)
}

fn fill(value: &mut Value, params: &Map<String, Value>) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, params)),
        Value::Object(fields) => fields.values_mut().try_for_each(|item| fill(item, params)),
        Value::String(text) if text.starts_with('$') => {
            let param = params.get(&text[1..]);
            *value = param.ok_or(format!("no value for {text}"))?.clone();
            Ok(())
        }
        _ => Ok(()),
    }
}
