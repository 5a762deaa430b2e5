//! The cloud behind one node group. By default it is as awkward as AWS behind Cluster Autoscaler's provider.

use std::collections::VecDeque;
use std::time::Duration;

use super::market::BOOT;
use super::world::World;
use crate::engine::{Call, CallOutcome, Event};
use crate::model::{
    HOSTNAME_LABEL, Instance, InstanceState, Name, NodeMarks, NodeSpec, NodeTemplate, PodPhase,
    ProviderChange, ProviderError, ProviderHazards, ProviderStatus, Resources, Taint, Time,
};
use crate::planner::tests::builders::GPU;

pub const LISTING_LAG: Duration = Duration::from_secs(60);
/// An increase whose caller has gone lands this much later.
const LATE_BY: Duration = Duration::from_secs(10);
const UNREACHABLE: Taint = Taint::no_schedule("node.kubernetes.io/unreachable");

#[derive(Default)]
pub struct Cloud {
    pub hazards: ProviderHazards,
    /// Whether a decrease is accepted and does nothing, as on Azure.
    pub ignores_decreases: bool,
    pub absent: bool,
    pub paused: bool,
    pub min_size: u32,
    pub size: u32,
    /// Each by its node's name, with when it was started.
    pub machines: Vec<(String, Time)>,
    pub stock: Option<u32>,
    /// Whether it says so when it lacks stock.
    pub reports_stockouts: bool,
    /// What it says of its machines.
    pub template: Option<NodeTemplate>,
    pub machine: Option<Name>,

    /// Between one machine's start and the next.
    pub stagger: Duration,
    /// From Ready to its GPUs, and to its labels.
    pub gpus_after: Duration,
    pub labels_after: Duration,
    pub ignores_deletions: bool,
    /// Whether its nodes come without the node-group label.
    pub unlabelled: bool,
    /// What its nodes really have, where that is not the template less the kubelet's 1% of CPU and memory.
    pub delivers: Option<NodeSpec>,
    /// Machines that have these amounts instead.
    pub odd: Vec<(String, Resources)>,
    /// Machines that never get a node, and that it reports as failed or as running.
    pub failed: Vec<String>,
    pub silent: Vec<String>,
    /// Machines whose kubelet has stopped, each with since when.
    pub dead: Vec<(String, Time)>,

    /// The answers to the next changes, and whether each takes effect all the same.
    pub faults: VecDeque<(ProviderError, bool)>,
    /// Whether it fails to say what it has.
    pub unreachable: bool,
    /// An increase that is under way: when it lands, by how much, and the size that it was meant to reach.
    late: Option<(Time, u32, u32)>,
    /// The machines as last listed, and when.
    listing: Option<(Vec<String>, Time)>,
    said_paused: bool,

    /// All increases together, and the largest size so far.
    pub bought: u32,
    pub peak: u32,
    /// How many machines it has ever started.
    pub started: u32,
    pub decreases: u32,
    /// How often it has grown after it had shrunk.
    pub reversals: u32,
    has_shrunk: bool,
}

impl Cloud {
    pub fn awkward() -> Self {
        Self {
            hazards: ProviderHazards {
                listing_lag: LISTING_LAG,
                decrease_may_end_instance: true,
                removes_only_all: false,
                repeat_after: LATE_BY + Duration::from_secs(5),
            },
            labels_after: Duration::from_secs(20),
            ..Self::default()
        }
    }

    /// For an increase that was sent by a process that has gone.
    pub fn grow_late(&mut self, to: u32, now: Time) {
        if !(self.hazards.repeat_after.is_zero() || self.absent) && to > self.size {
            self.late = Some((now + LATE_BY, to - self.size, to));
        }
    }

    pub fn next_change(&self, now: Time) -> Option<Time> {
        let ready = self.machines.iter().map(|(_, at)| (*at, *at + BOOT));
        let stages = ready.flat_map(|(at, ready)| {
            [
                at,
                ready,
                ready + self.gpus_after,
                ready + self.labels_after,
            ]
        });
        stages
            .chain(self.late.map(|it| it.0))
            .filter(|at| *at > now)
            .min()
    }

    pub fn is_dead(&self, node: &str) -> bool {
        self.dead.iter().any(|(name, _)| name == node)
    }

    /// What a new node has.
    pub fn amounts(&self, template: &NodeTemplate) -> Resources {
        let mut reserved = template.allocatable.clone();
        (reserved.cpu, reserved.memory) = (
            reserved.cpu - reserved.cpu / 100,
            reserved.memory - reserved.memory / 100,
        );
        (self.delivers.as_ref()).map_or(reserved, |node| node.allocatable.clone())
    }

