//! A demand for many nodes makes exactly so many, however often Muster is killed meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use super::clouds::impatient_group;
use super::prelude::*;
use crate::providers::FakeCloud;

/// How long each process lives once it is ready, in milliseconds.
const LIVES: [u64; 10] = [150, 40, 300, 90, 220, 500, 60, 400, 120, 250];

/// The nodes that each part needs.
const PART: usize = 4;
const NODES: usize = LIVES.len() * PART;

/// Lone pods, a gang or a request.
fn demand(market: &Market, part: usize) {
    let name = format!("part{part}");
    match part % 3 {
        0 => market.create_all((0..PART).map(|index| pod(&format!("{name}-{index}")).gpus(8))),
        1 => market.submit_gang(&name, PART),
        _ => drop(market.create(request(&name, PART as u32))),
    }
}

fn nodes_ever(market: &Market) -> usize {
    eventually_eq(|| market.node_group_status("g").orders.len(), 0);
    market.settle();
    BTreeSet::from_iter(market.node_history().iter().map(ResourceExt::name_any)).len()
}

/// The first `at_once` parts come before any kill, and each other before one.
fn buy_while_being_killed(market: &mut Market, group: Draft<NodeGroup>, at_once: usize) {
    market.start_muster(&[]);
    market.add_group(group.spec(json!({"maxSize": 2 * NODES})));
    (0..at_once).for_each(|part| demand(market, part));
    for (part, life) in LIVES.into_iter().enumerate() {
        if part >= at_once {
            demand(market, part);
        }
        std::thread::sleep(Duration::from_millis(life));
        market.restart_muster();
    }
    for pod in market.list::<Pod>() {
        market.await_bound(&pod.name_any());
    }
    for request in market.list::<ProvisioningRequest>() {
        if request.owner_references().is_empty() {
            market.await_provisioned(&request.name_any());
        }
    }
    assert_eq!(nodes_ever(market), NODES);
}

#[test]
fn from_the_simulated_cloud() {
    let mut market = Market::without_muster();
    let group = gpu_group("g", 0).cloud(json!({"bootSeconds": 1, "deviceSeconds": 1}));
    buy_while_being_killed(&mut market, group, LIVES.len());
    assert_eq!(market.sizes("g").into_iter().max(), Some(NODES as u32));
}

#[test]
fn through_external_grpc() {
    let mut market = Market::without_muster();
    let cloud = FakeCloud::start_plaintext(&market);
    buy_while_being_killed(&mut market, impatient_group(&cloud, 2 * NODES), 0);
    assert_eq!(cloud.group("g").size, NODES as i64);
}

/// The restart finds the first request without its places, and the second with nodes on their way.
#[test]
fn a_delivery_whose_request_does_not_show_it_yet_is_not_bought_again() {
    let mut market = Market::with([gpu_group("g", 8)]);
    let hold = market.refuse_muster(
        "provisioningrequests/status",
        "object.status.conditions.exists(c, c.type == 'Provisioned' && c.status == 'True')",
    );
    market.create(request("first", 2));
    hold.await_use(&market);
    market.await_tainted(BOOKED_TAINT, 2);
    market.change_group(
        "g",
        json!({"provider": {"simulated": {"bootSeconds": 3600}}}),
    );
    market.create(request("second", 2));
    eventually_eq(|| market.node_group_status("g").registered, 4);
    market.muster().kill();
    hold.lift(&market);
    market.start_muster(&[]);
    eventually("a request to be provisioned", || {
        let mut requests = market.list::<ProvisioningRequest>().into_iter();
        requests.find(|request| holds(request, "Provisioned"))
    });
    market.change_group("g", json!({"provider": {"simulated": {"bootSeconds": 0}}}));
    market.await_provisioned("first");
    market.await_provisioned("second");
    assert_eq!(nodes_ever(&market), 4);
}
