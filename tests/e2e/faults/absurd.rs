//! Objects that the API server accepts and nobody could mean.

use serde_json::Value;

use crate::capacity::prelude::*;

/// Deeper than the tests' own client can read, so it is kubectl that creates it.
fn apply_deep(cluster: &Cluster, object: Value) {
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(500), "}".repeat(500));
    let text = object.to_string().replace(r#""DEEP""#, &deep);
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    cluster
        .try_kubectl(&["create", "--filename=-", "--namespace", namespace], &text)
        .unwrap();
}

#[test]
fn each_is_named_and_none_stops_the_rest_even_at_a_start() {
    let mut market = Market::without_muster();
    // Its recorder could not read what is created here.
    let elsewhere = format!("{}-deep", market.namespace);
    market.kubectl(&["create", "namespace", &elsewhere]);
    market.offer_devices();
    market.create(node("a"));
    market.create(FakeSlice::on_node("a").gpus(1));

    market.create(gang("crowd", 2_000_000_000));
    market.create(pod("crowd-0").group("crowd"));
    market.create(pod("overflow").cpu("1e30"));
    market.create(request_of("huge", &[("worker", 16_384); 32]));
    market.create(request("eternal", 1).parameter("ValidUntilSeconds", &u64::MAX.to_string()));
    let selector = format!("{}true{}", "(".repeat(100), ")".repeat(100));
    market.create(claim("nested", asking(selecting(&selector))));
    market.create(pod("nested").claim("nested"));

    let mut devices = asking(json!({}));
    devices["config"] = json!([{"opaque": {"driver": "example.com", "parameters": "DEEP"}}]);
    let named = |name: &str| json!({"metadata": {"name": name, "namespace": elsewhere}});
    let deep = claim("deep", devices.clone()).with(named("deep"));
    apply_deep(&market, json!(deep.into_object()));
    let deep = claim_template("deep", devices).with(named("deep"));
    apply_deep(&market, json!(deep.into_object()));
    apply_deep(
        &market,
        json!(pod("deep").claim("deep").with(named("deep")).into_object()),
    );
    let claims = json!({"resourceClaims": [{"name": "link", "resourceClaimTemplateName": "deep"}]});
    apply_deep(
        &market,
        json!(
            gang("deep", 1)
                .spec(claims)
                .with(named("deep"))
                .into_object()
        ),
    );

    market.start_muster(&["--provisioning=builtin"]);
    market.await_message("crowd-0", "WaitingForMembers", "2000000000");
    market.await_message("overflow", "InvalidPod", "cpu");
    assert_contains(
        &market.await_condition("huge", "Failed", "InvalidRequest"),
        "the limit is",
    );
    market.await_not_found("eternal");
    market.await_message("nested", "InvalidDeviceSelector", "nest");
    for object in ["pods", "events"] {
        eventually(&format!("{object} to name the cause"), || {
            let only = if object == "events" {
                "involvedObject.kind=PodGroup"
            } else {
                ""
            };
            let text = market.kubectl(&[
                "get",
                object,
                "--namespace",
                &elsewhere,
                "--field-selector",
                only,
                "--output=json",
            ]);
            text.find("nested too deeply")
        });
    }

    market.create(workload("fine", &[("t", 1)]));
    market.create(pod("fine").group("fine-t").claim_from("gpu"));
    market.await_bound("fine");
    let kinds = "podgroups,resourceclaims,resourceclaimtemplates";
    market.kubectl(&["delete", kinds, "--all", "--namespace", &elsewhere]);
}
