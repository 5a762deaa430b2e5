//! An API server that fails, loses replies, falls silent, restarts and is overloaded.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use kube::Api;

use crate::capacity::prelude::*;

fn start_behind_proxy(cluster: &mut Cluster, flags: &[&str]) -> Proxy {
    let proxy = Proxy::start(cluster);
    cluster.start_muster(&[&[proxy.flag().as_str()], flags].concat());
    proxy
}

#[test]
fn errors_and_lost_replies_give_no_room_away_twice_and_a_silent_watch_is_replaced() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all(gpu_nodes(2));
    let proxy = start_behind_proxy(&mut cluster, &["--watch-timeout=1s"]);

    let throttled = proxy.inject(Fault::Status(429), Call::is_binding);
    cluster.create(pod("patient"));
    throttled.await_hits(2);
    throttled.lift();
    cluster.await_bound("patient");
    let tries = proxy.calls(Call::is_binding);
    assert!(tries[1].at - tries[0].at >= Duration::from_secs(1));

    for (name, code) in [("internal", 500), ("unavailable", 503)] {
        let failing = proxy.inject(Fault::Status(code), |call| !call.is_lease());
        cluster.create(gang(name, 2));
        cluster.create_all(members(name, 2).map(|pod| pod.gpus(0)));
        failing.await_hits(4);
        failing.lift();
        cluster.await_phase(name, Phase::Scheduled);
    }
    let webhook = proxy.inject(Fault::Status(500), Call::is_binding);
    cluster.create(pod("stuck"));
    cluster.await_message("stuck", "SchedulerError", "injected");
    webhook.lift();
    cluster.await_bound("stuck");

    // The bindings land, and neither a reply, a read nor the watch says so for more tries than a
    // failing binding gets.
    cluster.create_all(members("first", 2));
    cluster.create_all(members("rival", 2));
    cluster.await_reason("rival-1", "PodGroupNotFound");
    let silence = proxy.inject(Fault::Silence, |call| call.watches("/pods"));
    silence.await_hits(1);
    let lost = proxy.inject(Fault::LostReply, |call| call.path.contains("/first-0"));
    cluster.create(gang("first", 2));
    cluster.await_running("first", 2);
    cluster.create(gang("rival", 1));
    lost.await_hits(12);
    cluster.await_phase("rival", Phase::Unschedulable);
    assert_eq!(cluster.running("rival").len(), 0);
    silence.lift();
    cluster.await_phase("first", Phase::Scheduled);
    cluster.assert_no_node_is_shared();
}

#[test]
fn what_happened_during_an_expired_watch_is_found_and_lost_replies_buy_and_allocate_once() {
    let mut market = Market::without_muster();
    market.offer_devices();
    market.create(node("a").gpus(8));
    market.create(FakeSlice::on_node("a").gpus(2));
    market.create(pod("old").gpus(8).on_node("a"));
    let proxy = start_behind_proxy(&mut market, &[]);
    market.submit_gang("g", 1);
    market.await_phase("g", Phase::Unschedulable);

    let silence = proxy.inject(Fault::Silence, |call| call.watches("/pods"));
    silence.await_hits(1);
    market.delete::<Pod>("old");
    market.delete::<Pod>("g-0");
    market.create(member("g", 0));
    silence.lift();
    let broken_list = proxy.inject(Fault::Status(410), |call| {
        !call.is_watch && call.path == "/api/v1/pods"
    });
    let gone = proxy.inject(Fault::Gone, |call| call.watches("/pods"));
    gone.await_hits(1);
    gone.lift();
    broken_list.await_hits(1);
    // Only a listing can now show the pod, since no watch gets through.
    let refused_watch = proxy.inject(Fault::Status(410), |call| call.watches("/pods"));
    broken_list.lift();
    refused_watch.await_hits(1);
    market.create(pod("listed"));
    market.await_bound("listed");
    refused_watch.lift();
    assert_eq!(market.await_bound("g-0"), "a");

    // The first try of each kind of write lands unanswered.
    market.add_group(gpu_group("cloud", 8));
    let kinds = [
        "/binding",
        "/resourceclaims/",
        "/podtemplates",
        "/provisioningrequests",
        "/nodegroups/cloud/status",
        "/nodegroups/cloud",
    ];
    let losses = kinds.map(|kind| {
        let once = std::sync::atomic::AtomicBool::new(true);
        proxy.inject(Fault::LostReply, move |call| {
            let is_meant =
                call.path.ends_with(kind) || (kind.ends_with('/') && call.path.contains(kind));
            call.is_write() && is_meant && once.swap(false, std::sync::atomic::Ordering::SeqCst)
        })
    });
    market.create(gang("pair", 2));
    market.create_all([0, 1].map(|index| device_member("pair", index)));
    market.await_running("pair", 2);
    market.assert_no_device_was_allocated_twice();
    market.submit_gang("train", 3);
    market.await_running("train", 3);
    market.await_settled("cloud", 3);
    market.await_tidy();
    assert_eq!(market.sizes("cloud"), [0, 3]);
    assert_eq!(losses.map(|loss| loss.hits()), [1; 6]);
}

