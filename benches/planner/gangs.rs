//! Large gangs.

use std::time::{Duration, Instant};

use criterion::Criterion;
use muster::unstable::engine::{Engine, Event, Kind, Object, ObjectId, Settings};
use muster::unstable::model::{
    CPU, Cluster, Group, MEMORY, NodeSpec, ObjectKey, ObservedPod, PODS, Pod, Shape, Shapes, Time,
    Uid,
};
use muster::unstable::planner::{Ask, Demand, Planner, PlannerConfig};

use crate::ratios::Ratio;

/// "The same", with a margin for cache misses in the larger tables.
const SAME: f64 = 1.25;

fn shape() -> Shape {
    Shape {
        requests: [(CPU, 100), (MEMORY, 500 << 20), (PODS, 1)]
            .into_iter()
            .collect(),
        ..Shape::default()
    }
}

fn member(serial: u64) -> Object {
    let pod = Pod {
        uid: Uid(format!("{serial:036}").into()),
        key: ObjectKey::new("default", format!("member-{serial}")),
        scheduler: "muster".into(),
        group: Some("gang".into()),
        ..Pod::default()
    };
    Object::Pod(Box::new(ObservedPod {
        pod,
        shape: shape(),
    }))
}

/// From a member's event to its effects: filing it, judging the gang, and the new status.
pub fn enqueue(criterion: &mut Criterion) -> Ratio {
    Ratio::measure(criterion, "enqueue a member", [50, 50_000], SAME, |size| {
        let settings = Settings {
            scheduler_names: vec!["muster".into()],
            ..Settings::default()
        };
        let mut engine = Engine::new(settings, Time::default());
        let group = Group {
            key: ObjectKey::new("default", "gang"),
            min_count: 100_000,
            ..Group::default()
        };
        let objects = (0..size.into())
            .map(member)
            .chain([Object::Group(Box::new(group))]);
        objects
            .map(Event::Applied)
            .chain(Kind::ALL.map(Event::Listed))
            .for_each(|event| engine.handle(event));
        let mut step = move |event| {
            engine.handle(event);
            assert!(engine.attempt_next().is_none());
            assert!(!engine.take_effects().is_empty());
        };
        let mut serial = u64::from(size);
        move |operations| {
            let mut took = Duration::ZERO;
            for _ in 0..operations {
                serial += 1;
                let member = member(serial);
                let id: ObjectId = member.id();
                let began = Instant::now();
                step(Event::Applied(member));
                took += began.elapsed();
                step(Event::Deleted(id));
            }
            took
        }
    })
}

/// With a cold cache, and a node for every ten members, so that the cluster grows too.
pub fn plan(criterion: &mut Criterion) -> Ratio {
    Ratio::measure(criterion, "plan a gang", [5_000, 50_000], 15.0, |size| {
        let mut cluster = Cluster::default();
        for index in 0..size / 10 {
            let allocatable = [(CPU, 4000), (MEMORY, 32 << 30), (PODS, 110)]
                .into_iter()
                .collect();
            cluster.put_node(NodeSpec {
                name: format!("node-{index}").into(),
                allocatable,
                ..NodeSpec::default()
            });
        }
        let ask = Ask {
            demands: vec![Demand {
                shape: Shapes::default().intern(shape()),
                count: size,
            }],
            needed: size,
            minimums: Vec::new(),
        };
        move |operations| {
            let began = Instant::now();
            for _ in 0..operations {
                let mut trial = cluster.trial();
                assert_eq!(
                    Planner::new(&PlannerConfig::default()).plan(&mut trial, &ask),
                    Ok(())
                );
            }
            began.elapsed()
        }
    })
}
