//! What a namespace holds or buys counts against its ResourceQuotas.

use std::time::Duration;

use super::claims::any_device;
use super::jobs::stage;
use super::outranking::hermit;
use super::world::{World, key};
use crate::engine::Object;
use crate::model::{Name, Need, Operator, PODS, Quota, Shape, Template};
use crate::planner::tests::builders::{GPU, shape};

const A_WHILE: Duration = Duration::from_secs(60);
const EXCEEDED: &str = "ResourceQuotaExceeded";

fn set_quota(
    world: &mut World,
    resource: &str,
    [used, hard]: [i128; 2],
    edit: impl FnOnce(&mut Quota),
) {
    let mut quota = Quota {
        key: key("team"),
        hard: vec![(resource.into(), hard)],
        used: [(resource, used)].into_iter().collect(),
        ..Quota::default()
    };
    edit(&mut quota);
    world.put_other(Object::Quota(Box::new(quota)));
}

#[test]
fn a_request_buys_only_what_the_quota_leaves_beside_pods_and_other_requests() {
    let mut world = World::with_node_group(9);
    set_quota(&mut world, GPU, [8, 32], |_| {});
    world.add_request("first", 2);
    world.add_request("second", 2);
    world.wait(A_WHILE);
    world.restart();
    assert_eq!(
        (world.progress("second").as_str(), world.cloud("a").bought),
        (EXCEEDED, 2)
    );
    set_quota(&mut world, GPU, [0, 32], |_| {});
    world.wait(A_WHILE);
    assert_eq!(world.progress("second"), "CapacityIsProvisioned");
}

#[test]
fn pods_that_exist_are_not_charged_twice() {
    let mut world = World::with_node_group(9);
    set_quota(&mut world, GPU, [32, 32], |_| {});
    world.add_gang("g", 2);
    for name in ["gated0", "gated1"] {
        world.add_pod_with(name, shape(&[(GPU, 8)]), |pod| {
            pod.gates = vec!["kueue".into()]
        });
    }
    world.add_request("for-the-gated", 2);
    world.add_request("one-more", 1);
    world.wait(A_WHILE);
    assert_eq!(
        (world.bound("g-"), world.progress("one-more").as_str()),
        (2, EXCEEDED)
    );
    assert_eq!(world.progress("for-the-gated"), "CapacityIsProvisioned");
}

#[test]
fn a_scoped_quota_counts_only_the_templates_in_its_scope() {
    let mut world = World::with_node_group(9);
    set_quota(&mut world, PODS, [0, 0], |it| {
        it.priority_classes = vec![Operator::In(vec!["high".into()])]
    });
    for class in ["high", "low"] {
        world.add_request(class, 1);
        let template = world.market.templates[&format!("{class}.0")].clone();
        world.put_template(Template {
            priority_class: Some(Name::from(class)),
            ..template
        });
    }
    assert_eq!(
        [world.progress("high"), world.progress("low")],
        [EXCEEDED, "CapacityIsOrdered"]
    );

    set_quota(&mut world, PODS, [0, 0], |it| {
        it.is_of_cross_namespace_affinity = true
    });
    let mut abroad = hermit().affinity.unwrap().as_ref().clone();
    std::sync::Arc::make_mut(abroad.terms.as_mut().unwrap()).anti_affinity[0].namespace_labels =
        Some(Vec::new());
    world.add_request_with(
        "abroad",
        &[(hermit().with_affinity(Some(abroad.into())), 1)],
        |_| {},
    );
    world.add_request_with("at-home", &[(hermit(), 1)], |_| {});
    assert_eq!(
        [
            world.progress("abroad") == EXCEEDED,
            world.progress("at-home") == EXCEEDED
        ],
        [true, false]
    );
}

#[test]
fn devices_count_by_their_class() {
    let mut world = World::with_node_group(9);
    let spec = any_device();
    let resource = format!(
        "{}.deviceclass.resource.k8s.io/devices",
        spec.requests[0].options[0].class
    );
    let needs = vec![Need {
        spec: spec.into(),
        ..Need::default()
    }];
    set_quota(&mut world, &resource, [0, 2], |_| {});
    for (name, count, is_exceeded) in [("three", 3, true), ("two", 2, false)] {
        world.add_request_with(
            name,
            &[(
                Shape {
                    needs: needs.clone(),
                    ..shape(&[])
                },
                count,
            )],
            |_| {},
        );
        assert_eq!(world.progress(name) == EXCEEDED, is_exceeded);
    }
}

#[test]
fn a_job_neither_buys_nor_holds_for_later_pods_that_the_quota_would_refuse() {
    let job = [
        stage("first", 0, 1, shape(&[(GPU, 8)])),
        stage("later", 1, 2, shape(&[(GPU, 8)])),
    ];
    for (hard, bought) in [(16, 0), (24, 3)] {
        let mut world = World::with_node_group(9);
        set_quota(&mut world, GPU, [8, hard], |_| {});
        world.add_stage(&job, 0);
        world.wait(A_WHILE);
        assert_eq!(world.cloud("a").bought, bought);
        assert_eq!(world.warnings.len(), 0);
    }
    let mut world = World::with_nodes(3);
    set_quota(&mut world, GPU, [8, 16], |_| {});
    world.add_stage(&job, 0);
    world.add_pod("other");
    assert_eq!(
        (world.bound(""), world.warnings.as_slice()),
        (2, &[Name::from("StageRoomReleased")][..])
    );
}

#[test]
fn a_gated_pod_that_the_quota_does_not_count_pays_for_no_place() {
    let mut world = World::with_node_group(9);
    set_quota(&mut world, GPU, [0, 0], |_| {});
    world.add_pod_with("decoy", shape(&[(GPU, 8)]), |pod| {
        pod.gates = vec!["own".into()]
    });
    world.add_request("r", 1);
    assert_eq!(world.progress("r"), EXCEEDED);
}
