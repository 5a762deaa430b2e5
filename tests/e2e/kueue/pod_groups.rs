//! What can become of a group of plain pods.

use super::manifests::*;
use super::rig::*;
use crate::capacity::prelude::*;

/// The example's driver, with one GPU, and its worker, with eight.
fn example_pods() -> [Draft<Pod>; 2] {
    example("pod-group.yaml")
}

fn renamed(pod: Draft<Pod>, name: &str) -> Draft<Pod> {
    pod.with(json!({"metadata": {"name": name}}))
}

pub fn a_pod_group_starts_whole_and_a_replacement_buys_its_node(rig: Rig) {
    rig.set_cloud(json!({"stock": 1}));
    let [driver, worker] = example_pods();
    rig.submit_pod(driver);
    rig.submit_pod(worker.clone());
    let request = rig.await_attempt("tune", 1);
    eventually_eq(|| rig.node_group_status(GROUP).usable, 1);
    let pod_sets = rig.requests_ever().remove(0).spec.pod_sets;
    assert_eq!(Vec::from_iter(pod_sets.iter().map(|set| set.count)), [1, 1]);
    for set in pod_sets {
        let made = json!(rig.get::<PodTemplate>(&set.pod_template_ref.name).unwrap());
        assert!(made["template"]["metadata"]["labels"].is_null());
        assert_eq!(
            made["template"]["spec"]["schedulingGates"],
            json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}])
        );
    }

    rig.set_cloud(json!({"stock": null}));
    rig.await_started("tune");
    rig.await_condition(&request, "BookingExpired", "CapacityBookingConsumed");
    let gang = rig.list::<PodGroup>().remove(0).name_any();
    assert_eq!(rig.await_phase(&gang, Phase::Scheduled).pods.bound, 2);
    assert_eq!(rig.requests_ever().len(), 1);

    rig.set_cordoned(&rig.await_bound("tune-worker"), true);
    rig.end_pods(["tune-worker"], PodEnd::Failed);
    rig.submit_pod(renamed(worker, "tune-spare"));
    let (pods, _) = rig.await_started("tune");
    let spare = rig.get::<Pod>("tune-spare").unwrap();
    assert_eq!(spare.annotations()[CONSUMES], request);
    assert_eq!(rig.sizes(GROUP), [0, 2, 3]);

    rig.end_pods(pods, PodEnd::Succeeded);
    eventually_eq(|| rig.get::<ProvisioningRequest>(&request), None);
}

pub fn a_preempted_pod_group_starts_whole_again(rig: Rig) {
    let [driver, worker] = example_pods();
    rig.submit_pod(driver.clone());
    rig.submit_pod(worker.clone());
    let (victims, nodes) = rig.await_started("tune");
    for pod in &victims {
        eventually_eq(|| phase(&rig.get(pod).unwrap()).to_owned(), "Running");
    }
    rig.submit_job(urgent_job());
    let (preemptors, taken) = rig.await_started("urgent");
    assert_eq!((taken, rig.pods_of("tune")), (nodes.clone(), vec![]));

    // Kueue lets each replacement go as it comes, so only Muster keeps the first from starting alone.
    rig.end_pods(preemptors, PodEnd::Succeeded);
    rig.submit_pod(renamed(driver, "tune-new-driver"));
    rig.await_reason("tune-new-driver", "WaitingForMembers");
    rig.submit_pod(renamed(worker, "tune-new-worker"));
    assert_eq!(rig.await_started("tune").1, nodes);
    let request = rig.await_attempt("tune", 1);
    rig.await_condition(&request, "BookingExpired", "CapacityBookingConsumed");
    assert_eq!(rig.sizes(GROUP), [0, 2]);
}

pub fn pods_that_select_their_own_group_are_booked_as_they_will_be_placed(rig: Rig) {
    let term = |key: &str| {
        let own = json!({"matchLabels": {GROUP_LABEL: "tune"}});
        let term = json!({"topologyKey": key, "labelSelector": own});
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
    };
    let [driver, _] = example_pods();
    let driver = driver.spec(json!({"affinity": {
        "podAffinity": term("example.com/gpu"),
        "podAntiAffinity": term("kubernetes.io/hostname"),
    }}));
    for name in ["tune-0", "tune-1"] {
        rig.submit_pod(renamed(driver.clone(), name));
    }
    assert_eq!(rig.await_started("tune").1, rig.nodes_of(GROUP));
    assert_eq!(rig.requests_ever().len(), 1);
    assert_eq!(rig.sizes(GROUP), [0, 2]);
}
