//! A device driver's part in attaching devices, without devices.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Error;

const RETRY: Duration = Duration::from_millis(200);

/// How attaching a claim's devices ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attach {
    /// Their binding conditions turn true.
    Succeeded,
    /// Their failure conditions turn true.
    Failed,
}

/// Plays every driver until it is dropped: each allocated device attaches after a delay.
#[derive(Debug)]
#[must_use = "the driver stops when it is dropped"]
pub struct FakeDeviceDriver {
    _task: JoinSet<()>,
}

impl FakeDeviceDriver {
    /// Starts on the current async runtime.
    pub fn start(client: Client, delay: Duration) -> Self {
        let claims = Api::<ResourceClaim>::all(client.clone());
        let reconciles = Controller::new(claims, watcher::Config::default()).run(
            move |claim, client| attach(claim, client, delay),
            |_, _, _| Action::requeue(RETRY),
            Arc::new(client),
        );
        let _task = JoinSet::from_iter([reconciles.for_each(|_| ready(()))]);
        Self { _task }
    }
}

/// Reports on the devices of an allocated claim, as their driver would.
pub async fn report_devices(
    client: &Client,
    namespace: &str,
    name: &str,
    end: Attach,
) -> Result<(), Error> {
    let claims = Api::<ResourceClaim>::namespaced(client.clone(), namespace);
    let failed = || Error::api(format!("reporting on ResourceClaim {namespace}/{name}"));
    loop {
        let claim = claims.get(name).await.map_err(failed())?;
        let devices = device_statuses(&claim, end);
        if devices.is_empty() {
            let (namespace, name) = (namespace.to_owned(), name.to_owned());
            return Err(Error::NothingToAttach { namespace, name });
        }
        match write_statuses(&claims, &claim, devices).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.map_err(failed()),
        }
    }
}

async fn attach(
    claim: Arc<ResourceClaim>,
    client: Arc<Client>,
    delay: Duration,
) -> Result<Action, kube::Error> {
    let reported = (claim.status.iter()).any(|status| status.devices.is_some());
    if !reported && !device_statuses(&claim, Attach::Succeeded).is_empty() {
        tokio::time::sleep(delay).await;
        let claims = Api::namespaced((*client).clone(), &claim.namespace().unwrap_or_default());
        write_statuses(&claims, &claim, device_statuses(&claim, Attach::Succeeded)).await?;
    }
    Ok(Action::await_change())
}

/// An entry of `status.devices` for each allocated device that has binding conditions.
fn device_statuses(claim: &ResourceClaim, end: Attach) -> Vec<Value> {
    let allocation = claim.status.iter().flat_map(|status| &status.allocation);
    let devices = allocation.flat_map(|allocation| &allocation.devices);
    let results = devices.flat_map(|devices| &devices.results).flatten();
    let statuses = results.filter_map(|result| {
        let (conditions, reason, message) = match end {
            Attach::Succeeded => (&result.binding_conditions, "Attached", "the device is ready"),
            Attach::Failed => (&result.binding_failure_conditions, "NoLink", "the link stays down"),
        };
        let now = Time(Timestamp::now());
        let conditions = conditions.as_ref()?.iter().map(|kind| {
            json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
        });
        Some(json!({
            "driver": result.driver,
            "pool": result.pool,
            "device": result.device,
            "shareID": result.share_id,
            "conditions": Vec::from_iter(conditions),
        }))
    });
    statuses.collect()
}

/// Fails with a conflict if the claim has changed, so that no report reaches a later allocation.
async fn write_statuses(
    claims: &Api<ResourceClaim>,
    claim: &ResourceClaim,
    devices: Vec<Value>,
) -> Result<(), kube::Error> {
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": claim.resource_version()},
        "status": {"devices": devices},
    }));
    let params = PatchParams::default();
    claims
        .patch_status(&claim.name_any(), &params, &patch)
        .await
        .map(drop)
}
