//! `capacity.limits` changes under a running Muster.

use std::path::Path;

use super::prelude::*;

/// As the kubelet updates a ConfigMap's mount: the file is a link through a link that is swapped.
fn publish(mount: &Path, config: &str) {
    let version = tempfile::tempdir_in(mount).unwrap().keep();
    std::fs::write(version.join("config.yaml"), config).unwrap();
    std::os::unix::fs::symlink(version, mount.join("..next")).unwrap();
    std::fs::rename(mount.join("..next"), mount.join("..data")).unwrap();
}

#[test]
fn the_leader_and_its_standby_follow_the_file_and_outlast_a_bad_one() {
    let (mut market, mount) = (Market::without_muster(), tempfile::tempdir().unwrap());
    let (mount, limit) = (mount.path(), |nodes| {
        format!("capacity: {{limits: {{nodes: {nodes}}}}}\n")
    });
    publish(mount, &limit(1));
    let file = mount.join("config.yaml");
    std::os::unix::fs::symlink("..data/config.yaml", &file).unwrap();
    let config = format!("--config={}", file.display());
    market.start_muster(&[&config]);
    market.start_muster(&[&config, "--leader-elect-identity=standby"]);
    market.add_group(gpu_group("g", 8));
    market.create(request("first", 2));
    market.await_not_found("first");

    publish(mount, &(limit(2) + "searchBudget: 5000"));
    market.await_provisioned("first");
    eventually("the warning", || {
        market.replica(0).log().find("need a restart")
    });

    publish(mount, &limit(3));
    eventually("the new limit", || market.replica(1).log().find("Some(3)"));
    publish(mount, "capacity: {limits: {nod");
    let complaint = "keeping the old limits";
    eventually("the complaint", || market.replica(1).log().find(complaint));
    market.replica(0).terminate();
    market.create_all([request("fits", 1), request("too-large", 2)]);
    market.await_provisioned("fits");
    market.await_not_found("too-large");
    assert_eq!(market.sizes("g"), [0, 2, 3]);
    assert_eq!(market.replica(1).log().matches(complaint).count(), 1);
    // The next test's Muster must find the Lease free.
    market.replica(1).terminate();
}
