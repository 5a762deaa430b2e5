//! `manifests/uninstall.sh`, in the middle of everything.

use crate::capacity::prelude::*;

#[test]
fn an_uninstall_leaves_no_taint_finalizer_or_allocation_and_no_pod_is_harmed() {
    let mut market = Market::with([gpu_group("g", 8).stock(2)]);
    market.never_reuse();
    market.offer_devices();
    market.create(node("a"));
    market.create(FakeSlice::on_node("a").gpus(2).needing_attachment());
    let [used, unused] = ["running", "waiting"].map(|name| {
        market.create(pod(name).claim_from("gpu"));
        let claim = market.claim_of(name);
        market.await_allocated(&claim);
        claim
    });
    market.report_attach(&used, Attach::Succeeded);
    market.await_bound("running");
    market.create(request("booked", 1));
    market.await_provisioned("booked");
    market.submit_gang("starved", 3);
    market.await_tainted(BOOKED_TAINT, 2);

    // Muster runs outside the cluster here, so the test stops it when its Deployment would go.
    let stand_in = Draft::<k8s_openapi::api::apps::v1::Deployment>::new("muster");
    let stand_in = stand_in.label("app.kubernetes.io/name", "muster").with(json!({
        "metadata": {"finalizers": ["example.com/until-stopped"]},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}},
        },
    }));
    let deployments = kube::Api::namespaced(market.api::<Node>().into_client(), "muster-system");
    block_on(deployments.create(&Default::default(), &stand_in.into_object())).unwrap();
    let script = market.script("manifests/uninstall.sh");
    let mut script = market.control_plane().spawn(script).unwrap();
    eventually("the Deployment to be deleted", || {
        block_on(deployments.get("muster"))
            .unwrap()
            .metadata
            .deletion_timestamp
    });
    assert_eq!(market.muster().terminate().code(), Some(0));
    assert_eq!(
        market.sizes("g").last(),
        Some(&1),
        "the open order is given back"
    );
    // Simulated nodes go with their group. A cloud's would stay, like this one.
    let taints =
        [BOOKED_TAINT, REMOVING_TAINT].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let marks =
        json!({"metadata": {"labels": {NODE_GROUP_LABEL: "g"}}, "spec": {"taints": taints}});
    market.patch::<Node>("a", marks);
    let release = kube::api::Patch::Merge(json!({"metadata": {"finalizers": null}}));
    block_on(deployments.patch("muster", &Default::default(), &release)).unwrap();
    let output = block_on(script.output()).unwrap();
    assert_contains(&output, "ProvisioningRequest CRD stays");
    assert!(market.get::<ProvisioningRequest>("booked").is_some());

    for node in market.list::<Node>() {
        assert!(
            !json!([node.spec, node.metadata.labels])
                .to_string()
                .contains("scheduling.muster.dev")
        );
    }
    let unused = market.get::<ResourceClaim>(&unused).unwrap();
    assert_eq!(
        (devices_of(&unused).len(), unused.finalizers().len()),
        (0, 0)
    );
    assert_eq!(market.devices(&used).len(), 1);
    assert!(!market.any_pod_was_deleted());
    let left = market.kubectl(&[
        "get",
        "crd,clusterroles,clusterrolebindings,flowschemas,namespaces,provisioningrequests,podtemplates,\
         validatingadmissionpolicies,validatingadmissionpolicybindings",
        "--output=name",
    ]);
    assert!(
        !left.contains("muster") && !left.contains("starved"),
        "{left}"
    );
}
