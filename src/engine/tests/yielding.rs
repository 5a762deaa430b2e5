//! Plans that are too long for one scheduling cycle.

use std::time::Duration;

use super::preemption::HIGH;
use super::world::World;
use crate::model::{ObjectKey, Phase};
use crate::planner::PlannerConfig;
use crate::planner::tests::builders::{GPU, shape};

const A_WHILE: Duration = Duration::from_secs(60);
/// Enough for a lone pod, and not for a gang of many shapes.
const BUDGET: u64 = 200;

impl World {
    /// Its background plans end only when the test says so.
    fn with_budget(nodes: usize, steps: u64) -> Self {
        let mut world = Self::with_nodes(nodes);
        (world.market.config.cycle_budget, world.jobs_are_slow) = (steps, true);
        world.restart();
        world
    }

    /// Members that each need a node to themselves, and each have a shape of their own.
    fn add_slow_gang(&mut self, namespace: &str, name: &str, size: u32, priority: i32) {
        let key = |name: &str| ObjectKey::new(namespace, name);
        self.add_group_with(name, size, |group| group.key = key(name));
        for index in 0..size {
            let mut own = shape(&[(GPU, 8)]);
            own.tolerations.resize(index as usize, Default::default());
            let name = format!("{name}-{index}");
            self.add_pod_with(&name, own, |pod| {
                (pod.key, pod.priority) = (key(&name), priority)
            });
        }
    }

    /// A pod of another tenant.
    fn add_bystander(&mut self, name: &str, priority: i32) {
        let key = ObjectKey::new("bystander", name);
        self.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
            (pod.key, pod.priority) = (key, priority)
        });
    }

    /// Lets one job end, and returns whose it was.
    fn finish_one_job(&mut self) -> String {
        self.run();
        let namespace = self.jobs[0].namespace().to_string();
        self.finish_job();
        self.run();
        namespace
    }

    fn finish_all_jobs(&mut self) {
        self.jobs_are_slow = false;
        self.run();
    }

    /// Has a bystander take a node that the plan under way counts on.
    fn spoil_plan(&mut self, bystander: &str) {
        self.run();
        self.add_bystander(bystander, 0);
        assert_eq!(self.bound(bystander), 1);
        self.finish_one_job();
    }
}

#[test]
fn others_are_scheduled_while_a_long_plan_is_made_and_it_is_told_no_false_reason() {
    let mut world = World::with_budget(30, BUDGET);
    world.add_slow_gang("ns", "g", 20, 0);
    assert!(world.condition("g-0").starts_with("Planning: "));
    assert!(world.engine.steps_taken() < 5 * BUDGET);
    world.add_bystander("p", 0);
    assert_eq!(
        (world.bound("p"), world.bound("g"), world.phase("g")),
        (1, 0, Phase::Waiting)
    );
    world.finish_all_jobs();
    assert_eq!(
        (world.bound("g"), world.engine.plans_in_background()),
        (20, 0)
    );
}

#[test]
fn a_no_from_the_background_is_told_and_room_that_came_meanwhile_is_not_missed() {
    let mut world = World::with_budget(19, BUDGET);
    world.add_slow_gang("ns", "g", 20, 0);
    world.finish_all_jobs();
    assert!(world.condition("g-0").starts_with("Unschedulable: "));

    let mut world = World::with_budget(19, BUDGET);
    world.add_slow_gang("ns", "g", 20, 0);
    world.run();
    world.add_node("late");
    world.finish_all_jobs();
    world.wait(Duration::from_secs(1));
    assert_eq!(world.bound("g"), 20);
}

#[test]
fn a_gang_that_keeps_losing_its_plan_holds_back_lower_priority_and_nothing_else() {
    let mut world = World::with_budget(25, BUDGET);
    world.add_slow_gang("ns", "g", 20, HIGH);
    world.spoil_plan("a");
    world.spoil_plan("b");
    world.add_bystander("low", 0);
    assert_eq!((world.bound("g"), world.bound("low")), (0, 0));
    world.add_pod_with("equal", shape(&[]), |pod| pod.priority = HIGH);
    assert_eq!(world.bound("equal"), 1);
    world.finish_all_jobs();
    assert_eq!((world.bound("g"), world.bound("low")), (20, 1));
}

#[test]
fn a_namespace_with_many_long_plans_does_not_keep_another_waiting() {
    let mut world = World::with_budget(19, 2 * BUDGET);
    (0..5).for_each(|index| world.add_slow_gang("greedy", &format!("g{index}"), 20, 0));
    world.add_slow_gang("modest", "m", 20, 0);
    assert_eq!(
        [(); 2].map(|()| world.finish_one_job()),
        ["greedy", "modest"]
    );
    world.finish_all_jobs();
    let groups = ["g0", "g1", "g2", "g3", "g4", "m"];
    assert_eq!(groups.map(|it| world.phase(it)), [Phase::Unschedulable; 6]);
}

