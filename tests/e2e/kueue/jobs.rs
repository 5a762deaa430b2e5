//! What can become of a Job.

use k8s_openapi::api::batch::v1::Job;

use super::manifests::*;
use super::rig::*;
use crate::capacity::prelude::*;

const SHORT_BOOKING: &str = "--booking-duration=2s";

/// A Job whose pods leave their booking unused until [`Rig::ungate`].
fn gated_job(name: &str) -> Draft<Job> {
    let gates = json!({"schedulingGates": [{"name": "example.com/gate"}]});
    example_job(name).spec(json!({"template": {"spec": gates}}))
}

fn await_consumed(rig: &Rig, request: &str) {
    rig.await_condition(request, "BookingExpired", "CapacityBookingConsumed");
}

pub fn a_job_is_admitted_once_all_its_nodes_are_usable(rig: Rig) {
    rig.add_group(gpu_group("other-flavor", 8).spec(json!({"priority": 10})));
    rig.set_cloud(json!({"stock": 1}));
    rig.submit_job(example_job("train"));
    let request = rig.await_attempt("train", 1);
    let ordered = rig.await_condition(&request, "Provisioned=False", "CapacityIsOrdered");
    eventually_eq(|| rig.node_group_status(GROUP).usable, 1);
    let waiting = Status {
        message: ordered,
        ..Status::default()
    };
    eventually_eq(|| rig.status("train"), waiting);
    assert_eq!(rig.pod_history(), []);

    let template = format!("ppt-{request}-main");
    let made = json!(rig.get::<PodTemplate>(&template).unwrap());
    let (flavor, gpus) = (json!({"example.com/gpu": "h100"}), json!({GPU: "8"}));
    assert_eq!(made["metadata"]["labels"], json!({MANAGED: "true"}));
    let (labels, spec) = (
        &made["template"]["metadata"]["labels"],
        &made["template"]["spec"],
    );
    assert_eq!(*labels, json!({"batch.kubernetes.io/job-name": "train"}));
    assert_eq!(spec["nodeSelector"], flavor);
    assert_eq!(spec["containers"][0]["resources"]["requests"], gpus);

    rig.set_cloud(json!({"stock": null}));
    let (pods, nodes) = rig.await_started("train");
    assert_eq!(nodes, rig.nodes_of(GROUP));
    await_consumed(&rig, &request);
    for pod in &pods {
        eventually_eq(|| phase(&rig.get(pod).unwrap()).to_owned(), "Running");
    }
    let started = json!(rig.get::<Job>("train").unwrap().spec.unwrap().template);
    let annotations = json!({
        CONSUMES: request,
        "autoscaling.x-k8s.io/provisioning-class-name": ATOMIC,
        "kueue.x-k8s.io/workload": request.strip_suffix("-capacity-1"),
        "scheduling.muster.dev/gang": "true",
    });
    assert_eq!(started["metadata"]["annotations"], annotations);
    assert_eq!(started["spec"]["nodeSelector"], flavor);
    let status = rig.status("train");
    assert_eq!((status.admitted, status.check), (true, Check::Ready));

    rig.end_pods(pods, PodEnd::Succeeded);
    eventually_eq(|| rig.list::<ProvisioningRequest>().len(), 0);
    eventually_eq(|| rig.get::<PodTemplate>(&template), None);
    assert_eq!(rig.requests_ever().len(), 1);
    assert_eq!(rig.sizes(GROUP), [0, 2]);
    assert_eq!(rig.sizes("other-flavor"), [0]);
}

pub fn a_stockout_is_retried_until_there_is_stock(rig: Rig) {
    rig.set_cloud(json!({"stock": 1, "atomic": true}));
    rig.configure(Queues::example().valid_for(2).with_retries(100));
    rig.submit_job(example_job("train"));
    let first = rig.await_attempt("train", 1);
    rig.await_attempt("train", 2);
    assert_eq!(rig.reasons_ever(&first, "Failed"), ["Expired"]);
    assert_eq!(rig.get::<ProvisioningRequest>(&first), None);

    // A busy machine may need longer than two seconds to buy.
    rig.configure(Queues::example().with_retries(100));
    let request = eventually("a patient request", || {
        let request = rig.list::<ProvisioningRequest>().pop()?;
        (request.spec.parameters["ValidUntilSeconds"] != "2").then(|| request.name_any())
    });
    assert_contains(&rig.await_not_found(&request), "backing off");
    rig.await_status("train", "to say why it waits", |status| {
        status.message.contains("backing off")
    });
    assert_eq!((rig.pod_history(), rig.node_history()), (vec![], vec![]));

    rig.set_cloud(json!({"stock": 2}));
    rig.await_started("train");
    await_consumed(&rig, &request);
    assert_eq!(rig.sizes(GROUP), [0, 2]);
}

pub fn a_job_that_uses_up_its_retries_is_deactivated(rig: Rig) {
    rig.change_group(GROUP, json!({"maxSize": 1}));
    rig.configure(Queues::example().valid_for(1).with_retries(1));
    rig.submit_job(example_job("train"));
    rig.await_status("train", "to be deactivated", |status| status.deactivated);
    eventually_eq(|| rig.list::<ProvisioningRequest>().len(), 0);
    assert_eq!(rig.requests_ever().len(), 2);
    assert_eq!((rig.pod_history(), rig.sizes(GROUP)), (vec![], vec![0]));
}

