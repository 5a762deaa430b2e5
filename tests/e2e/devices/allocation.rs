//! What is written for a claim, and from which pools.

use muster::unstable::api::names::{ALLOCATED_BY_ANNOTATION, CLAIM_FINALIZER};

use super::*;

#[test]
fn a_fresh_claim_costs_two_writes_before_the_binding_and_keeps_what_others_wrote() {
    let cluster = cluster_with([gpus("a", 1)]);
    let theirs = json!({"finalizers": ["example.com/theirs"], "annotations": {"note": "kept"}});
    cluster.create(claim("p", asking(json!({}))).with(json!({"metadata": theirs})));
    cluster.create(pod("p").claim("p"));
    assert_eq!(await_devices(&cluster, "p"), ["a/gpu-0"]);

    let [_, protected, allocated] = cluster.claim_history("p").try_into().unwrap();
    assert!(devices_of(&protected).is_empty());
    let mut finalizers = allocated.finalizers().to_vec();
    finalizers.sort();
    assert_eq!(finalizers, ["example.com/theirs", CLAIM_FINALIZER]);
    assert_eq!(
        Vec::from_iter(allocated.annotations().keys()),
        ["note", ALLOCATED_BY_ANNOTATION]
    );
    assert_eq!(users_of(&allocated), ["p"]);
    let allocation = &json!(allocated.status)["allocation"];
    assert!(allocation["allocationTimestamp"].is_string());
    assert_eq!(
        allocation["nodeSelector"]["nodeSelectorTerms"],
        json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}])
    );
    cluster.settle();
    let nominated = |pod: &Pod| json!(pod.status)["nominatedNodeName"].is_string();
    assert!(!cluster.pod_history().iter().any(nominated));
    let at_rest = || std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(cluster.requests_during(at_rest), 0.0);
}

#[test]
fn a_gang_allocates_nothing_until_all_have_devices_and_a_finished_pod_frees_its_own() {
    let cluster = cluster_with([gpus("a", 2), gpus("b", 1)]);
    cluster.create(pod("first").claim_from("gpu"));
    cluster.await_bound("first");
    cluster.create(gang("trio", 3));
    cluster.create_all((0..3).map(|index| device_member("trio", index)));
    await_no_devices(&cluster, "trio-2");
    assert_eq!(cluster.ever_bound("trio"), 0);
    for member in ["trio-0", "trio-1", "trio-2"] {
        assert!(cluster.allocations(&cluster.claim_of(member)).is_empty());
    }

    cluster.end_pods(["first"], PodEnd::Succeeded);
    for member in cluster.await_running("trio", 3) {
        let device = cluster.devices(&cluster.claim_of(&member)).remove(0);
        assert!(device.starts_with(&cluster.await_bound(&member)));
    }
    cluster.assert_no_device_was_allocated_twice();
}

#[test]
fn a_pod_says_which_claim_template_or_class_it_waits_for() {
    let cluster = cluster_with([gpus("a", 3)]);
    cluster.create(pod("no-claim").claim("late-claim"));
    cluster.create(pod("no-template").claim_from("late-template"));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "late-class"}});
    submit(&cluster, "no-class", json!({"requests": [request]}));
    for what in ["claim", "template", "class"] {
        cluster.await_message(
            &format!("no-{what}"),
            "WaitingForResourceClaim",
            &format!("late-{what}"),
        );
    }

    cluster.create(claim("late-claim", asking(json!({}))));
    cluster.create(claim_template("late-template", asking(json!({}))));
    cluster.create(device_class("late-class"));
    for pod in ["no-claim", "no-template", "no-class"] {
        cluster.await_bound(pod);
    }
}

#[test]
fn the_config_of_the_class_comes_before_the_claims() {
    let cluster = cluster_with([gpus("a", 1)]);
    let opaque =
        |from| json!({"driver": FAKE_DRIVER, "parameters": {"from": from, "levels": [1, 2.5]}});
    cluster.create(device_class("tuned").spec(json!({"config": [{"opaque": opaque("class")}]})));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "tuned"}});
    submit(
        &cluster,
        "p",
        json!({"requests": [request], "config": [{"opaque": opaque("claim")}]}),
    );
    cluster.await_bound("p");
    assert_eq!(
        cluster.claim_status("p")["allocation"]["devices"]["config"],
        json!([
            {"source": "FromClass", "requests": ["gpu"], "opaque": opaque("class")},
            {"source": "FromClaim", "opaque": opaque("claim")},
        ])
    );
}

#[test]
fn a_network_device_goes_where_its_pool_or_its_own_selector_reaches() {
    let cluster = cluster_with([]);
    cluster.create_all([node("near").label("rack", "1"), node("far"), node("own")]);
    let in_rack = json!({"key": "rack", "operator": "In", "values": ["1"]});
    let rack = json!({"nodeSelectorTerms": [{"matchExpressions": [in_rack]}]});
    let per_device = FakeSlice::new("mixed").field("perDeviceNodeSelection", true.into());
    for (name, slice, node, selector) in [
        (
            "rack",
            FakeSlice::new("rack")
                .field("nodeSelector", rack.clone())
                .gpus(1),
            Some("near"),
            Some(rack),
        ),
        (
            "mixed",
            per_device.device(json!({"name": "gpu-0", "nodeName": "own"})),
            Some("own"),
            None,
        ),
        (
            "all",
            FakeSlice::on_network("all").gpus(1),
            None,
            Some(Value::Null),
        ),
    ] {
        cluster.create(slice);
        submit(&cluster, name, asking(json!({})));
        assert_eq!(await_devices(&cluster, name), [format!("{name}/gpu-0")]);
        if let Some(node) = node {
            assert_eq!(cluster.await_bound(name), node);
        }
        if let Some(selector) = selector {
            assert_eq!(
                cluster.claim_status(name)["allocation"]["nodeSelector"],
                selector
            );
        }
    }
}

#[test]
fn only_the_newest_generation_of_a_pool_counts_and_only_once_it_is_complete() {
    let part = |name, generation, count| {
        (FakeSlice::on_node("a").part(name, generation, count)).device(json!({"name": name}))
    };
    let mut cluster = Cluster::without_muster();
    cluster.offer_devices();
    cluster.create(node("a"));
    cluster.create_all([part("old", 1, 1), part("new-0", 2, 2)]);
    cluster.start_muster(&[]);
    submit(&cluster, "p", asking(json!({})));
    await_no_devices(&cluster, "p");

    cluster.create(part("new-1", 2, 2));
    assert_eq!(await_devices(&cluster, "p"), ["a/new-0"]);
}

#[test]
fn a_refused_allocation_binds_nobody_and_is_tried_again() {
    let cluster = cluster_with([gpus("a", 1), gpus("b", 1)]);
    let refusal = cluster.refuse_muster(
        "resourceclaims/status",
        "object.metadata.name.startsWith('pair-1')",
    );
    cluster.create(gang("pair", 2));
    cluster.create_all((0..2).map(|index| device_member("pair", index)));
    refusal.await_use(&cluster);
    assert_eq!(cluster.ever_bound("pair"), 0);
    refusal.lift(&cluster);
    cluster.await_running("pair", 2);
    cluster.assert_no_device_was_allocated_twice();
}
