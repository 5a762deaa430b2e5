//! What the API server refuses of a NodeGroup and of a ProvisioningRequest.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use muster::unstable::api::node_group::NodeGroup;
use muster::unstable::api::provisioning_request::ProvisioningRequest;
use muster::unstable::sandbox::{ControlPlane, Options};
use serde_json::Value;

use super::upstream_crd;
use crate::support::*;

/// Applies objects of one kind, and gives what was stored or the API server's complaint.
struct Server(Api<DynamicObject>, ApiResource);

impl Server {
    fn apply(&self, name: &str, spec: Value) -> Result<Value, String> {
        let (api_version, kind) = (&self.1.api_version, &self.1.kind);
        let object = Patch::Apply(
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        );
        let stored = block_on(self.0.patch(name, &PatchParams::apply("test"), &object));
        stored
            .map(|o| o.data["spec"].clone())
            .map_err(|e| e.to_string())
    }

    #[track_caller]
    fn assert_refuses(&self, name: &str, spec: Value, complaint: &str) {
        let shown = format!("{spec:.300}");
        assert_contains(&self.apply(name, spec).expect_err(&shown), complaint);
    }
}

fn with(mut object: Value, fields: Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (&mut object, fields) else {
        panic!("both are objects");
    };
    old.extend(new);
    object
}

fn node_groups(cluster: &Cluster) -> Server {
    let kind = ApiResource::erase::<NodeGroup>(&());
    Server(Api::all_with(cluster.api::<Node>().into(), &kind), kind)
}

fn group(provider: Value) -> Value {
    json!({"maxSize": 4, "template": {"allocatable": {"cpu": 4}}, "provider": provider})
}

fn machines(name: &str) -> Value {
    json!({"clusterApi": {"namespace": "capi", "name": name}})
}

fn grpc(fields: Value) -> Value {
    let base = json!({"address": "127.0.0.1:8086", "nodeGroup": "a", "credentials": "cloud"});
    json!({"externalGrpc": with(base, fields)})
}

#[test]
fn a_node_group_gets_its_defaults_and_keeps_its_quantities() {
    let cluster = Cluster::without_muster();
    let spec = json!({
        "maxSize": 4,
        "pricePerHour": "2.5",
        "template": {"allocatable": {"cpu": "500m", "memory": 1_u64 << 40, "nvidia.com/gpu": 8}},
        "provider": machines("a"),
    });
    let stored = node_groups(&cluster).apply("a", spec.clone()).unwrap();
    let mut expected = with(
        spec,
        json!({"minSize": 0, "provisionTimeoutSeconds": 900, "scaleDownAfterSeconds": 600}),
    );
    expected["provider"]["clusterApi"]["kind"] = "MachineDeployment".into();
    assert_eq!(stored, expected);
    let model = cluster.get::<NodeGroup>("a").unwrap().to_model();
    assert_eq!(model.template.allocatable.memory, 1 << 40);
}

