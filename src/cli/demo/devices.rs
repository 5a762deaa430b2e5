//! The step in which a gang gets its nodes and its devices.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceSlice};
use kube::ResourceExt;
use kube::api::ListParams;

use super::Error;
use super::steps::{check_none_is_bound, list, status_in, wait_until_running};
use super::tour::{Tour, example, say};
use crate::api::names::NODE_GROUP_LABEL;
use crate::api::pod_group::Phase;
use crate::sandbox::{Attach, report_devices};

/// The NodeGroup and the PodGroup of `examples/devices-from-zero.yaml`, and the size of both.
const GROUP: &str = "fabric";
const GANG: &str = "distil-workers";
const WORKERS: usize = 2;

pub async fn a_gang_waits_for_its_devices(tour: &mut Tour) -> Result<(), Error> {
    tour.apply(example!("devices-from-zero.yaml")).await?;
    let in_group = format!("{NODE_GROUP_LABEL}={GROUP}");
    let selection = ListParams::default().labels(&in_group);
    tour.wait_for("new nodes to register", async |client| {
        let nodes = list::<Node>(client, &selection).await?;
        Ok((nodes.len() == WORKERS).then_some(()))
    })
    .await?;
    let slices = list::<ResourceSlice>(&tour.client, &ListParams::default()).await?;
    tour.kubectl("get provisioningrequests").await?;
    say(format_args!(
        "Muster asked for {WORKERS} nodes. They have registered, and {} of them have published GPUs.",
        slices.len()
    ));

    let claims = tour
        .wait_for("the gang's GPUs to be allocated", async |client| {
            let status = status_in(client, GANG, Phase::AttachingDevices).await?;
            let mut claims = list::<ResourceClaim>(client, &ListParams::default()).await?;
            claims.retain(|claim| claim.status.iter().any(|own| own.allocation.is_some()));
            Ok((status.is_some() && claims.len() == WORKERS).then_some(claims))
        })
        .await?;
    tour.kubectl("get resourceslices,resourceclaims").await?;
    say("The GPUs are published and allocated, and now they must be attached.");

    for claim in claims {
        tour.kubectl(&format!("get podgroup {GANG}")).await?;
        check_none_is_bound(tour, GANG, WORKERS).await?;
        let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
        let report = report_devices(&tour.client, &namespace, &name, Attach::Succeeded);
        report.await.map_err(Error::Sandbox)?;
        say(format_args!(
            "No worker is bound yet. A fake driver attaches the GPUs of {name}."
        ));
    }
    wait_until_running(tour, GANG, WORKERS).await?;
    tour.kubectl(&format!("get podgroup {GANG}")).await?;
    say("With the last GPU attached, the workers started together.");
    Ok(())
}