#[test]
fn a_gang_that_is_deleted_stops_its_job() {
    let mut world = World::with_budget(30, BUDGET);
    world.add_slow_gang("ns", "g", 20, 0);
    world.run();
    world.delete_group("g");
    world.run();
    let result = world.jobs.pop_front().unwrap().run();
    assert!(!result.is_answered() && result.steps() < BUDGET);
    world.engine.planning_done(result);
    assert_eq!(world.engine.plans_in_background(), 0);
}

#[test]
fn victims_that_were_chosen_in_the_background_are_evicted_unless_they_have_gone() {
    let mut world = World::with_budget(3, 1);
    (0..3).for_each(|it| world.add_running(&format!("low{it}"), &format!("n{it}"), 8, 0));
    world.add_node_group("spare", 3);
    world.add_gang_at("g", 3, HIGH);
    // There is no free room, and there would be on empty nodes. The third job looks for victims.
    (0..2).for_each(|_| _ = world.finish_one_job());
    world.delete_pod("low1");
    world.finish_all_jobs();
    world.wait(A_WHILE);
    assert_eq!(
        (world.bound("g"), world.victims()),
        (3, vec!["low0".into(), "low2".into()])
    );
    assert_eq!(world.market.requests_made, 0);
}

#[test]
fn a_large_gang_of_like_members_does_not_yield() {
    // A hundredth of the default budget, of 20,000 nodes, and of 50,000 members.
    let mut world = World::with_budget(200, PlannerConfig::default().cycle_budget / 100);
    world.add_group("g", 500);
    (0..500).for_each(|it| world.add_pod_with(&format!("g-{it}"), shape(&[(GPU, 1)]), |_| {}));
    assert_eq!((world.bound("g"), world.jobs.len()), (500, 0));
}

#[test]
fn a_purchase_is_planned_in_the_background_and_keeps_to_a_maximum_that_has_changed_since() {
    for (max_size, bound) in [(3, 3), (2, 0)] {
        let mut world = World::with_budget(0, 1);
        world.add_node_group("cloud", 3);
        world.add_gang("g", 3);
        world.run();
        while world.market.requests_made == 0 {
            world.finish_one_job();
        }
        assert_eq!((world.jobs.len(), world.cloud("cloud").size), (1, 0));
        world.edit_node_group("cloud", |group| group.max_size = max_size);
        world.finish_all_jobs();
        world.wait(A_WHILE);
        assert_eq!(
            (world.bound("g"), world.cloud("cloud").size as usize),
            (bound, bound)
        );
    }
}

#[test]
fn a_start_that_was_caught_half_bound_is_completed_before_other_work_however_long_it_is_planned() {
    let mut world = World::with_nodes(2);
    world.add_gang("g", 2);
    world.decide();
    world.answer_binding();
    world.add_bystander("rival", HIGH);
    world.edit_pod("rival", |pod| pod.never_preempts = true);
    (world.market.config.cycle_budget, world.jobs_are_slow) = (1, true);
    world.restart();
    assert_eq!(
        (world.bound("g"), world.engine.plans_in_background()),
        (1, 1)
    );
    world.finish_all_jobs();
    assert_eq!((world.bound("g"), world.bound("rival")), (2, 0));
}

#[test]
fn nothing_is_bought_for_room_that_has_come_free_during_the_plan() {
    let mut world = World::with_budget(1, 1);
    world.add_running("old", "n0", 8, 0);
    world.add_node_group("cloud", 1);
    world.add_request("r", 1);
    world.run();
    assert_eq!(world.jobs.len(), 1);
    world.delete_pod("old");
    world.finish_all_jobs();
    world.wait(A_WHILE);
    assert_eq!(world.cloud("cloud").bought, 0);
    assert_eq!(
        world.market.requests["r"].stored.booking.places[0].node,
        "n0"
    );
}

#[test]
fn a_namespace_whose_costly_cycles_find_no_room_has_the_next_in_the_background_for_a_while() {
    let mut world = World::with_budget(59, 100_000);
    world.add_slow_gang("greedy", "a", 60, 0);
    assert_eq!(
        (world.phase("a"), world.jobs.len()),
        (Phase::Unschedulable, 0)
    );
    let (failed_at, steps) = (world.now, world.engine.steps_taken());
    assert!(steps > 20_000, "{steps}");

    // That debt has run out when these have their cycles, all at once.
    for (namespace, name) in [("greedy", "b"), ("greedy", "c"), ("modest", "m")] {
        world.add_slow_gang(namespace, name, 60, 0);
    }
    assert!(world.now.since(failed_at) > Duration::from_millis(100));
    let phases = ["b", "c", "m"].map(|it| world.phase(it));
    assert_eq!(
        phases,
        [Phase::Unschedulable, Phase::Waiting, Phase::Unschedulable]
    );
    world.finish_all_jobs();
    assert_eq!(world.phase("c"), Phase::Unschedulable);
}
