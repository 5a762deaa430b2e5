//! Today's Muster takes over what a release had stored when it was killed.
//!
//! Each file in `releases/` is named after a release's commit, and was written by [`take_a_fixture`]
//! from that commit's binary. None is ever edited.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::core::GroupVersion;
use kube::{Api, Client};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::capacity::prelude::*;

/// Owners come before what they own.
const KINDS: &str = "deviceclasses,nodegroups,nodes,resourceslices,podgroups,pods,resourceclaims,\
                     podtemplates,provisioningrequests";
const PAIR: [&str; 2] = ["pair-0", "pair-1"];

#[derive(Serialize, Deserialize)]
struct Fixture {
    taken: Timestamp,
    namespace: String,
    objects: Vec<Value>,
}

/// The gang `train` has two of the three nodes that it ordered, and `pair` one of its two devices.
///
/// `MUSTER_BINARY=RELEASED MUSTER_FIXTURE=FILE cargo test --test e2e -- --ignored take_a_fixture`
#[test]
#[ignore = "is run once for each release"]
fn take_a_fixture() {
    std::env::var("MUSTER_BINARY").expect("MUSTER_BINARY names the release's binary");
    let file = std::env::var("MUSTER_FIXTURE").expect("MUSTER_FIXTURE names the file to write");
    let mut market = Market::without_muster();
    market.create(device_class("gpu"));
    // Each node's first device is taken meanwhile, so a second allocation would differ from the first.
    for name in ["a", "b"] {
        market.create(node(name));
        market.create(FakeSlice::on_node(name).gpus(4).needing_attachment());
        market.create(claim(name, asking(json!({}))));
        market.allocate_by_hand(name, &format!("{name}/gpu-0"));
    }
    market.start_muster(&[]);
    market.add_group(gpu_group("g", 8).stock(2));
    market.create(gang("pair", 2));
    for name in PAIR {
        market.create(claim(name, asking(json!({}))));
        market.create(pod(name).group("pair").claim(name));
    }
    for name in PAIR {
        market.await_allocated(name);
        eventually("the nomination", || market.nomination(name));
    }
    market.await_phase("pair", Phase::AttachingDevices);
    market.report_attach(PAIR[0], Attach::Succeeded);
    market.submit_gang("train", 3);
    market.await_tainted(BOOKED_TAINT, 2);
    market.await_phase("train", Phase::Provisioning);
    eventually_eq(|| market.node_group_status("g").usable, 2);
    // The simulated cloud's own times are not moved on restoring.
    eventually_eq(
        || json!(market.cloud_state("g")).get("booting").is_some(),
        false,
    );
    market.muster().kill();
    market.kubectl(&["delete", "resourceclaims", "a", "b"]);

    let stored = market.kubectl(&["get", KINDS, "--output=json"]);
    let mut stored: Value = serde_json::from_str(&stored).unwrap();
    let mut objects: Vec<Value> = serde_json::from_value(stored["items"].take()).unwrap();
    objects.retain(|object| object["metadata"]["name"] != "worker");
    let fixture = Fixture {
        taken: Timestamp::now(),
        namespace: market.namespace.clone(),
        objects,
    };
    std::fs::write(file, serde_json::to_string_pretty(&fixture).unwrap() + "\n").unwrap();
}

