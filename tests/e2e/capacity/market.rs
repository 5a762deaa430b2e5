//! A cluster that also records its nodes, node groups and requests.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::PostParams;
use muster::unstable::api::crds;
use muster::unstable::api::node_group::NodeGroupStatus;
use muster::unstable::providers::simulated::CloudState;
use serde_json::Value;

use super::prelude::*;
use crate::providers::upstream_crd;

pub const REQUEST_CRD: &str = "provisioningrequests.autoscaling.x-k8s.io";

/// Its namespace has the PodTemplate `worker`, whose pods take 8 GPUs.
pub struct Market {
    nodes: Recorder<Node>,
    groups: Recorder<NodeGroup>,
    requests: Recorder<ProvisioningRequest>,
    has_upstream_crd: bool,
    cluster: Cluster,
}

impl Deref for Market {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Market {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Drop for Market {
    fn drop(&mut self) {
        if self.has_upstream_crd && !std::thread::panicking() {
            replace_request_crd(&self.cluster, own_request_crd());
        }
    }
}

pub fn own_request_crd() -> CustomResourceDefinition {
    let mut all = crds::all().into_iter();
    all.find(|crd| crd.name_any() == REQUEST_CRD).unwrap()
}

/// Returns once the server answers by the new definition, as its columns show.
fn replace_request_crd(cluster: &Cluster, mut crd: CustomResourceDefinition) {
    let api = cluster.api::<CustomResourceDefinition>();
    crd.metadata.resource_version = block_on(api.get(REQUEST_CRD)).unwrap().resource_version();
    block_on(api.replace(REQUEST_CRD, &PostParams::default(), &crd)).unwrap();
    let own_columns = crd.spec.versions[0].additional_printer_columns.as_ref();
    let columns = || {
        let table = http::Request::get("/apis/autoscaling.x-k8s.io/v1/provisioningrequests")
            .header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
            .body(Vec::new());
        let client = api.clone().into_client();
        let table: Value = block_on(client.request(table.unwrap())).ok()?;
        Some(table["columnDefinitions"].as_array()?.len())
    };
    eventually_eq(columns, Some(1 + own_columns.map_or(1, Vec::len)));
}

#[track_caller]
fn await_among(conditions: impl Fn() -> Vec<Condition>, state: &str, reason: &str) -> String {
    let (type_, status) = state.split_once('=').unwrap_or((state, "True"));
    let mut message = String::new();
    let read = || {
        let found = conditions().into_iter().find(|it| it.type_ == type_)?;
        message = found.message;
        Some((found.status, found.reason))
    };
    eventually_eq(read, Some((status.into(), reason.into())));
    message
}

impl Cluster {
    /// Creates a gang of that many 8-GPU members.
    pub fn submit_gang(&self, name: &str, count: usize) {
        self.create(gang(name, count));
        self.create_all(members(name, count));
    }
}

impl Market {
    /// Muster runs with its default flags, and knows these groups.
    pub fn with(groups: impl IntoIterator<Item = Draft<NodeGroup>>) -> Self {
        let mut market = Self::without_muster();
        market.start_muster(&[]);
        for group in groups {
            market.add_group(group);
        }
        market
    }

    pub fn without_muster() -> Self {
        Self::around(Cluster::without_muster(), false)
    }

    /// Without Muster, and with Cluster Autoscaler's own CRD in place of Muster's.
    pub fn with_upstream_crd() -> Self {
        let cluster = Cluster::without_muster();
        let crd = upstream_crd("autoscaling.x-k8s.io_provisioningrequests.yaml");
        replace_request_crd(&cluster, crd);
        Self::around(cluster, true)
    }

    fn around(cluster: Cluster, has_upstream_crd: bool) -> Self {
        cluster.create(template(pod("worker").gpus(8)));
        Self {
            nodes: Recorder::start(cluster.api()),
            groups: Recorder::start(cluster.api()),
            requests: Recorder::start(cluster.api()),
            has_upstream_crd,
            cluster,
        }
    }

    /// Returns once Muster has heard from the group's provider.
    #[track_caller]
    pub fn add_group(&self, group: Draft<NodeGroup>) {
        let name = self.create(group).name_any();
        eventually(&format!("the size of {name}"), || {
            self.node_group_status(&name).size
        });
    }

    pub fn change_group(&self, name: &str, spec: Value) {
        self.patch::<NodeGroup>(name, json!({"spec": spec}));
    }

    /// Ends the group's provision timeout once so many nodes have come, however long they took.
    #[track_caller]
    pub fn time_out(&self, group: &str, arrived: usize) {
        eventually_eq(|| self.nodes_of(group).len(), arrived);
        self.change_group(group, json!({"provisionTimeoutSeconds": 1}));
    }

    pub fn node_group_status(&self, group: &str) -> NodeGroupStatus {
        let group = self.get::<NodeGroup>(group).unwrap();
        group.status.unwrap_or_default()
    }

    /// What the simulated cloud knows of the group.
    pub fn cloud_state(&self, group: &str) -> CloudState {
        CloudState::of(&self.get(group).unwrap()).unwrap()
    }

