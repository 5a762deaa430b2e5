//! A proxy between Muster and the real API server, which delays, fails and loses what it is told to.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use muster::unstable::api::protobuf::MEDIA_TYPE;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::cluster::unique_name;
use super::wait::RUNTIME;
use super::{Cluster, block_on, eventually, json};

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Reply = Response<UnsyncBoxBody<Bytes, Failure>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The proxy answers with this code, and a 429 with `Retry-After: 1`.
    Status(u16),
    /// The server carries the request out, and the connection breaks before the reply.
    LostReply,
    /// The request reaches the server when the fault is lifted, even if its sender has gone by then.
    Delay,
    /// A watch that is open or is opened delivers nothing more, ever, and does not end.
    Silence,
    /// Watches end with `410 Gone`, and what they have not delivered is lost.
    Gone,
}

/// What the proxy knows of a request.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub is_watch: bool,
    pub at: Instant,
}

impl Call {
    pub fn is_binding(&self) -> bool {
        self.path.ends_with("/binding")
    }

    pub fn is_lease(&self) -> bool {
        self.path.contains("/leases")
    }

    /// The Lease apart.
    pub fn is_write(&self) -> bool {
        !self.method.is_safe() && !self.is_lease()
    }

    pub fn watches(&self, resource: &str) -> bool {
        self.is_watch && self.path.ends_with(resource)
    }
}

/// A fault that is in force until it is lifted.
pub struct Injection {
    fault: Fault,
    matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    hits: AtomicUsize,
    lifted: CancellationToken,
}

impl Injection {
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn await_hits(&self, count: usize) {
        let what = format!("{count} requests to meet {:?}", self.fault);
        eventually(&what, || (self.hits() >= count).then_some(()));
    }

    pub fn lift(&self) {
        self.lifted.cancel();
    }
}

/// Makes the server look like a later one.
#[derive(Clone, Copy)]
pub struct Disguise {
    pub uri: fn(&str) -> String,
    /// For each whole reply or watch event.
    pub reply: fn(&str) -> String,
}

struct Shared {
    disguise: OnceLock<Disguise>,
    server: Client,
    /// The latest goes first.
    injections: Mutex<Vec<Arc<Injection>>>,
    injected: Notify,
    calls: Mutex<Vec<Call>>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    task: JoinHandle<()>,
}

impl Proxy {
    /// It speaks to the server as Muster's ServiceAccount.
    pub fn start(cluster: &Cluster) -> Self {
        let (server, listener) = block_on(async {
            let file = Kubeconfig::read_from(&cluster.plane().muster_kubeconfig).unwrap();
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            let mut config = config.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            (Client::try_from(config).unwrap(), listener)
        });
        let address = format!("http://{}", listener.local_addr().unwrap());
        let text = json!({
            "clusters": [{"name": "proxy", "cluster": {"server": address}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "namespace": "muster-system"}}],
            "current-context": "proxy",
        });
        let directory = cluster.control_plane().directory();
        let kubeconfig = directory.join(unique_name("proxy"));
        std::fs::write(&kubeconfig, text.to_string()).unwrap();
        let shared = Arc::new(Shared {
            disguise: OnceLock::new(),
            server,
            injections: Mutex::default(),
            injected: Notify::new(),
            calls: Mutex::default(),
        });
        Self {
            task: RUNTIME.spawn(accept(listener, shared.clone())),
            shared,
            kubeconfig,
        }
    }

    /// Sends a Muster through the proxy.
    pub fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.display())
    }

    pub fn disguise(&self, disguise: Disguise) {
        self.shared.disguise.get_or_init(|| disguise);
    }

    pub fn inject(
        &self,
        fault: Fault,
        matches: impl Fn(&Call) -> bool + Send + Sync + 'static,
    ) -> Arc<Injection> {
        let injection = Arc::new(Injection {
            fault,
            matches: Box::new(matches),
            hits: AtomicUsize::new(0),
            lifted: CancellationToken::new(),
        });
        let mut injections = self.shared.injections.lock().unwrap();
        injections.insert(0, injection.clone());
        self.shared.injected.notify_waiters();
        injection
    }

    /// Makes a change that only a new listing shows, to the engine's watch of a resource and to a controller's.
    pub fn expire_watches(&self, resource: &'static str, change: impl FnOnce()) {
        let silence = self.inject(Fault::Silence, move |call| call.watches(resource));
        silence.await_hits(2);
        change();
        silence.lift();
        let gone = self.inject(Fault::Gone, move |call| call.watches(resource));
        gone.await_hits(2);
        gone.lift();
    }

    /// The requests so far that match, oldest first.
    pub fn calls(&self, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        let calls = self.shared.calls.lock().unwrap();
        calls.iter().filter(|call| matches(call)).cloned().collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| shared.clone().serve(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

fn status(code: u16) -> serde_json::Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "", "message": "injected"})
}

