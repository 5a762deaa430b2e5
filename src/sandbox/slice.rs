//! ResourceSlices with no hardware behind them.

use k8s_openapi::api::resource::v1::{
    CELDeviceSelector, DeviceClass, DeviceClassSpec, DeviceSelector, ResourceSlice,
};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::Error;

/// The driver of every [`FakeSlice`].
pub const FAKE_DRIVER: &str = "gpu.example.com";

/// The binding condition of a device that needs attaching.
pub const ATTACHED: &str = "example.com/attached";

/// The failure condition of such a device.
pub const ATTACH_FAILED: &str = "example.com/attach-failed";

/// A class for all the devices of [`FAKE_DRIVER`].
pub fn fake_device_class(name: &str) -> DeviceClass {
    let expression = format!("device.driver == '{FAKE_DRIVER}'");
    DeviceClass {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            ..ObjectMeta::default()
        },
        spec: DeviceClassSpec {
            selectors: Some(vec![DeviceSelector {
                cel: Some(CELDeviceSelector { expression }),
            }]),
            ..DeviceClassSpec::default()
        },
    }
}

/// A slice that, unless told otherwise, is the whole of the pool with its name.
#[derive(Clone, Debug)]
#[must_use]
pub struct FakeSlice {
    name: String,
    spec: Value,
    devices: Vec<Value>,
}

impl FakeSlice {
    /// A pool of one node's own devices, named after the node.
    pub fn on_node(node: &str) -> Self {
        Self::new(node).field("nodeName", node.into())
    }

    /// A pool of devices that every node can reach.
    pub fn on_network(pool: &str) -> Self {
        Self::new(pool).field("allNodes", true.into())
    }

    /// A pool that is yet to say which nodes can reach it.
    pub fn new(pool: &str) -> Self {
        Self {
            name: pool.to_owned(),
            spec: json!({
                "driver": FAKE_DRIVER,
                "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1},
            }),
            devices: Vec::new(),
        }
    }

    /// Makes it the slice `name`, one of the `count` in that generation of its pool.
    pub fn part(mut self, name: &str, generation: i64, count: i64) -> Self {
        self.name = name.to_owned();
        self.spec["pool"]["generation"] = generation.into();
        self.spec["pool"]["resourceSliceCount"] = count.into();
        self
    }

    /// Sets any field of the spec.
    pub fn field(mut self, name: &str, value: Value) -> Self {
        self.spec[name] = value;
        self
    }

    /// Adds a device, written as the API has it.
    pub fn device(mut self, device: Value) -> Self {
        self.devices.push(device);
        self
    }

    /// Adds `count` plain devices, from `gpu-0`.
    pub fn gpus(self, count: usize) -> Self {
        (0..count).fold(self, |slice, i| {
            slice.device(json!({"name": format!("gpu-{i}")}))
        })
    }

    /// Makes the devices so far wait for [`ATTACHED`], on the node that they are allocated for.
    pub fn needing_attachment(mut self) -> Self {
        for device in self.devices.iter_mut().filter_map(Value::as_object_mut) {
            device.insert("bindsToNode".into(), true.into());
            device.insert("bindingConditions".into(), json!([ATTACHED]));
            device.insert("bindingFailureConditions".into(), json!([ATTACH_FAILED]));
        }
        self
    }

    /// The ResourceSlice object.
    pub fn build(mut self) -> Result<ResourceSlice, Error> {
        self.spec["devices"] = self.devices.into();
        serde_json::from_value(json!({"metadata": {"name": self.name}, "spec": self.spec}))
            .map_err(Error::Device)
    }

    /// Publishes the slice.
    pub async fn create(self, client: &Client) -> Result<ResourceSlice, Error> {
        let action = format!("creating ResourceSlice {}", self.name);
        Api::all(client.clone())
            .create(&PostParams::default(), &self.build()?)
            .await
            .map_err(Error::api(action))
    }
}
