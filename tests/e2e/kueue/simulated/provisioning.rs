//! Kueue's controller for the admission check: it makes the requests, and reads their conditions.

use std::time::{Duration, Instant};

use kube::Resource;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};

use super::super::manifests::{CAPACITY, MANAGED, Queues};
use super::super::rig::Check;
use super::{Apis, Workload};
use crate::capacity::prelude::*;

pub fn reconcile(
    workload: &mut Workload,
    requests: &[ProvisioningRequest],
    queues: &Queues,
    apis: &Apis,
) {
    let prefix = format!("{}-{CAPACITY}-", workload.name);
    let name = format!("{prefix}{}", workload.status.retries + 1);
    let is_wanted = workload.has_quota && !workload.evicted;
    let is_current = |request: &&ProvisioningRequest| {
        let is_as_configured = json!(request.spec.parameters) == queues.config()["parameters"];
        is_wanted && request.name_any() == name && is_as_configured
    };
    let own = (requests.iter()).filter(|request| request.name_any().starts_with(&prefix));
    let (current, unused): (Vec<_>, Vec<_>) = own.partition(is_current);
    for request in unused {
        let (name, params) = (request.name_any(), DeleteParams::default());
        block_on(apis.requests.delete(&name, &params)).unwrap();
    }
    match current.first() {
        Some(request) => follow(workload, request, queues),
        None if is_wanted && workload.status.check != Check::Ready => {
            create(workload, &name, queues, apis)
        }
        None => {}
    }
}

/// The first of these conditions that is true decides.
fn follow(workload: &mut Workload, request: &ProvisioningRequest, queues: &Queues) {
    let types = "Failed CapacityRevoked BookingExpired Provisioned Accepted";
    let first = types.split(' ').find(|type_| holds(request, type_));
    let message = |type_| condition(request, type_).map(|it| it.message.clone());
    let setting = |name: &str| queues.config()["retryStrategy"][name].as_u64().unwrap();
    let status = &mut workload.status;
    let (check, shown) = match first {
        Some("BookingExpired") if status.admitted => return,
        Some("Failed" | "BookingExpired") if status.retries < setting("backoffLimitCount") => {
            let pause = setting("backoffBaseSeconds") << status.retries.min(16);
            let pause = Duration::from_secs(pause.min(setting("backoffMaxSeconds")));
            workload.requeue_at = Some(Instant::now() + pause);
            (Check::Retry, first)
        }
        Some("Failed" | "BookingExpired" | "CapacityRevoked") => (Check::Rejected, first),
        Some("Provisioned") => {
            workload.request = Some(request.name_any());
            (Check::Ready, first)
        }
        _ => (Check::Pending, Some("Provisioned")),
    };
    if (status.check, check) == (Check::Ready, Check::Ready) {
        return;
    }
    let prefix = match (check, first) {
        (Check::Retry, Some("Failed")) => "Retrying after failure: ",
        (Check::Retry, _) => "Retrying after booking expired: ",
        _ => "",
    };
    status.check = check;
    status.message = format!("{prefix}{}", shown.and_then(message).unwrap_or_default());
}

/// The templates come first, and pass to the request once that exists.
fn create(workload: &Workload, name: &str, queues: &Queues, apis: &Apis) {
    let template_name = |pod_set: &str| format!("ppt-{name}-{pod_set}");
    // Those of an earlier request of this name are about to be collected.
    let exists = |name: String| block_on(apis.templates.get_opt(&name)).unwrap().is_some();
    if (workload.pod_sets.iter()).any(|set| exists(template_name(&set.name))) {
        return;
    }
    for set in &workload.pod_sets {
        let mut template = set.template.clone();
        template["spec"]["nodeSelector"] =
            queues.get("ResourceFlavor")["spec"]["nodeLabels"].clone();
        let resources = &mut template["spec"]["containers"][0]["resources"];
        resources["requests"] = resources["limits"].clone();
        let template = Draft::<PodTemplate>::new(&template_name(&set.name))
            .label(MANAGED, "true")
            .with(json!({"template": template}))
            .into_object();
        block_on(apis.templates.create(&PostParams::default(), &template)).unwrap();
    }
    let pod_sets = workload.pod_sets.iter().map(
        |set| json!({"podTemplateRef": {"name": template_name(&set.name)}, "count": set.count}),
    );
    let request = Draft::<ProvisioningRequest>::new(name)
        .label(MANAGED, "true")
        .spec(json!({
            "provisioningClassName": queues.config()["provisioningClassName"],
            "parameters": queues.config()["parameters"],
            "podSets": Vec::from_iter(pod_sets),
        }))
        .into_object();
    let request = block_on(apis.requests.create(&PostParams::default(), &request)).unwrap();
    let owner = request.controller_owner_ref(&());
    let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
    for set in &workload.pod_sets {
        let (name, params) = (template_name(&set.name), PatchParams::default());
        block_on(apis.templates.patch(&name, &params, &patch)).unwrap();
    }
}
