//! The ResourceClaims that Muster makes for a PodGroup.

use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use serde_json::Value;

use crate::support::*;

fn claim_spec(class: &str) -> Value {
    json!({"devices": {
        "requests": [{"name": "channel", "exactly": {"deviceClassName": class}}],
        "config": [{"opaque": {"driver": "example.com", "parameters": {"any": ["thing"]}}}],
    }})
}

fn create_template(cluster: &Cluster) -> ResourceClaimTemplate {
    cluster.create(Draft::<ResourceClaimTemplate>::new("fabric").spec(json!({
        "metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
        "spec": claim_spec("fabric"),
    })))
}

fn create_group(cluster: &Cluster) -> PodGroup {
    cluster.create(gang("train", 2).spec(json!({"resourceClaims": [
        {"name": "link", "resourceClaimTemplateName": "fabric"},
        {"name": "given", "resourceClaimName": "elsewhere"},
    ]})))
}

fn await_claim_of(cluster: &Cluster, group: &PodGroup) -> ResourceClaim {
    eventually("the group's claim", || {
        let claim = cluster.get::<ResourceClaim>("train-link")?;
        let owner = claim.owner_references().first()?.uid.clone();
        (Some(owner) == group.uid()).then_some(claim)
    })
}

fn count_events(cluster: &Cluster, reason: &str) -> usize {
    let reasons = cluster.event_reasons("train");
    reasons.iter().filter(|own| *own == reason).count()
}

#[test]
fn a_group_has_one_claim_for_as_long_as_it_exists() {
    let cluster = Cluster::start();
    let group = create_group(&cluster);
    eventually_eq(
        || count_events(&cluster, "ResourceClaimTemplateNotFound"),
        1,
    );

    let template = create_template(&cluster);
    let first = await_claim_of(&cluster, &group);
    assert_eq!(json!(first)["spec"], json!(template)["spec"]["spec"]);
    assert_eq!(first.labels()["team"], "a");
    assert_eq!(first.annotations()["note"], "b");
    assert_eq!(cluster.list::<ResourceClaim>().len(), 1);

    cluster.delete::<ResourceClaim>("train-link");
    assert_ne!(await_claim_of(&cluster, &group).uid(), first.uid());

    cluster.delete::<PodGroup>("train");
    eventually_eq(|| cluster.list::<ResourceClaim>().len(), 0);
}

#[test]
fn a_claim_deleted_during_an_expired_watch_is_made_again() {
    let mut cluster = Cluster::without_muster();
    let proxy = Proxy::start(&cluster);
    cluster.start_muster(&[&proxy.flag()]);
    create_template(&cluster);
    let group = create_group(&cluster);
    let first = await_claim_of(&cluster, &group);

    proxy.expire_watches("/resourceclaims", || {
        cluster.delete::<ResourceClaim>("train-link")
    });
    assert_ne!(await_claim_of(&cluster, &group).uid(), first.uid());
}

#[test]
fn a_strangers_claim_is_left_alone() {
    let mut cluster = Cluster::without_muster();
    create_template(&cluster);
    let stranger = Draft::<ResourceClaim>::new("train-link").spec(claim_spec("other"));
    let stranger = cluster.create(stranger);
    let group = create_group(&cluster);
    cluster.start_muster(&[]);
    eventually_eq(|| count_events(&cluster, "ResourceClaimNameTaken"), 1);

    let touch = |value: &str| {
        let labels = json!({"metadata": {"labels": {"touched": value}}});
        cluster.patch::<PodGroup>("train", labels);
    };
    assert_eq!(cluster.requests_during(|| touch("once")), 0.0);
    assert_eq!(cluster.get("train-link"), Some(stranger));

    cluster.delete::<ResourceClaim>("train-link");
    await_claim_of(&cluster, &group);
    assert_eq!(cluster.requests_during(|| touch("twice")), 0.0);
}
