//! Large purchases.

use std::time::Instant;

use criterion::Criterion;
use muster::unstable::model::{
    Amount, CPU, Cluster, MEMORY, NodeSpec, PODS, Resources, Shape, Shapes, TemplateNode,
};
use muster::unstable::planner::{Ask, Demand, ExpansionOption, Planner, PlannerConfig};

use crate::ratios::Ratio;

const EXISTING_NODES: u32 = 5_000;
const GROUPS: u32 = 20;
const GPU: &str = "nvidia.com/gpu";
const PODS_PER_NODE: u32 = 4;

fn amounts(cpus: Amount, gibibytes: Amount, gpus: Amount, pods: Amount) -> Resources {
    let (cpu, memory) = (cpus * 1000, gibibytes << 30);
    Resources::from_iter([(CPU, cpu), (MEMORY, memory), (GPU, gpus), (PODS, pods)])
}

fn taking(requests: Resources) -> Shape {
    Shape {
        requests,
        can_wait: true,
        ..Shape::default()
    }
}

fn full_cluster() -> Cluster {
    let mut cluster = Cluster::default();
    for index in 0..EXISTING_NODES {
        let node = NodeSpec {
            name: format!("node-{index}").into(),
            allocatable: amounts(64, 512, 8, 110),
            ..NodeSpec::default()
        };
        let name = node.name.clone();
        cluster.put_node(node);
        cluster.occupy(&name, &taking(amounts(32, 256, 8, 1)));
    }
    cluster
}

/// No two groups are similar, so each is weighed by itself.
fn option(index: u32, max_size: u32) -> ExpansionOption {
    let step = Amount::from(index);
    let node = NodeSpec {
        name: format!("group-{index}").into(),
        allocatable: amounts(40 + 4 * step, 320 + 32 * step, 8, 110),
        ..NodeSpec::default()
    };
    ExpansionOption {
        group: node.name.clone(),
        template_node: Ok(TemplateNode {
            daemons: Vec::new(),
            slices: Vec::new(),
            node,
            overhead: taking(amounts(1, 1, 0, 2)),
        }),
        size: 0,
        max_size,
        zero_or_max: false,
        priority: 0,
        price: None,
    }
}

/// With a cold cache. The groups' maxima add up to the need, so the plan has to use them all.
pub fn provision(criterion: &mut Criterion) -> Ratio {
    Ratio::measure(criterion, "plan new nodes", [100, 1_000], 15.0, |nodes| {
        let mut cluster = full_cluster();
        let options = Vec::from_iter((0..GROUPS).map(|index| option(index, nodes / GROUPS)));
        let ask = Ask {
            demands: vec![Demand {
                shape: Shapes::default().intern(taking(amounts(8, 64, 2, 1))),
                count: nodes * PODS_PER_NODE,
            }],
            needed: nodes * PODS_PER_NODE,
            minimums: Vec::new(),
        };
        move |operations| {
            let began = Instant::now();
            for _ in 0..operations {
                let mut planner = Planner::new(&PlannerConfig::default());
                let bought = planner.provision(&mut cluster.trial(), &ask, &options);
                assert_eq!(bought.map(|bought| bought.len()), Ok(nodes as usize));
            }
            began.elapsed()
        }
    })
}
