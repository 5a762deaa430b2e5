//! The Workload reconciler.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use muster::unstable::api::workload::WorkloadStatus;

use crate::support::*;

const CREATED: &str = "PodGroupsCreated";
const SCHEDULED: &str = "PodGroupScheduled";

fn status(cluster: &Cluster, workload: &str) -> WorkloadStatus {
    let workload = cluster.get::<Workload>(workload).unwrap();
    workload.status.unwrap_or_default()
}

#[track_caller]
fn await_condition(cluster: &Cluster, workload: &str, type_: &str, reason: &str) -> Condition {
    eventually(&format!("{workload} to have {type_}: {reason}"), || {
        let mut conditions = status(cluster, workload).conditions.into_iter();
        conditions.find(|condition| condition.type_ == type_ && condition.reason == reason)
    })
}

#[track_caller]
fn await_group(cluster: &Cluster, name: &str) -> PodGroup {
    eventually(&format!("PodGroup {name}"), || cluster.get(name))
}

fn group_names(cluster: &Cluster) -> Vec<String> {
    Vec::from_iter(cluster.list::<PodGroup>().iter().map(ResourceExt::name_any))
}

fn min_count(cluster: &Cluster, group: &str) -> Option<i32> {
    let group = cluster.get::<PodGroup>(group)?;
    Some(group.spec.scheduling_policy.gang?.min_count)
}

fn set_templates(cluster: &Cluster, workload: &str, gangs: &[(&str, usize)]) {
    cluster.patch::<Workload>(workload, json!({"spec": workload_spec(gangs)}));
}

#[test]
fn each_template_becomes_an_owned_group_that_goes_with_its_workload() {
    let cluster = Cluster::start();
    let owner = cluster.create(Draft::<Workload>::new("w").spec(json!({"podGroupTemplates": [
        {"name": "a", "schedulingPolicy": {"gang": {"minCount": 3}}, "priorityClassName": "high"},
        {"name": "b", "schedulingPolicy": {"basic": {}}},
    ]})));
    for expected in [gang("w-a", 3).priority_class("high"), basic_group("w-b")] {
        let expected = expected.into_object();
        let group = await_group(&cluster, &expected.name_any());
        assert_eq!(group.spec, expected.spec);
        let [reference] = group.owner_references() else {
            panic!("expected one owner of {group:?}");
        };
        assert_eq!(Some(&reference.uid), owner.metadata.uid.as_ref());
        assert_eq!(reference.controller, Some(true));
    }
    assert_eq!(
        await_condition(&cluster, "w", CREATED, "Created").status,
        "True"
    );

    cluster.kubectl(&[
        "delete",
        "workload/w",
        "--cascade=foreground",
        "--timeout=60s",
    ]);
    eventually_eq(|| group_names(&cluster).len(), 0);
}

#[test]
fn a_deleted_group_is_made_again_also_if_muster_was_down() {
    let mut cluster = Cluster::start();
    cluster.create(workload("w", &[("t", 2)]));
    let first = await_group(&cluster, "w-t");
    cluster.delete::<PodGroup>("w-t");
    assert_ne!(await_group(&cluster, "w-t").uid(), first.uid());

    cluster.muster().kill();
    cluster.delete::<PodGroup>("w-t");
    cluster.start_muster(&[]);
    assert_eq!(await_group(&cluster, "w-t").spec, first.spec);
}

#[test]
fn a_group_deleted_during_an_expired_watch_is_made_again() {
    let mut cluster = Cluster::without_muster();
    let proxy = Proxy::start(&cluster);
    cluster.start_muster(&[&proxy.flag()]);
    cluster.create(workload("train", &[("workers", 2)]));
    await_condition(&cluster, "train", "PodGroupScheduled", "WaitingForMembers");

    proxy.expire_watches("muster.dev/v1alpha1/podgroups", || {
        cluster.delete::<PodGroup>("train-workers")
    });
    await_group(&cluster, "train-workers");
}

