use std::sync::Arc;

use super::{Mounter, Volumes};
use crate::engine::fixture::{Fixture, TIMEOUT, key, pod, uid};
use crate::engine::gangs::ResolvedClaims;
use crate::engine::pre_bind::{Failure, PreBind, PreBindStep, Progress};
use crate::model::{
    Blocker, Holder, Mounts, PreBindId, Shape, StorageClass, StorageObject, VolumeClaim, Wait,
};

fn mounting() -> Shape {
    let mounts = Mounts {
        claims: vec![key("data")],
        ..Mounts::default()
    };
    Shape {
        volumes: Some(Arc::new(mounts)),
        ..Shape::default()
    }
}

#[test]
fn a_claim_that_does_not_exist_blocks_its_pod_by_name() {
    let outcome = Volumes::default().resolve(&mut mounting(), Mounter::Pod(&uid("p")));
    let why = "PersistentVolumeClaim data does not exist in this namespace";
    assert_eq!(outcome, Err(Blocker::Volume(why.into())));
}

#[test]
fn nothing_is_written_until_the_earlier_steps_are_done_and_only_then_does_time_run() {
    let (mut it, mut volumes) = (Fixture::with_nodes(1), Volumes::default());
    let (name, provisioner) = ("disk".into(), Some("csi".into()));
    let class = StorageClass {
        name,
        provisioner,
        waits_for_pod: true,
        ..StorageClass::default()
    };
    let mut claim = VolumeClaim {
        key: key("data"),
        ..VolumeClaim::default()
    };
    claim.request.class = Some(class.name.clone());
    for object in [StorageObject::Class(class), StorageObject::Claim(claim)] {
        volumes.apply(&mut it.ctx, &mut it.cluster, object);
    }
    it.put_pod(pod("p"), None);
    let (mut member, mut shape) = (it.gangs.member(&uid("p")).unwrap().clone(), mounting());
    let used = volumes
        .resolve(&mut shape, Mounter::Pod(&uid("p")))
        .unwrap();
    member.resolved = Some(Box::new(ResolvedClaims {
        volumes: used,
        ..ResolvedClaims::default()
    }));
    let (shape, node) = (it.cluster.intern(shape), it.cluster.node_id("n0").unwrap());
    let (planner, mut trial) = it.cluster.plan();
    assert_eq!(
        planner.framework().fill_node(&mut trial, &shape, node, 1),
        1
    );
    let hold = trial.keep(&Holder::Gang(member.gang))[0];
    let pre_bind = PreBind {
        id: PreBindId(1),
        members: vec![uid("p")],
        began: it.ctx.now,
        waiting_since: None,
    };
    volumes.reserve(&mut it.ctx, &mut it.cluster, pre_bind.id, (&member, hold));

    it.ctx.now = it.ctx.now + TIMEOUT;
    volumes.reconcile(&mut it.ctx, &mut it.cluster);
    assert_eq!(volumes.writes_in_flight(), 0);
    volumes.proceed(&it.ctx, &pre_bind);
    volumes.reconcile(&mut it.ctx, &mut it.cluster);
    assert_eq!(volumes.writes_in_flight(), 1);

    let (mut failure, until) = (Failure::default(), it.ctx.now + TIMEOUT);
    let progress = volumes.check(&it.ctx, &it.cluster, &pre_bind, &mut failure);
    assert_eq!(
        progress,
        Progress::Waiting(Wait::BindingVolume("data".into()), until)
    );
    it.ctx.now = until;
    volumes.check(&it.ctx, &it.cluster, &pre_bind, &mut failure);
    assert_eq!(
        failure.refusal.as_deref(),
        Some("PersistentVolumeClaim data was not bound in time")
    );
}
