//! A DRA driver for one node, over the kubelet's `v1` API. Its one device must be attached before use.
//!
//! This containerd knows no CDI, so a prepared claim is a file in a folder that pods mount.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use kube::Api;
use muster::unstable::sandbox::{self, ATTACH_FAILED, ATTACHED, FakeSlice, report_devices};
use prost::Message;
use serde_json::Value;
use tonic::Status;

use super::grpc::{Call, Reply, Service, serve_on_socket};
use super::{CLUSTER, RealNode, Scenario, Task, until};
use crate::support::*;

const DRIVER: &str = "link.example.com";
const PREPARED: &str = "links";

pub struct DraDriver {
    plugin: Plugin,
    _server: Task,
}

#[derive(Clone)]
struct Plugin {
    node: String,
    prepared: PathBuf,
    registration: Arc<OnceLock<RegistrationStatus>>,
}

impl DraDriver {
    /// Registers with the node's kubelet, and publishes the device.
    pub fn start(node: &RealNode) -> Self {
        let plugin = Plugin {
            node: node.name.clone(),
            prepared: node.path(PREPARED),
            registration: Arc::default(),
        };
        std::fs::create_dir(&plugin.prepared).unwrap();
        let socket = node.path("kubelet/plugins_registry/links.sock");
        let server = serve_on_socket(plugin.clone(), &socket);
        let status = until("the kubelet to find the driver", || {
            plugin.registration.get()
        });
        assert!(status.registered, "{}", status.error);
        let slice = FakeSlice::on_node(&node.name)
            .field("driver", DRIVER.into())
            .device(json!({"name": "link-0"}))
            .needing_attachment();
        block_on(slice.create(&CLUSTER.client)).unwrap();
        Self {
            plugin,
            _server: server,
        }
    }

    /// The device, for a NodeGroup's template.
    pub fn template_device() -> Value {
        json!({
            "driver": DRIVER,
            "count": 1,
            "bindingConditions": [ATTACHED],
            "bindingFailureConditions": [ATTACH_FAILED],
        })
    }

    /// Gives the pod a claim from a template. The files in its `/links` name its prepared devices.
    pub fn with_claim(scenario: &Scenario, pod: Draft<Pod>) -> Draft<Pod> {
        let class = scenario.name;
        scenario.apply(&format!(
            "
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {{name: {class}}}
spec: {{selectors: [{{cel: {{expression: device.driver == '{DRIVER}'}}}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {{name: link}}
spec: {{spec: {{devices: {{requests: [{{name: link, exactly: {{deviceClassName: {class}}}}}]}}}}}}"
        ));
        pod.spec(json!({
            "resourceClaims": [{"name": "link", "resourceClaimTemplateName": "link"}],
            "volumes": [{"name": "links", "hostPath": {"path": format!("/var/lib/{PREPARED}")}}],
        }))
        .container(json!({
            "resources": {"claims": [{"name": "link"}]},
            "volumeMounts": [{"name": "links", "mountPath": "/links", "readOnly": true}],
        }))
    }

    /// Waits until a claim has this node's device, and reports how attaching it has ended.
    pub fn attach(&self, scenario: &Scenario, end: sandbox::Attach) {
        let claims = Api::<ResourceClaim>::namespaced(CLUSTER.client.clone(), scenario.name);
        let claim = until("the device to be allocated", || {
            let mut claims = block_on(claims.list(&Default::default()))
                .unwrap()
                .into_iter();
            claims.find(|claim| !self.plugin.devices_of(claim).is_empty())
        });
        let name = claim.name_any();
        block_on(report_devices(&CLUSTER.client, scenario.name, &name, end)).unwrap();
    }

    /// How many claims the kubelet has had prepared, and not yet unprepared.
    pub fn prepared(&self) -> usize {
        self.plugin.prepared.read_dir().unwrap().count()
    }
}

impl Service for Plugin {
    async fn answer(self, method: &str, call: Call) -> Reply {
        match method {
            "/pluginregistration.Registration/GetInfo" => {
                let info = |()| {
                    Ok(PluginInfo {
                        kind: "DRAPlugin".into(),
                        name: DRIVER.into(),
                        supported_versions: vec!["v1.DRAPlugin".into()],
                    })
                };
                call.unary(info).await
            }
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                let note = |status| {
                    self.registration.get_or_init(|| status);
                    Ok(())
                };
                call.unary(note).await
            }
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources" => {
                let claims = Api::<ResourceClaim>::all(CLUSTER.client.clone());
                let claims = claims.list(&Default::default()).await.unwrap().items;
                let prepare = |asked| self.for_each(asked, |uid| self.prepare(uid, &claims));
                call.unary(prepare).await
            }
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources" => {
                let unprepare = |asked| self.for_each(asked, |uid| self.unprepare(uid));
                call.unary(unprepare).await
            }
            _ => call.unimplemented(),
        }
    }
}

impl Plugin {
    fn for_each(
        &self,
        request: ClaimsRequest,
        action: impl Fn(&str) -> Result<Vec<Device>, Status>,
    ) -> Result<ClaimsResponse, Status> {
        let answer = |Claim { uid }| action(&uid).map(|devices| (uid, ClaimResponse { devices }));
        let claims = request.claims.into_iter().map(answer);
        let claims = claims.collect::<Result<_, _>>()?;
        Ok(ClaimsResponse { claims })
    }

    fn prepare(&self, uid: &str, claims: &[ResourceClaim]) -> Result<Vec<Device>, Status> {
        let claim = claims.iter().find(|claim| claim.uid().unwrap() == uid);
        let claim = claim.ok_or_else(|| Status::not_found(uid))?;
        let report = &json!(claim.status)["devices"][0]["conditions"][0];
        let state = match report["type"] == ATTACHED && report["status"] == "True" {
            true => "attached",
            false => "not attached",
        };
        let devices = self.devices_of(claim);
        let line = |device: &Device| format!("{}/{} {state}\n", device.pool, device.name);
        let lines = String::from_iter(devices.iter().map(line));
        std::fs::write(self.prepared.join(uid), lines)?;
        Ok(devices)
    }

    fn unprepare(&self, uid: &str) -> Result<Vec<Device>, Status> {
        let file = self.prepared.join(uid);
        if file.exists() {
            std::fs::remove_file(file)?;
        }
        Ok(Vec::new())
    }

    fn devices_of(&self, claim: &ResourceClaim) -> Vec<Device> {
        let allocation = claim.status.iter().flat_map(|status| &status.allocation);
        let devices = allocation.flat_map(|allocation| &allocation.devices);
        let results = devices.flat_map(|devices| &devices.results).flatten();
        let own = results.filter(|result| result.pool == self.node);
        own.map(|result| Device {
            pool: result.pool.clone(),
            name: result.device.clone(),
        })
        .collect()
    }
}

/// Without an endpoint, the kubelet calls the driver on the socket on which it found it.
#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

#[derive(Message)]
struct ClaimsRequest {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Claim {
    #[prost(string, tag = "2")]
    uid: String,
}

#[derive(Message)]
struct ClaimsResponse {
    #[prost(map = "string, message", tag = "1")]
    claims: HashMap<String, ClaimResponse>,
}

/// Empty, it is also the answer for a claim that has been unprepared.
#[derive(PartialEq, Message)]
struct ClaimResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

#[derive(PartialEq, Message)]
struct Device {
    #[prost(string, tag = "2")]
    pool: String,
    #[prost(string, tag = "3")]
    name: String,
}
