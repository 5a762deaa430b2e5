//! An externalgrpc server with one node group, whose instances are real nodes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use prost::Message;
use serde_json::Value;
use tonic::Status;
use tonic::transport::server::TcpIncoming;

use super::control_plane::GATEWAY;
use super::grpc::{Call, Reply, Service, serve};
use super::node::provider_id;
use super::{RealNode, Scenario, Task};
use crate::support::*;

const MAX_SIZE: i32 = 8;

pub struct Cloud {
    address: SocketAddr,
    group: Group,
    _server: Task,
}

#[derive(Clone)]
struct Group {
    scenario: &'static str,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By provider ID.
    instances: BTreeMap<String, Arc<RealNode>>,
    increases: Vec<i32>,
    made: usize,
}

impl Cloud {
    pub fn start(scenario: &Scenario) -> Self {
        let group = Group {
            scenario: scenario.name,
            state: Arc::default(),
        };
        let any_port = format!("{GATEWAY}:0").parse().unwrap();
        let socket = block_on(async { TcpIncoming::bind(any_port) }).unwrap();
        Self {
            address: socket.local_addr().unwrap(),
            _server: serve(group.clone(), socket),
            group,
        }
    }

    /// For a NodeGroup's `spec.provider`.
    pub fn provider(&self) -> Value {
        json!({"externalGrpc": {
            "address": self.address,
            "nodeGroup": self.group.scenario,
            "plaintext": true,
            "timeoutSeconds": 60,
        }})
    }

    /// A node that Muster deletes runs on until the last of these is dropped.
    pub fn nodes(&self) -> Vec<Arc<RealNode>> {
        let state = self.group.state.lock().unwrap();
        state.instances.values().cloned().collect()
    }

    /// How many nodes each order was for.
    pub fn increases(&self) -> Vec<i32> {
        self.group.state.lock().unwrap().increases.clone()
    }
}

impl Service for Group {
    async fn answer(self, method: &str, call: Call) -> Reply {
        let service = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
        let ids = Vec::from_iter(self.state.lock().unwrap().instances.keys().cloned());
        match method.strip_prefix(service) {
            Some("Refresh") => call.unary(|()| Ok(())).await,
            Some("NodeGroups") => {
                let group = || NodeGroup {
                    id: self.scenario.into(),
                    max_size: MAX_SIZE,
                };
                let groups = |()| {
                    Ok(NodeGroupsResponse {
                        group: Some(group()),
                    })
                };
                call.unary(groups).await
            }
            Some("NodeGroupTargetSize") => {
                let count = ids.len().try_into().unwrap();
                call.unary(|()| Ok(Size { count })).await
            }
            Some("NodeGroupNodes") => {
                let instances = || ids.iter().cloned().map(|id| Instance { id }).collect();
                call.unary(|()| {
                    Ok(Instances {
                        instances: instances(),
                    })
                })
                .await
            }
            Some("NodeGroupIncreaseSize") => call.unary(|size| self.increase(size)).await,
            Some("NodeGroupDeleteNodes") => call.unary(|nodes| self.delete(nodes)).await,
            _ => call.unimplemented(),
        }
    }
}

impl Group {
    fn increase(&self, Size { count }: Size) -> Result<(), Status> {
        let mut state = self.state.lock().unwrap();
        state.increases.push(count);
        for _ in 0..count {
            let name = format!("{}-bought-{}", self.scenario, state.made);
            let node = Arc::new(RealNode::boot_for(self.scenario, &name));
            state.instances.insert(provider_id(&name), node);
            state.made += 1;
        }
        Ok(())
    }

    fn delete(&self, Instances { instances }: Instances) -> Result<(), Status> {
        let mut state = self.state.lock().unwrap();
        for Instance { id } in instances {
            let node = state.instances.remove(&id);
            let node = node.ok_or_else(|| Status::not_found(id))?;
            // Stopping a node blocks.
            std::thread::spawn(|| drop(node));
        }
        Ok(())
    }
}

#[derive(Message)]
struct NodeGroupsResponse {
    #[prost(message, optional, tag = "1")]
    group: Option<NodeGroup>,
}

#[derive(Message)]
struct NodeGroup {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "3")]
    max_size: i32,
}

/// A target size, or an increase.
#[derive(Message)]
struct Size {
    #[prost(int32, tag = "1")]
    count: i32,
}

/// A group's instances, or the nodes to delete.
#[derive(Message)]
struct Instances {
    #[prost(message, repeated, tag = "1")]
    instances: Vec<Instance>,
}

#[derive(Message)]
struct Instance {
    #[prost(string, tag = "1")]
    id: String,
}
