//! Gangs and lone pods ask for capacity by themselves.

use muster::unstable::api::names::POD_GROUP_LABEL;

use super::prelude::*;
use crate::answers::answer;

#[test]
fn a_gang_beyond_the_maximum_orders_nothing_until_that_is_raised() {
    let market = Market::with([gpu_group("h100", 3)]);
    market.submit_gang("train", 4);
    let waiting = eventually("the limit in the status", || {
        let waiting = market.group_status("train").waiting;
        waiting.filter(|waiting| waiting.reason == "CapacityIsNotFound")
    });
    assert_contains(&waiting.message, "h100");
    assert_contains(&waiting.message, "maxSize");
    market.await_phase("train", Phase::Unschedulable);
    assert_eq!(market.ever_bound("train"), 0);
    assert_eq!(market.sizes("h100"), [0]);

    market.change_group("h100", json!({"maxSize": 8}));
    market.await_running("train", 4);
    assert_eq!(market.sizes("h100"), [0, 4]);
    market.await_tidy();
}

#[test]
fn nodes_arrive_one_by_one_and_no_member_is_bound_before_the_last_is_usable() {
    let market =
        Market::with([gpu_group("g", 4).cloud(json!({"staggerSeconds": 1, "deviceSeconds": 1}))]);
    market.submit_gang("train", 3);
    market.await_running("train", 3);
    let mut pods = market.pod_history().into_iter();
    let first_bound = pods.find(|pod| pod.spec.as_ref().unwrap().node_name.is_some());
    assert!(moment(&first_bound.unwrap()) > market.all_usable_at());
    assert_eq!(market.sizes("g"), [0, 3]);
    assert_eq!(market.requests_ever().len(), 1);
    market.await_tidy();
    market.await_tainted(BOOKED_TAINT, 0);
}

#[test]
fn a_gangs_request_is_there_to_see_and_deleting_the_gang_cancels_it() {
    let market = Market::with([gpu_group("g", 8).stock(1)]);
    market.create_all(
        members("train", 3).map(|pod| pod.with(json!({"metadata": {"annotations": {"a": "b"}}}))),
    );
    let group = market.create(gang("train", 2));
    market.await_phase("train", Phase::Provisioning);
    market.await_reason("train-0", "WaitingForCapacity");
    eventually_eq(|| market.nodes_of("g").len(), 1);

    let [request] = market.list::<ProvisioningRequest>().try_into().unwrap();
    let [pod_set] = request.spec.pod_sets.clone().try_into().unwrap();
    assert_eq!(
        (&*request.spec.provisioning_class_name, pod_set.count),
        (ATOMIC, 2)
    );
    let template = market
        .get::<PodTemplate>(&pod_set.pod_template_ref.name)
        .unwrap();
    for metadata in [&request.metadata, &template.metadata] {
        assert_eq!(metadata.labels.as_ref().unwrap()[POD_GROUP_LABEL], "train");
        let [owner] = metadata
            .owner_references
            .clone()
            .unwrap()
            .try_into()
            .unwrap();
        assert_eq!(
            (Some(owner.uid), owner.block_owner_deletion),
            (group.uid(), None)
        );
    }
    assert_eq!(
        template.template.unwrap().metadata.unwrap().annotations,
        None
    );

    market.delete::<PodGroup>("train");
    market.await_settled("g", 0);
    market.await_tidy();
    assert_eq!(market.cloud_state("g").increases, 1);
}

#[test]
fn a_consumed_request_is_deleted_with_its_templates_after_the_booking_duration() {
    let mut market = Market::without_muster();
    market.start_muster(&["--booking-duration=3s"]);
    market.add_group(gpu_group("g", 4));
    market.submit_gang("train", 2);
    market.await_running("train", 2);
    eventually_eq(|| market.list::<ProvisioningRequest>().len(), 0);
    market.await_tidy();
    assert_eq!(market.requests_ever().len(), 1);
}

#[test]
fn a_leader_and_its_workers_share_one_request() {
    let market = Market::with([cpu_group("cpu", 4), gpu_group("gpu", 4)]);
    market.create(gang("train", 3));
    market.create(pod("leader").group("train").cpu(16));
    market.create_all(members("train", 2));
    market.await_running("train", 3);
    assert_eq!([market.sizes("cpu"), market.sizes("gpu")], [[0, 1], [0, 2]]);
    let [request] = market.requests_ever().try_into().unwrap();
    assert_eq!(request.spec.pod_sets.len(), 2);
}

