//! Profiles, and the plugins in them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::preemption::HIGH;
use super::world::World;
use crate::extensions::{Loader, Registry};
use crate::model::CPU;
use crate::planner::tests::builders::{GPU, labels, node, shape};
use crate::plugin::{Error, MAX_SCORE, Node, Placement, Plugin, Pod, Usage, Verdict};

/// Does what a pod's label `do` says, and counts how often it is asked about a node.
#[derive(Clone, Default)]
struct Puppet {
    calls: Arc<AtomicU32>,
    mended: Arc<AtomicU32>,
}

impl Plugin for Puppet {
    fn classify(&self, pod: &Pod<'_>) -> Result<Option<String>, Error> {
        match pod.label("do") {
            Some("fail to classify") => Err("no idea".into()),
            order => Ok(order.map(String::from)),
        }
    }

    fn filter(&self, order: &str, node: &Node<'_>) -> Result<Verdict, Error> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        assert!(
            order != "panic" || self.mended.load(Ordering::Relaxed) > 0,
            "oops"
        );
        Ok(match order.strip_prefix("only ") {
            Some(only) if only != node.name() => Verdict::Refuse("node(s) were others".into()),
            _ => Verdict::Accept,
        })
    }

    fn score(&self, order: &str, node: &Node<'_>, usage: &Usage<'_>) -> Result<u32, Error> {
        Ok(match order {
            "lie later" if usage.requested(GPU) > 0 => MAX_SCORE + 1,
            _ => MAX_SCORE * u32::from(order.strip_prefix("prefer ") == Some(node.name())),
        })
    }

    fn score_placement(&self, order: &str, placement: &Placement<'_>) -> Result<u32, Error> {
        let is_wanted =
            |(node, _): (Node<'_>, u32)| node.label("rack") == order.strip_prefix("in ");
        match order {
            "fail to place" => Err("no domain".into()),
            _ => Ok(MAX_SCORE * u32::from(placement.nodes().all(is_wanted))),
        }
    }
}

impl World {
    /// Restarts with these fields in the profile of `muster`.
    pub fn with_profile(mut self, fields: &str, registry: &Registry) -> Self {
        let loader = Loader {
            registry,
            directory: Path::new(""),
            scheduler_names: &["muster".into()],
            scoring: &self.market.config.scoring,
        };
        let profiles = serde_saphyr::from_str(&format!("- {{schedulerName: muster, {fields}}}"));
        self.market.profiles = loader.load(profiles.unwrap()).unwrap().0;
        self.restart();
        self
    }

    /// After running. Empty if it has none.
    pub fn place_of(&mut self, pod: &str) -> String {
        self.run();
        self.pods[pod]
            .pod
            .node
            .as_deref()
            .unwrap_or_default()
            .into()
    }

    fn with_puppet(self, weight: u32) -> (Self, Puppet) {
        let (puppet, mut registry) = (Puppet::default(), Registry::default());
        let copy = puppet.clone();
        registry.add("puppet", move |()| Ok(copy.clone()));
        let plugins = format!("plugins: [{{name: puppet, weight: {weight}}}]");
        (self.with_profile(&plugins, &registry), puppet)
    }

    fn add_ordered(&mut self, name: &str, gpus: i128, priority: i32, order: &str) {
        self.add_pod_with(name, shape(&[(GPU, gpus)]), |pod| {
            (pod.labels, pod.priority) = (labels(&[("do", order)]), priority)
        });
    }

    fn add_ordered_pair(&mut self, gpus: i128, order: &str) {
        self.add_group("g", 2);
        for name in ["g-0", "g-1"] {
            self.add_ordered(name, gpus, 0, order);
        }
    }
}

