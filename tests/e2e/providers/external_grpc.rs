//! The `externalGrpc` provider.

use muster::unstable::model::ProviderChange::{Grow, Shrink};
use muster::unstable::model::{InstanceState, Taint};
use tonic::Status;

use super::fake_cloud::{Authority, SERVER_NAME};
use super::fake_node::provider_id;
use super::rig::{Group, Rig, assert_refused, assert_unknown, remove};
use super::{FakeCloud, Vendor, contract};
use crate::support::*;

const INCREASE: &str = "NodeGroupIncreaseSize";

fn start(cluster: &Cluster) -> (FakeCloud, Rig<'_>) {
    (FakeCloud::start(cluster), Rig::new(cluster, "externalGrpc"))
}

#[test]
fn keeps_the_contract() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    cloud.state().fuse = rig.fuse.clone();
    contract::check(&rig, |name, stock| cloud.add_group(name, stock));
}

#[test]
fn an_increase_that_times_out_after_it_took_effect_is_not_sent_again() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 10));
    cloud.state().hanging = Some(INCREASE);
    group.edit(json!({"provider": {"externalGrpc": {"timeoutSeconds": 3}}}));
    assert_unknown(group.change(Grow { to: 3 }), "Timeout expired");
    // Only the call that hangs is meant to run into the deadline, however busy the machine.
    group.edit(json!({"provider": {"externalGrpc": {"timeoutSeconds": 30}}}));
    assert_eq!(group.inspect().size, 3);
    group.grown(3, 3);
    assert_eq!(
        cloud.requests(INCREASE),
        [json!({"id": group.name, "delta": 3})]
    );
}

#[test]
fn only_a_verdict_on_the_request_is_a_refusal() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 10));
    let fail = |status| cloud.state().failures.insert(INCREASE, status);
    fail(Status::resource_exhausted("no quota"));
    assert_refused(group.change(Grow { to: 1 }), "no quota");
    fail(Status::unknown("the cloud hung up"));
    assert_unknown(group.change(Grow { to: 1 }), "the cloud hung up");
    cloud.state().groups.clear();
    assert_refused(group.try_inspect(), "has no node group");
}

#[test]
fn describes_a_group_in_either_spelling_and_asks_once() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let template = node("template").cpu("3500m").gpus(8).label("rack", "a");
    cloud.set_template(&cluster, &template.taint("gpu", "", "NoSchedule").build());
    for old_spelling in [false, true] {
        let mut group = rig.group(|name| cloud.add_group(name, 10));
        cloud.state().old_spelling = old_spelling;
        cloud.group(&group.name).zero_or_max = true;
        let status = group.inspect();
        assert_eq!(group.inspect(), status);
        assert_eq!((status.price, status.zero_or_max), (Some(2_500_000), true));
        let template = status.template.unwrap();
        let amounts = [("cpu", 3500), ("memory", 32 << 30), ("pods", 110), (GPU, 8)];
        assert_eq!(template.allocatable, amounts.into_iter().collect());
        assert_eq!(template.labels.get("rack").unwrap(), "a");
        assert_eq!(template.labels.get("kubernetes.io/hostname"), None);
        assert_eq!(template.taints, [Taint::no_schedule("gpu")]);
    }
    assert_eq!(cloud.requests("NodeGroupTemplateNodeInfo").len(), 2);
}

#[test]
fn works_with_a_plaintext_server_that_tells_the_least() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = (
        FakeCloud::start_plaintext(&cluster),
        Rig::new(&cluster, "externalGrpc"),
    );
    for method in [
        "NodeGroupTemplateNodeInfo",
        "NodeGroupGetOptions",
        "PricingNodePrice",
    ] {
        cloud
            .state()
            .failures
            .insert(method, Status::unimplemented(""));
    }
    cloud.state().stateless = true;
    let mut group = rig.group(|name| cloud.add_group(name, 10));
    let mut all = group.grown(2, 2);
    let status = group.inspect();
    assert_eq!(
        (status.template, status.price, status.zero_or_max),
        (None, None, false)
    );

    cloud.state().frozen = true;
    let name = group.nodes()[0].name_any();
    all[0].node = Some(name.as_str().into());
    for _ in 0..2 {
        group.change(remove(&all[..1])).unwrap();
    }
    let status = group.inspect();
    assert_eq!(
        (status.size, &status.instances[0].state),
        (1, &InstanceState::Deleting)
    );
    let sent = &cloud.requests("NodeGroupDeleteNodes")[0]["nodes"][0];
    assert_eq!(
        [&sent["name"], &sent["labels"]["kubernetes.io/hostname"]],
        [&json!(name); 2]
    );
}

