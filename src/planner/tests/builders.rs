//! Short ways to write nodes, shapes, asks and expansion options.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{
    Amount, CPU, ClaimSpec, Device, DeviceFacts, DeviceOption, DeviceRequest, HostPort, Labels,
    MEMORY, Need, NodeSpec, OrderedMap, PODS, Reach, Shape, Shapes, Slice, Taint, TemplateNode,
    Toleration,
};
use crate::planner::{Ask, Demand, ExpansionOption};

pub const GPU: &str = "nvidia.com/gpu";

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()))
        .collect()
}

pub fn node(name: &str, amounts: &[(&str, Amount)]) -> NodeSpec {
    let allocatable = [(PODS, 110)].iter().chain(amounts).copied().collect();
    NodeSpec {
        name: name.into(),
        allocatable,
        ..NodeSpec::default()
    }
}

pub fn shape(amounts: &[(&str, Amount)]) -> Shape {
    Shape {
        requests: [(PODS, 1)].iter().chain(amounts).copied().collect(),
        ..Shape::default()
    }
}

pub fn port(port: i32, protocol: &str, address: Option<&str>) -> HostPort {
    HostPort {
        port,
        protocol: protocol.into(),
        address: address.map(Into::into),
    }
}

/// Members of equal shape make one demand.
pub fn ask(shapes: &mut Shapes, members: &[(Shape, u32)], needed: u32) -> Ask {
    let mut counts = OrderedMap::default();
    for (shape, count) in members {
        *counts.entry(shapes.intern(shape.clone())).or_insert(0) += count;
    }
    let demands = counts.into_iter();
    Ask {
        demands: demands
            .map(|(shape, count)| Demand { shape, count })
            .collect(),
        needed,
        minimums: Vec::new(),
    }
}

/// An ask that needs every member.
pub fn ask_for_all(shapes: &mut Shapes, members: &[(Shape, u32)]) -> Ask {
    ask(
        shapes,
        members,
        members.iter().map(|(_, count)| count).sum(),
    )
}

pub fn option_of(node: NodeSpec, max_size: u32) -> ExpansionOption {
    ExpansionOption {
        group: node.name.clone(),
        template_node: Ok(TemplateNode {
            node,
            ..TemplateNode::default()
        }),
        size: 0,
        max_size,
        zero_or_max: false,
        priority: 0,
        price: None,
    }
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Small nodes from few kinds, so that room is tight and twins are common.
pub fn any_nodes(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<NodeSpec>> {
    let one = (
        prop::sample::select(&[5, 8, 8, 11][..]),
        0..2usize,
        0..2usize,
        0..8,
        0..12,
    );
    prop::collection::vec(one, count).prop_map(|nodes| {
        let build = |(index, (cpu, size, zone, taint, cordon))| NodeSpec {
            labels: labels(&[("zone", ["a", "b"][zone])]),
            taints: (taint == 0)
                .then(|| Taint::no_schedule("special"))
                .into_iter()
                .collect(),
            cordoned: cordon == 0,
            ..node(
                &format!("n{index}"),
                &[
                    (CPU, cpu),
                    (MEMORY, [8, 12][size]),
                    (GPU, [0, 4][size]),
                    (PODS, 4),
                ],
            )
        };
        nodes.into_iter().enumerate().map(build).collect()
    })
}

pub fn any_shape() -> impl Strategy<Value = Shape> {
    (
        0..7i128,
        0..7i128,
        -6..3i128,
        0..8usize,
        any::<bool>(),
        0..8,
    )
        .prop_map(|(cpu, memory, gpus, zone, tolerates, ports)| Shape {
            node_selector: ["a", "b"]
                .get(zone)
                .map(|zone| labels(&[("zone", zone)]))
                .unwrap_or_default(),
            tolerations: tolerates
                .then(|| Toleration {
                    key: Some("special".into()),
                    ..Toleration::default()
                })
                .into_iter()
                .collect(),
            host_ports: (ports == 0)
                .then(|| port(80, "TCP", None))
                .into_iter()
                .collect(),
            ..shape(&[(CPU, cpu), (MEMORY, memory), (GPU, gpus.max(0))])
        })
}

pub const DRIVER: &str = "gpu.example.com";

pub fn device(name: &str) -> Device {
    Device {
        name: name.into(),
        facts: DeviceFacts::new(DRIVER.into(), Vec::new(), &[], false),
        ..Device::default()
    }
}

/// A whole pool, on one node or else for all.
pub fn slice(pool: &str, node: Option<&str>, devices: impl IntoIterator<Item = Device>) -> Slice {
    let reach = node.map_or(Reach::All, |node| Reach::Node(node.into()));
    let devices = devices
        .into_iter()
        .map(|device| {
            Arc::new(Device {
                reach: reach.clone(),
                ..device
            })
        })
        .collect();
    Slice {
        name: pool.into(),
        driver: DRIVER.into(),
        pool: pool.into(),
        pool_size: 1,
        node: node.map(Into::into),
        devices,
        ..Slice::default()
    }
}

pub fn claim(option: DeviceOption) -> ClaimSpec {
    ClaimSpec {
        requests: vec![DeviceRequest {
            name: "r".into(),
            options: vec![option],
        }],
        ..ClaimSpec::default()
    }
}

pub fn need(option: DeviceOption) -> Need {
    Need {
        spec: Arc::new(claim(option)),
        ..Need::default()
    }
}
