//! Held room stays held, counted once.

use std::time::Duration;

use super::market::SCALE_DOWN_AFTER;
use super::world::{BOOKING_DURATION, World};
use crate::engine::{Object, Provisioning};
use crate::model::{Acceptor, Ending, NodeSpec, Request, RequestClass, Shape, Template};
use crate::planner::tests::builders::{GPU, labels, port, shape};

const A_WHILE: Duration = Duration::from_secs(60);

/// The request `r`, provisioned on two new nodes of a group that could have `max_size`.
fn provisioned(max_size: u32) -> World {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", max_size);
    world.add_request("r", 2);
    world.wait(A_WHILE);
    assert_eq!(world.progress("r"), "CapacityIsProvisioned");
    world
}

fn serving(nodes: usize) -> World {
    let mut world = World::with_nodes(nodes);
    world.market.mode = Provisioning::Builtin;
    world.restart();
    world
}

fn add_consumer(world: &mut World, name: &str, scheduler: &str) {
    world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
        (pod.request, pod.scheduler) = (Some("r".into()), scheduler.into())
    });
}

fn tainted(world: &mut World) -> usize {
    world.run();
    world
        .nodes
        .values()
        .filter(|node| node.marks.booked)
        .count()
}

#[test]
fn a_booking_outlasts_the_idle_timeout_a_restart_and_a_stranger() {
    let mut world = provisioned(2);
    world.add_pod_with("stranger", shape(&[(GPU, 8)]), |pod| pod.priority = 1000);
    world.wait(SCALE_DOWN_AFTER + A_WHILE);
    world.restart();
    assert_eq!((world.bound("stranger"), tainted(&mut world)), (0, 2));

    add_consumer(&mut world, "c1", "muster");
    assert_eq!(
        (world.bound("c"), tainted(&mut world), world.ending("r")),
        (1, 1, None)
    );
    world.delete_pod("c1");
    world.restart();
    assert_eq!(
        world.bound("stranger"),
        1,
        "a place that was consumed is not booked again"
    );

    add_consumer(&mut world, "c2", "muster");
    assert_eq!(
        world.ending("r"),
        Some((Ending::BookingExpired, "CapacityBookingConsumed".into()))
    );
    assert_eq!(
        (
            world.bound("c"),
            tainted(&mut world),
            world.market.requests_made
        ),
        (1, 0, 0)
    );
}

#[test]
fn a_booking_ends_on_time_across_a_restart_or_with_its_request() {
    let mut world = provisioned(2);
    world.add_pod("stranger");
    world.wait(BOOKING_DURATION - 2 * A_WHILE);
    world.restart();
    assert_eq!(world.bound("stranger"), 0);
    world.wait(2 * A_WHILE);
    assert_eq!(
        world.ending("r"),
        Some((
            Ending::BookingExpired,
            "CapacityReservationTimeExpired".into()
        ))
    );
    assert_eq!(
        (
            world.progress("r").as_str(),
            world.bound("stranger"),
            tainted(&mut world)
        ),
        ("CapacityIsProvisioned", 1, 0)
    );

    let mut world = provisioned(2);
    world.add_pod("stranger");
    world.delete_request("r");
    assert_eq!((world.bound("stranger"), tainted(&mut world)), (1, 0));
}

#[test]
fn the_taint_lifts_for_another_schedulers_consumer_whose_binding_shrinks_the_booking() {
    let mut world = provisioned(3);
    add_consumer(&mut world, "c", "default-scheduler");
    assert_eq!(tainted(&mut world), 0);
    world.edit_pod("c", |pod| pod.node = Some("a.1".into()));
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.engine.capacity_gauges().places_held,
            world.cloud("a").bought
        ),
        (1, 2)
    );
}

#[test]
fn a_consumer_that_is_cut_otherwise_still_gets_the_room() {
    let mut world = serving(1);
    world.add_request_with("r", &[(shape(&[(GPU, 4)]), 2)], |_| {});
    world.run();
    add_consumer(&mut world, "c", "muster");
    assert_eq!(world.bound("c"), 1);
}

#[test]
fn room_that_is_lost_is_replaced_or_else_fails_the_request() {
    let squat = |world: &mut World| {
        world.add_pod_with("squatter", shape(&[(GPU, 1)]), |pod| {
            pod.node = Some("a.1".into())
        })
    };
    let cordon = |world: &mut World| {
        world.put_node(NodeSpec {
            cordoned: true,
            ..world.nodes["a.1"].clone()
        })
    };
    for lose in [squat, cordon] {
        let mut world = provisioned(3);
        lose(&mut world);
        assert_eq!(world.progress("r"), "CapacityIsBeingReplaced");
        world.wait(A_WHILE);
        assert_eq!(
            (world.progress("r").as_str(), world.cloud("a").bought),
            ("CapacityIsProvisioned", 3)
        );

        let mut world = provisioned(2);
        lose(&mut world);
        assert_eq!(
            world.ending("r"),
            Some((Ending::Failed, "CapacityRevoked".into()))
        );
        assert_eq!(world.engine.capacity_gauges().places_held, 0);
    }
}

