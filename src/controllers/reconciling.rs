//! What the reconcilers of Workloads and of PodGroups' claims have in common.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::api::PostParams;
use kube::core::DeserializeGuard;
use kube::runtime::events::{Event, EventType, Recorder};

use crate::api::names::MUSTER;

/// How many objects a reconciler works on at once.
pub const CONCURRENCY: u16 = 8;
/// The API server refuses an Event whose note has more bytes.
const MAX_NOTE_BYTES: usize = 1024;

/// An object, or only its metadata if the rest cannot be decoded.
pub type Cached<K> = DeserializeGuard<K>;

pub fn write_params() -> PostParams {
    PostParams {
        field_manager: Some(MUSTER.into()),
        ..PostParams::default()
    }
}

pub fn warning(action: &str, reason: String, mut note: String) -> Event {
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    Event {
        type_: EventType::Warning,
        reason,
        note: Some(note),
        action: action.into(),
        secondary: None,
    }
}

pub async fn publish(client: &Client, event: &Event, about: &ObjectReference) -> kube::Result<()> {
    // A Recorder that is kept would fold a different problem into the first one's note.
    let recorder = Recorder::new(client.clone(), MUSTER.into());
    recorder.publish(event, about).await
}
