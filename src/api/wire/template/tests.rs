//! Templates beside the pods that a real control plane makes of them.

use std::time::Duration;

use http::Request;
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::api::wire::{WireLimitRange, WirePod, WireRuntimeClass};
use crate::api::writes;
use crate::model::{AffinityInfo, ObjectKey, ObservedPod, Origin, RequestClass, Shape};
use crate::model::{NewRequest, PodRef};
use crate::sandbox::{ControlPlane, FakeNode, Options};

const HERE: &str = "/api/v1/namespaces/default";

async fn create(client: &Client, path: &str, object: Value) -> kube::Result<Value> {
    let request = Request::post(path).header("content-type", "application/json");
    let request = request.body(object.to_string().into_bytes()).unwrap();
    client.request(request).await
}

fn read<W: DeserializeOwned>(object: &Value) -> W {
    W::deserialize(object).unwrap()
}

async fn install_rules(client: &Client) -> Admission {
    let range = json!({"metadata": {"name": "defaults"}, "spec": {"limits": [
        {
            "type": "Container",
            "default": {"ephemeral-storage": "2Gi"},
            "defaultRequest": {"cpu": "250m"},
            "min": {"memory": "1Mi"},
        },
        {"type": "PersistentVolumeClaim", "max": {"storage": "1Ti"}},
    ]}});
    let class = json!({
        "metadata": {"name": "kata"},
        "handler": "kata",
        "overhead": {"podFixed": {"cpu": "100m", "memory": "64Mi"}},
        "scheduling": {
            "nodeSelector": {"runtime": "kata"},
            "tolerations": [{"key": "kata", "operator": "Exists"}],
        },
    });
    let range = create(client, &format!("{HERE}/limitranges"), range).await;
    let class = create(client, "/apis/node.k8s.io/v1/runtimeclasses", class).await;
    let range: WireLimitRange = read(&range.unwrap());
    let class: WireRuntimeClass = read(&class.unwrap());
    Admission {
        limit_ranges: [(range.metadata.key(), range)].into(),
        runtime_classes: [(class.metadata.key(), class)].into(),
    }
}

fn spec(container: Value, mut rest: Value) -> Value {
    rest["containers"] = json!([named("main", container)]);
    rest
}

fn named(name: &str, mut container: Value) -> Value {
    container["name"] = name.into();
    container["image"] = "pause".into();
    container
}

fn limits(limits: Value) -> Value {
    json!({"resources": {"limits": limits}})
}

fn with_label_keys() -> Value {
    let term =
        |keys: &str| json!({"topologyKey": "zone", "labelSelector": {}, keys: ["app", "absent"]});
    let required = |keys| json!({"requiredDuringSchedulingIgnoredDuringExecution": [term(keys)]});
    let mut spread = term("matchLabelKeys");
    spread["maxSkew"] = 1.into();
    spread["whenUnsatisfiable"] = "DoNotSchedule".into();
    json!({
        "affinity": {
            "podAffinity": required("matchLabelKeys"),
            "podAntiAffinity": required("mismatchLabelKeys"),
        },
        "topologySpreadConstraints": [spread],
    })
}

/// A template's shape shows all its labels.
fn with_labels(ObservedPod { pod, shape }: ObservedPod) -> Shape {
    let affinity = AffinityInfo {
        namespace: pod.key.namespace,
        labels: pod.labels,
        ..shape.affinity.as_deref().cloned().unwrap_or_default()
    };
    shape.with_affinity(Some(affinity.into()))
}

