//! Teams share the cluster by queues.

use std::time::Duration;

use super::world::World;
use crate::engine::{Object, ObjectId};
use crate::model::{
    Allotment, Operator, PodPhase, QUEUE_LABEL, Queue, QueueLabel, QueuePool, QueueReport,
    QueueStatus, Requirement,
};
use crate::planner::tests::builders::{GPU, labels, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(200);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn label(queue: &str) -> Option<QueueLabel> {
    Some(QueueLabel {
        name: queue.into(),
        is_foreign: false,
    })
}

pub fn gpus(quota: i128, limit: Option<i128>) -> Allotment {
    Allotment {
        quota: [(GPU, quota)].into_iter().collect(),
        limit: limit.map(|it| (GPU.into(), it)).into_iter().collect(),
    }
}

impl World {
    pub fn put_queue(&mut self, name: &str, allotment: Allotment, edit: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue(name).unwrap_or_else(|| Queue {
            uid: self.uid(),
            ..Queue::named(name)
        });
        (queue.allotment, queue.generation) = (allotment, queue.generation + 1);
        edit(&mut queue);
        self.put_other(Object::Queue(Box::new(queue)));
    }

    pub fn queue(&self, name: &str) -> Option<Queue> {
        self.others.iter().find_map(|it| match it {
            Object::Queue(queue) if queue.id.name == name => Some((**queue).clone()),
            _ => None,
        })
    }

    pub(super) fn store_queue_status(&mut self, report: QueueReport) {
        if let Some(mut queue) = self.queue(&report.name).filter(|it| it.uid == report.uid) {
            queue.stored = Some(Box::new(report.status));
            self.writes += 1;
            self.put_other(Object::Queue(Box::new(queue)));
        }
    }

    /// The same for all pods of a group, and of a workload.
    pub(super) fn team_of(&self, pod: &str) -> Option<QueueLabel> {
        let owner = pod.split('-').next().filter(|_| self.has_teams)?;
        let role = self.groups.get(owner).and_then(|it| it.role.as_ref());
        let last = role.map_or(owner, |it| &it.workload).bytes().next_back()?;
        label(&format!("q{}", last % 2))
    }

    fn queue_status(&mut self, name: &str) -> QueueStatus {
        self.wait(5 * SECOND);
        *self.queue(name).unwrap().stored.unwrap()
    }

    /// Lone pods of 8 GPUs, in the queue that their name's first letter names.
    fn submit(&mut self, prefix: &str, count: u32, priority: i32) {
        for index in 0..count {
            self.add_pod_with(&format!("{prefix}{index}"), shape(&[(GPU, 8)]), |pod| {
                (pod.queue, pod.priority) = (label(&prefix[..1]), priority)
            });
        }
        self.wait(2 * SECOND);
    }

    fn submit_gang(&mut self, name: &str, minimum: u32, count: u32) {
        self.add_group_with(name, minimum, |group| group.queue = label(&name[..1]));
        (0..count).for_each(|index| self.add_pod(&format!("{name}-{index}")));
        self.wait(2 * SECOND);
    }
}

fn with_queues(nodes: usize, quotas: &[(&str, i128)]) -> World {
    let mut world = World::with_nodes(nodes);
    (quotas.iter()).for_each(|(name, quota)| world.put_queue(name, gpus(*quota, None), |_| {}));
    world
}

#[test]
fn without_queues_namespaces_take_turns_and_nothing_is_evicted() {
    // The first reservation goes to whoever has first waited long enough, and the later ones by turn.
    for (reserve_after, turns) in [(None, "a0b0a1b1"), (Some(SECOND), "a0a1b0a2")] {
        let mut world = World::with_nodes(1);
        world.market.reserve_after = reserve_after;
        world.restart();
        for (namespace, index) in ["a", "b"]
            .into_iter()
            .flat_map(|it| (0..4).map(move |at| (it, at)))
        {
            let name = format!("{namespace}{index}");
            world.add_pod_with(&name, shape(&[(GPU, 8)]), |pod| {
                pod.key.namespace = namespace.into()
            });
        }
        let mut order = String::new();
        for minutes in [10, 11, 10, 10] {
            world.wait(minutes * 60 * SECOND);
            let running = world
                .pods
                .iter()
                .find(|it| it.1.pod.node.is_some())
                .unwrap()
                .0
                .clone();
            order.push_str(&running);
            world.delete_pod(&running);
        }
        assert_eq!((order.as_str(), world.evicted.len()), (turns, 0));
    }
}

#[test]
fn what_no_quota_claims_is_shared_by_weight_down_the_tree() {
    let mut world = with_queues(0, &[("p", 0), ("c", 0)]);
    world.put_queue("p", gpus(0, None), |it| it.weight = 3);
    for name in ["a", "b"] {
        world.put_queue(name, gpus(0, None), |it| it.parent = Some("p".into()));
    }
    ["a", "b", "c"]
        .iter()
        .for_each(|it| world.submit(it, 20, 0));
    (0..16).for_each(|index| world.add_node(&format!("n{index}")));
    assert_eq!(["a", "b", "c"].map(|it| world.bound(it)), [6, 6, 4]);
    assert_eq!(world.queue_status("a").fair_share.get(GPU), 48);
}

#[test]
fn a_limit_holds_back_whole_gangs_and_extra_members_until_it_is_raised() {
    let mut world = World::with_nodes(8);
    world.put_queue("a", gpus(0, Some(24)), |_| {});
    world.submit_gang("alarge", 4, 4);
    world.submit_gang("aelastic", 2, 4);
    assert_eq!((world.bound("alarge"), world.bound("aelastic")), (0, 3));
    for pod in ["alarge-0", "aelastic-3"] {
        assert!(
            world
                .condition(pod)
                .contains("past its limit of nvidia.com/gpu"),
            "{pod}"
        );
        assert_eq!(
            world.pods[pod].pod.condition.as_ref().unwrap().reason,
            "QueueLimitExceeded"
        );
    }
    world.put_queue("a", gpus(0, Some(64)), |_| {});
    assert_eq!(world.bound("a"), 8);
}

#[test]
fn room_under_a_parents_limit_goes_to_those_that_wait_and_is_kept_for_a_large_gang() {
    let mut world = World::with_nodes(8);
    world.market.reserve_after = Some(A_WHILE);
    world.restart();
    world.put_queue("p", gpus(0, Some(16)), |_| {});
    (["a", "b"].iter())
        .for_each(|it| world.put_queue(it, gpus(0, None), |it| it.parent = Some("p".into())));
    world.submit("a", 2, 0);
    world.submit_gang("bgang", 2, 2);
    world.submit("alate", 5, 0);
    world.end("a0", PodPhase::Succeeded);
    assert_eq!((world.bound("alate"), world.bound("bgang")), (1, 0));
    world.wait(A_WHILE);
    for pod in ["a1", "alate0"] {
        world.delete_pod(pod);
        world.wait(5 * SECOND);
    }
    assert_eq!((world.bound("alate"), world.bound("bgang")), (0, 2));
}

#[test]
fn at_its_limit_a_queue_preempts_its_own_work_although_nodes_are_free() {
    let mut world = World::with_nodes(4);
    world.put_queue("a", gpus(0, Some(16)), |_| {});
    world.submit("alow", 2, 0);
    world.submit("ahigh", 1, 5);
    world.wait(SECOND);
    assert_eq!(
        (world.bound("ahigh"), world.evicted.as_slice()),
        (1, &["alow1".to_string()][..])
    );
}

#[test]
fn idle_quota_is_lent_and_taken_back_whatever_the_priorities() {
    let mut world = with_queues(4, &[("a", 16), ("b", 16)]);
    world.submit("b", 4, 100);
    let (a, b) = (world.queue_status("a"), world.queue_status("b"));
    assert_eq!(
        [a.lent, b.borrowed, b.used].map(|it| it.get(GPU)),
        [16, 16, 32]
    );
    world.submit_gang("agang", 2, 2);
    assert_eq!((world.bound("agang"), world.evicted.len()), (2, 2));

    world.submit("burgent", 1, 1000);
    world.submit("aurgent", 1, -5);
    assert_eq!(
        (
            world.bound("agang"),
            world.bound("burgent"),
            world.bound("aurgent")
        ),
        (2, 1, 0)
    );
}

#[test]
fn nothing_is_reclaimed_for_a_gang_that_would_not_fit_or_from_work_that_is_too_young() {
    let mut world = with_queues(3, &[("a", 24), ("b", 8)]);
    world.put_queue("b", gpus(8, None), |it| it.min_runtime = A_WHILE);
    world.submit("b", 3, 0);
    world.submit_gang("alarge", 3, 3);
    world.submit("asmall", 1, 0);
    assert_eq!(world.evicted.len(), 0);
    world.wait(2 * A_WHILE);
    assert_eq!(
        (
            world.bound("asmall"),
            world.bound("alarge"),
            world.evicted.len()
        ),
        (1, 0, 1)
    );
}

#[test]
fn spare_members_of_the_queue_that_is_furthest_over_go_first() {
    let mut world = with_queues(6, &[("a", 8), ("b", 0), ("c", 0)]);
    world.submit_gang("belastic", 2, 3);
    world.submit("blone", 1, 0);
    world.submit("c", 2, 0);
    world.submit("a", 1, 0);
    assert_eq!((world.bound("a"), world.evicted.len()), (1, 1));
    assert!(
        world.evicted[0].starts_with("belastic"),
        "{:?}",
        world.evicted
    );
}

#[test]
fn a_share_beyond_quota_is_taken_only_from_work_that_is_an_hour_old() {
    let mut world = with_queues(4, &[("a", 0), ("b", 0)]);
    world.submit("b", 4, 0);
    world.submit("a", 4, 0);
    world.wait(HOUR - A_WHILE);
    assert_eq!(world.evicted.len(), 0);
    world.wait(10 * HOUR);
    assert_eq!((world.bound("a"), world.evicted.len()), (2, 2));
}

#[test]
fn past_use_survives_a_restart_and_costs_no_write() {
    let mut world = with_queues(1, &[("a", 0), ("b", 0)]);
    world.submit("a", 1, 0);
    world.wait(A_WHILE);
    let writes = world.writes;
    world.wait(10 * HOUR);
    world.restart();
    world.wait(A_WHILE);
    assert_eq!(world.writes, writes);

    world.delete_pod("a0");
    world.delete_node("n0");
    let hours = world.queue_status("a").past.hours;
    assert_eq!(hours.iter().find(|it| it.0 == GPU).unwrap().1.round(), 81.0);
    world.submit("aolder", 1, 0);
    world.submit("b", 1, 0);
    world.restart();
    world.add_node("n0");
    assert_eq!((world.bound("a"), world.bound("b")), (0, 1));
}

#[test]
fn a_pool_has_its_own_limit_and_quota() {
    let pool = |allotment| {
        vec![QueuePool {
            name: "fast".into(),
            node_selector: labels(&[("gpu", "fast")]),
            allotment,
        }]
    };
    let mut world = with_queues(4, &[]);
    for name in ["n0", "n1"] {
        let mut node = world.nodes[name].clone();
        node.labels = labels(&[("gpu", "fast")]);
        world.put_node(node);
    }
    world.put_queue("b", gpus(0, None), |it| it.pools = pool(gpus(0, Some(8))));
    world.put_queue("a", gpus(0, None), |it| it.pools = pool(gpus(16, None)));
    world.submit("b", 4, 0);
    assert_eq!(world.bound("b"), 3);
    assert!(world.condition("b3").contains("in pool fast"));
    world.submit("a", 3, 0);
    let nodes = Vec::from_iter(
        ["a0", "a1", "a2"]
            .iter()
            .filter_map(|it| world.pods[*it].pod.node.as_deref()),
    );
    assert!(nodes == ["n0", "n1"] || nodes == ["n1", "n0"], "{nodes:?}");
    assert_eq!(world.evicted.len(), 1);
}

#[test]
fn nothing_is_bought_past_a_limit_and_a_queue_reclaims_instead_of_buying() {
    let mut world = World::with_node_group(9);
    world.put_queue("b", gpus(0, Some(16)), |_| {});
    world.submit("b", 5, 0);
    world.add_request_with("r", &[(shape(&[(GPU, 8)]), 1)], |it| it.queue = label("b"));
    world.wait(A_WHILE);
    assert_eq!((world.bound("b"), world.cloud("a").bought), (2, 2));
    assert_eq!(world.progress("r"), "QueueLimitExceeded");
    let waiting = world.pods.values().filter(|it| it.pod.node.is_none());
    let reasons = Vec::from_iter(waiting.map(|it| it.pod.condition.clone().unwrap().reason));
    assert_eq!(reasons, ["QueueLimitExceeded"; 3]);

    world.delete_request("r");
    (Vec::from_iter(
        world
            .pods
            .iter()
            .filter(|it| it.1.pod.node.is_none())
            .map(|it| it.0.clone()),
    )
    .iter())
    .for_each(|it| world.delete_pod(it));
    world.put_queue("a", gpus(8, None), |_| {});
    world.submit("a", 1, 0);
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.bound("a"),
            world.evicted.len(),
            world.cloud("a").bought
        ),
        (1, 1, 2)
    );
}