#[test]
fn a_node_that_its_own_pods_outgrow_is_not_bought_again_and_again() {
    let with_port = |gpus| Shape {
        host_ports: vec![port(80, "TCP", None)],
        ..shape(&[(GPU, gpus)])
    };
    // What the mirror pods request is learned from two nodes. Their port is not, so the group backs off.
    for (mirror, bought, problem) in [
        (shape(&[(GPU, 3)]), 2, ""),
        (with_port(0), 4, "has less room"),
    ] {
        let mut world = World::with_node_group(9);
        world.cloud("a").stagger = 2 * A_WHILE + Duration::from_secs(5);
        world.add_request_with("r", &[(with_port(8), 1)], |_| {});
        for index in 1..=bought {
            world.wait(2 * A_WHILE);
            let node = Some(format!("a.{index}").into());
            world.add_pod_with(&format!("mirror{index}"), mirror.clone(), |pod| {
                (pod.node, pod.ambient) = (node, true)
            });
        }
        world.wait(3 * A_WHILE);
        assert_eq!(world.cloud("a").bought, bought);
        let shown = world.market.reports["a"]
            .problem
            .clone()
            .unwrap_or_default();
        assert!(
            shown.message.contains(problem) && shown.message.is_empty() == problem.is_empty(),
            "{shown:?}"
        );
    }
}

#[test]
fn a_node_that_the_cloud_replaces_is_not_ordered_too() {
    let mut world = provisioned(9);
    world.cloud("a").machines.remove(0);
    world.wait(A_WHILE);
    assert_eq!(
        (world.progress("r").as_str(), world.cloud("a").bought),
        ("CapacityIsProvisioned", 2)
    );
}

#[test]
fn requests_are_served_by_their_templates_class_then_age() {
    let mut world = serving(0);
    for (name, value) in [("high", 10), ("system-cluster-critical", 2_000_000_000)] {
        world.apply(Object::PriorityClass {
            never_preempts: false,
            name: name.into(),
            value,
            default: false,
        });
    }
    for (name, class) in [
        ("old", None),
        ("system", Some("system-cluster-critical")),
        ("urgent", Some("high")),
    ] {
        world.add_request(name, 1);
        let template = world.market.templates[&format!("{name}.0")].clone();
        world.put_template(Template {
            priority_class: class.map(Into::into),
            ..template
        });
    }
    for (index, expected) in ["urgent", "old", "system"].into_iter().enumerate() {
        assert_eq!(world.progress(expected), "CapacityIsNotFound");
        world.add_node(&format!("n{index}"));
        assert_eq!(world.progress(expected), "CapacityIsFound");
    }
}

#[test]
fn a_capacity_check_books_but_never_buys() {
    let mut world = World::with_nodes(1);
    world.add_node_group("a", 9);
    for (name, no_retry) in [("first", false), ("second", false), ("once", true)] {
        world.add_request_with(name, &[(shape(&[(GPU, 8)]), 1)], |request| {
            (request.class, request.no_retry) = (RequestClass::CheckCapacity, no_retry)
        });
    }
    assert_eq!(
        [world.progress("first"), world.progress("second")],
        ["CapacityIsFound", "CapacityIsNotFound"]
    );
    assert_eq!(
        (world.ending("once"), world.cloud("a").bought),
        (Some((Ending::Failed, "CapacityIsNotFound".into())), 0)
    );
}

#[test]
fn a_missing_template_is_waited_for_but_not_beyond_the_requests_validity() {
    let mut world = serving(2);
    for name in ["late", "never"] {
        world.add_request_with(name, &[(shape(&[]), 1)], |request| {
            request.valid_for = Some(A_WHILE)
        });
    }
    let template = world.market.templates["late.0"].clone();
    ["late.0", "never.0"]
        .into_iter()
        .for_each(|name| world.delete_template(name));
    assert_eq!(world.progress("late"), "PodTemplateNotFound");
    world.put_template(template);
    world.wait(2 * A_WHILE);
    assert_eq!(
        (world.progress("late").as_str(), world.ending("late")),
        ("CapacityIsFound", None)
    );
    assert_eq!(
        world.ending("never"),
        Some((Ending::Failed, "Expired".into()))
    );
}

#[test]
fn requests_that_are_not_musters_are_left_alone() {
    let mut world = serving(9);
    let set = [(shape(&[]), 1)];
    world.add_request_with("class", &set, |request| {
        request.class = RequestClass::Other("queued".into())
    });
    world.add_request_with("taken", &set, |request| {
        request.stored.acceptor = Some(Acceptor::Other)
    });
    world.add_request_with("addressed", &set, |request| {
        (request.class, request.processor) = (RequestClass::CheckCapacity, Some("other".into()))
    });
    world.run();
    world.market.mode = Provisioning::Auto;
    world.add_request("no.groups", 1);
    world.restart();
    world.run();
    assert_eq!((world.writes, world.engine.cluster.hold_count()), (0, 0));
}

#[test]
fn an_absurd_count_fails_at_once() {
    let mut world = serving(1);
    world.add_request("r", 2_000_000_000);
    assert_eq!(
        world.ending("r"),
        Some((Ending::Failed, "InvalidRequest".into()))
    );
}

