//! Conversions, from JSON as the API server sends it.

use serde_json::{Value, json};

use super::{WireGroup, WireJob, WireNode, WirePod};
use crate::model::{ObservedPod, Taint};

fn pod(spec: Value, status: Value) -> ObservedPod {
    let object =
        json!({"metadata": {"name": "p", "namespace": "ns"}, "spec": spec, "status": status});
    serde_json::from_value::<WirePod>(object)
        .unwrap()
        .into_model()
}

fn cpu(amount: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": amount}}})
}

fn sidecar(amount: &str) -> Value {
    json!({"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}})
}

#[test]
fn requests_follow_kubernetes_formula() {
    let cases = [
        (json!({"containers": [cpu("1"), cpu("500m")]}), 1500),
        (
            json!({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}),
            3000,
        ),
        (
            json!({"containers": [cpu("1")], "initContainers": [sidecar("2")]}),
            3000,
        ),
        (
            json!({"containers": [cpu("1")], "initContainers": [sidecar("2"), cpu("4")]}),
            6000,
        ),
        (
            json!({"containers": [cpu("1")], "initContainers": [cpu("4"), sidecar("2")]}),
            4000,
        ),
        (
            json!({"containers": [cpu("1")], "initContainers": [cpu("2")], "overhead": {"cpu": "250m"}}),
            2250,
        ),
        (
            json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "5"}}, "overhead": {"cpu": "1"}}),
            6000,
        ),
        (
            json!({"containers": [cpu("1")], "resources": {"requests": {"memory": "1Gi"}}}),
            1000,
        ),
    ];
    for (spec, millis) in cases {
        let requests = pod(spec.clone(), json!({})).shape.requests;
        assert_eq!((requests.cpu, requests.pods), (millis, 1), "{spec}");
    }
}

#[test]
fn amounts_are_summed_before_they_are_rounded() {
    let half = json!({"resources": {"requests": {"memory": "500m", "example.com/foo": "2", "hugepages-2Mi": "2Mi"}}});
    let spec =
        json!({"containers": [half, half], "resources": {"requests": {"hugepages-2Mi": "8Mi"}}});
    let requests = pod(spec, json!({})).shape.requests;
    assert_eq!(
        [
            requests.memory,
            requests.get("example.com/foo"),
            requests.get("hugepages-2Mi")
        ],
        [1, 4, 8 << 20]
    );
}

#[test]
fn a_resizing_pod_takes_the_most_it_may_hold() {
    let taken = |wanted, allocated, actual, reason| {
        let container = json!({"name": "main", "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}});
        let conditions = json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        let status = json!({"containerStatuses": [container], "conditions": conditions});
        pod(
            json!({"nodeName": "n", "containers": [cpu(wanted)]}),
            status,
        )
        .shape
        .requests
        .cpu
    };
    assert_eq!(taken("4", "1", "1", "Deferred"), 4000);
    assert_eq!(taken("4", "1", "1", "Infeasible"), 1000);
    assert_eq!(taken("1", "3", "2", "Deferred"), 3000);
    assert_eq!(taken("1", "1", "2", "Deferred"), 2000);
}

#[test]
fn an_absurd_request_is_named_while_pending_and_fills_the_node_once_bound() {
    let pending = pod(json!({"containers": [cpu("1e40")]}), json!({})).pod;
    assert_eq!(
        pending.invalid.unwrap(),
        "cannot use 1e40 for cpu: it is larger than 2^63 - 1"
    );
    let bound = pod(
        json!({"nodeName": "n", "containers": [cpu("1e40"), cpu("1e40")]}),
        json!({}),
    );
    assert!(bound.shape.requests.cpu >= i64::MAX.into());
}

#[test]
fn only_containers_that_keep_running_hold_their_ports() {
    let ports = |port| json!([{"hostPort": port, "hostIP": "0.0.0.0"}, {"containerPort": 9}]);
    let init = json!([{"ports": ports(1)}, {"restartPolicy": "Always", "ports": ports(2)}]);
    let shape = pod(
        json!({"initContainers": init, "containers": [{"ports": ports(3)}]}),
        json!({}),
    )
    .shape;
    let held: Vec<_> = shape
        .host_ports
        .iter()
        .map(|port| (port.port, port.address.clone()))
        .collect();
    assert_eq!(held, [(2, None), (3, None)]);
}

#[test]
fn hard_constraints_that_cannot_be_evaluated_are_named_and_soft_ones_are_not() {
    let hard = [
        (
            json!({"resourceClaims": [{"name": "gpu", "laterSource": "gpu"}]}),
            "resourceClaims",
        ),
        (
            json!({"schedulingGroup": {"laterField": "g"}}),
            "schedulingGroup",
        ),
    ];
    for (spec, field) in hard {
        let found = pod(spec, json!({})).pod.unsupported;
        assert!(
            found.len() == 1 && found[0].contains(field),
            "{field}: {found:?}"
        );
    }
    let soft = json!({
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}},
        "topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}],
        "volumes": [{"projected": {}}, {"nfs": {}}],
    });
    assert_eq!(pod(soft, json!({})).pod.unsupported, [""; 0]);
}

#[test]
fn a_node_that_reports_trouble_is_tainted_before_the_controller_does_it() {
    let taints = |ready| {
        let object = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        serde_json::from_value::<WireNode>(object)
            .unwrap()
            .into_model()
            .taints
    };
    assert_eq!(taints("True"), []);
    assert_eq!(
        taints("False"),
        [Taint::no_schedule("node.kubernetes.io/not-ready")]
    );
    assert_eq!(
        taints("Unknown"),
        [Taint::no_schedule("node.kubernetes.io/unreachable")]
    );
}

