//! Makes a ResourceClaim for each entry of a PodGroup's `spec.resourceClaims` that names a template.
//!
//! It starts its own watches only when it first sees such an entry.

use std::future::ready;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, future, stream};
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::pod_group::PodGroup;
use crate::api::wire::TOO_DEEP;
use crate::api::with_causes;
use crate::controllers::events::publish_warning;
use crate::controllers::informer::{BUFFER, Cache, Cached, Informer};
use crate::controllers::retries::Retries;
use crate::controllers::{CONCURRENCY, write_params};

/// Its spec is untyped, so that a field from a later Kubernetes is copied too.
#[derive(Resource, Deserialize, Clone, Debug)]
#[resource(inherit = ResourceClaimTemplate)]
struct Template {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

fn needs_claims(group: &Cached<PodGroup>) -> bool {
    group.0.iter().flat_map(wanted).next().is_some()
}

/// The name of each claim that a group needs, and of its template.
fn wanted(group: &PodGroup) -> impl Iterator<Item = (String, &str)> {
    group.spec.resource_claims.iter().filter_map(|entry| {
        let template = entry.resource_claim_template_name.as_deref()?;
        Some((format!("{}-{}", group.name_any(), entry.name), template))
    })
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("waiting for ResourceClaimTemplate {0}, which does not exist in this namespace")]
    NoTemplate(String),
    #[error("ResourceClaim {0} exists and does not belong to this PodGroup")]
    NameTaken(String),
    #[error("ResourceClaimTemplate {0} is nested too deeply to be copied")]
    TooDeep(String),
    #[error("creating ResourceClaim {0}")]
    Create(String, #[source] Box<kube::Error>),
}

impl Problem {
    fn reason(&self) -> &'static str {
        match self {
            Self::NoTemplate(_) => "ResourceClaimTemplateNotFound",
            Self::NameTaken(_) => "ResourceClaimNameTaken",
            Self::TooDeep(_) | Self::Create(..) => "FailedResourceClaimCreation",
        }
    }
}

struct Context {
    client: Client,
    claims: Cache<PartialObjectMeta<ResourceClaim>>,
    templates: Cache<Template>,
    retries: Retries,
}

pub async fn run(client: Client, watching: watcher::Config, groups: Informer<Cached<PodGroup>>) {
    let mut changes = groups.changes.filter(|group| ready(needs_claims(group)));
    // The listing of claims brings this group up again.
    changes.next().await;
    let (claims, watch_claims) = Informer::new(&client, &watching);
    let (templates, watch_templates) = Informer::<Template>::new(&client, &watching);
    let (store, groups) = (groups.cache.store.clone(), groups.cache);
    let all_in_need = stream::select(claims.cache.listings(), templates.changes.map(drop))
        .ready_chunks(BUFFER)
        .flat_map(move |_| stream::iter(store.state_filter(needs_claims)))
        .map(|group| ObjectRef::from_obj(&*group));
    let context = Arc::new(Context {
        client,
        claims: claims.cache,
        templates: templates.cache,
        retries: Retries::default(),
    });
    let controller = Controller::for_shared_stream(changes, groups.store.clone())
        .watches_shared_stream(claims.changes, move |claim| groups.parents_by_name(&*claim))
        .reconcile_on(all_in_need)
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(reconcile, error_policy, context.clone())
        .for_each(|outcome| context.retries.observe(outcome));
    future::join3(watch_claims, watch_templates, controller.boxed()).await;
}

async fn reconcile(group: Arc<Cached<PodGroup>>, context: Arc<Context>) -> Result<Action, Problem> {
    let is_live = |group: &&PodGroup| group.metadata.deletion_timestamp.is_none();
    let Some(group) = group.0.as_ref().ok().filter(is_live) else {
        return Ok(Action::await_change());
    };
    context.claims.wait_until_listed().await;
    context.templates.wait_until_listed().await;

    let mut problems = Vec::new();
    for (claim, template) in Vec::from_iter(wanted(group)) {
        problems.extend(context.ensure(group, claim, template).await.err());
    }
    context.announce(group, &problems).await;

    // A watch tells when any other problem is over.
    if let Some(failure) = problems
        .into_iter()
        .find(|own| matches!(own, Problem::Create(..)))
    {
        return Err(failure);
    }
    context.retries.succeeded(group);
    Ok(Action::await_change())
}

fn error_policy(group: Arc<Cached<PodGroup>>, _: &Problem, context: Arc<Context>) -> Action {
    Action::requeue(context.retries.next_delay(&*group))
}

impl Context {
    async fn ensure(&self, group: &PodGroup, name: String, template: &str) -> Result<(), Problem> {
        let namespace = group.namespace().unwrap_or_default();
        if let Some(claim) = self
            .claims
            .store
            .get(&ObjectRef::new(&name).within(&namespace))
        {
            // The claim of an earlier group of this name is on its way out.
            let is_group = |owner: &OwnerReference| {
                owner.api_version == PodGroup::api_version(&())
                    && owner.kind == PodGroup::kind(&())
                    && owner.name == group.name_any()
            };
            let owned = claim.owner_references().iter().any(is_group);
            return owned.then_some(()).ok_or(Problem::NameTaken(name));
        }
        let found = self
            .templates
            .store
            .get(&ObjectRef::new(template).within(&namespace));
        let found = found.ok_or_else(|| Problem::NoTemplate(template.into()))?;
        if found.spec.to_string().contains(TOO_DEEP) {
            return Err(Problem::TooDeep(template.into()));
        }

        let resource = ApiResource::erase::<ResourceClaim>(&());
        let mut claim = DynamicObject::new(&name, &resource);
        let copied = |field| Deserialize::deserialize(&found.spec["metadata"][field]).ok();
        claim.metadata.labels = copied("labels");
        claim.metadata.annotations = copied("annotations");
        claim.data = json!({"spec": found.spec["spec"]});
        (claim.owner_references_mut()).extend(group.controller_owner_ref(&()).map(|owner| {
            OwnerReference {
                block_owner_deletion: None,
                ..owner
            }
        }));
        let api = Api::namespaced_with(self.client.clone(), &namespace, &resource);
        match api.create(&write_params(), &claim).await {
            Ok(_) => Ok(()),
            // The watch is about to tell whose it is.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            Err(error) => Err(Problem::Create(name, error.into())),
        }
    }

    /// Each problem once, for as long as it lasts.
    async fn announce(&self, group: &PodGroup, problems: &[Problem]) {
        let notes = Vec::from_iter(problems.iter().map(|problem| with_causes(problem)));
        let known = self.retries.replace_problems(group, notes.clone());
        for (problem, note) in problems.iter().zip(notes) {
            if !known.contains(&note) {
                publish_warning(
                    &self.client,
                    group,
                    "CreateResourceClaims",
                    problem.reason(),
                    &note,
                )
                .await;
            }
        }
    }
}
