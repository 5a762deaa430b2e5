//! The stopwatch: watches that see each binding and each scheduled group as it is stored.

use std::collections::HashSet;
use std::io;
use std::pin::Pin;
use std::time::{Duration, Instant};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use http::Request;
use http::header::ACCEPT;
use kube::Client;
use kube::core::ObjectList;
use serde_json::Value;

use crate::error::Error;
use crate::wire;
use crate::workloads::{Backlog, CLAIMS, POD_GROUPS, PODS};

/// The cheapest form for the server to encode, and one that no contender's own watch shares.
const METADATA_AS_PROTOBUF: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const BOUND: &str = "&fieldSelector=spec.nodeName%21%3D";
const STALL: Duration = Duration::from_secs(120);

type Stream = Pin<Box<dyn AsyncBufRead>>;

pub struct Observer {
    pods: Stream,
    groups: Stream,
    claims: Stream,
}

pub struct Timeline {
    /// The first write to a claim, or else the first binding.
    pub first_write: Instant,
    pub first_binding: Instant,
    pub last_binding: Instant,
    /// When every pod was bound and every group showed `Scheduled`.
    pub done: Instant,
}

impl Observer {
    /// Opens the watches. Call it before the contender starts.
    pub async fn open(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            pods: watch(client, PODS, BOUND, METADATA_AS_PROTOBUF).await?,
            groups: watch(client, POD_GROUPS, "", "application/json").await?,
            claims: watch(client, CLAIMS, "", METADATA_AS_PROTOBUF).await?,
        })
    }

    pub async fn until_drained(mut self, backlog: &Backlog) -> Result<Timeline, Error> {
        let bindings = bindings(&mut self.pods, backlog.pods);
        let groups = scheduled_groups(&mut self.groups, backlog.groups);
        let claims = first_claim_write(self.claims, backlog.claims);
        let ((first_binding, last_binding), (), claim) =
            tokio::try_join!(bindings, groups, claims)?;
        Ok(Timeline {
            first_write: claim.unwrap_or(first_binding),
            first_binding,
            last_binding,
            done: Instant::now(),
        })
    }
}

/// Opens a watch on all pods, and returns what reads it without decoding. That ends only in error.
pub async fn idle_watch(
    client: &Client,
    accept: &str,
) -> Result<impl Future<Output = Error> + use<>, Error> {
    let stream = watch(client, PODS, "", accept).await?;
    Ok(async {
        let ended = futures::io::copy_buf(stream, &mut futures::io::sink()).await;
        Error::Watch {
            what: "all pods",
            source: ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()),
        }
    })
}

async fn watch(client: &Client, path: &str, selector: &str, accept: &str) -> Result<Stream, Error> {
    let list: ObjectList<Value> = wire::get(client, &format!("{path}?limit=1")).await?;
    let version = list.metadata.resource_version.unwrap_or_default();
    let path = format!("{path}?watch=1&timeoutSeconds=86400&resourceVersion={version}{selector}");
    let request = wire::request(Request::get(&path).header(ACCEPT, accept), Vec::new());
    let stream = client.request_stream(request).await;
    Ok(Box::pin(stream.map_err(wire::failed(&path))?))
}

/// Closes the watch afterwards, so that it costs the server nothing more.
async fn first_claim_write(mut stream: Stream, expected: bool) -> Result<Option<Instant>, Error> {
    if !expected {
        return Ok(None);
    }
    advance("claims written", 0, 1, stream.read_exact(&mut [0])).await?;
    Ok(Some(Instant::now()))
}

/// The times of the first and the last of `total` bindings.
async fn bindings(stream: &mut Stream, total: usize) -> Result<(Instant, Instant), Error> {
    let mut first = None;
    let mut frame = Vec::new();
    for done in 0..total {
        advance("pods bound", done, total, next_added(stream, &mut frame)).await?;
        first.get_or_insert_with(Instant::now);
    }
    let last = Instant::now();
    Ok((first.unwrap_or(last), last))
}

/// A pod enters the selection once, when it is bound. Each frame is a length and a `WatchEvent`,
/// whose first field is its type.
async fn next_added(stream: &mut Stream, frame: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length).await?;
        frame.resize(u32::from_be_bytes(length) as usize, 0);
        stream.read_exact(frame).await?;
        if frame.starts_with(b"\x0a\x05ADDED") {
            return Ok(());
        }
        if !frame.starts_with(b"\x0a\x08MODIFIED") {
            let event = frame.escape_ascii();
            return Err(io::Error::other(format!("unexpected event {event}")));
        }
    }
}

async fn scheduled_groups(stream: &mut Stream, total: usize) -> Result<(), Error> {
    let mut scheduled = HashSet::new();
    while scheduled.len() < total {
        let event = next_event(stream);
        let event = advance("PodGroups scheduled", scheduled.len(), total, event).await?;
        let name = event["object"]["metadata"]["name"].to_string();
        if event["object"]["status"]["phase"] == "Scheduled" {
            scheduled.insert(name);
        } else {
            scheduled.remove(&name);
        }
    }
    Ok(())
}

async fn next_event(stream: &mut Stream) -> io::Result<Value> {
    let mut line = String::new();
    if stream.read_line(&mut line).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let event: Value = serde_json::from_str(&line)?;
    if event["type"] != "MODIFIED" {
        return Err(io::Error::other(format!("unexpected event {event}")));
    }
    Ok(event)
}

async fn advance<T>(
    what: &'static str,
    done: usize,
    total: usize,
    next: impl Future<Output = io::Result<T>>,
) -> Result<T, Error> {
    match tokio::time::timeout(STALL, next).await {
        Ok(next) => next.map_err(|source| Error::Watch { what, source }),
        Err(_) => Err(Error::Stalled {
            what,
            done,
            total,
            seconds: STALL.as_secs(),
        }),
    }
}
