//! `status`, `explain`, `simulate`, `completions` and `run --dry-run`, as a user meets them.

use std::process::{Command, Output};

use muster::unstable::sandbox::FakeNode;
use serde_json::Value;

use crate::support::*;

fn example(name: &str) -> String {
    project_file("examples").join(name).display().to_string()
}

/// The exit code, the output and the errors.
fn finish(command: &mut Command) -> (i32, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (status.code().unwrap(), text(stdout), text(stderr))
}

/// As the administrator, in the test's namespace.
fn muster(cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = muster_command();
    command.env("KUBECONFIG", cluster.control_plane().kubeconfig());
    command.args(arguments).args(["-n", &cluster.namespace]);
    command
}

#[track_caller]
pub fn answer(cluster: &Cluster, arguments: &[&str]) -> String {
    let (code, output, errors) = finish(&mut muster(cluster, arguments));
    assert_eq!((code, errors.as_str()), (0, ""), "{output}");
    output
}

/// One node, a group that may add two, the Workload `train` that needs four, and an urgent lone pod.
fn stuck_cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(1));
    let group = std::fs::read_to_string(example("node-group.yaml")).unwrap();
    let mut group: Value = serde_saphyr::from_str(&group).unwrap();
    (group["metadata"]["name"], group["spec"]["maxSize"]) = ("h100".into(), 2.into());
    cluster.apply(&group.to_string()).unwrap();
    cluster.kubectl(&["apply", "-f", &example("workload.yaml")]);
    eventually("the limit to be named", || {
        let waiting = cluster.group_status("train-workers").waiting?;
        waiting.message.find("maximum of 2")
    });
    cluster.create(priority_class("urgent", 10));
    cluster.create(pod("huge").gpus(64).priority_class("urgent"));
    cluster.await_reason("huge", "Unschedulable");
    cluster
}

#[test]
fn status_explain_and_a_live_simulation_say_why_a_job_waits_and_what_would_help() {
    let mut cluster = stuck_cluster();
    let status: Value = serde_json::from_str(&answer(&cluster, &["status", "-ojson"])).unwrap();
    let gangs = status["gangs"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(gangs.iter().map(|own| &own["name"])),
        ["huge", "train-workers"]
    );
    assert_eq!(
        (
            &gangs[1]["pods"]["pending"],
            &status["nodeGroups"][0]["maxSize"]
        ),
        (&json!(4), &json!(2))
    );
    let as_yaml: Value = serde_saphyr::from_str(&answer(&cluster, &["status", "-oyaml"])).unwrap();
    assert_eq!(as_yaml["gangs"], status["gangs"]);

    let a_member = cluster.list::<Pod>().pop().unwrap().name_any();
    for name in [
        "train",
        "job/train",
        "workload/train",
        "mpg/train-workers",
        &a_member,
    ] {
        let explanation = answer(&cluster, &["explain", name]);
        for part in [
            "/train-workers is Unschedulable",
            "4 × 4 cpu, 16Gi memory, 8 nvidia.com/gpu",
            "by 3: there is room for 1 of 4",
            "1 node: Insufficient nvidia.com/gpu",
            "h100 would exceed its maximum of 2",
            "yes, no placement exists",
            "raise the node group's maxSize",
        ] {
            assert_contains(&explanation, part);
        }
    }
    let (code, _, errors) = finish(&mut muster(&cluster, &["explain", "pod/train"]));
    assert_eq!(code, 1);
    assert_contains(&errors, "called pod/train in namespace test-");

    let (code, table, _) = finish(&mut muster(&cluster, &["simulate", "--live"]));
    assert_eq!(code, 1);
    assert_contains(&table, "Pods: 0 placed, 5 waiting");
    let raised = cluster.control_plane().directory().join("raised.json");
    let mut group: Value =
        serde_json::from_str(&cluster.kubectl(&["get", "mng/h100", "-ojson"])).unwrap();
    (group["metadata"], group["spec"]["maxSize"]) = (json!({"name": "h100"}), 3.into());
    std::fs::write(&raised, group.to_string()).unwrap();
    let what_if = ["simulate", "--live", "-f", raised.to_str().unwrap()];
    let (_, table, _) = finish(&mut muster(&cluster, &what_if));
    assert_contains(
        &table,
        "Pods: 4 placed, 1 waiting, 0 evicted. Nodes: 3 bought.",
    );
    assert_eq!(cluster.list::<Node>().len(), 1);

    // What kubectl saves gives the same answer as the cluster itself.
    let dump = cluster.kubectl(&[
        "get",
        "nodes,pods,jobs,muster,provreq,podtemplates",
        "-oyaml",
    ]);
    let saved = raised.with_file_name("dump.yaml");
    std::fs::write(&saved, dump).unwrap();
    let (_, offline, _) = finish(
        muster_command()
            .args(["simulate", "-f"])
            .args([&saved, &raised]),
    );
    assert_contains(
        &offline,
        "Pods: 4 placed, 1 waiting, 0 evicted. Nodes: 3 bought.",
    );

    as_a_kubectl_plugin_with_a_viewers_rights(&mut cluster);

    let watch = muster(&cluster, &["status", "--watch"]);
    let watch = cluster.control_plane().spawn(watch).unwrap();
    eventually("the first table", || watch.log().find("Unschedulable"));
    cluster.kubectl(&["apply", "-f", raised.to_str().unwrap()]);
    eventually("the gang to start", || watch.log().find("4/4"));
    assert_contains(&answer(&cluster, &["explain", "train"]), "has started");
}

