//! A case's class, its pod and that pod's claims.

use serde_json::{Value, json};

use super::world::{CASE_LABEL, MOST_DEVICES_IN_REACH, TAINTS, World};
use crate::support::{Build, pod};

/// `ATTRIBUTES` and `CAPACITY` stand for those in the driver's domain.
const SELECTORS: [&str; 9] = [
    "ATTRIBUTES.model == 'a100'",
    "ATTRIBUTES.model.matches('^[ah]1\\\\d+$') && ATTRIBUTES.model.upperAscii() != 'H100'",
    "ATTRIBUTES.firmware.isGreaterThan(semver('1.9', true))",
    "cel.bind(v, ATTRIBUTES.firmware, v.major() == 1 || v.compareTo(semver('2.0.0')) >= 0)",
    "CAPACITY.memory.compareTo(quantity('8Gi')) >= 0",
    "CAPACITY.memory.sub(quantity('4G')).isLessThan(quantity('1Gi'))",
    "device.attributes['example.com'].?numa.orValue(0) in [0, 1]",
    "has(device.attributes['example.com'].numa) && !has(device.capacity['example.com'].memory)",
    "!device.allowMultipleAllocations || [1, 2].exists(n, n == device.attributes['example.com'].?numa.orValue(1))",
];

impl World {
    pub fn add_class(&mut self) {
        let expression = format!(
            "device.driver == '{0}' && has(device.attributes['{0}'].model)",
            self.driver
        );
        let mut selectors = vec![json!({"cel": {"expression": expression}})];
        if self.dice.chance(10) {
            selectors.push(self.selector());
        }
        let spec = json!({"selectors": selectors});
        self.add("DeviceClass", &self.name.clone(), spec);
    }

    pub fn add_pod(&mut self, scheduler: &str) {
        let count = self.dice.pick(&[1, 1, 1, 2]);
        let claims = Vec::from_iter((0..count).map(|index| {
            let name = format!("{}-{index}", self.name);
            let spec = self.claim(count == 1);
            self.add("ResourceClaim", &name, spec);
            json!({"name": format!("claim-{index}"), "resourceClaimName": name})
        }));
        let pod = pod(&self.name).spec(json!({
            "schedulerName": scheduler,
            "nodeSelector": {CASE_LABEL: self.name},
            "resourceClaims": claims,
        }));
        self.objects.push(json!(pod.into_object()));
    }

    fn selector(&mut self) -> Value {
        let own = |field| format!("device.{field}['{}']", self.driver);
        let expression = (self.dice.pick(&SELECTORS))
            .replace("ATTRIBUTES", &own("attributes"))
            .replace("CAPACITY", &own("capacity"));
        json!({"cel": {"expression": expression}})
    }

    fn claim(&mut self, alone: bool) -> Value {
        let count = self
            .dice
            .pick(&[1, 1, 1, 2, 2, 3])
            .min(if alone { 3 } else { 2 });
        // With both counters and a constraint, upstream refuses some pods that fit.
        let constrained = self.dice.chance(60) && !self.partitioned;
        // Upstream gives up on every node, without backtracking, if `All` breaks a constraint.
        let may_be_all = !constrained || (alone && count == 1 && self.nodes == 1);
        let mut names = Vec::new();
        let requests = Vec::from_iter((0..count).map(|index| {
            let name = format!("r{index}");
            names.push(name.clone());
            if self.dice.chance(25) {
                names.push(format!("{name}/o0"));
                let options = Vec::from_iter((0..self.dice.roll(2..=3)).map(|index| {
                    let mut option = self.option(!constrained);
                    option["name"] = format!("o{index}").into();
                    option
                }));
                return json!({"name": name, "firstAvailable": options});
            }
            let mut exactly = self.option(may_be_all);
            self.needs_whole_pools |= exactly["allocationMode"] == "All";
            // Upstream charges admin access to the counters and capacity of the pod's other requests.
            if self.dice.chance(20) && !self.shared && !self.partitioned {
                exactly["adminAccess"] = true.into();
            }
            json!({"name": name, "exactly": exactly})
        }));
        let constraints = Vec::from_iter(constrained.then(|| self.constraint(names)));
        json!({"devices": {"requests": requests, "constraints": constraints}})
    }

    fn constraint(&mut self, mut requests: Vec<String>) -> Value {
        let own = |name| format!("{}/{name}", self.driver);
        let attributes = [own("model"), own("firmware"), "example.com/numa".into()];
        let some = self.dice.chance(40);
        requests.retain(|_| some && self.dice.chance(60));
        json!({"matchAttribute": self.dice.pick(&attributes), "requests": requests})
    }

    fn option(&mut self, may_be_all: bool) -> Value {
        let mut option = json!({"deviceClassName": self.name});
        // Upstream does not hold `All` to the capacity of shared devices.
        if may_be_all && !self.shared && self.dice.chance(30) {
            option["allocationMode"] = "All".into();
            self.largest_request = MOST_DEVICES_IN_REACH;
        } else {
            let count = self.dice.pick(&[1, 1, 1, 1, 2, 2, 3]);
            // Upstream can meet one request with several shares of one device.
            let count = if self.shared { 1 } else { count };
            option["count"] = count.into();
            self.largest_request = self.largest_request.max(count);
        }
        if self.dice.chance(30) {
            option["selectors"] = json!([self.selector()]);
        }
        if self.dice.chance(25) {
            let memory = self.dice.pick(&["1Gi", "1536Mi", "3Gi", "4Gi", "5Gi"]);
            option["capacity"] = json!({"requests": {"memory": memory}});
        }
        if self.tainted && self.dice.chance(60) {
            let key = self.dice.pick(&TAINTS);
            option["tolerations"] = json!([self.dice.pick(&[
                json!({"operator": "Exists"}),
                json!({"operator": "Exists", "key": key}),
                json!({"operator": "Exists", "effect": "NoSchedule"}),
                json!({"operator": "Equal", "key": key, "value": "a"}),
            ])]);
        }
        option
    }
}
