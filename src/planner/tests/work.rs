//! What plans cost in counted work, and that one which is stopped does no harm.

use std::sync::Arc;

use proptest::prelude::*;

use super::builders::{
    DRIVER, GPU, any_nodes, any_shape, ask, ask_for_all, device, labels, need, node, seeded, shape,
    slice,
};
use crate::model::{
    Attribute, CPU, ClaimSpec, Cluster, Counter, Device, DeviceConstraint, DeviceFacts,
    DeviceOption, DeviceRequest, Holder, Level, Need, NodeId, NodeSpec, Shape, Shapes, Shortfall,
    Slice, Topology, Trial,
};
use crate::planner::{GangSet, Planner, PlannerConfig, Role, Script};

/// In racks of 20.
fn cluster(nodes: usize) -> Cluster {
    let mut cluster = Cluster::default();
    for index in 0..nodes {
        cluster.put_node(NodeSpec {
            labels: labels(&[("rack", &(index / 20).to_string())]),
            ..node(&index.to_string(), &[(CPU, 64_000), (GPU, 8)])
        });
    }
    cluster
}

fn with_pools(nodes: usize, devices: &[Device], counters: &[Counter]) -> Cluster {
    let mut cluster = cluster(nodes);
    for name in (0..nodes).map(|index| index.to_string()) {
        let pool = Slice {
            counters: counters.to_vec(),
            ..slice(&name, Some(&name), devices.to_vec())
        };
        cluster.set_slice(&name.into(), Some(pool));
    }
    cluster
}

fn claiming(need: Need) -> Shape {
    Shape {
        needs: vec![need],
        ..shape(&[])
    }
}

/// With a cold cache.
fn cost(cluster: &mut Cluster, role: Role) -> (Result<usize, Shortfall>, u64) {
    let mut planner = Planner::new(&PlannerConfig::default());
    let outcome = planner.plan_gang_set(&mut cluster.trial(), &GangSet::of(role));
    (outcome.map(|owners| owners.len()), planner.meter().spent())
}

fn all_of(members: &[(Shape, u32)]) -> Role {
    Role::of(ask_for_all(&mut Shapes::default(), members))
}

#[test]
fn more_shapes_than_the_cache_holds_cost_no_more_each() {
    // For so many nodes it holds 128.
    let mut cluster = cluster(4100);
    let [fewer, more] = [120, 140].map(|count| {
        let members =
            Vec::from_iter((0..count).map(|it| (shape(&[(GPU, 1), (CPU, 1000 + it)]), 1)));
        let rack = Level {
            key: "rack".into(),
            required: true,
        };
        let (placed, steps) = cost(
            &mut cluster,
            Role {
                topology: Topology(vec![rack]),
                ..all_of(&members)
            },
        );
        assert_eq!(placed, Ok(count as usize));
        steps / count as u64
    });
    assert!(
        more < fewer * 5 / 4,
        "{fewer} steps a shape, and then {more}"
    );
}

#[test]
fn a_gang_in_one_large_domain_costs_in_proportion_and_goes_where_it_would_without() {
    let places = |nodes: usize, levels: &[&str]| {
        let mut cluster = Cluster::default();
        for index in 0..nodes {
            let cpus = 4000 + 1000 * (index as i128 % 7);
            cluster.put_node(NodeSpec {
                labels: labels(&[("zone", "a")]),
                ..node(&index.to_string(), &[(CPU, cpus)])
            });
        }
        let level = |key: &&str| Level {
            key: (*key).into(),
            required: true,
        };
        let role = Role {
            topology: Topology(levels.iter().map(level).collect()),
            ..all_of(&[(shape(&[(CPU, 1000)]), 3 * nodes as u32)])
        };
        let (mut planner, mut trial) = (Planner::new(&PlannerConfig::default()), cluster.trial());
        planner
            .plan_gang_set(&mut trial, &GangSet::of(role))
            .unwrap();
        (
            Vec::from_iter(trial.placements().map(|(node, _)| node)),
            planner.meter().spent(),
        )
    };
    let [(small, of_small), (_, of_large)] = [200, 2000].map(|nodes| places(nodes, &["zone"]));
    assert_eq!(small, places(200, &[]).0);
    assert!(of_large < 12 * of_small, "{of_small} and {of_large}");
}