#[test]
fn a_group_held_by_a_finalizer_is_made_again_once_it_is_gone() {
    let cluster = Cluster::start();
    cluster.create(workload("w", &[("t", 2)]));
    let first = await_group(&cluster, "w-t").uid();
    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    cluster.patch::<PodGroup>("w-t", finalizers(json!(["example.com/hold"])));
    cluster.begin_deleting::<PodGroup>("w-t");
    await_condition(&cluster, "w", CREATED, "PodGroupTerminating");

    cluster.patch::<PodGroup>("w-t", finalizers(json!([])));
    await_condition(&cluster, "w", CREATED, "Created");
    assert_ne!(await_group(&cluster, "w-t").uid(), first);
}

#[test]
fn the_template_decides_the_minimum() {
    let cluster = Cluster::start();
    cluster.create(workload("w", &[("t", 4)]));
    let uid = await_group(&cluster, "w-t").uid();
    set_templates(&cluster, "w", &[("t", 2)]);
    eventually_eq(|| min_count(&cluster, "w-t"), Some(2));
    eventually_eq(|| status(&cluster, "w").observed_generation, Some(2));

    cluster.patch::<PodGroup>("w-t", json!({"spec": gang_spec(9)}));
    eventually_eq(|| min_count(&cluster, "w-t"), Some(2));
    assert_eq!(await_group(&cluster, "w-t").uid(), uid);
}

#[test]
fn groups_come_and_go_with_their_templates_and_pods_stay() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create(gang("w-stranger", 1));
    cluster.create(workload("w", &[("kept", 1), ("old", 1)]));
    cluster.create(pod("p").group("w-old"));
    cluster.await_bound("p");

    set_templates(&cluster, "w", &[("new", 1), ("kept", 1)]);
    eventually_eq(|| group_names(&cluster), ["w-kept", "w-new", "w-stranger"]);
    cluster.settle();
    assert!(!cluster.any_pod_was_deleted());
}

#[test]
fn template_changes_that_muster_missed_are_caught_up() {
    let mut cluster = Cluster::start();
    cluster.create(workload("w", &[("redone", 2), ("removed", 1)]));
    await_condition(&cluster, "w", CREATED, "Created");
    cluster.muster().kill();

    set_templates(&cluster, "w", &[("placeholder", 1)]);
    let basic = json!([{"name": "redone", "schedulingPolicy": {"basic": {}}}]);
    cluster.patch::<Workload>("w", json!({"spec": {"podGroupTemplates": basic}}));
    cluster.start_muster(&[]);
    let specs = || Vec::from_iter(cluster.list::<PodGroup>().into_iter().map(|g| g.spec));
    eventually_eq(specs, [basic_group("").into_object().spec]);
}

#[test]
fn a_strangers_group_is_left_alone_until_it_goes() {
    let mut cluster = Cluster::without_muster();
    cluster.create(gang("w-taken", 7));
    cluster.start_muster(&[]);
    cluster.create(workload("w", &[("taken", 2), ("free", 1)]));
    let conflict = await_condition(&cluster, "w", CREATED, "NameConflict");
    assert_eq!(conflict.status, "False");
    assert_contains(&conflict.message, "w-taken");
    await_group(&cluster, "w-free");
    eventually_eq(|| cluster.event_reasons("w"), ["NameConflict"]);
    assert_eq!(
        cluster.requests_during(|| cluster.settle()),
        2.0,
        "only the sentinel's"
    );
    assert_eq!(min_count(&cluster, "w-taken"), Some(7));
    assert_eq!(await_group(&cluster, "w-taken").owner_references(), []);

    cluster.delete::<PodGroup>("w-taken");
    await_condition(&cluster, "w", CREATED, "Created");
    assert_eq!(min_count(&cluster, "w-taken"), Some(2));
    assert_eq!(cluster.event_reasons("w"), ["NameConflict"]);
}