    /// Returns the machines that it ends.
    fn change(&mut self, change: &ProviderChange) -> Vec<String> {
        let (size, mut ended) = (self.size, Vec::new());
        match change {
            ProviderChange::Create => self.absent = false,
            ProviderChange::Destroy => self.absent = true,
            ProviderChange::Grow { to } => {
                assert!(!self.absent);
                assert!(
                    self.late.is_none(),
                    "an increase is made while another may land"
                );
                self.grow(to.saturating_sub(size));
            }
            ProviderChange::Shrink { .. } if self.ignores_decreases => {}
            ProviderChange::Remove { .. } if self.ignores_deletions => {}
            ProviderChange::Shrink { to } if self.hazards.decrease_may_end_instance => {
                self.size = size.min(*to);
                let excess = self.machines.len().saturating_sub(self.size as usize);
                ended.extend(self.machines.drain(..excess));
            }
            ProviderChange::Shrink { to } => {
                self.size = size.min(*to).max(self.machines.len() as u32)
            }
            ProviderChange::Remove { instances } => {
                let is_named =
                    |(name, _): &mut (String, Time)| instances.iter().any(|it| it.id == *name);
                ended.extend(self.machines.extract_if(.., is_named));
                (self.size, self.listing) = (size - ended.len() as u32, None);
            }
        }
        self.decreases += u32::from(matches!(change, ProviderChange::Shrink { .. }));
        self.has_shrunk |= self.size < size;
        ended.into_iter().map(|(name, _)| name).collect()
    }

    fn grow(&mut self, by: u32) {
        (self.bought, self.size) = (self.bought + by, self.size + by);
        self.peak = self.peak.max(self.size);
        self.reversals += u32::from(by > 0 && std::mem::take(&mut self.has_shrunk));
    }

    fn start_machines(&mut self, group: &str, now: Time) {
        if let Some((_, by, to)) = self.late.take_if(|it| it.0 <= now) {
            self.grow(by.min(to.saturating_sub(self.size)));
        }
        while (self.machines.len() as u32) < self.size.min(self.stock.unwrap_or(u32::MAX)) {
            let at = (self.machines.last()).map_or(now, |(_, last)| now.max(*last + self.stagger));
            self.started += 1;
            self.machines
                .push((format!("{group}.{}", self.started), at));
        }
    }

    fn provider_status(&mut self, now: Time) -> Result<ProviderStatus, ProviderError> {
        if self.unreachable {
            return Err(ProviderError::Unknown("no route".into()));
        }
        self.said_paused = self.paused;
        self.listing
            .take_if(|(_, at)| *at + self.hazards.listing_lag <= now);
        let fresh = || (self.machines.iter().map(|it| it.0.clone()).collect(), now);
        let (listed, _) = self.listing.get_or_insert_with(fresh);
        let instance = |name: &String| Instance {
            id: name.into(),
            provider_id: Some(name.into()),
            node: None,
            state: match self.failed.contains(name) {
                true => InstanceState::Failed("no capacity".into()),
                false => InstanceState::Running,
            },
        };
        let lacks_stock = self.reports_stockouts && self.stock.is_some_and(|it| it < self.size);
        Ok(ProviderStatus {
            absent: self.absent,
            size: self.size,
            instances: listed.iter().map(instance).collect(),
            stockout: lacks_stock.then(|| "no stock".into()),
            paused: self.paused.then(|| "by an administrator".into()),
            hazards: self.hazards,
            template: self.template.clone(),
            machine: self.machine.clone(),
            min_size: self.min_size,
            ..ProviderStatus::default()
        })
    }

    /// What a machine's age and state make of its node. Others' labels, taints and marks stay.
    fn update(&self, node: &mut NodeSpec, template: &NodeTemplate, now: Time) {
        let ready_at = node.created + BOOT;
        let died = self.dead.iter().find(|(name, _)| *name == node.name);
        let (is_ready, changed) = match died {
            Some((_, since)) => (false, *since),
            None if now < ready_at => (false, node.created),
            None => (true, now),
        };
        if is_ready != node.ready {
            (node.ready, node.ready_changed) = (is_ready, Some(changed));
        }
        let not_ready = Taint::no_schedule("node.kubernetes.io/not-ready");
        node.taints
            .retain(|it| *it != UNREACHABLE && *it != not_ready);
        node.taints
            .extend((!is_ready && died.is_none()).then_some(not_ready));
        node.taints.extend(died.map(|_| UNREACHABLE));
        let odd = self.odd.iter().find(|(name, _)| *name == node.name);
        node.allocatable = odd.map_or_else(|| self.amounts(template), |it| it.1.clone());
        node.missing_features = (self.delivers.as_ref())
            .map(|it| it.missing_features)
            .unwrap_or_default();
        if now < ready_at + self.gpus_after {
            node.allocatable.set(GPU, 0);
        }
        if ready_at + self.labels_after <= now {
            let labels = (self.delivers.as_ref()).map_or(&template.labels, |it| &it.labels);
            node.labels = node.labels.iter().chain(labels.iter()).cloned().collect();
        }
    }
}

