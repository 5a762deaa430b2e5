//! The stopwatch: watches that see each binding, eviction and scheduled group as it is stored.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use http::Request;
use http::header::ACCEPT;
use kube::Client;
use kube::core::ObjectList;
use prost::Message;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::error::Error;
use crate::protobuf::{self, WatchEvent};
use crate::scene::{Scene, is_churn};
use crate::wire::{self, CLAIMS, JSON, POD_GROUPS, PODS};

/// The cheapest form for the server to encode, and one that no contender's own watch shares.
const METADATA_AS_PROTOBUF: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const BOUND: &str = "&fieldSelector=spec.nodeName%21%3D";

/// Work beside a run. A task that fails ends the run.
pub type Tasks = JoinSet<Result<(), Error>>;

#[derive(Default)]
pub struct Seen {
    /// The first write to a claim, or else the first binding. It starts the clock.
    pub first_write: Option<Instant>,
    /// When each measured pod was bound.
    pub bound: HashMap<String, Instant>,
    /// When each pod that arrives during the run was sent to the API server.
    pub sent: HashMap<String, Instant>,
    pub scheduled_groups: HashSet<String>,
    pub last_group_change: Option<Instant>,
    pub churn_arrived: usize,
    pub churn_bound: usize,
    pub evicted: usize,
    /// The resource version of the latest change to a bound pod.
    version: String,
}

#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Seen>>);

impl Observer {
    /// Opens the watches. Call it before the contender starts.
    pub async fn start(client: &Client, scene: &Scene, tasks: &mut Tasks) -> Result<Self, Error> {
        let observer = Self::default();
        let pods = Watch::open(client, PODS, BOUND, METADATA_AS_PROTOBUF).await?;
        observer.seen().version.clone_from(&pods.version);
        tasks.spawn(observer.clone().follow_pods(pods));
        if scene.pod_groups() > 0 {
            let groups = Watch::open(client, POD_GROUPS, "", JSON).await?;
            tasks.spawn(observer.clone().follow_groups(groups));
        }
        if scene.measured().any(|batch| batch.pods.pod.claim) {
            let claims = Watch::open(client, CLAIMS, "", METADATA_AS_PROTOBUF).await?;
            tasks.spawn(observer.clone().await_claim_write(claims));
        }
        Ok(observer)
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("a panic ends the benchmark")
    }

    /// Opens a watch on all pods, and reads it without decoding.
    pub async fn watch_idly(
        &self,
        client: &Client,
        accept: &'static str,
        tasks: &mut Tasks,
    ) -> Result<(), Error> {
        let (mut watch, observer) = (Watch::open(client, PODS, "", accept).await?, self.clone());
        tasks.spawn(async move {
            loop {
                let _ = futures::io::copy_buf(&mut watch.stream, &mut futures::io::sink()).await;
                watch.version.clone_from(&observer.seen().version);
                watch.resume().await?;
            }
        });
        Ok(())
    }

    /// A pod enters the selection when it is bound, and leaves it when it is deleted.
    async fn follow_pods(self, mut watch: Watch) -> Result<(), Error> {
        loop {
            let (kind, name) = watch.next_metadata().await?;
            let (now, mut seen) = (Instant::now(), self.seen());
            seen.version.clone_from(&watch.version);
            match kind.as_str() {
                "ADDED" if is_churn(&name) => seen.churn_bound += 1,
                "ADDED" => {
                    seen.first_write.get_or_insert(now);
                    seen.bound.insert(name, now);
                }
                "DELETED" => seen.evicted += 1,
                _ => {}
            }
        }
    }

    async fn follow_groups(self, mut watch: Watch) -> Result<(), Error> {
        loop {
            let group = watch.next_json().await?;
            let (name, mut seen) = (group["metadata"]["name"].to_string(), self.seen());
            let changed = if group["status"]["phase"] == "Scheduled" {
                seen.scheduled_groups.insert(name)
            } else {
                seen.scheduled_groups.remove(&name)
            };
            if changed {
                seen.last_group_change = Some(Instant::now());
            }
        }
    }

    /// Closes the watch afterwards, so that it costs the server nothing more.
    async fn await_claim_write(self, mut watch: Watch) -> Result<(), Error> {
        while watch.next_metadata().await?.0 != "MODIFIED" {}
        self.seen().first_write.get_or_insert_with(Instant::now);
        Ok(())
    }
}

/// The server closes a watch that falls behind. This one then goes on where it stopped.
struct Watch {
    client: Client,
    path: &'static str,
    selector: &'static str,
    accept: &'static str,
    version: String,
    stream: Pin<Box<dyn AsyncBufRead + Send>>,
}

impl Watch {
    async fn open(
        client: &Client,
        path: &'static str,
        selector: &'static str,
        accept: &'static str,
    ) -> Result<Self, Error> {
        let list: ObjectList<Value> = wire::get_json(client, &format!("{path}?limit=1")).await?;
        let mut watch = Self {
            client: client.clone(),
            path,
            selector,
            accept,
            version: list.metadata.resource_version.unwrap_or_default(),
            stream: Box::pin(futures::io::empty()),
        };
        watch.resume().await?;
        Ok(watch)
    }

    async fn resume(&mut self) -> Result<(), Error> {
        let (path, selector, version) = (self.path, self.selector, &self.version);
        let url = format!("{path}?watch=1&resourceVersion={version}{selector}");
        let request = wire::request(Request::get(url).header(ACCEPT, self.accept), Vec::new());
        let stream = self.client.request_stream(request).await;
        self.stream = Box::pin(stream.map_err(Error::requesting(path))?);
        Ok(())
    }

    /// The type of the next event, and its object's name.
    async fn next_metadata(&mut self) -> Result<(String, String), Error> {
        let frame = loop {
            match self.read_frame().await {
                Ok(frame) => break frame,
                Err(_) => self.resume().await?,
            }
        };
        let event = WatchEvent::decode(&frame[..]).map_err(Error::decoding(self.path))?;
        if event.kind == "ERROR" {
            return Err(self.failed(frame.escape_ascii().to_string()));
        }
        let object = protobuf::unwrap::<protobuf::Pod>(&event.object.raw);
        let metadata = object.map_err(Error::decoding(self.path))?.metadata;
        self.version = metadata.resource_version;
        Ok((event.kind, metadata.name))
    }

    async fn read_frame(&mut self) -> std::io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).await?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame).await?;
        Ok(frame)
    }

    async fn next_json(&mut self) -> Result<Value, Error> {
        let mut line = String::new();
        while self.stream.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
            line.clear();
            self.resume().await?;
        }
        let mut event: Value = serde_json::from_str(&line).map_err(Error::decoding(self.path))?;
        match event["object"]["metadata"]["resourceVersion"].as_str() {
            Some(version) if event["type"] != "ERROR" => self.version = version.to_owned(),
            _ => return Err(self.failed(line)),
        }
        Ok(event["object"].take())
    }

    fn failed(&self, event: String) -> Error {
        let path = self.path;
        Error::Watch { path, event }
    }
}
