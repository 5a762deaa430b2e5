//! Events. There is one for each pod, so they are written without a tree of JSON in between.

use http::Method;
use jiff::Timestamp;
use serde::Serialize;

use super::{JSON, Target, Write, request};
use crate::model::{Name, ObjectKey};

/// The API server refuses an event whose note is longer.
const MAX_NOTE_BYTES: usize = 1024;

/// Leaves room for a suffix within the 253 characters of a name.
const MAX_PREFIX_BYTES: usize = 230;

/// An event, before it has a name.
#[derive(Clone, Debug)]
pub struct Happening {
    pub regarding: Target,
    pub at: Timestamp,
    pub warning: bool,
    pub action: &'static str,
    pub reason: Name,
    pub note: String,
    pub reporter: Name,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Metadata,
    event_time: String,
    r#type: &'a str,
    action: &'a str,
    reason: &'a str,
    note: &'a str,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    regarding: Regarding<'a>,
}

#[derive(Serialize)]
struct Metadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Regarding<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

/// `serial` tells apart events of one object in one microsecond.
pub fn event(happening: &Happening, instance: &str, serial: u64) -> Write {
    let Happening {
        regarding,
        at,
        note,
        ..
    } = happening;
    let ObjectKey { namespace, name } = &regarding.key;
    let prefix = name[..name.floor_char_boundary(MAX_PREFIX_BYTES)].trim_end_matches(['-', '.']);
    let body = Event {
        api_version: "events.k8s.io/v1",
        kind: "Event",
        metadata: Metadata {
            name: format!("{prefix}.{:x}{:03x}", at.as_microsecond(), serial % 0x1000),
        },
        event_time: format!("{at:.6}"),
        r#type: if happening.warning {
            "Warning"
        } else {
            "Normal"
        },
        action: happening.action,
        reason: &happening.reason,
        note: &note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
        reporting_controller: &happening.reporter,
        reporting_instance: instance,
        regarding: Regarding {
            api_version: &regarding.api_version,
            kind: &regarding.kind,
            namespace,
            name,
            uid: &regarding.uid.0,
        },
    };
    let namespace = if namespace.is_empty() {
        "default"
    } else {
        namespace
    };
    let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
    request(Method::POST, &path, JSON, &body)
}
