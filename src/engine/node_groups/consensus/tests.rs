use std::sync::Arc;

use super::{Sample, consensus};
use crate::model::{
    Attribute, CPU, Device, DeviceFacts, LearnedTemplate, MEMORY, NodeTemplate, PODS, Resources,
    Slice,
};
use crate::planner::tests::builders::{GPU, labels};

/// Shows the nodes one after the other, as they would come.
fn learn(described: &NodeTemplate, nodes: Vec<Sample>) -> LearnedTemplate {
    let (mut learned, mut samples) = (LearnedTemplate::default(), Vec::new());
    for sample in nodes {
        samples.insert(0, sample);
        learned = consensus(described, &learned, &samples);
    }
    learned
}

fn amount(resource: &str, described: i128, shown: &[i128]) -> i128 {
    let one = |amount| Resources::from_iter([(resource, amount)]);
    let described = NodeTemplate {
        allocatable: one(described),
        ..NodeTemplate::default()
    };
    let sample = |amount: &i128| Sample {
        allocatable: one(*amount),
        ..Sample::default()
    };
    learn(&described, shown.iter().map(sample).collect())
        .template
        .allocatable
        .get(resource)
}

#[test]
fn one_node_is_believed_only_near_the_description_and_two_anywhere() {
    assert_eq!(amount(CPU, 8000, &[7910]), 7910);
    assert_eq!(amount(CPU, 8000, &[4000]), 8000);
    assert_eq!(amount(CPU, 8000, &[4000, 4000]), 4000);
    assert_eq!(amount(CPU, 0, &[4000]), 4000);
    assert_eq!(amount(PODS, 110, &[29]), 29);
    assert_eq!(amount(GPU, 8, &[7]), 8);
    assert_eq!(amount(GPU, 8, &[4, 4]), 4);
}

#[test]
fn one_odd_node_is_outvoted_wherever_it_comes() {
    for shown in [
        &[26, 30][..],
        &[30, 26],
        &[30, 30, 26],
        &[26, 30, 30],
        &[30, 30, 30, 64],
    ] {
        assert_eq!(amount(MEMORY, 32, shown), 30, "{shown:?}");
    }
}

#[test]
fn of_amounts_that_are_all_but_equal_the_least_counts() {
    assert_eq!(amount(MEMORY, 32_000, &[30_010, 30_000, 30_020]), 30_000);
}

fn label(key: &str, described: Option<&str>, shown: &[&str]) -> Option<String> {
    let described = NodeTemplate {
        labels: labels(described.map(|it| (key, it)).as_slice()),
        ..NodeTemplate::default()
    };
    let sample = |value: &&str| match *value {
        "late" => Sample::default(),
        "none" => Sample {
            is_settled: true,
            ..Sample::default()
        },
        value => Sample {
            labels: labels(&[(key, value)]),
            ..Sample::default()
        },
    };
    let learned = learn(&described, shown.iter().map(sample).collect());
    learned.template.labels.get(key).map(ToString::to_string)
}

#[test]
fn a_label_is_learned_unless_it_varies_and_dropped_only_if_settled_nodes_lack_it() {
    let some = |value: &str| Some(value.to_string());
    assert_eq!(label("gpu", None, &["h100", "late", "late"]), some("h100"));
    assert_eq!(label("gpu", None, &["h100", "h100", "other"]), some("h100"));
    assert_eq!(label("id", None, &["1", "2"]), None);
    assert_eq!(label("block", None, &["1", "1", "2", "2", "2"]), None);
    assert_eq!(
        label("gpu", Some("h100"), &["late", "late", "none"]),
        some("h100")
    );
    assert_eq!(label("gpu", Some("h100"), &["none", "none"]), None);
    assert_eq!(label("gpu", Some("h100"), &["a100", "a100"]), some("a100"));
}

#[test]
fn a_place_narrower_than_a_zone_is_not_learned() {
    for key in [
        "kubernetes.io/hostname",
        "example.com/rack",
        "topology.k8s.aws/network-node-layer-3",
    ] {
        assert_eq!(label(key, None, &["x", "x"]), None);
    }
    assert!(label("topology.ebs.csi.aws.com/zone", None, &["x"]).is_some());
}

#[test]
fn devices_are_those_of_most_nodes_without_their_identities() {
    let node = |name: &str, model: &str, count: usize| {
        let device = |index| {
            let text = |key: &str, value: String| (key.into(), Attribute::Text(value.into()));
            let attributes = vec![
                text("model", model.into()),
                text("parentUUID", format!("{name}-{}", index / 2)),
            ];
            let facts = DeviceFacts::new("d".into(), attributes, &[], false);
            Arc::new(Device {
                facts,
                ..Device::default()
            })
        };
        let slice = Slice {
            driver: "d".into(),
            devices: (0..count).map(device).collect(),
            ..Slice::default()
        };
        Sample {
            slices: vec![slice],
            ..Sample::default()
        }
    };
    let nodes = vec![
        node("1", "odd", 4),
        node("2", "h100", 4),
        node("3", "h100", 4),
        node("4", "h100", 3),
    ];
    let learned = learn(&NodeTemplate::default(), nodes);
    let values = |name| {
        Vec::from_iter(
            learned.template.slices[0]
                .devices
                .iter()
                .map(|it| it.facts.attribute(name).cloned()),
        )
    };
    let text = |value: &str| Some(Attribute::Text(value.into()));
    assert_eq!(values("d/model"), ["h100"; 4].map(text));
    assert_eq!(
        values("d/parentUUID"),
        ["unknown-0", "unknown-0", "unknown-1", "unknown-1"].map(text)
    );
}
