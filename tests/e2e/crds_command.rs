//! `muster crds`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use muster::unstable::api::crds;

use crate::support::*;

#[test]
fn prints_every_definition() {
    let output = muster_command().arg("crds").output().unwrap();
    assert!(output.status.success());
    let yaml = String::from_utf8(output.stdout).unwrap();
    let printed: Vec<CustomResourceDefinition> = serde_saphyr::from_multiple(&yaml).unwrap();
    assert_eq!(printed, crds::all());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = muster_command()
        .arg("crds")
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
}

#[test]
fn names_a_directory_that_it_cannot_write() {
    let under_a_file = project_file("Cargo.toml/crds");
    let mut command = muster_command();
    let output = command
        .args(["crds", "--out"])
        .arg(under_a_file)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "Cargo.toml/crds");
}

#[test]
fn kubectl_applies_the_directory_as_it_is() {
    let directory = project_file("crds");
    let cluster = Cluster::without_muster();
    let mut kubectl = cluster.control_plane().kubectl();
    let output = kubectl
        .args(["apply", "--dry-run=server", "-f"])
        .arg(directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
