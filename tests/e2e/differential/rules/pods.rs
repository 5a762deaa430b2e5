//! Running pods and probes, and what they ask of a node.

use serde_json::{Value, json};

use super::case::{
    CASE_LABEL, Case, DISK_LABEL, EFFECTS, GENERATION_LABEL, HOME, NAMESPACES, TAINTS, TICKET,
    ZONES, requirement,
};
use super::terms::{self, APPS, REVISIONS};
use super::{name_of, own, upstream};
use crate::support::{GPU, ZONE_LABEL};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn twin_name(probe: &str) -> String {
    format!("{probe}-twin")
}

/// The same pod, for `muster run`.
pub fn twin_of(probe: &Value) -> Value {
    let mut twin = probe.clone();
    twin["metadata"]["name"] = twin_name(name_of(probe)).into();
    twin["spec"]["schedulerName"] = own::NAME.into();
    twin
}

impl Case {
    pub fn add_running_pod(&mut self, index: usize) {
        let mut pod = self.pod(&format!("r{index}"), "another-scheduler");
        pod["spec"]["nodeName"] = self.any_node().into();
        pod["spec"]["affinity"] = json!({
            "podAffinity": self.maybe(8, |case| json!({REQUIRED: [case.pod_term(false)]})),
            "podAntiAffinity": self.maybe(15, |case| json!({REQUIRED: case.some(2, |case| case.pod_term(true))})),
        });
        if pod["metadata"]["namespace"] == HOME {
            pod["spec"]["volumes"] = self.used_volumes(60).into();
        }
        match self.dice.roll(1..=100) {
            1..=12 => pod["metadata"]["deletionGracePeriodSeconds"] = 30.into(),
            13..=18 => pod["status"] = json!({"phase": self.dice.pick(&["Succeeded", "Failed"])}),
            _ => {}
        }
        self.objects.push(pod);
    }

    pub fn add_probe(&mut self, index: usize) {
        let mut pod = self.pod(&format!("p{index}"), upstream::NAME);
        pod["spec"]["containers"][0]["resources"]["limits"][TICKET] = "1".into();
        // Fewer other rules leave nodes for volumes to refuse.
        let often = if self.has_storage { 8 } else { 35 };
        pod["spec"]["nodeSelector"] = json!({CASE_LABEL: self.name});
        if self.dice.chance(8) {
            pod["spec"]["nodeSelector"][DISK_LABEL] = "ssd".into();
        }
        pod["spec"]["tolerations"] = self.maybe(45, |case| case.some(3, Self::toleration));
        pod["spec"]["affinity"] = json!({
            "nodeAffinity": self.maybe(20, |case| json!({REQUIRED: {"nodeSelectorTerms": case.some(3, Self::node_term)}})),
            "podAffinity": self.pod_affinity_terms(often * 2 / 3, false),
            "podAntiAffinity": self.pod_affinity_terms(often, true),
        });
        terms::require_a_label(&mut pod["spec"]["affinity"]);
        pod["spec"]["topologySpreadConstraints"] = self.maybe(often * 3 / 2, Self::spread);
        if self.has_storage {
            pod["metadata"]["namespace"] = HOME.into();
            let mut volumes = self.used_volumes(45);
            volumes.extend(self.new_volumes(name_of(&pod)));
            pod["spec"]["volumes"] = volumes.into();
        }
        self.probes.push(pod);
    }

    fn pod(&mut self, suffix: &str, scheduler: &str) -> Value {
        let mut labels = json!({});
        for (key, percent, values) in [("app", 90, &APPS[..]), ("revision", 70, &REVISIONS)] {
            if self.dice.chance(percent) {
                labels[key] = self.dice.pick(values).into();
            }
        }
        let namespace = if self.dice.chance(70) {
            HOME
        } else {
            self.dice.pick(&NAMESPACES)
        };
        let init = self.maybe(15, |case| {
            let mut containers = [case.container("first"), case.container("second")];
            for container in &mut containers {
                container["restartPolicy"] = case.maybe(40, |_| "Always".into());
            }
            json!(containers)
        });
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": format!("{}-{suffix}", self.name), "namespace": namespace, "labels": labels},
            "spec": {"schedulerName": scheduler, "containers": [self.container("main")], "initContainers": init},
        })
    }

    fn container(&mut self, name: &str) -> Value {
        let mut resources = json!({"requests": {}, "limits": {}});
        for (kind, resource, percent, amounts) in [
            ("requests", "cpu", 50, ["0", "500m", "1", "2"]),
            ("requests", "memory", 30, ["1G", "1Gi", "2Gi", "4Gi"]),
            ("limits", GPU, 8, ["1", "1", "1", "2"]),
        ] {
            if self.dice.chance(percent) {
                resources[kind][resource] = self.dice.pick(&amounts).into();
            }
        }
        // No two containers of a pod may have the same.
        let ports = self.maybe(if name == "second" { 0 } else { 25 }, |case| {
            json!([{
                "containerPort": 80,
                "hostPort": if name == "main" { case.dice.pick(&[80, 80, 80, 81]) } else { 81 },
                "protocol": case.dice.pick(&["TCP", "TCP", "TCP", "UDP"]),
                "hostIP": case.dice.pick(&["", "", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
            }])
        });
        json!({"name": name, "image": "pause", "resources": resources, "ports": ports})
    }

    fn toleration(&mut self) -> Value {
        let effect = self.maybe(40, |case| case.dice.pick(&EFFECTS).into());
        let key = self.dice.pick(&TAINTS);
        match self.dice.roll(1..=6) {
            1 => json!({"operator": "Exists", "effect": effect}),
            2 => {
                json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect})
            }
            3 | 4 => json!({"key": key, "operator": "Exists", "effect": effect}),
            _ => json!({"key": key, "value": self.dice.pick(&["", "yes"]), "effect": effect}),
        }
    }

    fn node_term(&mut self) -> Value {
        let by_name = |case: &mut Self| {
            let operator = case.dice.pick(&["In", "NotIn", "NotIn"]);
            json!([requirement("metadata.name", operator, &[&case.any_node()])])
        };
        let by_label = |case: &mut Self| {
            let zones = [case.dice.pick(&ZONES), case.dice.pick(&ZONES)];
            case.dice.pick(&[
                requirement(ZONE_LABEL, "In", &zones),
                requirement(ZONE_LABEL, "NotIn", &zones[..1]),
                requirement(DISK_LABEL, "Exists", &[]),
                requirement(DISK_LABEL, "DoesNotExist", &[]),
                requirement(GENERATION_LABEL, "Gt", &["2"]),
                requirement(GENERATION_LABEL, "Lt", &["11"]),
            ])
        };
        json!({
            "matchExpressions": self.maybe(80, |case| case.some(2, by_label)),
            "matchFields": self.maybe(30, by_name),
        })
    }

    /// Preferred terms are there to refuse no node.
    fn pod_affinity_terms(&mut self, percent: usize, repels: bool) -> Value {
        json!({
            REQUIRED: self.maybe(percent, |case| case.some(2, |case| case.pod_term(repels))),
            PREFERRED: self.maybe(10, |case| json!([{"weight": 50, "podAffinityTerm": case.pod_term(repels)}])),
        })
    }
}
