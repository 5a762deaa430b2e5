//! A case and its nodes.
//!
//! Cases share a control plane, and cannot affect each other: a probe selects its case's nodes, and
//! topology keys are the case's own wherever other nodes could count.

use serde_json::{Value, json};

use super::storage;
use crate::differential::dice::Dice;
use crate::support::{Build, ZONE_LABEL, node};

pub const CASE_LABEL: &str = "example.com/case";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const DISK_LABEL: &str = "example.com/disk";
pub const GENERATION_LABEL: &str = "example.com/generation";
pub const TAINTS: [&str; 2] = ["example.com/busy", "example.com/old"];
pub const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];
/// The namespace of all claims, and of most pods.
pub const HOME: &str = "red";
pub const NAMESPACES: [&str; 3] = [HOME, "blue", "plain"];
/// Each node has one, and each probe needs it.
pub const TICKET: &str = "example.com/ticket";
const PROBES: usize = 4;

pub struct Case {
    pub seed: u64,
    pub dice: Dice,
    /// The start of every name in it.
    pub name: String,
    pub nodes: Vec<String>,
    pub has_storage: bool,
    pub bound_claims: Vec<String>,
    /// All but the probes.
    pub objects: Vec<Value>,
    pub probes: Vec<Value>,
}

/// What all cases share.
pub fn common_objects() -> Vec<Value> {
    let labels = [json!({"team": "x"}), json!({"team": "y"}), json!({})];
    let namespaces = NAMESPACES.iter().zip(labels).map(|(name, labels)| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    });
    namespaces.chain(storage::drivers()).collect()
}

pub fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

impl Case {
    pub fn generate(seed: u64) -> Self {
        let (mut dice, name) = (Dice(seed), format!("s{seed}"));
        let mut case = Self {
            seed,
            nodes: Vec::from_iter((0..dice.roll(2..=6)).map(|index| format!("{name}-n{index}"))),
            has_storage: dice.chance(45),
            bound_claims: Vec::new(),
            objects: Vec::new(),
            probes: Vec::new(),
            dice,
            name,
        };
        (0..case.nodes.len()).for_each(|index| case.add_node(index));
        if case.has_storage {
            case.add_storage();
        }
        (0..case.dice.roll(1..=8)).for_each(|index| case.add_running_pod(index));
        (0..PROBES).for_each(|index| case.add_probe(index));
        case
    }

    /// A label that only this case's nodes have: `zone`, `rack` or `host`.
    pub fn key(&self, level: &str) -> String {
        format!("{}.example.com/{level}", self.name)
    }

    pub fn any_node(&mut self) -> String {
        self.dice.pick(&self.nodes)
    }

    /// Up to `most` things, and at least one.
    pub fn some(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        let count = if self.dice.chance(70) {
            1
        } else {
            self.dice.roll(1..=most)
        };
        (0..count).map(|_| make(self)).collect()
    }

    /// `null`, which leaves a field unset, unless the dice say otherwise.
    pub fn maybe(&mut self, percent: usize, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.dice.chance(percent) {
            make(self)
        } else {
            Value::Null
        }
    }

    fn add_node(&mut self, index: usize) {
        let name = self.nodes[index].clone();
        let [zone_key, rack_key, host_key] = ["zone", "rack", "host"].map(|level| self.key(level));
        let dice = &mut self.dice;
        let mut node = (node(&name)
            .label(CASE_LABEL, &self.name)
            .label(host_key, &name))
        .resource(TICKET, 1)
        .cpu(dice.pick(&["2", "3500m", "4", "8"]))
        .memory(dice.pick(&["4Gi", "8G", "16Gi"]))
        .pods(dice.pick(&[2, 110, 110, 110, 110]))
        .gpus(dice.pick(&[0, 2, 2]));
        if dice.chance(90) {
            let zone = dice.pick(&ZONES);
            node = node.label(zone_key, zone).label(ZONE_LABEL, zone);
        }
        for (key, values) in [
            (rack_key.as_str(), ["r0", "r1", ""]),
            (DISK_LABEL, ["ssd", "ssd", "hdd"]),
            (GENERATION_LABEL, ["2", "10", "new"]),
        ] {
            if dice.chance(85) {
                node = node.label(key, dice.pick(&values));
            }
        }
        for key in TAINTS {
            if dice.chance(12) {
                node = node.taint(key, dice.pick(&["", "yes"]), dice.pick(&EFFECTS));
            }
        }
        let mut node = json!(node.into_object());
        node["spec"]["unschedulable"] = dice.chance(4).into();
        self.objects.push(node);
    }
}
