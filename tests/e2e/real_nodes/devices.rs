//! Claims that a DRA driver prepares.

use muster::unstable::sandbox::Attach;

use super::rig::*;

#[test]
#[ignore = "needs root: run `just real-e2e`"]
fn a_claim_is_prepared_on_the_node_where_its_device_attaches() {
    let (scenario, [broken, sound]) = Scenario::start("claims");
    let first = DraDriver::start(&broken);
    let pod = scenario.pod("user", "cat /links/*; trap exit TERM; sleep 3600 & wait");
    scenario.create(DraDriver::with_claim(&scenario, pod));
    scenario.await_nominated("user", 1);

    let second = DraDriver::start(&sound);
    first.attach(&scenario, Attach::Failed);
    second.attach(&scenario, Attach::Succeeded);
    let pod = scenario.await_phase("user", 1, "Running").remove(0);
    let log = until("its output", || {
        Some(scenario.log(&pod)).filter(|log| !log.is_empty())
    });
    assert_eq!(log, "claims-1/link-0 attached\n");
    assert_eq!((first.prepared(), second.prepared()), (0, 1));

    scenario.kubectl(&["delete", "pod", "user"]);
    assert_eq!(second.prepared(), 0);
}