#[test]
fn a_tight_flow_control_limit_and_then_a_restart_of_the_api_server_only_slow_muster_down() {
    const SIZE: usize = 120;
    let mut cluster = Cluster::without_muster();
    cluster.stop_kubelet();
    cluster.never_reuse();
    cluster.create(node("a").pods(1000));
    cluster.create_all((0..SIZE).map(|index| pod(&format!("g-{index}")).group("g")));
    cluster.start_muster(&["--leader-elect-retry-period=100ms"]);

    let queue =
        json!({"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 8}});
    let limited =
        json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": queue});
    let level = Draft::<PriorityLevelConfiguration>::new("tight");
    let level = cluster.create(level.spec(json!({"type": "Limited", "limited": limited})));
    let tight = json!({"spec": {"priorityLevelConfiguration": {"name": level.name_any()}}});
    cluster.patch::<FlowSchema>("muster", tight);
    let flow = |name: &str, schema: &str| {
        let name = format!("apiserver_flowcontrol_{name}_requests_total");
        cluster.server_metric(&name, &[("flow_schema", schema)])
    };
    eventually("the limit to apply", || {
        cluster.settle();
        let name = "apiserver_flowcontrol_dispatched_requests_total";
        (cluster.server_metric(name, &[("priority_level", "tight")]) > 0.0).then_some(())
    });
    let renewals = flow("dispatched", "muster-election");

    cluster.create(gang("g", SIZE));
    cluster.create(pod("huge").cpu(1000));
    cluster.await_running("g", SIZE);
    cluster.await_phase("g", Phase::Scheduled);
    cluster.await_reason("huge", "Unschedulable");
    assert!(flow("rejected", "muster") > 0.0);
    assert!(flow("dispatched", "muster-election") > renewals);
    assert_eq!(flow("rejected", "muster-election"), 0.0);
    let muster = cluster.muster();
    assert!(muster.metric("muster_write_concurrency", &[]) < Some(64.0));
    let failed = [("result", "error")];
    assert_eq!(
        muster.metric("scheduler_schedule_attempts_total", &failed),
        Some(0.0)
    );

    let high = json!({"spec": {"priorityLevelConfiguration": {"name": "workload-high"}}});
    cluster.patch::<FlowSchema>("muster", high);
    let term = |cluster: &Cluster| {
        let leases = Api::<Lease>::namespaced(cluster.api::<Node>().into_client(), "muster-system");
        block_on(leases.get("muster"))
            .unwrap()
            .spec
            .unwrap()
            .acquire_time
    };
    let before = term(&cluster);
    cluster.create(gang("next", 2));
    cluster.create(pod("next-0").group("next"));
    cluster.restart_api_server(&[]);
    cluster.create(pod("next-1").group("next"));
    cluster.await_phase("next", Phase::Scheduled);
    eventually_eq(
        || cluster.muster().metric("muster_writes_pending", &[]),
        Some(0.0),
    );
    assert_eq!(term(&cluster), before);
    cluster.ignore_refusals();
}
