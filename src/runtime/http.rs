//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::metrics::Metrics;

pub const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `accept` fails when file descriptors run out, which trying again at once does not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// An engine that has taken in no events for this long is stuck. No stretch of work comes near it, not
/// even the one that follows the first listing of a large cluster.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Probes {
    pub metrics: Arc<Metrics>,
    pub ready: CancellationToken,
    pub stopping: CancellationToken,
}

impl Probes {
    fn answer(&self, method: &Method, path: &str, now: Instant) -> Response<Full<Bytes>> {
        let stalled = self.metrics.progress.stalled_for(now);
        let text = |status, body: &str| (status, TEXT, format!("{body}\n"));
        let (status, content_type, body) = match path {
            _ if method != Method::GET && method != Method::HEAD => {
                text(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            "/healthz" if stalled >= STUCK_AFTER => text(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!(
                    "the engine has made no progress for {} s",
                    stalled.as_secs()
                ),
            ),
            "/readyz" if self.stopping.is_cancelled() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "shutting down")
            }
            "/readyz" if !self.ready.is_cancelled() => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the watches have not synced; the log says why",
            ),
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
            "/metrics" => (StatusCode::OK, OPEN_METRICS, self.metrics.encode()),
            _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
        };
        response(status, content_type, body)
    }
}

pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub async fn serve(listener: TcpListener, probes: Probes) {
    let answer = move |request: Parts| {
        std::future::ready(probes.answer(&request.method, request.uri.path(), Instant::now()))
    };
    serve_with(listener, answer).await;
}

pub async fn serve_with<F>(
    listener: TcpListener,
    answer: impl Fn(Parts) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response<Full<Bytes>>> + Send + 'static,
{
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let answer = answer.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            answer(request.into_parts().0).map(Ok::<_, Infallible>)
        });
        tokio::spawn(async move {
            // The timer lets hyper close connections that send no request.
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service);
            if let Err(error) = connection.await {
                debug!(%error, "connection ended");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_is_unhealthy_while_it_is_stuck_and_not_while_it_is_idle() {
        let probes = Probes {
            metrics: Arc::new(Metrics::new(&[], false)),
            ready: CancellationToken::new(),
            stopping: CancellationToken::new(),
        };
        let start = Instant::now();
        let health = |after| {
            probes
                .answer(&Method::GET, "/healthz", start + after)
                .status()
        };
        assert_eq!(health(2 * STUCK_AFTER), StatusCode::OK);
        probes.metrics.progress.begin(start);
        assert_eq!(health(STUCK_AFTER / 2), StatusCode::OK);
        assert_eq!(health(STUCK_AFTER), StatusCode::SERVICE_UNAVAILABLE);
        probes.metrics.progress.end(start + STUCK_AFTER);
        assert_eq!(health(2 * STUCK_AFTER), StatusCode::OK);
        assert!(
            probes
                .metrics
                .encode()
                .contains("muster_longest_stall_seconds 60.0")
        );
    }
}
