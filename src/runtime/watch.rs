//! Watches, converted to the engine's events as they arrive.

use std::borrow::Cow;
use std::fmt::Debug;
use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::writer::{Order, Stored};
use crate::api::pod_group::PodGroup;
use crate::api::wire::{WireGroup, WireJob, WireNode, WirePod, WirePriorityClass};
use crate::api::with_causes;
use crate::api::writes::Target;
use crate::engine::{Event, Kind, Object, ObjectId};

/// Where watches deliver.
#[derive(Clone)]
pub struct Sink {
    pub engine: mpsc::Sender<Event>,
    pub writer: mpsc::UnboundedSender<Order>,
}

pub fn spawn_all(tasks: &mut JoinSet<()>, client: &Client, sink: &Sink) {
    for kind in [
        Kind::NodeGroup,
        Kind::Request,
        Kind::Template,
        Kind::DaemonSet,
    ] {
        let _ = sink.engine.try_send(Event::Absent(kind));
    }
    tasks.spawn(follow::<WirePod>(client.clone(), sink.clone()));
    tasks.spawn(follow::<WireNode>(client.clone(), sink.clone()));
    tasks.spawn(follow::<WireGroup>(client.clone(), sink.clone()));
    tasks.spawn(follow::<WireJob>(client.clone(), sink.clone()));
    tasks.spawn(follow::<WirePriorityClass>(client.clone(), sink.clone()));
}

/// The slim form of a watched resource.
trait Wire: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    type Of: Resource<DynamicType = ()>;
    const KIND: Kind;

    fn resource_version(&self) -> &str;
    fn id(&self) -> ObjectId;
    /// `None` if it cannot be read.
    fn into_object(self) -> Option<Object>;
    /// For a resource whose status Muster writes.
    fn stored(&self) -> Option<Stored> {
        None
    }
}

async fn follow<W: Wire>(client: Client, sink: Sink) {
    let resource = W::Of::plural(&());
    let changes = watcher(Api::<Watched<W>>::all(client), watcher::Config::default());
    let mut changes = pin!(changes.default_backoff());
    while let Some(change) = changes.next().await {
        let event = match change {
            Ok(watcher::Event::Init) => Event::Listing(W::KIND),
            Ok(watcher::Event::InitDone) => Event::Listed(W::KIND),
            Ok(watcher::Event::Delete(deleted)) => Event::Deleted(deleted.wire.id()),
            Ok(
                watcher::Event::InitApply(Watched { wire, .. })
                | watcher::Event::Apply(Watched { wire, .. }),
            ) => {
                // The writer must know an object before the engine reports on it.
                if let Some(stored) = wire.stored() {
                    let _ = sink.writer.send(Order::Stored(Box::new(stored)));
                }
                let id = wire.id();
                wire.into_object().map(Event::Applied).unwrap_or_else(|| {
                    warn!(?id, "cannot read the object, so it counts as absent");
                    Event::Deleted(id)
                })
            }
            Err(error) => {
                log_failure(&resource, &error);
                continue;
            }
        };
        if sink.engine.send(event).await.is_err() {
            return;
        }
    }
}

fn log_failure(resource: &str, error: &watcher::Error) {
    match error {
        watcher::Error::WatchError(status) if status.code == 410 => {
            debug!(resource, "watch expired; listing again")
        }
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            warn!(
                resource,
                "not served; install the CRDs with `muster crds | kubectl apply -f -`"
            );
        }
        _ => warn!(
            resource,
            error = with_causes(error),
            "watch failed; retrying"
        ),
    }
}

/// Lets kube's watcher carry a slim object. It reads nothing but the resource version.
#[derive(Clone, Debug)]
struct Watched<W> {
    meta: ObjectMeta,
    wire: W,
}

impl<'de, W: Wire> Deserialize<'de> for Watched<W> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let wire = W::deserialize(from)?;
        let meta = ObjectMeta {
            resource_version: Some(wire.resource_version().into()),
            ..ObjectMeta::default()
        };
        Ok(Self { meta, wire })
    }
}

impl<W: Wire> Resource for Watched<W> {
    type DynamicType = ();
    type Scope = <W::Of as Resource>::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        W::Of::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        W::Of::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        W::Of::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        W::Of::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

impl Wire for WirePod {
    type Of = Pod;
    const KIND: Kind = Kind::Pod;

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn id(&self) -> ObjectId {
        ObjectId::Pod(self.metadata.uid())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Pod(Box::new(self.into_model())))
    }
}

impl Wire for WireNode {
    type Of = Node;
    const KIND: Kind = Kind::Node;

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn id(&self) -> ObjectId {
        ObjectId::Node(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Node(Box::new(self.into_model())))
    }
}

impl Wire for WireGroup {
    type Of = PodGroup;
    const KIND: Kind = Kind::Group;

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn id(&self) -> ObjectId {
        ObjectId::Group(self.metadata.key())
    }

    fn into_object(self) -> Option<Object> {
        self.to_model().map(Box::new).map(Object::Group)
    }

    fn stored(&self) -> Option<Stored> {
        let target = Target::pod_group(self.metadata.key(), self.metadata.uid());
        Some(Stored::new(
            target,
            self.metadata.resource_version.clone(),
            &self.status,
        ))
    }
}

impl Wire for WireJob {
    type Of = Job;
    const KIND: Kind = Kind::Job;

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn id(&self) -> ObjectId {
        ObjectId::Job(self.metadata.uid())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::Job(self.into_model()))
    }
}

impl Wire for WirePriorityClass {
    type Of = PriorityClass;
    const KIND: Kind = Kind::PriorityClass;

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn id(&self) -> ObjectId {
        ObjectId::PriorityClass(self.metadata.name.clone())
    }

    fn into_object(self) -> Option<Object> {
        Some(Object::PriorityClass {
            name: self.metadata.name,
            value: self.value,
            default: false,
        })
    }
}