#[test]
fn of_two_workloads_that_spell_the_same_group_the_first_keeps_it() {
    let cluster = Cluster::start();
    cluster.create(workload("a-b", &[("c", 1)]));
    await_group(&cluster, "a-b-c");
    cluster.create(workload("a", &[("b-c", 2)]));
    await_condition(&cluster, "a", CREATED, "NameConflict");
    assert_eq!(min_count(&cluster, "a-b-c"), Some(1));

    cluster.delete::<Workload>("a-b");
    eventually_eq(|| min_count(&cluster, "a-b-c"), Some(2));
}

#[test]
fn a_refused_group_is_reported_once_and_retried() {
    let cluster = Cluster::start();
    let refusal = cluster.refuse_pod_group("w-refused");
    cluster.create(workload("w", &[("refused", 1), ("allowed", 1)]));
    let failed = await_condition(&cluster, "w", CREATED, "WriteFailed");
    assert_contains(&failed.message, Refusal::MESSAGE);
    assert_eq!(group_names(&cluster), ["w-allowed"]);
    eventually_eq(|| cluster.event_reasons("w"), ["WriteFailed"]);

    refusal.lift(&cluster);
    await_condition(&cluster, "w", CREATED, "Created");
    assert_eq!(cluster.event_reasons("w"), ["WriteFailed"]);
}

#[test]
fn the_status_sums_up_the_groups() {
    let cluster = Cluster::start();
    cluster.create_all(gpu_nodes(3));
    cluster.create(workload("w", &[("a", 1), ("b", 2)]));
    cluster.create_all([member("w-a", 0), member("w-b", 0)]);
    let waiting = await_condition(&cluster, "w", SCHEDULED, "WaitingForMembers");
    assert_eq!(waiting.status, "False");
    let summary = || {
        let status = status(&cluster, "w");
        let phases = Vec::from_iter(status.pod_groups.iter().filter_map(|group| group.phase));
        (
            status.scheduled,
            status.pods.pending,
            status.pods.bound,
            phases,
        )
    };
    eventually_eq(
        summary,
        ("1/2".into(), 1, 1, vec![Phase::Scheduled, Phase::Waiting]),
    );

    cluster.create(member("w-b", 1));
    cluster.kubectl(&["wait", "--for=condition=PodGroupScheduled", "workload/w"]);
    eventually_eq(summary, ("2/2".into(), 0, 3, vec![Phase::Scheduled; 2]));
    let row = cluster.kubectl(&["get", "workload/w", "--no-headers"]);
    let columns = Vec::from_iter(row.split_whitespace().take(6));
    assert_eq!(columns, ["w", "2/2", "0", "3", "0", "Scheduled"]);
}

#[test]
fn objects_stored_under_another_schema_stop_nothing() {
    let mut cluster = Cluster::without_muster();
    cluster.never_reuse();
    let anything = json!([{
        "op": "replace",
        "path": "/spec/versions/0/schema/openAPIV3Schema",
        "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }]);
    for (kind, spec) in [
        ("Workload", json!({"podGroupTemplates": "many"})),
        (
            "PodGroup",
            json!({"schedulingPolicy": {"gang": {"minCount": "many"}}}),
        ),
    ] {
        let crd = format!("crd/{}s.scheduling.muster.dev", kind.to_lowercase());
        cluster.kubectl(&["patch", &crd, "--type=json", "-p", &anything.to_string()]);
        let malformed = json!({
            "apiVersion": "scheduling.muster.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": "malformed"},
            "spec": spec,
        });
        eventually("the lax schema", || {
            cluster.apply(&malformed.to_string()).ok()
        });
    }
    cluster.start_muster(&[]);
    cluster.create(node("a"));
    cluster.create(workload("w", &[("t", 1)]));
    cluster.create(pod("p").group("w-t"));
    await_condition(&cluster, "w", SCHEDULED, "Scheduled");
    assert_contains(&cluster.muster().log(), "skipping a malformed Workload");

    let garble = r#"{"spec": {"schedulingPolicy": 7}}"#;
    cluster.kubectl(&["patch", "podgroup/w-t", "--type=merge", "-p", garble]);
    await_condition(&cluster, "w", CREATED, "PodGroupMalformed");
}
