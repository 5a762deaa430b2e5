//! Two replicas and one Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;

use crate::support::*;

/// Short enough to wait for. A busy machine can make a leader miss it, so the standby's writes to it are
/// refused until the takeover is due, and the leader only pauses.
const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=3s",
    "--leader-elect-renew-deadline=2s",
    "--leader-elect-retry-period=250ms",
];

fn writes_the_lease(call: &Call) -> bool {
    call.is_lease() && !call.method.is_safe()
}

impl Cluster {
    /// Starts a replica behind a proxy of its own, for a Lease that no other test uses.
    fn start_replica(&mut self, identity: &str, proxy: &Proxy, flags: &[&str]) {
        let own = [
            proxy.flag(),
            format!("--leader-elect-identity={identity}"),
            format!("--leader-elect-resource-name={}", self.namespace),
        ];
        let own = own.iter().map(String::as_str);
        self.start_muster(&Vec::from_iter(own.chain(flags.iter().copied())));
    }

    fn leader(&self) -> String {
        let leases = Api::<Lease>::namespaced(self.api::<Node>().into_client(), "muster-system");
        let lease = block_on(leases.get(&self.namespace)).unwrap();
        lease.spec.unwrap().holder_identity.unwrap_or_default()
    }
}

/// Waits until the replica has wanted to bind the pod, and been stopped by its gate.
fn await_held_back(cluster: &mut Cluster, replica: usize, pod: &str) {
    eventually("the binding to be held back", || {
        let log = cluster.replica(replica).log();
        let mut lines = log.lines();
        lines.position(|line| line.contains(pod) && line.contains("does not hold the Lease"))
    });
}

#[test]
fn a_standby_writes_nothing_and_catches_up_before_it_takes_over_from_a_clean_shutdown() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all(gpu_nodes(2));
    cluster.create(patient_class("high", 100));
    // The Lease lasts far longer than this test waits.
    let [first, second] = [(); 2].map(|()| Proxy::start(&cluster));
    cluster.start_replica("first", &first, &[]);
    cluster.start_replica("second", &second, &[]);
    assert_eq!(cluster.leader(), "first");
    assert_eq!(cluster.replica(0).metric("muster_leader", &[]), Some(1.0));
    assert_eq!(cluster.replica(1).metric("muster_leader", &[]), Some(0.0));

    // All that the standby sees is two free nodes, and a gang that wants them.
    cluster.create(workload("w", &[("t", 1)]));
    cluster.create_all(members("late", 2));
    cluster.settle();
    let silence = second.inject(Fault::Silence, |call| call.watches("/pods"));
    silence.await_hits(1);
    silence.lift();
    cluster.submit_gang("early", 2);
    cluster.await_running("early", 2);
    cluster.create(gang("late", 2));
    cluster.await_phase("late", Phase::Unschedulable);
    assert_eq!(second.calls(|call| !call.method.is_safe()).len(), 0);

    assert_eq!(cluster.replica(0).terminate().code(), Some(0));
    eventually_eq(|| cluster.leader(), "second");
    assert_eq!(cluster.ever_bound("late"), 0);
    cluster.end_pods(["early-0", "early-1"], PodEnd::Succeeded);
    cluster.await_running("late", 2);
    cluster.create(workload("next", &[("t", 1)]));
    cluster.await_phase("next-t", Phase::Waiting);
}

#[test]
fn a_paused_leader_starts_no_write_when_it_wakes_and_its_late_ones_are_reconciled() {
    const GANGS: usize = 40;
    let mut cluster = Cluster::without_muster();
    cluster.stop_kubelet();
    cluster.create_all(gpu_nodes(2 * GANGS));
    let [first, second] = [(); 2].map(|()| Proxy::start(&cluster));
    let too_early = second.inject(Fault::Status(503), writes_the_lease);
    cluster.start_replica("first", &first, &SHORT_LEASE);
    cluster.start_replica("second", &second, &SHORT_LEASE);
    let late = first.inject(Fault::Delay, Call::is_binding);
    (0..GANGS).for_each(|index| cluster.submit_gang(&format!("g{index}"), 2));
    late.await_hits(8);
    // From here on it cannot learn that it has been replaced: only its own clock stops it.
    let cut_off = first.inject(Fault::Status(503), Call::is_lease);
    cluster.replica(0).pause();
    too_early.lift();

    eventually_eq(|| cluster.leader(), "second");
    cluster.await_running("g0", 2);
    late.lift();
    for index in 0..GANGS {
        cluster.await_running(&format!("g{index}"), 2);
    }
    let bait = second.inject(Fault::Status(503), |call| call.path.contains("/bait/"));
    cluster.create(pod("bait"));
    cluster.replica(0).resume();
    await_held_back(&mut cluster, 0, "bait");
    assert_eq!(first.calls(|call| call.path.contains("/bait/")).len(), 0);
    bait.lift();
    cut_off.lift();
    assert_eq!(cluster.replica(0).await_exit().code(), Some(1));
    assert_contains(&cluster.replica(0).log(), "which second now holds");

    // Alone, a leader that cannot renew only pauses.
    let outage = second.inject(Fault::Status(500), Call::is_lease);
    eventually_eq(|| cluster.muster().metric("muster_leader", &[]), Some(0.0));
    cluster.create(pod("waits"));
    await_held_back(&mut cluster, 1, "waits");
    assert_eq!(second.calls(|call| call.path.contains("/waits/")).len(), 0);
    outage.lift();
    cluster.await_bound("waits");
}

#[test]
fn a_standby_completes_a_killed_leaders_start_among_more_pods_than_it_would_list_again() {
    let mut cluster = Cluster::without_muster();
    cluster.stop_kubelet();
    cluster.create_all(gpu_nodes(3));
    cluster.create(patient_class("high", 100));
    cluster.create_all((0..510).map(|index| pod(&format!("other-{index}")).on_node("elsewhere")));
    let [first, second] = [(); 2].map(|()| Proxy::start(&cluster));
    let too_early = second.inject(Fault::Status(503), writes_the_lease);
    cluster.start_replica("first", &first, &SHORT_LEASE);
    cluster.start_replica("second", &second, &SHORT_LEASE);
    let stuck = first.inject(Fault::Delay, |call| call.path.ends_with("/g-2/binding"));
    cluster.submit_gang("g", 3);
    stuck.await_hits(1);
    cluster.await_running("g", 2);
    cluster.replica(0).kill();
    too_early.lift();
    cluster.create(member("rival", 0).priority_class("high"));
    cluster.create(gang("rival", 1));

    let mut beat = 0;
    eventually("the start to be completed", || {
        beat += 1;
        let change = json!({"metadata": {"labels": {"beat": beat.to_string()}}});
        cluster.patch::<Pod>("other-0", change);
        cluster.get::<Pod>("g-2")?.spec?.node_name
    });
    assert_eq!(cluster.ever_bound("rival"), 0);
}
