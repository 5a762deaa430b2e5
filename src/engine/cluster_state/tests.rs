use super::PriorityClass;
use crate::engine::fixture::{Fixture, bound, uid};
use crate::model::{Pod, PodPhase};

#[test]
fn a_pod_takes_room_once_however_often_it_is_seen_and_none_once_it_has_ended() {
    let mut it = Fixture::with_nodes(1);
    let node = it.cluster.node_id("n0").unwrap();
    it.put_pod(bound("p", "n0"), None);
    it.put_pod(bound("p", "n0"), None);
    assert!(!it.cluster.fits(&it.shape, node) && !it.cluster.is_idle(node));
    it.put_pod(
        Pod {
            phase: PodPhase::Succeeded,
            ..bound("p", "n0")
        },
        None,
    );
    assert!(it.cluster.fits(&it.shape, node) && it.cluster.is_idle(node));
    assert_eq!(it.cluster.pods().count(), 0);
}

#[test]
fn a_daemon_leaves_its_node_idle_and_a_tied_claim_does_not() {
    let mut it = Fixture::with_nodes(1);
    let node = it.cluster.node_id("n0").unwrap();
    it.put_pod(
        Pod {
            ambient: true,
            ..bound("daemon", "n0")
        },
        None,
    );
    assert!(it.cluster.is_running(&uid("daemon")) && it.cluster.is_idle(node));
    for (user, is_idle) in [("daemon", true), ("other", false)] {
        let claim = super::TiedClaim {
            node: "n0".into(),
            reserved_for: vec![uid(user)],
        };
        it.cluster.count_tied_claim(&claim, true);
        assert_eq!(it.cluster.is_idle(node), is_idle);
    }
}

#[test]
fn a_template_gets_the_default_priority_and_never_a_system_one() {
    let mut cluster = Fixture::with_nodes(0).cluster;
    for (name, value, default) in [
        ("usual", 5, true),
        ("system-node-critical", 2_000_001_000, false),
    ] {
        let class = PriorityClass {
            value,
            default,
            never_preempts: false,
        };
        assert!(cluster.set_priority_class(&name.into(), Some(class)));
    }
    let classes = cluster.priority_classes();
    assert_eq!(classes.of_template(None), 5);
    assert_eq!(classes.of_template(Some(&"system-node-critical".into())), 0);
}
