//! The state of one node group.

use std::time::Duration;

use super::calls::Calls;
use crate::model::{
    Instance, InstanceState, Map, NODE_GROUP_LABEL, Name, NodeGroup, NodeGroupReport, NodeId,
    NodeSpec, NodeTemplate, NodeView, ObjectKey, OrderBackoff, OrderRecord, OrderedMap, OrderedSet,
    PODS, ProviderStatus, ScalingRecord, Set, Slice, Taint, TemplateNode, Time, Uid,
};

/// Each node on order costs memory, whatever number a spec or a provider names.
pub const MAX_GROUP_SIZE: u32 = 50_000;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Request(ObjectKey, Uid),
    /// It keeps the group at its minimum.
    Minimum,
    /// The nodes were on their way already. They are used, but never given back.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Planned,
    /// The target includes it.
    Recorded,
    /// The provider's size has included it.
    Confirmed,
}

#[derive(Debug)]
pub struct Order {
    pub owner: Owner,
    pub placed_at: Time,
    pub progress: Progress,
    pub slots: Vec<Slot>,
}

/// One node of an order. Nodes of a group are alike, so any that registers fills the first slot.
#[derive(Debug)]
pub struct Slot {
    pub node: Option<Name>,
    /// Holds the bookings' places until the node is usable.
    pub stand_in: Option<NodeId>,
}

impl Slot {
    /// One for which no node has registered yet.
    pub fn open(stand_in: NodeId) -> Self {
        Self {
            node: None,
            stand_in: Some(stand_in),
        }
    }
}

impl Order {
    /// Whether the target includes it because Muster raised it.
    pub fn is_bought(&self) -> bool {
        self.owner != Owner::Foreign && self.progress >= Progress::Recorded
    }

    pub fn is_delivered(&self) -> bool {
        self.slots.iter().all(|slot| slot.stand_in.is_none())
    }

    pub fn is_for(&self, request: &Uid) -> bool {
        matches!(&self.owner, Owner::Request(_, uid) if uid == request)
    }

    /// How many of its nodes have not registered.
    pub fn unfilled(&self) -> u32 {
        self.slots.iter().filter(|slot| slot.node.is_none()).count() as u32
    }
}

pub struct Removal {
    pub begun_at: Time,
    /// When its taint was first seen.
    pub tainted_at: Option<Time>,
}

impl Removal {
    pub fn new(now: Time) -> Self {
        Self {
            begun_at: now,
            tainted_at: None,
        }
    }
}

#[derive(Default)]
pub struct Supply {
    pub spec: NodeGroup,
    /// The provider's latest answer.
    pub provider_status: Option<ProviderStatus>,
    pub calls: Calls,
    pub template_node: TemplateNode,
    /// Whether the stored ledger has been taken up, which needs an answer from the provider.
    pub resumed: bool,

    /// Its nodes as of the latest review.
    pub members: OrderedSet<Name>,
    /// For each node that has one, its index in the fleet's instances.
    pub instance_of: Map<Name, usize>,

    /// The size that the provider is to have. `None` while Muster has no change under way.
    pub target: Option<u32>,
    pub orders: Vec<Order>,
    pub removing: OrderedMap<Name, Removal>,
    /// Members that the provider has agreed to delete.
    pub removed: Set<Name>,
    /// Whether the group is being created for the open orders, and is destroyed if none is delivered.
    pub created: bool,
    pub backoff: Option<OrderBackoff>,
    /// Foreign nodes that did not come in time, and are no longer counted on.
    pub overdue: u32,
    /// Instances that had failed before the open orders, and say nothing of them.
    pub failed_before: Set<Name>,

    /// Its timer.
    pub wake_at: Option<Time>,
    pub reported: Option<NodeGroupReport>,
}

impl Supply {
    pub fn size(&self) -> u32 {
        self.provider_status
            .as_ref()
            .map_or(0, |provider_status| provider_status.size)
    }

    /// The size once all that is under way or planned is done.
    pub fn committed(&self) -> u32 {
        let planned = self
            .orders
            .iter()
            .filter(|order| order.progress == Progress::Planned);
        self.target
            .unwrap_or(self.size())
            .saturating_add(planned.map(|order| order.slots.len() as u32).sum())
    }

    pub fn max_size(&self) -> u32 {
        let own = self.spec.max_size.min(MAX_GROUP_SIZE);
        self.provider_status
            .as_ref()
            .and_then(|provider_status| provider_status.max_size)
            .map_or(own, |max| max.min(own))
    }

    pub fn min_size(&self) -> u32 {
        self.spec.min_size.max(
            self.provider_status
                .as_ref()
                .map_or(0, |provider_status| provider_status.min_size),
        )
    }