#[test]
fn an_instance_that_cannot_be_created_has_failed() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 0));
    group.change(Grow { to: 2 }).unwrap();
    let error = json!({"errorCode": "STOCKOUT", "errorMessage": "try another zone"});
    cloud.group(&group.name).instances.extend([
        (
            "a".into(),
            json!({"instanceState": "instanceCreating", "errorInfo": error}),
        ),
        (
            "b".into(),
            json!({"instanceState": "instanceCreating", "errorInfo": {}}),
        ),
    ]);
    let instances = eventually("the listing", || {
        Some(group.inspect().instances).filter(|all| !all.is_empty())
    });
    let failed = InstanceState::Failed("STOCKOUT: try another zone".into());
    assert_eq!(
        [&instances[0].state, &instances[1].state],
        [&failed, &InstanceState::Creating]
    );
    group.change(remove(&instances[..1])).unwrap();
    assert_eq!(group.inspect().size, 1);
}

#[test]
fn an_error_of_an_instance_that_has_a_node_is_no_failure() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 1));
    let [old] = group.grown(1, 1).try_into().unwrap();
    let recreating =
        json!({"instanceState": "instanceCreating", "errorInfo": {"errorCode": "QUOTA_EXCEEDED"}});
    for (name, status) in &mut cloud.group(&group.name).instances {
        assert_eq!(provider_id(name), old.id);
        *status = recreating.clone();
    }
    eventually_eq(
        || group.inspect().instances[0].state == InstanceState::Running,
        false,
    );
    assert_eq!(group.inspect().instances[0].state, InstanceState::Creating);
}

/// A group of size 6 with one instance.
fn out_of_stock<'a>(cloud: &FakeCloud, rig: &'a Rig, vendor: Vendor) -> Group<'a> {
    let mut group = rig.group(|name| cloud.add_group(name, 1));
    cloud.group(&group.name).vendor = vendor;
    group.grown(6, 1);
    group
}

#[test]
fn placeholders_are_no_instances_and_on_aws_cancel_all_that_is_unfilled() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = out_of_stock(&cloud, &rig, Vendor::Aws);
    let status = group.inspect();
    assert_eq!(status.stockout.unwrap(), "OutOfResources: the zone is full");
    assert!(status.hazards.decrease_may_end_instance);

    assert_refused(group.change(Shrink { to: 3 }), "only all of the size");
    assert_eq!(cloud.group(&group.name).size, 6);
    group.change(Shrink { to: 1 }).unwrap();
    let after = group.inspect();
    assert_eq!(
        (after.size, after.stockout, after.instances),
        (1, None, status.instances)
    );
}

#[test]
fn on_oci_placeholders_never_lower_the_size_by_more_than_was_asked() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    for to in [1, 2, 3] {
        let mut group = out_of_stock(&cloud, &rig, Vendor::Oci);
        cloud.group(&group.name).stale = true;
        group.change(Shrink { to }).unwrap();
        let size = cloud.group(&group.name).size;
        assert!((to..=to + 1).contains(&(size as u32)), "{size} for {to}");

        // The server's own size is wrong until it has read the cloud again.
        cloud.group(&group.name).stale = false;
        eventually_eq(|| i64::from(group.inspect().size), size);
        group.change(Shrink { to }).unwrap();
        assert_eq!(cloud.group(&group.name).size, i64::from(to));
    }
}

#[test]
fn a_decrease_that_does_nothing_is_an_error() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = out_of_stock(&cloud, &rig, Vendor::Azure);
    assert_refused(
        group.change(Shrink { to: 1 }),
        "did not lower its size of 6",
    );
}

#[test]
fn the_certificate_must_have_the_server_name_if_one_is_given() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 10));
    group.edit(json!({"provider": {"externalGrpc": {"serverName": "other.test"}}}));
    assert_unknown(group.try_inspect(), "other.test");
    group.edit(json!({"provider": {"externalGrpc": {"serverName": SERVER_NAME}}}));
    assert_eq!(group.inspect().size, 0);
}

#[test]
fn both_sides_check_certificates_and_new_files_need_no_restart() {
    let cluster = Cluster::without_muster();
    let (cloud, rig) = start(&cluster);
    let mut group = rig.group(|name| cloud.add_group(name, 10));
    let folder = rig.settings.credentials_directory.join(&cloud.credentials);
    let trusted = std::fs::read(folder.join("ca.crt")).unwrap();

    Authority::new().write_client_files(&folder);
    assert_unknown(group.try_inspect(), "invalid peer certificate");
    std::fs::write(folder.join("ca.crt"), trusted).unwrap();
    group.try_inspect().unwrap_err();
    std::fs::remove_file(folder.join("tls.key")).unwrap();
    assert_refused(group.try_inspect(), "tls.key");
    assert_eq!(cloud.state().calls, []);

    cloud.authority.write_client_files(&folder);
    assert_eq!(group.inspect().size, 0);
}
