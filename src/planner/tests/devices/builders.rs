//! Short ways to write devices and claims, and to plan with them.

use crate::model::{
    Amount, Attribute, CPU, Cluster, Counter, Device, DeviceFacts, DeviceOption, Need, Pick, Shape,
    Shapes, Shortfall, Slice,
};
use crate::planner::tests::builders::{DRIVER, ask_for_all, device, node, shape};
use crate::planner::{Planner, PlannerConfig};

/// Nodes `a` and `b` with 8 cores each, and these slices.
pub fn cluster(slices: impl IntoIterator<Item = Slice>) -> Cluster {
    let mut cluster = Cluster::default();
    for name in ["a", "b"] {
        cluster.put_node(node(name, &[(CPU, 8000)]));
    }
    for slice in slices {
        cluster.set_slice(&slice.name.clone(), Some(slice));
    }
    cluster
}

pub fn pod(needs: impl IntoIterator<Item = Need>) -> Shape {
    Shape {
        needs: needs.into_iter().collect(),
        ..shape(&[])
    }
}

/// Each member's node and devices, in order of placement.
pub fn plan(
    cluster: &mut Cluster,
    members: &[Shape],
) -> Result<Vec<(String, Vec<Pick>)>, Shortfall> {
    let members = Vec::from_iter(members.iter().map(|member| (member.clone(), 1)));
    let ask = ask_for_all(&mut Shapes::default(), &members);
    let before = cluster.snapshot();
    let mut trial = cluster.trial();
    let outcome = Planner::new(&PlannerConfig::default()).plan(&mut trial, &ask);
    let member = |(index, (node, _))| {
        let grants = trial
            .grants()
            .iter()
            .filter(|(grant, _)| grant.placement == index);
        (
            trial.name_of(node).unwrap().to_string(),
            grants.flat_map(|(grant, _)| grant.picks.clone()).collect(),
        )
    };
    let placed = outcome.map(|()| trial.placements().enumerate().map(member).collect());
    drop(trial);
    assert_eq!(cluster.snapshot(), before);
    placed
}

pub fn with_kind(name: &str, kind: i64) -> Device {
    Device {
        facts: DeviceFacts::new(
            DRIVER.into(),
            vec![("kind".into(), Attribute::Int(kind))],
            &[],
            false,
        ),
        ..device(name)
    }
}

pub fn kinds(list: &str) -> DeviceOption {
    DeviceOption {
        selectors: vec![format!("device.attributes['{DRIVER}'].kind in [{list}]").into()],
        ..DeviceOption::default()
    }
}

pub fn memory(amount: Amount) -> DeviceOption {
    DeviceOption {
        capacity: vec![("memory".into(), amount)],
        ..DeviceOption::default()
    }
}

pub fn cores(amount: Amount) -> Counter {
    Counter {
        set: "chip".into(),
        name: "cores".into(),
        amount,
    }
}
