//! The allocator, by example.

use std::sync::Arc;

use super::builders::{cluster, cores, kinds, memory, plan, pod, with_kind};
use crate::model::{
    Amount, CPU, Capacity, CapacityPolicy, ClaimSpec, Cluster, Count, Device, DeviceConstraint,
    DeviceFacts, DeviceOption, DeviceRequest, Need, NodeResource, Rejection, Shape, Slice, Taint,
    TaintRule, Toleration, Uid,
};
use crate::planner::tests::builders::{DRIVER, claim, device, need, shape, slice};

/// The devices that the members get, sorted.
fn names(cluster: &mut Cluster, members: &[Shape]) -> Option<Vec<String>> {
    let picks = plan(cluster, members)
        .ok()?
        .into_iter()
        .flat_map(|(_, picks)| picks);
    let mut names: Vec<_> = picks.map(|pick| pick.device.name.to_string()).collect();
    names.sort();
    Some(names)
}

fn exactly(count: u32) -> DeviceOption {
    DeviceOption {
        count: Count::Exactly(count),
        ..DeviceOption::default()
    }
}

fn constrained(option: DeviceOption, distinct: bool) -> Need {
    let constraints = vec![DeviceConstraint {
        requests: Vec::new(),
        attribute: format!("{DRIVER}/kind").into(),
        distinct,
    }];
    Need {
        spec: Arc::new(ClaimSpec {
            constraints,
            ..claim(option)
        }),
        ..Need::default()
    }
}

fn shareable(name: &str, amount: Amount, policy: Option<CapacityPolicy>) -> Device {
    let capacities = vec![Capacity {
        name: "memory".into(),
        amount,
        policy,
    }];
    Device {
        facts: DeviceFacts::new(DRIVER.into(), Vec::new(), &capacities, true),
        capacities,
        ..device(name)
    }
}

#[test]
fn one_members_choice_never_refuses_a_gang_that_fits() {
    for home in [Some("a"), None] {
        let mut cluster = cluster([slice(
            "p",
            home,
            (0..3).map(|kind| with_kind(&format!("d{kind}"), kind)),
        )]);
        let gang = ["0, 1", "0, 2", "1, 0"].map(|list| pod([need(kinds(list))]));
        assert_eq!(names(&mut cluster, &gang).unwrap(), ["d0", "d1", "d2"]);
    }
}

#[test]
fn constraints_hold_within_a_claim() {
    let mut cluster = cluster([slice(
        "p",
        Some("a"),
        [
            with_kind("x", 0),
            with_kind("y1", 1),
            with_kind("y2", 1),
            device("bare"),
        ],
    )]);
    assert_eq!(
        names(&mut cluster, &[pod([constrained(exactly(2), false)])]).unwrap(),
        ["y1", "y2"]
    );
    assert_eq!(
        names(&mut cluster, &[pod([constrained(exactly(2), true)])]).unwrap(),
        ["x", "y1"]
    );
    for distinct in [false, true] {
        let refusal = plan(&mut cluster, &[pod([constrained(exactly(3), distinct)])]).unwrap_err();
        assert_eq!(
            (refusal.proved, &refusal.diagnosis.rejections[..]),
            (true, &[(Rejection::Devices, 2)][..])
        );
    }
    let refusal = plan(
        &mut cluster,
        &[pod([constrained(
            DeviceOption {
                admin: true,
                ..exactly(3)
            },
            true,
        )])],
    )
    .unwrap_err();
    assert_eq!(refusal.diagnosis.rejections, [(Rejection::Devices, 2)]);
}

#[test]
fn all_takes_every_match_or_nothing_and_admin_access_takes_none_away() {
    let all = |admin| {
        pod([need(DeviceOption {
            count: Count::All,
            admin,
            ..DeviceOption::default()
        })])
    };
    let mut cluster = cluster([slice("p", Some("a"), [device("x"), device("y")])]);
    assert_eq!(names(&mut cluster, &[all(false)]).unwrap(), ["x", "y"]);
    assert_eq!(
        names(&mut cluster, &[all(false), pod([need(exactly(1))])]),
        None
    );
    assert_eq!(
        names(&mut cluster, &[all(false), all(true)]).unwrap(),
        ["x", "x", "y", "y"]
    );
}

#[test]
fn a_prioritized_list_gets_its_earliest_option_on_any_node() {
    let options = [
        ("big", kinds("9")),
        ("good", kinds("1")),
        ("any", exactly(1)),
    ]
    .map(|(name, option)| DeviceOption {
        name: Some(name.into()),
        ..option
    });
    let spec = ClaimSpec {
        requests: vec![DeviceRequest {
            name: "r".into(),
            options: options.into(),
        }],
        ..ClaimSpec::default()
    };
    let mut cluster = cluster([
        slice("p", Some("a"), [with_kind("x", 0)]),
        slice("q", Some("b"), [with_kind("y", 1)]),
    ]);
    let placed = plan(
        &mut cluster,
        &[pod([Need {
            spec: Arc::new(spec),
            ..Need::default()
        }])],
    )
    .unwrap();
    assert_eq!(
        (
            placed[0].0.as_str(),
            placed[0].1[0].allocated.request.as_str()
        ),
        ("b", "r/good")
    );
}

