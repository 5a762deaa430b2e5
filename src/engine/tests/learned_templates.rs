//! What real nodes show overrules what a template says.

use std::time::Duration;

use super::market::{SCALE_DOWN_AFTER, TIMEOUT};
use super::world::World;
use crate::model::{CPU, MEMORY, NodeFeatures, NodeSpec, Shape, Taint};
use crate::planner::tests::builders::{GPU, device, labels, node, shape};

const A_WHILE: Duration = Duration::from_secs(200);
const GI: i128 = 1 << 30;

/// The group `a`, whose template says 8 CPUs and whose nodes have 7,920m.
fn with_8_cpus(max_size: u32) -> World {
    let mut world = World::with_node_group(max_size);
    world.edit_node_group("a", |group| group.template.allocatable.cpu = 8000);
    world
}

fn add_pods(world: &mut World, prefix: &str, count: u32, cpu: i128) {
    for index in 0..count {
        world.add_pod_with(&format!("{prefix}{index}"), shape(&[(CPU, cpu)]), |_| {});
    }
}

fn go_to_zero_and_restart(world: &mut World) {
    (world.pods.clone().keys()).for_each(|name| world.delete_pod(name));
    world.wait(SCALE_DOWN_AFTER + A_WHILE);
    assert_eq!(world.cloud("a").size, 0);
    world.restart();
}

#[test]
fn a_delivery_that_is_too_small_is_kept_and_the_rest_is_bought() {
    for prefix in ["p", "g-"] {
        let mut world = with_8_cpus(9);
        world.add_group("g", 16);
        add_pods(&mut world, prefix, 16, 1000);
        world.wait(A_WHILE);
        assert_eq!(
            (
                world.bound(prefix),
                world.cloud("a").started,
                world.nodes.len()
            ),
            (16, 3, 3)
        );
    }
}

#[test]
fn at_the_maximum_lone_pods_keep_what_came() {
    let mut world = with_8_cpus(2);
    world.cloud("a").stagger = Duration::from_secs(40);
    add_pods(&mut world, "p", 16, 1000);
    world.wait(A_WHILE);
    assert_eq!((world.bound("p"), world.cloud("a").started), (14, 2));
}

#[test]
fn two_nodes_correct_a_whole_order_before_the_rest_have_come() {
    let mut world = with_8_cpus(99);
    world.cloud("a").stagger = Duration::from_secs(5);
    world.add_request_with("r", &[(shape(&[(CPU, 4000)]), 40)], |_| {});
    world.wait(Duration::from_secs(36));
    assert_eq!(world.cloud("a").bought, 40);
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").started),
        ("CapacityIsProvisioned", 40)
    );
}

#[test]
fn one_running_node_keeps_a_group_from_being_bought_for_what_it_cannot_run() {
    let mut world = World::with_node_group(9);
    world.add_node_group("large", 9);
    for (name, memory) in [("a", 32), ("large", 64)] {
        world.edit_node_group(name, |group| {
            group.template.allocatable.memory = memory * GI
        });
    }
    world.cloud("a").delivers = Some(node("", &[(MEMORY, 30 * GI), (GPU, 8)]));
    world.cloud("a").size = 1;
    world.wait(A_WHILE);
    world.add_pod_with("p", shape(&[(MEMORY, 31 * GI)]), |_| {});
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.bound("p"),
            world.cloud("a").bought,
            world.cloud("large").bought
        ),
        (1, 0, 1)
    );
}

#[test]
fn what_was_learned_survives_size_zero_and_a_restart_and_goes_with_the_machine() {
    let changes: [fn(&mut World); 2] = [
        |world| world.edit_node_group("a", |group| group.template.allocatable.cpu = 8100),
        |world| world.cloud("a").machine = Some("larger".into()),
    ];
    for change in changes {
        let mut world = with_8_cpus(9);
        world.cloud("a").machine = Some("small".into());
        add_pods(&mut world, "p", 1, 1000);
        world.wait(A_WHILE);
        go_to_zero_and_restart(&mut world);
        add_pods(&mut world, "whole", 1, 8000);
        world.wait(A_WHILE);
        assert_eq!(world.cloud("a").bought, 1);

        world.cloud("a").delivers = Some(node("", &[(CPU, 8000), (GPU, 8)]));
        change(&mut world);
        world.wait(A_WHILE);
        assert_eq!(world.bound("whole"), 1);
    }
}

#[test]
fn nodes_of_the_old_machine_do_not_teach_the_new_template() {
    let mut world = with_8_cpus(9);
    add_pods(&mut world, "p", 3, 7000);
    world.wait(A_WHILE);
    for name in ["a.1", "a.2", "a.3"] {
        let amounts = world.nodes[name].allocatable.clone();
        world.cloud("a").odd.push((name.into(), amounts));
    }
    world.edit_node_group("a", |group| group.template.allocatable.cpu = 16_000);
    world.run();
    world.restart();
    add_pods(&mut world, "large", 1, 15_000);
    world.wait(A_WHILE);
    assert_eq!(world.bound("large"), 1);
}

