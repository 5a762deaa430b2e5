//! Nobody is bound until every device of the gang is attached.

use std::time::Duration;

use super::claims::slow;
use super::world::{DEVICE_TIMEOUT, World};
use crate::engine::{BindOutcome, Event, Object, WaitEnd};
use crate::model::{
    AllocatedDevice, Allocation, CPU, Device, DeviceKey, ExtendedRequest, NodeResource, Phase,
};
use crate::planner::tests::builders::{DRIVER, GPU, device, node, shape, slice};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(60);

/// A gang of two, each member with a claim, on nodes that have one slow device `d` each.
fn submitted(nodes: usize) -> World {
    let mut world = World::with_nodes(nodes);
    (0..nodes).for_each(|index| world.publish(&format!("n{index}"), [slow("d")]));
    world.add_group("g", 2);
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.add_pod_with_claim(name));
    world
}

/// The first member's device has attached.
fn half_attached(nodes: usize) -> World {
    let mut world = submitted(nodes);
    world.run();
    world.attach("g-0");
    assert_eq!(
        (world.bound("g"), world.phase("g")),
        (0, Phase::AttachingDevices)
    );
    world
}

fn assert_released(world: &mut World) {
    world.run();
    assert!(
        world
            .dra
            .claims
            .values()
            .all(|claim| claim.allocation.is_none()),
        "{:?}",
        world.dra.claims
    );
    assert!(
        world
            .pods
            .values()
            .all(|observed| observed.pod.nominated.is_none() && observed.pod.node.is_none())
    );
    assert_eq!(world.engine.cluster.hold_count(), 0);
}

fn foreign_allocation(pool: &str) -> Option<Allocation> {
    let key = DeviceKey {
        driver: DRIVER.into(),
        pool: pool.into(),
        device: "d".into(),
    };
    Some(Allocation {
        devices: vec![AllocatedDevice {
            key,
            ..AllocatedDevice::default()
        }],
        ..Allocation::default()
    })
}

#[test]
fn the_gang_waits_for_its_last_device_while_other_work_flows() {
    let mut world = half_attached(3);
    assert_eq!(world.pods["g-1"].pod.nominated.as_deref(), Some("n1"));
    world.add_pod("other");
    world.add_pod_with("g-late", shape(&[]), |_| {});
    assert_eq!(
        (
            world.bound("other"),
            world.bound("g"),
            world.engine.is_binding()
        ),
        (1, 0, false)
    );
    world.attach("g-1");
    assert_eq!(
        (world.bound("g"), &world.dra.waits[..]),
        (3, &[WaitEnd::Success; 2][..])
    );
}

#[test]
fn without_binding_conditions_a_pod_costs_one_claim_write_and_no_nomination() {
    let mut world = World::with_nodes(1);
    world.publish("n0", [device("d")]);
    world.add_pod_with_claim("p");
    assert_eq!((world.bound("p"), world.writes), (1, 1));
    world.add_pod_with_claim("q");
    assert!(
        world
            .condition("q")
            .ends_with("1 cannot allocate all claims.")
    );
    world.delete_claim("p");
    assert_eq!(world.bound("q"), 1);
}

#[test]
fn after_a_failure_attached_devices_stay_if_there_is_a_plan_and_all_go_if_not() {
    let mut world = half_attached(3);
    world.fail_device("g-1");
    assert_eq!(
        [
            world.device_of("g-0").unwrap(),
            world.device_of("g-1").unwrap()
        ],
        ["n0/d", "n2/d"]
    );
    assert_eq!(world.pods["g-0"].pod.nominated.as_deref(), Some("n0"));
    world.attach("g-1");
    assert_eq!(world.bound("g"), 2);

    let mut world = half_attached(2);
    world.fail_device("g-1");
    assert_released(&mut world);
    world.wait(3 * A_WHILE);
    assert_eq!(
        world.phase("g"),
        Phase::AttachingDevices,
        "the device is tried again after a while"
    );
}

#[test]
fn the_timeout_counts_from_the_allocation_across_a_restart() {
    let mut world = half_attached(2);
    world.wait(DEVICE_TIMEOUT - SECOND);
    let claims = world.dra.claims.clone();
    world.restart();
    world.run();
    assert_eq!(world.dra.claims, claims);
    world.wait(2 * SECOND);
    assert_released(&mut world);
    assert_eq!(world.dra.waits, [WaitEnd::Timeout; 2]);
}

#[test]
fn a_device_node_member_or_claim_that_disappears_fails_the_attempt() {
    let losses: [fn(&mut World); 4] = [
        |world| world.publish("n1", []),
        |world| world.delete_node("n1"),
        |world| world.delete_pod("g-1"),
        |world| world.delete_claim("g-1"),
    ];
    for lose in losses {
        let mut world = half_attached(2);
        lose(&mut world);
        assert_released(&mut world);
    }
}

