//! The rules between pods, as pods, labels and namespaces come and go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::market::{BOOT, template_shape};
use super::world::World;
use crate::engine::{BindOutcome, Event, Object, ObjectId};
use crate::model::{CPU, Name, ObservedPod, PodPhase, Presence, Set, Shape};
use crate::planner::tests::affinity::builders::{
    HOST, TEAM, ZONE, any_hosts, any_pod, apart, even, host, is, near, plain, pod, team_labels,
};
use crate::planner::tests::affinity::checker::Floor;
use crate::planner::tests::builders::{labels, node, seeded};

impl World {
    /// One node for each letter, which is its zone.
    pub fn in_zones(letters: &str, cpu: i128) -> Self {
        let mut world = Self::with_nodes(0);
        for (index, zone) in letters.chars().enumerate() {
            world.put_node(host(&format!("n{index}"), &zone.to_string(), cpu));
        }
        world
    }

    /// Each pod also has a label of its own, as a StatefulSet's has.
    pub fn add_labelled(&mut self, name: &str, shape: Shape, on: Option<&str>) {
        let affinity = shape.affinity.clone().unwrap();
        self.add_pod_with(name, shape, |pod| {
            pod.key.namespace = affinity.namespace.clone();
            pod.labels = affinity.labels.with("name", name.into());
            pod.node = on.map(Name::from);
        });
    }

    pub fn add_all_labelled(&mut self, group: &str, members: &[Shape]) {
        self.add_group(group, members.len() as u32);
        for (index, shape) in members.iter().enumerate() {
            self.add_labelled(&format!("{group}-{index}"), shape.clone(), None);
        }
    }

    fn relabel(&mut self, name: &str, app: &str) {
        self.edit_pod(name, |pod| pod.labels = pod.labels.with("app", app.into()));
    }

    pub fn node_of(&mut self, name: &str) -> Option<&str> {
        self.run();
        self.pods[name].pod.node.as_deref()
    }

    /// A group of 4-CPU nodes for each of the zones `a`, `b` and `c`.
    fn add_zonal_groups(&mut self) {
        for zone in ["a", "b", "c"] {
            self.add_node_group(zone, 9);
            self.edit_node_group(zone, |group| {
                group.template.labels = labels(&[(ZONE, zone)]);
                group.template.allocatable = node("", &[(CPU, 4)]).allocatable;
            });
        }
    }

    fn machines(&mut self) -> [usize; 3] {
        self.wait(3 * BOOT);
        ["a", "b", "c"].map(|zone| self.cloud(zone).machines.len())
    }
}

#[test]
fn a_waiting_pod_starts_as_soon_as_another_comes_goes_or_is_relabelled() {
    type Cause = fn(&mut World);
    let cases: [(Shape, &str, Cause); 7] = [
        (plain("web"), "existing pods anti-affinity", |w| {
            w.delete_pod("db")
        }),
        (plain("web"), "existing pods anti-affinity", |w| {
            w.relabel("p", "x")
        }),
        (pod("x", apart(ZONE, "db")), "pod anti-affinity", |w| {
            w.relabel("db", "x")
        }),
        (pod("x", near(ZONE, "cache")), "pod affinity", |w| {
            w.relabel("db", "cache")
        }),
        (pod("x", near(ZONE, "cache")), "pod affinity", |w| {
            w.add_labelled("q", plain("cache"), Some("n0"))
        }),
        (pod("db", even(ZONE, "db")), "spread", |w| {
            w.add_labelled("q", plain("db"), Some("n2"))
        }),
        (pod("db", even(ZONE, "db")), "spread", |w| {
            w.edit_pod("db", |pod| pod.deleting = true)
        }),
    ];
    for (shape, rule, cause) in cases {
        // Only n1 has room, and nothing about it changes.
        let mut world = World::in_zones("aab", 0);
        world.put_node(host("n1", "a", 1));
        world.add_labelled("db", pod("db", apart(ZONE, "web")), Some("n0"));
        world.add_labelled("p", shape, None);
        let condition = world.condition("p");
        assert!(
            condition.starts_with("Unschedulable") && condition.contains(rule),
            "{condition}"
        );

        let attempts = world.attempts;
        world.add_labelled("stranger", plain("stranger"), Some("n0"));
        world.run();
        world.delete_pod("stranger");
        world.wait(Duration::from_secs(3600));
        assert_eq!(world.attempts, attempts);

        cause(&mut world);
        assert_eq!(world.node_of("p"), Some("n1"), "{rule}");
    }
}

#[test]
fn a_namespace_that_is_relabelled_or_deleted_wakes_those_that_select_it() {
    let mut world = World::in_zones("a", 8);
    let mut db = plain("db");
    Arc::make_mut(db.affinity.as_mut().unwrap()).namespace = TEAM.into();
    world.add_labelled("db", db, Some("n0"));
    let (mut drawn, mut repelled) = (near(ZONE, "db"), apart(ZONE, "db"));
    drawn.affinity[0].namespace_labels = Some(vec![is("team", "x")]);
    repelled.anti_affinity[0].namespace_labels = Some(vec![is("team", "x")]);

    world.add_labelled("p", pod("x", drawn), None);
    assert_eq!(world.bound("p"), 0);
    world.apply(Object::Namespace(TEAM.into(), team_labels()));
    world.add_labelled("q", pod("x", repelled), None);
    assert_eq!((world.bound("p"), world.bound("q")), (1, 0));
    (world.engine).handle(Event::Deleted(ObjectId::Namespace(TEAM.into())));
    assert_eq!(world.bound("q"), 1);
}

