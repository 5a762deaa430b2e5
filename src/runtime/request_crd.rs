//! Installs the ProvisioningRequest CRD, unless another program has.

use std::future::pending;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use tracing::{info, warn};

use super::gate::Gate;
use crate::api::names::MUSTER;
use crate::api::{crds, with_causes};
use crate::model::Backoff;

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

/// Acts once, when this instance begins to lead, and never returns. Whoever deletes the definition
/// later may be making way for another.
pub async fn install(client: Client, gate: Gate) {
    let (api, mut failures) = (Api::all(client), 0);
    while let Err(error) = gate.while_open(reconcile(&api)).await {
        warn!(
            error = with_causes(&error),
            "cannot install the ProvisioningRequest CRD; will retry, or apply crds/provisioningrequests.yaml"
        );
        failures += 1;
        tokio::time::sleep(RETRY.after(failures)).await;
    }
    pending().await
}

/// Each write fails if someone else has written a definition since the read.
async fn reconcile(api: &Api<CustomResourceDefinition>) -> kube::Result<()> {
    let mut wanted = crds::provisioning_request();
    let name = wanted.name_any();
    // The role that every Muster has may list definitions, but not get them.
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut params = PatchParams::apply(MUSTER);
    match api.list(&by_name).await?.items.pop() {
        // Without force, an apply conflicts with any other author's versions.
        None => {}
        Some(found) if !crds::is_written_by_muster(&found) => {
            info!("using the ProvisioningRequest CRD that another program installed");
            return Ok(());
        }
        Some(found) if found.spec.versions == wanted.spec.versions => {
            info!("the ProvisioningRequest CRD is up to date");
            return Ok(());
        }
        Some(found) => {
            wanted.metadata.resource_version = found.metadata.resource_version;
            params = params.force();
        }
    }
    api.patch(&name, &params, &Patch::Apply(wanted)).await?;
    info!("installed the ProvisioningRequest CRD");
    Ok(())
}