#[test]
fn nonsense_in_a_node_group_is_refused() {
    let cluster = Cluster::without_muster();
    let (server, good) = (node_groups(&cluster), group(json!({"simulated": {}})));
    let template = |fields| json!({"template": with(json!({"allocatable": {"cpu": 1}}), fields)});
    let provider = |provider: Value| json!({"provider": provider});
    let taint = |key, effect| json!({"key": key, "effect": effect});
    for (fields, complaint) in [
        (json!({"minSize": 5}), "minSize must not exceed maxSize"),
        (json!({"minSize": -1}), "spec.minSize"),
        (
            json!({"provisionTimeoutSeconds": 0}),
            "spec.provisionTimeoutSeconds",
        ),
        (json!({"pricePerHour": "$2"}), "spec.pricePerHour"),
        (json!({"pricePerHour": -1}), "spec.pricePerHour"),
        (json!({"startupTaints": ["a b"]}), "spec.startupTaints[0]"),
        (json!({"template": {}}), "needs template.allocatable"),
        (
            template(json!({"allocatable": {}})),
            "spec.template.allocatable",
        ),
        (
            template(json!({"allocatable": {"cpu": "1 Gi"}})),
            "allocatable.cpu",
        ),
        (
            template(json!({"allocatable": {"a/b/c": 1}})),
            "each key must be a name",
        ),
        (
            template(json!({"labels": {"a b": "c"}})),
            "each key must be a name",
        ),
        (template(json!({"labels": {"a": "b c"}})), "labels.a"),
        (
            template(json!({"taints": [taint("a", "Soon")]})),
            "Unsupported value",
        ),
        (provider(json!({})), "set exactly one"),
        (
            provider(with(machines("a"), json!({"simulated": {}}))),
            "set exactly one",
        ),
        (
            provider(json!({"simulated": {"stock": -1}})),
            "simulated.stock",
        ),
        (provider(machines("a,b=c")), "clusterApi.name"),
        (
            provider(grpc(json!({"address": "127.0.0.1"}))),
            "externalGrpc.address",
        ),
        (
            provider(grpc(json!({"credentials": "../a"}))),
            "externalGrpc.credentials",
        ),
        (
            provider(json!({"externalGrpc": {
                "address": "127.0.0.1:1", "nodeGroup": "a", "plaintext": true, "serverName": "a",
            }})),
            "serverName needs credentials",
        ),
        (
            provider(grpc(json!({"plaintext": true}))),
            "set either credentials",
        ),
        (
            provider(json!({"externalGrpc": {"address": "127.0.0.1:1", "nodeGroup": "a"}})),
            "set either credentials",
        ),
    ] {
        server.assert_refuses("bad", with(good.clone(), fields), complaint);
    }
    server.assert_refuses(&"n".repeat(64), good.clone(), "at most 63 characters");
    server.apply(&"n".repeat(63), good).unwrap();
}

#[test]
fn a_provider_keeps_its_kind_and_target() {
    let cluster = Cluster::without_muster();
    let server = node_groups(&cluster);
    let simulated = |stock: u32| json!({"simulated": {"stock": stock}});
    for (name, provider) in [
        ("a", machines("a")),
        ("b", grpc(json!({}))),
        ("c", simulated(1)),
    ] {
        server.apply(name, group(provider)).unwrap();
    }
    server.assert_refuses("a", group(machines("b")), "clusterApi is immutable");
    server.assert_refuses("b", group(grpc(json!({"nodeGroup": "b"}))), "are immutable");
    server.assert_refuses("b", group(simulated(1)), "cannot change");
    server.assert_refuses("c", group(machines("a")), "cannot change");
    server
        .apply("b", group(grpc(json!({"timeoutSeconds": 9}))))
        .unwrap();
    server.apply("c", group(simulated(2))).unwrap();
}

