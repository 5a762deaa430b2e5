//! Gangs that ask for capacity by themselves.

use std::time::Duration;

use super::cloud::{Cloud, LISTING_LAG};
use super::market::{BOOT, TIMEOUT};
use super::world::{BOOKING_DURATION, World};
use crate::engine::{Effect, Event, Kind, Provisioning};
use crate::model::{
    Acceptor, Condition, Ending, NodeSpec, Origin, Phase, PodPhase, Provisioned, RequestClass,
};
use crate::planner::tests::builders::{GPU, shape};

const SECOND: Duration = Duration::from_secs(1);
const A_WHILE: Duration = Duration::from_secs(60);

#[test]
fn a_gang_gets_exactly_its_nodes_and_starts_when_the_last_is_usable() {
    let mut world = World::with_node_group(9);
    world.cloud("a").stagger = 10 * SECOND;
    world.add_gang("g", 4);
    world.edit_group("g", |group| group.min_count = 3);
    world.wait(BOOT + 19 * SECOND);
    assert_eq!(
        (world.bound("g"), world.phase("g")),
        (0, Phase::Provisioning)
    );
    assert!(
        world
            .condition("g-0")
            .starts_with("WaitingForCapacity: waiting for ProvisioningRequest g-")
    );
    world.wait(2 * SECOND);
    assert_eq!(
        (
            world.bound("g"),
            world.cloud("a").bought,
            world.market.requests_made
        ),
        (3, 4, 2),
        "the member above the minimum asks once the gang has started"
    );

    world.wait(BOOKING_DURATION + 2 * A_WHILE);
    assert_eq!(
        (
            world.bound("g"),
            world.cloud("a").bought,
            world.market.requests_made
        ),
        (4, 4, 2),
        "the member beyond the minimum buys afterwards"
    );
    assert_eq!(
        (world.market.requests.len(), world.market.templates.len()),
        (0, 0)
    );
}

#[test]
fn a_gang_that_cannot_be_bought_for_names_the_limit() {
    let mut world = World::with_node_group(3);
    world.add_gang("g", 4);
    world.wait(A_WHILE);
    assert_eq!(
        (world.phase("g"), world.cloud("a").bought),
        (Phase::Unschedulable, 0)
    );
    let waiting = world.reports["g"].waiting.clone().unwrap();
    assert!(
        waiting
            .message
            .ends_with("Node group a would exceed its maximum of 3 (maxSize)."),
        "{waiting:?}"
    );
    assert!(world.condition("g-0").starts_with("WaitingForCapacity"));

    world.edit_group("g", |group| group.min_count = 3);
    world.wait(A_WHILE);
    assert_eq!((world.bound("g"), world.cloud("a").bought), (3, 3));
}

#[test]
fn deleting_a_gang_or_finding_room_cancels_its_order() {
    let delete = |world: &mut World| world.delete_group("g");
    let find_room = |world: &mut World| {
        ["n1", "n2"]
            .into_iter()
            .for_each(|name| world.add_node(name))
    };
    for end in [delete, find_room] {
        let mut world = World::with_node_group(9);
        world.add_gang("g", 2);
        world.wait(SECOND);
        end(&mut world);
        world.wait(LISTING_LAG + 20 * SECOND);
        assert_eq!((world.cloud("a").bought, world.cloud("a").size), (2, 0));
        assert_eq!(
            (world.market.requests.len(), world.market.templates.len()),
            (0, 0)
        );
    }
}

#[test]
fn a_member_that_is_replaced_during_the_order_does_not_order_again() {
    let mut world = World::with_node_group(9);
    world.add_gang("g", 2);
    world.wait(SECOND);
    world.delete_pod("g-0");
    world.wait(5 * SECOND);
    world.add_pod("g-new");
    world.wait(A_WHILE);
    assert_eq!((world.bound("g"), world.cloud("a").bought), (2, 2));
}

