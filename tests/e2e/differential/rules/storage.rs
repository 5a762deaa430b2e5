//! A case's classes, volumes, claims and attach limits.
//!
//! A probe has at most one unbound claim of each class: where several compete, Muster differs on purpose.

use serde_json::{Value, json};

use super::case::{Case, HOME, HOSTNAME_LABEL, ZONES, requirement};
use super::name_of;
use crate::support::{SELECTED_NODE, ZONE_LABEL};

const API: &str = "storage.k8s.io/v1";
/// The second reports its capacity.
const DRIVERS: [&str; 2] = ["plain.example.com", "tracked.example.com"];
const SIZES: [&str; 3] = ["1Gi", "2Gi", "3G"];

pub fn drivers() -> impl Iterator<Item = Value> {
    DRIVERS.into_iter().zip([false, true]).map(|(name, tracked)| {
        json!({"apiVersion": API, "kind": "CSIDriver", "metadata": {"name": name}, "spec": {"storageCapacity": tracked}})
    })
}

/// What Kubernetes' controller would make for a stored pod.
pub fn ephemeral_claims(pod: &Value) -> impl Iterator<Item = Value> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.filter_map(move |volume| {
        let spec = &volume.get("ephemeral")?["volumeClaimTemplate"]["spec"];
        let mut claim = claim(&format!("{}-{}", name_of(pod), volume["name"].as_str()?), spec);
        claim["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": pod["metadata"]["uid"], "controller": true,
        }]);
        Some(claim)
    })
}

fn claim(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": HOME}, "spec": spec})
}

fn mount(claim: &str) -> Value {
    json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
}

impl Case {
    pub fn add_storage(&mut self) {
        self.add_class(
            "local",
            "kubernetes.io/no-provisioner",
            "WaitForFirstConsumer",
        );
        self.add_class("zonal", DRIVERS[0], "WaitForFirstConsumer");
        self.add_class("tracked", DRIVERS[1], "WaitForFirstConsumer");
        self.add_class("eager", DRIVERS[0], "Immediate");
        (0..self.dice.roll(2..=4)).for_each(|index| self.add_bound_claim(index));
        (0..self.dice.roll(1..=3)).for_each(|index| self.add_capacity(index));
        for index in 0..self.dice.roll(1..=4) {
            let class = self
                .dice
                .pick(&["local", "local", "local", "zonal", "tracked"]);
            let volume = self.free_volume(&format!("{}-free{index}", self.name), class);
            self.objects.push(volume);
        }
        for node in self.nodes.clone() {
            let drivers = DRIVERS.map(|driver| {
                let limit = self.maybe(70, |case| json!({"count": case.dice.roll(1..=3)}));
                json!({"name": driver, "nodeID": node, "allocatable": limit})
            });
            if self.dice.chance(70) {
                let spec = json!({"drivers": drivers});
                (self.objects).push(json!({"apiVersion": API, "kind": "CSINode", "metadata": {"name": node}, "spec": spec}));
            }
        }
    }

    /// Those that other pods may have too.
    pub fn used_volumes(&mut self, percent: usize) -> Vec<Value> {
        let mut volumes = Vec::new();
        if self.has_storage && self.dice.chance(percent) {
            let mut claims = vec![
                self.dice.pick(&self.bound_claims),
                self.dice.pick(&self.bound_claims),
            ];
            claims.truncate(self.dice.pick(&[1, 1, 2]));
            claims.dedup();
            volumes.extend(claims.iter().map(|claim| mount(claim)));
        }
        if self.has_storage && self.dice.chance(15) {
            let disk = json!({"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:one", "lun": 0, "readOnly": self.dice.chance(50)});
            volumes.push(json!({"name": "inline", "iscsi": disk}));
        }
        volumes
    }

