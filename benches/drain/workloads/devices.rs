//! Pods with one ResourceClaim each, on nodes with eight devices each.

use muster::unstable::sandbox::{FAKE_DRIVER, FakeSlice, fake_device_class};
use serde_json::{Value, json};

use super::{Backlog, CLAIMS, Size, Targets, lone, node_name, pod, pod_name, uniform};
use crate::wire::Post;

pub const PER_NODE: usize = 8;

pub const FULL: Size = Size {
    nodes: 500,
    pods: 2_000,
};

pub const TARGETS: Targets = Targets {
    kube_scheduler_memory: None,
    ..lone::TARGETS
};

const CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const CLASS: &str = "gpu";

pub fn backlog(size: Size, scheduler_name: &str) -> Backlog {
    let mut backlog = uniform(size, |index| {
        let mut pod = pod(index, scheduler_name);
        pod["spec"]["resourceClaims"] =
            json!([{"name": "gpu", "resourceClaimName": pod_name(index)}]);
        pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
        pod
    });
    backlog.claims = true;

    let objects = &mut backlog.objects;
    objects.push(Post::new(CLASSES, &fake_device_class(CLASS)));
    objects.extend((0..size.nodes).map(|index| {
        let slice = FakeSlice::on_node(&node_name(index)).gpus(PER_NODE).build();
        Post::new(SLICES, &slice.expect("plain devices are valid"))
    }));
    objects.extend((0..size.pods).map(claim));

    for (index, binding) in backlog.bare_writes.iter_mut().enumerate() {
        let path = format!("{CLAIMS}/{}", pod_name(index));
        binding.allocate_first(path, status(index, size));
    }
    backlog
}

fn claim(index: usize) -> Post {
    let claim = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": pod_name(index)},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": CLASS}}]}},
    });
    Post::new(CLAIMS, &claim)
}

/// A device of the node that the pod's bare binding names.
fn status(index: usize, size: Size) -> Value {
    let node = node_name(index % size.nodes);
    let device = format!("gpu-{}", index / size.nodes);
    let on_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    // The pod has no UID yet, and the server does not look it up.
    let uid = format!("00000000-0000-4000-8000-{index:012}");
    json!({
        "allocation": {
            "devices": {"results": [
                {"request": "gpu", "driver": FAKE_DRIVER, "pool": node, "device": device},
            ]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
            "allocationTimestamp": format!("{:.0}", jiff::Timestamp::now()),
        },
        "reservedFor": [{"resource": "pods", "name": pod_name(index), "uid": uid}],
    })
}
