//! What a new node of a group will be, and when one that has registered is usable.

use super::state::NodeGroupState;
use crate::model::{NODE_GROUP_LABEL, Name, NodeSpec, NodeTemplate, NodeView, PODS, Slice, Taint};

/// The kubelet's default, for a template that does not say.
const KUBELET_MAX_PODS: i128 = 110;

const STARTUP_TAINT_PREFIXES: [&str; 2] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];

/// Kubernetes' own taints on a node that has just registered.
const STARTUP_TAINTS: [&str; 4] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
];

impl NodeGroupState {
    /// What a new node will be once it is usable.
    pub fn new_node(&self) -> NodeSpec {
        let own = &self.spec.template;
        let NodeTemplate {
            mut allocatable,
            labels,
            taints,
            ..
        } = self
            .provider_status
            .as_ref()
            .and_then(|it| it.template.clone())
            .unwrap_or_default();
        own.allocatable
            .iter()
            .for_each(|(name, amount)| allocatable.set(name, amount));
        if allocatable.pods == 0 && allocatable.iter().next().is_some() {
            allocatable.pods = KUBELET_MAX_PODS;
        }
        let group = (Name::new_static(NODE_GROUP_LABEL), self.spec.name.clone());
        NodeSpec {
            name: format!("{}/new", self.spec.name).into(),
            labels: [group]
                .into_iter()
                .chain(own.labels.iter().chain(labels.iter()).cloned())
                .collect(),
            taints: own
                .taints
                .iter()
                .chain(&taints)
                .filter(|taint| !self.is_startup_taint(taint))
                .cloned()
                .collect(),
            allocatable,
            ..NodeSpec::default()
        }
    }

    /// The devices that a new node will have.
    pub fn new_slices(&self) -> Vec<Slice> {
        let own = Some(&self.spec.template).filter(|own| !own.slices.is_empty());
        own.or(self
            .provider_status
            .as_ref()
            .and_then(|it| it.template.as_ref()))
            .map(|template| template.slices.clone())
            .unwrap_or_default()
    }

    /// Whether anything is known of a new node's resources. A provider may name only its pod limit.
    pub fn has_template(&self) -> bool {
        let mut resources = self.template_node.node.allocatable.iter();
        resources.any(|(name, _)| name != PODS)
    }

    /// Why a node of this group is not usable yet, if it is not.
    pub fn why_unusable(
        &self,
        NodeView {
            spec: node,
            devices,
            ..
        }: NodeView<'_>,
    ) -> Option<String> {
        if !node.ready {
            return Some("is not Ready".into());
        }
        if let Some(taint) = node
            .taints
            .iter()
            .find(|taint| self.is_startup_taint(taint))
        {
            return Some(format!("still has the taint {}", taint.key));
        }
        for slice in &self.template_node.slices {
            let (published, promised) = (
                devices.published_on(&node.name, &slice.driver),
                slice.devices.len(),
            );
            if published < promised {
                return Some(format!(
                    "has {published} of its {promised} devices of {} in complete pools",
                    slice.driver
                ));
            }
        }
        // Device plugins publish extended resources, some time after the node is Ready.
        let mut promised = self
            .template_node
            .node
            .allocatable
            .iter()
            .filter(|(name, _)| name.contains('/'));
        let (name, amount) =
            promised.find(|(name, amount)| node.allocatable.get(name) < *amount)?;
        Some(format!(
            "has {} of its {amount} {name}",
            node.allocatable.get(name)
        ))
    }

    fn is_startup_taint(&self, Taint { key, .. }: &Taint) -> bool {
        STARTUP_TAINTS.contains(&key.as_str())
            || STARTUP_TAINT_PREFIXES
                .iter()
                .any(|prefix| key.starts_with(prefix))
            || self.spec.startup_taints.contains(key)
    }
}
