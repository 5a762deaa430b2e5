//! A slow, obvious judge of placements. It shares no code with the plugins, and knows the rules
//! that the random nodes and shapes use.

use crate::model::{NodeSpec, Shape};

/// Why `pod` may not join `others` on the node, if it may not.
pub fn objection(node: &NodeSpec, others: &[&Shape], pod: &Shape) -> Option<String> {
    if node.cordoned {
        return Some("the node is cordoned".into());
    }
    for taint in &node.taints {
        if !pod
            .tolerations
            .iter()
            .any(|toleration| toleration.key.as_ref() == Some(&taint.key))
        {
            return Some(format!("taint {} is not tolerated", taint.key));
        }
    }
    for wanted in pod.node_selector.iter() {
        if !node.labels.iter().any(|label| label == wanted) {
            return Some(format!("the node lacks the label {wanted:?}"));
        }
    }
    if !node.is_among(pod.required_nodes.as_deref()) {
        return Some("the node is not among those required".into());
    }
    for (resource, request) in pod.requests.iter() {
        let taken: i128 = others
            .iter()
            .map(|other| other.requests.get(resource))
            .sum();
        if taken + request > node.allocatable.get(resource) {
            return Some(format!("{resource} is overcommitted"));
        }
    }
    for port in &pod.host_ports {
        if others.iter().any(|other| other.host_ports.contains(port)) {
            return Some(format!("port {} is taken", port.port));
        }
    }
    None
}

/// The most of `pods` that can be added, by trying every assignment. `on[i]` is on `nodes[i]`.
pub fn most_that_fit<'a>(
    nodes: &[NodeSpec],
    on: &mut [Vec<&'a Shape>],
    pods: &[&'a Shape],
) -> usize {
    let Some((pod, rest)) = pods.split_first() else {
        return 0;
    };
    let mut most = 0;
    for (index, node) in nodes.iter().enumerate() {
        if most < pods.len() && objection(node, &on[index], pod).is_none() {
            on[index].push(pod);
            most = most.max(1 + most_that_fit(nodes, on, rest));
            on[index].pop();
        }
    }
    if most < rest.len() {
        most.max(most_that_fit(nodes, on, rest))
    } else {
        most
    }
}
