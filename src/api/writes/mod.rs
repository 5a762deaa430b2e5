//! The requests that the scheduler sends.

mod ask;
pub mod claims;
mod derived;
mod marks;
pub mod pod_devices;
pub mod volumes;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, PodTemplate};
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::Resource;
use serde::Serialize;
use serde_json::json;

pub use self::ask::{provisioning_request, template_copy};
pub use self::derived::derived_group;
pub use self::marks::MarkedNode;
use super::names::{MUSTER, START_ANNOTATION};
use super::node_group::NodeGroup;
use super::pod_group::PodGroup;
use super::provisioning_request::ProvisioningRequest;
use super::start;
use crate::model::{Amount, Dialect, Name, Notice, ObjectKey, StartRecord, Uid};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// The API server refuses an event whose note is longer.
const MAX_NOTE_BYTES: usize = 1024;

/// Leaves room for a suffix within the 253 characters of a name.
const MAX_EVENT_PREFIX: usize = 230;

pub type Write = Result<Request<Vec<u8>>, http::Error>;

/// An object that can be written to or about.
#[derive(Clone, Debug)]
pub struct Target {
    api_version: Name,
    pub kind: Name,
    plural: Name,
    /// The namespace is empty for a cluster-scoped object.
    pub key: ObjectKey,
    pub uid: Uid,
}

impl Target {
    fn of<K: Resource<DynamicType = ()>>(key: ObjectKey, uid: Uid) -> Self {
        Self {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            plural: K::plural(&()).into(),
            key,
            uid,
        }
    }

    pub fn pod(key: ObjectKey, uid: Uid) -> Self {
        Self::of::<Pod>(key, uid)
    }

    pub fn pod_group(key: ObjectKey, uid: Uid) -> Self {
        Self::of::<PodGroup>(key, uid)
    }

    /// Another project's PodGroup.
    pub fn foreign_group(api_version: Name, key: ObjectKey, uid: Uid) -> Self {
        Self {
            api_version,
            ..Self::pod_group(key, uid)
        }
    }

    /// `None` unless it is another project's PodGroup.
    pub fn dialect(&self) -> Option<Dialect> {
        Dialect::of(&self.api_version).filter(|_| self.kind == "PodGroup")
    }

    pub fn pod_template(key: ObjectKey, uid: Uid) -> Self {
        Self::of::<PodTemplate>(key, uid)
    }

    pub fn request(key: ObjectKey, uid: Uid) -> Self {
        Self::of::<ProvisioningRequest>(key, uid)
    }

    pub fn claim(key: ObjectKey, uid: Uid) -> Self {
        Self::of::<ResourceClaim>(key, uid)
    }

    pub fn node_group(name: Name, uid: Uid) -> Self {
        Self::of::<NodeGroup>(ObjectKey::new("", name), uid)
    }

    pub fn node(name: Name) -> Self {
        Self::of::<Node>(ObjectKey::new("", name), Uid::default())
    }

    fn collection(&self) -> String {
        let (api_version, plural) = (&self.api_version, &self.plural);
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        match self.key.namespace.as_str() {
            "" => format!("/{root}/{api_version}/{plural}"),
            namespace => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        }
    }

    /// Names come from the API server, which allows nothing in them that a path would misread.
    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.key.name)
    }

    fn subresource(&self, name: &str) -> String {
        format!("{}/{name}", self.path())
    }
}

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

/// The UID makes the server refuse a namesake of the pod.
pub fn binding(pod: &Target, node: &str, record: Option<&StartRecord>, dry_run: bool) -> Write {
    let mut metadata = json!({"name": pod.key.name, "uid": pod.uid.0});
    if let Some(record) = record {
        metadata["annotations"] = json!({START_ANNOTATION: start::encode(record)});
    }
    let target = json!({"kind": "Node", "name": node});
    let body =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
    let mut write = request(Method::POST, &pod.subresource("binding"), JSON, &body)?;
    if dry_run {
        *write.uri_mut() = format!("{}&dryRun=All", write.uri()).parse()?;
    }
    Ok(write)
}

/// Sets `PodScheduled=False`, on that version of the pod only. `since` is `None` if it was false already.
pub fn pod_condition(
    pod: &Target,
    resource_version: &str,
    generation: i64,
    notice: &Notice,
    since: Option<Timestamp>,
) -> Write {
    let mut condition = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": notice.reason,
        "message": notice.message,
        "observedGeneration": generation,
    });
    if let Some(since) = since {
        condition["lastTransitionTime"] = format!("{since:.0}").into();
    }
    let body = json!({"metadata": {"resourceVersion": resource_version}, "status": {"conditions": [condition]}});
    request(
        Method::PATCH,
        &pod.subresource("status"),
        STRATEGIC_PATCH,
        &body,
    )
}