#[test]
fn a_claim_that_someone_clears_or_takes_is_planned_again() {
    let mut world = half_attached(2);
    world.edit_claim("g-1", |claim| {
        (claim.allocation, claim.reserved_for) = (None, Vec::new())
    });
    assert_eq!(world.device_of("g-1").as_deref(), Some("n1/d"));

    let mut world = submitted(3);
    world.decide();
    world.edit_claim("g-1", |claim| claim.allocation = foreign_allocation("n2"));
    world.run();
    world.attach("g-0");
    assert_eq!(
        (world.bound("g"), world.device_of("g-1").as_deref()),
        (2, Some("n2/d"))
    );
}

#[test]
fn a_device_that_another_scheduler_allocated_too_is_given_up() {
    let mut world = half_attached(3);
    world.add_claim("theirs");
    world.edit_claim("theirs", |claim| {
        claim.allocation = foreign_allocation("n1")
    });
    assert_eq!(
        (
            world.device_of("g-1").as_deref(),
            world.device_of("theirs").as_deref()
        ),
        (Some("n2/d"), Some("n1/d"))
    );
}

#[test]
fn a_kill_at_any_step_ends_with_the_gang_whole_and_ahead_of_a_rival() {
    for kill_after in 1..12 {
        let mut world = submitted(2);
        (0..kill_after).for_each(|_| _ = world.step());
        world.add_pod_with_claim("rival");
        world.edit_pod("rival", |pod| {
            (pod.priority, pod.never_preempts) = (1000, true)
        });
        world.restart();
        assert_eq!(
            (world.device_of("rival"), world.bound("g")),
            (None, 0),
            "killed after {kill_after}"
        );
        ["g-0", "g-1"]
            .into_iter()
            .for_each(|claim| world.attach(claim));
        assert_eq!(world.bound("g"), 2, "killed after {kill_after}");
    }
}

#[test]
fn a_restart_cleans_up_after_a_gang_that_can_no_longer_start() {
    let mut world = half_attached(2);
    world.groups.clear();
    world.restart();
    assert_released(&mut world);
}

#[test]
fn a_refused_write_is_shown_and_backs_off() {
    let mut world = submitted(2);
    world.dra.refuse = true;
    world.wait(A_WHILE);
    assert!(
        world
            .condition("g-0")
            .contains("cannot write ResourceClaim g-")
            && world.writes < 100,
        "{} writes",
        world.writes
    );
    assert_released(&mut world);
    world.dra.refuse = false;
    world.wait(A_WHILE);
    assert_eq!(world.phase("g"), Phase::AttachingDevices);
}

#[test]
fn a_shared_claim_is_allocated_once_and_later_users_follow_it() {
    let mut world = World::with_nodes(2);
    ["n0", "n1"]
        .into_iter()
        .for_each(|name| world.publish(name, [device("d")]));
    world.add_group("g", 2);
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.add_user(name, "c", shape(&[])));
    assert!(
        world
            .condition("g-0")
            .starts_with("WaitingForResourceClaim: ResourceClaim c does not exist")
    );
    world.add_claim("c");
    world.run();
    world.add_user("later", "c", shape(&[]));
    world.run();
    assert!(
        world
            .pods
            .values()
            .all(|observed| observed.pod.node.as_deref() == Some("n0"))
    );
    assert_eq!(world.dra.claims["c"].reserved_for.len(), 3);
}

#[test]
fn a_gang_above_the_cap_on_one_claim_names_it() {
    let mut world = World::with_nodes(3);
    world.add_claim("c");
    world.add_group("g", 257);
    (0..257).for_each(|index| world.add_user(&format!("g-{index}"), "c", shape(&[])));
    assert!(
        world
            .condition("g-0")
            .starts_with("TooManyClaimUsers: ResourceClaim c can be reserved for 256")
    );
}

#[test]
fn an_extended_resource_gets_a_claim_only_where_the_node_does_not_offer_it() {
    let mut world = World::with_nodes(1);
    world.put_node(node("plugin", &[("example.com/gpu", 1)]));
    world.publish("n0", [slow("d")]);
    for name in ["p", "q"] {
        let request = ExtendedRequest {
            container: "main".into(),
            resource: "example.com/gpu".into(),
            request: "container-0-request-0".into(),
            count: 1,
        };
        world.add_pod_with(name, shape(&[("example.com/gpu", 1)]), |pod| {
            pod.extended = vec![request]
        });
    }
    assert_eq!(
        (world.bound("p"), world.bound("q"), world.dra.claims.len()),
        (1, 0, 1)
    );

    world.restart();
    world.run();
    let name = world.dra.prepared["q"].extended.clone().unwrap().0;
    assert_eq!(world.dra.claims.keys().collect::<Vec<_>>(), [name.as_str()]);
    world.attach(&name);
    assert_eq!(world.bound("q"), 1);
}

