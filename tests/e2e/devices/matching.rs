//! Which devices a request gets.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::resource::v1alpha3::DeviceTaintRule;

use super::*;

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
