//! In `run`, on the real API server.

use super::*;

fn extender_profile(scheduler: &str, extender: &Value) -> Value {
    let plugin = json!({"name": "same-digit", "weight": 10, "extender": extender});
    json!({"schedulerName": scheduler, "plugins": [plugin]})
}

#[test]
fn kube_scheduler_and_muster_get_the_same_from_the_example_extender() {
    for by_name in [true, false] {
        let mut cluster = Cluster::without_muster();
        let mut extender = json!({
            "urlPrefix": start_extender(),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "nodeCacheCapable": by_name,
            "httpTimeout": "60s",
        });
        let config = json!({"profiles": [extender_profile("muster", &extender)]});
        cluster.create_all(["node-1", "node-2", "node-3"].map(node));
        cluster.create(node("spare-2").label("spare", "true"));
        cluster.start_muster_with_config(&config.to_string());
        extender["weight"] = 10.into();
        let plane = cluster.control_plane();
        let _upstream = plane
            .start_kube_scheduler_with(100, None, &[extender])
            .unwrap();

        for scheduler in ["muster", "default-scheduler"] {
            let pod = |name: &str| pod(name).spec(json!({"schedulerName": scheduler}));
            for digit in [3, 2, 2, 1]
                .into_iter()
                .enumerate()
                .map(|(at, digit)| format!("{at}-{digit}"))
            {
                let name = cluster
                    .create(pod(&format!("{scheduler}-{digit}")))
                    .name_any();
                assert_eq!(cluster.await_bound(&name), format!("node-{}", &digit[2..]));
            }
            let refused = format!("{scheduler}-refused-2");
            cluster.create(pod(&refused).spec(json!({"nodeSelector": {"spare": "true"}})));
            cluster.await_message(&refused, "Unschedulable", "1 node(s) were spares");
        }
    }
}

#[test]
fn a_silent_extender_and_a_looping_guest_hold_up_only_their_own_pods() {
    let mut cluster = Cluster::without_muster();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let extender = |timeout| json!({"urlPrefix": url, "filterVerb": "f", "httpTimeout": timeout});
    let wat = std::fs::read_to_string(project_file("examples/plugins/same_digit.wat")).unwrap();
    let looping = cluster.control_plane().directory().join("looping.wat");
    std::fs::write(
        &looping,
        wat.replace("(loop $next", "(loop $next (br $next)"),
    )
    .unwrap();
    let profiles = [
        extender_profile("patient", &extender("1h")),
        extender_profile("impatient", &extender("50ms")),
        wasm_profile("muster", looping.clone()),
    ];
    let config = looping.with_extension("json");
    std::fs::write(&config, json!({"profiles": profiles}).to_string()).unwrap();
    let names = ["patient", "impatient", "muster"].map(|own| format!("--scheduler-name={own}"));
    cluster.start_muster(&[
        "--config",
        config.to_str().unwrap(),
        &names[0],
        &names[1],
        &names[2],
    ]);

    cluster.create(node("node-1"));
    cluster.create_all(
        ["patient", "impatient"].map(|own| pod(own).spec(json!({"schedulerName": own}))),
    );
    cluster.create(pod("looping-1"));
    let failure = |pod| cluster.await_reason(pod, "PluginFailed");
    assert_eq!(
        failure("impatient"),
        "extender same-digit failed: no answer within 50ms"
    );
    assert_eq!(
        failure("looping-1"),
        "plugin same-digit failed: it ran out of fuel"
    );
    cluster.create(pod("unnumbered"));
    cluster.await_bound("unnumbered");
    assert_eq!(cluster.scheduled_condition("patient"), None);
}

#[test]
fn some_attempts_are_timed_at_each_extension_point() {
    let mut cluster = Cluster::start();
    cluster.create(node("node-1"));
    cluster.create(pod("first"));
    cluster.await_bound("first");
    cluster.create_all((0..32).map(|index| pod(&format!("pod-{index}"))));
    for point in ["Filter", "Score", "Reserve"] {
        let labels = [
            ("extension_point", point),
            ("profile", "muster"),
            ("status", "Success"),
        ];
        let name = "scheduler_framework_extension_point_duration_seconds_count";
        eventually_eq(|| cluster.muster().metric(name, &labels), Some(1.0));
    }
}

#[test]
fn a_guest_sees_the_pods_name_when_a_node_is_bought_for_it() {
    let mut cluster = Cluster::without_muster();
    let profile = wasm_profile("muster", project_file("examples/plugins/same_digit.wat"));
    cluster.start_muster_with_config(&json!({"profiles": [profile]}).to_string());
    for group in super::offline::groups() {
        cluster.apply(&group.to_string()).unwrap();
    }
    cluster.kubectl(&["wait", "--for=condition=Ready", "nodegroups", "--all"]);
    cluster.create(pod("pod-1").cpu(1));
    assert!(cluster.await_bound("pod-1").starts_with("usual"));
    assert_eq!(cluster.list::<Node>().len(), 1);
}
