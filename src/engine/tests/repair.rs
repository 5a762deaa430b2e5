//! Dead and stuck machines are replaced, and nothing else is.

use std::time::Duration;

use super::claims::own_claim;
use super::market::{SCALE_DOWN_AFTER, TIMEOUT};
use super::world::World;
use crate::model::{Allocation, Ending, NodeSpec, NodeTerm, Operator};
use crate::planner::tests::builders::{GPU, shape};

const A_WHILE: Duration = Duration::from_secs(150);
const GRACE: Duration = Duration::from_secs(30);

/// The node stops answering, and the node controller evicts its pod, which cannot end.
fn kill(world: &mut World, index: u32) {
    let since = world.now;
    world.cloud("a").dead.push((format!("a.{index}"), since));
    world.terminate(&format!("on.{index}"), GRACE);
}

#[test]
fn a_dead_node_is_replaced_at_the_maximum_also_across_a_restart() {
    let mut world = World::with_busy_nodes(2, 2);
    kill(&mut world, 1);
    world.add_pod("replacement");
    world.wait(TIMEOUT - GRACE);
    world.restart();
    world.run();
    assert_eq!(
        (world.node_names(), world.health("a")),
        (vec!["a.1", "a.2"], "UnreadyNodes")
    );
    world.wait(A_WHILE);
    assert_eq!((world.bound("replacement"), world.cloud("a").peak), (1, 2));
    assert_eq!(
        (world.node_names(), world.health("a")),
        (vec!["a.2", "a.3"], "")
    );
}

#[test]
fn a_dead_node_stays_for_a_pod_that_waits_for_it_or_for_an_administrator() {
    let edits: [fn(&mut World, &mut NodeSpec); 3] = [
        |world, _| world.edit_pod("on.1", |pod| (pod.deleting, pod.grace_ends) = (false, None)),
        |_, node| node.exempt = true,
        |_, node| node.cordoned = true,
    ];
    for edit in edits {
        let mut world = World::with_busy_nodes(1, 1);
        kill(&mut world, 1);
        let mut node = world.nodes["a.1"].clone();
        edit(&mut world, &mut node);
        world.put_node(node);
        world.wait(10 * TIMEOUT);
        assert_eq!(world.node_names(), ["a.1"]);
    }
}

#[test]
fn nothing_is_replaced_while_too_many_nodes_are_unready() {
    let mut world = World::with_busy_nodes(4, 4);
    (1..=3).for_each(|index| kill(&mut world, index));
    world.wait(10 * TIMEOUT);
    assert_eq!(
        (world.nodes.len(), world.health("a")),
        (4, "TooManyUnreadyNodes")
    );
    world.cloud("a").dead.truncate(1);
    world.wait(A_WHILE);
    assert_eq!(world.node_names(), ["a.2", "a.3", "a.4"]);
}

#[test]
fn nor_while_most_of_the_cluster_is() {
    let mut world = World::with_busy_nodes(3, 3);
    for name in ["x", "y", "z"] {
        let (name, ready_changed) = (name.into(), Some(world.now));
        world.put_node(NodeSpec {
            name,
            ready_changed,
            ..NodeSpec::default()
        });
    }
    kill(&mut world, 1);
    world.wait(10 * TIMEOUT);
    assert_eq!(
        (world.cloud("a").size, world.health("a")),
        (3, "TooManyUnreadyNodes")
    );
}

#[test]
fn at_the_providers_minimum_the_replacement_comes_first() {
    let mut world = World::with_busy_nodes(1, 2);
    world.cloud("a").min_size = 1;
    kill(&mut world, 1);
    world.wait(TIMEOUT + A_WHILE);
    assert_eq!(
        (world.cloud("a").bought, world.node_names()),
        (1, vec!["a.2"])
    );
}

#[test]
fn a_machine_that_never_registers_is_replaced_whoever_ordered_it() {
    for has_failed in [false, true] {
        let mut world = World::with_busy_nodes(1, 2);
        let cloud = world.cloud("a");
        cloud.size = 2;
        (if has_failed {
            &mut cloud.failed
        } else {
            &mut cloud.silent
        })
        .push("a.2".into());
        world.add_pod("p");
        world.wait(if has_failed { A_WHILE } else { TIMEOUT } + 2 * A_WHILE);
        assert_eq!((world.bound("p"), world.cloud("a").decreases), (1, 0));
        assert_eq!(world.node_names(), ["a.1", "a.3"]);
    }
}

