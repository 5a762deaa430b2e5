//! The Events of the reconcilers that have a client.

use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Client, Resource};
use tracing::warn;

use crate::api::names::MUSTER;
use crate::api::with_causes;

/// The API server refuses an Event whose note has more bytes.
const MAX_NOTE_BYTES: usize = 1024;

/// A warning that cannot be written is logged and dropped.
pub async fn publish_warning<K: Resource<DynamicType = ()>>(
    client: &Client,
    about: &K,
    action: &str,
    reason: &str,
    note: &str,
) {
    let event = Event {
        type_: EventType::Warning,
        reason: reason.into(),
        note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
        action: action.into(),
        secondary: None,
    };
    // A Recorder that is kept would fold a different problem into the first one's note.
    let recorder = Recorder::new(client.clone(), MUSTER.into());
    if let Err(error) = recorder.publish(&event, &about.object_ref(&())).await {
        warn!(
            cause = with_causes(&error),
            "dropping a {}'s event",
            K::kind(&())
        );
    }
}
