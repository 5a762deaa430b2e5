//! Image locality.

use super::volumes::builders::{Scene, host};
use crate::model::{CPU, ImageId, NodeSpec, Shape};
use crate::planner::tests::builders::shape;
use crate::planner::{Planner, PlannerConfig};

fn with_image(name: &str, mebibytes: u32) -> NodeSpec {
    NodeSpec {
        images: [(ImageId::of("model"), mebibytes)].into_iter().collect(),
        ..host(name, 99)
    }
}

fn using_image() -> Shape {
    Shape {
        images: vec![ImageId::of("model")],
        ..shape(&[(CPU, 1)])
    }
}

#[test]
fn a_node_with_the_image_is_preferred_and_a_change_of_images_wakes_nobody() {
    let mut scene = Scene::of([host("a1", 99), host("a2", 99)], []);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a1"]);
    scene.cluster.take_opened();
    assert!(!scene.cluster.put_node(with_image("a2", 800)));
    assert_eq!(scene.cluster.take_opened(), []);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a2"]);

    let version = scene.cluster.version();
    scene.cluster.put_node(with_image("a2", 800));
    assert_eq!(scene.cluster.version(), version);

    let mut config = PlannerConfig::default();
    config.scoring.weights.image_locality = 0;
    scene.planner = Planner::new(&config);
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a1"]);
}

#[test]
fn an_image_that_few_nodes_have_does_not_draw_all_its_pods_there() {
    let mut scene = Scene::of((0..200).map(|index| host(&format!("a{index}"), 99)), []);
    scene.cluster.put_node(with_image("a199", 2000));
    assert_eq!(scene.plan(&[(using_image(), 2)]).unwrap(), ["a0", "a1"]);
    (150..199).for_each(|index| {
        _ = scene
            .cluster
            .put_node(with_image(&format!("a{index}"), 1000))
    });
    // Its own images have not changed since it was scored.
    assert_eq!(scene.plan(&[(using_image(), 1)]).unwrap(), ["a199"]);
}