#[test]
fn an_order_and_an_attachment_that_0ca04c9_began_are_finished() {
    let mut market = Market::without_muster();
    let fixture = project_file("tests/e2e/install/releases/0ca04c9.json");
    restore(&market, &std::fs::read_to_string(fixture).unwrap());
    let promised = PAIR.map(|name| (market.nomination(name).unwrap(), market.devices(name)));
    let (delivered, orders) = (market.nodes_of("g"), market.node_group_status("g").orders);
    assert_eq!((delivered.len(), orders.len()), (2, 1));

    market.start_muster(&[]);
    let on_held_node = json!({"nodeSelector": {"kubernetes.io/hostname": delivered[0]}});
    market.create(pod("rival").gpus(8).spec(on_held_node));
    market.await_reason("rival", "PinnedNodeUnavailable");
    market.delete::<Pod>("rival");
    assert_eq!(market.ever_bound("pair") + market.ever_bound("train"), 0);
    assert_eq!(market.node_group_status("g").orders, orders);

    market.report_attach(PAIR[1], Attach::Succeeded);
    for (name, (node, devices)) in PAIR.into_iter().zip(promised) {
        assert_eq!(market.await_bound(name), node);
        assert_eq!(market.allocations(name), devices);
    }
    market.change_group("g", json!({"provider": {"simulated": {"stock": 8}}}));
    let members = market.await_running("train", 3);
    let used = Vec::from_iter(members.iter().map(|pod| market.await_bound(pod)));
    assert!(delivered.iter().all(|node| used.contains(node)), "{used:?}");
    market.await_settled("g", 3);
    market.await_tidy();
    market.await_tainted(BOOKED_TAINT, 0);
    assert_eq!(market.sizes("g"), [3]);
    assert_eq!(market.cloud_state("g").increases, 1);
    assert_eq!(market.requests_ever().len(), 1);
}

/// Stores the objects again, as if the fixture had been taken just now in the test's namespace.
///
/// The server assigns new UIDs, so each mention of an old one is replaced. It must keep all else.
fn restore(cluster: &Cluster, fixture: &str) {
    let Fixture {
        taken,
        namespace,
        objects,
    } = serde_json::from_str(fixture).unwrap();
    let since = Timestamp::now().as_second() - taken.as_second();
    let times = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ").unwrap();
    let later = |time: &Captures| {
        let time: Timestamp = time[0].parse().unwrap();
        Timestamp::from_second(time.as_second() + since)
            .unwrap()
            .to_string()
    };
    let rewritten = |object: &Value, names: &BTreeMap<String, String>| -> DynamicObject {
        let text = times.replace_all(&object.to_string(), later).into_owned();
        let text = names
            .iter()
            .fold(text, |text, (old, new)| text.replace(old, new));
        let mut object: DynamicObject = serde_json::from_str(&text).unwrap();
        object.metadata.resource_version = None;
        object
    };
    let client = cluster.api::<Node>().into_client();
    let mut names = BTreeMap::from([(namespace, cluster.namespace.clone())]);
    let mut versions = Vec::new();
    for object in &objects {
        let new = rewritten(object, &names);
        let created = block_on(api(&client, &new).create(&PostParams::default(), &new)).unwrap();
        names.insert(new.uid().unwrap(), created.uid().unwrap());
        if object["kind"] == "NodeGroup" {
            // A simulated node is named after the beginning of its group's UID.
            let [old, new] = [&new, &created].map(|it| format!("g-{}-", &it.uid().unwrap()[..5]));
            names.insert(old, new);
        }
        versions.push(created.resource_version());
    }
    for (object, version) in objects.iter().zip(versions) {
        let mut new = rewritten(object, &names);
        let (api, name) = (api(&client, &new), new.name_any());
        if new.data.get("status").is_some() {
            new.metadata.resource_version = version;
            block_on(api.replace_status(&name, &PostParams::default(), &new)).unwrap();
        }
        let kept = |object: DynamicObject| {
            let metadata = object.metadata;
            json!([
                metadata.labels,
                metadata.annotations,
                metadata.finalizers,
                metadata.owner_references,
                object.data
            ])
        };
        assert_eq!(kept(block_on(api.get(&name)).unwrap()), kept(new));
    }
}

fn api(client: &Client, object: &DynamicObject) -> Api<DynamicObject> {
    let types = object.types.as_ref().unwrap();
    let version: GroupVersion = types.api_version.parse().unwrap();
    let kind: GroupVersionKind = version.with_kind(&types.kind);
    let kind = ApiResource::from_gvk(&kind);
    match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}
