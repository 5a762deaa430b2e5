//! Where pods go that are no gang: the replicas of a service, and a Job's retries.

use std::collections::BTreeSet;
use std::time::Duration;

use super::jobs::gpus;
use super::world::{World, key};
use crate::engine::{Event, Object, ObjectId};
use crate::model::{CPU, HOSTNAME_LABEL, KubeletRefusal, Labels, PodPhase, Shape};
use crate::planner::tests::builders::{GPU, node, shape};

fn web() -> Labels {
    Labels::default().with("app", "web".into())
}

fn add_replicas(world: &mut World, count: usize, shape: &Shape) {
    (0..count).for_each(|index| {
        world.add_pod_with(&format!("web{index}"), shape.clone(), |pod| {
            pod.labels = web()
        })
    });
    world.put_other(Object::Service(key("web"), web()));
}

fn nodes_of(world: &mut World, prefix: &str) -> BTreeSet<String> {
    world.run();
    let own = world.pods.iter().filter(|it| it.0.starts_with(prefix));
    own.filter_map(|it| Some(it.1.pod.node.as_ref()?.to_string()))
        .collect()
}

#[test]
fn replicas_without_gpus_are_spread_whether_or_not_nodes_have_zones() {
    for (has_zones, gpus, nodes) in [(true, 0, 3), (false, 0, 3), (true, 1, 1)] {
        let mut world = World::with_nodes(0);
        for name in ["a", "b", "c"] {
            let mut node = node(name, &[(CPU, 4000), (GPU, 8)]);
            node.labels = node.labels.with(HOSTNAME_LABEL, name.into());
            if has_zones {
                node.labels = node.labels.with("topology.kubernetes.io/zone", name.into());
            }
            world.put_node(node);
        }
        for name in ["a", "b"] {
            world.add_pod_with(name, shape(&[(CPU, 1000)]), |pod| {
                pod.node = Some(name.into())
            });
        }
        add_replicas(&mut world, 3, &shape(&[(CPU, 100), (GPU, gpus)]));
        assert_eq!(
            nodes_of(&mut world, "web").len(),
            nodes,
            "{has_zones} {gpus}"
        );
    }
}

#[test]
fn replicas_that_are_spread_buy_in_one_request() {
    let mut world = World::with_nodes(0);
    world.market.config.gpu_resources.clear();
    world.restart();
    world.add_node_group("a", 9);
    add_replicas(&mut world, 4, &gpus(4));
    world.wait(Duration::from_secs(240));
    assert_eq!(
        (
            world.bound("web"),
            world.cloud("a").bought,
            world.market.requests_made
        ),
        (4, 2, 1)
    );
}

#[test]
fn a_node_whose_kubelet_has_refused_a_pod_is_the_last_choice_for_a_time() {
    let mut world = World::with_nodes(2);
    let mut try_with = |name: &str, wait: u64, is_refused: bool| {
        world.wait(Duration::from_secs(wait));
        world.add_pod(name);
        let node = nodes_of(&mut world, name).pop_first().unwrap();
        let refusal = KubeletRefusal {
            reason: "UnexpectedAdmissionError".into(),
            blames_node: true,
        };
        world.edit_pod(name, |pod| {
            (pod.phase, pod.refusal) = (PodPhase::Failed, is_refused.then(|| Box::new(refusal)))
        });
        node
    };
    assert_eq!(try_with("crashes", 0, false), "n0");
    assert_eq!(try_with("refused", 0, true), "n0");
    assert_eq!(try_with("retry", 599, false), "n1");
    assert_eq!(try_with("later", 2, true), "n0");
    world.add_gang("g", 2);
    assert_eq!(
        world.bound("g"),
        2,
        "it is still used where nothing else will do"
    );
    assert_eq!(world.warnings, ["NodeAvoided"; 2]);
}

#[test]
fn a_service_has_its_waiting_pods_taken_in_again_a_batch_at_a_time() {
    let mut world = World::with_nodes(0);
    for index in 0..600 {
        world.add_pod_with(&format!("web{index}"), shape(&[(CPU, 100)]), |pod| {
            pod.labels = web()
        });
    }
    world.add_pod_with("other", shape(&[(CPU, 100)]), |_| {});
    world.run();
    let is_spread = |world: &World| {
        let members = world.engine.gangs.pending_members();
        members.filter(|it| it.shape.copied.is_some()).count()
    };
    world.put_other(Object::Service(key("web"), web()));
    world.wait(Duration::from_secs(1));
    assert_eq!(is_spread(&world), 600);

    world.tell(Event::Deleted(ObjectId::Service(key("web"))));
    world.run();
    assert!((1..600).contains(&is_spread(&world)));
    world.wait(Duration::from_secs(1));
    assert_eq!(is_spread(&world), 0);
}
