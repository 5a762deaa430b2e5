//! Held room stays held.

use std::collections::BTreeMap;

use super::prelude::*;

fn booked(group: Draft<NodeGroup>, count: u32) -> Market {
    let market = Market::with([group]);
    market.create(request("r", count));
    market.await_provisioned("r");
    market
}

#[test]
fn places_are_held_from_the_order_on() {
    let mut market = Market::with([gpu_group("g", 2).stock(1)]);
    market.create_all(gpu_nodes(1));
    market.settle();
    market.create(request("r", 3));
    eventually_eq(|| market.node_group_status("g").usable, 1);
    market.create(pod("stranger").gpus(8));
    market.await_reason("stranger", "Unschedulable");

    let muster = market.muster();
    let gauges = || {
        [
            muster.metric("muster_provisioning_requests", &[("state", "ordered")]),
            muster.metric("muster_booked_places", &[]),
            muster.metric("muster_expected_nodes", &[]),
        ]
    };
    eventually_eq(gauges, [1.0, 3.0, 1.0].map(Some));
}

#[test]
fn a_booking_shrinks_as_consumers_bind_and_survives_a_restart() {
    let mut market = booked(gpu_group("g", 3), 3);
    market.create(consumer("r", 0));
    market.await_bound("r-0");
    eventually_eq(|| detail(&market.get("r").unwrap(), "consumed"), "1");
    market.end_pods(["r-0"], PodEnd::Succeeded);
    market.delete::<Pod>("r-0");

    market.muster().kill();
    market.create(pod("first").gpus(8));
    market.create(pod("second").gpus(8));
    market.start_muster(&[]);
    market.await_bound("first");
    market.await_reason("second", "Unschedulable");
    market.create_all([consumer("r", 1), consumer("r", 2)]);
    market.await_condition("r", "BookingExpired", "CapacityBookingConsumed");
    assert_eq!(market.sizes("g"), [0, 3]);
}

#[test]
fn a_booked_node_that_is_lost_is_replaced() {
    let market = booked(gpu_group("g", 4), 2);
    market.await_settled("g", 2);
    let lost = market.nodes_of("g").remove(0);
    market.delete::<Node>(&lost);
    eventually("a booking on two other nodes", || {
        let request = market.get("r")?;
        let places = places(&request);
        (holds(&request, "Provisioned") && places.len() == 2 && !places.contains_key(&lost))
            .then_some(())
    });
    market.create_all([consumer("r", 0), consumer("r", 1)]);
    market.await_condition("r", "BookingExpired", "CapacityBookingConsumed");
    assert!(
        !market
            .request_history()
            .iter()
            .any(|state| holds(state, "Failed"))
    );
}

#[test]
fn room_that_cannot_be_replaced_fails_the_request_and_the_rest_is_freed() {
    let market = Market::with([gpu_group("g", 0)]);
    market.create_all(gpu_nodes(2));
    market.create(request("r", 2));
    market.await_provisioned("r");
    market.delete::<Node>("gpu-0");
    market.await_condition("r", "Failed", "CapacityRevoked");
    market.create(pod("stranger").gpus(8));
    market.await_bound("stranger");
}

#[test]
fn a_burst_of_200_requests_never_overbooks() {
    const NODES: u32 = 40;
    let market = Market::with([gpu_group("g", NODES)]);
    market.create(template(pod("half").gpus(4)));
    market.create_all((0..200).map(|i| {
        let class = if i % 10 == 9 { CHECK } else { ATOMIC };
        request_of(&format!("r{i}"), &[("half", 1 + i % 3)]).class(class)
    }));
    let count = |request: &ProvisioningRequest| request.spec.pod_sets[0].count.unsigned_abs();
    let winners = eventually(
        "all room to be booked, and all other requests refused",
        || {
            let (winners, losers): (Vec<_>, Vec<_>) = market
                .list()
                .into_iter()
                .partition(|request| holds(request, "Provisioned"));
            let refused =
                |r| condition(r, "Provisioned").is_some_and(|c| c.reason == "CapacityIsNotFound");
            (winners.iter().map(count).sum::<u32>() >= 2 * NODES && losers.iter().all(refused))
                .then_some(winners)
        },
    );

    let mut latest = BTreeMap::new();
    for state in market.request_history() {
        if holds(&state, "Provisioned") {
            assert_eq!(places(&state).values().sum::<u32>(), count(&state));
            latest.insert(state.name_any(), places(&state));
        } else {
            latest.remove(&state.name_any());
        }
        for node in places(&state).keys() {
            let booked: u32 = latest.values().filter_map(|places| places.get(node)).sum();
            assert!(booked <= 2, "{booked} places on {node}");
        }
    }
    for request in &winners {
        let name = request.name_any();
        market.create_all((0..count(request) as usize).map(|i| consumer(&name, i).gpus(4)));
    }
    for request in &winners {
        market.await_condition(
            &request.name_any(),
            "BookingExpired",
            "CapacityBookingConsumed",
        );
    }
    assert_eq!(market.sizes("g").into_iter().max(), Some(NODES));
}

fn detail(request: &ProvisioningRequest, key: &str) -> String {
    let details = request
        .status
        .as_ref()
        .map(|s| &s.provisioning_class_details);
    let value = details.and_then(|details| details.get(&format!("scheduling.muster.dev/{key}")));
    value.cloned().unwrap_or_default()
}

/// The places of a request with one pod set, by node.
fn places(request: &ProvisioningRequest) -> BTreeMap<String, u32> {
    let text = detail(request, "places");
    let places = text.trim_start_matches("0:").split_terminator(',');
    places
        .map(|place| place.split_once('*').unwrap_or((place, "1")))
        .map(|(node, count)| (node.into(), count.parse().unwrap()))
        .collect()
}
