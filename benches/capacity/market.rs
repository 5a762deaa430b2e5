//! An empty cluster in which Muster buys nodes from the simulated provider.

use std::fmt::Debug;
use std::process::Command;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::PodTemplate;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use muster::unstable::api::crds;
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::api::provisioning_request::ProvisioningRequest;
use muster::unstable::providers::simulated::CloudState;
use muster::unstable::sandbox::{ControlPlane, Options, Process};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Error;

const GPU: &str = "nvidia.com/gpu";
const GPUS_PER_NODE: u32 = 8;
pub const PODS_PER_NODE: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(180);

pub struct Market {
    pub client: Client,
    // Muster stops before the control plane does, and fields drop in order.
    muster: Process,
    _plane: ControlPlane,
}

impl Market {
    pub async fn open() -> Result<Self, Error> {
        let options = Options {
            crds: crds::all(),
            ..Options::default()
        };
        let plane = ControlPlane::start(options).await.map_err(Error::Sandbox)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command.args(["run", "--listen", "127.0.0.1:0", "--kubeconfig"]);
        command.arg(plane.kubeconfig());
        let market = Self {
            client: plane.client(),
            muster: plane.spawn(command).map_err(Error::Sandbox)?,
            _plane: plane,
        };
        let template = json!({"template": {"spec": {"containers": [{
            "name": "main",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"limits": {GPU: (GPUS_PER_NODE / PODS_PER_NODE).to_string()}},
        }]}}});
        let templates = Api::<PodTemplate>::default_namespaced(market.client.clone());
        create(templates, "worker", template).await?;
        Ok(market)
    }

    pub async fn within_patience(
        &self,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let outcome = tokio::time::timeout(TIMEOUT, work).await;
        outcome.map_err(|_| Error::Stalled {
            seconds: TIMEOUT.as_secs(),
            log: self.muster.log_tail(),
        })?
    }

    /// Its nodes boot at once. Returns when Muster has heard from its provider.
    pub async fn add_group(&self, name: &str, max_size: u32) -> Result<(), Error> {
        let allocatable =
            json!({"cpu": "64", "memory": "512Gi", "pods": "110", GPU: GPUS_PER_NODE.to_string()});
        let group = json!({"spec": {
            "maxSize": max_size,
            "template": {"allocatable": allocatable},
            "provider": {"simulated": {}},
        }});
        create(Api::<NodeGroup>::all(self.client.clone()), name, group).await?;
        let is_known = |group: &NodeGroup| {
            let size = group.status.as_ref().and_then(|status| status.size);
            group.metadata.name.as_deref() == Some(name) && size.is_some()
        };
        let mut groups = self.watch();
        while !is_known(&groups.next().await?) {}
        Ok(())
    }

    pub async fn request(&self, name: &str, class: &str, pods: u32) -> Result<(), Error> {
        let request = json!({"spec": {
            "provisioningClassName": class,
            "podSets": [{"podTemplateRef": {"name": "worker"}, "count": pods}],
        }});
        let requests = Api::<ProvisioningRequest>::default_namespaced(self.client.clone());
        create(requests, name, request).await
    }

    pub fn watch<K: Object>(&self) -> States<K> {
        let events = watcher(Api::all(self.client.clone()), watcher::Config::default());
        States(events.applied_objects().boxed())
    }
}

pub trait Object:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static
{
}

impl Object for NodeGroup {}
impl Object for PodTemplate {}
impl Object for ProvisioningRequest {}

/// Every state of every object of one kind, from the first call of `next` on.
pub struct States<K>(BoxStream<'static, watcher::Result<K>>);

impl<K> States<K> {
    pub async fn next(&mut self) -> Result<K, Error> {
        let state = self.0.next().await.expect("a watcher never ends");
        state.map_err(|error| Error::Watch(error.into()))
    }
}

/// The size that the simulated cloud has been asked for.
pub fn ordered(group: &NodeGroup) -> Result<u32, Error> {
    let cloud_state = CloudState::of(group).map_err(|error| Error::Wrong(error.to_string()))?;
    Ok(cloud_state.size)
}

async fn create<K: Object>(api: Api<K>, name: &str, mut object: Value) -> Result<(), Error> {
    object["metadata"] = json!({"name": name});
    let object = serde_json::from_value(object).expect("the benchmark's own objects are valid");
    let created = api.create(&PostParams::default(), &object).await;
    created.map(drop).map_err(|source| Error::Create {
        name: name.to_owned(),
        source: source.into(),
    })
}
