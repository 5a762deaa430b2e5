//! Makes a ResourceClaim for each entry of a PodGroup's `spec.resourceClaims` that names a template.
//!
//! It is fed by the Workload reconciler's watch of PodGroups, and starts its own watches only when
//! it first sees such an entry.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::controller::{self, Action, Config, applier};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::warn;

use super::reconciling::{CONCURRENCY, Cached, publish, warning, write_params};
use super::retries::Retries;
use crate::api::pod_group::PodGroup;
use crate::api::wire::TOO_DEEP;
use crate::api::{with_backoff, with_causes};

/// Passes on the changes of those PodGroups that need claims.
pub struct Feed(mpsc::UnboundedSender<Event<PodGroup>>);

impl Feed {
    pub fn observe(&self, event: &Event<Cached<PodGroup>>) {
        let wanting = |cached: &Cached<PodGroup>| {
            let group = cached.0.as_ref().ok();
            group
                .filter(|group| wanted(group).next().is_some())
                .cloned()
        };
        let event = match event {
            Event::Init => Some(Event::Init),
            Event::InitDone => Some(Event::InitDone),
            Event::InitApply(group) => wanting(group).map(Event::InitApply),
            Event::Apply(group) => wanting(group).map(Event::Apply),
            Event::Delete(group) => wanting(group).map(Event::Delete),
        };
        if let Some(event) = event {
            // If the reconciler has gone, the process is on its way out.
            let _ = self.0.send(event);
        }
    }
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

type GroupRef = ObjectRef<PodGroup>;

struct Context {
    client: Client,
    claims: Store<PartialObjectMeta<ResourceClaim>>,
    templates: Store<DynamicObject>,
    retries: Retries,
    /// Each group's present problems, so that each is announced once.
    announced: Mutex<HashMap<GroupRef, Vec<String>>>,
}

/// The feed, and the reconciler that it drives.
pub fn reconciler(
    client: Client,
    watching: watcher::Config,
) -> (Feed, impl Future<Output = ()> + Send) {
    let (feed, inbox) = mpsc::unbounded_channel();
    (Feed(feed), run(client, watching, inbox).boxed())
}

async fn run(
    client: Client,
    watching: watcher::Config,
    mut inbox: mpsc::UnboundedReceiver<Event<PodGroup>>,
) {
    let mut writer = Writer::default();
    let groups = writer.as_reader();
    while groups.is_empty() {
        let Some(event) = inbox.recv().await else {
            return;
        };
        writer.apply_watcher_event(&event);
    }
    let group_events = stream::poll_fn(move |task| inbox.poll_recv(task))
        .inspect(move |event| writer.apply_watcher_event(event));
    let (claims, claim_events) = reflect(Api::all(client.clone()), (), watching.clone());
    let (templates, template_events) = reflect(
        Api::all_with(client.clone(), &template_resource()),
        template_resource(),
        watching,
    );
    let changes = stream::select_all([
        stream::iter(every(&groups)).boxed(),
        triggers(group_events, &groups, |_, group| {
            vec![ObjectRef::from_obj(group)]
        }),
        triggers(claim_events, &groups, claimants),
        triggers(template_events, &groups, |groups, _| every(groups)),
    ]);
    let context = Arc::new(Context {
        client,
        claims,
        templates,
        retries: Retries::default(),
        announced: Mutex::default(),
    });
    applier(
        |group, context| reconcile(group, context).boxed(),
        |_, never: &Infallible, _| match *never {},
        Arc::clone(&context),
        groups,
        changes.map(Ok::<_, Infallible>),
        Config::default().concurrency(CONCURRENCY),
    )
    .for_each(|outcome| {
        if let Err(controller::Error::ObjectNotFound(gone)) = outcome {
            let namespace = gone.namespace.clone().unwrap_or_default();
            let key = GroupRef::new(&gone.name).within(&namespace);
            context.announced().remove(&key);
            context.retries.forget(gone.namespace, gone.name);
        }
        std::future::ready(())
    })
    .boxed()
    .await;
}

/// Templates are read untyped, so that a field from a later Kubernetes is copied too.
fn template_resource() -> ApiResource {
    ApiResource::erase::<ResourceClaimTemplate>(&())
}

fn reflect<K>(
    api: Api<K>,
    kind: K::DynamicType,
    watching: watcher::Config,
) -> (Store<K>, impl Stream<Item = Event<K>>)
where
    K: Resource<DynamicType: Clone + Eq + Hash> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let name = K::kind(&kind).into_owned();
    let writer = Writer::new(kind);
    let store = writer.as_reader();
    let events = with_backoff(watcher::watcher(api, watching))
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .filter_map(move |event| {
            if let Err(error) = &event {
                let cause = with_causes(error);
                warn!(kind = name, cause, "PodGroups' claims wait for a watch");
            }
            std::future::ready(event.ok())
        });
    (store, events)
}