/// Sets `DisruptionTarget=True`, which tells a Job's failure policy that the pod is not to blame.
/// The UID makes the server refuse a namesake.
pub fn disruption_target(pod: &Target, notice: &Notice, now: Timestamp) -> Write {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": notice.reason,
        "message": notice.message,
        "lastTransitionTime": format!("{now:.0}"),
    });
    let body = json!({"metadata": {"uid": pod.uid.0}, "status": {"conditions": [condition]}});
    request(
        Method::PATCH,
        &pod.subresource("status"),
        STRATEGIC_PATCH,
        &body,
    )
}

/// The UID makes the server refuse a namesake of the pod.
pub fn nominate(pod: &Target, node: Option<&Name>) -> Write {
    let body = json!({"metadata": {"uid": pod.uid.0}, "status": {"nominatedNodeName": node}});
    request(
        Method::PATCH,
        &pod.subresource("status"),
        MERGE_PATCH,
        &body,
    )
}

/// Replaces the status of that version of a custom resource. The server ignores all else.
/// Another project's PodGroup has the fields of `status` merged into its own instead.
pub fn status(target: &Target, resource_version: &str, status: &impl Serialize) -> Write {
    if let Some(dialect) = target.dialect() {
        let path = match dialect {
            // It has no status subresource.
            Dialect::Volcano => target.path(),
            Dialect::Native | Dialect::Coscheduling => target.subresource("status"),
        };
        let body = json!({"metadata": {"resourceVersion": resource_version}, "status": status});
        return request(Method::PATCH, &path, MERGE_PATCH, &body);
    }
    let metadata =
        json!({"name": target.key.name, "uid": target.uid.0, "resourceVersion": resource_version});
    let body = json!({"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata, "status": status});
    request(Method::PUT, &target.subresource("status"), JSON, &body)
}

/// Replaces the finalizers of that version of an object.
pub fn finalizers(target: &Target, resource_version: &str, finalizers: &[Name]) -> Write {
    let body = json!({"metadata": {"resourceVersion": resource_version, "finalizers": finalizers}});
    request(Method::PATCH, &target.path(), MERGE_PATCH, &body)
}

/// The UID makes the server spare a namesake.
pub fn delete(target: &Target) -> Write {
    let body = json!({"preconditions": {"uid": target.uid.0}});
    request(Method::DELETE, &target.path(), JSON, &body)
}

/// For a write that needs more of an object than the watch keeps.
pub fn read(target: &Target) -> Write {
    Request::get(target.path())
        .header(ACCEPT, JSON)
        .body(Vec::new())
}

/// `serial` tells apart events of one object in one microsecond.
pub fn event(happening: &Happening, instance: &str, serial: u64) -> Write {
    let Happening {
        regarding,
        at,
        warning,
        action,
        reason,
        note,
        reporter,
    } = happening;
    let ObjectKey { namespace, name } = &regarding.key;
    let prefix = name[..name.floor_char_boundary(MAX_EVENT_PREFIX)].trim_end_matches(['-', '.']);
    let body = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": format!("{prefix}.{:x}{:03x}", at.as_microsecond(), serial % 0x1000)},
        "eventTime": format!("{at:.6}"),
        "type": if *warning { "Warning" } else { "Normal" },
        "action": action,
        "reason": reason,
        "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
        "reportingController": reporter,
        "reportingInstance": instance,
        "regarding": {
            "apiVersion": regarding.api_version,
            "kind": regarding.kind,
            "namespace": namespace,
            "name": name,
            "uid": regarding.uid.0,
        },
    });
    let namespace = if namespace.is_empty() {
        "default"
    } else {
        namespace
    };
    request(
        Method::POST,
        &format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"),
        JSON,
        &body,
    )
}

/// Spells thousandths. The server shortens what it can, and keeps to binary suffixes if given one.
fn quantity(millis: Amount) -> String {
    const MEBI: Amount = 1000 << 20;
    if millis > 0 && millis % MEBI == 0 {
        format!("{}Mi", millis / MEBI)
    } else if millis % 1000 == 0 {
        (millis / 1000).to_string()
    } else {
        format!("{millis}m")
    }
}

fn request(method: Method, path: &str, content_type: &str, body: &serde_json::Value) -> Write {
    Request::builder()
        .method(method)
        .uri(format!("{path}?fieldManager={MUSTER}"))
        .header(CONTENT_TYPE, content_type)
        .header(ACCEPT, JSON)
        .body(body.to_string().into_bytes())
}
