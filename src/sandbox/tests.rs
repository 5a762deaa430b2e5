//! The sandbox itself, against the real control plane.

use std::net::TcpListener;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};

use super::control_plane::load_config;
use super::*;

fn pod(name: &str, run_seconds: Option<&str>) -> String {
    let annotation = run_seconds.map(|seconds| format!("{RUN_SECONDS_ANNOTATION}: '{seconds}'"));
    let annotation = annotation.unwrap_or_default();
    format!(
        "---
apiVersion: v1
kind: Pod
metadata: {{name: {name}, annotations: {{{annotation}}}}}
spec: {{restartPolicy: Never, containers: [{{name: main, image: pause}}]}}
"
    )
}

const JOB: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template:
    metadata: {annotations: {sandbox.muster.dev/run-seconds: '0'}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: pause, resources: {limits: {nvidia.com/gpu: 8}}}]
";

async fn wait_for(plane: &ControlPlane, state: &str, object: &str) {
    let arguments = ["wait", "--timeout=120s", "--for", state, object];
    plane.run_kubectl(arguments).await.unwrap();
}

#[tokio::test]
async fn pods_live_their_whole_life_on_fake_nodes() {
    let options = Options {
        controller_manager: true,
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await.unwrap();
    let client = plane.client();
    let _kubelet = FakeKubelet::start(client.clone());
    let _scheduler = plane.start_kube_scheduler(100).unwrap();
    FakeNode::new("gpu").gpus(8).create(&client).await.unwrap();

    let pods = [
        pod("deleted", None),
        pod("failed", None),
        pod("misspelt", Some("soon")),
    ];
    plane
        .apply(&(JOB.to_owned() + &pods.concat()))
        .await
        .unwrap();
    wait_for(&plane, "condition=Complete", "job/job").await;

    wait_for(&plane, "condition=Ready", "pod/deleted").await;
    let delete = ["delete", "--timeout=120s", "pod/deleted"];
    plane.run_kubectl(delete).await.unwrap();

    wait_for(&plane, "condition=Ready", "pod/failed").await;
    end_pod(&client, "default", "failed", PodEnd::Failed)
        .await
        .unwrap();
    wait_for(&plane, "jsonpath={.status.phase}=Failed", "pod/failed").await;

    wait_for(&plane, "jsonpath={.status.phase}=Failed", "pod/misspelt").await;
    let misspelt = Api::<Pod>::default_namespaced(client).get("misspelt").await;
    let message = misspelt.unwrap().status.unwrap().message.unwrap();
    assert!(message.contains(r#"is "soon""#), "{message}");

    let refusal = plane.apply(&pod("Not_A_Name", None)).await.unwrap_err();
    assert!(refusal.to_string().contains("RFC 1123"), "{refusal}");
}

#[tokio::test]
async fn a_control_plane_outlasts_lost_ports_enforces_rbac_and_leaves_nothing() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken_port = taken.local_addr().unwrap().port();
    // etcd loses its port on the first attempt, and the API server on the second.
    let mut losses = [true, false, true].into_iter();
    let choose_port = || match losses.next() {
        Some(true) => Ok(taken_port),
        _ => free_port(),
    };
    let parent = tempfile::tempdir().unwrap();
    let binaries = Binaries::find().await.unwrap();
    let plane = ControlPlane::start_api_server(binaries, parent.path(), false, choose_port)
        .await
        .unwrap();
    assert_eq!(losses.next(), None);

    let create = ["create", "serviceaccount", "nobody"];
    plane.run_kubectl(create).await.unwrap();
    let kubeconfig = plane.kubeconfig_for_service_account("default", "nobody");
    let config = load_config(&kubeconfig.await.unwrap()).await.unwrap();
    let nodes = Api::<Node>::all(Client::try_from(config).unwrap());
    let refusal = nodes.get("any").await.unwrap_err().to_string();
    let expected = r#"User "system:serviceaccount:default:nobody" cannot get"#;
    assert!(refusal.contains(expected), "{refusal}");

    let ids: Vec<_> = plane.processes().iter().map(Process::id).collect();
    drop(plane);
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
    for id in ids {
        let id = rustix::process::Pid::from_raw(id.try_into().unwrap()).unwrap();
        assert!(rustix::process::test_kill_process(id).is_err());
    }
}

#[tokio::test]
async fn a_process_that_dies_early_is_quoted() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", "echo no such flag >&2; exit 3"]);
    let mut process = Process::spawn(command, directory.path().join("log")).unwrap();
    let never = |_: &Process| async { false };
    let error = tokio::time::timeout(Duration::from_secs(60), process.wait_until_ready(never));
    assert_eq!(
        error.await.unwrap().unwrap_err().to_string(),
        "sh ended (exit status: 3). Its output ends:\n    no such flag"
    );
}