    /// Each size that the simulated cloud has been asked for, in order.
    pub fn sizes(&self, group: &str) -> Vec<u32> {
        let states = self.group_history(group).into_iter();
        let mut sizes = Vec::from_iter(states.map(|state| CloudState::of(&state).unwrap().size));
        sizes.dedup();
        sizes
    }

    pub fn nodes_of(&self, group: &str) -> Vec<String> {
        let mut nodes = self.list::<Node>();
        nodes.retain(|node| {
            node.labels()
                .get(NODE_GROUP_LABEL)
                .is_some_and(|g| g == group)
        });
        nodes.iter().map(ResourceExt::name_any).collect()
    }

    /// Waits until the group has so many nodes, and nothing under way.
    #[track_caller]
    pub fn await_settled(&self, group: &str, size: i32) {
        let state = || {
            let (status, nodes) = (
                self.node_group_status(group),
                self.nodes_of(group).len() as i32,
            );
            let finalizers = self.get::<NodeGroup>(group).unwrap().finalizers().len();
            (
                status.size,
                nodes,
                status.target_size,
                status.orders.len(),
                finalizers,
            )
        };
        eventually_eq(state, (Some(size), size, None, 0, 0));
    }

    /// Waits for a condition such as `Provisioned=False` with that reason, and returns its message.
    #[track_caller]
    pub fn await_condition(&self, request: &str, state: &str, reason: &str) -> String {
        let conditions = || Some(self.get::<ProvisioningRequest>(request)?.status?.conditions);
        await_among(|| conditions().unwrap_or_default(), state, reason)
    }

    /// The same for a NodeGroup.
    #[track_caller]
    pub fn await_group_condition(&self, group: &str, state: &str, reason: &str) -> String {
        await_among(|| self.node_group_status(group).conditions, state, reason)
    }

    #[track_caller]
    pub fn await_provisioned(&self, request: &str) {
        eventually(&format!("request {request} to be provisioned"), || {
            holds(&self.get(request)?, "Provisioned").then_some(())
        });
    }

    /// Waits until the request cannot be met, and returns why.
    #[track_caller]
    pub fn await_not_found(&self, request: &str) -> String {
        self.await_condition(request, "Provisioned=False", "CapacityIsNotFound")
    }

    /// Waits until exactly `count` nodes have the taint.
    #[track_caller]
    pub fn await_tainted(&self, taint: &str, count: usize) {
        let tainted = || {
            self.list()
                .iter()
                .filter(|node| has_taint(node, taint))
                .count()
        };
        eventually_eq(tainted, count);
    }

    /// Waits until only consumed requests are left, and no templates but theirs and `worker`.
    #[track_caller]
    pub fn await_tidy(&self) {
        let strays = || {
            let requests = self.list::<ProvisioningRequest>().into_iter();
            let (used, open): (Vec<_>, Vec<_>) = requests.partition(|r| holds(r, "BookingExpired"));
            let pod_sets = used.iter().flat_map(|request| &request.spec.pod_sets);
            let needed = Vec::from_iter(pod_sets.map(|set| &set.pod_template_ref.name));
            let templates = self.list::<PodTemplate>().into_iter().map(|t| t.name_any());
            let templates = templates.filter(|name| name != "worker" && !needed.contains(&name));
            Vec::from_iter(open.iter().map(ResourceExt::name_any).chain(templates))
        };
        eventually_eq(strays, [""; 0]);
    }

    pub fn node_history(&self) -> Vec<Node> {
        self.nodes.states()
    }

    pub fn group_history(&self, name: &str) -> Vec<NodeGroup> {
        let mut states = self.groups.states();
        states.retain(|state| state.name_any() == name);
        states
    }

    pub fn request_history(&self) -> Vec<ProvisioningRequest> {
        self.requests.states()
    }

    /// Each request that has ever existed, as it was created.
    pub fn requests_ever(&self) -> Vec<ProvisioningRequest> {
        let first_states = self.request_history().into_iter().rev();
        let by_uid = BTreeMap::from_iter(first_states.map(|state| (state.uid(), state)));
        by_uid.into_values().collect()
    }

    /// The [`moment`] at which the request was first provisioned, if it ever was.
    pub fn provisioned_at(&self, request: &str) -> Option<u64> {
        let mut states = self.request_history().into_iter();
        let first = states.find(|state| state.name_any() == request && holds(state, "Provisioned"));
        first.as_ref().map(moment)
    }

    /// The [`moment`] at which the last of all nodes so far showed its GPUs.
    pub fn all_usable_at(&self) -> u64 {
        let mut first = BTreeMap::new();
        for node in self.node_history() {
            let usable = first.entry(node.name_any()).or_insert(u64::MAX);
            if shows_gpus(&node) {
                *usable = moment(&node).min(*usable);
            }
        }
        first.into_values().max().unwrap()
    }

    /// Returns once a node that fell idle just now has been scaled down after a second, so that a
    /// test can show that others stay.
    pub fn outlast_scale_down(&self) {
        let taints = json!([{"key": "example.com/decoy", "effect": "NoSchedule"}]);
        let spec =
            json!({"minSize": 1, "scaleDownAfterSeconds": 1, "template": {"taints": taints}});
        self.add_group(cpu_group("decoy", 1).spec(spec));
        self.await_settled("decoy", 1);
        self.change_group("decoy", json!({"minSize": 0}));
        self.await_settled("decoy", 0);
    }
}
