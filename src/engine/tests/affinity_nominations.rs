//! Preemption, reservations and nominees under the rules that look beyond a node's free room.

use std::time::Duration;

use super::preemption::HIGH;
use super::storage::mounting;
use super::world::World;
use crate::model::{AccessModes, CPU, PodPhase, Shape};
use crate::planner::tests::affinity::builders::{HOST, ZONE, apart, even, host, near, plain, pod};
use crate::planner::tests::builders::shape;

const A_WHILE: Duration = Duration::from_secs(60);

impl World {
    fn add_labelled_at(&mut self, name: &str, shape: Shape, on: Option<&str>, priority: i32) {
        self.add_labelled(name, shape, on);
        self.edit_pod(name, |pod| pod.priority = priority);
    }

    fn add_nominee(&mut self, shape: Shape, node: &str) {
        let labels = shape.affinity.as_ref().unwrap().labels.clone();
        self.add_pod_with("nominee", shape, |pod| {
            (pod.scheduler, pod.nominated) = ("default-scheduler".into(), Some(node.into()));
            pod.labels = labels;
        });
    }
}

/// Two nodes of one zone. `db` waits for `low` to leave `n0`, and is too large for `n1`.
fn nominated(priority: i32) -> World {
    let mut world = World::in_zones("aa", 2);
    (world.market.reserve_after, world.exits_are_slow) = (Some(A_WHILE), true);
    world.restart();
    world.put_node(host("n1", "a", 1));
    world.add_labelled("low", plain("low"), Some("n0"));
    let db = shape(&[(CPU, 2)]).with_affinity(pod("db", apart(ZONE, "noisy")).affinity);
    world.add_labelled_at("db", db, None, priority);
    world.wait(2 * A_WHILE);
    assert_eq!(world.engine.cluster.hold_count(), 1);
    world
}

#[test]
fn a_nomination_repels_strangers_but_is_no_company_for_them() {
    for priority in [0, HIGH] {
        let mut world = nominated(priority);
        world.add_labelled("client", pod("client", near(ZONE, "db")), None);
        world.add_labelled("noisy", plain("noisy"), None);
        world.add_labelled("shy", pod("shy", apart(ZONE, "db")), None);
        for _ in 0..2 {
            world.wait(A_WHILE / 2);
            assert_eq!(world.bound(""), 1);
            let nominated = world.pods["db"].pod.nominated.as_deref();
            assert_eq!(nominated, (priority > 0).then_some("n0"));
            world.restart();
        }
        world.delete_pod("low");
        assert_eq!(world.node_of("db"), Some("n0"));
        assert_eq!(world.node_of("client"), Some("n1"));
    }
}

#[test]
fn a_nomination_under_pod_affinity_comes_to_rest() {
    let mut world = nominated(0);
    let before = (world.attempts, world.writes);
    world.wait(10 * A_WHILE);
    assert_eq!((world.attempts, world.writes), before);
}

#[test]
fn higher_priority_overrides_the_anti_affinity_of_a_reservation() {
    let mut world = nominated(0);
    world.add_labelled_at("noisy", plain("noisy"), None, HIGH);
    assert_eq!((world.bound("noisy"), world.victims().len()), (1, 0));
}

#[test]
fn a_nominee_repels_all_but_higher_priority_and_is_no_company() {
    let mut world = World::in_zones("aa", 8);
    world.add_nominee(pod("db", apart(ZONE, "noisy")), "n0");
    world.add_labelled("client", pod("client", near(ZONE, "db")), None);
    world.add_labelled("noisy", plain("noisy"), None);
    world.add_labelled("shy", pod("shy", apart(ZONE, "db")), None);
    assert_eq!(world.bound(""), 0);

    let attempts = world.attempts;
    world.edit_pod("nominee", |pod| pod.generation += 1);
    assert_eq!((world.bound(""), world.attempts), (0, attempts));

    world.add_labelled_at("urgent", plain("noisy"), None, HIGH);
    assert_eq!(world.bound("urgent"), 1);
    world.edit_pod("nominee", |pod| pod.node = pod.nominated.take());
    assert_eq!((world.bound("client"), world.bound("")), (1, 3));
}

#[test]
fn higher_priority_takes_a_claim_for_one_pod_from_a_nominee() {
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_volume_claim("c", "disk", AccessModes::ONE_POD);
    world.provision_in("c", "a");
    world.add_pod_with("other", mounting(1, &["c"]), |pod| {
        pod.gates = vec!["gate".into()]
    });
    world.add_nominee(
        mounting(1, &["c"]).with_affinity(plain("db").affinity),
        "a1",
    );
    world.add_pod_with("p", mounting(1, &["c"]), |_| {});
    assert_eq!(world.bound("p"), 0);
    world.edit_pod("p", |pod| pod.priority = HIGH);
    assert_eq!(world.bound("p"), 1);
}

