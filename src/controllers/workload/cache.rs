//! Watches Workloads and PodGroups, and tells which Workloads a change concerns.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::api::ObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::api::pod_group::PodGroup;
use crate::api::workload::Workload;
use crate::api::{with_backoff, with_causes};
use crate::controllers::group_claims::Feed;
use crate::controllers::reconciling::Cached;

type WorkloadRef = ObjectRef<Cached<Workload>>;

/// The names of PodGroups, by the UID of the Workload that controls or controlled them.
type Owned = HashMap<String, BTreeSet<String>>;

#[derive(Clone)]
pub struct Cache {
    workloads: Store<Cached<Workload>>,
    groups: Store<Cached<PodGroup>>,
    owned: Arc<Mutex<Owned>>,
}

/// The cache, and the Workloads to reconcile. The cache advances only while the stream is polled.
pub fn watch(
    client: &Client,
    watching: &watcher::Config,
    feed: Feed,
) -> (Cache, BoxStream<'static, WorkloadRef>) {
    let (workloads, workload_events) = reflect::<Workload>(client, watching);
    let (groups, group_events) = reflect::<PodGroup>(client, watching);
    let group_events = group_events.inspect(move |event| feed.observe(event));
    let cache = Cache {
        workloads,
        groups,
        owned: Arc::default(),
    };
    let (for_workloads, for_groups) = (cache.clone(), cache.clone());
    let changes = stream::select(
        workload_events.map(move |event| for_workloads.on_workload(event)),
        group_events.map(move |event| for_groups.on_group(event)),
    );
    (cache, changes.flat_map(stream::iter).boxed())
}

/// The UID of the object's controller, if that is a Workload.
pub fn controlling_workload(metadata: &ObjectMeta) -> Option<&str> {
    let owners = metadata.owner_references.as_deref()?;
    let controller = owners.iter().find(|owner| owner.controller == Some(true))?;
    (controller.kind == Workload::kind(&())).then_some(&controller.uid)
}

impl Cache {
    pub fn workloads(&self) -> Store<Cached<Workload>> {
        self.workloads.clone()
    }

    pub async fn wait_for_groups(&self) {
        // This fails only once the watch is dropped, and the reconciler with it.
        let _ = self.groups.wait_until_ready().await;
    }

    pub fn group(&self, namespace: &str, name: &str) -> Option<Arc<Cached<PodGroup>>> {
        self.groups.get(&ObjectRef::new(name).within(namespace))
    }

    pub fn groups_controlled_by(&self, namespace: &str, uid: &str) -> Vec<Arc<Cached<PodGroup>>> {
        let owned = self.owned();
        let names = owned.get(uid).into_iter().flatten();
        names
            .filter_map(|name| self.group(namespace, name))
            .filter(|group| controlling_workload(group.meta()) == Some(uid))
            .collect()
    }

    fn on_workload(&self, event: Event<Cached<Workload>>) -> Vec<WorkloadRef> {
        match event {
            Event::Apply(workload) => vec![ObjectRef::from_obj(&workload)],
            Event::Delete(workload) => {
                self.owned().remove(&workload.uid().unwrap_or_default());
                Vec::new()
            }
            // A store shows a list only once it is complete.
            Event::Init | Event::InitApply(_) => Vec::new(),
            Event::InitDone => self.every_workload(),
        }
    }

    fn on_group(&self, event: Event<Cached<PodGroup>>) -> Vec<WorkloadRef> {
        match event {
            Event::Apply(group) => {
                remember(&mut self.owned(), &group);
                self.claimants(&group)
            }
            Event::Delete(group) => {
                forget(&mut self.owned(), &group);
                self.claimants(&group)
            }
            Event::Init | Event::InitApply(_) => Vec::new(),
            // A list does not say what was deleted while the watch was down.
            Event::InitDone => {
                let mut owned = Owned::new();
                for group in self.groups.state() {
                    remember(&mut owned, &group);
                }
                *self.owned() = owned;
                self.every_workload()
            }
        }
    }

    /// The Workloads that could want the group's name, whether they own it or wait for it to go.
    fn claimants(&self, group: &Cached<PodGroup>) -> Vec<WorkloadRef> {
        let (namespace, name) = (group.namespace().unwrap_or_default(), group.name_any());
        name.match_indices('-')
            .map(|(dash, _)| ObjectRef::new(&name[..dash]).within(&namespace))
            .filter(|workload| self.workloads.get(workload).is_some())
            .collect()
    }

    fn every_workload(&self) -> Vec<WorkloadRef> {
        let workloads = self.workloads.state();
        workloads
            .iter()
            .map(|w| ObjectRef::from_obj(&**w))
            .collect()
    }

    fn owned(&self) -> MutexGuard<'_, Owned> {
        self.owned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn remember(owned: &mut Owned, group: &Cached<PodGroup>) {
    if let Some(uid) = controlling_workload(group.meta()) {
        let names = owned.entry(uid.to_owned()).or_default();
        names.insert(group.name_any());
    }
}

fn forget(owned: &mut Owned, group: &Cached<PodGroup>) {
    if let Some(uid) = controlling_workload(group.meta())
        && let Some(names) = owned.get_mut(uid)
    {
        names.remove(&group.name_any());
        if names.is_empty() {
            owned.remove(uid);
        }
    }
}

fn reflect<K>(
    client: &Client,
    watching: &watcher::Config,
) -> (
    Store<Cached<K>>,
    impl Stream<Item = Event<Cached<K>>> + use<K>,
)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let api = Api::<Cached<K>>::all(client.clone());
    let events = with_backoff(watcher::watcher(api, watching.clone()))
        .modify(|object| {
            let metadata = object.meta_mut();
            metadata.managed_fields = None;
            metadata.annotations = None;
            metadata.labels = None;
        })
        .reflect(writer)
        .filter_map(|event| {
            let event = event.inspect_err(|error| {
                warn!(kind = %K::kind(&()), cause = with_causes(error), "a watch failed; retrying");
            });
            std::future::ready(event.ok())
        });
    (store, events)
}
