//! Plays Cluster API's controllers and a cloud behind them, in one test's namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    PostParams,
};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

use super::fake_cloud::{MAX_SIZE, cloud_node};
use super::upstream_crd;
use crate::support::*;

const GROUP: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const TEMPLATE: &str = "FakeMachineTemplate";
const KINDS: [&str; 3] = ["Machine", "MachineDeployment", "MachinePool"];
pub const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";

/// Each Machine gets a Ready node with 4 CPUs and 8 GPUs, and without Muster's node-group label.
pub struct FakeMachines {
    objects: Objects,
    groups: Arc<Mutex<Groups>>,
    task: JoinHandle<()>,
}

pub type Groups = BTreeMap<String, MachineGroup>;

pub struct MachineGroup {
    kind: &'static str,
    /// No more Machines than this exist at a time.
    stock: usize,
    /// How many Machines the group has ever had.
    pub made: usize,
}

#[derive(Clone)]
struct Objects {
    client: Client,
    namespace: String,
    version: &'static str,
}

impl FakeMachines {
    /// With minimal definitions, which serve only `v1beta1`.
    pub fn start(cluster: &Cluster) -> Self {
        Self::with_crds(
            cluster,
            "v1beta1",
            KINDS.map(|kind| minimal_crd(GROUP, kind)),
        )
    }

    /// With upstream's definitions, which prefer `v1beta2`.
    pub fn start_upstream(cluster: &mut Cluster) -> Self {
        cluster.never_reuse();
        let crd = |kind: &str| upstream_crd(&format!("{GROUP}_{}s.yaml", kind.to_lowercase()));
        Self::with_crds(cluster, "v1beta2", KINDS.map(crd))
    }

    fn with_crds(
        cluster: &Cluster,
        version: &'static str,
        crds: [CustomResourceDefinition; 3],
    ) -> Self {
        for crd in crds
            .into_iter()
            .chain([minimal_crd(INFRASTRUCTURE, TEMPLATE)])
        {
            let (api, params) = (
                cluster.api::<CustomResourceDefinition>(),
                PatchParams::apply("test"),
            );
            block_on(api.patch(&crd.name_any(), &params, &Patch::Apply(&crd))).unwrap();
        }
        let objects = Objects {
            client: cluster.api::<Node>().into(),
            namespace: cluster.namespace.clone(),
            version,
        };
        for kind in KINDS.into_iter().chain([TEMPLATE]) {
            let (api, wanted) = (objects.api(kind), objects.resource(kind));
            eventually(&format!("{kind} to be served"), || {
                let group =
                    block_on(kube::discovery::group(&objects.client, &wanted.group)).ok()?;
                group
                    .recommended_kind(kind)
                    .filter(|(found, _)| *found == wanted)?;
                block_on(api.list(&ListParams::default())).ok()
            });
        }
        let groups = Arc::default();
        let control = control(objects.clone(), Arc::clone(&groups));
        let [task] = block_on(async { [tokio::spawn(control)] });
        Self {
            objects,
            groups,
            task,
        }
    }

    /// Creates an empty MachineDeployment or MachinePool, and gives the `spec.provider` for it.
    pub fn add_group(&self, kind: &'static str, name: &str, stock: usize) -> Value {
        let capacity = json!({"cpu": 4, "memory": "32Gi", GPU: "8"});
        let template = json!({"metadata": {"name": name}, "status": {"capacity": capacity}});
        block_on(self.objects.create(TEMPLATE, template)).unwrap();
        let max_size = format!("{GROUP}/cluster-api-autoscaler-node-group-max-size");
        let mut group = json!({
            "metadata": {"name": name, "annotations": {max_size: MAX_SIZE.to_string()}},
            "spec": {"clusterName": "test", "replicas": 0, "template": {"spec": self.objects.machine_spec(name)}},
        });
        if kind == "MachineDeployment" {
            group["spec"]["selector"] = json!({"matchLabels": {member_label(kind): name}});
        }
        block_on(self.objects.create(kind, group)).unwrap();
        self.groups().insert(
            name.into(),
            MachineGroup {
                kind,
                stock,
                made: 0,
            },
        );
        json!({"clusterApi": {"kind": kind, "namespace": self.objects.namespace, "name": name}})
    }

    /// The controllers stand still while this is held.
    pub fn groups(&self) -> MutexGuard<'_, Groups> {
        self.groups.blocking_lock()
    }

    pub fn get(&self, kind: &str, name: &str) -> DynamicObject {
        block_on(self.objects.api(kind).get(name)).unwrap()
    }

    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        block_on(self.objects.patch(kind, name, patch)).unwrap();
    }
}

impl Drop for FakeMachines {
    fn drop(&mut self) {
        let _between_steps = self.groups.blocking_lock();
        self.task.abort();
    }
}

