//! Somebody else changes a claim, or allocates from the same pool.

use super::*;

#[test]
fn an_existing_allocation_decides_the_node_and_takes_its_device() {
    let cluster = cluster_with([gpus("a", 1), gpus("b", 1)]);
    cluster.create(claim("theirs", asking(json!({}))));
    cluster.allocate_by_hand("theirs", "a/gpu-0");
    submit(&cluster, "ours", asking(json!({})));
    assert_eq!(await_devices(&cluster, "ours"), ["b/gpu-0"]);
    cluster.create(pod("user").claim("theirs"));
    assert_eq!(cluster.await_bound("user"), "a");
    assert_eq!(users_of(&cluster.get("theirs").unwrap()), ["user"]);
}

#[test]
fn a_failed_attempt_leaves_an_allocation_that_it_did_not_make() {
    let cluster = cluster_with([gpus("a", 1), slow("b")]);
    cluster.create(claim("theirs", asking(json!({}))));
    cluster.allocate_by_hand("theirs", "a/gpu-0");
    cluster.create(gang("pair", 2));
    cluster.create_all([
        device_member("pair", 0).claim("theirs"),
        device_member("pair", 1),
    ]);
    let ours = cluster.claim_of("pair-1");
    cluster.await_phase("pair", Phase::AttachingDevices);
    cluster.await_allocated(&ours);
    cluster.report_attach(&ours, Attach::Failed);
    eventually_eq(|| cluster.allocations(&ours), ["b/gpu-0", ""]);
    eventually_eq(|| users_of(&cluster.get("theirs").unwrap()).len(), 0);
    assert_eq!(cluster.allocations("theirs"), ["a/gpu-0"]);
}

#[test]
fn a_claim_that_is_deallocated_in_mid_wait_is_allocated_again() {
    let cluster = cluster_with([slow("a"), slow("b"), slow("c")]);
    let [attached, robbed] = await_pair(&cluster);
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    cluster.deallocate_by_hand(&robbed.claim);
    cluster.await_allocated(&robbed.claim);
    assert_eq!(cluster.ever_bound("pair"), 0);
    cluster.report_attach(&robbed.claim, Attach::Succeeded);
    cluster.await_running("pair", 2);
    cluster.assert_no_device_was_allocated_twice();
}

#[test]
fn a_claim_that_is_allocated_elsewhere_in_mid_wait_takes_its_pod_along() {
    let mut cluster = cluster_with([slow("a"), slow("b")]);
    let [attached, moved] = await_pair(&cluster);
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    add_node(&cluster, gpus("c", 1));
    // Muster must not get in between the two writes.
    cluster.muster().pause();
    cluster.deallocate_by_hand(&moved.claim);
    cluster.allocate_by_hand(&moved.claim, "c/gpu-0");
    cluster.muster().resume();
    let _driver = cluster.start_device_driver();
    assert_eq!(cluster.await_bound(&moved.pod), "c");
    cluster.await_running("pair", 2);
    assert_eq!(
        cluster.allocations(&moved.claim),
        [&moved.device, "", "c/gpu-0"]
    );
}

#[test]
fn claims_that_keep_changing_are_each_allocated_once() {
    let cluster = cluster_with([gpus("a", 4), gpus("b", 4)]);
    let names = Vec::from_iter((0..8).map(|index| format!("busy-{index}")));
    cluster.create(gang("busy", names.len()));
    for (index, name) in names.iter().enumerate() {
        cluster.create(claim(name, asking(json!({}))));
        cluster.create(device_member("busy", index).claim(name));
    }
    for round in 0..5 {
        for name in names.iter().rev() {
            let labels = json!({"round": round.to_string()});
            cluster.patch::<ResourceClaim>(name, json!({"metadata": {"labels": labels}}));
        }
    }
    cluster.await_running("busy", names.len());
    cluster.assert_no_device_was_allocated_twice();
}
