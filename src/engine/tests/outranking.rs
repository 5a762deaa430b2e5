//! Nothing that a tenant can write or hold outranks priority.

use std::time::Duration;

use super::claims::slow;
use super::storage::mounting;
use super::world::{BOOKING_DURATION, MAX_GRACE_PERIOD, VOLUME_TIMEOUT, World};
use crate::engine::Provisioning;
use crate::model::{
    AccessModes, AffinityTerms, Ending, ObjectKey, Pod, PodTerm, SYSTEM_CRITICAL, Shape,
};
use crate::planner::tests::affinity::builders::{ZONE, pod};
use crate::planner::tests::builders::{GPU, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A pod of one CPU that no other pod may share a zone with.
pub fn hermit() -> Shape {
    let everything = PodTerm {
        key: ZONE.into(),
        labels: Some(Vec::new()),
        namespaces: vec!["ns".into()],
        namespace_labels: None,
    };
    let anti_affinity = vec![everything];
    pod(
        "hermit",
        AffinityTerms {
            anti_affinity,
            ..AffinityTerms::default()
        },
    )
}

fn serving(mut world: World) -> World {
    world.market.mode = Provisioning::Builtin;
    world.restart();
    world
}

fn add_at(world: &mut World, name: &str, priority: i32) {
    world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| pod.priority = priority);
}

fn run_on_n0(world: &mut World, name: &str, edit: impl FnOnce(&mut Pod)) {
    world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
        pod.node = Some("n0".into());
        edit(pod);
    });
}

#[test]
fn a_bookings_anti_affinity_gives_way_to_higher_priority_alone() {
    for (priority, is_bound) in [(0, 0), (1, 1), (SYSTEM_CRITICAL, 1)] {
        let mut world = serving(World::in_zones(&"a".repeat(20), 4));
        world.add_request_with("r", &[(hermit(), 1)], |_| {});
        assert_eq!(world.progress("r"), "CapacityIsFound");
        world.add_pod_with("urgent", shape(&[]), |pod| pod.priority = priority);
        assert_eq!(
            (world.bound("urgent"), world.ending("r").is_some()),
            (is_bound, is_bound == 1)
        );
    }
}

#[test]
fn a_bookings_room_gives_way_to_the_system_critical_classes_alone() {
    let mut world = serving(World::with_nodes(2));
    world.add_request("r", 2);
    assert_eq!(world.progress("r"), "CapacityIsFound");
    add_at(&mut world, "high", 1_000_000_000);
    assert_eq!(world.bound("high"), 0);
    add_at(&mut world, "critical", SYSTEM_CRITICAL);
    assert_eq!(world.bound("critical"), 1);
    assert_eq!(
        world.ending("r"),
        Some((Ending::Failed, "CapacityRevoked".into()))
    );
}

#[test]
fn a_namespace_that_renews_unused_bookings_holds_room_a_quarter_of_the_time() {
    let mut world = serving(World::with_nodes(1));
    let mut rounds = String::new();
    for _ in 0..12 {
        world.add_request("r", 1);
        let holds = world.progress("r") == "CapacityIsFound";
        assert!(holds || world.progress("r") == "TooManyUnusedBookings");
        rounds.push(if holds { 'x' } else { '.' });
        world.wait(if holds {
            BOOKING_DURATION - SECOND
        } else {
            Duration::ZERO
        });
        world.delete_request("r");
        world.wait(if holds { SECOND } else { BOOKING_DURATION });
    }
    assert_eq!(rounds, "xxx.x...x...");
}

#[test]
fn a_preemptor_gives_way_to_higher_priority_and_looks_elsewhere() {
    let mut world = World::with_nodes(2);
    world.exits_are_slow = true;
    run_on_n0(&mut world, "victim", |pod| pod.priority = -1);
    world.add_gang("low", 2);
    world.run();
    assert_eq!(world.evicted, ["victim"]);
    world.add_pod("equal");
    add_at(&mut world, "urgent", 1);
    assert_eq!((world.bound("equal"), world.bound("urgent")), (0, 1));
    world.delete_pod("victim");
    assert_eq!((world.bound("low"), world.bound("equal")), (0, 1));
}