    /// Those of a probe's unbound claims.
    pub fn new_volumes(&mut self, probe: &str) -> Vec<Value> {
        let mut volumes = Vec::new();
        for (class, percent) in [
            ("local", 22),
            ("zonal", 25),
            ("tracked", 25),
            ("eager", 2),
            ("unknown", 1),
        ] {
            if !self.dice.chance(percent) {
                continue;
            }
            let (name, spec) = (format!("{probe}-{class}"), self.claim_spec(class));
            let mut claim = claim(&name, &spec);
            match self.dice.roll(1..=100) {
                1..=20 => {
                    volumes.push(json!({"name": class, "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}));
                    continue;
                }
                // Muster does not ask again whether a class can serve the node that is selected.
                21..=40 if class == "zonal" => {
                    claim["metadata"]["annotations"] = json!({SELECTED_NODE: self.any_node()})
                }
                41..=50 => {
                    let mut volume = self.free_volume(&name, class);
                    volume["spec"]["claimRef"] = json!({"namespace": HOME, "name": name});
                    // Where it does not reach, kube-scheduler would provision another.
                    if class != "local" {
                        volume["spec"]["nodeAffinity"].take();
                    }
                    self.objects.push(volume);
                }
                _ => {}
            }
            if self.dice.chance(98) {
                self.objects.push(claim);
            }
            volumes.push(mount(&name));
        }
        volumes
    }

    fn class(&self, kind: &str) -> String {
        format!("{}-{kind}", self.name)
    }

    fn add_class(&mut self, kind: &str, provisioner: &str, mode: &str) {
        let in_zone = |case: &mut Self| {
            let first = case.dice.roll(0..=1);
            let zones = &ZONES[first..=case.dice.roll(first..=2)];
            json!([{"matchLabelExpressions": [{"key": ZONE_LABEL, "values": zones}]}])
        };
        let class = json!({
            "apiVersion": API, "kind": "StorageClass", "metadata": {"name": self.class(kind)},
            "provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": self.maybe(45, in_zone),
        });
        self.objects.push(class);
    }

    fn add_capacity(&mut self, index: usize) {
        let selectors = [
            Value::Null,
            json!({}),
            json!({"matchLabels": {HOSTNAME_LABEL: self.any_node()}}),
            json!({"matchLabels": {ZONE_LABEL: self.dice.pick(&ZONES)}}),
            json!({"matchExpressions": [requirement(ZONE_LABEL, "NotIn", &[self.dice.pick(&ZONES)])]}),
        ];
        let capacity = json!({
            "apiVersion": API, "kind": "CSIStorageCapacity",
            "metadata": {"name": format!("{}-{index}", self.name), "namespace": HOME},
            "storageClassName": self.class("tracked"),
            "nodeTopology": self.dice.pick(&selectors),
            "capacity": self.maybe(90, |case| case.dice.pick(&["1Gi", "2Gi", "9Gi"]).into()),
            "maximumVolumeSize": self.maybe(30, |case| case.dice.pick(&SIZES).into()),
        });
        self.objects.push(capacity);
    }

    fn claim_spec(&mut self, class: &str) -> Value {
        json!({
            "storageClassName": self.class(class),
            "accessModes": [self.dice.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany"])],
            "resources": {"requests": {"storage": self.dice.pick(&["1Gi", "1Gi", "2Gi", "3G"])}},
            "volumeMode": self.maybe(5, |_| "Block".into()),
            "selector": self.maybe(12, |_| json!({"matchLabels": {"speed": "fast"}})),
        })
    }

    fn free_volume(&mut self, name: &str, class: &str) -> Value {
        let reach = |case: &mut Self| {
            let places = [
                requirement(HOSTNAME_LABEL, "In", &[&case.any_node()]),
                requirement(ZONE_LABEL, "In", &[case.dice.pick(&ZONES)]),
                requirement(ZONE_LABEL, "NotIn", &[case.dice.pick(&ZONES)]),
            ];
            json!({"matchExpressions": [case.dice.pick(&places)]})
        };
        let modes = &["ReadWriteOnce", "ReadWriteMany"][..self.dice.roll(1..=2)];
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name, "labels": {"speed": self.dice.pick(&["fast", "slow"])}},
            "spec": {
                "storageClassName": self.class(class),
                "accessModes": modes,
                "capacity": {"storage": self.dice.pick(&["1Gi", "2Gi", "3Gi", "3Gi"])},
                "volumeMode": self.maybe(8, |_| "Block".into()),
                "csi": {"driver": DRIVERS[usize::from(class == "tracked")], "volumeHandle": name},
                "nodeAffinity": self.maybe(70, |case| json!({"required": {"nodeSelectorTerms": case.some(3, reach)}})),
            },
            "status": {"phase": if self.dice.chance(92) { "Available" } else { "Released" }},
        })
    }

    fn add_bound_claim(&mut self, index: usize) {
        let name = format!("{}-bound{index}", self.name);
        let class = self.dice.pick(&["zonal", "zonal", "tracked"]);
        let modes = json!([self.dice.pick(&[
            "ReadWriteOnce",
            "ReadWriteMany",
            "ReadWriteMany",
            "ReadWriteOncePod"
        ])]);
        let mut volume = self.free_volume(&name, class);
        volume["spec"]["accessModes"] = modes.clone();
        volume["spec"]["claimRef"] = json!({"namespace": HOME, "name": name});
        volume["status"]["phase"] = "Bound".into();
        if self.dice.chance(50) {
            volume["spec"]["nodeAffinity"].take();
        }
        if self.dice.chance(35) {
            let key = self.dice.pick(&[
                ZONE_LABEL,
                ZONE_LABEL,
                "failure-domain.beta.kubernetes.io/zone",
            ]);
            volume["metadata"]["labels"][key] = self.dice.pick(&["a", "b", "a__b", "b__c"]).into();
        }
        let mut claim = claim(&name, &self.claim_spec(class));
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        (claim["spec"]["accessModes"], claim["spec"]["volumeName"]) = (modes, json!(name));
        if self.dice.chance(25) {
            let spec = json!({
                "attacher": volume["spec"]["csi"]["driver"], "nodeName": self.any_node(), "source": {"persistentVolumeName": name},
            });
            (self.objects).push(json!({"apiVersion": API, "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec}));
        }
        self.objects.extend([volume, claim]);
        self.bound_claims.push(name);
    }
}
