//! Nobody is bound until every device of the gang has attached.

use super::*;

#[test]
fn no_member_is_bound_until_both_devices_have_attached_and_other_pods_flow() {
    let mut cluster = cluster_with([slow("a"), slow("b")]);
    let pair = await_pair(&cluster);
    assert_eq!(
        cluster.group_status("pair").waiting.unwrap().reason,
        "AttachingDevices"
    );
    cluster.report_attach(&pair[0].claim, Attach::Succeeded);
    cluster.create(pod("unrelated"));
    cluster.await_bound("unrelated");
    assert_eq!(cluster.ever_bound("pair"), 0);
    let event = eventually("the pod's event", || {
        let mut events = cluster.events(&pair[1].pod).into_iter();
        events.find(|event| event.reason.as_deref() == Some("BindingConditionsPending"))
    });
    assert_eq!(event.type_.unwrap(), "Normal");
    // The first period takes in the status writes that still linger.
    let waiting = || std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.requests_during(waiting);
    assert_eq!(cluster.requests_during(waiting), 0.0, "Muster polls");

    cluster.report_attach(&pair[1].claim, Attach::Succeeded);
    for waiter in pair {
        assert_eq!(cluster.await_bound(&waiter.pod), waiter.node);
        assert_eq!(cluster.allocations(&waiter.claim), [waiter.device]);
        eventually_eq(|| cluster.nomination(&waiter.pod), None);
    }
    cluster.await_phase("pair", Phase::Scheduled);
    assert_eq!(waits(&mut cluster, "success"), Some(2.0));
    let samples = "scheduler_dra_bindingconditions_wait_duration_seconds_count";
    assert_eq!(
        cluster.muster().metric(samples, &[("status", "success")]),
        Some(2.0)
    );
}

#[test]
fn a_device_that_needs_no_attaching_is_preferred() {
    let cluster = cluster_with([
        FakeSlice::on_network("a-fabric")
            .gpus(2)
            .needing_attachment(),
        gpus("z", 1),
    ]);
    submit(&cluster, "first", asking(json!({})));
    assert_eq!(await_devices(&cluster, "first"), ["z/gpu-0"]);

    submit(&cluster, "second", asking(json!({})));
    assert_eq!(cluster.await_allocated("second"), ["a-fabric/gpu-0"]);
    let node = eventually("the nomination", || cluster.nomination("second"));
    let terms = &cluster.claim_status("second")["allocation"]["nodeSelector"]["nodeSelectorTerms"];
    assert_eq!(terms[0]["matchFields"][0]["values"], json!([node]));
}

#[test]
fn a_failure_without_another_plan_releases_both_claims_and_the_retry_avoids_the_device() {
    let mut cluster = cluster_with([slow("a"), slow("b")]);
    let [attached, failed] = await_pair(&cluster);
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    cluster.report_attach(&failed.claim, Attach::Failed);
    attached.await_released(&cluster);
    failed.await_released(&cluster);
    assert_eq!(cluster.ever_bound("pair"), 0);
    assert!(waits(&mut cluster, "failure") >= Some(1.0));

    add_node(&cluster, slow("c"));
    for waiter in [&attached, &failed] {
        assert_ne!(
            cluster.await_allocated(&waiter.claim),
            [failed.device.as_str()]
        );
        cluster.report_attach(&waiter.claim, Attach::Succeeded);
    }
    cluster.await_running("pair", 2);
    cluster.assert_no_device_was_allocated_twice();
}

#[test]
fn an_attached_device_is_kept_while_the_failed_member_moves() {
    let cluster = cluster_with([slow("a"), slow("b"), slow("c")]);
    let [attached, failed] = await_pair(&cluster);
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    cluster.report_attach(&failed.claim, Attach::Failed);
    let device = failed.await_other_device(&cluster);
    let node = device.split_once('/').unwrap().0;
    eventually_eq(|| cluster.nomination(&failed.pod), Some(node.to_owned()));
    assert_eq!(cluster.ever_bound("pair"), 0);
    assert_eq!(
        cluster.nomination(&attached.pod).as_ref(),
        Some(&attached.node)
    );

    cluster.report_attach(&failed.claim, Attach::Succeeded);
    assert_eq!(cluster.await_bound(&failed.pod), node);
    assert_eq!(cluster.await_bound(&attached.pod), attached.node);
    assert_eq!(cluster.allocations(&attached.claim), [attached.device]);
}

#[test]
fn a_device_that_never_attaches_times_out() {
    let mut cluster = cluster_with_flags(&["--device-binding-timeout=2s"], [slow("a")]);
    submit(&cluster, "p", asking(json!({})));
    eventually_eq(|| cluster.allocations("p"), ["a/gpu-0", ""]);
    await_no_devices(&cluster, "p");
    eventually_eq(|| cluster.nomination("p"), None);
    assert_eq!(waits(&mut cluster, "timeout"), Some(1.0));
}

#[test]
fn a_device_that_disappears_fails_the_attempt() {
    let cluster = cluster_with([slow("a"), slow("b")]);
    let [attached, lost] = await_pair(&cluster);
    cluster.report_attach(&attached.claim, Attach::Succeeded);
    cluster.delete::<ResourceSlice>(&lost.node);
    attached.await_released(&cluster);
    eventually_eq(|| cluster.list().iter().flat_map(devices_of).count(), 0);
    assert_eq!(cluster.ever_bound("pair"), 0);
}
