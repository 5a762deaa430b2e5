//! Fields that Kubernetes 1.34 does not have, and that its server therefore cannot show.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Spelling, WireClaim, WireClaimTemplate, WireSlice, WireTaintRule};
use crate::api::wire::WirePod;
use crate::api::writes::claims;
use crate::model::{
    AllocatedDevice, Allocation, Attachment, Attribute, ClaimSource, NodeResource, ObservedPod,
    Reach,
};
use crate::model::{AllocationChange, ClaimWrite};

fn decode<W: DeserializeOwned>(object: Value) -> W {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn slice(device: Value) -> WireSlice {
    decode(json!({"spec": {"driver": "d.example.com", "nodeName": "n", "devices": [device]}}))
}

fn pod(spec: Value, status: Value) -> ObservedPod {
    decode::<WirePod>(json!({"spec": spec, "status": status})).into_model()
}

#[test]
fn both_spellings_of_a_mapping_mean_the_same() {
    let old = slice(json!({"nodeAllocatableResourceMappings": {
        "cpu": {"allocationMultiplier": "8"},
        "memory": {"capacityKey": "bytes"},
    }}));
    let new = slice(json!({"nodeAllocatableResources": {
        "cpu": {"mapping": {"deviceMultiplier": "8"}},
        "memory": {"mapping": {"capacityKey": "bytes", "capacityMultiplier": "1"}},
    }}));
    assert_eq!(old.spelling(), Some(Spelling::V1_36));
    assert_eq!(new.spelling(), Some(Spelling::V1_37));
    assert_eq!(slice(json!({})).spelling(), None);
    let mapped = |resource: &str, capacity: Option<&str>, multiplier| NodeResource {
        resource: resource.into(),
        capacity: capacity.map(Into::into),
        multiplier,
        ..NodeResource::default()
    };
    for slice in [old, new] {
        assert_eq!(
            slice.into_model().devices[0].node_resources,
            [
                mapped("cpu", None, 8000),
                mapped("memory", Some("bytes"), 1000)
            ]
        );
    }
}

#[test]
fn overhead_alone_maps_nothing() {
    let overhead = json!({"overhead": {"perPod": "1", "perContainer": "100m"}});
    let slice = slice(json!({"nodeAllocatableResources": {"cpu": overhead}})).into_model();
    let cpu = &slice.devices[0].node_resources[0];
    assert_eq!(
        (cpu.multiplier, cpu.per_pod, cpu.per_container),
        (0, 1000, 100)
    );
}

#[test]
fn lists_and_harmless_taints_are_left_out() {
    let slice = slice(json!({
        "attributes": {"numa": {"int": 1}, "roots": {"strings": ["a", "b"]}},
        "taints": [{"key": "a", "effect": "None"}, {"key": "b", "effect": "NoExecute"}],
    }));
    let device = &slice.into_model().devices[0];
    let numa = ("d.example.com/numa".into(), Attribute::Int(1));
    assert_eq!(device.facts.attributes(), [numa]);
    assert_eq!(Vec::from_iter(device.taints.iter().map(|t| &t.key)), ["b"]);

    let is_rule = |spec| {
        decode::<WireTaintRule>(json!({"spec": spec}))
            .into_model()
            .is_some()
    };
    assert!(is_rule(
        json!({"deviceSelector": {}, "taint": {"effect": "NoSchedule"}})
    ));
    assert!(!is_rule(
        json!({"deviceSelector": {}, "taint": {"effect": "None"}})
    ));
    assert!(!is_rule(json!({"taint": {"effect": "NoSchedule"}})));
}

#[test]
fn what_a_later_kubernetes_adds_to_a_claim_is_named() {
    let exactly = |fields| json!({"requests": [{"name": "r", "exactly": fields}]});
    for (devices, what) in [
        (
            exactly(json!({"allocationMode": "Most"})),
            "allocationMode Most",
        ),
        (exactly(json!({"selectors": [{"rego": {}}]})), "selector"),
        (
            exactly(json!({"derivedAttributes": [{}]})),
            "derivedAttributes",
        ),
        (json!({"requests": [{"name": "r", "anyOf": []}]}), "request"),
        (json!({"constraints": [{"near": "x"}]}), "constraint"),
    ] {
        let template: WireClaimTemplate = decode(json!({"spec": {"spec": {"devices": devices}}}));
        let found = template.into_model().unsupported.unwrap_or_default();
        assert!(found.contains(what), "{what}: {found}");
    }
}

#[test]
fn a_report_counts_for_its_own_share_and_a_failure_beats_all_else() {
    let result = |share| json!({"device": "nic", "shareID": share, "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"]});
    let report = |share: Option<&str>, kind, status| json!({"device": "nic", "shareID": share, "conditions": [{"type": kind, "status": status, "message": "why"}]});
    let attachment = |reports: &[Value]| {
        let allocation = json!({"devices": {"results": [result("a"), result("b")]}});
        let claim = json!({"status": {"allocation": allocation, "devices": reports}});
        decode::<WireClaim>(claim).into_model().attachment
    };
    let pending = |reports: &[Value]| match attachment(reports) {
        Attachment::Pending(devices) => devices.len(),
        other => panic!("{other:?}"),
    };
    assert_eq!(pending(&[]), 2);
    assert_eq!(pending(&[report(None, "Up", "False")]), 2);
    assert_eq!(pending(&[report(Some("a"), "Up", "True")]), 1);
    assert_eq!(attachment(&[report(None, "Up", "True")]), Attachment::Ready);
    assert!(matches!(
        attachment(&[report(Some("b"), "Down", "True")]),
        Attachment::Failed(failed) if failed.len() == 1 && failed[0].1 == "Down: why"
    ));
}