#[test]
fn our_provisioning_request_draws_the_documented_lines() {
    let cluster = Cluster::without_muster();
    assert_draws_the_lines(cluster.api::<Node>().into(), &cluster.namespace);
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_CRDS"]
fn the_upstream_provisioning_request_draws_the_same_lines() {
    let crd = upstream_crd("autoscaling.x-k8s.io_provisioningrequests.yaml");
    let outline = |crd: &CustomResourceDefinition| {
        let versions = crd.spec.versions.iter();
        let versions = versions.map(|v| json!([v.name, v.served, v.storage, v.deprecated]));
        json!([
            crd.spec.scope,
            crd.spec.names.short_names,
            versions.collect::<Value>()
        ])
    };
    let mut ours = muster::unstable::api::crds::all().into_iter();
    let ours = ours.find(|ours| ours.name_any() == crd.name_any()).unwrap();
    assert_eq!(outline(&ours), outline(&crd));

    let options = Options {
        crds: vec![crd],
        ..Options::default()
    };
    let plane = block_on(ControlPlane::start(options)).unwrap();
    assert_draws_the_lines(block_on(async { plane.client() }), "default");
}

/// Tries each limit from both sides, in both versions.
fn assert_draws_the_lines(client: Client, namespace: &str) {
    let sets = |sets, name: &str, count: i64| json!({"podSets": vec![json!({"podTemplateRef": {"name": name}, "count": count}); sets]});
    let map = |keys: usize, length| -> Value {
        let entries = (0..keys).map(|key| (key.to_string(), "v".repeat(length)));
        entries.collect()
    };
    let class = |name: &str| json!({"provisioningClassName": name});
    let parameters = |keys, length| json!({"parameters": map(keys, length)});
    let details = |keys, length| json!({"provisioningClassDetails": map(keys, length)});
    let conditions = |count, field: &str, value: Value| {
        let mut condition = json!({
            "type": "Accepted", "status": "True", "reason": "A", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        condition[field] = value;
        json!({"conditions": vec![condition; count]})
    };
    let condition = |field, value: &str| conditions(1, field, value.into());
    let generation = |value: i64| conditions(1, "observedGeneration", value.into());
    let long = |length| "a".repeat(length);
    let good = with(with(sets(1, "t", 1), class("c")), parameters(1, 1));

    let specs = [
        (sets(1, "t", 1), sets(0, "t", 1)),
        (sets(32, "t", 1), sets(33, "t", 1)),
        (sets(1, "t", 1), sets(1, "t", 0)),
        (sets(1, "t", i32::MAX.into()), sets(1, "t", -1)),
        (sets(1, "a.b-c", 1), sets(1, "A", 1)),
        (sets(1, &long(253), 1), sets(1, &long(254), 1)),
        (json!({}), json!({"podSets": [{"count": 1}]})),
        (
            json!({}),
            json!({"podSets": [{"count": 1, "podTemplateRef": {}}]}),
        ),
        (json!({}), json!({"provisioningClassName": null})),
        (class("queued.example.com"), class("a/b")),
        (class(&long(253)), class(&long(254))),
        (parameters(100, 1), parameters(101, 1)),
        (parameters(1, 255), parameters(1, 256)),
    ];
    let statuses = [
        (details(64, 1), details(65, 1)),
        (details(1, 32768), details(1, 32769)),
        (generation(0), generation(-1)),
        (generation(1), conditions(2, "reason", "A".into())),
        (
            condition("type", "example.com/A_b"),
            condition("type", "a b"),
        ),
        (condition("type", &long(316)), condition("type", &long(317))),
        (condition("status", "Unknown"), condition("status", "Maybe")),
        (condition("reason", "A,b:c"), condition("reason", "a-b")),
        (condition("reason", "a"), condition("reason", "")),
        (
            condition("reason", &long(1024)),
            condition("reason", &long(1025)),
        ),
        (
            condition("message", &long(32768)),
            condition("message", &long(32769)),
        ),
    ];

    for version in ["v1", "v1beta1"] {
        let mut kind = ApiResource::erase::<ProvisioningRequest>(&());
        kind.api_version = format!("{}/{version}", kind.group);
        kind.version = version.into();
        let server = Server(Api::namespaced_with(client.clone(), namespace, &kind), kind);

        for (number, (accepted, refused)) in specs.iter().cloned().enumerate() {
            let name = format!("{version}-{number}");
            server.assert_refuses(&name, with(good.clone(), refused), "is invalid");
            server.apply(&name, with(good.clone(), accepted)).unwrap();
        }
        server.apply(version, good.clone()).unwrap();
        for change in [sets(1, "t", 2), class("d"), parameters(2, 1)] {
            server.assert_refuses(version, with(good.clone(), change), "immutable");
        }
        for (accepted, refused) in &statuses {
            let write = |status: &Value| {
                let (params, patch) = (
                    PatchParams::default(),
                    Patch::Merge(json!({"status": status})),
                );
                block_on(server.0.patch_status(version, &params, &patch)).map(drop)
            };
            assert_contains(&write(refused).unwrap_err().to_string(), "is invalid");
            write(accepted).unwrap();
            write(&Value::Null).unwrap();
        }
    }
}
