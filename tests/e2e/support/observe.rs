//! What Muster has done, as the API server tells it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodCondition;
use k8s_openapi::api::events::v1::Event;
use muster::unstable::api::names::POD_GROUP_LABEL;
use muster::unstable::api::pod_group::PodGroupStatus;

use super::cluster::unique_name;
use super::wait::poll;
use super::{
    Cluster, Phase, Pod, PodGroup, ResourceExt, assert_contains, eventually, eventually_eq, json,
    pod,
};

/// A sentinel costs Muster a condition and an event.
const REQUESTS_PER_SENTINEL: f64 = 2.0;

fn node_name(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

fn is_member(pod: &Pod, group: &str) -> bool {
    pod.labels()
        .get(POD_GROUP_LABEL)
        .is_some_and(|g| g == group)
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

impl Cluster {
    /// Waits until the pod is bound, and returns its node.
    #[track_caller]
    pub fn await_bound(&self, pod: &str) -> String {
        eventually(&format!("pod {pod} to be bound"), || {
            node_name(&self.get(pod)?)
        })
    }

    /// Waits until exactly `count` members are bound and have not ended, and returns their names.
    #[track_caller]
    pub fn await_running(&self, group: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} running members of {group}"), || {
            Some(self.running(group)).filter(|names| names.len() == count)
        })
    }

    /// The members that are bound and have not ended.
    pub fn running(&self, group: &str) -> Vec<String> {
        let pods = self.list::<Pod>().into_iter();
        pods.filter(|pod| is_member(pod, group) && node_name(pod).is_some() && !has_ended(pod))
            .map(|pod| pod.name_any())
            .collect()
    }

    /// Waits until the pod is unbound for `reason`, and returns the message.
    #[track_caller]
    pub fn await_reason(&self, pod: &str, reason: &str) -> String {
        let condition = || self.scheduled_condition(pod);
        let found = poll(|| {
            let condition = condition()?;
            assert_eq!(condition.status, "False", "pod {pod} was bound");
            (condition.reason? == reason).then_some(condition.message?)
        });
        match found {
            Some(message) => message,
            None => panic!("expected {reason}, and pod {pod} has {:?}", condition()),
        }
    }

    /// Waits until the pod is unbound for `reason`, with `part` in the message. The watches are
    /// independent, so an earlier message may lack a node or a claim that was created before the pod.
    #[track_caller]
    pub fn await_message(&self, pod: &str, reason: &str, part: &str) {
        if poll(|| self.await_reason(pod, reason).find(part)).is_none() {
            assert_contains(&self.await_reason(pod, reason), part);
        }
    }

    /// The pod's `PodScheduled` condition.
    pub fn scheduled_condition(&self, pod: &str) -> Option<PodCondition> {
        let mut conditions = self.get::<Pod>(pod)?.status?.conditions?.into_iter();
        conditions.find(|condition| condition.type_ == "PodScheduled")
    }

    pub fn group_status(&self, group: &str) -> PodGroupStatus {
        let status = self.get::<PodGroup>(group).and_then(|group| group.status);
        status.unwrap_or_default()
    }

    #[track_caller]
    pub fn await_phase(&self, group: &str, phase: Phase) -> PodGroupStatus {
        let mut status = PodGroupStatus::default();
        let read = || {
            status = self.group_status(group);
            status.phase
        };
        eventually_eq(read, Some(phase));
        status
    }

    /// Muster's events about the objects of that name, oldest first.
    pub fn events(&self, name: &str) -> Vec<Event> {
        let mut events = self.list::<Event>();
        events.retain(|event| {
            let regarding = event.regarding.as_ref().and_then(|r| r.name.as_deref());
            let reporter = event.reporting_controller.as_deref().unwrap_or_default();
            regarding == Some(name) && reporter.contains("muster")
        });
        events.sort_by_key(|event| event.event_time.clone());
        events
    }

    pub fn event_reasons(&self, name: &str) -> Vec<String> {
        let events = self.events(name).into_iter();
        events.filter_map(|event| event.reason).collect()
    }

    /// Every state that any pod has been in, oldest first.
    pub fn pod_history(&self) -> Vec<Pod> {
        self.pod_recorder.states()
    }

    /// Every status that the group has had, oldest first.
    pub fn status_history(&self, group: &str) -> Vec<PodGroupStatus> {
        let states = self.group_recorder.states().into_iter();
        let states = states.filter(|state| state.name_any() == group);
        states.filter_map(|state| state.status).collect()
    }

    /// Settles, and counts the members that have been bound at any time, deleted ones too.
    pub fn ever_bound(&self, group: &str) -> usize {
        self.settle();
        let history = self.pod_history();
        let bound = history
            .iter()
            .filter(|pod| is_member(pod, group) && node_name(pod).is_some());
        BTreeSet::from_iter(bound.map(ResourceExt::uid)).len()
    }

    /// Whether any pod has been evicted or otherwise deleted, sentinels aside.
    pub fn any_pod_was_deleted(&self) -> bool {
        self.pod_history().iter().any(|pod| {
            pod.metadata.deletion_timestamp.is_some() && !pod.name_any().starts_with("sentinel")
        })
    }

    /// Returns once Muster has acted on everything so far, so that a test can show it did nothing.
    ///
    /// A sentinel pod that fits nowhere follows all earlier pods through the watch and the queue,
    /// and the news of its failure follows their writes, in the two lowest lanes.
    pub fn settle(&self) {
        let name = unique_name("sentinel");
        self.create(pod(&name).spec(json!({"nodeSelector": {"example.com/nowhere": "true"}})));
        self.await_reason(&name, "Unschedulable");
        eventually("the sentinel's event", || self.events(&name).pop());
        self.delete::<Pod>(&name);
    }

    /// How many requests of any kind Muster makes during `period` and in consequence of it, by the
    /// API server's count.
    pub fn requests_during(&self, period: impl FnOnce()) -> f64 {
        let requests = || {
            self.settle();
            self.plane().server_metric(
                "apiserver_flowcontrol_dispatched_requests_total",
                &[("flow_schema", "muster")],
            )
        };
        let before = requests();
        period();
        requests() - before - REQUESTS_PER_SENTINEL
    }
}