#[test]
fn what_devices_take_of_the_node_is_written_first_and_keeps_others_out() {
    let mut world = World::with_nodes(0);
    world.put_node(node("n", &[(CPU, 4000)]));
    let cost = NodeResource {
        resource: CPU.into(),
        multiplier: 3000,
        ..NodeResource::default()
    };
    world.publish(
        "n",
        [Device {
            node_resources: vec![cost],
            ..slow("d")
        }],
    );
    world.add_pod_with_claim("p");
    world.add_pod_with("other", shape(&[(CPU, 2000)]), |_| {});
    assert_eq!(
        (
            world.bound("other"),
            &world.dra.prepared["p"].node_resources[0].mapped[..]
        ),
        (0, &[(CPU.into(), 3000)][..])
    );
    world.restart();
    assert_eq!(world.bound("other"), 0);
}

#[test]
fn a_gang_with_claims_scales_from_zero_and_its_nodes_stay_while_they_have_claims() {
    let mut world = World::with_nodes(0);
    world.add_node_group("a", 9);
    world.edit_node_group("a", |group| {
        group.template.slices = vec![slice("", None, [slow("d")])]
    });
    world.add_group("g", 2);
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.add_pod_with_claim(name));
    world.wait(2 * A_WHILE);
    assert_eq!(
        (world.phase("g"), world.nodes.len()),
        (Phase::Provisioning, 2)
    );
    for name in ["a.1", "a.2"] {
        world.publish(name, [slow("d")]);
        world.wait(SECOND);
    }
    assert_eq!(world.phase("g"), Phase::AttachingDevices);
    ["g-0", "g-1"]
        .into_iter()
        .for_each(|claim| world.attach(claim));
    assert_eq!((world.bound("g"), world.cloud("a").bought), (2, 2));

    ["g-0", "g-1"]
        .into_iter()
        .for_each(|name| world.delete_pod(name));
    world.delete_claim("g-1");
    world.wait(30 * A_WHILE);
    assert_eq!(world.nodes.len(), 1);
}

#[test]
fn a_member_whose_node_goes_takes_its_network_device_along_and_the_others_keep_theirs() {
    let mut world = World::with_nodes(3);
    let network = |name| Device {
        binds_to_node: true,
        ..slow(name)
    };
    world.apply(Object::Slice(Box::new(slice(
        "net",
        None,
        [network("x"), network("y")],
    ))));
    world.add_group("g", 2);
    for name in ["g-0", "g-1"] {
        world.add_claim(name);
        world.add_user(name, name, shape(&[(GPU, 8)]));
    }
    world.run();
    world.attach("g-0");
    world.delete_node("n1");
    world.run();
    world.attach("g-1");
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_claim_in_use_whose_device_has_gone_is_left_alone_and_not_retried_at_once() {
    let mut world = World::with_nodes(1);
    world.publish("n0", [device("d")]);
    world.add_claim("c");
    world.add_user("first", "c", shape(&[]));
    world.run();
    world.publish("n0", []);
    world.add_user("second", "c", shape(&[]));
    world.wait(A_WHILE);
    assert!(
        world
            .condition("second")
            .contains("a device of ResourceClaim c has gone")
            && world.writes < 30
    );
    assert_eq!(world.device_of("c").as_deref(), Some("n0/d"));
}

#[test]
fn a_binding_that_may_have_landed_keeps_its_devices() {
    let mut world = World::with_nodes(1);
    world.publish("n0", [device("d")]);
    world.add_pod_with_claim("p");
    let end = world.now + A_WHILE;
    loop {
        world.decide();
        if let Some(lost) = world.in_flight.pop_front() {
            world.engine.handle(Event::BindDone {
                pod: lost.pod.uid,
                outcome: BindOutcome::Unknown("timeout".into()),
            });
        } else if !(world.step() || world.tick(end)) {
            break;
        }
    }
    assert_eq!(
        world.writes, 1,
        "the claim was written once, and not touched again"
    );
}

#[test]
fn a_member_that_had_no_room_says_that_it_now_waits_for_devices() {
    let mut world = submitted(1);
    assert!(world.condition("g-0").starts_with("Unschedulable: "));
    world.add_node("n1");
    world.publish("n1", [slow("d")]);
    let attaching = "AttachingDevices: waiting for the binding conditions of its gang's devices";
    assert_eq!(world.condition("g-0"), attaching);
    assert_eq!(world.condition("g-1"), attaching);

    // A write from before the hold lands late.
    let stale = crate::engine::messages::condition("Unschedulable", "no room");
    world.edit_pod("g-1", |pod| pod.condition = Some(stale));
    assert_eq!(world.condition("g-1"), attaching);
    world.attach("g-0");
    world.attach("g-1");
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn a_member_that_never_had_to_wait_for_room_is_given_no_condition() {
    assert_eq!(half_attached(2).condition("g-1"), "");
}
