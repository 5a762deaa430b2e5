//! The fields of Cluster API's objects that matter, in both `v1beta1` and `v1beta2`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::api::node_group::Taint;
use crate::model::{Instance, InstanceState, Name, ProviderError, ProviderHazards};
use crate::providers::errors::refused;

const SIZE_PREFIX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-";
const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";

/// The longest that a provider leaves a pool's `providerIDList` unrefreshed.
const POOL_RESYNC: Duration = Duration::from_secs(600);

/// A group and its Machines, read together.
pub struct View {
    pub is_pool: bool,
    pub owner: Owner,
    /// Oldest first.
    pub machines: Vec<Machine>,
}

/// A MachineDeployment or MachinePool.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Owner {
    pub metadata: ObjectMeta,
    pub spec: OwnerSpec,
    pub status: OwnerStatus,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Cluster {
    pub metadata: ObjectMeta,
    pub spec: ClusterSpec,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct ClusterSpec {
    pub paused: bool,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnerStatus {
    pub observed_generation: Option<i64>,
    conditions: Value,
    /// Where `v1beta1` has the conditions of its successor.
    v1beta2: Value,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnerSpec {
    pub cluster_name: String,
    pub paused: bool,
    replicas: u32,
    #[serde(rename = "providerIDList")]
    provider_ids: Vec<Name>,
    pub template: MachineTemplate,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct MachineTemplate {
    pub metadata: ObjectMeta,
    pub spec: MachineSpec,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
pub struct Machine {
    pub metadata: ObjectMeta,
    spec: MachineSpec,
    status: MachineStatus,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
    pub infrastructure_ref: InfrastructureRef,
    bootstrap: Value,
    version: String,
    failure_domain: String,
    pub taints: Vec<MachineTaint>,
}

#[derive(Deserialize, Clone, Debug)]
pub struct MachineTaint {
    #[serde(flatten)]
    pub taint: Taint,
    #[serde(default)]
    propagation: String,
}

#[derive(Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct InfrastructureRef {
    /// `v1beta1` has a version after the group.
    #[serde(alias = "apiVersion")]
    api_group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase", default)]
struct MachineStatus {
    phase: String,
    node_ref: Option<NodeRef>,
    failure_message: Option<Name>,
    failure_reason: Option<Name>,
    deprecated: Value,
}

#[derive(Deserialize, Clone, Debug, Default)]
#[serde(default)]
struct NodeRef {
    name: Name,
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

impl InfrastructureRef {
    pub fn group(&self) -> &str {
        self.api_group.split('/').next().unwrap_or_default()
    }
}

impl MachineTaint {
    /// Cluster API sets such a taint once, for something else to remove.
    pub fn is_startup(&self) -> bool {
        self.propagation == "OnInitialization"
    }
}

impl OwnerStatus {
    pub fn is_paused(&self) -> bool {
        let lists = [&self.conditions, &self.v1beta2["conditions"]];
        let mut conditions = lists.into_iter().filter_map(Value::as_array).flatten();
        conditions.any(|condition| condition["type"] == "Paused" && condition["status"] == "True")
    }
}

impl Owner {
    /// Differs if new Machines will. Templates are immutable, so their names stand for them.
    pub fn machine(&self) -> Name {
        let spec = &self.spec.template.spec;
        let InfrastructureRef { kind, name, .. } = &spec.infrastructure_ref;
        let bootstrap = |field| {
            spec.bootstrap["configRef"][field]
                .as_str()
                .unwrap_or_default()
        };
        let (config_kind, config) = (bootstrap("kind"), bootstrap("name"));
        let (version, domain) = (&spec.version, &spec.failure_domain);
        format!("{kind}/{name},{config_kind}/{config},{version},{domain}").into()
    }

    /// The annotation that says so, if Cluster API only mirrors a size that is set elsewhere.
    pub fn scaled_by_another(&self) -> Option<&'static str> {
        let manager = annotation(&self.metadata, REPLICAS_MANAGED_BY)?;
        (manager != "false").then_some(REPLICAS_MANAGED_BY)
    }

    pub fn machine_labels(&self) -> BTreeMap<String, String> {
        let labels = &self.spec.template.metadata.labels;
        labels.clone().unwrap_or_default()
    }
}

impl MachineStatus {
    /// From Cluster API 1.11 no Machine is in the phase `Failed`. It still gets its infrastructure's
    /// failure, which is never cleared, and so counts only while there is no node.
    fn failure(&self) -> Option<&str> {
        let moved = |field: &str| self.deprecated["v1beta1"][field].as_str();
        let message = self.failure_message.as_deref().or(moved("failureMessage"));
        let why = (message.or(self.failure_reason.as_deref())).or(moved("failureReason"));
        match self.phase.as_str() {
            "Failed" => why.or(Some("the Machine has failed")),
            _ => why.filter(|_| self.node_ref.is_none()),
        }
    }
}

impl Machine {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_node(&self) -> bool {
        self.status.node_ref.is_some()
    }

    fn instance(&self) -> Instance {
        let status = &self.status;
        let state = if self.is_deleting() {
            InstanceState::Deleting
        } else if let Some(why) = status.failure() {
            InstanceState::Failed(why.into())
        } else if status.node_ref.is_some() {
            InstanceState::Running
        } else {
            InstanceState::Creating
        };
        Instance {
            id: self.name().into(),
            provider_id: self.spec.provider_id.clone().filter(|id| !id.is_empty()),
            node: status.node_ref.as_ref().map(|node| node.name.clone()),
            state,
        }
    }
}

impl View {
    pub fn size(&self) -> u32 {
        self.owner.spec.replicas
    }

    /// From Cluster Autoscaler's annotations, in which a maximum of 0 sets none.
    pub fn bounds(&self) -> Result<(u32, Option<u32>), ProviderError> {
        let bound = |suffix| {
            let key = format!("{SIZE_PREFIX}{suffix}");
            let text = annotation(&self.owner.metadata, &key).unwrap_or("0");
            (text.parse::<u32>())
                .map_err(|_| refused(format_args!("the annotation {key} is {text:?}, not a size")))
        };
        Ok((
            bound("min-size")?,
            Some(bound("max-size")?).filter(|max| *max > 0),
        ))
    }

    pub fn live_machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|m| !m.is_deleting())
    }

    /// Whether a lower size takes the marked Machines. Of the providers of pools, only Azure's reads
    /// the mark.
    pub fn honours_marks(&self) -> bool {
        let infrastructure = &self.owner.spec.template.spec.infrastructure_ref;
        !self.is_pool || (infrastructure.kind == "AzureMachinePool" && !self.machines.is_empty())
    }

    /// Machines are created after the size was read, and one that has just come up ranks like any
    /// other in the order of deletion. So no decrease without marks is provably harmless.
    pub fn hazards(&self) -> ProviderHazards {
        ProviderHazards {
            listing_lag: if self.is_pool {
                POOL_RESYNC
            } else {
                Duration::ZERO
            },
            decrease_may_end_instance: true,
            removes_only_all: !self.honours_marks(),
            repeat_after: Duration::ZERO,
        }
    }

    /// A pool may list an instance before it has a Machine, or make no Machines at all.
    pub fn instances(&self) -> Vec<Instance> {
        let mut instances = Vec::from_iter(self.machines.iter().map(Machine::instance));
        let known = BTreeSet::from_iter(self.machines.iter().flat_map(|m| &m.spec.provider_id));
        let bare = (self.owner.spec.provider_ids.iter()).filter(|id| !known.contains(id));
        instances.extend(bare.map(|id| Instance {
            id: id.clone(),
            provider_id: Some(id.clone()),
            node: None,
            state: InstanceState::Running,
        }));
        if self.is_pool && self.size() == 0 {
            (instances.iter_mut()).for_each(|it| it.state = InstanceState::Deleting);
        }
        instances
    }

    /// The instances that are part of the size.
    pub fn live_instances(&self) -> Vec<Instance> {
        let mut instances = self.instances();
        instances.retain(|instance| instance.state != InstanceState::Deleting);
        instances
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn reads_both_api_versions() {
        for (reference, status) in [
            (
                json!({"apiVersion": "infra.example.com/v1"}),
                json!({"phase": "Failed", "failureMessage": "no quota"}),
            ),
            (
                json!({"apiGroup": "infra.example.com"}),
                json!({"phase": "Provisioning", "deprecated": {"v1beta1": {"failureMessage": "no quota"}}}),
            ),
        ] {
            let machine = json!({"spec": {"infrastructureRef": reference}, "status": status});
            let machine: Machine = from_value(machine).unwrap();
            assert_eq!(machine.spec.infrastructure_ref.group(), "infra.example.com");
            assert_eq!(
                machine.instance().state,
                InstanceState::Failed("no quota".into())
            );
        }
    }

    #[test]
    fn a_failure_without_the_phase_counts_until_there_is_a_node() {
        let state = |status: &Value| {
            let machine: Machine = from_value(json!({"status": status})).unwrap();
            machine.instance().state
        };
        let mut status = json!({"phase": "Provisioning", "failureReason": "CreateError"});
        assert_eq!(state(&status), InstanceState::Failed("CreateError".into()));
        status["nodeRef"] = json!({"name": "n"});
        assert_eq!(state(&status), InstanceState::Running);
    }
}