#[test]
fn lone_pods_ask_together_for_as_many_as_can_be_had() {
    let mut market = Market::without_muster();
    market.create(gpu_group("g", 3));
    market.create_all((0..8).map(|i| pod(&format!("p{i}")).gpus(4)));
    market.start_muster(&[]);
    let bound = || {
        let pods = market.list::<Pod>().into_iter();
        pods.filter_map(|pod| pod.spec?.node_name).count()
    };
    eventually_eq(bound, 6);
    assert_eq!(market.sizes("g"), [0, 3]);
    let [request] = market.requests_ever().try_into().unwrap();
    assert_eq!(request.spec.pod_sets[0].count, 6);
    assert!(
        request
            .owner_references()
            .iter()
            .all(|owner| owner.kind == "Pod")
    );
    market.await_tidy();
}

#[test]
fn a_workload_can_opt_out_name_a_class_and_change_its_mind() {
    let market = Market::with([gpu_group("g", 4)]);
    let spec = |provisioning| {
        let mut spec = workload_spec(&[("t", 2)]);
        spec["podGroupTemplates"][0]["provisioning"] = provisioning;
        json!({"spec": spec})
    };
    market.create(workload("w", &[]).with(spec(json!({"enabled": false}))));
    market.create_all(members("w-t", 2));
    market.await_reason("w-t-0", "Unschedulable");
    market.settle();
    assert_eq!(market.requests_ever(), []);

    market.patch::<Workload>("w", spec(json!({"className": "queued.example.com"})));
    let request = eventually("the request", || market.list::<ProvisioningRequest>().pop());
    assert_eq!(request.spec.provisioning_class_name, "queued.example.com");
    market.await_phase("w-t", Phase::Provisioning);
    assert_eq!(market.get(&request.name_any()), Some(request));
    assert_eq!(market.sizes("g"), [0]);

    market.patch::<Workload>("w", spec(json!({"enabled": true})));
    market.await_running("w-t", 2);
    market.await_tidy();
}

#[test]
fn pods_that_consume_a_request_cause_no_second_one() {
    let market = Market::with([gpu_group("g", 4)]);
    market.create(gang("train", 2));
    market.create_all(members("train", 2).map(|pod| pod.consuming("r")));
    market.create(consumer("r", 0));
    market.await_reason("train-0", "WaitingForCapacity");
    market.await_reason("r-0", "WaitingForCapacity");
    market.settle();
    assert_eq!(market.requests_ever(), []);

    market.create(request("r", 3));
    market.await_running("train", 2);
    market.await_bound("r-0");
    assert_eq!(market.requests_ever().len(), 1);
    assert_eq!(market.sizes("g"), [0, 3]);
}

#[test]
fn a_request_that_the_server_refuses_is_made_again_and_leaves_no_template() {
    let market = Market::with([gpu_group("g", 4)]);
    let refusal = market.refuse_muster("provisioningrequests", "true");
    market.submit_gang("train", 2);
    refusal.await_use(&market);
    refusal.lift(&market);
    market.await_running("train", 2);
    market.await_tidy();
    assert_eq!(market.sizes("g"), [0, 2]);
}

#[test]
fn a_consumed_request_reads_as_a_success() {
    let market = Market::with([gpu_group("g", 2)]);
    market.submit_gang("train", 2);
    market.await_running("train", 2);
    let request = market.requests_ever()[0].name_any();
    market.await_condition(&request, "BookingExpired", "CapacityBookingConsumed");
    for command in [
        &["status"][..],
        &["status", "-ojson"],
        &["explain", "train"],
    ] {
        let text = answer(&market, command);
        let has_state = |word: &str| word.trim_matches(['"', ',', ':']) == "Consumed";
        assert!(text.split_whitespace().any(has_state), "{text}");
        assert!(!text.contains("Expired"), "{text}");
    }
    let event = eventually("the event", || {
        let last = market.events(&request).pop();
        last.filter(|it| it.reason.as_deref() == Some("CapacityBookingConsumed"))
    });
    assert_eq!(event.type_.as_deref(), Some("Normal"));
}
