//! Serves a read-only page of the queue and the nodes.

mod view;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::Instant;

use super::http::{TEXT, response, serve_with};
use crate::engine::ClusterSnapshot;
use crate::model::QueueSnapshot;

/// A longer list is of no use to a person.
pub const MOST_GANGS: usize = 300;
/// However many are looking, the engine stops for a snapshot no more often than this.
const FRESH_FOR: Duration = Duration::from_millis(900);

const ASSETS: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    (
        "/page.css",
        "text/css; charset=utf-8",
        include_str!("page.css"),
    ),
    (
        "/page.js",
        "text/javascript; charset=utf-8",
        include_str!("page.js"),
    ),
];

/// Only the page's own files run, so a name or a message could do nothing even as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Asks the engine for its snapshot.
pub type SnapshotRequest = oneshot::Sender<Option<(ClusterSnapshot, Vec<QueueSnapshot>)>>;

struct Dashboard {
    engine: mpsc::Sender<SnapshotRequest>,
    latest: Mutex<Option<(Instant, Bytes)>>,
    is_on_loopback: bool,
}

pub async fn serve(listener: TcpListener, engine: mpsc::Sender<SnapshotRequest>) {
    let dashboard = Arc::new(Dashboard {
        engine,
        latest: Mutex::default(),
        is_on_loopback: listener
            .local_addr()
            .is_ok_and(|own| own.ip().is_loopback()),
    });
    serve_with(listener, move |request| dashboard.clone().answer(request)).await;
}

impl Dashboard {
    async fn answer(self: Arc<Self>, request: Parts) -> Response<Full<Bytes>> {
        let asset = ASSETS.iter().find(|(path, ..)| *path == request.uri.path());
        let mut response = match (request.uri.path(), asset) {
            _ if request.method != Method::GET && request.method != Method::HEAD => {
                response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n")
            }
            _ if self.is_on_loopback && !names_this_machine(&request) => {
                response(StatusCode::FORBIDDEN, TEXT, "open it as localhost\n")
            }
            (_, Some((_, content_type, body))) => response(StatusCode::OK, content_type, *body),
            ("/state", _) => match self.state().await {
                Some(state) => response(StatusCode::OK, "application/json", state),
                None => response(
                    StatusCode::SERVICE_UNAVAILABLE,
                    TEXT,
                    "This instance is a standby, or its watches have not synced. Forward the port of the pod that holds the Lease.\n",
                ),
            },
            _ => response(StatusCode::NOT_FOUND, TEXT, "try /\n"),
        };
        let headers = [
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-store"),
        ];
        (response.headers_mut())
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    async fn state(&self) -> Option<Bytes> {
        let mut latest = self.latest.lock().await;
        if latest
            .as_ref()
            .is_none_or(|(at, _)| at.elapsed() > FRESH_FOR)
        {
            let (request, snapshot) = oneshot::channel();
            self.engine.send(request).await.ok()?;
            let (snapshot, queues) = snapshot.await.ok()??;
            // This thread also sends the bindings.
            let state = tokio::task::spawn_blocking(move || view::render(&snapshot, &queues)).await;
            *latest = Some((Instant::now(), state.ok()?.into()));
        }
        latest.as_ref().map(|(_, state)| state.clone())
    }
}

/// Another site's page could reach a forwarded port by making its own name resolve to loopback.
fn names_this_machine(request: &Parts) -> bool {
    let host = request.headers.get(HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|own| {
        own.host() == "localhost"
            || own
                .host()
                .trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok()
    })
}