#[test]
fn a_replacement_buys_only_its_own_node() {
    let mut world = World::with_node_group(9);
    world.add_gang("g", 2);
    world.wait(A_WHILE);
    world.end("g-0", PodPhase::Failed);
    let node = world.pods["g-0"].pod.node.clone().unwrap();
    world.put_node(NodeSpec {
        cordoned: true,
        ..world.nodes[node.as_str()].clone()
    });
    world.add_pod("g-new");
    world.wait(A_WHILE);
    assert_eq!((world.bound("g-new"), world.cloud("a").bought), (1, 3));
}

#[test]
fn lone_pods_share_a_request_for_as_many_as_can_be_had() {
    let mut world = World::with_node_group(3);
    (0..5).for_each(|index| world.add_pod(&format!("p{index}")));
    world.wait(A_WHILE);
    assert_eq!((world.bound("p"), world.market.requests_made), (3, 1));
    let condition = world.condition("p4");
    assert!(
        condition.starts_with("Unschedulable") && condition.contains("maximum of 3"),
        "{condition}"
    );
    world.edit_node_group("a", |group| group.max_size = 9);
    world.wait(A_WHILE);
    assert_eq!((world.bound("p"), world.cloud("a").bought), (5, 5));
}

#[test]
fn a_change_of_node_groups_does_not_cut_a_batch_short() {
    let mut world = World::with_node_group(3);
    world.add_pod("p0");
    world.run();
    world.edit_node_group("a", |group| group.max_size = 9);
    world.run();
    world.add_pod("p1");
    world.wait(A_WHILE);
    assert_eq!((world.bound("p"), world.market.requests_made), (2, 1));
}

#[test]
fn lone_pods_keep_the_nodes_that_a_stockout_delivers_and_buy_none_for_those_that_left() {
    let mut world = World::with_node_group(9);
    *world.cloud("a") = Cloud::default();
    world.cloud("a").stock = Some(2);
    (0..4).for_each(|index| world.add_pod(&format!("p{index}")));
    world.wait(SECOND);
    world.delete_pod("p3");
    world.wait(SECOND);
    assert_eq!(world.cloud("a").size, 3);
    world.wait(TIMEOUT + A_WHILE);
    assert_eq!((world.bound("p"), world.cloud("a").size), (2, 2));
}

#[test]
fn those_who_opt_out_or_consume_a_request_make_none() {
    let mut world = World::with_node_group(9);
    world.add_gang("out", 2);
    world.edit_group("out", |group| group.provisioning = None);
    world.add_pod_with("queued", shape(&[(GPU, 8)]), |pod| {
        pod.request = Some("kueues".into())
    });
    world.wait(A_WHILE);
    assert_eq!(world.market.requests_made, 0);
    assert!(world.condition("out-0").starts_with("Unschedulable"));
}

#[test]
fn without_the_crd_a_gang_says_so() {
    let mut world = World::with_node_group(9);
    world.engine.handle(Event::Absent(Kind::Request));
    world.add_gang("g", 2);
    assert!(world.condition("g-0").contains("CRD is not installed"));
    world.relist();
    assert_eq!(world.phase("g"), Phase::Provisioning);
}

#[test]
fn an_external_autoscalers_yes_is_no_node_and_its_failure_is_retried() {
    let mut world = World::with_nodes(0);
    world.market.mode = Provisioning::External;
    world.restart();
    world.add_gang("g", 2);
    world.run();
    let mut request = world.market.requests.values().next().unwrap().clone();
    assert_eq!(request.stored.acceptor, None);

    request.stored.acceptor = Some(Acceptor::Other);
    request.stored.provisioned = Some((
        Provisioned {
            holds: true,
            condition: Condition::default(),
        },
        world.now,
    ));
    world.put_request(request.clone());
    world.add_node("n1");
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.bound("g"),
            world.phase("g"),
            world.market.requests_made
        ),
        (0, Phase::Provisioning, 1)
    );

    request.stored.ended = Some((Ending::Failed, Condition::default()));
    world.put_request(request);
    world.wait(A_WHILE);
    assert_eq!(
        (world.market.requests.len(), world.market.requests_made),
        (1, 2)
    );
    world.add_node("n2");
    assert_eq!((world.bound("g"), world.market.requests.len()), (2, 0));
}