#[test]
fn the_room_that_victims_leave_goes_to_the_highest_preemptor() {
    let mut world = World::with_nodes(1);
    world.exits_are_slow = true;
    run_on_n0(&mut world, "victim", |pod| pod.priority = -1);
    world.add_pod("low");
    world.run();
    add_at(&mut world, "urgent", 1);
    world.run();
    world.delete_pod("victim");
    assert_eq!((world.bound("low"), world.bound("urgent")), (0, 1));
    assert_eq!(world.evicted, ["victim"]);
}

#[test]
fn a_gang_that_waits_for_a_volume_gives_way_and_protects_no_running_member() {
    for minimum in [2, 1] {
        let mut world = World::with_storage(&["a1", "a2"]);
        world.add_gang_with_volumes("low", 2, "disk");
        world.edit_group("low", |group| group.min_count = minimum);
        world.run();
        world.add_group("urgent", 2);
        (0..2).for_each(|index| add_at(&mut world, &format!("urgent-{index}"), 1));
        world.wait(SECOND);
        assert_eq!((world.bound("urgent"), world.evicted.len()), (2, 0));
    }
    let mut world = World::with_storage(&["a1", "a2"]);
    world.add_gang("low", 1);
    world.run();
    world.add_volume_claim("low-1", "disk", AccessModes::ONE_NODE);
    world.add_pod_with("low-1", mounting(8, &["low-1"]), |_| {});
    world.run();
    world.add_group("urgent", 2);
    (0..2).for_each(|index| add_at(&mut world, &format!("urgent-{index}"), 1));
    world.wait(SECOND);
    assert_eq!(
        (world.bound("urgent"), world.evicted.as_slice()),
        (2, &["low-0".to_string()][..])
    );
}

#[test]
fn a_pod_that_waits_for_its_device_gives_it_up_to_higher_priority_alone() {
    let mut world = World::with_nodes(1);
    world.publish("n0", [slow("gpu")]);
    world.add_pod_with_claim("low");
    world.add_pod_with_claim("equal");
    assert_eq!(
        (world.device_of("low").is_some(), world.device_of("equal")),
        (true, None)
    );
    world.add_pod_with_claim("urgent");
    world.edit_pod("urgent", |pod| pod.priority = 1);
    world.wait(2 * SECOND);
    assert_eq!(
        (world.device_of("low"), world.device_of("urgent").is_some()),
        (None, true)
    );
    world.attach("urgent");
    assert_eq!((world.bound("urgent"), world.evicted.len()), (1, 0));
}

#[test]
fn a_gang_that_keeps_waiting_in_vain_pauses() {
    let mut world = World::with_storage(&["a1"]);
    world.add_gang_with_volumes("low", 1, "disk");
    world.run();
    world.wait(4 * VOLUME_TIMEOUT);
    assert!(
        world
            .condition("low-0")
            .contains("pauses and leaves the room to others")
    );
    world.add_pod_with("lowest", shape(&[(GPU, 8)]), |pod| pod.priority = -1);
    world.wait(VOLUME_TIMEOUT);
    assert_eq!(world.bound("lowest"), 1);
}

#[test]
fn a_namespace_that_does_so_with_ever_new_pods_gives_way_to_its_equals() {
    let mut world = World::with_storage(&["a1"]);
    for (round, is_bound) in [(0, 0), (1, 0), (2, 0), (3, 1)] {
        world.add_gang_with_volumes(&format!("g{round}"), 1, "disk");
        world.run();
        let key = ObjectKey::new("other", "rival");
        world.add_pod_with("rival", shape(&[(GPU, 8)]), |pod| pod.key = key);
        assert_eq!(world.bound("rival"), is_bound, "{round}");
        world.delete_pod("rival");
        world.wait(VOLUME_TIMEOUT - SECOND);
        world.delete_pod(&format!("g{round}-0"));
    }
}

