//! The requests to the cluster that holds a group's objects.

use std::path::Path;

use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    Preconditions,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, discovery};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::{Cluster, InfrastructureRef, Machine, Owner, View};
use super::template::Infrastructure;
use crate::api::node_group::{ClusterApi as Target, ClusterApiKind};
use crate::api::with_causes;
use crate::model::ProviderError;
use crate::providers::errors::{api_error, refused, unless_gone, went_through};
use crate::providers::is_object_name;

const GROUP: &str = "cluster.x-k8s.io";

pub struct Link {
    client: Client,
    namespace: String,
    name: String,
    /// Such as `MachineDeployment capi/h100`.
    title: String,
    is_pool: bool,
    members: ListParams,
    clusters: Api<DynamicObject>,
    owners: Api<DynamicObject>,
    machines: Api<DynamicObject>,
}

/// A client of the management cluster whose kubeconfig is in that folder.
pub async fn client(folder: &Path) -> Result<Client, ProviderError> {
    let path = folder.join("kubeconfig");
    let unusable = |error: &dyn std::error::Error| {
        refused(format_args!("using {path:?}: {}", with_causes(error)))
    };
    let kubeconfig = Kubeconfig::read_from(&path).map_err(|error| match error {
        kube::config::KubeconfigError::ReadConfig(cause, _) => {
            refused(format_args!("reading {path:?}: {cause}"))
        }
        // The parser's complaint may quote a key or a token, and this one goes into a status.
        _ => refused(format_args!("{path:?} is not a kubeconfig")),
    })?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|error| unusable(&error))?;
    config.default_retry = false;
    Client::try_from(config).map_err(|error| unusable(&error))
}

impl Link {
    /// Uses the version that the server prefers.
    pub async fn discover(client: Client, target: &Target) -> Result<Self, ProviderError> {
        let groups = client.list_api_groups().await;
        let groups = groups.map_err(api_error("discovering Cluster API"))?.groups;
        let version = (groups.into_iter().find(|group| group.name == GROUP))
            .and_then(|group| group.preferred_version)
            .ok_or_else(|| refused(format_args!("the cluster does not serve {GROUP}")))?;
        let Target {
            namespace, name, ..
        } = target;
        let api = |kind| {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &version.version, kind));
            Api::namespaced_with(client.clone(), namespace, &kind)
        };
        let (kind, label) = match target.kind {
            ClusterApiKind::MachineDeployment => ("MachineDeployment", "deployment-name"),
            ClusterApiKind::MachinePool => ("MachinePool", "pool-name"),
        };
        Ok(Self {
            namespace: namespace.clone(),
            name: name.clone(),
            title: format!("{kind} {namespace}/{name}"),
            members: ListParams::default()
                .labels(&format!("{GROUP}/{label}={}", label_value(name))),
            is_pool: target.kind == ClusterApiKind::MachinePool,
            clusters: api("Cluster"),
            owners: api(kind),
            machines: api("Machine"),
            client,
        })
    }

    pub fn title(&self) -> &str {
        &self.title
    }

    pub async fn owner(&self) -> Result<Owner, ProviderError> {
        let owner = self.owners.get(&self.name).await;
        let owner = owner.map_err(api_error(format!("reading {}", self.title)))?;
        decode(&self.title, json!(owner))
    }

    /// `None` if there is no such Cluster, or the role is an earlier release's, which may not read it.
    pub async fn cluster(&self, name: &str) -> Result<Option<Cluster>, ProviderError> {
        if !is_object_name(name) {
            return Ok(None);
        }
        match self.clusters.get(name).await {
            Ok(cluster) => decode(name, json!(cluster)).map(Some),
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(None),
            Err(error) => Err(api_error(format!("reading Cluster {name}"))(error)),
        }
    }

    pub async fn view(&self) -> Result<View, ProviderError> {
        let title = &self.title;
        let (owner, machines) = tokio::join!(self.owner(), self.machines.list(&self.members));
        let owner = owner?;
        let machines = machines.map_err(api_error(format!("listing the Machines of {title}")))?;
        let machines = machines
            .into_iter()
            .map(|machine| decode("a Machine", json!(machine)));
        let mut machines: Vec<Machine> = machines.collect::<Result<_, _>>()?;
        machines.sort_by_key(|machine| machine.metadata.creation_timestamp.clone());
        Ok(View {
            is_pool: self.is_pool,
            owner,
            machines,
        })
    }

    /// Sets the size, unless the object has changed since `view`.
    pub async fn scale(&self, view: &View, size: u32) -> Result<bool, ProviderError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": view.owner.metadata.resource_version},
            "spec": {"replicas": size},
        }));
        let params = PatchParams::default();
        let write = self.owners.patch_scale(&self.name, &params, &patch).await;
        went_through(write).map_err(api_error(format!("scaling {}", self.title)))
    }

    /// Whether the namespace has a Machine of that name, in any group.
    pub async fn has_machine(&self, name: &str) -> Result<bool, ProviderError> {
        if !is_object_name(name) {
            return Ok(false);
        }
        let machine = self.machines.get_metadata_opt(name).await;
        Ok(machine
            .map_err(api_error(format!("reading Machine {name}")))?
            .is_some())
    }

    /// Sets or removes an annotation.
    pub async fn annotate(
        &self,
        machine: &Machine,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), ProviderError> {
        let (name, params) = (machine.name(), PatchParams::default());
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        unless_gone(self.machines.patch_metadata(name, &params, &patch).await)
            .map_err(api_error(format!("annotating Machine {name}")))
    }

    pub async fn delete(&self, machine: &Machine, dry_run: bool) -> Result<(), ProviderError> {
        let params = DeleteParams {
            dry_run,
            preconditions: Some(Preconditions {
                uid: machine.metadata.uid.clone(),
                resource_version: None,
            }),
            ..DeleteParams::default()
        };
        unless_gone(self.machines.delete(machine.name(), &params).await)
            .map_err(api_error(format!("deleting Machine {}", machine.name())))
    }

    /// The status of an infrastructure template, which not every provider fills in.
    pub async fn describe(
        &self,
        template: &InfrastructureRef,
    ) -> Result<Infrastructure, ProviderError> {
        let InfrastructureRef { kind, name, .. } = template;
        let step = format!("reading {kind} {}/{name}", self.namespace);
        let group = discovery::group(&self.client, template.group()).await;
        let found = group.map_err(api_error(&step))?.recommended_kind(kind);
        let Some((kind, _)) = found.filter(|_| is_object_name(name)) else {
            return Err(refused(format_args!(
                "{step}: the cluster serves no such object"
            )));
        };
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &kind);
        let object = api.get(name).await.map_err(api_error(&step))?;
        let status: Option<_> = decode(name, object.data["status"].clone())?;
        Ok(status.unwrap_or_default())
    }
}

fn decode<T: DeserializeOwned>(what: &str, object: Value) -> Result<T, ProviderError> {
    serde_json::from_value(object)
        .map_err(|error| refused(format_args!("decoding {what}: {error}")))
}

/// A name that is too long for a label becomes its 32-bit FNV-1a hash, in base64 for URLs.
fn label_value(name: &str) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    if name.len() <= 63 {
        return name.into();
    }
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let padded = u64::from(hash) << 4;
    let digit = |place: u32| char::from(DIGITS[(padded >> (6 * place)) as usize % 64]);
    format!("hash_{}_z", String::from_iter((0..6).rev().map(digit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_looked_for_under_its_hash() {
        assert_eq!(label_value(&"a".repeat(63)), "a".repeat(63));
        assert_eq!(label_value(&"a".repeat(64)), "hash_2W8PhQ_z");
    }
}
