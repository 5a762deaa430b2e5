//! A case's nodes, devices and earlier allocations.

use serde_json::{Value, json};

use crate::differential::dice::Dice;
use crate::support::{Build, node};

const API: &str = "resource.k8s.io/v1";
pub const CASE_LABEL: &str = "example.com/case";
/// Three slices of four.
pub const MOST_DEVICES_IN_REACH: usize = 12;
pub const TAINTS: [&str; 2] = ["example.com/hot", "example.com/old"];

/// One copy of a case, while it is being generated.
pub struct World {
    pub dice: Dice,
    /// Of its pod and its class, and the start of every other name.
    pub name: String,
    pub driver: String,
    pub nodes: usize,
    pub tainted: bool,
    /// Whether the pod asks for `All` of something, outside any prioritized list.
    pub needs_whole_pools: bool,
    /// The most devices that one request can get.
    pub largest_request: usize,
    pub partitioned: bool,
    pub shared: bool,
    pub objects: Vec<Value>,
}

impl World {
    pub fn name(seed: u64, scheduler: &str) -> String {
        format!("{scheduler}-{seed}")
    }

    /// The objects of one scheduler's copy. Copies differ only in their names.
    pub fn generate(seed: u64, scheduler: &str) -> Vec<Value> {
        let (mut dice, name) = (Dice(seed), Self::name(seed, scheduler));
        let mut world = Self {
            driver: format!("{name}.example.com"),
            name,
            nodes: dice.roll(1..=2),
            tainted: dice.chance(30),
            needs_whole_pools: false,
            largest_request: 0,
            partitioned: dice.chance(30),
            shared: dice.chance(30),
            dice,
            objects: Vec::new(),
        };
        world.add_class();
        world.add_pod(scheduler);
        for index in 0..world.nodes {
            world.add_node(index);
        }
        if world.dice.chance(35) {
            world.add_network_pool();
        }
        // Upstream does not try the next option after an `All` that meets such a pool.
        if world.dice.chance(20) && world.has_all() == world.needs_whole_pools {
            world.add_incomplete_pool();
        }
        if world.tainted && world.dice.chance(40) {
            world.add_taint_rule();
        }
        world.objects
    }

    pub fn add(&mut self, kind: &str, name: &str, spec: Value) -> &mut Value {
        let object =
            json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.objects.push(object);
        self.objects.last_mut().unwrap()
    }

    fn has_all(&self) -> bool {
        self.largest_request == MOST_DEVICES_IN_REACH
    }

    fn node_name(&self, index: usize) -> String {
        format!("{}-node-{index}", self.name)
    }

    fn add_node(&mut self, index: usize) {
        let name = self.node_name(index);
        let node = (node(&name).label(CASE_LABEL, &self.name)).label("rack", index.to_string());
        self.objects.push(json!(node.into_object()));
        let reach = ("nodeName", json!(name));
        let size = self.dice.roll(1..=2);
        for part in 0..size {
            self.add_slice(&name, part, (2, size), &reach);
        }
        if self.dice.chance(15) {
            self.add_slice(&name, size, (1, 1), &reach);
        }
    }

    /// Selects the case's nodes, or only its first. `allNodes` would reach the other cases.
    fn node_selector(&self, first_only: bool) -> Value {
        let is = |key, value| json!({"key": key, "operator": "In", "values": [value]});
        let mut all = vec![is(CASE_LABEL, self.name.as_str())];
        all.extend(first_only.then(|| is("rack", "0")));
        json!({"nodeSelectorTerms": [{"matchExpressions": all}]})
    }

    fn add_network_pool(&mut self) {
        let reach = match self.dice.roll(0..=2) {
            0 => ("perDeviceNodeSelection", json!(true)),
            side => ("nodeSelector", self.node_selector(side == 1)),
        };
        self.add_slice(&format!("{}-fabric", self.name), 0, (2, 1), &reach);
    }