#[test]
fn a_tenants_pod_is_a_victim_whatever_it_says_it_is_but_the_last_of_its_equals() {
    for (namespace, work, victims) in [
        ("ns", 5, &["mirror", "work"][..]),
        ("ns", 0, &["work", "mirror"]),
        ("kube-system", 5, &["work"]),
    ] {
        let mut world = World::with_nodes(2);
        run_on_n0(&mut world, "mirror", |pod| {
            (pod.ambient, pod.is_mirror, pod.key.namespace) = (true, true, namespace.into());
        });
        add_at(&mut world, "work", work);
        for name in ["urgent0", "urgent1"] {
            world.run();
            add_at(&mut world, name, 10);
        }
        assert_eq!(world.bound("urgent"), victims.len());
        assert_eq!(world.evicted, victims);
    }
}

#[test]
fn a_pod_that_takes_very_long_to_exit_is_passed_over_or_else_hurried() {
    for is_terminating in [false, true] {
        let mut world = World::with_nodes(2);
        world.add_pod_with("prompt", shape(&[(GPU, 8)]), |pod| {
            pod.node = Some("n1".into())
        });
        run_on_n0(&mut world, "slow", |pod| pod.grace_period = A_YEAR);
        world.exits_are_slow = true;
        if is_terminating {
            world.terminate("slow", A_YEAR);
        }
        add_at(&mut world, "urgent0", 1);
        world.run();
        assert_eq!(world.evicted, ["prompt"]);
        add_at(&mut world, "urgent1", 1);
        world.run();
        assert_eq!(
            world.pods["slow"].pod.grace_ends,
            Some(world.now + MAX_GRACE_PERIOD)
        );
        world.delete_pod("prompt");
        world.wait(SECOND);
        world.restart();
        world.wait(MAX_GRACE_PERIOD - SECOND);
        world.delete_pod("slow");
        assert_eq!((world.bound("urgent"), world.evicted.len()), (2, 2));
    }
}

#[test]
fn a_member_that_a_tenant_binds_itself_makes_no_start_half_bound() {
    for waited in [SECOND, VOLUME_TIMEOUT + SECOND] {
        let mut world = World::with_storage(&["a1"]);
        world.add_gang_with_volumes("low", 1, "disk");
        world.edit_group("low", |group| group.min_count = 2);
        world.add_pod_with("low-tiny", shape(&[]), |pod| pod.node = Some("a1".into()));
        world.wait(waited);
        add_at(&mut world, "urgent", 1);
        world.wait(SECOND);
        assert_eq!(world.bound("urgent"), 1, "{waited:?}");
    }
}

#[test]
fn neither_a_finalizer_nor_a_tiny_consumer_makes_a_booking_used() {
    for by_consumer in [false, true] {
        let mut world = serving(World::with_nodes(1));
        for _ in 0..3 {
            world.add_request("r", 1);
            world.wait(BOOKING_DURATION - SECOND);
            if by_consumer {
                world.add_pod_with("tiny", shape(&[]), |pod| {
                    (pod.node, pod.request) = (Some("n0".into()), Some("r".into()))
                });
                world.run();
                world.delete_pod("tiny");
            } else {
                let mut request = world.market.requests["r"].clone();
                request.deleting = true;
                world.put_request(request);
                world.run();
            }
            world.delete_request("r");
            world.wait(SECOND);
        }
        world.add_request("r", 1);
        assert_eq!(world.progress("r"), "TooManyUnusedBookings");
    }
}

#[test]
fn a_waiting_gang_that_gives_way_spares_the_pods_that_run() {
    let mut world = World::with_storage(&["a1", "a2", "a3"]);
    add_at(&mut world, "work", -1);
    world.run();
    world.add_gang_with_volumes("low", 2, "disk");
    world.run();
    world.add_group("urgent", 2);
    (0..2).for_each(|index| add_at(&mut world, &format!("urgent-{index}"), 1));
    world.wait(SECOND);
    assert_eq!(world.bound("urgent"), 2);
    assert_eq!(world.evicted, [""; 0]);
}