#[test]
fn a_job_has_remaining_completions_once_it_has_had_a_success() {
    let remaining = |status| {
        let object = json!({"spec": {"completions": 10}, "status": status});
        serde_json::from_value::<WireJob>(object)
            .unwrap()
            .into_model()
            .remaining
    };
    assert_eq!(remaining(json!({})), None);
    assert_eq!(
        remaining(json!({"succeeded": 2, "uncountedTerminatedPods": {"succeeded": ["u"]}})),
        Some(7)
    );
    assert_eq!(
        remaining(json!({"succeeded": 2, "failedIndexes": "1,3-5"})),
        Some(4)
    );
}

#[test]
fn a_malformed_group_still_decodes_so_that_its_list_does() {
    let group = |spec, status| {
        serde_json::from_value::<WireGroup>(json!({"spec": spec, "status": status}))
            .unwrap()
            .to_model()
    };
    assert_eq!(group(json!({"schedulingPolicy": 3}), json!({})), None);
    let odd_status = group(
        json!({"schedulingPolicy": {"gang": {"minCount": 2}}}),
        json!({"phase": 7}),
    );
    assert_eq!(odd_status.unwrap().min_count, 2);
}

#[test]
fn an_exit_with_0_is_a_success_unless_the_pod_was_stopped_or_is_run_again() {
    use crate::model::PodPhase::{Stopped, Succeeded};
    let phase = |kind: &str, mut status: serde_json::Value| {
        status["phase"] = "Succeeded".into();
        let owners = [json!({"kind": kind, "controller": true})];
        let pod = json!({"metadata": {"ownerReferences": owners}, "status": status});
        serde_json::from_value::<WirePod>(pod)
            .unwrap()
            .into_model()
            .pod
            .phase
    };
    let disrupted =
        |status| json!({"conditions": [{"type": "DisruptionTarget", "status": status}]});
    assert_eq!(phase("Job", json!({})), Succeeded);
    assert_eq!(phase("Job", disrupted("False")), Succeeded);
    assert_eq!(phase("Job", disrupted("True")), Stopped);
    assert_eq!(phase("Job", json!({"reason": "Terminated"})), Stopped);
    assert_eq!(
        ["StatefulSet", "ReplicaSet", "RayCluster"].map(|it| phase(it, json!({}))),
        [Stopped; 3]
    );
}

#[test]
fn a_refusal_blames_the_node_unless_the_pod_could_be_its_cause() {
    let blames_node = |reason: &str, message: &str| {
        let pod = json!({"status": {"phase": "Failed", "reason": reason, "message": message}});
        let pod = serde_json::from_value::<WirePod>(pod)
            .unwrap()
            .into_model()
            .pod;
        pod.refusal.map(|it| it.blames_node)
    };
    assert_eq!(blames_node("UnexpectedAdmissionError", ""), Some(true));
    assert_eq!(
        blames_node("Evicted", "Pod was rejected: The node had condition"),
        Some(true)
    );
    assert_eq!(blames_node("TopologyAffinityError", ""), Some(false));
    assert_eq!(
        blames_node("SomethingNew", "Pod was rejected: why"),
        Some(false)
    );
    assert_eq!(blames_node("Evicted", "The node was low on resource"), None);
    assert_eq!(blames_node("", ""), None);
}

#[test]
fn an_init_container_uses_the_devices_of_a_container_that_starts_after_it() {
    // Each container's request by its index, and what that container adds to the claim.
    let requests = |inits: &[(u32, bool)], mains: &[u32]| {
        let container = |count: u32, is_sidecar: bool| {
            let policy = if is_sidecar { "Always" } else { "" };
            json!({"restartPolicy": policy, "resources": {"requests": {"example.com/gpu": count.to_string()}}})
        };
        let spec = json!({
            "initContainers": Vec::from_iter(inits.iter().map(|it| container(it.0, it.1))),
            "containers": Vec::from_iter(mains.iter().map(|it| container(*it, false))),
        });
        let pod = serde_json::from_value::<WirePod>(json!({"spec": spec}))
            .unwrap()
            .into_model()
            .pod;
        Vec::from_iter(
            pod.extended
                .iter()
                .map(|it| (it.request[10..11].parse::<u32>().unwrap(), it.count)),
        )
    };
    assert_eq!(requests(&[(8, false)], &[8]), [(1, 0), (1, 8)]);
    assert_eq!(requests(&[(4, false)], &[2]), [(1, 0), (1, 4)]);
    assert_eq!(requests(&[(2, false)], &[1, 2]), [(2, 0), (1, 1), (2, 2)]);
    assert_eq!(requests(&[(3, false), (1, false)], &[]), [(1, 0), (1, 3)]);
    assert_eq!(
        requests(&[(1, true), (1, false)], &[]),
        [(0, 1), (1, 1)],
        "the sidecar runs meanwhile"
    );
}

#[test]
fn a_pod_needs_the_node_features_that_its_fields_imply() {
    let needs = |spec| Vec::from_iter(pod(spec, json!({})).shape.features.names());
    let restarting = json!({"restartPolicyRules": [{"action": "RestartAllContainers"}]});
    assert_eq!(
        needs(json!({"initContainers": [restarting], "hostNetwork": true})),
        ["RestartAllContainersOnContainerExits"]
    );
    assert_eq!(
        needs(json!({"hostNetwork": true, "hostUsers": false})),
        ["UserNamespacesHostNetworkSupport"]
    );
    let lacks = |declared: &[&str]| {
        let object = json!({"status": {"declaredFeatures": declared}});
        let node = serde_json::from_value::<WireNode>(object).unwrap();
        node.into_model().missing_features.names().count()
    };
    assert_eq!(
        (lacks(&[]), lacks(&["VolumeBindMountOptions", "Other"])),
        (3, 4)
    );
}
