//! Devices and claims: builders, the driver's part, and what has become of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use k8s_openapi::api::resource::v1::{
    DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice,
};
pub use muster::unstable::sandbox::{Attach, FAKE_DRIVER, FakeSlice};
use muster::unstable::sandbox::{FakeDeviceDriver, fake_device_class, report_devices};
use serde_json::Value;

use super::wait::RUNTIME;
use super::{Build, Cluster, Draft, Pod, ResourceExt, block_on, eventually, json, pod};

impl Build for FakeSlice {
    type Object = ResourceSlice;

    fn into_object(self) -> ResourceSlice {
        self.build().unwrap()
    }
}

/// A class for all fake devices.
pub fn device_class(name: &str) -> Draft<DeviceClass> {
    Draft::new(name).with(json!(fake_device_class(name)))
}

/// The `spec.devices` of a claim with one request, `gpu`, of the class `gpu` and with these fields.
pub fn asking(mut fields: Value) -> Value {
    fields["deviceClassName"] = "gpu".into();
    json!({"requests": [{"name": "gpu", "exactly": fields}]})
}

/// The `selectors` field for a CEL expression, in which `a` is the fake driver's attributes.
pub fn selecting(expression: &str) -> Value {
    let expression = format!("cel.bind(a, device.attributes['{FAKE_DRIVER}'], {expression})");
    json!({"selectors": [{"cel": {"expression": expression}}]})
}

pub fn claim(name: &str, devices: Value) -> Draft<ResourceClaim> {
    Draft::new(name).spec(json!({"devices": devices}))
}

pub fn claim_template(name: &str, devices: Value) -> Draft<ResourceClaimTemplate> {
    Draft::new(name).spec(json!({"spec": {"devices": devices}}))
}

/// The member `<group>-<index>`, with a claim from the template `gpu`.
pub fn device_member(group: &str, index: usize) -> Draft<Pod> {
    pod(&format!("{group}-{index}"))
        .group(group)
        .claim_from("gpu")
}

impl Draft<Pod> {
    pub fn claim(self, name: &str) -> Self {
        self.claiming(json!({"name": "gpu", "resourceClaimName": name}))
    }

    pub fn claim_from(self, template: &str) -> Self {
        self.claiming(json!({"name": "gpu", "resourceClaimTemplateName": template}))
    }

    fn claiming(self, entry: Value) -> Self {
        self.spec(json!({"resourceClaims": [entry]}))
            .container(json!({"resources": {"claims": [{"name": "gpu"}]}}))
    }
}

fn results(claim: &ResourceClaim) -> Vec<Value> {
    let results = &json!(claim.status)["allocation"]["devices"]["results"];
    results.as_array().cloned().unwrap_or_default()
}

fn device_name(result: &Value) -> String {
    let [pool, device] = ["pool", "device"].map(|field| result[field].as_str().unwrap());
    format!("{pool}/{device}")
}

/// Each as `pool/device`, sorted.
pub fn devices_of(claim: &ResourceClaim) -> Vec<String> {
    let mut devices = Vec::from_iter(results(claim).iter().map(device_name));
    devices.sort();
    devices
}

/// The names in `reservedFor`, sorted.
pub fn users_of(claim: &ResourceClaim) -> Vec<String> {
    let users = claim.status.iter().flat_map(|s| &s.reserved_for).flatten();
    Vec::from_iter(BTreeSet::from_iter(users.map(|user| user.name.clone())))
}

impl Cluster {
    /// Creates the class `gpu`, and the template `gpu` for one device of it.
    pub fn offer_devices(&self) {
        self.create(device_class("gpu"));
        self.create(claim_template("gpu", asking(json!({}))));
    }

    /// The name of the claim that the controller manager makes for the pod.
    #[track_caller]
    pub fn claim_of(&self, pod: &str) -> String {
        eventually(&format!("the claim of pod {pod}"), || {
            let made = self.get::<Pod>(pod)?.status?.resource_claim_statuses?.pop();
            made?.resource_claim_name
        })
    }

    pub fn claim_status(&self, claim: &str) -> Value {
        json!(self.get::<ResourceClaim>(claim).unwrap().status)
    }

    pub fn devices(&self, claim: &str) -> Vec<String> {
        devices_of(&self.get(claim).unwrap())
    }

    #[track_caller]
    pub fn await_allocated(&self, claim: &str) -> Vec<String> {
        eventually(&format!("claim {claim} to be allocated"), || {
            Some(devices_of(&self.get(claim)?)).filter(|devices| !devices.is_empty())
        })
    }

    /// Reports on the claim's devices, as their driver would.
    #[track_caller]
    pub fn report_attach(&self, claim: &str, end: Attach) {
        block_on(report_devices(
            &self.plane().client,
            &self.namespace,
            claim,
            end,
        ))
        .unwrap();
    }

    /// Until it is dropped, every allocated device attaches at once.
    pub fn start_device_driver(&self) -> FakeDeviceDriver {
        let _runtime = RUNTIME.enter();
        FakeDeviceDriver::start(self.plane().client.clone(), Duration::ZERO)
    }

    /// Allocates `pool/device` on the node with the pool's name, as another scheduler would.
    pub fn allocate_by_hand(&self, claim: &str, device: &str) {
        let (pool, device) = device.split_once('/').unwrap();
        let result =
            json!({"request": "gpu", "driver": FAKE_DRIVER, "pool": pool, "device": device});
        let on_node = json!({"key": "metadata.name", "operator": "In", "values": [pool]});
        let allocation = json!({
            "devices": {"results": [result]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
        });
        self.patch_status::<ResourceClaim>(claim, json!({"allocation": allocation}));
    }

    pub fn deallocate_by_hand(&self, claim: &str) {
        let nothing = json!({"allocation": null, "reservedFor": null, "devices": null});
        self.patch_status::<ResourceClaim>(claim, nothing);
    }

    /// Every state that the claim has been in, oldest first.
    pub fn claim_history(&self, claim: &str) -> Vec<ResourceClaim> {
        let mut states = self.claim_recorder.states();
        states.retain(|state| state.name_any() == claim);
        states
    }

    /// The devices of each allocation that the claim has had, joined by commas. An empty entry is a
    /// time without any after the first.
    pub fn allocations(&self, claim: &str) -> Vec<String> {
        let states = self.claim_history(claim).into_iter();
        let devices = states.map(|state| devices_of(&state).join(","));
        let mut allocations = Vec::from_iter(devices.skip_while(String::is_empty));
        allocations.dedup();
        allocations
    }

    /// Fails if two claims have had one exclusive device at the same moment.
    #[track_caller]
    pub fn assert_no_device_was_allocated_twice(&self) {
        let mut held = BTreeMap::new();
        for state in self.claim_recorder.states() {
            held.insert(state.name_any(), devices_of(&state));
            let all = Vec::from_iter(held.values().flatten());
            assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "{held:?}");
        }
    }

    pub fn nomination(&self, pod: &str) -> Option<String> {
        self.get::<Pod>(pod)?.status?.nominated_node_name
    }
}
