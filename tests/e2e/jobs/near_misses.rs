//! A job whose marks are not quite right starts whole, or says what to mend.

use super::*;

#[test]
fn a_plain_intent_is_honoured_and_any_other_near_miss_names_its_fix() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(1));
    const GANG: &str = "scheduling.muster.dev/gang";
    let job = |name: &str, of_job: Value, of_pod: Value| {
        let template = plain_template(with_metadata(pod("").gpus(8), of_pod));
        with_metadata(
            Draft::<Job>::new(name).spec(json!({"parallelism": 2, "template": template})),
            of_job,
        )
    };
    let misspelt = json!({"annotations": {"scheduling.muster.dev/gnag": "true"}});
    cluster.create_all([
        job("label", json!({}), json!({"labels": {GANG: "true"}})),
        job("owner", json!({"annotations": {GANG: "true"}}), json!({})),
        job("typo", json!({}), misspelt.clone()),
        job("typo-on-owner", misspelt, json!({})),
    ]);
    cluster.create(with_metadata(
        replicas::<Deployment>("web", 2, pod("").gpus(8)),
        json!({"labels": {GANG: "true"}}),
    ));

    let pods = eventually("the pods", || {
        Some(cluster.list::<Pod>()).filter(|it| it.len() == 10)
    });
    for name in pods.iter().map(ResourceExt::name_any) {
        let (reason, part) = match name.split('-').next().unwrap() {
            "label" | "owner" => ("Unschedulable", "needs room for 2 members"),
            "typo" => ("InvalidPod", "write scheduling.muster.dev/gang"),
            _ => ("InvalidPod", "name a PodGroup"),
        };
        cluster.await_message(&name, reason, part);
    }
    cluster.delete::<Deployment>("web");
}
