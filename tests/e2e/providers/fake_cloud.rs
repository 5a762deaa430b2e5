//! A cloud behind an externalgrpc server, on a loopback socket with mutual TLS.
//!
//! Its listings are stale, a lower size ends its oldest instance, and it checks nothing that Muster
//! has promised to check.

mod group;
mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use serde_json::Value;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::task::JoinHandle;
use tonic::Status;

pub use self::group::{CloudGroup, Vendor};
pub use self::wire::{Authority, SERVER_NAME};
use super::fake_node::{provider_id, template_node};
use super::rig::Fuse;
use crate::support::*;

/// The maximum of every fake group.
pub const MAX_SIZE: u32 = 100;

pub struct FakeCloud {
    pub address: SocketAddr,
    /// Its folder in the control plane's directory, which must be Muster's credentials directory.
    pub credentials: String,
    pub authority: Authority,
    state: Arc<Mutex<State>>,
    tasks: [JoinHandle<()>; 2],
}

#[derive(Default)]
pub struct State {
    pub groups: BTreeMap<String, CloudGroup>,
    /// Each method that was called, and its request.
    pub calls: Vec<(String, Value)>,
    /// These methods fail without effect.
    pub failures: BTreeMap<&'static str, Status>,
    /// This method takes effect, and never answers.
    pub hanging: Option<&'static str>,
    /// Instances neither come nor go.
    pub frozen: bool,
    /// Instances have no status.
    pub stateless: bool,
    /// The template node goes where servers up to 1.33 put it.
    pub old_spelling: bool,
    pub fuse: Fuse,
    /// As the API server encodes it.
    template: Vec<u8>,
}

impl FakeCloud {
    pub fn start(cluster: &Cluster) -> Self {
        let (authority, credentials) = (Authority::new(), cluster.namespace.clone());
        authority.write_client_files(&cluster.control_plane().directory().join(&credentials));
        Self::serve(cluster, authority, credentials, true)
    }

    pub fn start_plaintext(cluster: &Cluster) -> Self {
        Self::serve(cluster, Authority::new(), String::new(), false)
    }

    fn serve(cluster: &Cluster, authority: Authority, credentials: String, tls: bool) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let (address, server) = wire::serve(state.clone(), tls.then_some(&authority));
        let machines = run_machines(cluster.api(), state.clone());
        let cloud = Self {
            address,
            credentials,
            authority,
            state,
            tasks: block_on(async { [server, tokio::spawn(machines)] }),
        };
        cloud.set_template(cluster, &template_node());
        cloud
    }

    pub fn set_template(&self, cluster: &Cluster, node: &Node) {
        self.state().template = wire::encoded_by_the_api_server(cluster, node);
    }

    /// Adds an empty group, and gives the `spec.provider` for it.
    pub fn add_group(&self, id: &str, stock: usize) -> Value {
        (self.state().groups).insert(id.into(), CloudGroup::new(stock));
        let mut provider = json!({"address": self.address, "nodeGroup": id, "timeoutSeconds": 30});
        match self.credentials.as_str() {
            "" => provider["plaintext"] = true.into(),
            folder => provider["credentials"] = folder.into(),
        }
        json!({"externalGrpc": provider})
    }

    /// The cloud answers nothing while this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.blocking_lock()
    }

    pub fn group(&self, id: &str) -> MappedMutexGuard<'_, CloudGroup> {
        MutexGuard::map(self.state(), |state| state.groups.get_mut(id).unwrap())
    }

    pub fn requests(&self, method: &str) -> Vec<Value> {
        let calls = self.state().calls.clone().into_iter();
        calls
            .filter(|call| call.0 == method)
            .map(|call| call.1)
            .collect()
    }
}

impl Drop for FakeCloud {
    fn drop(&mut self) {
        let _between_steps = self.state.blocking_lock();
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl State {
    fn answer(&mut self, method: &str, request: Value) -> Result<Value, Status> {
        self.calls.push((method.into(), request.clone()));
        if let Some(failure) = self.failures.get(method) {
            return Err(failure.clone());
        }
        let has = |name: &str, node: &Value| node["providerID"] == provider_id(name);
        match method {
            "Refresh" => {
                (self.groups.iter_mut()).for_each(|(id, group)| group.refresh(id));
                return Ok(json!({}));
            }
            "NodeGroups" => {
                let groups = self
                    .groups
                    .keys()
                    .map(|id| json!({"id": id, "maxSize": MAX_SIZE}));
                return Ok(json!({"nodeGroups": groups.collect::<Value>()}));
            }
            "NodeGroupForNode" => {
                let mut groups = self.groups.iter();
                let found =
                    groups.find(|(_, g)| g.instances.keys().any(|n| has(n, &request["node"])));
                return Ok(json!({"nodeGroup": {"id": found.map_or("", |(id, _)| id)}}));
            }
            "PricingNodePrice" => {
                let [start, end] = ["startTimestamp", "endTimestamp"].map(|field| {
                    request[field]
                        .as_str()
                        .unwrap()
                        .parse::<jiff::Timestamp>()
                        .unwrap()
                });
                return Ok(
                    json!({"price": 2.5 * end.duration_since(start).as_secs_f64() / 3600.0}),
                );
            }
            _ => {}
        }
        let group = self.groups.get_mut(request["id"].as_str().unwrap());
        let group = group.ok_or_else(|| Status::unknown("no such group"))?;
        match method {
            "NodeGroupTargetSize" => return Ok(json!({"targetSize": group.target_size()})),
            "NodeGroupNodes" => {
                let instances = group.listing().map(
                    |(id, status)| json!({"id": id, "status": (!self.stateless).then_some(status)}),
                );
                return Ok(json!({"instances": instances.collect::<Value>()}));
            }
            "NodeGroupGetOptions" => {
                let options = json!({"zeroOrMaxNodeScaling": group.zero_or_max});
                return Ok(json!({"nodeGroupAutoscalingOptions": options}));
            }
            "NodeGroupIncreaseSize" | "NodeGroupDecreaseTargetSize" => {
                let delta = request["delta"].as_i64().unwrap();
                if (delta > 0) != (method == "NodeGroupIncreaseSize") {
                    return Err(Status::invalid_argument("the delta has the wrong sign"));
                }
                group.resize(delta)?;
            }
            "NodeGroupDeleteNodes" => {
                for node in request["nodes"].as_array().unwrap() {
                    group.delete(node["providerID"].as_str().unwrap());
                }
            }
            _ => {}
        }
        Ok(json!({}))
    }
}

async fn run_machines(nodes: Api<Node>, state: Arc<Mutex<State>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let mut state = state.lock().await;
        if state.frozen {
            continue;
        }
        for (id, group) in &mut state.groups {
            group.converge(id, &nodes).await;
        }
    }
}
