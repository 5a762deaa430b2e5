//! Jobs that were written for other schedulers, or for none.

mod dialects;
mod near_misses;
mod owners;
mod roles;
mod services;
mod stages;
mod volcano;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use crate::support::*;

/// A definition that accepts any object, for a project whose own is not at hand.
fn stand_in(group: &str, version: &str, kind: &str) -> CustomResourceDefinition {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    Draft::new(&format!("{plural}.{group}"))
        .with(json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved"}}}))
        .spec(json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version, "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            }],
        }))
        .into_object()
}

/// A definition that leaves the cluster as it was when it is dropped.
struct Installed<'a> {
    cluster: &'a Cluster,
    crd: CustomResourceDefinition,
}

impl<'a> Installed<'a> {
    fn new(cluster: &'a Cluster, crd: CustomResourceDefinition) -> Self {
        cluster.apply(&json!(crd).to_string()).unwrap();
        Self { cluster, crd }
    }

    fn api(&self) -> kube::Api<kube::api::DynamicObject> {
        let spec = &self.crd.spec;
        let kind =
            kube::api::GroupVersionKind::gvk(&spec.group, &spec.versions[0].name, &spec.names.kind);
        let resource = kube::api::ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
        let client = self.cluster.api::<Pod>().into_client();
        kube::Api::namespaced_with(client, &self.cluster.namespace, &resource)
    }

    /// Returns a reference that makes the new object a pod's controller.
    fn create(&self, name: &str, spec: Value) -> Value {
        let (group, names) = (&self.crd.spec.group, &self.crd.spec.names);
        let api_version = format!("{group}/{}", self.crd.spec.versions[0].name);
        let object = json!({"apiVersion": api_version, "kind": names.kind, "metadata": {"name": name}, "spec": spec});
        let object = serde_json::from_value(object).unwrap();
        let uid = block_on(self.api().create(&Default::default(), &object))
            .unwrap()
            .uid();
        json!({"apiVersion": api_version, "kind": names.kind, "name": name, "uid": uid, "controller": true})
    }

    fn status(&self, name: &str) -> Value {
        block_on(self.api().get(name)).unwrap().data["status"].take()
    }

    #[track_caller]
    fn await_phase(&self, name: &str, phase: &str) -> Value {
        eventually_eq(|| self.status(name)["phase"].take(), phase);
        self.status(name)
    }
}

impl Drop for Installed<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.cluster
                .delete::<CustomResourceDefinition>(&self.crd.name_any());
        }
    }
}

fn annotated(pod: Draft<Pod>, key: &str, value: &str) -> Draft<Pod> {
    pod.with(json!({"metadata": {"annotations": {key: value}}}))
}

/// The pods whose names begin so, and that are bound and have not ended.
fn running(cluster: &Cluster, prefix: &str) -> Vec<String> {
    let pods = cluster.list::<Pod>().into_iter().map(|pod| json!(pod));
    pods.filter(|pod| pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] != "Succeeded")
        .filter_map(|pod| Some(pod["metadata"]["name"].as_str()?.to_owned()))
        .filter(|name| name.starts_with(prefix))
        .collect()
}

#[track_caller]
fn await_running(cluster: &Cluster, prefix: &str, count: usize) -> Vec<String> {
    eventually_eq(|| running(cluster, prefix).len(), count);
    running(cluster, prefix)
}

fn asking(pod: Draft<Pod>) -> Draft<Pod> {
    annotated(pod, "scheduling.muster.dev/gang", "true")
}

fn template(pod: Draft<Pod>) -> Value {
    plain_template(asking(pod))
}

fn plain_template(pod: Draft<Pod>) -> Value {
    let mut template = json!(pod.label("app", "a").into_object());
    json!({"metadata": {"labels": template["metadata"]["labels"].take(), "annotations": template["metadata"]["annotations"].take()}, "spec": template["spec"].take()})
}

/// The groups of an owner, such as `Job/train`.
fn groups_of(cluster: &Cluster, owner: &str) -> Vec<PodGroup> {
    let mut groups = cluster.list::<PodGroup>();
    groups.retain(|group| group.annotations()["scheduling.muster.dev/derived-from"] == owner);
    groups
}

fn minimums(cluster: &Cluster, owner: &str) -> Vec<i32> {
    let groups = groups_of(cluster, owner).into_iter();
    let mut all = Vec::from_iter(groups.map(|g| g.spec.scheduling_policy.gang.unwrap().min_count));
    all.sort();
    all
}

/// A Deployment or a StatefulSet, which must be deleted before the test ends.
fn replicas<K: Kind>(name: &str, count: usize, pod: Draft<Pod>) -> Draft<K> {
    let template = plain_template(pod.spec(json!({"restartPolicy": "Always"})));
    Draft::new(name).spec(
        json!({"replicas": count, "selector": {"matchLabels": {"app": "a"}}, "template": template}),
    )
}

fn with_metadata<K: Kind>(object: Draft<K>, metadata: Value) -> Draft<K> {
    object.with(json!({"metadata": metadata}))
}
