//! A scene as API objects.

use std::ops::Range;

use muster::unstable::api::names::POD_GROUP_LABEL;
use muster::unstable::sandbox::{FakeNode, FakeSlice, fake_device_class};
use serde_json::{Value, json};

use crate::scene::{Batch, NODE_MEBIBYTES, NODE_MILLICPUS, NODE_PODS, Node, Scene};
use crate::wire::{CLAIMS, POD_GROUPS, PODS, Post};
use crate::workload::Template;

const NODES: &str = "/api/v1/nodes";
const PRIORITY_CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
const DEVICE_CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const DEVICE_CLASS: &str = "gpu";

/// The nodes, with their devices, and the classes that pods name.
pub fn cluster(scene: &Scene) -> impl Iterator<Item = Post> {
    let priorities = scene.priorities().into_iter().filter_map(|value| {
        let class = json!({"metadata": {"name": priority_class(value)?}, "value": value});
        Some(Post::new(PRIORITY_CLASSES, &class))
    });
    let has_devices = scene.nodes.iter().any(|node| node.devices > 0);
    let devices = has_devices.then(|| Post::new(DEVICE_CLASSES, &fake_device_class(DEVICE_CLASS)));
    (priorities.chain(devices)).chain(scene.nodes.iter().flat_map(node))
}

fn node(node: &Node) -> impl Iterator<Item = Post> {
    let mut fake = FakeNode::new(&node.name)
        .cpu(format!("{NODE_MILLICPUS}m"))
        .memory(format!("{NODE_MEBIBYTES}Mi"))
        .pods(NODE_PODS);
    for (key, value) in &node.labels {
        fake = fake.label(key, value);
    }
    if node.tainted {
        fake = fake.taint("example.com/dedicated", "true", "NoSchedule");
    }
    let slice = (node.devices > 0).then(|| {
        let slice = FakeSlice::on_node(&node.name).gpus(node.devices).build();
        Post::new(SLICES, &slice.expect("plain devices are valid"))
    });
    [Post::new(NODES, &fake.build())].into_iter().chain(slice)
}

/// What these members of one gang refer to: their PodGroup and their claims.
pub fn referents(batch: &Batch, members: Range<usize>) -> impl Iterator<Item = Post> {
    let group = batch.pods.gangs.as_ref().map(|gangs| {
        let mut group = json!({
            "apiVersion": "scheduling.muster.dev/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": batch.group_of(members.start)},
            "spec": {"schedulingPolicy": {"gang": {"minCount": members.len()}}},
        });
        if let Some(key) = &gangs.topology {
            group["spec"]["schedulingConstraints"] = json!({"topology": [{"key": key}]});
        }
        Post::new(POD_GROUPS, &group)
    });
    let claims = members.filter(|_| batch.pods.pod.claim).map(|index| {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": DEVICE_CLASS}});
        let claim = json!({
            "metadata": {"name": batch.pod_name(index)},
            "spec": {"devices": {"requests": [request]}},
        });
        Post::new(CLAIMS, &claim)
    });
    group.into_iter().chain(claims)
}

pub fn member(scene: &Scene, batch: &Batch, index: usize) -> Post {
    let mut pod = pod(&batch.pod_name(index), &batch.pods.pod);
    if let Some(group) = batch.group_of(index) {
        pod["metadata"]["labels"][POD_GROUP_LABEL] = group.into();
    }
    if batch.pods.running {
        pod["spec"]["nodeName"] = json!(scene.place(batch, index).0.name);
    }
    Post::new(PODS, &pod)
}

/// It names no scheduler, so that all contenders can start from one state.
pub fn pod(name: &str, template: &Template) -> Value {
    let requests = json!({
        "cpu": format!("{}m", template.millicpus),
        "memory": format!("{}Mi", template.mebibytes),
    });
    let mut spec = json!({
        "priorityClassName": priority_class(template.priority),
        // No kubelet runs, so a victim must go without one.
        "terminationGracePeriodSeconds": 0,
        "containers": [{
            "name": "main",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"requests": requests},
        }],
    });
    let app = json!({"app": template.app});
    if let Some(spread) = &template.spread {
        spec["topologySpreadConstraints"] = json!([{
            "topologyKey": spread.key,
            "maxSkew": spread.max_skew,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": app},
        }]);
    }
    if let Some(key) = &template.anti_affinity {
        spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"topologyKey": key, "labelSelector": {"matchLabels": app}}]);
    }
    if template.claim {
        spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
        spec["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
    }
    let labels = (!template.app.is_empty()).then_some(app);
    json!({"metadata": {"name": name, "labels": labels}, "spec": spec})
}

fn priority_class(value: i32) -> Option<String> {
    (value != 0).then(|| format!("priority-{value}"))
}