    pub fn is_zero_or_max(&self) -> bool {
        self.spec.zero_or_max
            || self
                .provider_status
                .as_ref()
                .is_some_and(|provider_status| provider_status.zero_or_max)
    }

    pub fn instances(&self) -> &[Instance] {
        self.provider_status
            .as_ref()
            .map_or(&[], |provider_status| &provider_status.instances)
    }

    /// Those that are part of the provider's size, each with its index.
    pub fn live_instances(&self) -> impl DoubleEndedIterator<Item = (usize, &Instance)> + Clone {
        let instances = self.instances().iter().enumerate();
        instances.filter(|(_, instance)| instance.state != InstanceState::Deleting)
    }

    pub fn instance(&self, node: &Name) -> Option<&Instance> {
        self.instances().get(*self.instance_of.get(node)?)
    }

    /// The node's instance, if that is part of the provider's size.
    pub fn live_instance(&self, node: &Name) -> Option<&Instance> {
        self.instance(node).filter(|instance| {
            instance.state != InstanceState::Deleting && !self.removed.contains(node)
        })
    }

    pub fn failed_instances(&self) -> impl Iterator<Item = &Instance> {
        let instances = self.instances().iter();
        instances.filter(|instance| matches!(instance.state, InstanceState::Failed(_)))
    }

    /// Whether the node is part of the provider's size, and is not being removed.
    pub fn is_staying(&self, node: &Name) -> bool {
        self.live_instance(node).is_some() && !self.removing.contains_key(node)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.orders.iter().flat_map(|order| &order.slots)
    }

    /// The nodes that fill a slot.
    pub fn slotted(&self) -> Set<Name> {
        self.slots().filter_map(|slot| slot.node.clone()).collect()
    }

    pub fn move_target(&mut self, by: i32) {
        self.target = self.target.map(|target| target.saturating_add_signed(by));
    }

    /// Five minutes, doubling with each failure in a row up to half an hour.
    pub fn back_off(&mut self, cause: Name, now: Time) {
        if self
            .backoff
            .as_ref()
            .is_none_or(|backoff| backoff.until <= now)
        {
            let failures = self
                .backoff
                .as_ref()
                .map_or(0, |backoff| backoff.failures)
                .saturating_add(1);
            let minutes = (5u64 << (failures - 1).min(3)).min(30);
            let until = (now + Duration::from_secs(minutes * 60)).whole_seconds();
            self.backoff = Some(OrderBackoff {
                until,
                failures,
                generation: self.spec.generation,
                cause,
            });
        }
    }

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
            .and_then(|provider_status| provider_status.template.clone())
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
            .and_then(|provider_status| provider_status.template.as_ref()))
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

    pub fn scaling(&self) -> ScalingRecord {
        if !self.resumed {
            return self.spec.stored.clone();
        }
        let record = |order: &Order| OrderRecord {
            request: match &order.owner {
                Owner::Request(key, uid) => Some((key.clone(), uid.clone())),
                Owner::Minimum | Owner::Foreign => None,
            },
            count: order.slots.len() as u32,
            placed_at: order.placed_at.whole_seconds(),
            nodes: order
                .slots
                .iter()
                .filter_map(|slot| slot.node.clone())
                .collect(),
        };
        ScalingRecord {
            target: self.target,
            orders: self
                .orders
                .iter()
                .filter(|order| order.is_bought())
                .map(record)
                .collect(),
            removing: self.removing.keys().cloned().collect(),
            created: self.created,
            backoff: self.backoff.clone(),
        }
    }

    /// Whether the API server has all that a restart would need to finish or undo a change.
    pub fn is_stored(&self) -> bool {
        let (wanted, stored) = (self.scaling(), &self.spec.stored);
        let same =
            |(a, b): (&OrderRecord, &OrderRecord)| (&a.request, a.count) == (&b.request, b.count);
        self.spec.has_finalizer
            && (wanted.target, &wanted.removing, wanted.created)
                == (stored.target, &stored.removing, stored.created)
            && wanted.orders.len() == stored.orders.len()
            && wanted.orders.iter().zip(&stored.orders).all(same)
    }

    /// Whether it has an order for the request, or has one stored that it has not taken up yet.
    pub fn has_order_for(&self, request: &Uid) -> bool {
        let is_for = |record: &OrderRecord| {
            record
                .request
                .as_ref()
                .is_some_and(|(_, uid)| uid == request)
        };
        self.orders.iter().any(|order| order.is_for(request))
            || (!self.resumed && self.spec.stored.orders.iter().any(is_for))
    }

    fn is_startup_taint(&self, Taint { key, .. }: &Taint) -> bool {
        STARTUP_TAINTS.contains(&key.as_str())
            || STARTUP_TAINT_PREFIXES
                .iter()
                .any(|prefix| key.starts_with(prefix))
            || self.spec.startup_taints.contains(key)
    }
}
