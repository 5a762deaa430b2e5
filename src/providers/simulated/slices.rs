//! The ResourceSlices that a simulated node's drivers would publish.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::api_error;
use crate::api::node_group::{Devices, devices_by_driver};
use crate::model::ProviderError;

/// The node owns them, so the garbage collector removes them with it.
pub async fn publish(client: &Client, node: &Node, all: &[Devices]) -> Result<(), ProviderError> {
    let resource = ApiResource::erase::<ResourceSlice>(&());
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let node_name = node.name_any();
    for (driver, devices) in devices_by_driver(all) {
        let name = format!("{node_name}-{driver}");
        let mut slice = DynamicObject::new(&name, &resource).data(json!({"spec": {
            "driver": driver,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": 1, "resourceSliceCount": 1},
            "devices": Vec::from_iter(devices.into_iter().map(device)),
        }}));
        slice.owner_references_mut().extend(node.owner_ref(&()));
        match api.create(&PostParams::default(), &slice).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created.map_err(api_error(format!("creating ResourceSlice {name}")))?),
        }
    }
    Ok(())
}

fn device((name, description): (String, &Devices)) -> Value {
    let mut device = json!(description);
    if let Some(fields) = device.as_object_mut() {
        fields.retain(|field, _| field != "driver" && field != "count");
        fields.insert("name".into(), name.into());
    }
    device
}
