//! The nodes of the fake clouds, which are not quite what their templates promise.

use std::time::Duration;

use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use muster::unstable::sandbox::FakeNode;

use crate::support::*;

/// A node has this label, with the value `h100`, only a moment after it is Ready.
pub const LATE_LABEL: &str = "node.cluster.x-k8s.io/accelerator";
const LABEL_DELAY: Duration = Duration::from_millis(300);

/// What a provider promises: 4 CPUs, 32Gi, 8 GPUs and the late label.
pub fn template_node() -> Node {
    node("template").gpus(8).label(LATE_LABEL, "h100").build()
}

/// What it delivers: 1% less, as a kubelet's reservation leaves.
pub fn delivered_node(name: &str) -> FakeNode {
    node(name).cpu("3960m").memory("32440Mi").gpus(8)
}

pub fn provider_id(name: &str) -> String {
    format!("fake://zone/{name}")
}

/// The node is Ready at once, and lacks Muster's node-group label.
pub async fn register(nodes: &Api<Node>, node: FakeNode) -> kube::Result<()> {
    let mut node = node.build();
    let name = node.name_any();
    node.spec.as_mut().unwrap().provider_id = Some(provider_id(&name));
    let uid = nodes.create(&PostParams::default(), &node).await?.uid();
    let nodes = nodes.clone();
    tokio::spawn(async move {
        tokio::time::sleep(LABEL_DELAY).await;
        let label = Patch::Merge(json!({"metadata": {"uid": uid, "labels": {LATE_LABEL: "h100"}}}));
        // The node may have gone by now.
        let _ = nodes.patch(&name, &PatchParams::default(), &label).await;
    });
    Ok(())
}
