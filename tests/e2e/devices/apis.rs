//! APIs that come and go.

use k8s_openapi::api::resource::v1alpha3::DeviceTaintRule;

use super::*;

#[test]
fn muster_schedules_without_the_device_apis_and_follows_them_as_they_come_and_go() {
    let mut cluster = Cluster::without_muster();
    cluster.offer_devices();
    add_node(&cluster, gpus("a", 1));
    let rule = json!({"deviceSelector": {}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    cluster.create(Draft::<DeviceTaintRule>::new("all").spec(rule));
    submit(&cluster, "p", asking(json!({})));

    let without_rules = "--runtime-config=resource.k8s.io/v1alpha3=false";
    cluster.restart_api_server(&[without_rules, "--runtime-config=resource.k8s.io/v1=false"]);
    cluster.start_muster(&[]);
    cluster.create(pod("plain"));
    cluster.await_bound("plain");
    cluster.await_reason("p", "WaitingForResourceClaim");
    assert_eq!(cluster.muster().log().matches("not served").count(), 5);

    // Each watch comes back in its own time, and the pod must not be planned in between.
    cluster.patch::<Node>("a", json!({"spec": {"unschedulable": true}}));
    cluster.settle();
    cluster.restart_api_server(&[]);
    eventually_eq(|| cluster.muster().log().matches("now served").count(), 5);
    cluster.patch::<Node>("a", json!({"spec": {"unschedulable": false}}));
    await_no_devices(&cluster, "p");

    cluster.restart_api_server(&[without_rules]);
    assert_eq!(await_devices(&cluster, "p"), ["a/gpu-0"]);
}