#[test]
fn a_queue_that_cannot_be_used_is_named_and_ends_no_running_work() {
    let mut world = with_queues(8, &[("a", 0), ("p", 8)]);
    world.submit("a", 1, 0);
    let only_research = vec![Requirement {
        key: "team".into(),
        operator: Operator::In(vec!["research".into()]),
    }];
    world.put_queue("f", gpus(0, None), |it| it.namespaces = only_research);
    world.put_queue("a", gpus(0, None), |it| it.parent = Some("b".into()));
    world.put_queue("b", gpus(0, None), |it| it.parent = Some("a".into()));
    world.put_queue("c", gpus(16, None), |it| it.parent = Some("p".into()));
    for (prefix, says) in [
        ("missing", "queue m does not exist"),
        ("forbidden", "does not select this namespace"),
        ("again", "is its own ancestor"),
        ("parent", "has children"),
    ] {
        world.submit(prefix, 1, 0);
        assert!(
            world.condition(&format!("{prefix}0")).contains(says),
            "{prefix}"
        );
    }
    let reasons = ["a", "p"].map(|it| world.queue_status(it).problem.unwrap().reason);
    assert_eq!(reasons, ["ParentCycle", "QuotaExceedsParent"]);
    assert_eq!((world.bound("a0"), world.evicted.len()), (1, 0));

    world.put_other(Object::Namespace(
        "ns".into(),
        labels(&[("team", "research")]),
    ));
    assert_eq!(world.bound("forbidden"), 1);
}

