//! `muster run` as its operator sees it: flags, endpoints and logs.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use crate::support::*;

#[test]
fn only_pods_that_name_one_of_its_scheduler_names_are_scheduled() {
    let mut cluster = Cluster::without_muster();
    cluster.start_muster(&["--scheduler-name=muster", "--scheduler-name=batch"]);
    cluster.create(node("a"));
    let asking_for = |name| pod(name).spec(json!({"schedulerName": name}));
    let foreign = cluster.create(asking_for("default-scheduler"));
    for name in ["muster", "batch"] {
        cluster.create(asking_for(name));
        cluster.await_bound(name);
    }
    cluster.settle();
    assert_eq!(cluster.get("default-scheduler"), Some(foreign));
}

#[test]
fn muster_is_alive_but_not_ready_until_its_crds_are_served() {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    cluster.delete::<CustomResourceDefinition>("podgroups.scheduling.muster.dev");
    cluster.spawn_muster(&[]);
    eventually("a log line about the CRD", || {
        cluster.muster().log().to_lowercase().find("podgroup")
    });
    assert_eq!(cluster.muster().get("/healthz").0, 200);
    assert_eq!(cluster.muster().get("/readyz").0, 503);
    assert_eq!(cluster.muster().get("/nothing").0, 404);

    cluster.kubectl(&["apply", "-k", project_file("crds").to_str().unwrap()]);
    cluster.muster().await_ready();
    cluster.create(node("a"));
    cluster.create(workload("w", &[("t", 1)]));
    cluster.create(pod("p").group("w-t"));
    cluster.await_bound("p");
}

#[test]
fn metrics_count_attempts_waiting_pods_and_writes() {
    let mut cluster = Cluster::without_muster();
    cluster.create(node("a"));
    cluster.create_all([pod("fits"), pod("huge").cpu(100), pod("gated").gated()]);
    cluster.start_muster(&[]);
    let muster = cluster.muster();
    let attempts = "scheduler_schedule_attempts_total";
    let expected: [(_, &[_], _); 8] = [
        (
            attempts,
            &[("result", "scheduled"), ("profile", "muster")],
            1.0,
        ),
        (
            attempts,
            &[("result", "unschedulable"), ("profile", "muster")],
            1.0,
        ),
        ("scheduler_pending_pods", &[("queue", "unschedulable")], 1.0),
        ("scheduler_pending_pods", &[("queue", "gated")], 1.0),
        ("muster_writes_total", &[("lane", "binding")], 1.0),
        ("muster_writes_total", &[("lane", "pod_condition")], 1.0),
        ("muster_writes_total", &[("lane", "event")], 2.0),
        ("muster_writes_pending", &[], 0.0),
    ];
    for (name, labels, value) in expected {
        eventually_eq(
            || (name, labels, muster.metric(name, labels)),
            (name, labels, Some(value)),
        );
    }
}

#[test]
fn logs_are_json_lines_or_plain_text_and_sigterm_exits_cleanly() {
    let mut cluster = Cluster::without_muster();
    for (flag, is_json) in [("--log-format=json", true), ("--log-format=text", false)] {
        cluster.start_muster(&[flag]);
        assert_eq!(cluster.muster().terminate().code(), Some(0));
        let log = cluster.muster().log();
        assert!(!log.contains('\x1b'), "colour codes in a file: {log:?}");
        for line in log.lines() {
            assert_eq!(
                serde_json::from_str::<Value>(line).is_ok(),
                is_json,
                "{line}"
            );
        }
    }
}

#[test]
fn bad_input_ends_the_run_with_its_cause() {
    let cluster = Cluster::without_muster();
    let plane = cluster.control_plane();
    let file = |name: &str, text: Option<&str>| {
        let path = plane.directory().join(name);
        if let Some(text) = text {
            std::fs::write(&path, text).unwrap();
        }
        path.into_os_string().into_string().unwrap()
    };
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (flag, value, cause) in [
        ("--config", file("absent.yaml", None), "absent.yaml"),
        ("--config", file("typo.yaml", Some("scorng: {}")), "scorng"),
        (
            "--config",
            file("odd.yaml", Some("scoring: {strategy: Random}")),
            "Random",
        ),
        (
            "--kubeconfig",
            file("absent-kubeconfig", None),
            "absent-kubeconfig",
        ),
        ("--partial-gang-timeout", "soon".into(), "soon"),
        ("--provisioning", "maybe".into(), "builtin"),
        ("--booking-duration", "0s".into(), "longer than 0s"),
        (
            "--leader-elect-renew-deadline",
            "20s".into(),
            "< --leader-elect-lease-duration",
        ),
        ("--node-selector", "pool in blue".into(), "KEY in (A,B)"),
        ("--listen", taken.clone(), &taken),
    ] {
        let mut command = muster_command();
        command.env("KUBECONFIG", plane.kubeconfig());
        command.args(["run", flag, &value]);
        if flag != "--listen" {
            command.arg("--listen=127.0.0.1:0");
        }
        let mut process = plane.spawn(command).unwrap();
        eventually("Muster to give up", || process.check_running().err());
        let code = block_on(process.wait()).unwrap().code();
        assert!(matches!(code, Some(1 | 2)), "{flag} {value} gave {code:?}");
        assert_contains(&process.log(), cause);
    }
}