fn body(
    chunks: impl Stream<Item = Result<Bytes, Failure>> + Send + 'static,
) -> UnsyncBoxBody<Bytes, Failure> {
    StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync()
}

impl Shared {
    /// Counts a hit on the first fault in force that is for the call, and that `applies` now.
    fn meet(&self, call: &Call, applies: fn(Fault) -> bool) -> Option<Arc<Injection>> {
        let injections = self.injections.lock().unwrap();
        let mut in_force = injections.iter().filter(|it| !it.lifted.is_cancelled());
        let met = in_force.find(|it| applies(it.fault) && (it.matches)(call))?;
        met.hits.fetch_add(1, Ordering::SeqCst);
        Some(met.clone())
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Failure> {
        let (mut head, content) = request.into_parts();
        let call = Call {
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            is_watch: (head.uri.query()).is_some_and(|query| query.contains("watch=true")),
            at: Instant::now(),
        };
        self.calls.lock().unwrap().push(call.clone());
        head.headers.remove(HOST);
        // The faults and disguises work on lines of JSON.
        let accepted = head.headers.get(ACCEPT);
        if accepted.is_some_and(|forms| forms.as_bytes().starts_with(MEDIA_TYPE.as_bytes())) {
            head.headers.remove(ACCEPT);
        }
        let disguise = self.disguise.get().copied();
        if let Some(disguise) = disguise {
            head.uri = (disguise.uri)(&head.uri.to_string()).parse()?;
        }
        let request = Request::from_parts(head, content.collect().await?.to_bytes().into());

        let met = self.meet(&call, |fault| {
            !matches!(fault, Fault::Silence | Fault::Gone)
        });
        let fault = met.as_ref().map(|met| met.fault);
        if let Some(Fault::Status(code)) = fault {
            let mut reply = Response::builder().status(code);
            if code == 429 {
                reply = reply.header(RETRY_AFTER, "1");
            }
            let text = stream::iter([Ok(status(code).to_string().into())]);
            return Ok(reply
                .header(CONTENT_TYPE, "application/json")
                .body(body(text))?);
        }
        let server = self.server.clone();
        let forward = tokio::spawn(async move {
            if let Some(delay) = met.filter(|met| met.fault == Fault::Delay) {
                delay.lifted.cancelled().await;
            }
            server.send(request).await
        });
        let (mut head, content) = forward.await??.into_parts();
        if fault == Some(Fault::LostReply) {
            return Err("the reply is lost".into());
        }
        let chunks = content.into_data_stream().map(|chunk| Ok(chunk?));
        let is_watch = call.is_watch;
        let content = if is_watch {
            body(self.follow(call, chunks))
        } else {
            body(chunks)
        };
        let Some(Disguise { reply, .. }) = disguise else {
            return Ok(Response::from_parts(head, content));
        };
        head.headers.remove(CONTENT_LENGTH);
        let rewrite = move |bytes: Bytes| Ok(reply(std::str::from_utf8(&bytes)?).into());
        let content = if is_watch {
            body(
                content
                    .into_data_stream()
                    .map(move |events| rewrite(events?)),
            )
        } else {
            body(stream::iter([rewrite(content.collect().await?.to_bytes())]))
        };
        Ok(Response::from_parts(head, content))
    }

    /// Passes on whole events until a fault strikes.
    fn follow(
        self: Arc<Self>,
        call: Call,
        chunks: impl Stream<Item = Result<Bytes, Failure>> + Send + 'static,
    ) -> impl Stream<Item = Result<Bytes, Failure>> + Send {
        let watch = Some((self, call, chunks.boxed(), Vec::new()));
        stream::unfold(watch, |watch| async {
            let (shared, call, mut chunks, mut unsent) = watch?;
            let mut is_silent = false;
            loop {
                let injected = shared.injected.notified();
                let applies: fn(Fault) -> bool = if is_silent {
                    |fault| fault == Fault::Gone
                } else {
                    |fault| matches!(fault, Fault::Silence | Fault::Gone)
                };
                match shared.meet(&call, applies).map(|met| met.fault) {
                    Some(Fault::Gone) => {
                        let error = json!({"type": "ERROR", "object": status(410)});
                        return Some((Ok(format!("{error}\n").into()), None));
                    }
                    met => is_silent |= met.is_some(),
                }
                let last = unsent.iter().rposition(|byte| *byte == b'\n');
                if let Some(last) = last.filter(|_| !is_silent) {
                    let events = Bytes::from_iter(unsent.drain(..=last));
                    drop(injected);
                    return Some((Ok(events), Some((shared, call, chunks, unsent))));
                }
                tokio::select! {
                    () = injected => {}
                    chunk = chunks.next(), if !is_silent => unsent.extend(chunk?.ok()?),
                }
            }
        })
    }
}