/// The groups to reconcile after each event.
fn triggers<K: 'static>(
    events: impl Stream<Item = Event<K>> + Send + 'static,
    groups: &Store<PodGroup>,
    concerned: fn(&Store<PodGroup>, &K) -> Vec<GroupRef>,
) -> stream::BoxStream<'static, GroupRef> {
    let groups = groups.clone();
    let concerned = events.map(move |event| match event {
        Event::Apply(object) | Event::Delete(object) => concerned(&groups, &object),
        Event::Init | Event::InitApply(_) => Vec::new(),
        Event::InitDone => every(&groups),
    });
    concerned.flat_map(stream::iter).boxed()
}

fn every(groups: &Store<PodGroup>) -> Vec<GroupRef> {
    let groups = groups.state().into_iter();
    groups.map(|group| ObjectRef::from_obj(&*group)).collect()
}

/// The groups that could want the claim's name.
fn claimants(groups: &Store<PodGroup>, claim: &PartialObjectMeta<ResourceClaim>) -> Vec<GroupRef> {
    let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
    name.match_indices('-')
        .map(|(dash, _)| ObjectRef::new(&name[..dash]).within(&namespace))
        .filter(|group| groups.get(group).is_some())
        .collect()
}

async fn reconcile(group: Arc<PodGroup>, context: Arc<Context>) -> Result<Action, Infallible> {
    if group.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    // These fail only once the watches are dropped, and the reconciler with them.
    let _ = context.claims.wait_until_ready().await;
    let _ = context.templates.wait_until_ready().await;

    let mut problems = Vec::new();
    for (claim, template) in Vec::from_iter(wanted(&group)) {
        problems.extend(context.ensure(&group, claim, template).await.err());
    }
    context.announce(&group, &problems).await;

    // A watch tells when any other problem is over.
    let (namespace, name) = (group.namespace(), group.name_any());
    if problems
        .iter()
        .any(|own| matches!(own, Problem::Create(..)))
    {
        return Ok(Action::requeue(context.retries.next_delay(namespace, name)));
    }
    context.retries.forget(namespace, name);
    Ok(Action::await_change())
}

impl Context {
    async fn ensure(&self, group: &PodGroup, name: String, template: &str) -> Result<(), Problem> {
        let namespace = group.namespace().unwrap_or_default();
        if let Some(claim) = self.claims.get(&ObjectRef::new(&name).within(&namespace)) {
            // The claim of an earlier group of this name is on its way out.
            let is_group = |owner: &OwnerReference| {
                owner.api_version == PodGroup::api_version(&())
                    && owner.kind == PodGroup::kind(&())
                    && owner.name == group.name_any()
            };
            let owned = claim.owner_references().iter().any(is_group);
            return owned.then_some(()).ok_or(Problem::NameTaken(name));
        }
        let key = ObjectRef::new_with(template, template_resource()).within(&namespace);
        let found = self.templates.get(&key);
        let found = found.ok_or_else(|| Problem::NoTemplate(template.into()))?;
        let blueprint = &found.data["spec"];
        if blueprint.to_string().contains(TOO_DEEP) {
            return Err(Problem::TooDeep(template.into()));
        }

        let resource = ApiResource::erase::<ResourceClaim>(&());
        let mut claim = DynamicObject::new(&name, &resource);
        let copied = |field| Deserialize::deserialize(&blueprint["metadata"][field]).ok();
        claim.metadata.labels = copied("labels");
        claim.metadata.annotations = copied("annotations");
        claim.data = json!({"spec": blueprint["spec"]});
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

    async fn announce(&self, group: &PodGroup, problems: &[Problem]) {
        let notes = Vec::from_iter(problems.iter().map(|problem| with_causes(problem)));
        let key = ObjectRef::from_obj(group);
        let known = if notes.is_empty() {
            self.announced().remove(&key)
        } else {
            self.announced().insert(key, notes.clone())
        };
        let known = known.unwrap_or_default();
        for (problem, note) in problems.iter().zip(notes) {
            if known.contains(&note) {
                continue;
            }
            let event = warning("CreateResourceClaims", problem.reason().into(), note);
            if let Err(error) = publish(&self.client, &event, &group.object_ref(&())).await {
                warn!(cause = with_causes(&error), "dropping a PodGroup's event");
            }
        }
    }

    fn announced(&self) -> MutexGuard<'_, HashMap<GroupRef, Vec<String>>> {
        let announced = self.announced.lock();
        announced.unwrap_or_else(PoisonError::into_inner)
    }
}