fn as_a_kubectl_plugin_with_a_viewers_rights(cluster: &mut Cluster) {
    let namespace = cluster.namespace.clone();
    cluster.kubectl(&["create", "serviceaccount", "viewer"]);
    let subject = format!("--serviceaccount={namespace}:viewer");
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "viewer",
        "--clusterrole=view",
        &subject,
    ]);
    cluster.with_refusals(|cluster| {
        let plane = cluster.control_plane();
        let kubeconfig =
            block_on(plane.kubeconfig_for_service_account(&namespace, "viewer")).unwrap();
        let plugins = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(
            env!("CARGO_BIN_EXE_muster"),
            plugins.path().join("kubectl-muster"),
        )
        .unwrap();
        let plugin = |arguments: &[&str]| {
            let mut kubectl = plane.kubectl();
            kubectl
                .env("PATH", plugins.path())
                .env("KUBECONFIG", &kubeconfig);
            finish(kubectl.arg("muster").args(arguments))
        };
        assert_contains(
            &plugin(&["status", "--help"]).1,
            "Usage: kubectl muster status",
        );
        let (_, table, notes) = plugin(&["status", "-n", &namespace]);
        assert_contains(&table, "train-workers");
        assert_contains(&table, "pod/huge");
        assert_contains(&notes, "you may not list nodegroups");
        for (arguments, code, complaint) in [
            (["status", "-A"], 1, "cannot list pods"),
            (["simulate", "--live"], 2, "in all namespaces"),
            (["status", "--context=other"], 1, "other"),
        ] {
            let (actual, _, errors) = plugin(&arguments);
            assert_eq!(actual, code, "{errors}");
            assert_contains(&errors, complaint);
        }
    });
}

#[test]
fn a_dry_run_logs_its_decisions_and_sends_nothing_but_reads() {
    let mut cluster = Cluster::without_muster();
    cluster.create_all(gpu_nodes(1));
    let proxy = Proxy::start(&cluster);
    cluster.start_muster(&["--dry-run", &proxy.flag()]);
    for name in ["node-group.yaml", "job-gang.yaml", "workload.yaml"] {
        cluster.kubectl(&["apply", "-f", &example(name)]);
    }
    eventually_eq(|| cluster.muster().log().matches("would bind").count(), 4);
    assert_contains(&cluster.muster().log(), "would buy");
    assert!(cluster.muster().terminate().success());
    let writes = proxy.calls(|call| !call.method.is_safe());
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn simulate_reads_directories_and_standard_input_and_says_by_its_exit_code_how_it_went() {
    let directory = tempfile::tempdir().unwrap();
    let simulate = |input: &str| {
        let mut command = muster_command();
        command
            .args(["simulate", "-ojson", "-f", "-", "-f"])
            .arg(directory.path());
        finish(command.stdin(std::fs::File::open(input).unwrap()))
    };
    std::fs::write(directory.path().join("notes.txt"), "not: [yaml").unwrap();
    let (code, output, _) = simulate(&example("workload.yaml"));
    let outcome: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(
        (code, &outcome["waiting"][3]["group"]),
        (1, &json!("train-workers"))
    );

    std::fs::copy(
        example("node-group.yaml"),
        directory.path().join("nodes.yml"),
    )
    .unwrap();
    // A dump this large shows its progress.
    let filler =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"x": "x".repeat(9 << 20)}});
    let large = directory.path().join("large.json");
    std::fs::write(&large, filler.to_string()).unwrap();
    let (code, output, notes) = simulate(&example("workload.yaml"));
    let outcome: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(
        (
            code,
            outcome["purchases"][0]["nodes"].as_array().unwrap().len()
        ),
        (0, 4)
    );
    assert_contains(&notes, "large.json: 8 MiB");
    assert_contains(&notes, "not simulated: 1 ConfigMap");

    std::fs::write(&large, "\n{\"kind\": [}").unwrap();
    let (code, output, errors) = simulate(&example("workload.yaml"));
    assert_eq!((code, output.as_str()), (2, ""));
    assert_contains(&errors, "large.json:2: ");
}

#[test]
fn bash_completes_commands_and_flags() {
    let (_, script, _) = finish(muster_command().args(["completions", "bash"]));
    let complete = |words: &str, last: &str, before: &str| {
        let ask = format!(
            "{script}\nCOMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _muster muster {last} {before}; echo \"${{COMPREPLY[@]}}\""
        );
        finish(Command::new("bash").args(["-c", &ask])).1
    };
    assert_eq!(complete("muster", "exp", "muster"), "explain\n");
    assert_eq!(complete("muster simulate", "--li", "simulate"), "--live\n");
}

#[test]
fn a_simulation_names_the_pods_that_it_would_evict() {
    let node = |node: FakeNode| json!(node.label("example.com/rack", "r").into_object());
    let running = |index: usize| {
        let low = pod(&format!("low{index}"))
            .gpus(8)
            .on_node(&format!("gpu-{index}"));
        json!(
            low.with(json!({"metadata": {"uid": format!("uid-{index}")}}))
                .into_object()
        )
    };
    let objects = Vec::from_iter(gpu_nodes(2).map(node).chain([running(1)]));
    let directory = tempfile::tempdir().unwrap();
    let dump = directory.path().join("dump.json");
    std::fs::write(&dump, json!(objects).to_string()).unwrap();
    let simulate = |format| {
        let arguments = ["simulate", format, "-f", &example("preemption.yaml")];
        let (code, output, errors) = finish(muster_command().args(arguments).arg(&dump));
        assert_eq!(code, 0, "{errors}");
        output
    };

    let table = simulate("-otext");
    for part in [
        "EVICTED",
        "low1",
        "on node gpu-1",
        "Pods: 2 placed, 0 waiting, 1 evicted.",
    ] {
        assert_contains(&table, part);
    }
    let outcome: Value = serde_json::from_str(&simulate("-ojson")).unwrap();
    assert_eq!(outcome["evictions"][0]["pod"], "low1");
}
