//! Watches, converted to the engine's events as they arrive.

mod changes;
mod compact;
mod devices;
mod discovery;
mod jobs;
mod kinds;
mod snapshot;
mod standby;
mod templates;
mod volumes;

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use self::changes::Source;
use self::changes::{Change, Wire, changes};
pub use self::snapshot::{Entry, GroupKind, Snapshot, Unreadable, Watched};
pub use self::standby::Standby;
use super::writer::WriterInput;
use crate::api::wire::{
    WireBudget, WireGroup, WireJob, WireNamespace, WireNode, WireNodeGroup, WirePod,
    WirePriorityClass, WireRequest,
};
use crate::engine::{Event, Kind, Object, ObjectId, Provisioning};

/// Where watches deliver.
#[derive(Clone)]
pub struct Sink {
    pub engine: mpsc::Sender<Event>,
    pub writer: mpsc::UnboundedSender<WriterInput>,
    pub standby: Arc<Standby>,
}

impl Sink {
    /// Ends the standby: the engine hears of all that there is, once that is up to date.
    pub async fn take_over(&self) {
        self.standby.take_over(self).await;
    }

    async fn send(&self, event: Event) {
        self.deliver(None, event).await;
    }

    async fn deliver(&self, briefing: Option<WriterInput>, event: Event) {
        if let Some((briefing, event)) = self.standby.keep(briefing, event).await {
            self.pass_on(briefing, event).await;
        }
    }

    /// If the writer or the engine has gone, the process is on its way out.
    async fn pass_on(&self, briefing: Option<WriterInput>, event: Event) {
        if let Some(order) = briefing {
            let _ = self.writer.send(order);
        }
        let _ = self.engine.send(event).await;
    }
}

pub async fn spawn_all(
    tasks: &mut JoinSet<()>,
    source: &Source,
    sink: &Sink,
    mode: Provisioning,
    node_labels: Option<String>,
) {
    tasks.spawn(follow::<WirePod>(source.compact(), sink.clone()));
    tasks.spawn(follow::<WireNode>(
        source.selecting(node_labels),
        sink.clone(),
    ));
    tasks.spawn(follow::<WireNamespace>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireGroup>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireJob>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WirePriorityClass>(source.clone(), sink.clone()));
    tasks.spawn(follow::<WireBudget>(source.clone(), sink.clone()));
    devices::spawn_all(tasks, source, sink);
    jobs::spawn_all(tasks, source, sink);
    volumes::spawn_all(tasks, source, sink);

    let buys = matches!(mode, Provisioning::Auto | Provisioning::Builtin);
    if buys {
        tasks.spawn(follow::<WireNodeGroup>(source.clone(), sink.clone()));
    } else {
        sink.send(Event::Absent(Kind::NodeGroup)).await;
        sink.send(Event::Absent(Kind::DaemonSet)).await;
    }
    if mode == Provisioning::Off {
        sink.send(Event::Absent(Kind::Request)).await;
        sink.send(Event::Absent(Kind::Template)).await;
    } else {
        tasks.spawn(follow::<WireRequest>(source.clone(), sink.clone()));
        tasks.spawn(templates::follow(source.clone(), sink.clone(), buys));
    }
}

/// A resource that converts to the model without a look at any other.
trait Standalone: Wire {
    const KIND: Kind;
    /// Whether a valid object can have no effect, and so no place in the model.
    const MAY_MEAN_NOTHING: bool = false;

    fn id(&self) -> ObjectId;
    /// `None` if it cannot be read, or means nothing.
    fn into_object(self) -> Option<Object>;
    /// What the writer must know of the object before the engine acts on it.
    fn briefing(&self) -> Option<WriterInput> {
        None
    }
}

async fn follow<W: Standalone>(source: Source, sink: Sink) {
    let mut changes = pin!(changes::<W>(source.clone()));
    while let Some(change) = changes.next().await {
        let mut briefing = None;
        let event = change.into_event(
            W::KIND,
            |deleted| deleted.id(),
            |wire| {
                briefing = wire.briefing();
                let id = wire.id();
                wire.into_object().map(Event::Applied).unwrap_or_else(|| {
                    if !W::MAY_MEAN_NOTHING {
                        source.reject::<W>(&id);
                    }
                    Event::Deleted(id)
                })
            },
        );
        sink.deliver(briefing, event).await;
    }
}

impl<W> Change<W> {
    fn into_event(
        self,
        kind: Kind,
        id: impl FnOnce(W) -> ObjectId,
        applied: impl FnOnce(W) -> Event,
    ) -> Event {
        match self {
            Self::Listing => Event::Listing(kind),
            Self::Listed => Event::Listed(kind),
            Self::Absent => Event::Absent(kind),
            Self::Applied(wire) => applied(wire),
            Self::Deleted(wire) => Event::Deleted(id(wire)),
        }
    }
}