fn specs() -> Vec<Value> {
    let mut sidecar = named("side", limits(json!({"cpu": "1"})));
    sidecar["restartPolicy"] = "Always".into();
    let init = json!([sidecar, named("init", limits(json!({"memory": "9Gi"})))]);
    let burstable = json!({"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}});
    let pod_level = limits(json!({"cpu": "4", "memory": "8Gi"}));
    vec![
        spec(json!({}), json!({})),
        spec(
            limits(json!({"cpu": "2", "nvidia.com/gpu": "8"})),
            json!({}),
        ),
        spec(burstable.clone(), json!({"initContainers": init})),
        spec(json!({}), pod_level.clone()),
        spec(burstable, pod_level),
        spec(
            json!({}),
            json!({"runtimeClassName": "kata", "nodeSelector": {"a": "b"}}),
        ),
        spec(
            json!({"ports": [{"containerPort": 80}]}),
            json!({"hostNetwork": true}),
        ),
        spec(json!({}), json!({"tolerations": [{"operator": "Exists"}]})),
        spec(json!({}), json!({"schedulingGates": [{"name": "gate"}]})),
        spec(json!({}), with_label_keys()),
    ]
}

/// The template as Muster reads it, and the server's answer to a pod of the same spec.
async fn both(
    client: &Client,
    admission: &Admission,
    spec: &Value,
) -> (Template, kube::Result<Value>) {
    let metadata = json!({"generateName": "t-", "labels": {"app": "train"}});
    let template = json!({"metadata": metadata, "template": {"metadata": {"labels": metadata["labels"]}, "spec": spec}});
    let template = create(client, &format!("{HERE}/podtemplates"), template).await;
    let pod = json!({"metadata": metadata, "spec": spec});
    (
        read::<WireTemplate>(&template.unwrap()).to_model(admission),
        create(client, &format!("{HERE}/pods"), pod).await,
    )
}

/// Has the server store Muster's copy of the pod.
async fn copy(client: &Client, pod: &Value) -> WireTemplate {
    let example = PodRef::from(&read::<WirePod>(pod).into_model().pod);
    let request = NewRequest {
        queue: "default".into(),
        key: ObjectKey::new("default", example.key.name.clone()),
        class: RequestClass::AtomicScaleUp,
        origin: Origin::Pods,
        owners: vec![(example.key.name.clone(), example.uid.clone())],
        foreign_version: None,
        pod_sets: vec![crate::model::NewPodSet {
            template: None,
            example,
            count: 1,
            domain: Default::default(),
        }],
    };
    let write = writes::template_copy(&request, 0, pod.clone());
    client.request(write.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_template_has_the_shape_of_the_pod_that_the_server_makes_of_it() {
    let plane = ControlPlane::start(Options::default()).await.unwrap();
    let client = &plane.client();
    let admission = &install_rules(client).await;
    for spec in specs() {
        let (template, pod) = both(client, admission, &spec).await;
        let pod = pod.unwrap();
        let shape = with_labels(read::<WirePod>(&pod).into_model());
        assert_eq!(
            (&template.shape, template.blocker),
            (&shape, None),
            "{spec}"
        );

        // The copy owes nothing to the rules, which may have changed since.
        let copy = copy(client, &pod).await.to_model(&Admission::default());
        assert_eq!((copy.shape, copy.blocker), (shape, None), "{spec}");
        assert_eq!(
            copy.copied.unwrap().request,
            pod["metadata"]["name"].as_str().unwrap()
        );
    }

    for refused in [
        json!({"runtimeClassName": "missing"}),
        json!({"runtimeClassName": "kata", "nodeSelector": {"runtime": "runc"}}),
    ] {
        let (template, pod) = both(client, admission, &spec(json!({}), refused)).await;
        assert!(pod.is_err());
        assert!(
            matches!(template.blocker, Some(Blocker::Invalid(why)) if why.contains("RuntimeClass"))
        );
    }
}

#[tokio::test]
async fn a_daemon_set_has_the_shape_of_the_pod_that_its_controller_makes() {
    let options = Options {
        controller_manager: true,
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await.unwrap();
    let client = &plane.client();
    let admission = install_rules(client).await;
    FakeNode::new("a").create(client).await.unwrap();
    let container =
        json!({"ports": [{"containerPort": 9100}], "resources": {"limits": {"cpu": "1"}}});
    let labels = json!({"app": "agent"});
    let template = json!({"metadata": {"labels": labels}, "spec": spec(container, json!({"hostNetwork": true}))});
    let set = json!({"metadata": {"name": "agent"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    let set = create(client, "/apis/apps/v1/namespaces/default/daemonsets", set).await;

    let first_pod = async {
        loop {
            let list = Request::get(format!("{HERE}/pods")).body(Vec::new());
            let list: Value = client.request(list.unwrap()).await.unwrap();
            match list["items"].get(0) {
                Some(pod) => return read::<WirePod>(pod).into_model(),
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    let mut pod = tokio::time::timeout(Duration::from_secs(60), first_pod)
        .await
        .unwrap();
    assert!(pod.pod.ambient);
    // The controller ties each pod to its node.
    pod.shape.required_nodes = None;
    let shape = read::<WireDaemonSet>(&set.unwrap()).pod_shape(&admission);
    assert_eq!(
        shape.map(|shape| shape.with_affinity(None)),
        Some(pod.shape)
    );
}

#[test]
fn a_template_that_names_its_node_is_pinned() {
    let template = json!({"template": {"spec": {"nodeName": "a"}}});
    let template = read::<WireTemplate>(&template).to_model(&Admission::default());
    assert!(template.shape.is_pinned());
}

#[test]
fn kueues_template_gets_the_label_by_which_it_selects_its_own_job() {
    let label_of = |name: &str, marks: Value, key: &str| {
        let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {key: "train"}}});
        let near = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let template = json!({
            "metadata": {"name": name, "labels": marks},
            "template": {"spec": {"affinity": {"podAffinity": near}}},
        });
        let template = read::<WireTemplate>(&template).to_model(&Admission::default());
        template.shape.affinity.unwrap().labels.get(key).cloned()
    };
    let group = "kueue.x-k8s.io/pod-group-name";
    let job_set = "jobset.sigs.k8s.io/jobset-name";
    for (name, key, is_own) in [
        ("ppt-job-train-0a1b2-check-1-main", "job-name", true),
        ("ppt-jobset-train-0a1b2-check-1-workers", job_set, true),
        ("ppt-train-check-1-0a1b2c3d", group, true),
        ("ppt-job-train-eval-0a1b2-check-1-main", "job-name", false),
        ("ppt-job-train-0a1b2-check-1-main", job_set, false),
        ("ppt-job-train-0a1b2-check-1-main", "app", false),
        ("ppt-other-check-1-0a1b2c3d", group, false),
    ] {
        let managed = json!({"kueue.x-k8s.io/managed": "true"});
        let expected = is_own.then(|| "train".into());
        assert_eq!(label_of(name, managed, key), expected, "{name} {key}");
        assert_eq!(label_of(name, json!({}), key), None);
    }
}
