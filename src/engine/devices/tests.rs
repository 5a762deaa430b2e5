use super::{Claimant, Devices};
use crate::engine::effect::{DeviceEffect, Effect};
use crate::engine::event::ClaimOutcome;
use crate::engine::fixture::{Fixture, TIMEOUT, key, pod, uid};
use crate::engine::gangs::Member;
use crate::engine::pre_bind::{Failure, PreBind, PreBindStep, Progress};
use crate::model::{
    AllocationChange, Attachment, Claim, ClaimSource, ClaimWrite, Device, DeviceClass,
    DeviceOption, Holder, Pod, PodClaim, PreBindId, Shape, Time, Wait,
};
use crate::planner::tests::builders::{claim, device, slice};

fn unallocated() -> Claim {
    let spec = claim(DeviceOption {
        class: "gpu".into(),
        ..DeviceOption::default()
    });
    Claim {
        key: key("c"),
        uid: uid("c"),
        resource_version: 1,
        spec,
        ..Claim::default()
    }
}

/// The pod `p` has been planned on a device with a binding condition, for its claim `c`.
fn in_pre_bind() -> (Fixture, Devices, PreBind, Member) {
    let (mut it, mut devices) = (Fixture::with_nodes(1), Devices::default());
    let slow = Device {
        binding_conditions: vec!["Attached".into()],
        ..device("d")
    };
    let slice = slice("n0", Some("n0"), [slow]);
    it.cluster.set_slice(&slice.name.clone(), Some(slice));
    devices.set_class("gpu".into(), Some(DeviceClass::default()));
    devices.set_claim(&mut it.ctx, &key("c"), Some(unallocated()));
    let source = ClaimSource::Named("c".into());
    let claims = vec![PodClaim {
        name: "gpu".into(),
        source,
        containers: Vec::new(),
    }];
    it.put_pod(Pod { claims, ..pod("p") }, None);

    let (mut member, mut shape) = (
        it.gangs.member(&uid("p")).unwrap().clone(),
        Shape::default(),
    );
    let claimant = Claimant {
        namespace: &"ns".into(),
        claims: &member.pod.claims,
        extended: &[],
        pod: Some(&member.pod),
        group: None,
        inventory: it.cluster.devices(),
        several: false,
    };
    let (resolved, blocker) = devices.resolve(&claimant, &mut shape);
    assert_eq!((blocker, shape.needs.len()), (None, 1));
    (member.resolved, member.shape) = (Some(Box::new(resolved)), it.cluster.intern(shape));
    let node = it.cluster.node_id("n0").unwrap();
    let (planner, mut trial) = it.cluster.plan();
    assert_eq!(
        planner
            .framework()
            .fill_node(&mut trial, &member.shape, node, 1),
        1
    );
    let hold = trial.keep(&Holder::Gang(member.gang))[0];

    let (id, members) = (PreBindId(1), vec![uid("p")]);
    assert!(devices.reserve(&mut it.ctx, &mut it.cluster, id, (&member, hold)));
    (
        it,
        devices,
        PreBind {
            id,
            members,
            began: Time::default(),
            waiting_since: None,
        },
        member,
    )
}

fn next_write(it: &mut Fixture, devices: &mut Devices) -> Option<ClaimWrite> {
    devices.mark_dirty(key("c"));
    devices.reconcile_claims(&mut it.ctx, &mut it.cluster, &it.gangs);
    it.ctx
        .take_effects()
        .iter()
        .find_map(|effect| match effect {
            Effect::Devices(effect) if let DeviceEffect::Write(write) = &**effect => {
                Some(write.clone())
            }
            _ => None,
        })
}

/// Answers the write with a claim whose device has yet to attach.
fn allocate(it: &mut Fixture, devices: &mut Devices) -> Claim {
    let AllocationChange::Set(allocation) = next_write(it, devices).unwrap().allocation else {
        panic!("the claim is not allocated");
    };
    assert_eq!(next_write(it, devices), None, "one write at a time");
    let claim = Claim {
        resource_version: 2,
        reserved_for: vec![uid("p")],
        attachment: Attachment::Pending(vec![allocation.devices[0].key.clone()]),
        allocation: Some(allocation),
        ..unallocated()
    };
    devices.write_done(
        &mut it.ctx,
        &key("c"),
        ClaimOutcome::Written(Box::new(claim.clone())),
    );
    assert_eq!(next_write(it, devices), None);
    claim
}

#[test]
fn the_step_is_done_once_the_claim_is_written_and_its_device_has_attached() {
    let (mut it, mut devices, pre_bind, _) = in_pre_bind();
    let check = |it: &Fixture, devices: &Devices| {
        devices.check(&it.ctx, &it.cluster, &pre_bind, &mut Failure::default())
    };
    assert_eq!(check(&it, &devices), Progress::Writing);
    let claim = allocate(&mut it, &mut devices);
    assert!(matches!(
        check(&it, &devices),
        Progress::Waiting(Wait::Attaching(_), _)
    ));
    let attached = Claim {
        resource_version: 3,
        attachment: Attachment::Ready,
        ..claim
    };
    devices.set_claim(&mut it.ctx, &key("c"), Some(attached));
    assert_eq!(check(&it, &devices), Progress::Done);
}

#[test]
fn a_device_that_does_not_attach_in_time_is_cleared_from_its_claim() {
    let (mut it, mut devices, pre_bind, member) = in_pre_bind();
    allocate(&mut it, &mut devices);
    it.ctx.now = it.ctx.now + TIMEOUT;
    let mut failure = Failure::default();
    devices.check(&it.ctx, &it.cluster, &pre_bind, &mut failure);
    assert!(failure.timed_out && failure.lasting_cause().is_some());
    devices.undo(&mut it.ctx, &member, &mut failure);
    assert_eq!(failure.lasting_cause(), None);
    assert_eq!(
        next_write(&mut it, &mut devices).unwrap().allocation,
        AllocationChange::Clear
    );
}
