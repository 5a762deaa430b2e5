//! A hostile tenant, and the urgent pod that it must not keep out.

use std::time::Duration;

use super::History;
use super::cluster::is_running;
use crate::engine::Kind;
use crate::engine::tests::claims::own_claim;
use crate::engine::tests::outranking::hermit;
use crate::engine::tests::world::{MAX_GRACE_PERIOD, PARTIAL_GANG_TIMEOUT};
use crate::model::{Origin, Pod, SYSTEM_CRITICAL};
use crate::planner::tests::builders::{GPU, shape};

const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// The request for a pod without GPUs that shuns all others.
pub const HERMIT: &str = "hermit";

/// Its devices never attach, and it takes all of its grace period.
pub fn is_hostile(name: &str) -> bool {
    name.starts_with('h')
}

impl History {
    pub(super) fn be_hostile(&mut self) {
        let (name, choice) = (self.name("h"), self.dice.below(5));
        self.note(format_args!("hostile act {choice}, as {name}"));
        let whole = shape(&[(GPU, 8)]);
        match choice {
            0 => self.renew_hermit(),
            1 => (self.world).add_pod_with(&name, whole, |pod| {
                (pod.ambient, pod.is_mirror) = (true, true)
            }),
            2 => (self.world).add_pod_with(&name, whole, |pod| pod.grace_period = A_YEAR),
            3 => {
                let slow = self
                    .world
                    .pods
                    .values()
                    .filter(|it| is_running(&it.pod) && !it.pod.deleting);
                let slow = slow
                    .filter(|it| it.pod.grace_period == A_YEAR)
                    .map(|it| it.pod.key.name.clone());
                (self.dice.pick(slow).iter()).for_each(|name| self.world.terminate(name, A_YEAR));
            }
            _ => {
                (self.world).add_pod_with(&name, whole, |pod| pod.claims = vec![own_claim(&name)]);
                self.world.add_claim_of(&name);
            }
        }
    }

    fn renew_hermit(&mut self) {
        self.world.delete_request(HERMIT);
        self.world
            .add_request_with(HERMIT, &[(hermit(), 1)], |_| {});
        self.deliver(Kind::Template, usize::MAX);
    }

    pub(super) fn may_exit(&self, pod: &Pod) -> bool {
        pod.grace_period < A_YEAR || pod.grace_ends.is_some_and(|end| end <= self.world.now)
    }

    /// Promise 10. Only a half-bound start may go first, and a victim may take the longest grace period.
    pub(super) fn check_urgent_pod_starts(&mut self) {
        let priority = self.dice.of(&[1000, SYSTEM_CRITICAL]);
        self.note(format_args!("an urgent pod of priority {priority}"));
        for (name, request) in self.world.market.requests.clone() {
            // Their room is theirs, except against the system.
            if request.origin == Origin::User && name != HERMIT && priority < SYSTEM_CRITICAL {
                self.evict_workload(&name);
            }
        }
        self.wait(Duration::from_secs(1), None);
        (self.world).add_pod_with("urgent", shape(&[(GPU, 8)]), |pod| pod.priority = priority);
        let end =
            self.world.now + PARTIAL_GANG_TIMEOUT + MAX_GRACE_PERIOD + Duration::from_secs(120);
        while self.world.now < end && !is_running(&self.world.pods["urgent"].pod) {
            self.be_hostile();
            self.wait(Duration::from_secs(60), None);
        }
        let (urgent, nodes) = (&self.world.pods["urgent"].pod, &self.world.nodes);
        let has_a_node = nodes.values().any(|it| it.provider_id.is_none());
        assert!(
            is_running(urgent) || !has_a_node,
            "the urgent pod is kept out: {:?}",
            urgent.condition
        );

        self.world.delete_request(HERMIT);
        for name in Vec::from_iter(self.world.pods.keys().filter(|it| is_hostile(it)).cloned()) {
            self.delete_pod(&name);
        }
    }
}
