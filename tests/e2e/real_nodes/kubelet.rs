//! The outcomes to which the fake kubelet is held.

use kube::Api;

use super::rig::*;
use crate::kubelet::{Bench, CLAIM};

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn a_real_kubelet_gives_pods_the_outcomes_that_the_fake_does() {
    let (scenario, [node]) = Scenario::start("kubelet");
    let _gpus = DevicePlugin::start(&node, 2);
    scenario.apply(CLAIM);
    let bench = Bench {
        pods: Api::namespaced(CLUSTER.client.clone(), scenario.name),
        node: &node.name,
        image: IMAGE,
        until: |what, probe| until(what, || probe().then_some(())),
    };
    bench.run();
}
