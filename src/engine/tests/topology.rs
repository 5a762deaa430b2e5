//! Gangs that stay within topology domains.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;

use super::market::TIMEOUT;
use super::world::World;
use crate::engine::Provisioning;
use crate::model::{Level, NodeSpec, Phase, PodPhase, Topology};
use crate::planner::tests::builders::{GPU, labels, node, seeded, shape};

const A_WHILE: Duration = Duration::from_secs(60);

impl World {
    /// Racks `r0`, `r1` and so on, of so many nodes each, two racks to a zone. Nodes are `r0n0` and so on.
    pub fn with_racks(sizes: &[usize]) -> Self {
        let mut world = Self::with_nodes(0);
        for (rack, size) in sizes.iter().enumerate() {
            for index in 0..*size {
                world.put_node(NodeSpec {
                    labels: labels(&[
                        ("zone", &format!("z{}", rack / 2)),
                        ("rack", &format!("r{rack}")),
                    ]),
                    ..node(&format!("r{rack}n{index}"), &[(GPU, 8)])
                });
            }
        }
        world
    }

    /// A key that ends in `?` is preferred.
    pub fn confine(&mut self, group: &str, keys: &[&str]) {
        let level = |key: &&str| Level {
            key: key.trim_end_matches('?').into(),
            required: !key.ends_with('?'),
        };
        self.edit_group(group, |group| {
            group.topology = Topology(keys.iter().map(level).collect())
        });
    }