#[test]
fn only_the_newest_generation_counts_and_only_when_it_is_complete() {
    let part = |name: &str, generation, devices| Slice {
        name: name.into(),
        generation,
        pool_size: 2,
        ..slice("p", Some("a"), [device(devices)])
    };
    let mut cluster = cluster([
        Slice {
            pool_size: 1,
            ..part("old", 1, "old")
        },
        part("new1", 2, "x"),
    ]);
    assert_eq!(names(&mut cluster, &[pod([need(exactly(1))])]), None);
    cluster.set_slice(&"new2".into(), Some(part("new2", 2, "y")));
    assert_eq!(
        names(&mut cluster, &[pod([need(exactly(2))])]).unwrap(),
        ["x", "y"]
    );
    assert_eq!(names(&mut cluster, &[pod([need(exactly(3))])]), None);
}

#[test]
fn partitions_share_their_counters_in_both_spellings() {
    let parts = || {
        [("whole", 4), ("half1", 2), ("half2", 2)].map(|(name, amount)| Device {
            counters: vec![cores(amount)],
            ..device(name)
        })
    };
    let together = vec![Slice {
        counters: vec![cores(4)],
        ..slice("p", Some("a"), parts())
    }];
    let counters = Slice {
        name: "counters".into(),
        counters: vec![cores(4)],
        pool_size: 2,
        ..slice("p", Some("a"), [])
    };
    for slices in [
        together,
        vec![
            counters,
            Slice {
                pool_size: 2,
                ..slice("p", Some("a"), parts())
            },
        ],
    ] {
        let (mut cluster, one) = (cluster(slices), pod([need(exactly(1))]));
        assert_eq!(
            names(&mut cluster, &[one.clone(), one.clone()]).unwrap(),
            ["half1", "half2"]
        );
        assert_eq!(names(&mut cluster, &[one.clone(), one.clone(), one]), None);
    }
}

#[test]
fn a_share_is_rounded_up_by_the_devices_policy() {
    let range = CapacityPolicy {
        default: Some(4),
        min: Some(2),
        max: Some(8),
        step: Some(3),
        ..CapacityPolicy::default()
    };
    let values = CapacityPolicy {
        valid_values: vec![3, 7],
        ..CapacityPolicy::default()
    };
    let cases = [
        (None, exactly(1), Some(10)),
        (None, memory(3), Some(3)),
        (None, memory(11), None),
        (Some(&range), exactly(1), Some(4)),
        (Some(&range), memory(1), Some(2)),
        (Some(&range), memory(3), Some(5)),
        (Some(&range), memory(9), None),
        (Some(&values), memory(4), Some(7)),
        (Some(&values), memory(8), None),
    ];
    for (policy, option, expected) in cases {
        let mut cluster = cluster([slice("p", Some("a"), [shareable("x", 10, policy.cloned())])]);
        let placed = plan(&mut cluster, &[pod([need(option.clone())])]).ok();
        assert_eq!(
            placed.map(|placed| placed[0].1[0].allocated.share.as_ref().unwrap()[0].1),
            expected,
            "{policy:?} {option:?}"
        );
    }
}

#[test]
fn taints_of_the_driver_or_a_rule_yield_only_to_a_toleration() {
    let taint = Taint::no_schedule("broken");
    let mut cluster = cluster([slice(
        "p",
        Some("a"),
        [
            Device {
                taints: vec![taint.clone()],
                ..device("x")
            },
            device("y"),
            device("z"),
        ],
    )]);
    let rule = TaintRule {
        name: "r".into(),
        driver: None,
        pool: None,
        device: Some("y".into()),
        class: None,
        selectors: Vec::new(),
        taint,
    };
    cluster.set_taint_rule(&"r".into(), Some(rule));
    assert_eq!(
        names(&mut cluster, &[pod([need(exactly(1))])]).unwrap(),
        ["z"]
    );
    assert_eq!(names(&mut cluster, &[pod([need(exactly(2))])]), None);
    assert!(
        names(
            &mut cluster,
            &[pod([need(DeviceOption {
                tolerations: vec![Toleration::default()],
                ..exactly(3)
            })])]
        )
        .is_some()
    );
}

#[test]
fn devices_that_need_no_attaching_go_first_on_a_node_and_among_nodes() {
    let slow = |name| Device {
        binding_conditions: vec!["Attached".into()],
        ..device(name)
    };
    let mut cluster = cluster([
        slice("p", Some("a"), [slow("x")]),
        slice("q", Some("b"), [slow("y"), device("z")]),
    ]);
    assert_eq!(
        names(&mut cluster, &[pod([need(exactly(1))])]).unwrap(),
        ["z"]
    );
}

