//! The manifests and the image.

use std::collections::BTreeSet;

use super::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn muster_runs_unprivileged_on_two_nodes_and_passes_the_smoke_suite() {
    let (scenario, []) = Scenario::start("smoke");
    let pods = CLUSTER.muster_pods();
    let nodes = BTreeSet::from_iter(pods.iter().filter_map(|(pod, _)| node_of(pod)));
    assert_eq!(Vec::from_iter(nodes), ["system-0", "system-1"]);

    let rights = project_file("manifests/simulated");
    scenario.kubectl(&["apply", "--kustomize", rights.to_str().unwrap()]);
    let mut smoke = CLUSTER.script("tests/smoke.sh");
    smoke.envs([
        ("SMOKE_CLUSTER_WIDE", "true"),
        ("SMOKE_IMAGE", IMAGE),
        ("SMOKE_TIMEOUT", "150s"),
    ]);
    let output = CLUSTER.run(smoke, "");
    assert_contains(&output, "ok: a ProvisioningRequest gets all its nodes");
}
