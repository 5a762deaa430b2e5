//! `muster crds`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use muster::unstable::api::crds;

use crate::support::*;

#[test]
fn prints_the_definition_that_may_be_anothers_only_when_asked() {
    let printed = |arguments: &[&str]| -> Vec<CustomResourceDefinition> {
        let output = muster_command().args(arguments).output().unwrap();
        assert!(output.status.success());
        serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap()
    };
    let mut all = crds::all();
    assert_eq!(printed(&["crds", "--all"]), all);
    all.retain(|crd| crd.spec.names.kind != "ProvisioningRequest");
    assert_eq!(printed(&["crds"]), all);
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
