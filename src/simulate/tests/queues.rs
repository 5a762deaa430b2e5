//! Queues, and the labels of namespaces.

use serde_json::json;

use super::builders::*;
use super::{GPU, object, simulate};

#[tokio::test]
async fn a_namespaces_label_puts_its_pods_under_a_queues_limit() {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let spec = json!({"namespaceSelector": selector, "limit": {GPU: 4}});
    let namespace = object("v1", "Namespace", "default", json!({}));
    let outcome = simulate([
        node("n", gpus(16)),
        object(MUSTER, "Queue", "team", json!({"spec": spec})),
        labelled(namespace, json!({"scheduling.muster.dev/queue": "team"})),
        pod("small", gpus(4)),
        pod("large", gpus(8)),
    ])
    .await;
    assert_eq!(node_of(&outcome, "small"), "n");
    assert_waits(&outcome, "large", "QueueLimitExceeded", "team");
}