#[test]
fn a_plugins_score_counts_by_its_weight() {
    // Packing GPUs is worth 6/8 of one weight here.
    for (weight, node) in [(0, "n0"), (1, "n1")] {
        let (mut world, _) = World::with_nodes(2).with_puppet(weight);
        world.add_running("old", "n0", 6, 0);
        world.add_ordered("new", 1, 0, "prefer n1");
        assert_eq!(world.place_of("new"), node);
    }
}

#[test]
fn a_profile_changes_the_built_in_scores() {
    for (scoring, expected) in [("{}", "n1"), ("{strategy: MostAllocated}", "n0")] {
        let mut world =
            World::with_nodes(0).with_profile(&format!("scoring: {scoring}"), &Registry::default());
        for name in ["n0", "n1"] {
            world.put_node(node(name, &[(CPU, 4000)]));
        }
        world.add_pod_with("old", shape(&[(CPU, 1000)]), |pod| {
            pod.node = Some("n0".into())
        });
        world.add_pod_with("new", shape(&[(CPU, 1000)]), |_| {});
        assert_eq!(world.place_of("new"), expected);
    }
}

#[test]
fn a_filter_runs_once_for_a_class_and_names_itself() {
    let (mut world, puppet) = World::with_nodes(50).with_puppet(1);
    (0..8).for_each(|index| world.add_ordered(&format!("p{index}"), 1, 0, "only n7"));
    assert_eq!([world.place_of("p0"), world.place_of("p7")], ["n7", "n7"]);
    // Once for each node, and once before each binding.
    assert_eq!(puppet.calls.load(Ordering::Relaxed), 50 + 8);
    world.add_ordered("last", 1, 0, "only n7");
    assert!(
        world
            .condition("last")
            .contains("49 node(s) were others (puppet)")
    );
}

#[test]
fn a_preemptor_evicts_only_where_the_filter_lets_it_run() {
    let (mut world, _) = World::with_full_nodes(3).with_puppet(1);
    world.add_ordered("urgent", 8, HIGH, "only n1");
    assert_eq!(world.place_of("urgent"), "n1");
    assert_eq!(world.evicted, ["low1"]);
}

#[test]
fn a_placement_score_chooses_the_domain() {
    for (order, rack) in [("in no rack", "r0"), ("in r1", "r1"), ("in r2", "r2")] {
        let (mut world, _) = World::with_racks(&[2, 3, 4]).with_puppet(1);
        world.add_ordered_pair(8, order);
        world.confine("g", &["rack"]);
        assert!(world.place_of("g-1").starts_with(rack), "{order}");
    }
}

#[test]
fn a_fault_fails_its_own_gang_whole_and_no_other() {
    for (order, why) in [
        ("fail to classify", "no idea"),
        ("panic", "it panicked: oops"),
        ("lie later", "it gave the score 101, and 100 is the highest"),
        ("fail to place", "no domain"),
    ] {
        let (mut world, _) = World::with_racks(&[3]).with_puppet(1);
        world.add_ordered_pair(1, order);
        world.confine("g", &["rack"]);
        world.add_ordered("other", 8, 0, "only r0n2");
        world.wait(Duration::from_secs(60));
        assert_eq!(
            world.condition("g-0"),
            format!("PluginFailed: plugin puppet failed: {why}")
        );
        assert_eq!((world.bound("g-"), world.bound("other")), (0, 1));
    }
}

#[test]
fn a_fault_evicts_and_buys_nothing_and_is_tried_again() {
    let (mut world, puppet) = World::with_full_nodes(3).with_puppet(1);
    world.add_node_group("more", 5);
    world.add_ordered("urgent", 8, HIGH, "panic");
    world.wait(Duration::from_secs(5));
    assert!(world.condition("urgent").starts_with("PluginFailed"));
    assert_eq!((world.evicted.len(), world.market.requests_made), (0, 0));
    assert_eq!(puppet.calls.load(Ordering::Relaxed), 1);

    puppet.mended.store(1, Ordering::Relaxed);
    world.wait(Duration::from_secs(10));
    assert_eq!(world.bound("urgent"), 1);
}
