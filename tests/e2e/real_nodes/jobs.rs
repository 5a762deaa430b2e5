//! Jobs whose ranks need each other.

use k8s_openapi::api::apps::v1::StatefulSet;

use super::rig::*;
use crate::support::*;

/// A Job `train`, whose ranks form a ring over the network. Each offers the output of `greeting` to
/// the rank before it, prints that of the next, and cannot end until both have happened.
pub fn start_ring(
    scenario: &Scenario,
    ranks: usize,
    greeting: &str,
    needs: impl FnOnce(Draft<Pod>) -> Draft<Pod>,
) {
    scenario.apply(
        "
apiVersion: v1
kind: Service
metadata: {name: ranks}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {job-name: train}}",
    );
    let script = format!(
        r#"
        nc -l -p 7000 -e echo "rank $JOB_COMPLETION_INDEX has {greeting}" &
        next=train-$(expr \( $JOB_COMPLETION_INDEX + 1 \) % {ranks}).ranks
        until nc $next 7000 2>/dev/null; do sleep 0.5; done
        wait"#
    );
    let rank = needs(scenario.pod("train", &script)).spec(json!({"subdomain": "ranks"}));
    scenario.create(scenario.job(ranks, rank).spec(json!({"backoffLimit": 0})));
}

/// Waits for the Job and its group to finish, and returns what each rank has heard.
pub fn await_ring(scenario: &Scenario, ranks: usize) -> Vec<String> {
    let pods = scenario.await_phase("train", ranks, "Succeeded");
    let heard = Vec::from_iter(pods.iter().map(|pod| scenario.log(pod)));
    let wait =
        |state, object| scenario.kubectl(&["wait", "--timeout=150s", state, object, "--all"]);
    wait("--for=condition=Complete", "jobs");
    wait("--for=jsonpath={.status.phase}=Finished", "podgroups");
    heard
}

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn an_indexed_job_waits_for_all_its_gpus_and_its_ranks_find_each_other() {
    let (scenario, [a, b]) = Scenario::start("ring");
    let _first = DevicePlugin::start(&a, 2);
    start_ring(&scenario, 3, "$GPUS", |rank| rank.gpus(1));
    scenario.await_no_room("train", 3);

    let _second = DevicePlugin::start(&b, 1);
    let heard = await_ring(&scenario, 3);
    let ranks = scenario.pods("train");
    let mut gpus = Vec::from_iter((0..3).map(|rank| {
        let gpu = heard[(rank + 2) % 3].strip_prefix(&format!("rank {rank} has "));
        format!("{}/{}", node_of(&ranks[rank]).unwrap(), gpu.unwrap().trim())
    }));
    gpus.sort();
    assert_eq!(gpus, ["ring-0/gpu-0", "ring-0/gpu-1", "ring-1/gpu-0"]);
}

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn a_job_in_stages_starts_with_room_for_all_and_keeps_it_while_its_first_pod_gets_ready() {
    let (scenario, [a, b]) = Scenario::start("stages");
    let _first = DevicePlugin::start(&a, 1);
    let probe = json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1});
    let replica = scenario
        .pod("set", "trap exit TERM; sleep 600 & wait")
        .gpus(1)
        .label("app", "set");
    let replica = replica
        .container(json!({"readinessProbe": probe}))
        .spec(json!({"restartPolicy": "Always"}));
    let replica = json!(replica.into_object());
    let marks = json!({"annotations": {"scheduling.muster.dev/gang": "true"}});
    scenario.create(
        Draft::<StatefulSet>::new("set")
            .with(json!({"metadata": marks}))
            .spec(json!({
                "replicas": 2,
                "selector": {"matchLabels": {"app": "set"}},
                "template": {"metadata": {"labels": {"app": "set"}}, "spec": replica["spec"]},
            })),
    );
    scenario.await_no_room("set", 1);

    let _second = DevicePlugin::start(&b, 1);
    scenario.await_phase("set", 1, "Running");
    scenario.create(scenario.pod("stranger", "sleep 600").gpus(1));
    scenario.await_no_room("stranger", 1);
    scenario.kubectl(&["exec", "set-0", "--", "touch", "/tmp/ready"]);
    scenario.await_phase("set", 2, "Running");
    assert_eq!(node_of(&scenario.pods("stranger")[0]), None);
}
