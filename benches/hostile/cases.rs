//! The objects that cost most to plan, each for a cluster of so many nodes.

use muster::unstable::engine::Object;
use muster::unstable::model::{
    Amount, CPU, Counter, DeviceConstraint, ObjectKey, Operator, Requirement, Resources, Shape,
};

use crate::objects::*;
use crate::play::Scene;

pub struct Case {
    pub name: &'static str,
    pub build: fn(usize) -> Scene,
}

const fn case(name: &'static str, build: fn(usize) -> Scene) -> Case {
    Case { name, build }
}

pub const CASES: [Case; 16] = [
    case("140 shapes in a rack", |nodes| {
        placed(cluster(nodes), gang("g", true, unlike(140, 1000), |_| {}))
    }),
    case("60 shapes that no rack holds", |nodes| {
        refused(cluster(nodes), tight_gang("g"))
    }),
    case("10 such gangs", |nodes| {
        refused(
            cluster(nodes),
            (0..10)
                .flat_map(|it| tight_gang(&format!("g{it}")))
                .collect(),
        )
    }),
    case("1,000 shapes", |nodes| {
        placed(cluster(nodes), gang("g", false, unlike(1000, 1000), |_| {}))
    }),
    case("140 shapes that preempt", |nodes| {
        placed(
            busy(nodes, 8, &[(GPU, 1)]),
            gang("g", true, unlike(140, 1000), |pod| pod.priority = 1),
        )
    }),
    case("buying a rack of 100 groups", |nodes| {
        buying(nodes, shape(&[(GPU, 8)]))
    }),
    case("buying with anti-affinity", |nodes| {
        buying(
            nodes,
            alone_on_its_node(shape(&[(GPU, 8)]), vec![job_is("g")]),
        )
    }),
    case("9 requests that must match", |nodes| matching(nodes, 1)),
    case("9 prioritized lists that must match", |nodes| {
        matching(nodes, 2)
    }),
    case("partitions for a gang", |nodes| {
        partitions(nodes, Some("g"))
    }),
    case("partitions for lone pods", |nodes| partitions(nodes, None)),
    case("a costly selector", costly_selector),
    case("a new Service", new_service),
    case("a term with a new label", |nodes| {
        new_term(nodes, vec![job_is("job-1")])
    }),
    case("a term that selects every pod", |nodes| {
        new_term(nodes, Vec::new())
    }),
    case("a new node beside 500 guesses", guesses),
];

fn placed(cluster: Vec<Object>, hostile: Vec<Object>) -> Scene {
    Scene {
        cluster,
        hostile,
        reason: None,
    }
}

fn refused(cluster: Vec<Object>, hostile: Vec<Object>) -> Scene {
    Scene {
        cluster,
        hostile,
        reason: Some("Unschedulable"),
    }
}

fn cluster(nodes: usize) -> Vec<Object> {
    (0..nodes).map(node).collect()
}

/// With so many running pods on each node, in jobs of 100.
fn busy(nodes: usize, each: usize, requests: &[(&str, Amount)]) -> Vec<Object> {
    let running = |index: usize| {
        pod(
            ObjectKey::new("busy", format!("pod-{index}")),
            shape(requests),
            |pod| {
                pod.node = Some(node_name(index / each).into());
                pod.labels = labels(&[
                    ("job", &format!("job-{}", index / 100)),
                    ("team", "a"),
                    ("tier", "b"),
                ]);
            },
        )
    };
    (0..nodes)
        .map(node)
        .chain((0..nodes * each).map(running))
        .collect()
}

/// Members of one GPU, each with another CPU request.
fn unlike(count: Amount, least: Amount) -> impl Iterator<Item = Shape> {
    (0..count).map(move |index| shape(&[(GPU, 1), (CPU, least + index)]))
}

/// 21 members need a node each, which no sum of a rack's room shows.
fn tight_gang(name: &str) -> Vec<Object> {
    let large = (0..21).map(|index| shape(&[(CPU, 32_100 + index)]));
    gang(name, true, large.chain(unlike(39, 5_000)), |_| {})
}

fn job_is(name: &str) -> Requirement {
    Requirement {
        key: "job".into(),
        operator: Operator::In(vec![name.into()]),
    }
}

fn buying(nodes: usize, member: Shape) -> Scene {
    let groups = (0..100).map(|index| node_group(index, 200));
    let members = std::iter::repeat_n(member, 100);
    placed(
        groups.chain(cluster(nodes)).collect(),
        gang("g", true, members, |_| {}),
    )
}