impl World {
    pub(super) fn answer_call(&mut self, Call { group, uid, change }: Call) {
        let (now, mut changed) = (self.now, Ok(()));
        self.cloud(&group).start_machines(&group, now);
        if let Some(change) = change {
            self.check_change(&group, &change);
            let cloud = self.cloud(&group);
            let refusal = (cloud.paused).then(|| (ProviderError::Refused("paused".into()), false));
            let fault = refusal.or_else(|| cloud.faults.pop_front());
            if fault.as_ref().is_none_or(|(_, lands)| *lands) {
                for machine in cloud.change(&change) {
                    self.check_may_end(&group, &machine);
                }
            }
            changed = fault.map_or(Ok(()), |(error, _)| Err(error));
        }
        let cloud = self.cloud(&group);
        cloud.start_machines(&group, now);
        let provider_status = cloud.provider_status(now);
        self.engine.handle(Event::CallDone(Box::new(CallOutcome {
            group,
            uid,
            changed,
            provider_status,
        })));
    }

    /// What must hold whenever a provider is asked for a change.
    fn check_change(&self, name: &Name, change: &ProviderChange) {
        let (group, cloud) = (
            &self.market.groups[name.as_str()],
            &self.market.clouds[name.as_str()],
        );
        assert!(
            group.has_finalizer && group.stored.target.is_some(),
            "{change:?} was not recorded"
        );
        assert!(!cloud.said_paused, "{name} is changed while it is paused");
        match change {
            ProviderChange::Grow { to } => {
                assert!(*to <= group.max_size, "{to} exceeds the maximum")
            }
            ProviderChange::Remove { instances } => {
                assert!(
                    cloud.size > cloud.min_size || cloud.min_size == 0,
                    "{name} is at its provider's minimum"
                );
                assert!(
                    !cloud.hazards.removes_only_all || instances.len() == cloud.machines.len(),
                    "{name} cannot remove a part of its machines"
                );
                for instance in instances {
                    self.check_may_end(name, &instance.id);
                    let node = self.nodes.get(instance.id.as_str());
                    let is_tainted = node.is_some_and(|node| node.marks.removing);
                    assert!(
                        !is_tainted || instance.node.is_some(),
                        "a node is not named"
                    );
                }
            }
            _ => {}
        }
    }

    /// Promise 5: no busy node ends. A pod that terminates on a node that has died is no work.
    fn check_may_end(&self, group: &str, machine: &str) {
        let Some(node) = self.nodes.get(machine) else {
            return;
        };
        let has_died =
            self.market.clouds[group].is_dead(machine) || self.market.revived.contains(machine);
        let works = self.pods.values().map(|it| &it.pod).any(|pod| {
            let is_here = pod.node.as_ref() == Some(&node.name) && pod.phase == PodPhase::Active;
            is_here && !pod.ambient && !(has_died && pod.deleting)
        });
        assert!(!works && !node.exempt, "{machine} is not to be removed");
    }

    /// Makes one node what its machine's age says. Returns whether there was one to change.
    pub fn sync_nodes(&mut self) -> bool {
        let (now, clouds) = (self.now, &mut self.market.clouds);
        (clouds.iter_mut()).for_each(|(group, cloud)| cloud.start_machines(group, now));
        let machines = clouds.values().flat_map(|cloud| &cloud.machines);
        let has_ended = |node: &&NodeSpec| {
            node.provider_id.is_some() && !machines.clone().any(|it| it.0 == node.name)
        };
        if let Some(gone) = self
            .nodes
            .values()
            .find(has_ended)
            .map(|it| it.name.clone())
        {
            self.delete_node(&gone);
            return true;
        }
        for (group, cloud) in &self.market.clouds {
            let has_node = |(name, started): &&(String, Time)| {
                *started <= now && !cloud.failed.contains(name) && !cloud.silent.contains(name)
            };
            for (name, started) in cloud.machines.iter().filter(has_node) {
                let template = &self.market.groups[group].template;
                let fresh = || NodeSpec {
                    name: name.into(),
                    provider_id: Some(name.into()),
                    created: *started,
                    ready_changed: Some(*started),
                    // The kubelet sets Kubernetes' own labels. Others come late.
                    labels: (template
                        .labels
                        .iter()
                        .filter(|it| it.0.contains("kubernetes.io/"))
                        .cloned())
                    .chain([(HOSTNAME_LABEL.into(), name.into())])
                    .collect(),
                    taints: cloud
                        .delivers
                        .iter()
                        .flat_map(|it| it.taints.clone())
                        .collect(),
                    marks: NodeMarks {
                        group: (!cloud.unlabelled).then(|| group.into()),
                        ..NodeMarks::default()
                    },
                    ..NodeSpec::default()
                };
                let mut node = self.nodes.get(name).cloned().unwrap_or_else(fresh);
                cloud.update(&mut node, template, now);
                if self.nodes.get(name) != Some(&node) {
                    self.put_node(node);
                    return true;
                }
            }
        }
        false
    }
}