pub fn a_booking_that_expires_before_admission_is_made_again_on_the_same_nodes(mut rig: Rig) {
    rig.restart_muster_with(&[SHORT_BOOKING]);
    rig.configure(Queues::example().with_approval().with_retries(100));
    rig.submit_job(example_job("train"));
    let first = rig.await_attempt("train", 1);
    rig.await_attempt("train", 2);
    assert_eq!(
        rig.reasons_ever(&first, "BookingExpired"),
        ["CapacityReservationTimeExpired"]
    );

    rig.restart_muster_with(&[]);
    let request = eventually("a booking that lasts", || {
        let request = rig.list::<ProvisioningRequest>().pop()?;
        let lasts = holds(&request, "Provisioned") && !holds(&request, "BookingExpired");
        lasts.then(|| request.name_any())
    });
    rig.await_status("train", "to pass", |status| status.check == Check::Ready);
    assert_eq!(rig.pod_history(), []);
    rig.approve("train");
    rig.await_started("train");
    await_consumed(&rig, &request);
    assert_eq!(
        rig.reasons_ever(&request, "Provisioned"),
        ["CapacityIsFound"]
    );
    assert_eq!(rig.sizes(GROUP), [0, 2]);
}

pub fn pods_that_come_after_their_booking_has_expired_buy_for_themselves(mut rig: Rig) {
    rig.submit_job(gated_job("train"));
    let admitted = rig.await_status("train", "to be admitted", |status| status.admitted);
    rig.restart_muster_with(&[SHORT_BOOKING]);
    let request = rig.await_attempt("train", 1);
    rig.await_condition(&request, "BookingExpired", "CapacityReservationTimeExpired");
    rig.change_group(GROUP, json!({"scaleDownAfterSeconds": 0}));
    rig.await_settled(GROUP, 0);

    rig.change_group(GROUP, json!({"scaleDownAfterSeconds": 600}));
    rig.ungate("train");
    let (_, nodes) = rig.await_started("train");
    assert_eq!(nodes, rig.nodes_of(GROUP));
    assert_eq!(rig.status("train"), admitted);
}

pub fn lost_room_is_replaced_or_else_the_job_is_retried(rig: Rig) {
    rig.change_group(GROUP, json!({"maxSize": 3}));
    rig.submit_job(gated_job("train"));
    eventually_eq(|| rig.pods_of("train").len(), 2);
    let (first, booked) = (rig.await_attempt("train", 1), rig.nodes_of(GROUP));

    rig.set_cloud(json!({"stock": 2}));
    rig.set_cordoned(&booked[0], true);
    rig.await_condition(&first, "Provisioned=False", "CapacityIsBeingReplaced");
    rig.await_status("train", "to wait", |status| status.check == Check::Pending);
    rig.set_cloud(json!({"stock": null}));
    rig.await_status("train", "to pass", |status| status.check == Check::Ready);
    assert!(!rig.any_pod_was_deleted());

    rig.set_cordoned(&booked[1], true);
    let second = rig.await_attempt("train", 2);
    assert_eq!(rig.reasons_ever(&first, "Failed"), ["CapacityRevoked"]);
    rig.await_not_found(&second);
    let status = rig.status("train");
    assert_eq!((status.admitted, status.deactivated), (false, false));
    eventually_eq(|| rig.pods_of("train").len(), 0);

    rig.set_cordoned(&booked[1], false);
    rig.ungate("train");
    rig.await_started("train");
    await_consumed(&rig, &second);
    assert_eq!(rig.sizes(GROUP), [0, 2, 3]);
}

/// Starts `train`, and preempts it. Returns its pods, which stay terminating, and their nodes.
fn preempt(rig: &mut Rig) -> (Vec<String>, Vec<String>) {
    rig.submit_job(example_job("train"));
    let victims = rig.await_started("train");
    rig.stop_kubelet();
    rig.submit_job(urgent_job());
    let request = rig.await_attempt("urgent", 1);
    rig.await_condition(&request, "Provisioned=False", "CapacityIsBeingFreed");
    victims
}

pub fn a_preemptor_gets_its_victims_nodes_and_the_victim_resumes(mut rig: Rig) {
    let (victims, nodes) = preempt(&mut rig);
    let request = rig.await_attempt("train", 1);
    eventually_eq(|| rig.get::<ProvisioningRequest>(&request), None);
    rig.end_pods(victims, PodEnd::Failed);
    let (preemptors, taken) = rig.await_started("urgent");
    assert_eq!((taken, rig.pods_of("train")), (nodes.clone(), vec![]));

    rig.end_pods(preemptors, PodEnd::Succeeded);
    assert_eq!(rig.await_started("train").1, nodes);
    await_consumed(&rig, &request);
    assert_eq!(rig.sizes(GROUP), [0, 2]);
}

pub fn a_victim_that_is_requeued_at_once_gets_a_booking_of_its_own(mut rig: Rig) {
    let (victims, _) = preempt(&mut rig);
    let request = rig.await_attempt("train", 1);
    eventually_eq(|| rig.get::<ProvisioningRequest>(&request), None);
    rig.configure(Queues::example().with_quota(32));
    // The new request has the name that the terminating pods still give.
    rig.await_condition(&request, "Provisioned=False", "CapacityIsBeingFreed");

    rig.end_pods(victims, PodEnd::Failed);
    rig.await_started("urgent");
    rig.await_started("train");
    await_consumed(&rig, &request);
    assert_eq!(rig.requests_ever().len(), 3);
    assert_eq!(rig.nodes_of(GROUP).len(), 4);
}
