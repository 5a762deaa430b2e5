//! The lone pods again, in gangs whose status must be written too.

use muster::unstable::api::names::POD_GROUP_LABEL;
use serde_json::json;

use super::{Backlog, POD_GROUPS, Size, Targets, lone, pod, uniform};
use crate::wire::Post;

const MEMBERS: usize = 8;

pub const TARGETS: Targets = Targets {
    kube_scheduler_rate: 2.5,
    bare_rate: 0.70,
    ..lone::TARGETS
};

pub fn backlog(size: Size, scheduler_name: &str) -> Backlog {
    let mut backlog = uniform(size, |index| {
        let mut pod = pod(index, scheduler_name);
        pod["metadata"]["labels"] = json!({POD_GROUP_LABEL: name(index / MEMBERS)});
        pod
    });
    backlog.groups = size.pods.div_ceil(MEMBERS);
    backlog.objects.extend((0..backlog.groups).map(|index| {
        let members = MEMBERS.min(size.pods - index * MEMBERS);
        let group = json!({
            "apiVersion": "scheduling.muster.dev/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": name(index)},
            "spec": {"schedulingPolicy": {"gang": {"minCount": members}}},
        });
        Post::new(POD_GROUPS, &group)
    }));
    backlog
}

fn name(index: usize) -> String {
    format!("gang-{index:05}")
}
