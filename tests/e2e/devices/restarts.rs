//! `kill -9` while a gang waits for its devices.

use super::*;

#[test]
fn the_wait_resumes_with_the_same_devices_and_room() {
    let mut cluster = cluster_with([slow("a"), slow("b")]);
    let pair = await_pair(&cluster);
    cluster.muster().kill();
    cluster.report_attach(&pair[0].claim, Attach::Succeeded);
    cluster.create(patient_class("high", 1000));
    cluster.create(pod("rival").claim_from("gpu").priority_class("high"));
    cluster.start_muster(&[]);
    await_no_devices(&cluster, "rival");
    assert_eq!(cluster.ever_bound("pair"), 0);
    cluster.await_phase("pair", Phase::AttachingDevices);

    cluster.report_attach(&pair[1].claim, Attach::Succeeded);
    for waiter in pair {
        assert_eq!(cluster.await_bound(&waiter.pod), waiter.node);
        assert_eq!(cluster.allocations(&waiter.claim), [waiter.device]);
        eventually_eq(|| cluster.nomination(&waiter.pod), None);
    }
}

fn all_is_released_after(meanwhile: impl FnOnce(&Cluster, &Waiter)) {
    let mut cluster = cluster_with([slow("a"), slow("b")]);
    let [attached, other] = await_pair(&cluster);
    cluster.muster().kill();
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    meanwhile(&cluster, &other);
    cluster.start_muster(&[]);
    attached.await_released(&cluster);
    eventually_eq(|| cluster.list().iter().flat_map(devices_of).count(), 0);
    assert_eq!(cluster.ever_bound("pair"), 0);
}

#[test]
fn a_failure_in_the_meantime_is_cleaned_up() {
    all_is_released_after(|cluster, other| cluster.report_attach(&other.claim, Attach::Failed));
}

#[test]
fn a_gang_that_has_lost_a_member_in_the_meantime_is_cleaned_up() {
    all_is_released_after(|cluster, other| cluster.delete::<Pod>(&other.pod));
}

#[test]
fn the_timeout_counts_from_the_allocation_and_not_from_the_start() {
    all_is_released_after(|cluster, other| {
        let mut status = cluster.claim_status(&other.claim);
        status["allocation"]["allocationTimestamp"] = "2020-01-01T00:00:00Z".into();
        cluster.deallocate_by_hand(&other.claim);
        cluster.patch_status::<ResourceClaim>(&other.claim, status);
    });
}
