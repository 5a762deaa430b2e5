//! Asks Muster.

use std::collections::BTreeMap;

use kube::Client;
use muster::unstable::sandbox::ControlPlane;
use muster::unstable::simulate::{Simulation, default_settings};
use serde_json::Value;

use super::case::{Case, HOME, TICKET};
use super::{Nodes, await_verdicts, name_of, refusal, upstream};
use crate::support::*;

pub const NAME: &str = "muster";

/// Simulates the probe until it finds no node, and closes each one that it gets. A resource does that,
/// since a taint or a selector would change which nodes count for its spread.
pub fn nodes_for(probe: &Value, case: &Case, common: &[Value]) -> Nodes {
    let mut objects = [common, &case.objects, std::slice::from_ref(probe)].concat();
    let mut nodes = Nodes::new();
    while let Some(node) = block_on(simulate(&objects)) {
        let object = objects
            .iter_mut()
            .find(|object| name_of(object) == node && object["kind"] == "Node");
        object.unwrap()["status"]["allocatable"][TICKET] = "0".into();
        assert!(nodes.insert(node), "seed {} got a closed node", case.seed);
        if nodes.len() == case.nodes.len() {
            break;
        }
    }
    nodes
}

async fn simulate(objects: &[Value]) -> Option<String> {
    let mut simulation = Simulation::new(HOME).await;
    for object in objects {
        simulation.add_stored(object).unwrap();
    }
    let (settings, extenders) =
        default_settings(vec![upstream::NAME.into()], None, &Default::default()).unwrap();
    let outcome = simulation.run(settings, extenders).await.unwrap();
    Some(outcome.placements.first()?.node.to_string())
}

/// Runs Muster, and returns the node that it chooses for each twin.
pub fn choices(
    plane: &ControlPlane,
    client: &Client,
    twins: usize,
) -> BTreeMap<String, Option<String>> {
    let mut command = muster_command();
    command.args([
        "run",
        "--listen=127.0.0.1:0",
        "--leader-elect=false",
        "--provisioning=off",
    ]);
    command.arg("--kubeconfig").arg(plane.kubeconfig());
    let mut process = plane.spawn(command).unwrap();
    await_verdicts(client, (NAME, &mut process), twins, |pod| {
        // One whose volumes have yet to be bound is only nominated.
        let nominated = pod.status.as_ref()?.nominated_node_name.clone();
        match pod.spec.as_ref()?.node_name.clone().or(nominated) {
            None => refusal(pod)
                .filter(|(reason, _)| *reason != "BindingVolumes")
                .map(|_| None),
            node => Some(node),
        }
    })
}
