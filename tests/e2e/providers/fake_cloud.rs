//! A cloud behind an externalgrpc server, on a loopback socket with mutual TLS.
//!
//! It does as it is told, and checks nothing that Muster has promised to check.

mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, PostParams};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;
use tonic::Status;

pub use self::wire::Authority;
use super::rig::Fuse;
use crate::support::*;

/// The maximum of every fake group.
pub const MAX_SIZE: u32 = 100;

/// A Ready node with 4 CPUs and 8 GPUs, and without Muster's node-group label.
pub fn cloud_node(name: &str) -> Node {
    let mut node = node(name).gpus(8).build();
    node.spec.as_mut().unwrap().provider_id = Some(provider_id(name));
    node
}

fn provider_id(name: &str) -> String {
    format!("fake://zone/{name}")
}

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

#[derive(Default)]
pub struct CloudGroup {
    pub size: i64,
    /// No more instances than this exist at a time.
    pub stock: usize,
    pub zero_or_max: bool,
    /// By node name, each with its `InstanceStatus`.
    pub instances: BTreeMap<String, Value>,
    made: usize,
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
        cloud.set_template(cluster, &cloud_node("template"));
        cloud
    }

    pub fn set_template(&self, cluster: &Cluster, node: &Node) {
        self.state().template = wire::encoded_by_the_api_server(cluster, node);
    }

    /// Adds an empty group, and gives the `spec.provider` for it.
    pub fn add_group(&self, id: &str, stock: usize) -> Value {
        let group = CloudGroup {
            stock,
            ..CloudGroup::default()
        };
        self.state().groups.insert(id.into(), group);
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
            "Refresh" => return Ok(json!({})),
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
            "NodeGroupTargetSize" => return Ok(json!({"targetSize": group.size})),
            "NodeGroupNodes" => {
                let instances = group.instances.iter().map(|(name, status)| {
                    json!({"id": provider_id(name), "status": (!self.stateless).then_some(status)})
                });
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
                group.size += delta;
            }
            "NodeGroupDeleteNodes" => {
                for node in request["nodes"].as_array().unwrap() {
                    group.size -= 1;
                    for (_, status) in group.instances.iter_mut().filter(|(n, _)| has(n, node)) {
                        *status = json!({"instanceState": "instanceDeleting"});
                    }
                }
            }
            _ => {}
        }
        Ok(json!({}))
    }
}

async fn run_machines(nodes: Api<Node>, state: Arc<Mutex<State>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let mut state = state.lock().await;
        if state.frozen {
            continue;
        }
        for (id, group) in &mut state.groups {
            let size = group.size.max(0) as usize;
            let going = (group.instances).extract_if(.., |_, status| {
                status["instanceState"] == "instanceDeleting"
            });
            let mut going: Vec<_> = going.collect();
            while group.instances.len() > size {
                going.extend(group.instances.pop_first());
            }
            for (name, _) in going {
                // A test may have deleted the Node already.
                let _ = nodes.delete(&name, &DeleteParams::default()).await;
            }
            for _ in group.instances.len()..size.min(group.stock) {
                group.made += 1;
                let name = format!("{id}-{:03}", group.made);
                nodes
                    .create(&PostParams::default(), &cloud_node(&name))
                    .await
                    .unwrap();
                group
                    .instances
                    .insert(name, json!({"instanceState": "instanceRunning"}));
            }
        }
    }
}