#[test]
fn requests_that_must_match_are_counted_and_a_search_is_not_repeated_on_like_nodes() {
    let on_numa_node = |index: i64| Device {
        facts: DeviceFacts::new(
            DRIVER.into(),
            vec![("numa".into(), Attribute::Int(index / 8))],
            &[],
            false,
        ),
        ..device(&index.to_string())
    };
    let devices = Vec::from_iter((0..16).map(on_numa_node));
    let nine = |options: usize| {
        let request = |index: usize| DeviceRequest {
            name: index.to_string().into(),
            options: vec![DeviceOption::default(); options],
        };
        let constraint = DeviceConstraint {
            requests: Vec::new(),
            attribute: format!("{DRIVER}/numa").into(),
            distinct: false,
        };
        let spec = ClaimSpec {
            requests: (0..9).map(request).collect(),
            constraints: vec![constraint],
            ..ClaimSpec::default()
        };
        all_of(&[(
            claiming(Need {
                spec: Arc::new(spec),
                ..Need::default()
            }),
            1,
        )])
    };
    let (outcome, steps) = cost(&mut with_pools(100, &devices, &[]), nine(1));
    assert!(outcome.unwrap_err().proved && steps < 100 * 1000, "{steps}");

    let [(one, of_one), (many, of_many)] =
        [1, 20].map(|nodes| cost(&mut with_pools(nodes, &devices, &[]), nine(2)));
    assert!(
        one.is_err() && many.is_err() && of_many < 2 * of_one,
        "{of_one} and {of_many}"
    );
}

#[test]
fn partitions_cost_in_proportion_to_their_number_for_a_gang_and_for_lone_pods() {
    let cores = |amount| Counter {
        set: "gpu".into(),
        name: "cores".into(),
        amount,
    };
    let partition = |index: u32| Device {
        counters: vec![cores(2)],
        ..device(&index.to_string())
    };
    let (devices, pod) = (
        Vec::from_iter((0..8).map(partition)),
        claiming(need(DeviceOption::default())),
    );
    let as_gang = |nodes: usize| {
        let (placed, steps) = cost(
            &mut with_pools(nodes, &devices, &[cores(7)]),
            all_of(&[(pod.clone(), 3 * nodes as u32)]),
        );
        assert_eq!(placed, Ok(3 * nodes));
        steps
    };
    let one_by_one = |nodes: usize| {
        let (mut cluster, one) = (
            with_pools(nodes, &devices, &[cores(7)]),
            all_of(&[(pod.clone(), 1)]),
        );
        let mut planner = Planner::new(&PlannerConfig::default());
        let placed = std::iter::from_fn(|| {
            let mut trial = cluster.trial();
            planner.plan(&mut trial, &one.ask).ok()?;
            Some(trial.keep(&Holder::Nominee(0)))
        });
        assert_eq!(placed.count(), 3 * nodes);
        planner.meter().spent()
    };
    assert!(as_gang(200) < 12 * as_gang(20));
    assert!(one_by_one(200) < 12 * one_by_one(20));
}

#[test]
fn a_plan_is_not_repeated_on_a_node_that_has_changed_or_with_a_device_that_is_taken() {
    let role = all_of(&[(claiming(need(DeviceOption::default())), 1)]);
    let mut planner = Planner::new(&PlannerConfig::default());
    let cluster = with_pools(1, &[device("x"), device("y")], &[]);
    let mut snapshot = cluster.clone();
    let mut trial = snapshot.trial();
    planner.fork().plan(&mut trial, &role.ask).unwrap();
    let script = Script::of(&trial, cluster.version());
    assert!(
        planner
            .replay(&mut cluster.clone().trial(), &script)
            .is_some()
    );

    let mut relabelled = cluster.clone();
    relabelled.put_node(NodeSpec {
        labels: labels(&[("rack", "other")]),
        ..cluster.node(NodeId(0)).unwrap().spec.clone()
    });
    assert!(planner.replay(&mut relabelled.trial(), &script).is_none());

    let mut taken = cluster.clone();
    let mut rival = taken.trial();
    planner.plan(&mut rival, &role.ask).unwrap();
    assert!(planner.replay(&mut rival, &script).is_none());
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn plans_that_were_stopped_change_no_later_answer_and_each_plan_can_be_repeated(
        nodes in any_nodes(1..7),
        members in prop::collection::vec((any_shape(), 1..4u32), 1..4),
        needed in 1..6u32,
        stops in prop::collection::vec(0..150u64, 1..4),
    ) {
        let mut cluster = Cluster::default();
        nodes.into_iter().for_each(|node| _ = cluster.put_node(node));
        let ask = ask(&mut Shapes::default(), &members, needed);
        let mut planner = Planner::new(&PlannerConfig::default());
        let meter = planner.meter().clone();
        for steps in stops {
            let before = meter.spent();
            meter.within(steps, || planner.plan(&mut cluster.trial(), &ask));
            prop_assert!(meter.spent() - before < steps + 50);
        }
        let places = |trial: &Trial<'_>| Vec::from_iter(trial.placements().map(|(node, shape)| (node, shape.id())));
        let (mut snapshot, version) = (cluster.clone(), cluster.version());
        let (mut fresh, mut trial) = (snapshot.trial(), cluster.trial());
        let start = trial.checkpoint();
        prop_assert_eq!(planner.plan(&mut trial, &ask), planner.fork().plan(&mut fresh, &ask));
        prop_assert_eq!(places(&trial), places(&fresh));

        trial.roll_back(start);
        prop_assert!(planner.replay(&mut trial, &Script::of(&fresh, version)).is_some());
        prop_assert_eq!(places(&trial), places(&fresh));
    }
}