    /// The values of a label on the nodes of the pods whose name begins so, after running.
    pub fn domains(&mut self, prefix: &str, key: &str) -> Vec<String> {
        self.run();
        let pods = self
            .pods
            .iter()
            .filter(|(name, _)| name.starts_with(prefix));
        let nodes = pods.filter_map(|(_, observed)| self.nodes.get(observed.pod.node.as_deref()?));
        let values = nodes.map(|node| node.labels.get(key).map_or("", |value| value).to_owned());
        values.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn add_node_group_in(&mut self, rack: &str, max_size: u32) {
        self.add_node_group(rack, max_size);
        self.edit_node_group(rack, |group| {
            group.template.labels = labels(&[("rack", rack)])
        });
    }
}

fn gang_in(racks: &[usize], size: u32, keys: &[&str]) -> World {
    let mut world = World::with_racks(racks);
    world.add_gang("g", size);
    world.confine("g", keys);
    world
}

#[test]
fn a_gang_takes_the_tightest_domain_that_holds_it() {
    assert_eq!(
        gang_in(&[2, 6, 4, 3], 4, &["rack"]).domains("g", "rack"),
        ["r2"]
    );
}

#[test]
fn a_gang_that_no_domain_holds_names_the_closest() {
    let mut world = gang_in(&[2, 3, 1], 4, &["rack"]);
    world.add_node("unlabelled");
    assert_eq!(
        (world.bound("g"), world.phase("g")),
        (0, Phase::Unschedulable)
    );
    assert_eq!(
        world.condition("g-0"),
        "Unschedulable: the gang needs room for 4 members in one rack; in the best, r1, it found it for 3. \
         There, 0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    );
    world.put_node(NodeSpec {
        name: "r1n3".into(),
        ..world.nodes["r1n0"].clone()
    });
    assert_eq!(world.domains("g", "rack"), ["r1"]);

    let mut world = gang_in(&[4], 2, &["switch"]);
    assert!(
        world
            .condition("g-0")
            .ends_with("in one switch, and no node has that label.")
    );
}

#[test]
fn more_members_placed_beats_a_tighter_fit() {
    let mut world = gang_in(&[2, 9], 4, &["rack"]);
    world.edit_group("g", |group| group.min_count = 2);
    assert_eq!(
        (world.bound("g"), world.domains("g", "rack")),
        (4, vec!["r1".into()])
    );
}

#[test]
fn running_members_pin_the_domain_also_after_a_restart() {
    let mut world = gang_in(&[2, 5], 2, &["rack"]);
    assert_eq!(world.domains("g", "rack"), ["r0"]);
    let lost = world.nodes[world.pods["g-0"].pod.node.as_deref().unwrap()].clone();
    world.put_node(NodeSpec {
        cordoned: true,
        ..lost.clone()
    });
    world.end("g-0", PodPhase::Failed);
    world.add_pod("g-new");
    world.restart();
    assert!(
        world
            .condition("g-new")
            .contains("in rack r0, where its others run")
    );
    world.put_node(lost);
    assert_eq!(world.domains("g-new", "rack"), ["r0"]);
}

#[test]
fn levels_nest_so_that_racks_of_one_name_in_two_zones_are_two() {
    let mut world = gang_in(&[1, 0, 1], 2, &["zone", "rack"]);
    let renamed = labels(&[("zone", "z1"), ("rack", "r0")]);
    world.put_node(NodeSpec {
        labels: renamed,
        ..world.nodes["r2n0"].clone()
    });
    assert_eq!(world.bound("g"), 0);
}

#[test]
fn a_preferred_level_inside_a_required_one_takes_the_fewest_domains() {
    assert_eq!(
        gang_in(&[2, 2, 1, 4], 4, &["zone", "rack?"]).domains("g", "rack"),
        ["r3"]
    );
    assert_eq!(
        gang_in(&[2, 3, 4, 0], 5, &["zone", "rack?"]).domains("g", "rack"),
        ["r0", "r1"]
    );
    // The second is the smallest that does.
    assert_eq!(
        gang_in(&[1, 5, 4, 2], 7, &["rack?"]).domains("g", "rack"),
        ["r1", "r3"]
    );
}

#[test]
fn a_preference_uses_unlabelled_nodes_last_and_replacements_join_the_others() {
    let mut world = gang_in(&[1, 2], 2, &["rack?"]);
    (0..3).for_each(|index| world.add_node(&format!("n{index}")));
    assert_eq!(world.domains("g", "rack"), ["r1"]);
    world.delete_pod("g-0");
    world.add_pod("g-new");
    assert_eq!(world.domains("g", "rack"), ["r1"]);
    world.add_gang("h", 4);
    world.confine("h", &["rack?"]);
    assert_eq!(world.bound("h"), 4);
}

#[test]
fn shapes_that_compete_do_not_make_a_small_domain_look_large_enough() {
    for mode in ["rack", "rack?"] {
        let mut world = gang_in(&[3, 5], 3, &[mode]);
        world.add_pod_with("g-leader", shape(&[(GPU, 7)]), |_| {});
        world.edit_group("g", |group| group.min_count = 4);
        assert_eq!(
            (world.bound("g"), world.domains("g", "rack")),
            (4, vec!["r1".into()])
        );
    }
}

#[test]
fn nodes_are_bought_in_the_one_domain_that_needs_fewest() {
    let mut world = gang_in(&[1, 2], 4, &["rack"]);
    ["r0", "r1"]
        .into_iter()
        .for_each(|rack| world.add_node_group_in(rack, 9));
    world.wait(A_WHILE);
    assert_eq!(
        (world.bound("g"), world.domains("g", "rack")),
        (4, vec!["r1".into()])
    );
    assert_eq!((world.cloud("r0").bought, world.cloud("r1").bought), (0, 2));
}

#[test]
fn nothing_is_bought_if_no_one_domain_can_be_filled() {
    let mut world = gang_in(&[], 4, &["rack"]);
    ["r0", "r1"]
        .into_iter()
        .for_each(|rack| world.add_node_group_in(rack, 3));
    world.add_node_group("anywhere", 9);
    world.wait(A_WHILE);
    assert_eq!(world.market.requests_made, 0);
    let condition = world.condition("g-0");
    assert!(
        condition
            .contains("room for 3 of 4 in rack=r0. Node group r0 would exceed its maximum of 3"),
        "{condition}"
    );
    world.edit_node_group("r1", |group| group.max_size = 4);
    world.wait(A_WHILE);
    assert_eq!(world.domains("g", "rack"), ["r1"]);
}

#[test]
fn a_stockout_moves_the_whole_order_to_another_domain() {
    let mut world = gang_in(&[], 3, &["rack"]);
    ["r0", "r1"]
        .into_iter()
        .for_each(|rack| world.add_node_group_in(rack, 9));
    world.cloud("r0").stock = Some(2);
    world.wait(TIMEOUT + 3 * A_WHILE);
    assert_eq!(
        (world.bound("g"), world.domains("g", "rack")),
        (3, vec!["r1".into()])
    );
    assert_eq!((world.cloud("r0").size, world.cloud("r1").bought), (0, 3));
}

#[test]
fn a_replacement_buys_only_where_its_gang_runs() {
    let mut world = gang_in(&[0, 2], 2, &["rack"]);
    world.run();
    ["r0", "r1"]
        .into_iter()
        .for_each(|rack| world.add_node_group_in(rack, 9));
    world.delete_node(world.pods["g-0"].pod.node.clone().unwrap().as_str());
    world.delete_pod("g-0");
    world.add_pod("g-new");
    world.wait(A_WHILE);
    assert_eq!(
        (
            world.bound("g"),
            world.cloud("r0").bought,
            world.cloud("r1").bought
        ),
        (2, 0, 1)
    );
}

#[test]
fn another_autoscaler_is_asked_for_the_closest_domain() {
    let mut world = gang_in(&[1, 2], 4, &["rack"]);
    world.market.mode = Provisioning::External;
    world.restart();
    world.wait(A_WHILE);
    let selectors: Vec<_> = world
        .market
        .templates
        .values()
        .map(|template| &template.shape.node_selector)
        .collect();
    assert_eq!(
        (selectors, world.market.requests_made),
        (vec![&labels(&[("rack", "r1")])], 1)
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_fewest_domains_are_used(racks in prop::collection::vec(0..6usize, 1..7), size in 1..12u32, required in any::<bool>()) {
        let mut world = gang_in(&racks, size, &[if required { "rack" } else { "rack?" }]);
        let subsets = (0..1u32 << racks.len()).filter(|subset| {
            let room = racks.iter().enumerate().map(|(rack, nodes)| nodes * (subset >> rack & 1) as usize);
            room.sum::<usize>() >= size as usize
        });
        let fewest = subsets.map(u32::count_ones).min().filter(|fewest| !required || *fewest == 1);
        prop_assert_eq!(world.domains("g", "rack").len() as u32, fewest.unwrap_or(0));
        prop_assert_eq!(world.bound("g") as u32, fewest.map_or(0, |_| size));
    }
}
