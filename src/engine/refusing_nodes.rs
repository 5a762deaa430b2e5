//! The nodes whose kubelets have lately refused a pod.
//!
//! Such a node is empty, and would otherwise get every retry. A refusal steers other namespaces only
//! if the cause lies with the node and a scheduler chose that node, so no tenant can bring it about.

use std::time::Duration;

use super::cluster_state::ClusterState;
use super::context::Ctx;
use super::effect::{Effect, Warning};
use super::messages::condition;
use crate::model::{Map, Name, Pod, Time};

const AVOIDED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct RefusingNodes {
    /// Until when each node is avoided, by the namespace that avoids it. `None` is all.
    until: Map<Option<Name>, Map<Name, Time>>,
}

impl RefusingNodes {
    /// `cluster` must not have heard of this version of the pod yet.
    pub fn put_pod(&mut self, ctx: &mut Ctx, cluster: &ClusterState, pod: &Pod) {
        let refusal = pod
            .refusal
            .as_ref()
            .filter(|_| ctx.settings.is_ours(&pod.scheduler));
        let Some((refusal, node)) = refusal.zip(pod.node.as_ref()) else {
            return;
        };
        // After a restart, the pod's age is all that is known.
        let is_news = cluster.is_active(&pod.uid);
        let until = if is_news {
            ctx.now
        } else {
            pod.created.min(ctx.now)
        } + AVOIDED_FOR;
        if until <= ctx.now {
            return;
        }
        self.until.retain(|_, nodes| {
            nodes.retain(|_, until| ctx.now < *until);
            !nodes.is_empty()
        });
        let concerns_all = is_news && refusal.blames_node && cluster.was_pending(&pod.uid);
        let nodes = self
            .until
            .entry((!concerns_all).then(|| pod.key.namespace.clone()))
            .or_default();
        let before = nodes.get(node).copied();
        nodes.insert(node.clone(), until.max(before.unwrap_or(until)));
        if is_news && before.is_none() {
            let whose = if concerns_all {
                ""
            } else {
                " for pods of its namespace"
            };
            let message = format!(
                "the kubelet of {node} refused a pod ({}), so Muster prefers other nodes{whose} for {} minutes",
                refusal.reason,
                AVOIDED_FOR.as_secs() / 60
            );
            let (event, node) = (
                condition("NodeAvoided", message),
                concerns_all.then(|| node.clone()),
            );
            ctx.emit(Effect::Warn(Box::new(Warning {
                pod: pod.into(),
                node,
                event,
            })));
        }
    }

    pub fn avoided_by(&self, namespace: &Name, now: Time) -> impl Iterator<Item = &Name> {
        let scopes = [None, Some(namespace.clone())].into_iter();
        let nodes = scopes.filter_map(|scope| self.until.get(&scope)).flatten();
        nodes.filter_map(move |(node, until)| (now < *until).then_some(node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixture::{Fixture, bound, pod};
    use crate::model::{KubeletRefusal, PodPhase};

    #[test]
    fn only_the_fault_of_a_node_that_the_scheduler_chose_steers_other_namespaces() {
        let avoiders = |was_pending: bool, blames_node| {
            let (mut it, mut nodes) = (Fixture::with_nodes(1), RefusingNodes::default());
            it.put_pod(
                if was_pending {
                    pod("p")
                } else {
                    bound("p", "n0")
                },
                None,
            );
            let refusal = Some(Box::new(KubeletRefusal {
                reason: "Why".into(),
                blames_node,
            }));
            let refused = Pod {
                phase: PodPhase::Failed,
                refusal,
                ..bound("p", "n0")
            };
            nodes.put_pod(&mut it.ctx, &it.cluster, &refused);
            assert_eq!(
                nodes
                    .avoided_by(&"ns".into(), it.ctx.now + AVOIDED_FOR)
                    .count(),
                0
            );
            ["ns", "other"].map(|namespace| nodes.avoided_by(&namespace.into(), it.ctx.now).count())
        };
        assert_eq!(avoiders(true, true), [1, 1]);
        assert_eq!(avoiders(true, false), [1, 0]);
        assert_eq!(avoiders(false, true), [1, 0]);
    }
}