#[test]
fn an_odd_first_node_is_replaced_and_teaches_nothing() {
    for (cpu, gpus) in [(3000, 8), (7920, 7)] {
        let mut world = with_8_cpus(9);
        world.cloud("a").odd = vec![(
            "a.1".into(),
            node("", &[(CPU, cpu), (GPU, gpus)]).allocatable,
        )];
        world.add_pod_with("p", shape(&[(CPU, 7000), (GPU, 8)]), |_| {});
        world.wait(2 * A_WHILE);
        assert_eq!((world.bound("p"), world.node_names()), (1, vec!["a.2"]));
        let learned = &world.market.groups["a"]
            .stored
            .learned
            .as_ref()
            .unwrap()
            .template;
        assert_eq!(
            (learned.allocatable.cpu, learned.allocatable.get(GPU)),
            (7920, 8)
        );
    }
}

#[test]
fn labels_that_only_real_nodes_show_can_be_bought_for_even_if_they_come_late() {
    let mut world = World::with_node_group(9);
    let labels = labels(&[("gpu", "h100")]);
    world.cloud("a").delivers = Some(NodeSpec {
        labels: labels.clone(),
        ..node("", &[(GPU, 8)])
    });
    world.add_pod("first");
    world.wait(A_WHILE);
    go_to_zero_and_restart(&mut world);
    world.cloud("a").labels_after = A_WHILE;
    world.add_pod_with(
        "choosy",
        Shape {
            node_selector: labels,
            ..shape(&[(GPU, 8)])
        },
        |_| {},
    );
    world.wait(2 * A_WHILE);
    assert_eq!((world.bound("choosy"), world.cloud("a").started), (1, 2));
}

#[test]
fn a_taint_that_stays_or_a_label_that_never_comes_costs_one_order() {
    let tainted = NodeSpec {
        taints: vec![Taint::no_schedule("gpu")],
        labels: labels(&[("kind", "a")]),
        ..node("", &[(GPU, 8)])
    };
    for delivers in [tainted, node("", &[(GPU, 8)])] {
        let mut world = World::with_node_group(9);
        world.cloud("a").delivers = Some(delivers);
        let choosy = Shape {
            node_selector: labels(&[("kind", "a")]),
            ..shape(&[(GPU, 8)])
        };
        world.add_request_with("r", &[(choosy, 2)], |_| {});
        world.wait(20 * TIMEOUT);
        assert_eq!((world.cloud("a").bought, world.cloud("a").size), (2, 0));
    }
}

#[test]
fn a_taint_that_an_administrator_adds_is_not_learned() {
    let mut world = World::with_busy_nodes(2, 9);
    world.wait(TIMEOUT);
    for node in world.nodes.clone().into_values() {
        world.put_node(NodeSpec {
            taints: vec![Taint::no_schedule("retiring")],
            ..node
        });
    }
    world.wait(TIMEOUT);
    world.restart();
    world.add_pod("p");
    world.wait(A_WHILE);
    assert_eq!(world.bound("p"), 1);
}

#[test]
fn a_mirror_pod_that_every_node_has_is_counted() {
    let mut world = with_8_cpus(9);
    add_pods(&mut world, "first", 1, 100);
    world.wait(A_WHILE);
    world.add_pod_with("proxy", shape(&[(CPU, 1000)]), |pod| {
        (pod.node, pod.ambient) = (Some("a.1".into()), true)
    });
    world.wait(A_WHILE);
    world.delete_pod("first0");
    world.wait(SCALE_DOWN_AFTER + A_WHILE);
    world.delete_pod("proxy");
    world.restart();
    world.add_request_with("r", &[(shape(&[(CPU, 3500)]), 4)], |_| {});
    world.run();
    assert_eq!(world.cloud("a").size, 4);
}

#[test]
fn devices_that_only_real_nodes_show_can_be_bought_for() {
    let mut world = World::with_busy_nodes(1, 9);
    world.publish("a.1", [device("one"), device("two")]);
    world.run();
    world.restart();
    (0..6).for_each(|index| world.add_pod_with_claim(&format!("p{index}")));
    world.wait(Duration::from_secs(5));
    assert_eq!((world.bound("p"), world.cloud("a").bought), (2, 2));
}

#[test]
fn what_closed_a_group_is_tried_again_after_six_empty_hours() {
    let tainted = NodeSpec {
        taints: vec![Taint::no_schedule("gpu")],
        ..node("", &[(GPU, 8)])
    };
    let outdated = NodeSpec {
        missing_features: NodeFeatures::BIND_MOUNT_OPTIONS,
        ..node("", &[(GPU, 8)])
    };
    for delivers in [tainted, outdated] {
        let mut world = World::with_node_group(9);
        world.cloud("a").delivers = Some(delivers);
        let choosy = Shape {
            features: NodeFeatures::BIND_MOUNT_OPTIONS,
            ..shape(&[(GPU, 8)])
        };
        (["p0", "p1"].iter()).for_each(|name| world.add_pod_with(name, choosy.clone(), |_| {}));
        world.wait(Duration::from_secs(5 * 3600));
        assert_eq!((world.cloud("a").bought, world.cloud("a").size), (2, 0));
        world.cloud("a").delivers = None;
        world.wait(Duration::from_secs(2 * 3600));
        assert_eq!((world.cloud("a").bought, world.bound("p")), (4, 2));
    }
}