#[test]
fn members_that_share_a_claim_get_one_allocation_on_a_node_that_takes_them_all() {
    let mut cluster = cluster([
        slice("p", Some("a"), [device("x")]),
        slice("q", Some("b"), [device("y"), device("z")]),
    ]);
    cluster.occupy(&"a".into(), &shape(&[(CPU, 1000)]));
    let member = Shape {
        needs: vec![Need {
            shared: Some(Uid("c".into())),
            ..need(exactly(1))
        }],
        ..shape(&[(CPU, 4000)])
    };
    let placed = plan(&mut cluster, &[member.clone(), member]).unwrap();
    assert_eq!(
        placed
            .iter()
            .map(|(node, picks)| (node.as_str(), picks.len()))
            .collect::<Vec<_>>(),
        [("b", 1), ("b", 0)]
    );
}

#[test]
fn what_a_device_takes_of_its_node_must_fit_there_or_in_the_pods_own_requests() {
    let costing = |name, millis| Device {
        node_resources: vec![NodeResource {
            resource: CPU.into(),
            multiplier: millis,
            ..NodeResource::default()
        }],
        ..device(name)
    };
    let mut cluster = cluster([slice(
        "p",
        Some("a"),
        [costing("large", 6000), costing("small", 2000)],
    )]);
    let with_cpu = |millis| Shape {
        needs: vec![need(exactly(1))],
        ..shape(&[(CPU, millis)])
    };
    assert_eq!(names(&mut cluster, &[with_cpu(2000)]).unwrap(), ["large"]);
    assert_eq!(names(&mut cluster, &[with_cpu(3000)]).unwrap(), ["small"]);
    assert_eq!(names(&mut cluster, &[with_cpu(7000)]), None);
    let as_a_whole = |spare| Shape {
        pod_level_spare: vec![(CPU.into(), spare)],
        ..with_cpu(8000)
    };
    assert_eq!(names(&mut cluster, &[as_a_whole(2000)]).unwrap(), ["small"]);
    assert_eq!(names(&mut cluster, &[as_a_whole(1000)]), None);
}

#[test]
fn a_broken_selector_stops_its_claim_by_name_and_asks_for_no_nodes() {
    let mut cluster = cluster([slice("p", Some("a"), [device("bare"), with_kind("x", 0)])]);
    let refusal = plan(&mut cluster, &[pod([need(kinds("0"))])]).unwrap_err();
    assert!(
        refusal.pinned
            && refusal
                .diagnosis
                .selector_fault()
                .unwrap()
                .contains("kind in [0]"),
        "{refusal:?}"
    );
}

#[test]
fn too_few_devices_are_counted_not_enumerated() {
    let mut cluster = cluster([slice(
        "p",
        None,
        (0..100).map(|kind| with_kind(&format!("d{kind}"), kind % 4)),
    )]);
    let halves = [pod([
        need(DeviceOption {
            count: Count::Exactly(26),
            ..kinds("0, 1")
        }),
        need(DeviceOption {
            count: Count::Exactly(25),
            ..kinds("1, 0")
        }),
    ])];
    for gang in [
        &vec![pod([need(exactly(8))]); 13][..],
        &halves,
        &[pod([constrained(exactly(26), false)])],
        &[pod([constrained(exactly(5), true)])],
    ] {
        assert!(plan(&mut cluster, gang).unwrap_err().proved);
    }
    // No count looks into a prioritized list.
    let mut either = constrained(exactly(5), true);
    Arc::make_mut(&mut either.spec).requests[0]
        .options
        .push(exactly(6));
    assert!(!plan(&mut cluster, &[pod([either])]).unwrap_err().proved);
}

#[test]
fn a_rule_whose_selector_fails_on_one_device_still_taints_the_others() {
    let mut cluster = cluster([slice("p", Some("a"), [device("bare"), with_kind("x", 0)])]);
    let (selectors, taint) = (kinds("0").selectors, Taint::no_schedule("broken"));
    cluster.set_taint_rule(
        &"r".into(),
        Some(TaintRule {
            name: "r".into(),
            driver: None,
            pool: None,
            device: None,
            class: None,
            selectors,
            taint,
        }),
    );
    assert_eq!(names(&mut cluster, &[pod([need(exactly(2))])]), None);
}

#[test]
fn a_device_is_given_only_on_a_node_that_declares_the_feature_it_needs() {
    let skipping = Device {
        skipped_operations: vec!["NodePrepareResources".into()],
        ..device("skipping")
    };
    let mut cluster = cluster([slice("p", Some("a"), [skipping, device("plain")])]);
    let wanted = [pod([need(exactly(1))])];
    assert_eq!(names(&mut cluster, &wanted).unwrap(), ["skipping"]);
    let mut node = cluster.find("a").unwrap().1.spec.clone();
    node.missing_features = crate::model::NodeFeatures::DEVICES_WITHOUT_NODE_OPERATIONS;
    cluster.put_node(node);
    assert_eq!(names(&mut cluster, &wanted).unwrap(), ["plain"]);
}