#[test]
fn a_namespace_names_the_queue_of_work_that_names_none_or_a_foreign_one_that_is_missing() {
    let mut world = with_queues(3, &[("a", 0), ("k", 0)]);
    world.put_other(Object::Namespace(
        "ns".into(),
        labels(&[(QUEUE_LABEL, "a")]),
    ));
    world.add_pod("plain");
    for name in ["k", "unknown"] {
        let label = Some(QueueLabel {
            name: name.into(),
            is_foreign: true,
        });
        world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| pod.queue = label);
    }
    assert_eq!(
        ["a", "k"].map(|it| world.queue_status(it).used.get(GPU)),
        [16, 8]
    );

    let id = world.queue("k").unwrap().id;
    world
        .others
        .retain(|it| it.id() != ObjectId::Queue(id.clone()));
    world.tell(crate::engine::Event::Deleted(ObjectId::Queue(id)));
    assert_eq!(world.queue_status("a").used.get(GPU), 24);
}

#[test]
fn a_gang_whose_minimum_is_reclaimed_goes_with_its_spare_members() {
    let mut world = with_queues(4, &[("a", 24), ("b", 0)]);
    world.submit_gang("belastic", 2, 4);
    world.submit_gang("agang", 3, 3);
    assert_eq!((world.bound("agang"), world.evicted.len()), (3, 4));
}

#[test]
fn a_gang_keeps_the_nodes_on_order_for_it_when_its_limit_is_lowered() {
    let mut world = World::with_node_group(9);
    world.put_queue("b", gpus(0, Some(16)), |_| {});
    world.submit_gang("bgang", 2, 2);
    world.put_queue("b", gpus(0, Some(8)), |_| {});
    world.wait(A_WHILE);
    assert_eq!((world.bound("bgang"), world.cloud("a").bought), (2, 2));
}

#[test]
fn ever_new_namespaces_do_not_starve_a_gang_that_reserves() {
    let mut world = World::with_nodes(2);
    world.market.reserve_after = Some(SECOND);
    world.restart();
    (["p0", "p1"].iter()).for_each(|it| world.add_pod(it));
    world.wait(SECOND);
    world.add_gang("large", 2);
    for name in ["p0", "p1"] {
        world.wait(A_WHILE);
        let fresh = format!("fresh{name}");
        world.add_pod_with(&fresh, shape(&[(GPU, 8)]), |pod| {
            pod.key.namespace = name.into()
        });
        world.wait(A_WHILE);
        world.delete_pod(name);
    }
    assert_eq!(world.bound("large"), 2);
}
