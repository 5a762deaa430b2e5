//! The promises, through failovers and an API server that misbehaves.

mod absurd;
mod failover;
mod marks;
mod neighbours;
mod outranking;
mod pools;
mod server;
mod soak;
mod tenants;
mod uninstall;

use std::collections::BTreeSet;

use crate::support::*;

impl Cluster {
    /// For pods that each take all the GPUs of a node.
    #[track_caller]
    fn assert_no_node_is_shared(&self) {
        let specs = self.list::<Pod>().into_iter().filter_map(|pod| pod.spec);
        let specs = specs.filter(|spec| json!(spec.containers[0].resources)["limits"][GPU] == "8");
        let nodes = Vec::from_iter(specs.filter_map(|spec| spec.node_name));
        assert_eq!(BTreeSet::from_iter(&nodes).len(), nodes.len(), "{nodes:?}");
    }
}
