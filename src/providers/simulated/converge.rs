//! The task that makes Nodes match the state.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::nodes::{NodeObjects, Serial, Stage};
use super::state::CloudState;
use super::{Cloud, api_error, now, slices};
use crate::api::names::NODE_GROUP_LABEL;
use crate::api::with_backoff;
use crate::model::{Backoff, ProviderError, Time};
use crate::providers::errors::{unless_gone, went_through, within};

const PARALLEL_WRITES: usize = 16;
const RETRY: Backoff = Backoff::new(Duration::from_millis(400), Duration::from_secs(30));

pub(super) async fn run(cloud: Arc<Cloud>) {
    tokio::join!(watch_lost_nodes(&cloud), converge(&cloud));
}

async fn watch_lost_nodes(cloud: &Cloud) {
    let nodes = Api::<PartialObjectMeta<Node>>::all(cloud.client.clone());
    let events = watcher(nodes, watcher::Config::default().labels(&selector(cloud)));
    let notify = |event| {
        if let Ok(watcher::Event::Delete(_) | watcher::Event::InitDone) = event {
            cloud.changed.notify_one();
        }
        ready(())
    };
    with_backoff(events).for_each(notify).await;
}

fn selector(cloud: &Cloud) -> String {
    format!("{NODE_GROUP_LABEL}={}", cloud.name)
}

async fn converge(cloud: &Cloud) {
    let mut failures = 0_u32;
    loop {
        let pause = match pass(cloud).await {
            Ok(next) => {
                failures = 0;
                next.map_or(Duration::MAX, |next| next.since(now()))
            }
            Err(error) => {
                tracing::warn!(group = cloud.name, %error, "simulating nodes failed; will retry");
                failures = failures.saturating_add(1);
                RETRY.after(failures)
            }
        };
        let _ = tokio::time::timeout(pause, cloud.changed.notified()).await;
    }
}

/// What a pass has found out, for the state.
#[derive(Default)]
struct Progress {
    registered: Serial,
    up: Vec<Serial>,
    failed: Vec<(Serial, String)>,
    lost: Vec<Serial>,
    deleted: Vec<Serial>,
}

/// Does all that is due, and returns when more will be.
async fn pass(cloud: &Cloud) -> Result<Option<Time>, ProviderError> {
    let api = Api::<Node>::all(cloud.client.clone());
    // The state goes first: a Node that it calls registered is then in the list, unless it is lost.
    let group = within(cloud.timeout, cloud.group()).await?;
    let (state, objects) = (CloudState::of(&group)?, NodeObjects::of(&group));
    let nodes = within(cloud.timeout, list(&api, cloud, &objects)).await?;
    let (api, objects, time) = (&api, &objects, now());

    let is_lost = |serial: &Serial| {
        let node = nodes.get(serial);
        *serial <= state.registered
            && !state.failed.contains(serial)
            && node.is_none_or(|node| node.metadata.deletion_timestamp.is_some())
    };
    let mut progress = Progress {
        lost: state.instances.iter().copied().filter(is_lost).collect(),
        ..Progress::default()
    };

    let strays = nodes.keys().filter(|s| !state.instances.contains(s));
    let unwanted: BTreeSet<_> = strays.chain(&state.deleting).copied().collect();
    let mut deletions = stream::iter(unwanted)
        .map(|serial| async move {
            let deletion = delete(api, objects.node_name(serial));
            within(cloud.timeout, deletion).await.map(|()| serial)
        })
        .buffered(PARALLEL_WRITES);
    while let Some(serial) = deletions.next().await {
        progress.deleted.push(serial?);
    }

    let due: Vec<_> = (state.booting.iter())
        .map(|(serial, start)| (*serial, objects.stage(Time(*start), time).0))
        .take_while(|(_, stage)| *stage > Stage::Queued)
        .filter(|(serial, _)| !is_lost(serial))
        .collect();
    let mut boots = stream::iter(due)
        .map(|(serial, stage)| {
            let boot = boot(api, objects, serial, stage, nodes.get(&serial).cloned());
            async move { (serial, stage, within(cloud.timeout, boot).await) }
        })
        .buffered(PARALLEL_WRITES);
    while let Some((serial, stage, outcome)) = boots.next().await {
        match outcome {
            Ok(()) => progress.up.extend((stage == Stage::Up).then_some(serial)),
            Err(ProviderError::Refused(why)) => progress.failed.push((serial, why.into())),
            Err(error) => return Err(error),
        }
        progress.registered = serial;
    }

    let write = cloud.update(|state, objects| {
        progress.record(state);
        // The garbage collector may be taking the nodes of a group that is being deleted.
        if !objects.group_is_deleting {
            state.start_instances(objects, now());
        }
        Ok(())
    });
    let (latest, objects) = within(cloud.timeout, write).await?;
    if latest != state {
        return Ok(Some(time));
    }
    let next_stages = (latest.booting.values()).map(|start| objects.stage(Time(*start), time).1);
    Ok(next_stages.map(|next| next.unwrap_or(time)).min())
}