/// Reconciles each group that has changed, or whose Machines have.
async fn control(objects: Objects, groups: Arc<Mutex<Groups>>) {
    let mut changes = stream::select_all(KINDS.map(|kind| {
        let events = watcher(objects.api(kind), watcher::Config::default());
        events.default_backoff().touched_objects().boxed()
    }));
    let mut due = BTreeSet::new();
    loop {
        while let Some(change) = changes.next().now_or_never().flatten() {
            due.extend(change.ok().as_ref().map(group_of));
        }
        for (name, group) in groups.lock().await.iter_mut() {
            if due.remove(name)
                && let Err(error) = objects.reconcile(name, group).await
            {
                eprintln!("the fake machine controller will retry {name}: {error}");
                due.insert(name.clone());
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The name of a Machine's group, or a group's own.
fn group_of(object: &DynamicObject) -> String {
    let mut labels = KINDS.into_iter().map(member_label);
    let owner = labels.find_map(|label| object.labels().get(&label).cloned());
    owner.unwrap_or_else(|| object.name_any())
}

impl Objects {
    fn resource(&self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&match kind {
            TEMPLATE => GroupVersionKind::gvk(INFRASTRUCTURE, "v1beta1", kind),
            _ => GroupVersionKind::gvk(GROUP, self.version, kind),
        })
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &self.resource(kind))
    }

    async fn create(&self, kind: &str, mut object: Value) -> kube::Result<DynamicObject> {
        object["apiVersion"] = self.resource(kind).api_version.into();
        object["kind"] = kind.into();
        let object = serde_json::from_value(object).unwrap();
        self.api(kind).create(&PostParams::default(), &object).await
    }

    async fn patch(&self, kind: &str, name: &str, patch: Value) -> kube::Result<DynamicObject> {
        let (api, params) = (self.api(kind), PatchParams::default());
        match patch.get("status") {
            Some(_) => api.patch_status(name, &params, &Patch::Merge(patch)).await,
            None => api.patch(name, &params, &Patch::Merge(patch)).await,
        }
    }

    fn machine_spec(&self, group: &str) -> Value {
        let mut template = json!({"kind": TEMPLATE, "name": group});
        match self.version {
            "v1beta1" => template["apiVersion"] = self.resource(TEMPLATE).api_version.into(),
            _ => template["apiGroup"] = INFRASTRUCTURE.into(),
        }
        json!({"clusterName": "test", "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": template})
    }

    async fn reconcile(&self, name: &str, group: &mut MachineGroup) -> kube::Result<()> {
        let (owners, machines) = (self.api(group.kind), self.api("Machine"));
        let nodes = Api::<Node>::all(self.client.clone());
        let owner = owners.get(name).await?;
        let members = ListParams::default().labels(&format!("{}={name}", member_label(group.kind)));
        let (deleting, mut live): (Vec<_>, Vec<_>) = (machines.list(&members).await?.into_iter())
            .partition(|machine| machine.metadata.deletion_timestamp.is_some());
        let replicas = owner.data["spec"]["replicas"].as_u64().unwrap() as usize;
        let wanted = replicas.min(group.stock.max(live.len()));
        if deleting.is_empty() && live.len() == wanted
            || owners.get(name).await?.metadata.generation != owner.metadata.generation
        {
            return Ok(());
        }

        // Marked Machines go first, and then the oldest, whatever runs on them.
        live.sort_by_key(|machine| !machine.annotations().contains_key(DELETE_MARK));
        for machine in &live[..live.len().saturating_sub(wanted)] {
            machines
                .delete(&machine.name_any(), &DeleteParams::default())
                .await?;
        }
        let mut listed: Vec<_> = live
            .iter()
            .map(|m| m.data["spec"]["providerID"].clone())
            .collect();
        for _ in live.len() + deleting.len()..wanted {
            group.made += 1;
            let machine = format!("{name}-{:03}", group.made);
            let node = cloud_node(&machine);
            let mut spec = self.machine_spec(name);
            spec["providerID"] = json!(node.spec.as_ref().unwrap().provider_id);
            listed.push(spec["providerID"].clone());
            let labels = json!({member_label(group.kind): name});
            let metadata =
                json!({"name": machine, "labels": labels, "finalizers": ["example.com/node"]});
            self.create("Machine", json!({"metadata": metadata, "spec": spec}))
                .await?;
            nodes.create(&PostParams::default(), &node).await?;
            let status = json!({"status": {"phase": "Running", "nodeRef": {"name": machine}}});
            self.patch("Machine", &machine, status).await?;
        }
        if group.kind == "MachinePool" {
            self.patch(
                group.kind,
                name,
                json!({"spec": {"providerIDList": listed}}),
            )
            .await?;
        }
        for machine in deleting.iter().map(ResourceExt::name_any) {
            if nodes.get_opt(&machine).await?.is_some() {
                nodes.delete(&machine, &DeleteParams::default()).await?;
            }
            self.patch(
                "Machine",
                &machine,
                json!({"metadata": {"finalizers": null}}),
            )
            .await?;
        }
        Ok(())
    }
}

fn member_label(kind: &str) -> String {
    match kind {
        "MachinePool" => format!("{GROUP}/pool-name"),
        _ => format!("{GROUP}/deployment-name"),
    }
}

fn minimal_crd(group: &str, kind: &str) -> CustomResourceDefinition {
    let plural = format!("{}s", kind.to_lowercase());
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let subresources = match kind {
        TEMPLATE => json!({}),
        "Machine" => json!({"status": {}}),
        _ => json!({"status": {}, "scale": scale}),
    };
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    Draft::new(&format!("{plural}.{group}"))
        .spec(json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "subresources": subresources,
                "schema": {"openAPIV3Schema": anything},
            }],
        }))
        .into_object()
}
