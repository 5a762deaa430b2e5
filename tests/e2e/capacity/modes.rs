//! `--provisioning`, and CRDs that are not there.

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::prelude::*;

#[test]
fn auto_neither_makes_nor_serves_requests_until_a_node_group_exists() {
    let market = Market::with([]);
    let untouched = market.create(request("r", 1));
    market.submit_gang("train", 2);
    market.await_reason("train-0", "Unschedulable");
    market.settle();
    assert_eq!(market.list::<ProvisioningRequest>(), [untouched]);
    assert_eq!(market.requests_ever().len(), 1);

    market.add_group(gpu_group("g", 4));
    market.await_provisioned("r");
    market.await_running("train", 2);
    market.await_settled("g", 3);
}

#[test]
fn off_touches_nothing_and_needs_no_permission_for_capacity() {
    let mut market = Market::without_muster();
    market.never_reuse();
    market.delete::<ClusterRoleBinding>("muster-capacity");
    market.delete::<ClusterRoleBinding>("muster-simulated-nodes");
    market.delete::<ClusterRoleBinding>("muster-crd");
    let group = market.create(gpu_group("g", 4).spec(json!({"minSize": 1})));
    let untouched = market.create(request("r", 1));
    market.start_muster(&["--provisioning=off"]);
    market.submit_gang("train", 2);
    market.await_reason("train-0", "Unschedulable");
    market.settle();
    assert_eq!(market.list::<ProvisioningRequest>(), [untouched]);
    assert_eq!(market.requests_ever().len(), 1);
    assert_eq!(market.get("g"), Some(group));
}

#[test]
fn external_makes_requests_and_waits_for_the_nodes_themselves() {
    let mut market = Market::without_muster();
    let group = market.create(gpu_group("g", 4));
    market.start_muster(&["--provisioning=external"]);
    market.submit_gang("train", 2);
    market.await_reason("train-0", "WaitingForCapacity");
    let request = eventually("the request", || market.list::<ProvisioningRequest>().pop());
    assert_eq!(
        (request.spec.pod_sets[0].count, &request.status),
        (2, &None)
    );

    // Cluster Autoscaler says this as soon as its call to the cloud has returned.
    let condition = |type_, reason| json!({"type": type_, "status": "True", "reason": reason, "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    let conditions = [
        condition("Accepted", "Accepted"),
        condition("Provisioned", "CapacityIsProvisioned"),
    ];
    let answered: ProvisioningRequest =
        market.patch_status(&request.name_any(), json!({"conditions": conditions}));
    market.create_all(gpu_nodes(1));
    market.create(pod("small"));
    market.await_bound("small");
    market.await_phase("train", Phase::Provisioning);
    assert_eq!(market.running("train").len(), 0);
    assert_eq!(market.list::<ProvisioningRequest>(), [answered]);

    market.create_all(gpu_nodes(2).skip(1));
    market.await_running("train", 2);
    eventually_eq(|| market.list::<ProvisioningRequest>().len(), 0);
    assert_eq!(market.requests_ever().len(), 1);
    assert_eq!(market.get("g"), Some(group));
}

#[test]
fn muster_schedules_without_the_crds_of_capacity_and_follows_them_as_they_come_and_go() {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    let remove_crds = |cluster: &Cluster| {
        cluster.delete::<CustomResourceDefinition>(REQUEST_CRD);
        cluster.delete::<CustomResourceDefinition>("nodegroups.scheduling.muster.dev");
    };
    remove_crds(&cluster);
    let refusal = cluster.refuse_muster("customresourcedefinitions", "true");
    cluster.start_muster(&["--provisioning=builtin"]);
    refusal.await_use(&cluster);
    cluster.create(node("a"));
    cluster.create(pod("before"));
    cluster.await_bound("before");
    cluster.submit_gang("train", 2);
    cluster.await_reason("train-0", "Unschedulable");
    assert_eq!(cluster.muster().log().matches("not served").count(), 2);

    for file in ["crds/provisioningrequests.yaml", "crds/nodegroups.yaml"] {
        cluster.kubectl(&["apply", "-f", project_file(file).to_str().unwrap()]);
    }
    cluster.create(gpu_group("g", 2));
    cluster.await_running("train", 2);

    remove_crds(&cluster);
    eventually_eq(|| cluster.muster().log().matches("not served").count(), 4);
    cluster.create(pod("after"));
    cluster.await_bound("after");
}
