//! Extended resources that a DeviceClass serves.

use super::*;

fn with_extended_class(slices: impl IntoIterator<Item = FakeSlice>) -> Cluster {
    let mut cluster = cluster_with(slices);
    cluster.patch::<DeviceClass>("gpu", json!({"spec": {"extendedResourceName": GPU}}));
    cluster.restart_muster();
    cluster
}

fn recorded(cluster: &Cluster, pod: &str) -> Value {
    json!(cluster.get::<Pod>(pod).unwrap().status)["extendedResourceClaimStatus"].take()
}

#[track_caller]
fn await_extended_claim(cluster: &Cluster) -> ResourceClaim {
    eventually("an allocated claim", || {
        let mut claims = cluster.list::<ResourceClaim>().into_iter();
        claims.find(|claim| !devices_of(claim).is_empty())
    })
}

#[test]
fn a_pod_gets_a_claim_where_no_device_plugin_serves_its_resource() {
    let cluster = with_extended_class([gpus("a", 3)]);
    let uid = cluster.create(pod("p").cpu(1).gpus(2)).uid();
    assert_eq!(cluster.await_bound("p"), "a");
    let claim = await_extended_claim(&cluster);
    assert_eq!(devices_of(&claim).len(), 2);
    assert_eq!(Some(claim.owner_references()[0].uid.clone()), uid);
    let mapping = json!({"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-1"});
    assert_eq!(
        recorded(&cluster, "p"),
        json!({"resourceClaimName": claim.name_any(), "requestMappings": [mapping]})
    );

    cluster.create(pod("q").gpus(2));
    cluster.await_reason("q", "Unschedulable");
    cluster.create(node("plugin").gpus(2));
    assert_eq!(cluster.await_bound("q"), "plugin");
    assert_eq!(recorded(&cluster, "q"), Value::Null);

    cluster.create(pod("implicit").request("deviceclass.resource.kubernetes.io/gpu", 1));
    assert_eq!(cluster.await_bound("implicit"), "a");
}

#[test]
fn a_failed_attempt_deletes_its_claim() {
    let cluster = with_extended_class([slow("a")]);
    cluster.create(pod("p").gpus(1));
    cluster.report_attach(&await_extended_claim(&cluster).name_any(), Attach::Failed);
    eventually_eq(|| cluster.list::<ResourceClaim>().len(), 0);
    eventually_eq(|| recorded(&cluster, "p"), Value::Null);

    add_node(&cluster, gpus("b", 1));
    assert_eq!(cluster.await_bound("p"), "b");
}

#[test]
fn a_restart_deletes_the_claim_that_an_attempt_left() {
    let mut cluster = with_extended_class([slow("a")]);
    cluster.create(pod("p").gpus(1));
    let left = await_extended_claim(&cluster).uid();
    cluster.restart_muster();
    eventually("the claim to go", || {
        let claims = cluster.list::<ResourceClaim>();
        claims.iter().all(|claim| claim.uid() != left).then_some(())
    });
    let claim = await_extended_claim(&cluster).name_any();
    cluster.report_attach(&claim, Attach::Succeeded);
    cluster.await_bound("p");
    assert_eq!(recorded(&cluster, "p")["resourceClaimName"], claim);
}

#[test]
fn an_init_container_uses_the_devices_of_the_container_after_it() {
    let cluster = with_extended_class([gpus("a", 2)]);
    let init = json!({"name": "fetch", "image": "none", "resources": {"limits": {GPU: 1}}});
    cluster.create(pod("p").gpus(2).spec(json!({"initContainers": [init]})));
    assert_eq!(cluster.await_bound("p"), "a");
    assert_eq!(devices_of(&await_extended_claim(&cluster)).len(), 2);
    let mappings = recorded(&cluster, "p")["requestMappings"].take();
    let of = |key| Vec::from_iter(mappings.as_array().unwrap().iter().map(|it| &it[key]));
    assert_eq!(of("containerName"), ["fetch", "main"]);
    assert_eq!(of("requestName")[0], of("requestName")[1]);
}