    /// Its devices match only where the schedulers agree that they cannot be had.
    fn add_incomplete_pool(&mut self) {
        let name = format!("{}-half", self.name);
        let driver = match self.needs_whole_pools {
            true => self.driver.clone(),
            false => format!("other.{}", self.driver),
        };
        let spec = json!({
            "driver": driver,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 2},
            "nodeSelector": self.node_selector(false),
            "devices": [self.device("half")],
        });
        self.add("ResourceSlice", &name, spec);
    }

    fn add_taint_rule(&mut self) {
        let spec = json!({
            "deviceSelector": {"driver": self.driver, "device": "dev-0-0"},
            "taint": self.taint(),
        });
        let rule = self.add("DeviceTaintRule", &self.name.clone(), spec);
        rule["apiVersion"] = "resource.k8s.io/v1alpha3".into();
    }

    fn add_slice(
        &mut self,
        pool: &str,
        part: usize,
        (generation, size): (usize, usize),
        (reach_field, reach): &(&str, Value),
    ) {
        let mut spec = json!({
            "driver": self.driver,
            "pool": {"name": pool, "generation": generation, "resourceSliceCount": size},
            *reach_field: reach,
        });
        let set = format!("card-{part}");
        let counter = |amount: usize| json!({"cores": {"value": amount.to_string()}});
        let mut cores = self.dice.roll(4..=7);
        if self.partitioned {
            spec["sharedCounters"] = json!([{"name": set, "counters": counter(cores)}]);
        }
        let mut devices = self.fillers(part, *reach_field == "perDeviceNodeSelection");
        for index in 0..self.dice.roll(2..=4) {
            let mut device = self.device(&format!("dev-{part}-{index}"));
            let needs = self.dice.roll(0..=3);
            if self.partitioned && needs > 0 {
                device["consumesCounters"] =
                    json!([{"counterSet": set, "counters": counter(needs)}]);
            }
            if *reach_field == "perDeviceNodeSelection" {
                let node = self.dice.roll(0..=self.nodes);
                match node < self.nodes {
                    true => device["nodeName"] = self.node_name(node).into(),
                    false => device["nodeSelector"] = self.node_selector(false),
                }
            }
            if needs <= cores && self.dice.chance(15) {
                cores -= needs;
                self.add_allocation(pool, &device);
            }
            devices.push(device);
        }
        spec["devices"] = devices.into();
        self.add("ResourceSlice", &format!("{pool}-{part}"), spec);
    }

    /// Devices that no class selects, for the start of a slice. For the nth device of a request,
    /// kube-scheduler 1.34.3 also checks the capacity of the nth in its slice, and crashes if there
    /// is none.
    fn fillers(&self, part: usize, with_reach: bool) -> Vec<Value> {
        let fillers = (0..self.largest_request).map(|index| {
            let mut filler = json!({
                "name": format!("filler-{part}-{index}"),
                "capacity": {"memory": {"value": "1Ti"}},
            });
            if with_reach {
                filler["nodeName"] = self.node_name(0).into();
            }
            filler
        });
        fillers.collect()
    }

    fn device(&mut self, name: &str) -> Value {
        let dice = &mut self.dice;
        let mut device = json!({
            "name": name,
            "attributes": {
                "model": {"string": dice.pick(&["a100", "a100", "h100"])},
                "firmware": {"version": dice.pick(&["1.2.0", "1.10.0", "2.0.0-rc.1"])},
            },
            "capacity": {"memory": {"value": dice.pick(&["4Gi", "8Gi"])}},
        });
        if dice.chance(85) {
            device["attributes"]["example.com/numa"] = json!({"int": dice.roll(0..=2)});
        }
        if self.shared && dice.chance(70) {
            device["allowMultipleAllocations"] = true.into();
            let range = json!({"min": "1Gi", "max": "3Gi", "step": "2Gi"});
            device["capacity"]["memory"]["requestPolicy"] = dice.pick(&[
                Value::Null,
                json!({"default": "2Gi", "validValues": ["2Gi", "4Gi"]}),
                json!({"default": "1Gi", "validRange": range}),
                json!({"default": "2Gi", "validRange": {"min": "2Gi"}}),
            ]);
        }
        if self.tainted && dice.chance(40) {
            device["taints"] = json!([self.taint()]);
        }
        device
    }

    fn taint(&mut self) -> Value {
        json!({
            "key": self.dice.pick(&TAINTS),
            "value": self.dice.pick(&["a", "b"]),
            "effect": self.dice.pick(&["NoSchedule", "NoExecute"]),
        })
    }

    /// A claim of someone else's that has the device, or a share of it.
    fn add_allocation(&mut self, pool: &str, device: &Value) {
        let mut request = json!({"deviceClassName": self.name});
        let mut result = json!({"request": "own", "driver": self.driver, "pool": pool, "device": device["name"]});
        if self.dice.chance(15) {
            request["adminAccess"] = true.into();
            result["adminAccess"] = true.into();
        } else if device["allowMultipleAllocations"] == true {
            result["shareID"] = "7b7c3f0e-5d1a-4c1b-9a55-0c6f3b1d2e4f".into();
            result["consumedCapacity"] = json!({"memory": self.dice.pick(&["2Gi", "3Gi", "4Gi"])});
        }
        let name = format!("{}-earlier-{}", self.name, self.objects.len());
        let spec = json!({"devices": {"requests": [{"name": "own", "exactly": request}]}});
        self.add("ResourceClaim", &name, spec)["status"] =
            json!({"allocation": {"devices": {"results": [result]}}});
    }
}
