//! Victims that get a real SIGTERM.

use super::rig::*;
use crate::support::*;

const GRACE_SECONDS: i64 = 8;

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn a_preemptor_starts_once_its_victims_have_had_their_grace_period() {
    let (scenario, [node]) = Scenario::start("preemption");
    let _gpus = DevicePlugin::start(&node, 2);
    scenario.create(priority_class("urgent", 1000));
    for (name, on_sigterm, grace) in [
        (
            "victim-saving",
            "sleep 1; echo saved >/dev/termination-log; exit 3",
            600,
        ),
        ("victim-stubborn", "", GRACE_SECONDS),
    ] {
        let script = format!("trap '{on_sigterm}' TERM; echo trapped; sleep 3600 & wait");
        let grace = json!({"terminationGracePeriodSeconds": grace});
        scenario.create(scenario.pod(name, &script).gpus(1).spec(grace));
    }
    for victim in scenario.await_phase("victim", 2, "Running") {
        until("its trap", || scenario.log(&victim).find("trapped"));
    }

    let urgent = scenario.pod("urgent", "true").gpus(1);
    scenario.create(scenario.job(2, urgent.priority_class("urgent")));
    // The kubelet would refuse a member that came while a victim still had its GPU.
    scenario.await_phase("urgent", 2, "Succeeded");
    assert_eq!(scenario.pods("urgent").len(), 2);

    let history = scenario.history();
    let is_bound = |pod: &Pod| pod.name_any().starts_with("urgent") && node_of(pod).is_some();
    let before_binding = &history[..history.iter().position(is_bound).unwrap()];
    let end_of = |name: &str| {
        let states = before_binding.iter().filter(|pod| pod.name_any() == name);
        let mut states = states.skip_while(|pod| pod.metadata.deletion_timestamp.is_none());
        let deadline = states.next().unwrap().metadata.deletion_timestamp.clone();
        let last = states.find(|pod| phase(pod) == "Failed").unwrap();
        let reason = &condition(last, "DisruptionTarget").unwrap().reason;
        assert_eq!(reason.as_deref(), Some("PreemptionByScheduler"));
        let container = last.status.clone().unwrap().container_statuses.unwrap();
        let exit = container[0].state.clone().unwrap().terminated.unwrap();
        (exit.exit_code, exit.message, exit.finished_at >= deadline)
    };
    assert_eq!(end_of("victim-saving"), (3, Some("saved\n".into()), false));
    assert_eq!(end_of("victim-stubborn"), (137, None, true));
}
