//! A device plugin for GPUs, over the kubelet's `v1beta1` API.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::grpc::{Call, Reply, Service, serve_on_socket};
use super::{RealNode, Task, until};
use crate::support::*;

const SOCKET: &str = "gpus.sock";

/// A container finds its GPUs, such as `gpu-0,gpu-1`, in the variable `GPUS`.
pub struct DevicePlugin {
    gpus: Gpus,
    _server: Task,
}

#[derive(Clone)]
struct Gpus {
    count: usize,
    fails_next: Arc<AtomicBool>,
}

impl DevicePlugin {
    /// Returns once the node's status shows the GPUs.
    pub fn start(node: &RealNode, count: usize) -> Self {
        let gpus = Gpus {
            count,
            fails_next: Arc::default(),
        };
        let folder = node.path("kubelet/device-plugins");
        let server = serve_on_socket(gpus.clone(), &folder.join(SOCKET));
        let kubelet = format!("unix://{}/kubelet.sock", folder.display());
        block_on(register(kubelet)).unwrap();
        until("the node to show its GPUs", || {
            let allocatable = node.object()?.status?.allocatable?;
            (allocatable.get(GPU)?.0 == count.to_string()).then_some(())
        });
        Self {
            gpus,
            _server: server,
        }
    }

    /// Makes the kubelet refuse the next pod that asks for a GPU.
    pub fn fail_next_allocation(&self) {
        self.gpus.fails_next.store(true, Ordering::Relaxed);
    }
}

async fn register(kubelet: String) -> Result<(), Box<dyn std::error::Error>> {
    let mut client = Grpc::new(Endpoint::try_from(kubelet)?.connect().await?);
    let request = Request::new(RegisterRequest {
        version: "v1beta1".into(),
        endpoint: SOCKET.into(),
        resource_name: GPU.into(),
    });
    let method = PathAndQuery::from_static("/v1beta1.Registration/Register");
    client.ready().await?;
    let codec = ProstCodec::<_, ()>::default();
    client.unary(request, method, codec).await?;
    Ok(())
}

impl Service for Gpus {
    async fn answer(self, method: &str, call: Call) -> Reply {
        match method.strip_prefix("/v1beta1.DevicePlugin/") {
            Some("GetDevicePluginOptions") => call.unary(|()| Ok(())).await,
            Some("ListAndWatch") => {
                let devices = (0..self.count).map(|index| Device {
                    id: format!("gpu-{index}"),
                    health: "Healthy".into(),
                });
                let devices = devices.collect();
                call.stream(ListAndWatchResponse { devices }).await
            }
            Some("Allocate") => call.unary(|request| self.allocate(request)).await,
            _ => call.unimplemented(),
        }
    }
}

impl Gpus {
    fn allocate(&self, request: AllocateRequest) -> Result<AllocateResponse, Status> {
        if self.fails_next.swap(false, Ordering::Relaxed) {
            return Err(Status::internal("the GPU does not answer"));
        }
        let containers = request.containers.into_iter().map(|mut container| {
            container.ids.sort();
            let envs = [("GPUS".into(), container.ids.join(","))].into();
            ContainerAllocateResponse { envs }
        });
        let containers = containers.collect();
        Ok(AllocateResponse { containers })
    }
}

#[derive(Message)]
struct RegisterRequest {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    endpoint: String,
    #[prost(string, tag = "3")]
    resource_name: String,
}

#[derive(Clone, Message)]
struct ListAndWatchResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

#[derive(Clone, Message)]
struct Device {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
}

#[derive(Message)]
struct AllocateRequest {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<ContainerAllocateRequest>,
}

#[derive(Message)]
struct ContainerAllocateRequest {
    #[prost(string, repeated, tag = "1")]
    ids: Vec<String>,
}

#[derive(Message)]
struct AllocateResponse {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<ContainerAllocateResponse>,
}

#[derive(Message)]
struct ContainerAllocateResponse {
    #[prost(map = "string, string", tag = "1")]
    envs: HashMap<String, String>,
}
