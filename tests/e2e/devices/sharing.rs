//! Claims that several pods use.

use super::*;

#[test]
fn two_members_that_name_one_claim_get_one_allocation_and_its_node() {
    let cluster = cluster_with([gpus("a", 1), gpus("b", 1)]);
    cluster.create(claim("shared", asking(json!({}))));
    cluster.create(gang("pair", 2));
    cluster.create_all((0..2).map(|index| device_member("pair", index).claim("shared").cpu(1)));
    let node = cluster.await_bound("pair-0");
    assert_eq!(cluster.await_bound("pair-1"), node);
    assert_eq!(cluster.allocations("shared"), [format!("{node}/gpu-0")]);
    assert_eq!(
        users_of(&cluster.get("shared").unwrap()),
        ["pair-0", "pair-1"]
    );

    cluster.create(pod("later").claim("shared").cpu(1));
    assert_eq!(cluster.await_bound("later"), node);
    assert_eq!(
        users_of(&cluster.get("shared").unwrap()),
        ["later", "pair-0", "pair-1"]
    );
}

#[test]
fn a_workloads_group_gets_one_claim_from_its_template() {
    let cluster = cluster_with([FakeSlice::on_network("fabric").gpus(2)]);
    let mut spec = workload_spec(&[("pair", 2)]);
    spec["podGroupTemplates"][0]["resourceClaims"] =
        json!([{"name": "link", "resourceClaimTemplateName": "gpu"}]);
    cluster.create(Draft::<Workload>::new("w").spec(spec));
    cluster.create_all((0..2).map(|index| device_member("w-pair", index).claim("w-pair-link")));
    let members = cluster.await_running("w-pair", 2);
    let [claim] = cluster.list::<ResourceClaim>().try_into().unwrap();
    assert_eq!(users_of(&claim), members);
}
