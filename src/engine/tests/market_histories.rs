//! Random histories of buying. The market itself checks each provider call as it is made.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::world::World;
use crate::model::{PodPhase, ProviderError};
use crate::planner::tests::builders::{GPU, seeded, shape};

const GROUPS: [&str; 2] = ["a", "b"];
const MAX_SIZE: u32 = 4;

#[derive(Clone, Debug)]
enum Step {
    Gang(u32),
    Pod(i128),
    Request(i128, u32),
    DeletePod(Index),
    DeleteRequest(Index),
    Stock(usize, Option<u32>),
    Fault(usize, bool, bool),
    LoseMachine(usize, Index),
    Unreachable(usize, bool),
    Hasten(usize),
    Steps(u32),
    Wait(u64),
    Restart,
}

fn any_step() -> impl Strategy<Value = Step> {
    let gpus = || prop::sample::select(&[4, 8][..]);
    prop_oneof![
        2 => (2..5u32).prop_map(Step::Gang),
        2 => gpus().prop_map(Step::Pod),
        2 => (gpus(), 1..5u32).prop_map(|(gpus, count)| Step::Request(gpus, count)),
        2 => any::<Index>().prop_map(Step::DeletePod),
        1 => any::<Index>().prop_map(Step::DeleteRequest),
        1 => (0..2usize, prop::option::of(0..3u32)).prop_map(|(group, stock)| Step::Stock(group, stock)),
        1 => (0..2usize, any::<bool>(), any::<bool>()).prop_map(|(group, refused, lands)| Step::Fault(group, refused, lands)),
        1 => (0..2usize, any::<Index>()).prop_map(|(group, machine)| Step::LoseMachine(group, machine)),
        1 => (0..2usize, any::<bool>()).prop_map(|(group, is)| Step::Unreachable(group, is)),
        4 => (1..4usize).prop_map(Step::Hasten),
        6 => (1..12u32).prop_map(Step::Steps),
        4 => prop::sample::select(&[1, 3, 20, 40, 320, 700][..]).prop_map(Step::Wait),
        2 => Just(Step::Restart),
    ]
}

fn pick<T>(index: &Index, items: &BTreeMap<String, T>) -> Option<String> {
    items.keys().nth(index.index(items.len().max(1))).cloned()
}

fn take(world: &mut World, serial: usize, step: &Step) {
    match *step {
        Step::Gang(size) => world.add_gang(&format!("g{serial}"), size),
        Step::Pod(gpus) => world.add_pod_with(&format!("p{serial}"), shape(&[(GPU, gpus)]), |_| {}),
        Step::Request(gpus, count) => world.add_request_with(
            &format!("r{serial}"),
            &[(shape(&[(GPU, gpus)]), count)],
            |_| {},
        ),
        Step::DeletePod(pod) => pick(&pod, &world.pods)
            .iter()
            .for_each(|name| world.delete_pod(name)),
        Step::DeleteRequest(request) => pick(&request, &world.market.requests)
            .iter()
            .for_each(|name| world.delete_request(name)),
        Step::Stock(group, stock) => world.cloud(GROUPS[group]).stock = stock,
        Step::Fault(group, refused, lands) => {
            let fault = if refused {
                (ProviderError::Refused("no".into()), false)
            } else {
                (ProviderError::Unknown("?".into()), lands)
            };
            world.cloud(GROUPS[group]).faults.push_back(fault);
        }
        Step::LoseMachine(group, machine) => {
            let machines = &mut world.cloud(GROUPS[group]).machines;
            if !machines.is_empty() {
                machines.remove(machine.index(machines.len()));
            }
        }
        Step::Unreachable(group, is) => world.cloud(GROUPS[group]).unreachable = is,
        Step::Hasten(index) => {
            world.decide();
            world.market.hasten(index);
            world.step();
        }
        Step::Steps(count) => (0..count).for_each(|_| _ = world.step()),
        Step::Wait(seconds) => world.wait(Duration::from_secs(seconds)),
        Step::Restart => world.restart(),
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn all_that_can_be_bought_for_runs_and_nothing_leaks(steps in prop::collection::vec(any_step(), 5..40), unlabelled in any::<bool>()) {
        let hours = Duration::from_secs(2 * 3600);
        let mut world = World::with_nodes(0);
        GROUPS.iter().for_each(|name| world.add_node_group(name, MAX_SIZE));
        world.cloud("b").unlabelled = unlabelled;
        for (serial, step) in steps.iter().enumerate() {
            take(&mut world, serial, step);
            for (_, node) in world.engine.cluster.nodes() {
                let holds = world.engine.cluster.find(&node.spec.name).is_none_or(|_| node.usage.requested.get(GPU) <= 8);
                prop_assert!(holds, "{} is overbooked", node.spec.name);
            }
        }

        for name in GROUPS {
            let cloud = world.cloud(name);
            (cloud.stock, cloud.unreachable) = (None, false);
            cloud.faults.clear();
        }
        world.market.requests.keys().filter(|name| name.starts_with('r')).cloned().collect::<Vec<_>>().iter().for_each(|name| world.delete_request(name));
        world.wait(hours);
        let active = || world.pods.values().map(|observed| &observed.pod).filter(|pod| pod.phase == PodPhase::Active);
        let busy = world.nodes.keys().filter(|name| active().any(|pod| pod.node.as_deref() == Some(name))).count();
        prop_assert_eq!(busy, world.nodes.len(), "an idle node is left");
        let headroom = 2 * MAX_SIZE as usize - busy;
        for pod in active().filter(|pod| pod.node.is_none()) {
            let members = || active().filter(|other| other.uid == pod.uid || (other.group.is_some() && other.group == pod.group));
            let minimum = pod.group.as_ref().map_or(1, |group| world.groups[group.as_str()].min_count as usize);
            let lacking = members().filter(|member| member.node.is_none()).count();
            prop_assert!(members().count() < minimum || lacking > headroom, "{} could be bought for", pod.key);
        }

        world.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| world.delete_pod(name));
        world.wait(hours);
        prop_assert_eq!((world.nodes.len(), world.cloud("a").size, world.cloud("b").size), (0, 0, 0));
        prop_assert_eq!((world.engine.cluster.nodes().count(), world.engine.cluster.hold_count()), (0, 0));
        prop_assert!(world.market.requests.is_empty() && world.market.templates.values().all(|template| template.copied.is_none()));
        prop_assert!(world.market.groups.values().all(|group| !group.has_finalizer));
    }
}