#[test]
fn one_departure_retries_only_as_many_pods_as_it_lets_in() {
    let mut world = World::in_zones("aabb", 99);
    for index in 0..50 {
        world.add_labelled(&format!("p{index:02}"), pod("x", apart(ZONE, "x")), None);
    }
    assert_eq!(world.bound("p"), 2);
    let attempts = world.attempts;
    world.delete_pod("p00");
    assert_eq!((world.bound("p02"), world.attempts), (1, attempts + 1));
}

#[test]
fn room_that_a_member_can_use_only_beside_the_others_wakes_its_gang() {
    let mut world = World::in_zones("aa", 1);
    world.add_labelled("filler", plain("other"), Some("n1"));
    let leader = Shape {
        node_selector: labels(&[(HOST, "n0")]),
        ..plain("leader")
    };
    world.add_all_labelled("g", &[pod("worker", near(ZONE, "leader")), leader]);
    assert_eq!(world.bound("g"), 0);
    world.delete_pod("filler");
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_held_place_is_given_up_if_a_rival_comes_before_its_binding_goes_out() {
    let mut world = World::in_zones("aab", 8);
    world.add_labelled("p", plain("web"), None);
    world.decide();
    let binding = world.in_flight.pop_front().unwrap();
    assert_eq!(binding.node, "n0");
    world.engine.handle(Event::BindDone {
        pod: binding.pod.uid,
        outcome: BindOutcome::Failed("internal error".into()),
    });
    world.add_labelled("db", pod("db", apart(ZONE, "web")), Some("n1"));
    world.wait(Duration::from_secs(5));
    assert_eq!(world.node_of("p"), Some("n2"));
}

#[test]
fn a_shape_shows_only_the_labels_that_terms_tell_apart() {
    let mut world = World::with_nodes(0);
    let shapes = |world: &mut World| {
        world.run();
        let uids = world.pods.values().map(|observed| &observed.pod.uid);
        let members = uids.filter_map(|uid| world.engine.gangs.member(uid));
        members
            .map(|member| member.shape.id())
            .collect::<Set<_>>()
            .len()
    };
    for (name, app) in [("p", "x"), ("q", "x"), ("r", "y"), ("s", "z")] {
        world.add_labelled(name, plain(app), None);
    }
    assert_eq!(shapes(&mut world), 1);
    world.add_labelled("t", pod("w", apart(HOST, "x")), None);
    world.add_labelled("u", pod("w", apart(HOST, "x")), None);
    assert_eq!(shapes(&mut world), 3);
}

#[test]
fn labels_and_terms_are_forgotten_with_their_pods() {
    let mut world = World::in_zones("a", 8);
    for index in 0..4000 {
        let name = format!("p{index}");
        world.add_labelled(&name, pod(&name, apart(HOST, &name)), Some("n0"));
        world.run();
        world.delete_pod(&name);
    }
    assert!(world.engine.cluster.label_count() < 2000);
}

#[test]
fn a_gang_buys_in_each_zone_and_starts_evenly_also_across_restarts() {
    for restarts in [false, true] {
        let mut world = World::in_zones("abc", 0);
        world.add_zonal_groups();
        world.add_all_labelled("g", &vec![pod("x", even(ZONE, "x")); 9]);
        for _ in 0..4 {
            world.wait(BOOT / 3);
            if restarts {
                world.restart();
            }
        }
        assert_eq!((world.machines(), world.bound("g")), ([1; 3], 9));
        let on_first = |pod: &&ObservedPod| pod.pod.node.as_deref() == Some("a.1");
        assert_eq!(world.pods.values().filter(on_first).count(), 3);
        assert_eq!(world.market.requests_made, 1);
    }
}

#[test]
fn lone_pods_share_a_request_that_outlasts_a_new_term_about_them() {
    let mut world = World::in_zones("abc", 0);
    world.add_zonal_groups();
    for index in 0..6 {
        world.add_labelled(&format!("p{index}"), pod("x", even(ZONE, "y")), None);
    }
    world.wait(BOOT / 2);
    world.add_labelled("rival", pod("rival", apart(HOST, "x")), Some("n0"));
    assert_eq!((world.machines(), world.bound("p")), ([1, 1, 0], 6));
    assert_eq!(world.market.requests_made, 1);
}

#[test]
fn a_booked_place_repels_strangers_but_is_no_company_for_them() {
    let mut world = World::in_zones("aab", 8);
    world.add_zonal_groups();
    world.add_request_with("r", &[(pod("db", apart(ZONE, "web")), 1)], |_| {});
    assert_eq!(world.progress("r"), "CapacityIsFound");
    world.add_labelled("p", plain("web"), None);
    world.add_labelled("q", pod("x", near(ZONE, "db")), None);
    assert_eq!(world.node_of("p"), Some("n2"));
    assert_eq!(world.node_of("q"), None);
}

#[test]
fn a_place_that_a_foreign_pod_bars_from_another_node_is_booked_anew() {
    let mut world = World::in_zones("aab", 8);
    world.add_zonal_groups();
    world.add_request_with("r", &[(plain("web"), 1)], |_| {});
    let place = |world: &mut World| {
        world.run();
        world.market.requests["r"].stored.booking.places[0]
            .node
            .clone()
    };
    assert_eq!(place(&mut world), "n0");
    world.add_labelled("db", pod("db", apart(ZONE, "web")), Some("n1"));
    assert_eq!(place(&mut world), "n2");
}

#[derive(Clone, Debug)]
enum Step {
    /// A lone pod, or a gang.
    Submit(Vec<Shape>),
    BindForeign(Index, Box<Shape>),
    Relabel(Index, &'static str),
    Terminate(Index),
    Delete(Index),
}

fn any_step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    let app = prop::sample::select(&["x", "y", "z"][..]);
    prop_oneof![
        3 => prop::collection::vec(any_pod(), 1).prop_map(Step::Submit),
        1 => prop::collection::vec(any_pod(), 2..4).prop_map(Step::Submit),
        1 => (index(), any_pod()).prop_map(|(node, pod)| Step::BindForeign(node, pod.into())),
        2 => (index(), app).prop_map(|(pod, app)| Step::Relabel(pod, app)),
        1 => index().prop_map(Step::Terminate),
        2 => index().prop_map(Step::Delete),
    ]
}

/// The bound pods, and the waiting ones by their gang or their own name.
fn survey(world: &World) -> (Floor, BTreeMap<Name, Vec<Shape>>) {
    let mut floor = Floor {
        nodes: world.nodes.values().cloned().collect(),
        pods: Vec::new(),
    };
    let mut waiting = BTreeMap::<_, Vec<_>>::new();
    for observed in world
        .pods
        .values()
        .filter(|one| one.pod.phase == PodPhase::Active)
    {
        let (pod, mut shape) = (&observed.pod, template_shape(observed));
        if pod.deleting {
            shape.affinity = shape
                .affinity
                .map(|own| own.with_presence(Presence::Terminating));
        }
        match floor
            .nodes
            .iter()
            .position(|node| Some(&node.name) == pod.node.as_ref())
        {
            Some(node) => floor.pods.push((node, shape)),
            None if pod.deleting => {}
            None => waiting
                .entry(pod.group.clone().unwrap_or(pod.key.name.clone()))
                .or_default()
                .push(shape),
        }
    }
    (floor, waiting)
}

proptest! {
    #![proptest_config(seeded(250))]

    /// No time passes, so only a cause can wake a pod.
    #[test]
    fn lone_pods_keep_every_rule_and_nothing_waits_that_could_start(nodes in any_hosts(2..5), steps in prop::collection::vec(any_step(), 14)) {
        let mut world = World::with_nodes(0);
        world.apply(Object::Namespace(TEAM.into(), team_labels()));
        nodes.iter().for_each(|node| world.put_node(node.clone()));
        for (serial, step) in steps.into_iter().enumerate() {
            let names = Vec::from_iter(world.pods.keys().cloned());
            match step {
                Step::Submit(pods) if pods.len() == 1 => world.add_labelled(&format!("p{serial}"), pods[0].clone(), None),
                Step::Submit(mut pods) => {
                    for affinity in pods.iter_mut().filter_map(|pod| pod.affinity.as_mut()) {
                        Arc::make_mut(affinity).namespace = "ns".into();
                    }
                    world.add_all_labelled(&format!("g{serial}"), &pods);
                }
                Step::BindForeign(node, pod) => world.add_labelled(&format!("f{serial}"), *pod, Some(&node.get(&nodes).name)),
                _ if names.is_empty() => {}
                Step::Relabel(pod, app) => world.relabel(pod.get::<String>(&names), app),
                Step::Terminate(pod) => world.edit_pod(pod.get::<String>(&names), |pod| pod.deleting = true),
                Step::Delete(pod) => world.delete_pod(pod.get::<String>(&names)),
            }
            world.decide();
            let all_lone = world.in_flight.iter().all(|binding| !binding.pod.key.name.contains('-'));
            while let Some(binding) = world.in_flight.front().filter(|_| all_lone) {
                let (floor, _) = survey(&world);
                let node = floor.nodes.iter().position(|node| node.name == binding.node).unwrap();
                prop_assert!(floor.allows(node, &template_shape(&world.pods[binding.pod.key.name.as_str()])));
                world.answer_binding();
            }
            world.run();
            let (mut floor, waiting) = survey(&world);
            for (name, pods) in waiting {
                let is_whole = world.groups.get(name.as_str()).is_none_or(|group| group.min_count as usize == pods.len());
                prop_assert!(!is_whole || floor.most_that_fit(&pods) < pods.len(), "{name} could start");
            }
        }
    }
}
