//! Starts that are interrupted, by a refused write or a signal.

use muster::unstable::api::names::START_ANNOTATION;

use crate::support::*;

/// A gang of three on three nodes, whose last member the API server refuses to bind.
fn half_bound() -> (Cluster, Refusal) {
    let cluster = Cluster::start();
    let refusal = cluster.refuse_binding("g-2");
    cluster.create_all(gpu_nodes(3));
    cluster.create(patient_class("high", 100));
    cluster.create(gang("g", 3));
    cluster.create_all(members("g", 3));
    assert_eq!(cluster.await_running("g", 2), ["g-0", "g-1"]);
    (cluster, refusal)
}

/// A gang of higher priority that would fit in the room that `g` still needs.
fn create_rival(cluster: &Cluster) {
    cluster.create(gang("rival", 2).priority_class("high"));
    cluster.create_all(members("rival", 2).map(|pod| pod.gpus(4).priority_class("high")));
}

#[test]
fn a_start_killed_half_bound_is_completed_before_a_rival_of_higher_priority() {
    let (mut cluster, refusal) = half_bound();
    cluster.muster().kill();
    refusal.lift(&cluster);
    create_rival(&cluster);
    cluster.start_muster(&[]);
    cluster.await_bound("g-2");
    cluster.await_phase("g", Phase::Scheduled);
    cluster.await_phase("rival", Phase::Unschedulable);
    assert_eq!(cluster.ever_bound("rival"), 0);
    assert!(!cluster.any_pod_was_deleted());
    for name in cluster.await_running("g", 3) {
        let pod = cluster.get::<Pod>(&name).unwrap();
        assert!(pod.annotations().contains_key(START_ANNOTATION), "{pod:?}");
    }
}

#[test]
fn a_refused_binding_is_reported_and_retried_and_keeps_its_room() {
    let (cluster, refusal) = half_bound();
    cluster.await_message("g-2", "SchedulerError", Refusal::MESSAGE);
    create_rival(&cluster);
    assert_eq!(cluster.ever_bound("rival"), 0);
    let history = cluster.status_history("g");
    assert!(
        history
            .iter()
            .all(|status| status.phase != Some(Phase::Scheduled))
    );

    refusal.lift(&cluster);
    cluster.await_bound("g-2");
    cluster.await_phase("g", Phase::Scheduled);
    assert_eq!(cluster.ever_bound("rival"), 0);
}

#[test]
fn a_start_that_makes_no_progress_is_rolled_back_and_then_takes_no_room_until_it_can_bind() {
    let (mut cluster, refusal) = half_bound();
    cluster.muster().kill();
    create_rival(&cluster);
    cluster.start_muster(&["--partial-gang-timeout=1s"]);
    cluster.await_running("rival", 2);
    for name in ["g-0", "g-1"] {
        eventually_eq(|| cluster.get::<Pod>(name), None);
        let mut states = cluster.pod_history().into_iter();
        let doomed =
            states.find(|pod| pod.name_any() == name && pod.metadata.deletion_timestamp.is_some());
        let conditions = doomed.unwrap().status.unwrap().conditions.unwrap();
        let mark = conditions.iter().find(|it| it.type_ == "DisruptionTarget");
        assert_eq!(mark.unwrap().reason.as_deref(), Some("PartialGangTimeout"));
    }

    cluster.end_pods(["rival-0", "rival-1"], PodEnd::Succeeded);
    eventually_eq(
        || cluster.group_status("g").run.and_then(|run| run.rollbacks),
        Some(1),
    );
    cluster.restart_muster();
    cluster.create_all(members("g", 2));
    cluster.await_message("g-0", "SchedulerError", Refusal::MESSAGE);
    assert_eq!(cluster.ever_bound("g"), 2);
    refusal.lift(&cluster);
    cluster.await_running("g", 3);
}

#[test]
fn sigterm_finishes_the_gang_that_is_being_bound() {
    const SIZE: usize = 300;
    let mut cluster = Cluster::start();
    cluster.stop_kubelet();
    cluster.create(node("a").pods(1000));
    cluster.create_all((0..SIZE).map(|i| pod(&format!("g-{i}")).group("g")));
    cluster.create(gang("g", SIZE));
    cluster.await_bound("g-0");
    assert_eq!(cluster.muster().terminate().code(), Some(0));
    assert_eq!(cluster.running("g").len(), SIZE);
}

#[test]
fn sigterm_does_not_wait_for_a_binding_that_is_always_refused() {
    let (mut cluster, _refusal) = half_bound();
    assert_eq!(cluster.muster().terminate().code(), Some(0));
}