/// More nodes and pods than are tried in every combination, so the ranking has to find the victim.
#[test]
fn anti_affinity_costs_only_the_cheapest_pod_that_is_in_the_way() {
    for (rival, preemptor) in [
        (plain("rival"), pod("p", apart(HOST, "rival"))),
        (pod("rival", apart(HOST, "p")), plain("p")),
    ] {
        let mut world = World::in_zones(&"a".repeat(40), 3);
        for index in 0..40 {
            let node = format!("n{index}");
            world.add_labelled(&format!("bystander{index}"), plain("x"), Some(&node));
            // Those of the lowest priority come in pairs, but for one.
            world.add_labelled(&format!("rival{index}"), rival.clone(), Some(&node));
            if index != 20 {
                world.add_labelled(&format!("second{index}"), rival.clone(), Some(&node));
            }
        }
        world.add_labelled_at("p", preemptor, None, HIGH);
        assert_eq!(world.victims(), ["rival20"]);
        assert_eq!(world.node_of("p"), Some("n20"));
    }
}

#[test]
fn a_zone_is_cleared_of_rivals_on_other_nodes_unless_one_cannot_be_evicted() {
    for (priority, victims) in [(0, &["r1", "r2"][..]), (HIGH, &[])] {
        let mut world = World::in_zones("aaa", 0);
        world.put_node(host("n0", "a", 1));
        world.add_labelled("r1", plain("rival"), Some("n1"));
        world.add_labelled_at("r2", plain("rival"), Some("n2"), priority);
        world.add_labelled("bystander", plain("x"), Some("n2"));
        world.add_labelled_at("p", pod("p", apart(ZONE, "rival")), None, HIGH);
        assert_eq!(world.victims(), victims);
        assert_eq!(world.bound("p"), victims.len() / 2);
    }
}

#[test]
fn a_spread_gang_evicts_in_each_zone() {
    let mut world = World::in_zones("aaabbb", 1);
    for index in 0..6 {
        let (name, node) = (format!("low{index}"), format!("n{index}"));
        // Zone `a` alone would be the cheapest.
        world.add_labelled_at(&name, plain("x"), Some(&node), index);
    }
    world.add_all_labelled("g", &vec![pod("g", even(ZONE, "g")); 2]);
    for member in ["g-0", "g-1"] {
        world.edit_pod(member, |pod| pod.priority = HIGH);
    }
    assert_eq!(world.victims(), ["low0", "low3"]);
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_pod_that_counts_for_the_skew_is_evicted_although_there_is_room() {
    let mut world = World::in_zones("ab", 4);
    world.put_node(host("n1", "b", 0));
    world.add_labelled("old", plain("web"), Some("n0"));
    world.add_labelled("bystander", plain("x"), Some("n0"));
    world.add_labelled_at("p", pod("web", even(ZONE, "web")), None, HIGH);
    assert_eq!(world.victims(), ["old"]);
    assert_eq!(world.node_of("p"), Some("n0"));
}

#[test]
fn the_pod_that_a_preemptor_must_be_near_is_spared() {
    let mut world = World::in_zones("aa", 2);
    world.put_node(host("n1", "a", 0));
    world.add_labelled_at("db", plain("db"), Some("n0"), -1);
    world.add_labelled("other", plain("x"), Some("n0"));
    world.add_labelled_at("p", pod("p", near(HOST, "db")), None, HIGH);
    assert_eq!(world.victims(), ["other"]);
    assert_eq!(world.node_of("p"), Some("n0"));
}

#[test]
fn the_user_of_a_claim_for_one_pod_is_evicted_and_waited_for_on_any_node() {
    for is_cordoned in [false, true] {
        let mut world = World::with_storage(&["a1", "a2"]);
        world.exits_are_slow = true;
        world.add_volume_claim("c", "disk", AccessModes::ONE_POD);
        world.provision_in("c", "a");
        world.add_pod_with("user", mounting(1, &["c"]), |pod| {
            pod.node = Some("a1".into())
        });
        world.add_running("bystander", "a1", 1, -1);
        let mut node = world.nodes["a1"].clone();
        node.cordoned = is_cordoned;
        world.put_node(node);
        world.add_pod_with("rival", mounting(1, &["c"]), |_| {});
        world.add_pod_with("p", mounting(1, &["c"]), |pod| pod.priority = HIGH);
        assert_eq!(
            (world.victims(), world.bound("p")),
            (vec!["user".into()], 0)
        );
        world.end("user", PodPhase::Succeeded);
        assert_eq!((world.bound("p"), world.bound("rival")), (1, 0));
    }
}