#[test]
fn a_machine_whose_busy_node_spells_its_id_otherwise_stays() {
    let mut world = World::with_busy_nodes(1, 1);
    let provider_id = Some("other:///A.1".into());
    world.put_node(NodeSpec {
        provider_id,
        ..world.nodes["a.1"].clone()
    });
    world.wait(10 * TIMEOUT);
    assert_eq!(
        (world.node_names(), world.health("a")),
        (vec!["a.1"], "UnregisteredMachines")
    );
}

#[test]
fn a_cordoned_node_is_not_usable_and_not_removed_for_being_idle() {
    let mut world = World::with_busy_nodes(1, 2);
    world.delete_pod("on.1");
    world.put_node(NodeSpec {
        cordoned: true,
        ..world.nodes["a.1"].clone()
    });
    world.wait(3 * SCALE_DOWN_AFTER);
    assert_eq!(
        (world.node_names(), world.market.reports["a"].usable),
        (vec!["a.1"], 0)
    );
    world.add_pod("p");
    world.wait(A_WHILE);
    assert_eq!(world.pods["p"].pod.node.as_deref(), Some("a.2"));
}

#[test]
fn a_daemon_sets_claim_keeps_no_node_and_any_other_does() {
    for is_daemons in [true, false] {
        let mut world = World::with_busy_nodes(1, 1);
        world.delete_pod("on.1");
        world.add_pod_with("monitor", shape(&[]), |pod| {
            (pod.node, pod.ambient, pod.claims) =
                (Some("a.1".into()), true, vec![own_claim("monitor")]);
        });
        world.add_claim_of("monitor");
        let user = world.pods["monitor"].pod.uid.clone();
        world.edit_claim("monitor", |claim| {
            let name = vec![Operator::In(vec!["a.1".into()])];
            let nodes = Some(vec![NodeTerm {
                name,
                ..NodeTerm::default()
            }]);
            claim.allocation = Some(Allocation {
                nodes,
                ..Allocation::default()
            });
            claim.reserved_for = Vec::from_iter(is_daemons.then_some(user));
        });
        world.wait(SCALE_DOWN_AFTER + A_WHILE);
        assert_eq!(world.cloud("a").size, u32::from(!is_daemons));
    }
}

#[test]
fn lost_room_that_no_group_replaces_in_time_ends_the_request_so_that_kueue_retries() {
    let mut world = World::with_nodes(1);
    for name in ["a", "b", "c"] {
        world.add_node_group(name, 1);
        world.cloud(name).stock = Some(0);
    }
    world.add_request("r", 1);
    assert_eq!(world.progress("r"), "CapacityIsFound");
    world.add_pod_with("stranger", shape(&[(GPU, 8)]), |pod| {
        pod.node = Some("n0".into())
    });
    world.wait(TIMEOUT + A_WHILE);
    world.restart();
    world.wait(TIMEOUT - A_WHILE - GRACE);
    assert_eq!(
        (world.progress("r").as_str(), world.ending("r")),
        ("CapacityIsBeingReplaced", None)
    );
    world.wait(2 * GRACE);
    assert_eq!(
        world.ending("r"),
        Some((Ending::Failed, "CapacityRevoked".into()))
    );
    world.wait(A_WHILE);
    assert!(world.market.clouds.values().all(|cloud| cloud.size == 0));
}

#[test]
fn a_stuck_machine_at_the_providers_minimum_is_replaced_too() {
    let mut world = World::with_busy_nodes(1, 3);
    let cloud = world.cloud("a");
    (cloud.size, cloud.min_size, cloud.silent) = (2, 2, vec!["a.2".into()]);
    world.wait(TIMEOUT + 4 * A_WHILE);
    assert_eq!(
        (world.cloud("a").size, world.node_names()),
        (2, vec!["a.1", "a.3"])
    );
}