fn with_slices(nodes: usize, slice: impl Fn(usize) -> Object) -> Vec<Object> {
    ((0..nodes).flat_map(|index| [node(index), slice(index)]))
        .chain([device_class()])
        .collect()
}

/// Each node has two NUMA nodes of 8 devices.
fn matching(nodes: usize, options: usize) -> Scene {
    let gpu = |index: usize| {
        device(
            format!("gpu-{index}"),
            ("numa", (index / 8).to_string()),
            Vec::new(),
        )
    };
    let mut spec = requests(9, options, &[]);
    spec.constraints.push(DeviceConstraint {
        requests: Vec::new(),
        attribute: format!("{DRIVER}/numa").into(),
        distinct: false,
    });
    refused(
        with_slices(nodes, |node| slice(node, (0..16).map(gpu), Vec::new())),
        claimant("p".into(), spec, None).into(),
    )
}

/// One node in ten has a GPU of 8 partitions, which overlap so that 4 can be had. The pods take all those.
fn partitions(nodes: usize, group_name: Option<&str>) -> Scene {
    let counter = |name: String, amount| Counter {
        set: "gpu".into(),
        name: name.into(),
        amount,
    };
    let memory = |index: usize| counter(format!("memory-{}", index % 8), 1);
    let partition = |index: usize| {
        let counters = vec![counter("cores".into(), 2), memory(index), memory(index + 1)];
        device(
            format!("partition-{index}"),
            ("profile", "2g".into()),
            counters,
        )
    };
    let counters = Vec::from_iter((0..8).map(memory).chain([counter("cores".into(), 8)]));
    let mut cluster = with_slices(nodes / 10, |node| {
        slice(node, (0..8).map(partition), counters.clone())
    });
    cluster.extend((nodes / 10..nodes).map(node));
    let count = 4 * nodes / 10;
    let pods = (0..count)
        .flat_map(|index| claimant(format!("p-{index}"), requests(1, 1, &[]), group_name));
    let group = group_name.map(|name| Object::Group(Box::new(group(name, count, false))));
    placed(cluster, pods.chain(group).collect())
}

/// It stays within what a selector may cost for each device, and no two devices are alike.
fn costly_selector(nodes: usize) -> Scene {
    let gpu = |node, index| {
        device(
            format!("gpu-{index}"),
            ("uuid", format!("{node}-{index}")),
            Vec::new(),
        )
    };
    let list = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let selector = format!(
        "{list}.all(a, {list}.all(b, a + b >= 0)) && device.attributes['{DRIVER}'].uuid == ''"
    );
    let cluster = with_slices(nodes, |node| {
        slice(node, (0..8).map(|index| gpu(node, index)), Vec::new())
    });
    refused(
        cluster,
        claimant("p".into(), requests(1, 1, &[&selector]), None).into(),
    )
}

/// With one pod, which tells when the engine has dealt with it.
fn followed_by_a_pod(object: Object) -> Vec<Object> {
    vec![object, pod(key("p"), shape(&[(CPU, 100)]), |_| {})]
}

/// It selects two pods for each node, which wait. 30 on each node run.
fn new_service(nodes: usize) -> Scene {
    let selector = labels(&[("app", "web")]);
    let waiting = |index| {
        pod(
            key(format!("web-{index}")),
            shape(&[(CPU, 100_000)]),
            |pod| pod.labels = selector.clone(),
        )
    };
    let mut cluster = busy(nodes, 30, &[(CPU, 100)]);
    cluster.extend((0..2 * nodes).map(waiting));
    placed(
        cluster,
        followed_by_a_pod(Object::Service(key("web"), selector)),
    )
}

/// As the default spread of a new ReplicaSet has. 30 pods run on each node.
fn new_term(nodes: usize, selector: Vec<Requirement>) -> Scene {
    let shape = alone_on_its_node(shape(&[(CPU, 100)]), selector);
    placed(
        busy(nodes, 30, &[(CPU, 100)]),
        vec![pod(key("p"), shape, |_| {})],
    )
}

/// Jobs whose first pod runs, and whose later pods are known only by `minResources`.
fn guesses(nodes: usize) -> Scene {
    let job = |index| {
        let name = format!("job-{index}");
        let mut group = group(&name, 1, false);
        group.min_resources = Some(Box::new(Resources::from_iter([(CPU, 3000)])));
        let first = pod(key(&name), shape(&[(CPU, 1000)]), |pod| {
            pod.group = Some(name.as_str().into())
        });
        [Object::Group(Box::new(group)), first]
    };
    let cluster = (0..nodes).map(node).chain((0..500).flat_map(job));
    placed(cluster.collect(), followed_by_a_pod(node(nodes)))
}
