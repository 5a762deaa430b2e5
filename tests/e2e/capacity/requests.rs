//! The ProvisioningRequest API, under Muster's CRD and under Cluster Autoscaler's.

use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::api::node::v1::RuntimeClass;

use super::prelude::*;

macro_rules! under_both_crds {
    ($($test:ident,)*) => {
        mod own_crd {
            $(#[test]
            fn $test() {
                super::$test(super::Market::without_muster());
            })*
        }

        mod upstream_crd {
            $(#[test]
            #[ignore = "needs MUSTER_UPSTREAM_CRDS"]
            fn $test() {
                super::$test(super::Market::with_upstream_crd());
            })*
        }
    };
}

under_both_crds! {
    an_atomic_request_buys_what_is_missing_and_its_consumers_use_it_up,
    a_capacity_check_books_room_that_exists_and_buys_none,
    parameters_fail_a_request_that_cannot_be_met,
    requests_that_are_not_for_muster_are_left_untouched,
    requests_are_served_by_priority_and_then_by_age,
    a_template_is_waited_for_and_defaulted_as_its_pod_would_be,
    a_booking_ends_when_its_time_is_up,
}

const BUILTIN: &str = "--provisioning=builtin";

fn an_atomic_request_buys_what_is_missing_and_its_consumers_use_it_up(mut market: Market) {
    market.create_all(gpu_nodes(1));
    market.start_muster(&[]);
    market.add_group(gpu_group("g", 8).cloud(json!({"deviceSeconds": 1})));
    market.create(request("r", 3));
    market.await_condition("r", "Accepted", "Accepted");
    market.await_condition("r", "Provisioned", "CapacityIsProvisioned");
    assert!(market.provisioned_at("r").unwrap() > market.all_usable_at());

    let deprecated = json!({"cluster-autoscaler.kubernetes.io/consume-provisioning-request": "r"});
    market.create(
        pod("r-2")
            .gpus(8)
            .with(json!({"metadata": {"annotations": deprecated}})),
    );
    market.create_all([consumer("r", 0), consumer("r", 1)]);
    market.await_condition("r", "BookingExpired", "CapacityBookingConsumed");
    assert!(holds(&market.get("r").unwrap(), "Provisioned"));
    assert_eq!(market.sizes("g"), [0, 2]);
    assert_eq!(market.requests_ever().len(), 1);
    eventually_eq(
        || market.event_reasons("r"),
        [
            "CapacityIsOrdered",
            "CapacityIsProvisioned",
            "CapacityBookingConsumed",
        ],
    );
}

fn a_capacity_check_books_room_that_exists_and_buys_none(mut market: Market) {
    market.create_all(gpu_nodes(3));
    market.start_muster(&[]);
    market.add_group(gpu_group("g", 8));
    market.create(request("first", 2).class(CHECK));
    market.await_condition("first", "Provisioned", "CapacityIsFound");
    market.create(request("second", 2).class(CHECK));
    market.await_not_found("second");

    market.delete::<ProvisioningRequest>("first");
    market.await_condition("second", "Provisioned", "CapacityIsFound");
    assert_eq!(market.sizes("g"), [0]);
}

fn parameters_fail_a_request_that_cannot_be_met(mut market: Market) {
    market.start_muster(&[BUILTIN]);
    market.create(request("once", 1).class(CHECK).parameter("noRetry", "true"));
    market.create(request("brief", 1).parameter("ValidUntilSeconds", "2"));
    market.create(request("patient", 1).parameter("ValidUntilSeconds", "3600"));
    market.create(request("odd", 1).parameter("ValidUntilSeconds", "soon"));
    market.await_condition("once", "Failed", "CapacityIsNotFound");
    market.await_condition("brief", "Failed", "Expired");
    let odd = eventually("the odd request to fail", || {
        condition(&market.get("odd")?, "Failed").cloned()
    });
    assert_contains(&odd.message, "ValidUntilSeconds");

    market.create_all(gpu_nodes(4));
    market.await_provisioned("patient");
    market.settle();
    for failed in ["once", "brief", "odd"] {
        assert_eq!(market.provisioned_at(failed), None, "{failed}");
    }
}

