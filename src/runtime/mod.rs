//! The live driver: it connects the engine to an API server.
//!
//! The engine has a thread to itself, so that a long plan delays no watch, write or probe. All I/O
//! shares the other one.

mod calls;
mod driver;
mod http;
mod metrics;
mod watch;
mod writer;

use std::future::Future;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::engine::Settings;
use crate::{controllers, providers};
use calls::Calls;
use driver::Driver;
use metrics::Metrics;
use writer::Writer;

/// Watches wait when the engine is this far behind, rather than pile up objects.
const EVENT_BUFFER: usize = 1024;

/// With the driver's own grace, this stays within Kubernetes' default of 30 s before SIGKILL.
const FLUSH_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}")]
    Listen {
        address: SocketAddr,
        source: std::io::Error,
    },
    #[error("cannot start the engine's thread")]
    Thread(#[source] std::io::Error),
    #[error("the {0} stopped unexpectedly")]
    Stopped(&'static str),
}

/// Schedules until `shutdown` completes, then finishes the bindings it has begun.
pub async fn run(
    client: Client,
    settings: Settings,
    providers: providers::Settings,
    address: SocketAddr,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|source| Error::Listen { address, source })?;
    info!(address = %listener.local_addr().unwrap_or(address), "listening");

    let metrics = Arc::new(Metrics::new(&settings.scheduler_names));
    let (ready, stopping) = (CancellationToken::new(), CancellationToken::new());
    let (events, event_inbox) = mpsc::channel(EVENT_BUFFER);
    let (replies, reply_inbox) = mpsc::unbounded_channel();
    let (orders, order_inbox) = mpsc::unbounded_channel();

    let calls = Calls::new(calls::Context {
        client: client.clone(),
        settings: providers,
        engine: replies.clone(),
        metrics: metrics.clone(),
        stopping: stopping.clone(),
    });
    let writer = Writer::new(
        client.clone(),
        calls,
        replies,
        metrics.clone(),
        settings.scheduler_names.clone(),
    );
    let mut writer = tokio::spawn(writer.run(order_inbox));
    let mut tasks = JoinSet::new();
    let source = watch::Source::cluster(client.clone(), &mut tasks);
    watch::spawn_all(
        &mut tasks,
        &source,
        &watch::Sink {
            engine: events,
            writer: orders.clone(),
        },
        settings.provisioning,
    )
    .await;
    let probes = http::Probes {
        metrics: metrics.clone(),
        ready: ready.clone(),
        stopping: stopping.clone(),
    };
    tasks.spawn(http::serve(listener, probes));
    tasks.spawn({
        let (ready, stopping) = (ready.clone(), stopping.clone());
        async move {
            // Until then the CRDs may be missing, and the scheduler's watch says so already.
            ready.cancelled().await;
            controllers::workload::run(client, stopping).await;
        }
    });

    let driver = Driver {
        events: event_inbox,
        replies: reply_inbox,
        writer: orders,
        metrics,
        ready,
        stopping: stopping.clone(),
    };
    let mut engine = spawn_engine(driver, settings)?;
    tokio::select! {
        () = shutdown => info!("shutting down"),
        _ = &mut engine => return Err(Error::Stopped("engine")),
        _ = &mut writer => return Err(Error::Stopped("writer")),
        _ = tasks.join_next() => return Err(Error::Stopped("watch, reconciler or HTTP server")),
    }

    stopping.cancel();
    engine.await.map_err(|_| Error::Stopped("engine"))?;
    // The writer flushes and ends once the watches have dropped their senders too.
    tasks.shutdown().await;
    if tokio::time::timeout(FLUSH_GRACE, writer).await.is_err() {
        warn!("some status writes or events were not sent");
    }
    Ok(())
}

fn spawn_engine(driver: Driver, settings: Settings) -> Result<oneshot::Receiver<()>, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .map_err(Error::Thread)?;
    let (done, finished) = oneshot::channel();
    let thread = std::thread::Builder::new().name("engine".into());
    let drive = move || {
        runtime.block_on(driver.run(settings));
        let _ = done.send(());
    };
    thread.spawn(drive).map_err(Error::Thread)?;
    Ok(finished)
}
