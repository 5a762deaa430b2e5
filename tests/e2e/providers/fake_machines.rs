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

use super::fake_cloud::MAX_SIZE;
use super::fake_node::{LATE_LABEL, delivered_node, provider_id, register};
use super::upstream_crd;
use crate::support::*;

const GROUP: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const TEMPLATE: &str = "FakeMachineTemplate";
/// Its provider deletes marked Machines first.
const AZURE_POOL: &str = "AzureMachinePool";
/// Its provider never reads the mark.
pub const AWS_POOL: &str = "AWSMachinePool";
const TEMPLATES: [&str; 3] = [TEMPLATE, AZURE_POOL, AWS_POOL];
pub const DEPLOYMENT: &str = "MachineDeployment";
pub const POOL: &str = "MachinePool";
const KINDS: [&str; 3] = ["Machine", DEPLOYMENT, POOL];
pub const FINALIZER: &str = "example.com/node";
pub const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";

/// Each Machine gets a node that is a little smaller than its template, and has a label late.
pub struct FakeMachines {
    objects: Objects,
    groups: Arc<Mutex<Groups>>,
    task: JoinHandle<()>,
}

pub type Groups = BTreeMap<String, MachineGroup>;

pub struct MachineGroup {
    kind: &'static str,
    infrastructure: &'static str,
    /// No more Machines than this exist at a time, as when a preflight check fails.
    pub stock: usize,
    /// New Machines never get an instance.
    pub stockout: bool,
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
        let objects = Objects {
            client: cluster.api::<Node>().into(),
            namespace: cluster.namespace.clone(),
            version,
        };
        let templates = TEMPLATES.map(|kind| minimal_crd(INFRASTRUCTURE, kind));
        (crds.into_iter().chain(templates)).for_each(|crd| objects.define(crd));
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
        let infrastructure = if kind == POOL { AZURE_POOL } else { TEMPLATE };
        self.add_group_on(infrastructure, kind, name, stock)
    }

    pub fn add_group_on(
        &self,
        infrastructure: &'static str,
        kind: &'static str,
        name: &str,
        stock: usize,
    ) -> Value {
        let capacity = json!({"cpu": 4, "memory": "32Gi", GPU: "8"});
        let template = json!({"metadata": {"name": name}, "status": {"capacity": capacity}});
        block_on(self.objects.create(infrastructure, template)).unwrap();
        let max_size = format!("{GROUP}/cluster-api-autoscaler-node-group-max-size");
        let mut group = json!({
            "metadata": {"name": name, "annotations": {max_size: MAX_SIZE.to_string()}},
            "spec": {"clusterName": "test", "replicas": 0, "template": {
                "metadata": {"labels": {LATE_LABEL: "h100"}},
                "spec": self.objects.machine_spec(name, infrastructure),
            }},
        });
        if kind == DEPLOYMENT {
            group["spec"]["selector"] = json!({"matchLabels": {member_label(kind): name}});
        }
        block_on(self.objects.create(kind, group)).unwrap();
        self.groups().insert(
            name.into(),
            MachineGroup {
                kind,
                infrastructure,
                stock,
                stockout: false,
                made: 0,
            },
        );
        json!({"clusterApi": {"kind": kind, "namespace": self.objects.namespace, "name": name}})
    }

    /// The controllers stand still while this is held.
    pub fn groups(&self) -> MutexGuard<'_, Groups> {
        self.groups.blocking_lock()
    }

    /// Creates the Cluster of every group, which is called `test`. Only for `v1beta1`.
    pub fn add_cluster(&self) {
        self.objects.define(minimal_crd(GROUP, "Cluster"));
        block_on(
            self.objects
                .create("Cluster", json!({"metadata": {"name": "test"}})),
        )
        .unwrap();
    }

    /// Of all Machines.
    pub fn names(&self) -> Vec<String> {
        let machines = block_on(self.objects.api("Machine").list(&ListParams::default()));
        machines
            .unwrap()
            .iter()
            .map(ResourceExt::name_any)
            .collect()
    }

    pub fn delete(&self, machine: &str) {
        block_on(
            self.objects
                .api("Machine")
                .delete(machine, &DeleteParams::default()),
        )
        .unwrap();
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
    /// Returns once the kind is served in this version.
    fn define(&self, crd: CustomResourceDefinition) {
        let definitions = Api::<CustomResourceDefinition>::all(self.client.clone());
        let params = PatchParams::apply("test");
        block_on(definitions.patch(&crd.name_any(), &params, &Patch::Apply(&crd))).unwrap();
        let kind = &crd.spec.names.kind;
        let (api, wanted) = (self.api(kind), self.resource(kind));
        eventually(&format!("{kind} to be served"), || {
            let group = block_on(kube::discovery::group(&self.client, &wanted.group)).ok()?;
            (group.recommended_kind(kind)).filter(|(found, _)| *found == wanted)?;
            block_on(api.list(&ListParams::default())).ok()
        });
    }

    fn resource(&self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&match kind {
            _ if TEMPLATES.contains(&kind) => {
                GroupVersionKind::gvk(INFRASTRUCTURE, "v1beta1", kind)
            }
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

    fn machine_spec(&self, group: &str, infrastructure: &str) -> Value {
        let mut template = json!({"kind": infrastructure, "name": group});
        match self.version {
            "v1beta1" => template["apiVersion"] = self.resource(TEMPLATE).api_version.into(),
            _ => template["apiGroup"] = INFRASTRUCTURE.into(),
        }
        json!({"clusterName": "test", "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": template})
    }

    async fn reconcile(&self, name: &str, group: &mut MachineGroup) -> kube::Result<()> {
        let (owners, machines) = (self.api(group.kind), self.api("Machine"));
        let owner = owners.get(name).await?;
        let members = ListParams::default().labels(&format!("{}={name}", member_label(group.kind)));
        let mut all = machines.list(&members).await?.items;
        let generation = owner.metadata.generation;
        if owners.get(name).await?.metadata.generation != generation {
            return Ok(());
        }
        if group.kind == DEPLOYMENT
            && owner.data["status"]["observedGeneration"] != json!(generation)
        {
            let observed = json!({"status": {"observedGeneration": generation}});
            self.patch(group.kind, name, observed).await?;
        }

        let is_deleting = |machine: &DynamicObject| machine.metadata.deletion_timestamp.is_some();
        let deleting = all.iter().filter(|machine| is_deleting(machine));
        for machine in deleting {
            self.finalize(machine).await?;
        }
        let replicas = owner.data["spec"]["replicas"].as_u64().unwrap() as usize;
        let existing = all.len();
        // A Machine that is being deleted counts toward a MachineSet's size, and not toward a pool's.
        all.retain(|machine| group.kind == DEPLOYMENT || !is_deleting(machine));
        all.sort_by_key(|machine| {
            let is_marked = machine.annotations().contains_key(DELETE_MARK);
            let status = &machine.data["status"];
            let is_healthy =
                status["nodeRef"].is_object() && status["conditions"][0]["status"] != "False";
            let rank = (!is_deleting(machine), !is_marked, is_healthy);
            (
                Some(rank).filter(|_| group.infrastructure != AWS_POOL),
                machine.name_any(),
            )
        });
        let surplus = Vec::from_iter(all.drain(..all.len().saturating_sub(replicas)));
        for machine in surplus.iter().filter(|machine| !is_deleting(machine)) {
            (machines.delete(&machine.name_any(), &DeleteParams::default())).await?;
        }

        // A pool's list shows a new instance one round late.
        let listed = json!(Vec::from_iter(
            all.iter().map(|it| &it.data["spec"]["providerID"])
        ));
        let shown = owner.data["spec"].get("providerIDList");
        if group.kind == POOL && group.made > 0 && *shown.unwrap_or(&json!([])) != listed {
            let spec = json!({"spec": {"providerIDList": listed}});
            self.patch(POOL, name, spec).await?;
        }
        for _ in existing..replicas.min(group.stock) {
            self.create_machine(name, group).await?;
        }
        Ok(())
    }

    async fn create_machine(&self, name: &str, group: &mut MachineGroup) -> kube::Result<()> {
        group.made += 1;
        let machine = format!("{name}-{:03}", group.made);
        let mut spec = self.machine_spec(name, group.infrastructure);
        if !group.stockout {
            spec["providerID"] = provider_id(&machine).into();
        }
        let labels = json!({member_label(group.kind): name});
        let metadata = json!({"name": machine, "labels": labels, "finalizers": [FINALIZER]});
        (self.create("Machine", json!({"metadata": metadata, "spec": spec}))).await?;
        if !group.stockout {
            register(&Api::all(self.client.clone()), delivered_node(&machine)).await?;
            let status = json!({"status": {"phase": "Running", "nodeRef": {"name": machine}}});
            self.patch("Machine", &machine, status).await?;
        }
        Ok(())
    }

    /// A finalizer of a test's own keeps the Machine, as a slow drain would.
    async fn finalize(&self, machine: &DynamicObject) -> kube::Result<()> {
        let (nodes, name) = (Api::<Node>::all(self.client.clone()), machine.name_any());
        if machine.finalizers() == [FINALIZER] {
            if nodes.get_opt(&name).await?.is_some() {
                nodes.delete(&name, &DeleteParams::default()).await?;
            }
            let released = json!({"metadata": {"finalizers": null}});
            self.patch("Machine", &name, released).await?;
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
        _ if group == INFRASTRUCTURE || kind == "Cluster" => json!({}),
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