fn requests_that_are_not_for_muster_are_left_untouched(mut market: Market) {
    market.create(request("taken", 1));
    let accepted = json!({"conditions": [{
        "type": "Accepted", "status": "True", "reason": "Accepted", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]});
    let others = [
        market.patch_status::<ProvisioningRequest>("taken", accepted),
        market.create(request("queued", 1).class("queued-provisioning.gke.io")),
        market.create(request("legacy", 1).class("atomic-scale-up.autoscaling.x-k8s.io")),
        market.create(
            request("addressed", 1)
                .class(CHECK)
                .parameter("processorInstance", "b"),
        ),
    ];
    market.start_muster(&[]);
    market.add_group(gpu_group("g", 8));
    market.create(request("ours", 1));
    market.await_provisioned("ours");
    market.settle();
    for request in others {
        assert_eq!(market.get(&request.name_any()), Some(request));
    }
    assert_eq!(market.sizes("g"), [0, 1]);
}

fn requests_are_served_by_priority_and_then_by_age(mut market: Market) {
    market.create(priority_class("high", 100));
    market.create_all([
        template(pod("high").gpus(8).priority_class("high")),
        template(pod("number").gpus(8).spec(json!({"priority": 1000}))),
        template(
            pod("system")
                .gpus(8)
                .priority_class("system-cluster-critical"),
        ),
    ]);
    await_next_second(&market.create(request("z-older", 1)));
    for name in ["number", "system", "high"] {
        market.create(request_of(name, &[(name, 1)]));
    }
    market.start_muster(&[BUILTIN]);
    for (node, next) in gpu_nodes(2).zip(["high", "z-older"]) {
        market.await_not_found(next);
        market.create(node);
        market.await_provisioned(next);
    }
    market.await_not_found("number");
    market.await_not_found("system");
}

fn a_template_is_waited_for_and_defaulted_as_its_pod_would_be(mut market: Market) {
    market.start_muster(&[]);
    market.add_group(cpu_group("g", 8));
    market.create(request_of("r", &[("late", 2)]));
    let waiting = market.await_condition("r", "Provisioned=False", "PodTemplateNotFound");
    assert_contains(&waiting, "late");

    // A pod takes 4 + 3 + 2 of a node's 16 CPUs. Without any one part, two would share a node.
    let default = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]});
    market.create(Draft::<LimitRange>::new("defaults").spec(default));
    market.create(template(pod("late").spec(json!({
        "runtimeClassName": "sandboxed",
        "containers": [
            {"name": "limited", "image": "pause", "resources": {"limits": {"cpu": "4"}}},
            {"name": "bare", "image": "pause"},
        ],
    }))));
    let invalid = market.await_condition("r", "Provisioned=False", "InvalidPod");
    assert_contains(&invalid, "RuntimeClass sandboxed");

    let class = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "2"}}});
    market.create(Draft::<RuntimeClass>::new("sandboxed").with(class));
    market.await_provisioned("r");
    assert_eq!(market.sizes("g"), [0, 2]);
}

fn a_booking_ends_when_its_time_is_up(mut market: Market) {
    market.create_all(gpu_nodes(1));
    market.start_muster(&[BUILTIN, "--booking-duration=3s"]);
    let asked = market.create(request("r", 1)).creation_timestamp().unwrap();
    market.await_provisioned("r");
    market.create(pod("stranger").gpus(8));
    market.await_condition("r", "BookingExpired", "CapacityReservationTimeExpired");
    market.await_bound("stranger");

    let request = market.get("r").unwrap();
    let booked = condition(&request, "Provisioned").unwrap();
    let bound = market
        .scheduled_condition("stranger")
        .unwrap()
        .last_transition_time;
    assert_eq!(booked.status, "True");
    // The condition has the time of its write, which can be long after the booking began.
    assert!(bound.unwrap().0.as_second() - asked.0.as_second() >= 3);
}
