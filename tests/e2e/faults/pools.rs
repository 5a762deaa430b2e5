//! Several instances that split one cluster by `--node-selector`.

use crate::capacity::prelude::*;

const POOLS: [&str; 2] = ["blue", "green"];

#[test]
fn each_pool_has_its_own_nodes_groups_requests_and_statuses() {
    let mut market = Market::without_muster();
    let proxies = POOLS.map(|pool| {
        let proxy = Proxy::start(&market);
        let (name, nodes) = (
            format!("--scheduler-name={pool}"),
            format!("--node-selector=pool={pool}"),
        );
        market.start_muster(&[&proxy.flag(), &name, &nodes]);
        proxy
    });
    for pool in POOLS {
        let labels = json!({"template": {"labels": {"pool": pool}}});
        market.add_group(gpu_group(pool, 4).spec(labels));
        let scheduler = json!({"schedulerName": pool});
        let name = format!("{pool}-gang");
        market.create(gang(&name, 2));
        market.create_all(members(&name, 2).map(|pod| pod.spec(scheduler.clone())));
        market.create(template(
            pod(&format!("{pool}-worker")).gpus(8).spec(scheduler),
        ));
        market.create(request_of(
            &format!("{pool}-request"),
            &[(&format!("{pool}-worker"), 1)],
        ));
    }

    for (index, pool) in POOLS.into_iter().enumerate() {
        let name = format!("{pool}-gang");
        for member in market.await_running(&name, 2) {
            assert!(market.nodes_of(pool).contains(&market.await_bound(&member)));
        }
        market.await_provisioned(&format!("{pool}-request"));
        let status = market.await_phase(&name, Phase::Scheduled);
        assert_eq!(status.scheduler_name.as_deref(), Some(pool));
        assert_eq!(market.nodes_of(pool).len(), 3);

        // Either may have given a group its first status, before it had members.
        let trespasses = proxies[1 - index].calls(|call| {
            call.is_write() && call.path.contains(pool) && !call.path.contains("/podgroups/")
        });
        assert!(trespasses.is_empty(), "{trespasses:?}");
        let history = market.status_history(&name);
        let mut writers = Vec::from_iter(history.iter().map(|status| &status.scheduler_name));
        writers.dedup();
        assert!(writers.len() <= 2, "{writers:?}");
    }
    market.assert_no_node_is_shared();
}

#[test]
fn an_instance_whose_selector_overlaps_a_running_ones_refuses() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all(gpu_nodes(1));
    let shared = cluster.list::<Node>().remove(0).metadata.name.unwrap();
    cluster.kubectl(&["label", "node", &shared, "pool=blue"]);
    cluster.start_muster(&["--scheduler-name=blue", "--node-selector=pool=blue"]);
    cluster.create(pod("first").spec(json!({"schedulerName": "blue"})));
    cluster.await_bound("first");

    cluster.create(pod("second").spec(json!({"schedulerName": "rest"})));
    cluster.spawn_muster(&["--scheduler-name=rest", "--node-selector=pool!=green"]);
    assert!(!cluster.replica(1).await_exit().success());
    assert_contains(
        &cluster.replica(1).log(),
        &format!("would both use node {shared}"),
    );
    assert_eq!(cluster.scheduled_condition("second"), None);

    cluster.create(pod("third").spec(json!({"schedulerName": "blue"})));
    cluster.await_bound("third");
}