#[test]
fn a_gang_that_has_lost_a_member_is_not_bought_for_later() {
    let mut world = World::with_node_group(3);
    world.add_gang("g", 4);
    world.wait(A_WHILE);
    world.delete_pod("g-0");
    world.wait(A_WHILE);
    world.edit_node_group("a", |group| group.max_size = 9);
    world.wait(A_WHILE);
    assert_eq!(
        (world.cloud("a").bought, world.market.requests.len()),
        (0, 0)
    );
}

#[test]
fn a_refused_request_is_made_anew_if_its_template_goes_or_the_class_changes() {
    let lose_template = |world: &mut World| {
        let name = world.market.templates.keys().next().unwrap().clone();
        world.delete_template(&name);
    };
    let change_class = |world: &mut World| {
        world.edit_group("g", |group| {
            group.provisioning = Some(RequestClass::CheckCapacity)
        })
    };
    for change in [lose_template, change_class] {
        let mut world = World::with_node_group(1);
        world.add_gang("g", 2);
        world.wait(A_WHILE);
        change(&mut world);
        world.wait(10 * A_WHILE);
        assert_eq!(
            (world.market.requests.len(), world.market.requests_made),
            (1, 2)
        );
    }
}

#[test]
fn a_request_of_a_class_that_nobody_serves_is_replaced_when_the_class_changes() {
    let mut world = World::with_node_group(9);
    world.add_gang("g", 2);
    for class in [
        RequestClass::Other("queued".into()),
        RequestClass::AtomicScaleUp,
    ] {
        world.edit_group("g", |group| group.provisioning = Some(class));
        world.wait(A_WHILE);
    }
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn pods_whose_capacity_check_is_refused_come_to_rest() {
    let mut world = World::with_node_group(9);
    world.add_gang("g", 1);
    world.edit_group("g", |group| {
        (group.basic, group.provisioning) = (true, Some(RequestClass::CheckCapacity))
    });
    world.wait(10 * A_WHILE);
    assert_eq!(world.market.requests_made, 1);
}

#[test]
fn a_request_in_another_namespace_does_not_speak_for_a_gang() {
    let mut world = World::with_node_group(9);
    world.add_gang("g", 2);
    let origin = Origin::Gang(world.groups["g"].uid.clone());
    world.add_request_with("copy", &[(shape(&[]), 1)], |request| {
        (request.origin, request.key.namespace) = (origin, "other".into())
    });
    world.wait(A_WHILE);
    assert_eq!(world.bound("g"), 2);
}

#[test]
fn binding_a_batch_reports_its_request_once_for_each_burst() {
    let mut world = World::with_node_group(9);
    (0..40).for_each(|index| world.add_pod_with(&format!("p{index}"), shape(&[(GPU, 1)]), |_| {}));
    world.wait(SECOND);
    for node in world.nodes.clone().into_values() {
        let allocatable = world.market.groups["a"].template.allocatable.clone();
        world.put_node(NodeSpec {
            ready: true,
            taints: Vec::new(),
            allocatable,
            ..node
        });
    }
    while world.engine.attempt_next().is_some() {}
    let effects = world.engine.take_effects();
    let count = |is: fn(&Effect) -> bool| effects.iter().filter(|effect| is(effect)).count();
    assert_eq!(count(|effect| matches!(effect, Effect::Bind(_))), 40);
    assert_eq!(
        count(|effect| matches!(effect, Effect::ReportRequest(_))),
        1
    );
}