#[test]
fn a_bound_pod_takes_what_its_status_says_its_devices_take() {
    let containers = json!([{"name": "a", "resources": {"requests": {"cpu": "1"}}}]);
    let old = json!({"resources": {"cpu": "4"}});
    let new = json!({
        "containers": ["a", "b"],
        "mapping": [{"name": "cpu", "quantity": "3"}],
        "overhead": [{"name": "cpu", "perPod": "500m", "perContainer": "250m"}],
    });
    for claim in [old, new] {
        let status = json!({"nodeAllocatableResourceClaimStatuses": [claim]});
        let mut spec = json!({"containers": containers});
        let cpu = |spec: &Value| pod(spec.clone(), status.clone()).shape.requests.cpu;
        assert_eq!(cpu(&spec), 1000);
        spec["nodeName"] = "n".into();
        assert_eq!(cpu(&spec), 5000);
        spec["resources"] = json!({"requests": {"cpu": "6"}});
        assert_eq!(cpu(&spec), 6000);
    }
    let spec = json!({"containers": containers, "resources": {"requests": {"cpu": "6"}}});
    assert_eq!(
        pod(spec, json!({})).shape.pod_level_spare,
        [("cpu".into(), 5000)]
    );
}

#[test]
fn a_pods_claims_follow_its_status_and_extended_requests_get_upstreams_names() {
    let from_template = |name| json!({"name": name, "resourceClaimTemplateName": "t"});
    let resources =
        json!({"requests": {"cpu": "1", "example.com/gpu": "2"}, "claims": [{"name": "made"}]});
    let spec = json!({
        "resourceClaims": [from_template("made"), from_template("needless"), from_template("awaited")],
        "initContainers": [{"name": "init"}],
        "containers": [{"name": "main", "resources": resources}],
    });
    let status = json!({"resourceClaimStatuses": [{"name": "made", "resourceClaimName": "c"}, {"name": "needless"}]});
    let pod = pod(spec, status).pod;
    let source = |claim: Option<&str>| ClaimSource::Template {
        template: "t".into(),
        claim: claim.map(Into::into),
    };
    assert_eq!(
        Vec::from_iter(
            pod.claims
                .iter()
                .map(|c| (c.source.clone(), c.containers.len()))
        ),
        [(source(Some("c")), 1), (source(None), 0)]
    );
    assert_eq!(
        Vec::from_iter(pod.extended.iter().map(|e| (e.request.as_str(), e.count))),
        [("container-1-request-1", 2)]
    );
}

#[test]
fn skipped_operations_are_read_from_a_slice_and_written_for_their_device_only() {
    let spec = json!({"devices": [{"name": "fabric"}], "skipNodeOperations": ["*"]});
    let slice = decode::<WireSlice>(json!({"spec": spec})).into_model();
    let devices = ["fabric", "gpu"].map(|name| {
        let mut device = AllocatedDevice::default();
        device.key.device = name.into();
        device
    });
    let skipped = slice.devices[0].skipped_operations.clone();
    let write = claims::patch_status(&ClaimWrite {
        key: Default::default(),
        uid: Default::default(),
        resource_version: 1,
        protect: false,
        allocation: AllocationChange::Set(Allocation {
            skipped_operations: vec![(devices[0].key.clone(), skipped)],
            devices: devices.into(),
            ..Allocation::default()
        }),
        reserve: Vec::new(),
        unreserve: Vec::new(),
    });
    let sent: Value = serde_json::from_slice(write.unwrap().body()).unwrap();
    let results = &sent["status"]["allocation"]["devices"]["results"];
    assert_eq!(results[0]["skipNodeOperations"], json!(["*"]));
    assert_eq!(results[1].get("skipNodeOperations"), None);
}

#[test]
fn a_device_in_a_compatibility_group_reaches_no_node_and_keeps_its_counters() {
    let device = |groups: &[&str]| {
        let counters = json!({"memory": {"value": "1"}});
        let set = json!({"counterSet": "gpu", "counters": counters, "compatibilityGroups": groups});
        slice(json!({"consumesCounters": [set]}))
            .into_model()
            .devices
            .remove(0)
    };
    assert_eq!(device(&[]).reach, Reach::Node("n".into()));
    assert_eq!(device(&["mig"]).reach, Reach::Selector(Vec::new()));
    assert_eq!(device(&["mig"]).counters.len(), 1);
}