impl Progress {
    fn record(&self, state: &mut CloudState) {
        state.registered = state.registered.max(self.registered);
        for serial in &self.up {
            state.booting.remove(serial);
        }
        for (serial, why) in &self.failed {
            if state.booting.remove(serial).is_some() {
                state.failed.insert(*serial);
                state.failure.clone_from(why);
            }
        }
        for serial in &self.deleted {
            state.deleting.remove(serial);
        }
        for serial in &self.lost {
            state.retire(*serial);
        }
    }
}

async fn list(
    api: &Api<Node>,
    cloud: &Cloud,
    objects: &NodeObjects,
) -> Result<BTreeMap<Serial, Node>, ProviderError> {
    let params = ListParams::default().labels(&selector(cloud));
    let nodes = api
        .list(&params)
        .await
        .map_err(api_error("listing Nodes"))?;
    let own = |node: Node| Some((objects.serial(&node.name_any())?, node));
    Ok(nodes.into_iter().filter_map(own).collect())
}

async fn delete(api: &Api<Node>, name: String) -> Result<(), ProviderError> {
    let deletion = api.delete(&name, &DeleteParams::default()).await;
    unless_gone(deletion).map_err(api_error(format!("deleting Node {name}")))
}

/// Brings a node to that stage. One that vanishes meanwhile is left to the next pass.
async fn boot(
    api: &Api<Node>,
    objects: &NodeObjects,
    serial: Serial,
    stage: Stage,
    found: Option<Node>,
) -> Result<(), ProviderError> {
    let name = objects.node_name(serial);
    let node = match found {
        Some(node) => node,
        None => (api
            .create(&PostParams::default(), &objects.node(serial, stage))
            .await)
            .map_err(api_error(format!("creating Node {name}")))?,
    };
    unless_gone(advance(api, objects, node.clone(), stage).await)
        .map_err(api_error(format!("booting Node {name}")))?;
    if stage == Stage::Up {
        let client = api.clone().into_client();
        slices::publish(&client, &node, &objects.template.devices).await?;
    }
    Ok(())
}

async fn advance(
    api: &Api<Node>,
    objects: &NodeObjects,
    mut node: Node,
    stage: Stage,
) -> kube::Result<()> {
    let (name, params) = (node.name_any(), PatchParams::default());
    if !objects.shows(&node, stage) {
        let status = Patch::Strategic(json!({"status": objects.status(stage)}));
        node = api.patch_status(&name, &params, &status).await?;
    }
    loop {
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let count = taints.len();
        taints.retain(|taint| objects.keeps(taint, stage));
        // The list is replaced whole, and others write to it too.
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.metadata.resource_version},
            "spec": {"taints": taints},
        }));
        if taints.len() == count || went_through(api.patch(&name, &params, &patch).await)? {
            return Ok(());
        }
        node = api.get(&name).await?;
    }
}
