//! The pod that Spark and its operator's webhook make of a driver's or an executor's settings.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::template::{OwnerMeta, WirePodTemplate};
use crate::model::Name;

const MIB: u64 = 1 << 20;

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    #[serde(rename = "type")]
    language: Name,
    mode: Name,
    image: Option<Name>,
    memory_overhead_factor: Option<Name>,
    node_selector: BTreeMap<Name, Name>,
    spark_conf: BTreeMap<Name, Name>,
    batch_scheduler: Option<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleSpec {
    /// Its `labels` and `annotations`.
    #[serde(flatten)]
    pub metadata: OwnerMeta,
    pub template: WirePodTemplate,
    pub instances: Option<u32>,
    cores: Option<u32>,
    core_request: Option<Name>,
    memory: Option<Name>,
    memory_overhead: Option<Name>,
    gpu: Option<Gpu>,
    node_selector: BTreeMap<Name, Name>,
    affinity: Option<Value>,
    tolerations: Vec<Value>,
    sidecars: Vec<Value>,
    init_containers: Vec<Value>,
    priority_class_name: Option<Name>,
    scheduler_name: Option<Name>,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct Gpu {
    name: Name,
    quantity: i64,
}

impl Application {
    pub fn setting<T: FromStr>(&self, key: &str) -> Option<T> {
        self.spark_conf.get(key)?.trim().parse().ok()
    }

    pub fn has_driver_pod(&self) -> bool {
        matches!(self.mode.as_str(), "" | "cluster")
    }

    /// The spec of the pod of a role, which is `name`d as in Spark's settings. `None` if Spark would refuse them.
    pub fn pod(&self, name: &str, role: &RoleSpec) -> Option<Value> {
        let mut spec = role
            .template
            .spec()
            .as_object()
            .cloned()
            .unwrap_or_default();
        let mut take = |field: &str, more: &[Value]| {
            let own = spec.remove(field).and_then(|it| Vec::deserialize(it).ok());
            [own.unwrap_or_default(), more.to_vec()].concat()
        };
        let (mut containers, inits, tolerations) = (
            take("containers", &[]),
            take("initContainers", &role.init_containers),
            take("tolerations", &role.tolerations),
        );
        let main = containers
            .iter()
            .position(|it| it["name"] == format!("spark-kubernetes-{name}"));
        let main = main
            .or((!containers.is_empty()).then_some(0))
            .map(|at| containers.remove(at));
        containers.push(self.container(name, role, &main.unwrap_or_default())?);
        containers.extend(role.sidecars.iter().cloned());

        let own = spec
            .remove("nodeSelector")
            .and_then(|it| BTreeMap::deserialize(it).ok());
        let mut selector: BTreeMap<Name, Name> = own.unwrap_or_default();
        for prefix in [
            "spark.kubernetes.node.selector.",
            &format!("spark.kubernetes.{name}.node.selector."),
        ] {
            selector.extend(
                self.settings_under(prefix)
                    .map(|(key, value)| (key.into(), value.clone())),
            );
        }
        selector.extend(
            self.node_selector
                .clone()
                .into_iter()
                .chain(role.node_selector.clone()),
        );

        let fields = [
            ("containers", Some(json!(containers))),
            ("initContainers", Some(json!(inits))),
            ("tolerations", Some(json!(tolerations))),
            ("nodeSelector", Some(json!(selector))),
            ("affinity", role.affinity.clone()),
            (
                "schedulerName",
                (self
                    .batch_scheduler
                    .clone()
                    .or(role.scheduler_name.clone())
                    .or(self.setting("spark.kubernetes.scheduler.name")))
                .map(|it| json!(it)),
            ),
            (
                "priorityClassName",
                role.priority_class_name.as_ref().map(|it| json!(it)),
            ),
        ];
        spec.extend(
            fields
                .into_iter()
                .filter_map(|(field, value)| Some((field.into(), value?))),
        );
        Some(spec.into())
    }

    fn settings_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Name)> {
        (self.spark_conf.iter())
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
    }

    /// `base` is the template's.
    fn container(&self, name: &str, role: &RoleSpec, base: &Value) -> Option<Value> {
        let cores = role
            .cores
            .or(self.setting(&format!("spark.{name}.cores")))
            .unwrap_or(1);
        let cpu = role
            .core_request
            .clone()
            .or(self.setting(&format!("spark.kubernetes.{name}.request.cores")));
        let [mut requests, mut limits] = ["requests", "limits"].map(|list| {
            base["resources"][list]
                .as_object()
                .cloned()
                .unwrap_or_default()
        });
        requests.insert(
            "cpu".into(),
            cpu.map_or(cores.to_string(), String::from).into(),
        );
        requests.insert(
            "memory".into(),
            format!("{}Mi", self.mebibytes(name, role)?).into(),
        );
        limits.retain(|resource, _| resource.contains('/'));
        for (key, amount) in self.settings_under(&format!("spark.{name}.resource.")) {
            if let Some(device) = key.strip_suffix(".amount")
                && let Some(vendor) =
                    self.setting::<String>(&format!("spark.{name}.resource.{device}.vendor"))
            {
                limits.insert(format!("{vendor}/{device}"), json!(amount));
            }
        }
        if let Some(gpu) = role
            .gpu
            .as_ref()
            .filter(|it| !it.name.is_empty() && it.quantity > 0)
        {
            limits.insert(gpu.name.to_string(), gpu.quantity.to_string().into());
        }
        let resources = json!({"requests": requests, "limits": limits, "claims": base["resources"]["claims"].as_array().unwrap_or(&Vec::new())});
        Some(
            json!({"name": format!("spark-kubernetes-{name}"), "image": self.image.as_deref().unwrap_or("spark"), "resources": resources}),
        )
    }

    fn mebibytes(&self, name: &str, role: &RoleSpec) -> Option<u64> {
        // `Some(None)` if it is not given.
        let size =
            |field: Option<&Name>, key: &str, bare_unit| match field.or(self.spark_conf.get(key)) {
                Some(text) => Some(Some(bytes(text, bare_unit)? / MIB)),
                None => Some(None),
            };
        let heap =
            size(role.memory.as_ref(), &format!("spark.{name}.memory"), MIB)?.unwrap_or(1024);
        let is_jvm = !matches!(self.language.as_str(), "Python" | "R");
        let factor = (self.setting(&format!("spark.{name}.memoryOverheadFactor")))
            .or(self.setting("spark.kubernetes.memoryOverheadFactor"))
            .or(self
                .memory_overhead_factor
                .as_ref()
                .and_then(|it| it.parse().ok()))
            .unwrap_or(if is_jvm || !self.has_driver_pod() {
                0.1
            } else {
                0.4
            });
        let least = size(None, &format!("spark.{name}.minMemoryOverhead"), MIB)?.unwrap_or(384);
        let overhead = size(
            role.memory_overhead.as_ref(),
            &format!("spark.{name}.memoryOverhead"),
            MIB,
        )?;
        let python = size(None, &format!("spark.{name}.pyspark.memory"), MIB)?
            .filter(|_| self.language == "Python");
        let off_heap = size(None, "spark.memory.offHeap.size", 1)?.filter(|_| {
            name == "executor" && self.setting("spark.memory.offHeap.enabled") == Some(true)
        });
        let overhead = overhead.unwrap_or(least.max((heap as f64 * factor) as u64));
        Some(
            [python, off_heap]
                .into_iter()
                .flatten()
                .fold(heap.saturating_add(overhead), u64::saturating_add),
        )
    }
}

/// A size as the JVM writes it, in which `m` is a mebibyte.
fn bytes(text: &str, bare_unit: u64) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = match suffix {
        "" => bare_unit,
        _ => {
            1 << (10
                * ["", "k", "m", "g", "t", "p"]
                    .iter()
                    .position(|it| suffix.strip_suffix('b').unwrap_or(suffix) == *it)?)
        }
    };
    number.parse::<u64>().ok()?.checked_mul(unit)
}
