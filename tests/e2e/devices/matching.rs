//! Which devices a request gets.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::resource::v1alpha3::DeviceTaintRule;

use super::*;

/// Node `a`, with a device for each name and NUMA node.
fn numa(devices: &[(&str, i64)]) -> FakeSlice {
    devices
        .iter()
        .fold(FakeSlice::on_node("a"), |slice, (name, numa)| {
            slice.device(json!({"name": name, "attributes": {"numa": {"int": numa}}}))
        })
}

#[test]
fn selectors_have_quantities_versions_and_optional_fields() {
    let device = |name, version, memory| json!({"name": name, "attributes": {"firmware": {"version": version}}, "capacity": {"memory": {"value": memory}}});
    let cluster = cluster_with([FakeSlice::on_node("a")
        .device(device("old", "1.9.0", "80Gi"))
        .device(device("small", "1.10.0", "40Gi"))
        .device(device("right", "1.10.0", "80Gi"))]);
    let expression = format!(
        "a.firmware.isGreaterThan(semver('1.9.5')) && !a.?retired.orValue(false) && \
         device.capacity['{FAKE_DRIVER}'].memory.compareTo(quantity('64Gi')) >= 0"
    );
    submit(&cluster, "p", asking(selecting(&expression)));
    assert_eq!(await_devices(&cluster, "p"), ["a/right"]);
}

#[test]
fn a_broken_selector_stops_its_own_claim_and_no_other() {
    let cluster = cluster_with([numa(&[("x", 0)])]);
    submit(&cluster, "broken", asking(selecting("a.missing == 1")));
    cluster.await_message("broken", "InvalidDeviceSelector", "missing");
    submit(&cluster, "sound", asking(selecting("a.numa == 0")));
    assert_eq!(await_devices(&cluster, "sound"), ["a/x"]);
}

#[test]
fn all_takes_every_match_and_fails_if_one_is_taken() {
    let cluster = cluster_with([numa(&[("w", 0), ("x", 0), ("y", 1), ("z", 1)])]);
    let all_of = |numa: i64| {
        let mut fields = selecting(&format!("a.numa == {numa}"));
        fields["allocationMode"] = "All".into();
        asking(fields)
    };
    submit(&cluster, "whole", all_of(0));
    assert_eq!(await_devices(&cluster, "whole"), ["a/w", "a/x"]);
    submit(&cluster, "one", asking(json!({})));
    cluster.await_bound("one");
    submit(&cluster, "late", all_of(1));
    await_no_devices(&cluster, "late");
}

#[test]
fn constraints_make_attributes_match_or_differ() {
    for (constraint, devices, expected) in [
        (
            "matchAttribute",
            [("x", 0), ("y", 1), ("z", 1)],
            ["a/y", "a/z"],
        ),
        (
            "distinctAttribute",
            [("x", 0), ("y", 0), ("z", 1)],
            ["a/x", "a/z"],
        ),
    ] {
        let cluster = cluster_with([numa(&devices)]);
        let mut two = asking(json!({"count": 2}));
        two["constraints"] = json!([{constraint: format!("{FAKE_DRIVER}/numa")}]);
        submit(&cluster, "p", two);
        assert_eq!(await_devices(&cluster, "p"), expected);
    }
}

#[test]
fn a_prioritized_list_gets_the_first_that_is_available() {
    let cluster = cluster_with([gpus("a", 3)]);
    let option = |name, count| json!({"name": name, "deviceClassName": "gpu", "count": count});
    let request = json!({"name": "gpu", "firstAvailable": [option("two", 2), option("one", 1)]});
    for (name, chosen, count) in [("p", "gpu/two", 2), ("q", "gpu/one", 1)] {
        submit(&cluster, name, json!({"requests": [request]}));
        assert_eq!(await_devices(&cluster, name).len(), count);
        let status = cluster.claim_status(name);
        assert_eq!(
            status["allocation"]["devices"]["results"][0]["request"],
            chosen
        );
    }
}

#[test]
fn one_members_choice_does_not_refuse_a_gang_that_fits() {
    let cluster = cluster_with([numa(&[("x", 0), ("y", 1)])]);
    cluster.create(gang("pair", 2));
    cluster.create(claim_template("picky", asking(selecting("a.numa == 0"))));
    cluster.create(device_member("pair", 0));
    cluster.create(device_member("pair", 1).claim_from("picky"));
    cluster.await_running("pair", 2);
    assert_eq!(cluster.devices(&cluster.claim_of("pair-0")), ["a/y"]);
}