#[test]
fn a_consumer_that_came_while_muster_was_down_counts_beside_one_that_has_gone() {
    let mut world = provisioned(3);
    add_consumer(&mut world, "c1", "default-scheduler");
    world.edit_pod("c1", |pod| pod.node = Some("a.1".into()));
    world.run();
    world.delete_pod("c1");
    add_consumer(&mut world, "c2", "default-scheduler");
    world.edit_pod("c2", |pod| pod.node = Some("a.2".into()));
    world.restart();
    assert_eq!(
        world.ending("r"),
        Some((Ending::BookingExpired, "CapacityBookingConsumed".into()))
    );
}

#[test]
fn terminating_pods_do_not_consume_a_new_request_of_the_same_name() {
    let mut world = serving(2);
    world.add_request("r", 1);
    add_consumer(&mut world, "old", "muster");
    assert_eq!(world.bound("old"), 1);
    world.edit_pod("old", |pod| pod.deleting = true);
    world.delete_request("r");
    world.add_request("r", 1);
    assert_eq!(
        (
            world.ending("r"),
            world.engine.capacity_gauges().places_held
        ),
        (None, 1)
    );
}

#[test]
fn a_consumer_buys_for_itself_once_the_booking_is_used_up_or_has_run_out() {
    let mut world = provisioned(3);
    for name in ["c1", "c2", "c3"] {
        add_consumer(&mut world, name, "muster");
    }
    world.wait(A_WHILE);
    assert_eq!((world.bound("c"), world.cloud("a").bought), (3, 3));

    let mut world = provisioned(2);
    world.add_node_group("b", 1);
    let mut elsewhere = shape(&[(GPU, 8)]);
    elsewhere.node_selector = labels(&[("kind", "b")]);
    world.add_pod_with("c", elsewhere, |pod| pod.request = Some("r".into()));
    world.wait(A_WHILE);
    assert_eq!(world.cloud("b").bought, 0);
    world.wait(BOOKING_DURATION);
    assert_eq!((world.bound("c"), world.cloud("b").bought), (1, 1));
}

#[test]
fn consumers_of_a_capacity_check_or_of_a_failed_request_never_buy() {
    let check: fn(&mut Request) = |request| request.class = RequestClass::CheckCapacity;
    let invalid: fn(&mut Request) = |request| request.invalid = Some("bad".into());
    for edit in [check, invalid] {
        let mut world = World::with_nodes(1);
        world.add_node_group("a", 9);
        world.add_request_with("r", &[(shape(&[(GPU, 8)]), 1)], edit);
        world.run();
        add_consumer(&mut world, "c1", "muster");
        add_consumer(&mut world, "c2", "muster");
        world.wait(A_WHILE);
        assert!(world.ending("r").is_some());
        assert_eq!((world.bound("c"), world.cloud("a").bought), (1, 0));
    }
}

#[test]
fn a_request_waits_two_minutes_for_terminating_pods_before_it_buys_their_room() {
    let waiting = |count| {
        let mut world = World::with_nodes(1);
        world.add_node_group("a", 9);
        world.add_pod("victim");
        assert_eq!(world.bound("victim"), 1);
        world.terminate("victim", Duration::from_secs(3600));
        world.add_request("r", count);
        world.wait(A_WHILE);
        assert_eq!(world.progress("r"), "CapacityIsBeingFreed");
        world
    };
    for (count, leaves, bought) in [(1, true, 0), (3, true, 2), (1, false, 1)] {
        let mut world = waiting(count);
        if leaves {
            world.delete_pod("victim");
        } else {
            world.wait(A_WHILE);
        }
        world.wait(A_WHILE - Duration::from_secs(1));
        let places = world.engine.capacity_gauges().places_held;
        assert_eq!((places, world.cloud("a").bought), (count, bought));
    }
}

#[test]
fn a_request_does_not_wait_for_terminating_pods_that_free_too_little() {
    let mut world = World::with_nodes(1);
    world.add_node_group("a", 9);
    for name in ["leaves", "stays"] {
        world.add_pod_with(name, shape(&[(GPU, 4)]), |_| {});
    }
    world.run();
    world.edit_pod("leaves", |pod| pod.deleting = true);
    world.add_request("r", 1);
    assert_eq!(world.progress("r"), "CapacityIsOrdered");
}

#[test]
fn a_request_stops_waiting_when_another_takes_the_freed_room() {
    let mut world = World::with_nodes(1);
    world.add_node_group("a", 9);
    world.add_pod("victim");
    assert_eq!(world.bound("victim"), 1);
    world.terminate("victim", Duration::from_secs(3600));
    world.add_request("first", 1);
    world.add_request("second", 1);
    assert_eq!(world.progress("second"), "CapacityIsBeingFreed");
    world.delete_pod("victim");
    world.wait(Duration::from_secs(5));
    assert_eq!(world.progress("first"), "CapacityIsFound");
    assert_eq!(world.progress("second"), "CapacityIsOrdered");
}