#[test]
fn admin_access_neither_minds_nor_occupies_a_device() {
    let cluster = cluster_with([gpus("a", 1)]);
    let allowed = json!({"resource.kubernetes.io/admin-access": "true"});
    cluster.patch::<Namespace>(&cluster.namespace, json!({"metadata": {"labels": allowed}}));
    for (name, admin) in [("before", true), ("user", false), ("after", true)] {
        submit(&cluster, name, asking(json!({"adminAccess": admin})));
        assert_eq!(await_devices(&cluster, name), ["a/gpu-0"]);
        let result = &cluster.claim_status(name)["allocation"]["devices"]["results"][0];
        assert_eq!(result["adminAccess"] == true, admin);
    }
}

#[test]
fn partitions_of_one_device_share_its_counters() {
    let memory = |amount| json!({"memory": {"value": amount}});
    let part = |name, amount| {
        let consumes = json!([{"counterSet": "card", "counters": memory(amount)}]);
        json!({"name": name, "attributes": {"size": {"string": amount}}, "consumesCounters": consumes})
    };
    let cluster = cluster_with([FakeSlice::on_node("a")
        .field(
            "sharedCounters",
            json!([{"name": "card", "counters": memory("80Gi")}]),
        )
        .device(part("whole", "80Gi"))
        .device(part("left", "40Gi"))
        .device(part("right", "40Gi"))]);
    submit(&cluster, "half", asking(selecting("a.size == '40Gi'")));
    assert_eq!(await_devices(&cluster, "half"), ["a/left"]);
    submit(&cluster, "whole", asking(selecting("a.size == '80Gi'")));
    await_no_devices(&cluster, "whole");
    submit(&cluster, "any", asking(json!({})));
    assert_eq!(await_devices(&cluster, "any"), ["a/right"]);
}

#[test]
fn shares_of_a_device_are_rounded_up_and_fill_its_capacity_also_across_a_restart() {
    let policy = json!({"default": "1Gi", "validRange": {"min": "1Gi", "step": "1Gi"}});
    let capacity = json!({"memory": {"value": "5Gi", "requestPolicy": policy}});
    let device = json!({"name": "x", "allowMultipleAllocations": true, "capacity": capacity});
    let mut cluster = cluster_with([FakeSlice::on_node("a").device(device)]);
    let share = || asking(json!({"capacity": {"requests": {"memory": "1500Mi"}}}));
    let [first, second] = ["p", "q"].map(|name| {
        submit(&cluster, name, share());
        cluster.await_bound(name);
        cluster.claim_status(name)["allocation"]["devices"]["results"][0].take()
    });
    assert_eq!(first["consumedCapacity"], json!({"memory": "2Gi"}));
    assert_ne!(first["shareID"], second["shareID"]);

    cluster.restart_muster();
    submit(&cluster, "third", share());
    await_no_devices(&cluster, "third");
    submit(&cluster, "default", asking(json!({})));
    cluster.await_bound("default");
}

#[test]
fn a_taint_from_the_driver_or_from_a_rule_keeps_out_claims_that_do_not_tolerate_it() {
    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let mut cluster = cluster_with([FakeSlice::on_node("a")
        .device(json!({"name": "hot", "taints": [taint("hot")]}))
        .device(json!({"name": "ruled"}))]);
    let rule = json!({"deviceSelector": {"device": "ruled"}, "taint": taint("repair")});
    cluster.create(Draft::<DeviceTaintRule>::new("repair").spec(rule));
    cluster
        .create(Draft::<DeviceTaintRule>::new("of-nothing").spec(json!({"taint": taint("none")})));
    cluster.restart_muster();
    submit(&cluster, "plain", asking(json!({})));
    await_no_devices(&cluster, "plain");

    let tolerations = json!([{"key": "hot", "operator": "Exists"}]);
    submit(
        &cluster,
        "tolerant",
        asking(json!({"tolerations": tolerations})),
    );
    assert_eq!(await_devices(&cluster, "tolerant"), ["a/hot"]);
    let status = cluster.claim_status("tolerant");
    assert_eq!(
        status["allocation"]["devices"]["results"][0]["tolerations"],
        tolerations
    );

    cluster.delete::<DeviceTaintRule>("repair");
    assert_eq!(await_devices(&cluster, "plain"), ["a/ruled"]);
}
